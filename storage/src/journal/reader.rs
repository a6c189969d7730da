//! Reads a journal back at recovery, and tells its torn end from damage.

use std::collections::BTreeMap;
use std::path::PathBuf;

use bytes::Bytes;
use klamm_runtime::{BLOCK_BYTES, File, OpenOptions};

use super::JournalKind;
use super::format::{Cursor, Entry, LogGeneration, ReplayStart, WriteHeader};
use super::writer::FULL_WRITE_BYTES;
use crate::codec::{Decoded, Malformed};
use crate::disk::Disk;
use crate::error::{Result, StorageError};
use crate::names::StoreFiles;
use crate::options::MIB;

const WINDOW_BYTES: usize = MIB as usize;
/// How far beyond an unreadable write a later one is looked for.
const SEARCH_BYTES: usize = 4 * FULL_WRITE_BYTES as usize;

struct JournalFile {
    path: PathBuf,
    file: File,
    first_sequence: Option<u64>,
}

pub(crate) struct Reader<'a> {
    disk: &'a Disk,
    kind: JournalKind,
    nonce: u64,
    names: StoreFiles,
    files: BTreeMap<u32, JournalFile>,
    start: Cursor,
    cursor: Cursor,
    /// Bytes of the cursor's file, from the cursor on.
    window: Bytes,
}

impl<'a> Reader<'a> {
    pub async fn open(
        disk: &'a Disk,
        names: StoreFiles,
        kind: JournalKind,
        replay: ReplayStart,
    ) -> Result<Self> {
        let mut files = BTreeMap::new();
        for entry in disk.list(&disk.root).await? {
            let Some(number) = names.journal_number(kind, &entry.name) else {
                continue;
            };
            let path = disk.root.join(entry.name);
            let file = disk.open(&path, OpenOptions::READ).await?;
            let file = file.ok_or_else(|| StorageError::damaged(&path, "it has vanished"))?;
            // Recovery acts on what it reads, so a power cut must not take it back.
            disk.sync(&path, &file).await?;
            disk.drop_cache(&path, &file).await?;
            let head = disk.read(&path, &file, 0, WriteHeader::BYTES).await?;
            let first_sequence =
                WriteHeader::parse(&head, replay.nonce).map(|header| header.sequence);
            files.insert(
                number,
                JournalFile {
                    path,
                    file,
                    first_sequence,
                },
            );
        }
        let start = replay.cursors[kind as usize];
        Ok(Self {
            disk,
            kind,
            nonce: replay.nonce,
            names,
            files,
            start,
            cursor: start,
            window: Bytes::new(),
        })
    }

    pub fn rewind(&mut self) {
        self.cursor = self.start;
        self.window.clear();
    }

    /// Shows `visit` the entries of the next write, or says that there is none.
    pub async fn next(
        &mut self,
        mut visit: impl FnMut(LogGeneration, Entry, &[u8]) -> Decoded<()>,
    ) -> Result<bool> {
        let Some(body) = self.next_body().await? else {
            return Ok(false);
        };
        let mut input = &body[..];
        while !input.is_empty() {
            Entry::decode(&mut input)
                .and_then(|(log, entry, payload)| visit(log, entry, payload))
                .map_err(|Malformed| self.damaged("an entry does not follow its format"))?;
        }
        Ok(true)
    }

    async fn next_body(&mut self) -> Result<Option<Bytes>> {
        if let Some(body) = self.body_at_cursor().await? {
            return Ok(Some(body));
        }
        let wanted = Some(self.cursor.sequence);
        let Some((&number, _)) = self
            .files
            .iter()
            .find(|(_, file)| file.first_sequence == wanted)
        else {
            return Ok(None);
        };
        self.cursor.file = number;
        self.cursor.position = 0;
        self.window.clear();
        self.body_at_cursor().await
    }

    async fn body_at_cursor(&mut self) -> Result<Option<Bytes>> {
        self.fill(WriteHeader::BYTES).await?;
        let header = WriteHeader::parse(&self.window, self.nonce);
        let Some(header) = header.filter(|header| header.sequence == self.cursor.sequence) else {
            return Ok(None);
        };
        let body = WriteHeader::BYTES..WriteHeader::BYTES + header.body_bytes as usize;
        self.fill(body.end).await?;
        if self.window.get(body.clone()).map(crc32c::crc32c) != Some(header.body_checksum) {
            return Ok(None);
        }
        let taken = self.kind.padded(body.end as u64);
        let body = self.window.slice(body);
        self.window = self.window.slice(self.window.len().min(taken as usize)..);
        self.cursor.position += taken;
        self.cursor.sequence += 1;
        Ok(Some(body))
    }

    async fn fill(&mut self, bytes: usize) -> Result<()> {
        if let Some(file) = self
            .files
            .get(&self.cursor.file)
            .filter(|_| self.window.len() < bytes)
        {
            let length = bytes.max(WINDOW_BYTES);
            self.window = self
                .disk
                .read(&file.path, &file.file, self.cursor.position, length)
                .await?;
        }
        Ok(())
    }

    /// After the last write has been read: fails if a later one exists, since then the one that
    /// could not be read had finished.
    pub async fn check_end(&self) -> Result<()> {
        if self.kind == JournalKind::Unsynced {
            return Ok(());
        }
        if !self.files.contains_key(&self.cursor.file) {
            return Err(self.damaged("it is missing"));
        }
        for (&number, file) in &self.files {
            let position = match file.first_sequence {
                _ if number == self.cursor.file => self.cursor.position,
                Some(first) if first < self.cursor.sequence => continue,
                _ => 0,
            };
            let bytes = self
                .disk
                .read(&file.path, &file.file, position, SEARCH_BYTES)
                .await?;
            let blocks = bytes.chunks(BLOCK_BYTES);
            let mut headers = blocks.filter_map(|block| WriteHeader::parse(block, self.nonce));
            if headers.any(|header| header.sequence > self.cursor.sequence) {
                return Err(self.damaged(&format!(
                    "the write that follows position {} is unreadable, and {} holds later ones",
                    self.cursor.position,
                    file.path.display()
                )));
            }
        }
        Ok(())
    }

    fn damaged(&self, detail: &str) -> StorageError {
        let name = self.names.journal(self.kind, self.cursor.file);
        StorageError::damaged(&self.disk.root.join(name), detail)
    }
}
