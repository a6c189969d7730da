//! Gives a checked batch its offsets and puts it on the log's tail.

use std::time::Duration;

use klamm_protocol::batch::{CheckedBatch, Header};

use super::{Log, State};
use crate::error::{AppendError, StorageError};
use crate::journal::JournalKind;
use crate::segment::{Segment, Summary};

/// Long enough for the logs that a full disk refused to have been created.
const OVERTAKING_SPAN: Duration = Duration::from_secs(10);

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
        let jitter_ms = self.config.segment_jitter_ms.min(self.config.segment_ms);
        match jitter_ms {
            ..=0 => self.config.segment_ms,
            _ => self.config.segment_ms - i64::from(self.roll_jitter) % jitter_ms,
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
        // An unknown producer may start at any sequence. But this batch may have been sent behind
        // one that a full disk refused, and that one could never be appended after it.
        let may_overtake = store.disk().was_full_within(OVERTAKING_SPAN)
            && batch.header.base_sequence > 0
            && !state.facts.producers.knows(batch.header.producer_id);
        if store.disk().is_full() || may_overtake {
            store.consider_reserve();
            return Err(StorageError::Full.into());
        }

        let header = Header {
            base_offset: state.appended.offset,
            leader_epoch: state.facts.epochs.latest().unwrap_or(0),
            ..batch.header
        };
        if state
            .active()
            .is_full(&header, &state.config, state.max_segment_age_ms(), now_ms)
        {
            self.roll(state, now_ms);
        }
        let chunk_bytes = store.pace.chunk_bytes();
        state
            .active()
            .append(&header, &batch.bytes, &state.config, chunk_bytes, now_ms);
        state.facts.record(&header, now_ms);
        state.appended.offset = header.last_offset() + 1;
        state.appended.bytes += header.size_bytes as u64;
        store.queue_commit(self, state.journal_kind());
        Ok(Appended {
            base_offset: header.base_offset,
            end_offset: state.appended.offset,
            max_timestamp: header.max_timestamp,
            duplicate: false,
        })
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
