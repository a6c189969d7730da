//! Reads a log by offset and by time.

use std::rc::Rc;

use super::{Log, State};
use crate::error::{ReadError, Result, StorageError};
use crate::segment::{Part, Segment};

#[derive(Clone, Copy, Debug)]
pub struct ReadRequest {
    pub offset: i64,
    /// Only batches wholly below this offset are read.
    pub below: i64,
    pub max_bytes: usize,
    /// Returns the first batch even if it is larger than `max_bytes`.
    pub at_least_one: bool,
}

impl ReadRequest {
    /// How far a read from `start` may go, in a segment that it may read up to `limit`.
    pub(crate) fn cap(&self, start: u64, limit: u64) -> u64 {
        limit.min(start.saturating_add(self.max_bytes as u64))
    }
}

/// Whole batches from one segment.
#[derive(Clone, Debug, Default)]
pub struct Records {
    pub parts: Vec<Part>,
    pub length: usize,
    /// If there is a batch, the offset to go on from: after the last, and not beyond the next.
    pub end_offset: i64,
    /// Whether further batches could have been read.
    pub more: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimedOffset {
    pub offset: i64,
    pub timestamp: i64,
    pub leader_epoch: i32,
}

enum Answer {
    Ready(Records),
    InFile(Rc<Segment>),
}

impl State {
    /// The first segment with anything at or after `offset`.
    fn segment_from(&self, offset: i64) -> Option<&Rc<Segment>> {
        let index = self
            .segments
            .partition_point(|segment| segment.base_offset <= offset);
        let mut candidates = self.segments.range(index.saturating_sub(1)..);
        candidates.find(|segment| segment.end_offset() > offset && segment.size() > 0)
    }
}

impl Log {
    fn answer(&self, request: &mut ReadRequest) -> Result<Answer, ReadError> {
        let state = &mut *self.0.state.borrow_mut();
        self.check(state)?;
        if !(state.start_offset..=state.appended.offset).contains(&request.offset) {
            return Err(ReadError::OutOfRange);
        }
        state
            .interest
            .note_read(request.offset, self.0.store.core().now());
        let segment = (request.offset < request.below).then(|| state.segment_from(request.offset));
        let Some(segment) = segment
            .flatten()
            .filter(|segment| segment.base_offset < request.below)
        else {
            return Ok(Answer::Ready(Records::default()));
        };
        // Compaction or a repair may have left a gap before the segment.
        request.offset = request.offset.max(segment.base_offset);
        Ok(match segment.read_tail(*request) {
            Some(records) => Answer::Ready(records),
            None => Answer::InFile(Rc::clone(segment)),
        })
    }

    /// The answer, if it needs no I/O.
    pub fn read_cached(&self, mut request: ReadRequest) -> Option<Result<Records, ReadError>> {
        match self.answer(&mut request) {
            Ok(Answer::Ready(records)) => Some(Ok(records)),
            Ok(Answer::InFile(_)) => None,
            Err(error) => Some(Err(error)),
        }
    }

    pub async fn read(&self, mut request: ReadRequest) -> Result<Records, ReadError> {
        loop {
            let segment = match self.answer(&mut request)? {
                Answer::Ready(records) => return Ok(records),
                Answer::InFile(segment) => segment,
            };
            if let Some(records) = self.consult(&segment, segment.read(request)).await? {
                return Ok(records);
            }
        }
    }

    /// As [`Self::read`], for a reader in this process: every part is in memory.
    pub async fn read_into_memory(&self, mut request: ReadRequest) -> Result<Records, ReadError> {
        loop {
            let segment = match self.answer(&mut request)? {
                Answer::Ready(records) => return Ok(records),
                Answer::InFile(segment) => segment,
            };
            let read = async {
                let mut records = segment.read(request).await?;
                for part in &mut records.parts {
                    if let Part::File(range) = part {
                        *part = Part::Memory(segment.bytes(range.position, range.length).await?);
                    }
                }
                Ok(records)
            };
            if let Some(records) = self.consult(&segment, read).await? {
                return Ok(records);
            }
        }
    }

    /// Runs `work` with the segment's index loaded. `None` if the segment was removed or replaced
    /// meanwhile, and the log has to be looked at again.
    async fn consult<T>(
        &self,
        segment: &Segment,
        work: impl Future<Output = Result<T>>,
    ) -> Result<Option<T>> {
        let interval_bytes = self.0.state.borrow().config.index_interval_bytes;
        let result = match segment.load_index(interval_bytes).await {
            Ok(()) => work.await,
            Err(error) => Err(error),
        };
        self.0.store.keep_warm(self);
        match result {
            Ok(value) => Ok(Some(value)),
            Err(StorageError::Gone) => {
                drop(self.0.maintenance.take().await);
                self.failure().map_or(Ok(None), Err)
            }
            Err(error) => Err(self.note(error)),
        }
    }

    /// The first segment with any of the offsets from `from` to `below`, and those offsets.
    fn next_stretch(
        &self,
        from: i64,
        below: i64,
    ) -> Result<Option<(Rc<Segment>, std::ops::Range<i64>)>> {
        let state = self.0.state.borrow();
        self.check(&state)?;
        let from = from.max(state.start_offset);
        Ok(state.segment_from(from).and_then(|segment| {
            let offsets = from.max(segment.base_offset)..below.min(segment.end_offset());
            (!offsets.is_empty()).then(|| (Rc::clone(segment), offsets))
        }))
    }

    /// The first record below `below` whose timestamp is `timestamp` or later.
    pub async fn offset_for_time(&self, timestamp: i64, below: i64) -> Result<Option<TimedOffset>> {
        let mut from = 0;
        while let Some((segment, offsets)) = self.next_stretch(from, below)? {
            if segment.summary().extent.max_timestamp >= timestamp {
                match self
                    .consult(&segment, segment.find_time(timestamp, offsets.clone()))
                    .await?
                {
                    None => continue,
                    Some(None) => {}
                    Some(found) => return Ok(found),
                }
            }
            from = offsets.end;
        }
        Ok(None)
    }

    /// The first record below `below` with the largest timestamp.
    pub async fn offset_of_max_time(&self, below: i64) -> Result<Option<TimedOffset>> {
        loop {
            let serial = || self.0.state.borrow().facts.cleaning.serial;
            let before = serial();
            let found = self.search_max_time(below).await?;
            // Compaction may have removed the record between the two steps of the search.
            if serial() == before {
                return Ok(found);
            }
        }
    }

    async fn search_max_time(&self, below: i64) -> Result<Option<TimedOffset>> {
        let (mut from, mut largest) = (0, -1);
        while let Some((segment, offsets)) = self.next_stretch(from, below)? {
            let extent = segment.summary().extent;
            if offsets.contains(&extent.max_timestamp_offset)
                && offsets.start == segment.base_offset
            {
                largest = largest.max(extent.max_timestamp);
            } else if extent.max_timestamp > largest {
                let search = segment.max_timestamp_in(offsets.clone());
                let Some(timestamp) = self.consult(&segment, search).await? else {
                    continue;
                };
                largest = largest.max(timestamp);
            }
            from = offsets.end;
        }
        match largest {
            ..0 => Ok(None),
            _ => self.offset_for_time(largest, below).await,
        }
    }
}
