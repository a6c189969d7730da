//! What one log must, may and must not hold, given all that it was asked and has promised.

use bytes::Bytes;
use klamm_protocol::batch::Header;
use klamm_storage::{LogConfig, LogName};

use super::compactor::Record;
use crate::verdict::{Checked, require};

/// How many of a producer's batches a log recognises when they come again.
const REMEMBERED_BATCHES: usize = 5;

#[derive(Clone)]
pub struct Batch {
    /// With the offset and epoch that the log gave it.
    pub header: Header,
    pub bytes: Bytes,
    pub records: Vec<Record>,
    /// The log has been syncing since before this was appended.
    pub syncs: bool,
    /// No truncation has given the log leave to forget that its producer sent this.
    pub remembered: bool,
}

impl Batch {
    pub fn end(&self) -> i64 {
        self.header.last_offset() + 1
    }
}

pub struct Model {
    pub name: LogName,
    pub config: LogConfig,
    /// False while a creation or a deletion has not been confirmed.
    pub must_exist: bool,
    /// All that was appended and not truncated, also below the start.
    pub batches: Vec<Batch>,
    pub end: i64,
    /// Everything below this survives a kill.
    pub acknowledged: i64,
    /// Everything below this survives a power loss.
    pub synced: i64,
    /// The log's start lies between these.
    pub least_start: i64,
    pub greatest_start: i64,
    /// Retention has been asked for and has not returned.
    pub retaining: bool,
    pub epoch: i32,
    /// Odd while a truncation is under way.
    pub truncations: u64,
    /// The furthest frontier that compaction has been given. Nothing below it is truncated.
    pub stable: i64,
    pub replicated: i64,
    /// The offsets that reads have found compacted away, in that order.
    pub missing: Vec<i64>,
}

impl Model {
    pub fn new(name: LogName, config: LogConfig) -> Self {
        Self {
            name,
            config,
            must_exist: false,
            batches: Vec::new(),
            end: 0,
            acknowledged: 0,
            synced: 0,
            least_start: 0,
            greatest_start: 0,
            retaining: false,
            epoch: 0,
            truncations: 0,
            stable: 0,
            replicated: 0,
            missing: Vec::new(),
        }
    }

    pub fn label(&self) -> String {
        format!("{}-{}", self.name.topic, self.name.partition)
    }

    pub fn is_truncating(&self) -> bool {
        self.truncations % 2 == 1
    }

    /// The batch that holds `offset`, and all later ones.
    pub fn from(&self, offset: i64) -> &[Batch] {
        &self.batches[self.batches.partition_point(|batch| batch.end() <= offset)..]
    }

    /// The offsets and timestamps of the records in a range.
    pub fn times(&self, from: i64, below: i64) -> impl Iterator<Item = (i64, i64)> {
        let batches = self.from(from).iter();
        batches
            .flat_map(|batch| batch.records.iter().map(|it| (it.offset, it.timestamp)))
            .filter(move |(offset, _)| (from..below).contains(offset))
    }

    pub fn configure(&mut self, config: LogConfig) {
        self.config = config;
        if config.flush_messages > 1 {
            self.batches
                .iter_mut()
                .for_each(|batch| batch.syncs = false);
        }
    }

    pub fn acknowledge(&mut self, durable_offset: i64) -> Checked {
        if self.is_truncating() {
            return Ok(());
        }
        require!(
            (self.acknowledged..=self.end).contains(&durable_offset),
            WrongAnswer,
            "{}: durable offset {durable_offset} after {}, in a log that ends at {}",
            self.label(),
            self.acknowledged,
            self.end
        );
        let covered = self.from(self.acknowledged).iter();
        let mut covered = covered.rev().filter(|batch| batch.end() <= durable_offset);
        self.synced = (covered.find(|batch| batch.syncs)).map_or(self.synced, Batch::end);
        self.acknowledged = durable_offset;
        Ok(())
    }

    pub fn lose_power(&mut self) {
        self.acknowledged = self.synced;
    }

    fn of_producer(&self, producer: i64) -> impl Iterator<Item = &Batch> {
        let newest_first = self.batches.iter().rev();
        newest_first.filter(move |batch| batch.header.producer_id == producer)
    }

    pub fn next_sequence(&self, producer: i64) -> i32 {
        let newest = self.of_producer(producer).next();
        let newest = newest.filter(|batch| batch.header.has_producer_id());
        newest.map_or(0, |batch| batch.header.last_sequence() + 1)
    }

    /// The batches that the log must know for repeats.
    pub fn repeatable(&self, producer: i64) -> Vec<Batch> {
        let newest = self.of_producer(producer).take(REMEMBERED_BATCHES);
        (newest.take_while(|batch| batch.remembered).cloned()).collect()
    }

    /// Lets the start pass every batch that the retention settings no longer protect.
    pub fn allow_retention(&mut self, now_ms: i64) {
        if !self.retaining {
            return;
        }
        let limits = (self.config.retention_ms, self.config.retention_bytes);
        if self.config.compaction.is_some() && limits != (None, None) {
            // The sizes and times of its segments are no longer those of the batches.
            self.greatest_start = self.greatest_start.max(self.acknowledged);
            return;
        }
        let kept = self.from(self.greatest_start);
        let mut left: u64 = kept.iter().map(|batch| batch.bytes.len() as u64).sum();
        let unprotected = kept.iter().take_while(|batch| {
            left -= batch.bytes.len() as u64;
            let age_ms = now_ms - batch.header.max_timestamp;
            self.config
                .retention_bytes
                .is_some_and(|bytes| left >= bytes)
                || self.config.retention_ms.is_some_and(|ms| age_ms > ms)
        });
        self.greatest_start = unprotected.last().map_or(self.greatest_start, Batch::end);
    }

    /// From now on the log may end at `end`, which is where a batch begins.
    pub fn begin_truncation(&mut self, end: i64) {
        self.truncations += 1;
        self.acknowledged = self.acknowledged.min(end);
        self.synced = self.synced.min(end);
        self.forget_producers();
    }

    fn forget_producers(&mut self) {
        for batch in &mut self.batches {
            batch.remembered = false;
        }
    }

    /// The log ends at `end` and starts at `start`, be it by truncation or by recovery.
    pub fn cut(&mut self, start: i64, end: i64) {
        self.batches.retain(|batch| batch.end() <= end);
        if self.batches.last().is_some_and(|last| last.end() != end) {
            self.batches.clear();
        }
        self.end = end;
        self.greatest_start = start;
        self.stable = self.stable.min(end);
        self.replicated = self.replicated.min(end);
        if self.is_truncating() {
            self.truncations += 1;
            let mut producers = Vec::new();
            for batch in self.batches.iter_mut().rev() {
                let is_newest = !producers.contains(&batch.header.producer_id);
                batch.remembered = is_newest && batch.end() > start;
                producers.push(batch.header.producer_id);
            }
        }
    }

    pub fn check_start(&self, start: i64) -> Checked {
        let (label, least, greatest) = (self.label(), self.least_start, self.greatest_start);
        require!(
            start >= least,
            Resurrected,
            "{label} starts at {start}, not {least}"
        );
        require!(
            start <= greatest,
            Lost,
            "{label} starts at {start}, not {greatest}"
        );
        Ok(())
    }

    /// Checks the bounds of a recovered log, and adopts them: it may be shown to consumers now.
    pub fn recover(&mut self, start: i64, end: i64) -> Checked {
        let (label, least, greatest) = (self.label(), self.acknowledged, self.end);
        require!(
            end >= least,
            Lost,
            "{label} ends at {end}, but {least} was promised"
        );
        require!(
            end <= greatest,
            Resurrected,
            "{label} ends at {end}, beyond {greatest}"
        );
        self.check_start(start)?;
        let next = self.from(end).first();
        require!(
            end == start || start < end && next.is_none_or(|next| next.header.base_offset == end),
            Altered,
            "{label} holds {start}..{end}, which is not whole batches"
        );
        self.cut(start, end);
        if start == end && self.synced < end {
            // The start may have passed records that a power loss then took.
            self.forget_producers();
        }
        self.must_exist = true;
        self.retaining = false;
        (self.acknowledged, self.synced) = (end, end);
        Ok(())
    }
}
