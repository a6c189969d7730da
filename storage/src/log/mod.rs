//! One partition's log, on its shard.
//!
//! An append puts a batch on the tail in memory and queues the log for the store's next commit.
//! The durable offset passes the batch once it, and everything before it, is on disk; or, with
//! `flush.messages` above 1, with the operating system.

mod append;
mod commit;
mod compact;
mod interest;
mod lifecycle;
mod pass;
mod read;
mod retention;
mod swap;
mod truncate;
mod upkeep;

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::path::Path;
use std::rc::Rc;

use klamm_runtime::local::Turn;

pub use self::append::Appended;
pub(crate) use self::lifecycle::Recorded;
pub use self::read::{ReadRequest, Records, TimedOffset};

use self::commit::Pending;
use self::interest::Interest;
use crate::error::{Result, StorageError};
use crate::journal::LogGeneration;
use crate::log_state::{Facts, LogState};
use crate::names::LogName;
use crate::options::LogConfig;
use crate::origin::Origin;
use crate::segment::Segment;
use crate::store::Shared;

/// A point in a log's growth.
#[derive(Clone, Copy, Debug)]
struct Progress {
    offset: i64,
    /// Appended since the log was opened.
    bytes: u64,
}

struct State {
    config: LogConfig,
    facts: Facts,
    /// Never empty; the last is the active one.
    segments: VecDeque<Rc<Segment>>,
    /// Lags `facts.start_offset` until that is durable.
    start_offset: i64,
    appended: Progress,
    committed: Progress,
    durable: Progress,
    /// Commits that are not durable yet, oldest first.
    pending: VecDeque<Pending>,
    /// Records committed without a sync since the last flush.
    unsynced_records: i64,
    /// Picks this segment's share of `segment.jitter.ms`.
    roll_jitter: u32,
    /// Picks the length of the next run to write behind.
    run_jitter: u8,
    /// The active segment in the last durable record of this log, where recovery would scan from.
    recorded_base_offset: i64,
    /// The base offsets of segments that compaction has replaced, whose files have yet to go.
    superseded: Vec<i64>,
    interest: Interest,
    damage: Option<StorageError>,
    truncating: bool,
}

/// Which of the store's lists the log is on.
#[derive(Default)]
pub(crate) struct Listed {
    pub queued: Cell<bool>,
    pub changed: Cell<bool>,
    pub promising: Cell<bool>,
    pub upkeep: Cell<bool>,
    pub warm: Cell<bool>,
    /// The checkpoint round in which it last took records.
    pub active_round: Cell<u64>,
}

struct Inner {
    id: u64,
    name: LogName,
    directory: Rc<Path>,
    store: Rc<Shared>,
    listed: Listed,
    /// The store's count of directories made, with this one; 0 if an earlier run made it.
    directory_serial: u64,
    /// Writes in flight that skip the journal.
    direct_writes: Cell<u32>,
    /// The `flush.ms` for which a timer is running.
    flush_timer_ms: Cell<Option<u64>>,
    /// Whether Kafka's small files in the directory are out of date.
    changed_since_open: Cell<bool>,
    /// Held by whatever records or removes segments: checkpoint, retention, truncation, deletion
    /// and compaction.
    maintenance: Turn,
    /// Held for a whole pass of compaction.
    compacting: Turn,
    state: RefCell<State>,
}

#[derive(Clone)]
pub struct Log(Rc<Inner>);

impl State {
    fn active(&self) -> &Rc<Segment> {
        self.segments.back().expect("a log has a segment")
    }

    /// The newest segments, as far back as `test` holds.
    fn newest_while(&self, test: impl Fn(&Segment) -> bool) -> impl Iterator<Item = &Rc<Segment>> {
        let count = self
            .segments
            .iter()
            .rev()
            .take_while(|segment| test(segment))
            .count();
        self.segments.range(self.segments.len() - count..)
    }
}

impl Log {
    pub(crate) fn new(store: &Rc<Shared>, state: LogState, directory_serial: u64) -> Self {
        let LogState {
            id,
            name,
            facts,
            segments,
        } = state;
        let directory: Rc<Path> = store.disk().root.join(name.directory_name()).into();
        let segments = segments.into_iter();
        let segments: VecDeque<_> = segments
            .map(|summary| Segment::new(&store.resources, &directory, summary))
            .collect();
        segments
            .iter()
            .rev()
            .skip(1)
            .for_each(|segment| segment.assume_sealed());
        let active = &segments[segments.len() - 1];
        let end = Progress {
            offset: active.end_offset(),
            bytes: 0,
        };
        let damage = facts.damage.as_ref();
        let damage =
            damage.map(|(file, detail)| StorageError::damaged(&directory.join(file), detail));
        let random = store.core().random();
        let state = State {
            config: LogConfig::default(),
            start_offset: facts.start_offset,
            appended: end,
            committed: end,
            durable: end,
            pending: VecDeque::new(),
            unsynced_records: 0,
            roll_jitter: random as u32,
            run_jitter: (random >> 32) as u8,
            recorded_base_offset: active.base_offset,
            superseded: Vec::new(),
            interest: Interest::default(),
            damage,
            truncating: false,
            facts,
            segments,
        };
        Self(Rc::new(Inner {
            id,
            name,
            directory,
            store: Rc::clone(store),
            listed: Listed::default(),
            directory_serial,
            direct_writes: Cell::new(0),
            flush_timer_ms: Cell::new(None),
            changed_since_open: Cell::new(false),
            maintenance: Turn::default(),
            compacting: Turn::default(),
            state: RefCell::new(state),
        }))
    }

    /// Unique in the log's store.
    pub fn id(&self) -> u64 {
        self.0.id
    }

    pub fn name(&self) -> &LogName {
        &self.0.name
    }

    pub(crate) fn listed(&self) -> &Listed {
        &self.0.listed
    }

    fn generation(&self, state: &State) -> LogGeneration {
        LogGeneration {
            id: self.0.id,
            generation: state.facts.generation,
        }
    }

    /// A change of `flush.messages` to 1 syncs everything earlier before anything later is durable.
    pub fn configure(&self, config: LogConfig) {
        self.0.state.borrow_mut().config = config;
        if self.0.state.borrow().unsynced_records > 0 {
            self.commit(false);
        }
    }

    /// Why the log is offline. It has been logged.
    pub fn failure(&self) -> Option<StorageError> {
        self.check(&self.0.state.borrow()).err()
    }

    fn check(&self, state: &State) -> Result<()> {
        match &state.damage {
            Some(damage) => Err(damage.clone()),
            None if state.facts.deleted => Err(StorageError::Gone),
            None => self.0.store.disk().check(),
        }
    }

    /// As [`Self::check`], before a change.
    fn check_open(&self, state: &State) -> Result<()> {
        self.check(state)?;
        self.0.store.check_open()
    }

    /// Takes the log offline if `error` is damage.
    fn note(&self, error: StorageError) -> StorageError {
        let mut state = self.0.state.borrow_mut();
        if matches!(error, StorageError::Damaged { .. }) && state.damage.is_none() {
            tracing::error!("taking {} offline: {error}", self.0.name.directory_name());
            state.damage = Some(error.clone());
            self.0.store.report_change(self);
        }
        error
    }

    pub fn start_offset(&self) -> i64 {
        self.0.state.borrow().start_offset
    }

    /// The offset that the next record gets.
    pub fn end_offset(&self) -> i64 {
        self.0.state.borrow().appended.offset
    }

    /// Records below this may be acknowledged and shown.
    pub fn durable_offset(&self) -> i64 {
        self.0.state.borrow().durable.offset
    }

    /// The bytes that have become durable since the log was opened. It never falls.
    pub fn durable_bytes(&self) -> u64 {
        self.0.state.borrow().durable.bytes
    }

    /// Later batches carry this leader epoch, if it is newer than the log's. A leader's holes are
    /// the partition's.
    pub fn begin_epoch(&self, leader_epoch: i32) {
        let state = &mut *self.0.state.borrow_mut();
        state
            .facts
            .epochs
            .begin(leader_epoch, state.appended.offset);
        if std::mem::take(&mut state.facts.repaired) {
            self.0.store.hasten_checkpoint();
        }
        // Where an unclean election has cut a copy short, the rest of it will never come.
        let cleaning = &mut state.facts.cleaning;
        cleaning.purged_offset = cleaning.purged_offset.min(state.appended.offset);
    }

    /// The nearest epoch at or below `leader_epoch`, and the offset at which it ends.
    pub fn end_of_epoch(&self, leader_epoch: i32) -> Option<(i32, i64)> {
        let state = self.0.state.borrow();
        state
            .facts
            .epochs
            .end_of(leader_epoch, state.appended.offset)
    }

    pub fn knows_producer(&self, id: i64) -> bool {
        self.0.state.borrow().facts.producers.knows(id)
    }

    /// The leader epoch of the last batch, also if that has been deleted.
    pub fn last_epoch(&self) -> Option<i32> {
        (self.epoch_at(self.end_offset() - 1))
            .or_else(|| self.0.state.borrow().facts.epochs.before_start)
    }

    /// For another replica's [`Self::reset`].
    pub fn origin(&self) -> Origin {
        let state = self.0.state.borrow();
        Origin {
            start_offset: state.start_offset,
            epoch_before: state.facts.epochs.before_start,
            purged_offset: state.facts.cleaning.purged_offset,
            producers: state.facts.producers.below(state.start_offset),
        }
    }

    /// False for a damaged log that may have held records beyond [`Self::end_offset`].
    pub fn is_end_known(&self) -> bool {
        !self.0.state.borrow().facts.end_unknown
    }

    /// Whether a repair has changed it, and it has neither led nor been emptied since.
    pub fn is_repaired(&self) -> bool {
        self.0.state.borrow().facts.repaired
    }

    /// Only checkpoints record it, so after a crash the hint is an earlier one.
    pub fn note_high_watermark(&self, offset: i64) {
        self.0.state.borrow_mut().facts.high_watermark = offset;
    }

    pub fn high_watermark_hint(&self) -> i64 {
        let state = self.0.state.borrow();
        state
            .facts
            .high_watermark
            .min(state.durable.offset)
            .max(state.start_offset)
    }

    /// Whether a crash found it acknowledging without a sync, or a repair has changed it. This
    /// lasts, over restarts too, until [`Self::note_loss_reported`].
    pub fn may_have_lost_records(&self) -> bool {
        self.0.state.borrow().facts.suspect
    }

    pub fn note_loss_reported(&self) {
        if std::mem::take(&mut self.0.state.borrow_mut().facts.suspect) {
            self.0.store.hasten_checkpoint();
        }
    }

    pub fn epoch_at(&self, offset: i64) -> Option<i32> {
        self.0.state.borrow().facts.epochs.at(offset)
    }
}
