//! One segment of a log: its file, its newest bytes in memory, and its indexes.
//!
//! Four positions, each at or below the one before, say how far its bytes have come: `size`
//! (appended), `committed` (given to the journal or to a write that skips it), `written` (in the
//! file) and `synced`. The tail holds at least everything from `written` on.

mod cleaned;
mod index;
mod index_files;
mod lookup;
mod read;
mod scan;
mod summary;
mod tail;
mod write;

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use bytes::Bytes;
use klamm_protocol::batch::Header;
use klamm_runtime::local::Turn;
use klamm_runtime::{File, Instant};

pub(crate) use self::cleaned::CleanedSegment;
pub(crate) use self::index::SavedIndex;
pub use self::read::Part;
pub(crate) use self::scan::{MAX_OFFSET, Place, Scanner, Source};
pub(crate) use self::summary::Summary;

use self::index::Index;
use self::tail::Tail;
use crate::disk::Disk;
use crate::error::{Result, StorageError};
use crate::names::FileKind;
use crate::options::LogConfig;
use crate::rope::{Gauge, Rope};

/// Whether the indexes of a segment with this base offset can name `offset`.
fn is_in_reach(base_offset: i64, offset: i64) -> bool {
    offset - base_offset <= i64::from(i32::MAX)
}

/// What all segments of a store share.
pub(crate) struct Resources {
    pub disk: Disk,
    /// The memory of all tails.
    pub held_bytes: Gauge,
    /// Bytes that are appended and not yet committed.
    pub uncommitted_bytes: Gauge,
    /// Bytes that are committed and not yet written.
    pub behind_bytes: Gauge,
    pub open_files: Gauge,
    pub max_open_files: usize,
}

/// A descriptor that counts against [`Resources::max_open_files`].
struct KeptFile {
    file: File,
    count: Gauge,
}

impl KeptFile {
    fn keep(file: &File, resources: &Resources) -> Option<Self> {
        (resources.open_files.get() < resources.max_open_files).then(|| {
            resources.open_files.add(1);
            Self {
                file: file.clone(),
                count: resources.open_files.clone(),
            }
        })
    }
}

impl Drop for KeptFile {
    fn drop(&mut self) {
        self.count.subtract(1);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Active,
    /// Takes no more batches, and waits to be sealed.
    Rolled,
    /// Written, and cut to its true length.
    Sealed,
    /// No longer part of its log; its paths may be another segment's.
    Retired,
}

struct State {
    summary: Summary,
    phase: Phase,
    committed: u64,
    written: u64,
    synced: u64,
    /// Bytes below this skip the journal, so whichever write takes them is synchronous.
    synchronous_until: u64,
    /// The file's size, at most.
    allocated: u64,
    /// The end of the last write that needed more space, and its time.
    last_growth: (u64, Instant),
    /// Whether the file's directory entry is known to be durable.
    linked: bool,
    tail: Option<Tail>,
    /// `None` until it is needed.
    index: Option<Index>,
    writer: Option<KeptFile>,
    reader: Option<KeptFile>,
    read_ahead_until: u64,
    /// Since the last sweep.
    used: bool,
    /// The producers at the base offset, until that file is written.
    snapshot: Option<Bytes>,
}

pub(crate) struct Segment {
    pub base_offset: i64,
    resources: Rc<Resources>,
    directory: Rc<Path>,
    /// Held for each change to the file, so that two writes to a block are never in flight.
    file_turn: Turn,
    index_turn: Turn,
    state: RefCell<State>,
}

impl Segment {
    /// A segment whose file holds exactly what `summary` describes, synced.
    pub fn new(resources: &Rc<Resources>, directory: &Rc<Path>, summary: Summary) -> Rc<Self> {
        let size = summary.extent.size;
        Rc::new(Self {
            base_offset: summary.base_offset,
            resources: Rc::clone(resources),
            directory: Rc::clone(directory),
            file_turn: Turn::default(),
            index_turn: Turn::default(),
            state: RefCell::new(State {
                summary,
                phase: Phase::Active,
                committed: size,
                written: size,
                synced: size,
                synchronous_until: 0,
                allocated: size,
                last_growth: (size, resources.disk.core.now()),
                linked: size > 0,
                tail: None,
                index: (size == 0).then(|| Index::empty(summary.base_offset)),
                writer: None,
                reader: None,
                read_ahead_until: 0,
                used: false,
                snapshot: None,
            }),
        })
    }

    fn disk(&self) -> &Disk {
        &self.resources.disk
    }

    fn path(&self, kind: FileKind) -> PathBuf {
        kind.path(&self.directory, self.base_offset)
    }

    fn damaged(&self, detail: String) -> StorageError {
        StorageError::damaged(&self.path(FileKind::Log), detail)
    }

    fn check_present(&self) -> Result<()> {
        match self.state.borrow().phase {
            Phase::Retired => Err(StorageError::Gone),
            _ => Ok(()),
        }
    }

    pub fn summary(&self) -> Summary {
        self.state.borrow().summary
    }

    pub fn size(&self) -> u64 {
        self.state.borrow().summary.extent.size
    }

    pub fn end_offset(&self) -> i64 {
        self.state.borrow().summary.extent.end_offset
    }

    pub fn is_sealed(&self) -> bool {
        self.state.borrow().phase == Phase::Sealed
    }

    /// Whether all of its bytes would be found in its file after a power cut.
    pub fn is_durable(&self) -> bool {
        let state = self.state.borrow();
        let size = state.summary.extent.size;
        size == 0 || (state.synced == size && state.linked)
    }

    /// The bytes that write-behind could write.
    pub fn behind_bytes(&self) -> u64 {
        let state = self.state.borrow();
        state.committed - state.written
    }

    /// Whether this batch, at its final offsets, has to start a new segment. Kafka's rules.
    pub fn is_full(&self, header: &Header, config: &LogConfig, age_ms: i64, now_ms: i64) -> bool {
        let state = self.state.borrow();
        let summary = &state.summary;
        let waited_ms = match summary.first_timestamp {
            ..0 => now_ms.saturating_sub(summary.created_ms),
            first => header.max_timestamp.saturating_sub(first),
        };
        !is_in_reach(self.base_offset, header.last_offset())
            || summary.extent.size > 0
                && (summary.extent.size + header.size_bytes as u64 > config.segment_bytes
                    || waited_ms > age_ms
                    || state.index.as_ref().is_some_and(|index| {
                        index.is_full(&summary.index, config.segment_index_bytes)
                    }))
    }

    /// Appends `batch` under the offsets and leader epoch of `header`.
    pub fn append(
        &self,
        header: &Header,
        batch: &[u8],
        config: &LogConfig,
        max_chunk_bytes: usize,
        now_ms: i64,
    ) {
        let state = &mut *self.state.borrow_mut();
        let position = state.summary.extent.size;
        let tail = state.tail.get_or_insert_with(|| {
            let block_start = self.disk().round_down(position);
            Tail::new(block_start, position, self.resources.held_bytes.clone())
        });
        tail.append(
            state.summary.extent.end_offset,
            header,
            batch,
            max_chunk_bytes,
        );
        if let Some(index) = &mut state.index {
            index.add(header, config.index_interval_bytes);
        }
        state.summary.add(header, now_ms);
        self.resources.uncommitted_bytes.add(header.size_bytes);
        state.used = true;
    }

    pub fn has_uncommitted(&self) -> bool {
        let state = self.state.borrow();
        state.committed < state.summary.extent.size
    }

    /// Commits what was appended since the last commit, and shows it to `journal` with its range.
    pub fn commit<T>(&self, journal: impl FnOnce(&Rope, std::ops::Range<u64>) -> T) -> T {
        let state = &mut *self.state.borrow_mut();
        let range = state.committed..state.summary.extent.size;
        state.committed = range.end;
        let bytes = (range.end - range.start) as usize;
        self.resources.uncommitted_bytes.subtract(bytes);
        self.resources.behind_bytes.add(bytes);
        journal(
            state
                .tail
                .as_ref()
                .expect("uncommitted bytes are in the tail")
                .rope(),
            range,
        )
    }

    /// Has all committed bytes written synchronously, by whichever write takes them.
    pub fn demand_synchronous_write(&self) {
        let mut state = self.state.borrow_mut();
        state.synchronous_until = state.committed;
    }

    pub fn set_snapshot(&self, snapshot: Bytes) {
        self.state.borrow_mut().snapshot = Some(snapshot);
    }

    pub fn roll(&self) {
        self.state.borrow_mut().phase = Phase::Rolled;
    }

    /// For a rolled segment that an earlier run left.
    pub fn assume_sealed(&self) {
        self.state.borrow_mut().phase = Phase::Sealed;
    }

    pub fn has_tail(&self) -> bool {
        self.state.borrow().tail.is_some()
    }

    /// Frees the written part of the tail. The batches from `wanted_offset` on stay, but for the
    /// oldest `excess_bytes` of them.
    pub fn trim_tail(&self, wanted_offset: Option<i64>, excess_bytes: u64) {
        let state = &mut *self.state.borrow_mut();
        let Some(tail) = &mut state.tail else {
            return;
        };
        let extent = state.summary.extent;
        let wanted = match wanted_offset.filter(|&offset| offset < extent.end_offset) {
            Some(offset) => tail
                .position_of(offset)
                .unwrap_or(0)
                .max(tail.start() + excess_bytes),
            None => extent.size,
        };
        if state.phase == Phase::Sealed && wanted >= extent.size {
            state.tail = None;
        } else {
            tail.drop_below(self.disk().round_down(state.written).min(wanted));
        }
    }

    /// Lets go of what has not been used since the last sweep, and says whether anything is left.
    pub fn sweep(&self) -> bool {
        let state = &mut *self.state.borrow_mut();
        if std::mem::take(&mut state.used) || self.file_turn.is_taken() {
            return true;
        }
        state.reader = None;
        state.read_ahead_until = 0;
        state.writer = None;
        if state.written == state.summary.extent.size {
            state.tail = None;
        }
        if state.phase == Phase::Sealed && !self.index_turn.is_taken() && state.summary.is_indexed()
        {
            state.index = None;
        }
        state.tail.is_some()
    }

    /// Waits for the segment's file operations and refuses later ones.
    pub async fn retire(&self) {
        let _index_turn = self.index_turn.take().await;
        let _file_turn = self.file_turn.take().await;
        let state = &mut *self.state.borrow_mut();
        self.resources
            .behind_bytes
            .subtract((state.committed - state.written) as usize);
        (self.resources.uncommitted_bytes)
            .subtract((state.summary.extent.size - state.committed) as usize);
        state.committed = state.summary.extent.size;
        state.written = state.committed;
        state.phase = Phase::Retired;
        state.tail = None;
        state.writer = None;
        state.reader = None;
    }
}
