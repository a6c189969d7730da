//! Puts batches on the log's tail: a producer's under new offsets, a leader's as they are.

use bytes::BufMut;
use klamm_protocol::batch::{CheckedBatch, Header, checksum_holds, split};

use super::{Log, State};
use crate::error::AppendError;
use crate::journal::{Entry, JournalKind};
use crate::segment::{MAX_OFFSET, Segment, Summary};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Appended {
    pub base_offset: i64,
    /// The batch may be acknowledged once the durable offset has reached this.
    pub end_offset: i64,
    pub max_timestamp: i64,
    /// The producer had sent this batch before, and the figures are from then.
    pub duplicate: bool,
}

impl State {
    pub(super) fn journal_kind(&self) -> JournalKind {
        match self.config.flush_messages {
            ..=1 => JournalKind::Synced,
            _ => JournalKind::Unsynced,
        }
    }

    fn max_segment_age_ms(&self) -> i64 {
        let max_lag_ms = self.config.compaction.map_or(i64::MAX, |it| it.max_lag_ms);
        let age_ms = self.config.segment_ms.min(max_lag_ms);
        match self.config.segment_jitter_ms.min(age_ms) {
            ..=0 => age_ms,
            jitter_ms => age_ms - i64::from(self.roll_jitter) % jitter_ms,
        }
    }
}

impl Log {
    /// Copies the batch. Callers feel a slow disk as a durable offset that lags, and have to bound
    /// what they append ahead of it.
    pub fn append(&self, batch: &CheckedBatch, now_ms: i64) -> Result<Appended, AppendError> {
        let store = &self.0.store;
        let state = &mut *self.0.state.borrow_mut();
        self.check_open(state)?;
        assert!(!state.truncating, "nothing is appended during a truncation");
        if batch.header.size_bytes as u64 > state.config.segment_bytes {
            return Err(AppendError::LargerThanSegment);
        }
        if let Some(written) = state.facts.producers.check(&batch.header)? {
            return Ok(Appended {
                base_offset: written.base_offset,
                end_offset: written.base_offset + i64::from(written.last_offset_delta) + 1,
                max_timestamp: written.max_timestamp,
                duplicate: true,
            });
        }
        store.check_room()?;

        let header = Header {
            base_offset: state.appended.offset,
            leader_epoch: state.facts.epochs.latest().unwrap_or(0),
            ..batch.header
        };
        self.push(state, &header, &batch.bytes, now_ms);
        Ok(Appended {
            base_offset: header.base_offset,
            end_offset: state.appended.offset,
            max_timestamp: header.max_timestamp,
            duplicate: false,
        })
    }

    /// Copies whole batches from a leader, with their offsets and epochs: all of them or none.
    /// Offsets may skip, as they do after compaction or a repair.
    pub fn append_replicated(&self, batches: &[u8], now_ms: i64) -> Result<(), AppendError> {
        let state = &mut *self.0.state.borrow_mut();
        self.check_open(state)?;
        assert!(!state.truncating, "nothing is appended during a truncation");
        self.0.store.check_room()?;
        let (mut offset, mut sound_bytes) = (state.appended.offset, 0);
        let mut gaps = Vec::new();
        for (header, batch) in split(batches) {
            let follows = (offset..MAX_OFFSET).contains(&header.base_offset);
            if !follows || header.leader_epoch < 0 || !checksum_holds(batch) {
                break;
            }
            if header.base_offset > offset {
                gaps.put_i64(offset);
                gaps.put_i64(header.base_offset);
            }
            offset = header.last_offset() + 1;
            sound_bytes += batch.len();
        }
        if sound_bytes < batches.len() {
            return Err(AppendError::Unsound);
        }
        if !gaps.is_empty() {
            // No checksum covers a base offset, so recovery believes only the gaps it was told of.
            self.record_first(state, Entry::Gaps, &gaps);
        }
        for (header, batch) in split(batches) {
            self.push(state, &header, batch, now_ms);
        }
        Ok(())
    }

    /// Appends `batch` under the offsets and leader epoch of `header`.
    #[inline]
    fn push(&self, state: &mut State, header: &Header, batch: &[u8], now_ms: i64) {
        let store = &self.0.store;
        let age_ms = state.max_segment_age_ms();
        if state
            .active()
            .is_full(header, &state.config, age_ms, now_ms)
        {
            state.appended.offset = header.base_offset;
            self.roll(state, now_ms);
        }
        let chunk_bytes = store.pace.chunk_bytes();
        state
            .active()
            .append(header, batch, &state.config, chunk_bytes, now_ms);
        state.facts.record(header, now_ms);
        state.appended.offset = header.last_offset() + 1;
        state.appended.bytes += header.size_bytes as u64;
        store.queue_commit(self, state.journal_kind());
    }

    /// Starts a new segment. Its file is made by its first write.
    pub(super) fn roll(&self, state: &mut State, now_ms: i64) {
        let store = &self.0.store;
        state.active().roll();
        let summary = Summary::empty(state.appended.offset, now_ms);
        let segment = Segment::new(&store.resources, &self.0.directory, summary);
        segment.set_snapshot(state.facts.producers.to_snapshot());
        state.segments.push_back(segment);
        state.roll_jitter = store.core().random() as u32;
        store.queue_upkeep(self);
    }
}
