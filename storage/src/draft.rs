//! Replaces one of the log directory's own files, atomically and durably.
//!
//! It goes out in pieces: one large write and sync would hold up the journal's for as long.

use std::path::PathBuf;

use bytes::BufMut;
use klamm_runtime::{Advice, Durability, File};

use crate::codec::Envelope;
use crate::disk::Disk;
use crate::error::Result;
use crate::names::TEMPORARY_SUFFIX;
use crate::options::KIB;

const PIECE_BYTES: usize = 256 * KIB as usize;

pub(crate) struct Draft<'a> {
    disk: &'a Disk,
    path: PathBuf,
    temporary: PathBuf,
    /// From the first piece on.
    file: Option<File>,
    written_bytes: u64,
    /// Of the written bytes.
    checksum: u32,
    /// What follows them.
    pub body: Vec<u8>,
}

impl<'a> Draft<'a> {
    pub fn new(disk: &'a Disk, name: &str, envelope: &Envelope) -> Self {
        Self {
            disk,
            path: disk.root.join(name),
            temporary: disk.root.join(format!("{name}{TEMPORARY_SUFFIX}")),
            file: None,
            written_bytes: 0,
            checksum: 0,
            body: envelope.begin(),
        }
    }

    /// Writes the body so far, if it is worth a write.
    pub async fn spill(&mut self) -> Result<()> {
        if self.body.len() >= PIECE_BYTES {
            self.checksum = crc32c::crc32c_append(self.checksum, &self.body);
            let start = self.written_bytes;
            let file = self.write_body().await?;
            let write_back = async || {
                file.advise(Advice::WriteBack(start..self.written_bytes))
                    .await
            };
            self.disk.run(&self.temporary, write_back).await?;
        }
        Ok(())
    }

    async fn write_body(&mut self) -> Result<File> {
        let (disk, path) = (self.disk, &self.temporary);
        let file = match &self.file {
            Some(file) => file.clone(),
            None => {
                // A crash may have left this name on the very file that is being replaced.
                disk.remove_file(path).await?;
                self.file.insert(disk.create(path, false).await?).clone()
            }
        };
        let (piece, position) = (std::mem::take(&mut self.body), self.written_bytes);
        self.written_bytes += piece.len() as u64;
        disk.write(
            path,
            &file,
            position,
            vec![piece.into()],
            Durability::Unsynced,
        )
        .await?;
        Ok(file)
    }

    /// Ends the file with its checksum and puts it in place. Gives its size.
    pub async fn finish(mut self) -> Result<u64> {
        self.body
            .put_u32(crc32c::crc32c_append(self.checksum, &self.body));
        let file = self.write_body().await?;
        self.disk.sync(&self.temporary, &file).await?;
        self.disk.rename(&self.temporary, &self.path).await?;
        self.disk.sync_directory(&self.disk.root).await?;
        Ok(self.written_bytes)
    }
}
