//! Gathers entries into writes, and writes them one at a time to a ring of files.

use std::cell::RefCell;
use std::collections::{BTreeSet, VecDeque};
use std::path::PathBuf;
use std::rc::Rc;

use klamm_runtime::{Durability, File};

use super::JournalKind;
use super::format::{Cursor, Entry, LogGeneration, WriteHeader};
use crate::disk::Disk;
use crate::error::Result;
use crate::names::StoreFiles;
use crate::options::{KIB, MIB};
use crate::rope::{Gauge, Rope};

/// A write takes no further entry once it is this long.
pub(super) const FULL_WRITE_BYTES: u64 = 2 * MIB;
const CHUNK_BYTES: usize = 64 * KIB as usize;
/// How many times larger than the first a file can be.
const FILE_GROWTH: u64 = 16;

struct Write<W> {
    sequence: u64,
    bytes: Rope,
    waiters: Vec<W>,
}

struct JournalFile {
    number: u32,
    capacity: u64,
    path: PathBuf,
    file: File,
}

/// A finished write.
pub(crate) struct Finished<W> {
    pub bytes: u64,
    pub waiters: Vec<W>,
}

struct State<W> {
    queue: VecDeque<Write<W>>,
    next_sequence: u64,
    /// Just after the last finished write.
    cursor: Cursor,
    /// The files that replay would read, oldest first.
    live: VecDeque<Rc<JournalFile>>,
    free: VecDeque<Rc<JournalFile>>,
}

/// `W` is whoever wants to hear that a write has finished.
pub(crate) struct Journal<W> {
    kind: JournalKind,
    files: StoreFiles,
    nonce: u64,
    first_file_bytes: u64,
    held: Gauge,
    state: RefCell<State<W>>,
}

impl<W> Journal<W> {
    pub fn new(kind: JournalKind, files: StoreFiles, nonce: u64, first_file_bytes: u64) -> Self {
        Self {
            kind,
            files,
            nonce,
            first_file_bytes,
            held: Gauge::default(),
            state: RefCell::new(State {
                queue: VecDeque::new(),
                next_sequence: 0,
                cursor: Cursor::default(),
                live: VecDeque::new(),
                free: VecDeque::new(),
            }),
        }
    }

    /// Makes the first file, without touching what an earlier run left in it. Recovery can then
    /// tell a journal that was lost from one that was never written.
    pub async fn prepare(&self, disk: &Disk) -> Result<()> {
        self.next_file(disk, 0).await.map(drop)
    }

    pub fn cursor(&self) -> Cursor {
        self.state.borrow().cursor
    }

    /// At least the size of the writes that have not finished.
    pub fn unwritten_bytes(&self) -> usize {
        self.held.get()
    }

    pub fn has_queued(&self) -> bool {
        !self.state.borrow().queue.is_empty()
    }

    /// Whether the write that [`Self::append`] named has finished.
    pub fn has_written(&self, sequence: u64) -> bool {
        sequence < self.state.borrow().cursor.sequence
    }

    /// Whether every entry so far has been written.
    pub fn is_idle(&self) -> bool {
        let state = self.state.borrow();
        state.next_sequence == state.cursor.sequence
    }

    /// Queues an entry, and names the write that will hold it.
    pub fn append<'a>(
        &self,
        log: LogGeneration,
        entry: Entry,
        payload_bytes: usize,
        payload: impl IntoIterator<Item = &'a [u8]>,
        waiter: Option<W>,
    ) -> u64 {
        let state = &mut *self.state.borrow_mut();
        if state
            .queue
            .back()
            .is_none_or(|write| write.bytes.end() >= FULL_WRITE_BYTES)
        {
            let mut bytes = Rope::new(0, self.held.clone());
            bytes.append(&[0; WriteHeader::BYTES], CHUNK_BYTES);
            state.queue.push_back(Write {
                sequence: state.next_sequence,
                bytes,
                waiters: Vec::new(),
            });
            state.next_sequence += 1;
        }
        let write = state.queue.back_mut().expect("a write is open");
        write
            .bytes
            .append(&entry.encode(log, payload_bytes), CHUNK_BYTES);
        for piece in payload {
            write.bytes.append(piece, CHUNK_BYTES);
        }
        write.waiters.extend(waiter);
        write.sequence
    }

    /// Writes the oldest queued write, if there is one. One task calls this.
    pub async fn write_next(&self, disk: &Disk) -> Result<Option<Finished<W>>> {
        let Some(mut write) = self.state.borrow_mut().queue.pop_front() else {
            return Ok(None);
        };
        let body = WriteHeader::BYTES as u64..write.bytes.end();
        let header = WriteHeader {
            sequence: write.sequence,
            body_bytes: (body.end - body.start) as u32,
            body_checksum: write.bytes.slices(body).fold(0, crc32c::crc32c_append),
        };
        write.bytes.overwrite_start(&header.encode(self.nonce));
        let durability = match self.kind {
            JournalKind::Synced => {
                write.bytes.pad_to_block();
                Durability::Synchronous
            }
            JournalKind::Unsynced => Durability::Unsynced,
        };
        let bytes = write.bytes.end();
        let position = self.cursor().position;
        let current = self.state.borrow().live.back().cloned();
        let (target, position) = match current.filter(|file| position + bytes <= file.capacity) {
            Some(current) => (current, position),
            None => (self.next_file(disk, bytes).await?, 0),
        };
        let parts = write.bytes.share(0..bytes).collect();
        disk.write(&target.path, &target.file, position, parts, durability)
            .await?;

        let mut state = self.state.borrow_mut();
        state.cursor = Cursor {
            file: target.number,
            position: position + bytes,
            sequence: write.sequence + 1,
        };
        Ok(Some(Finished {
            bytes,
            waiters: write.waiters,
        }))
    }

    /// Makes a free or a new file the current one. Reuse matters: a synchronous write over blocks
    /// that have been written before has no file system metadata to sync.
    async fn next_file(&self, disk: &Disk, needed_bytes: u64) -> Result<Rc<JournalFile>> {
        let (number, capacity) = {
            let state = &mut *self.state.borrow_mut();
            let fitting = state
                .free
                .iter()
                .position(|file| file.capacity >= needed_bytes);
            if let Some(file) = fitting.and_then(|index| state.free.remove(index)) {
                state.live.push_back(Rc::clone(&file));
                return Ok(file);
            }
            // Numbers only rise, so a file that is being removed is never made again meanwhile.
            let files = state.live.iter().chain(&state.free);
            let numbers: BTreeSet<u32> = files.map(|file| file.number).collect();
            let live_bytes: u64 = state.live.iter().map(|file| file.capacity).sum();
            let capacity =
                live_bytes.clamp(self.first_file_bytes, FILE_GROWTH * self.first_file_bytes);
            (
                numbers.last().map_or(0, |last| last + 1),
                capacity.max(needed_bytes),
            )
        };
        let synced = self.kind == JournalKind::Synced;
        let path = disk.root.join(self.files.journal(self.kind, number));
        let file = disk.create(&path, synced && disk.direct).await?;
        disk.allocate_ahead(&path, &file, 0..capacity).await?;
        if synced {
            disk.sync(&path, &file).await?;
            disk.sync_directory(&disk.root).await?;
        }
        let file = Rc::new(JournalFile {
            number,
            capacity,
            path,
            file,
        });
        self.state.borrow_mut().live.push_back(Rc::clone(&file));
        Ok(file)
    }

    /// Frees the files before `cursor`, which a durable checkpoint now holds.
    pub fn release(&self, cursor: Cursor) {
        let state = &mut *self.state.borrow_mut();
        let passed = state
            .live
            .iter()
            .position(|file| file.number == cursor.file);
        state.free.extend(state.live.drain(..passed.unwrap_or(0)));
    }

    /// Removes the free files beyond `spare_bytes`, but for one.
    pub async fn trim(&self, disk: &Disk, spare_bytes: u64) -> Result<()> {
        let surplus = {
            let state = &mut *self.state.borrow_mut();
            // Keeps the newest, which are the largest and include the highest number.
            state
                .free
                .make_contiguous()
                .sort_by_key(|file| std::cmp::Reverse(file.number));
            let mut total = 0;
            let kept = state.free.iter().take_while(|file| {
                let wanted = total <= spare_bytes;
                total += file.capacity;
                wanted
            });
            let kept = kept.count();
            state.free.split_off(kept)
        };
        for file in surplus {
            disk.remove_file(&file.path).await?;
        }
        Ok(())
    }

    /// Forgets the queued writes, so that their waiters are dropped.
    pub fn abandon(&self) {
        let _queue = std::mem::take(&mut self.state.borrow_mut().queue);
    }
}
