//! Finds batches in a segment by offset and by time, and checks those that an earlier run wrote
//! before they are first sent.

use std::ops::{ControlFlow, Range};

use klamm_protocol::batch::{HEADER_BYTES, Header, first_at_or_after, max_timestamp_from};

use super::index::Index;
use super::{Part, Place, Segment};
use crate::error::{Result, StorageError};
use crate::log::{ReadRequest, Records, TimedOffset};
use crate::options::KIB;

/// A read that has at least this much ends at a mark, which takes no walk to find.
const ROUGH_READ_BYTES: u64 = 256 * KIB;

impl Segment {
    /// The answer to `request`, whose offset is below the segment's end, if the tail has it.
    pub fn read_tail(&self, request: ReadRequest) -> Option<Records> {
        let state = &mut *self.state.borrow_mut();
        let (tail, extent) = (state.tail.as_ref()?, state.summary.extent);
        let start = tail.position_of(request.offset)?;
        let limit = match request.below < extent.end_offset {
            true => tail.position_of(request.below)?,
            false => extent.size,
        };
        let (mut end, first_end) = tail.ends(start, request.cap(start, limit));
        if end == start && request.at_least_one {
            end = first_end.min(limit);
        }
        state.used = true;
        Some(Records {
            parts: tail.rope().share(start..end).map(Part::Memory).collect(),
            end_offset: match end < extent.size {
                true => tail.offset_at(end)?,
                false => extent.end_offset,
            },
            length: (end - start) as usize,
            more: end < limit || extent.end_offset < request.below,
        })
    }

    /// The answer to `request`, whose offset is below the segment's end. The index is loaded.
    pub async fn read(&self, request: ReadRequest) -> Result<Records> {
        let extent = self.summary().extent;
        let start = self.position_of(request.offset).await?;
        let limit = match request.below < extent.end_offset {
            true => self.position_of(request.below).await?,
            false => extent.size,
        };
        let cap = request.cap(start, limit);
        let mut end = match cap {
            _ if cap == limit => limit,
            _ => self.last_end_by(start, cap).await?,
        };
        if end == start && request.at_least_one {
            end = limit.min(start + self.header_at(start).await?.size_bytes as u64);
        }
        self.check(start..end).await?;
        let end_offset = match end < extent.size {
            true => self.header_at(end).await?.base_offset,
            false => extent.end_offset,
        };
        Ok(Records {
            end_offset,
            parts: self.parts(start..end).await?,
            length: (end - start) as usize,
            more: end < limit || extent.end_offset < request.below,
        })
    }

    /// A sweep may drop the index during a very slow read, which then starts again.
    fn with_index<T>(&self, look: impl FnOnce(&mut Index) -> T) -> Result<T> {
        self.state
            .borrow_mut()
            .index
            .as_mut()
            .map(look)
            .ok_or(StorageError::Gone)
    }

    async fn header_at(&self, position: u64) -> Result<Header> {
        self.check(position..position + 1).await?;
        let bytes = self.bytes(position, HEADER_BYTES).await?;
        Header::parse(&bytes).ok_or_else(|| self.bad_batch(position))
    }

    /// Where the batch starts that holds or follows `offset`, an offset below the segment's end.
    async fn position_of(&self, offset: i64) -> Result<u64> {
        let in_tail = self
            .state
            .borrow()
            .tail
            .as_ref()
            .and_then(|tail| tail.position_of(offset));
        if let Some(position) = in_tail.or((offset <= self.base_offset).then_some(0)) {
            return Ok(position);
        }
        let (before, next) = self.with_index(|index| {
            let next = index
                .marks
                .partition_point(|mark| mark.last_offset < offset);
            (
                index.marks[next - 1].position(),
                index.marks.get(next).copied(),
            )
        })?;
        // A reader that follows on from a read that ended at a mark is answered here.
        if let Some(next) = next
            && self.header_at(next.position()).await?.base_offset <= offset
        {
            return Ok(next.position());
        }
        self.check(before..before + 1).await?;
        let from = Place {
            position: before,
            offset: None,
        };
        let size = self.size();
        let visit = |header: &Header, _: &[u8]| match header.last_offset() < offset {
            true => ControlFlow::Continue(()),
            false => ControlFlow::Break(()),
        };
        match self.scan_sound(from, size, visit).await?.position {
            position if position < size => Ok(position),
            _ => Err(self.bad_batch(before)),
        }
    }

    /// The end of a batch from the one at `start` on, at or a little before `cap`; else `start`.
    async fn last_end_by(&self, start: u64, cap: u64) -> Result<u64> {
        let mark = self.with_index(|index| index.marks[index.mark_at(cap)].position())?;
        if mark >= start + ROUGH_READ_BYTES {
            return Ok(mark);
        }
        let from = Place {
            position: mark.max(start),
            offset: None,
        };
        let end = self
            .scan(from, cap, |_, _| ControlFlow::Continue(()))
            .await?
            .position;
        // A walk that ends at once because of damage must not pass for a batch that is too large.
        if end == start && start + self.header_at(start).await?.size_bytes as u64 <= cap {
            return Err(self.bad_batch(start));
        }
        Ok(end)
    }

    /// Checks the batches in `range` that this process has neither written nor checked.
    async fn check(&self, range: Range<u64>) -> Result<()> {
        loop {
            let unchecked = self.with_index(|index| {
                let first = index.mark_at(range.start);
                let marks = index.marks[first..].iter();
                let mut marks = marks.take_while(|mark| mark.position() < range.end);
                let skipped = marks.position(|mark| !mark.checked)?;
                let last = first + skipped + marks.take_while(|mark| !mark.checked).count();
                let end_offset = index.progress.extent.end_offset;
                let next_offset = index.marks.get(last + 1).map(|next| next.last_offset);
                let end = (index.end_of_mark(last), next_offset.unwrap_or(end_offset));
                Some((index.marks[first + skipped], end))
            })?;
            let Some((mark, (end, next_offset))) = unchecked else {
                return Ok(());
            };
            let start = mark.position();
            let from = Place {
                position: start,
                offset: (start == 0).then_some(self.base_offset),
            };
            let mut first_last_offset = None;
            let reached = self
                .scan_sound(from, end, |header, _| {
                    first_last_offset.get_or_insert(header.last_offset());
                    ControlFlow::Continue(())
                })
                .await?;
            if (start > 0 && first_last_offset != Some(mark.last_offset))
                || reached.offset > Some(next_offset)
            {
                return Err(self.bad_batch(start));
            }
            self.with_index(|index| {
                let marks = index.mark_at(start)..=index.mark_at(end - 1);
                index.marks[marks]
                    .iter_mut()
                    .for_each(|mark| mark.checked = true);
            })?;
        }
    }

    /// Shows `visit` the batches that hold any of `offsets`, from one at or before the first that
    /// reaches `timestamp`. The index is loaded.
    async fn scan_from_time(
        &self,
        timestamp: i64,
        offsets: Range<i64>,
        mut visit: impl FnMut(&Header, &[u8]) -> ControlFlow<()>,
    ) -> Result<()> {
        let position = self.with_index(|index| {
            let passed = index.marks.partition_point(|mark| {
                mark.max_timestamp < timestamp || mark.last_offset < offsets.start
            });
            index.marks[passed.saturating_sub(1)].position()
        })?;
        self.check(position..position + 1).await?;
        let from = Place {
            position,
            offset: None,
        };
        let within = |header: &Header, batch: &[u8]| match header {
            _ if header.base_offset >= offsets.end => ControlFlow::Break(()),
            _ if header.last_offset() < offsets.start => ControlFlow::Continue(()),
            _ => visit(header, batch),
        };
        self.scan_sound(from, self.size(), within).await.map(drop)
    }

    /// The first of `offsets` whose record is from `timestamp` or later. The index is loaded.
    pub async fn find_time(
        &self,
        timestamp: i64,
        offsets: Range<i64>,
    ) -> Result<Option<TimedOffset>> {
        let mut found = Ok(None);
        self.scan_from_time(timestamp, offsets.clone(), |header, batch| {
            if header.max_timestamp < timestamp {
                return ControlFlow::Continue(());
            }
            let leader_epoch = header.leader_epoch;
            found = match first_at_or_after(batch, timestamp, offsets.start) {
                Ok(None) => return ControlFlow::Continue(()),
                Ok(Some((offset, timestamp))) => Ok(Some(TimedOffset {
                    offset,
                    timestamp,
                    leader_epoch,
                })),
                Err(_) => Err(self.unreadable(header)),
            };
            ControlFlow::Break(())
        })
        .await?;
        found
    }

    /// The largest timestamp among `offsets`, or -1. The index is loaded.
    pub async fn max_timestamp_in(&self, offsets: Range<i64>) -> Result<i64> {
        // The marks say how large it is at least, if that record is not among those left out.
        let known = self.with_index(|index| {
            let through = |offset| {
                index
                    .marks
                    .partition_point(|mark| mark.last_offset < offset)
            };
            let last = index.marks[through(offsets.end) - 1].max_timestamp;
            let left_out = match offsets.start > self.base_offset {
                true => index.marks.get(through(offsets.start))?.max_timestamp,
                false => -1,
            };
            (last > left_out).then_some(last)
        })?;
        let extent = self.summary().extent;
        let mut largest = known.unwrap_or(-1);
        if known.is_some() && extent.max_timestamp_offset < offsets.end {
            return Ok(extent.max_timestamp);
        }
        let from_time = known.map_or(-1, |known| known.saturating_add(1));
        self.scan_from_time(from_time, offsets.clone(), |header, batch| {
            if header.base_offset >= offsets.start && header.record_count > 0 {
                largest = largest.max(header.max_timestamp);
            } else {
                let records = max_timestamp_from(batch, offsets.start);
                largest = largest.max(records.unwrap_or(header.max_timestamp));
            }
            ControlFlow::Continue(())
        })
        .await?;
        Ok(largest)
    }
}
