//! Walks the batches of a segment while their checksums hold and their offsets continue, or skip
//! where they are known to.

use std::ops::{ControlFlow, Range};

use bytes::Bytes;
use klamm_protocol::batch::{HEADER_BYTES, Header, checksum_holds};
use klamm_runtime::Core;

use crate::error::Result;
use crate::options::KIB;

/// No batch starts this high, so sums of offsets cannot overflow.
pub(crate) const MAX_OFFSET: i64 = i64::MAX / 2;

/// Reads start small, for a walk that ends soon, and double.
const FIRST_WINDOW_BYTES: u64 = 16 * KIB;
const MAX_WINDOW_BYTES: u64 = 512 * KIB;

/// The start of a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Place {
    pub position: u64,
    /// The offset at which the batch before it ends, if that is known. No checksum covers its own.
    pub offset: Option<i64>,
}

/// The bytes that a walk goes over.
pub(crate) trait Source {
    /// Fewer than `length` only where the bytes end.
    async fn read(&self, position: u64, length: usize) -> Result<Bytes>;

    /// Whether a batch at the end of `offsets` may follow one that ends at their start.
    fn may_skip(&self, offsets: Range<i64>) -> bool;
}

/// Gives each good batch from a place on that ends by a limit.
pub(crate) struct Scanner<S> {
    source: S,
    place: Place,
    limit: u64,
    window: Bytes,
    /// Of the window, those before `place`.
    passed_bytes: usize,
    window_bytes: u64,
}

impl<S: Source> Scanner<S> {
    pub fn new(source: S, from: Place, limit: u64) -> Self {
        Self {
            source,
            place: from,
            limit,
            window: Bytes::new(),
            passed_bytes: 0,
            window_bytes: FIRST_WINDOW_BYTES,
        }
    }

    pub fn source(&self) -> &S {
        &self.source
    }

    /// That of the next batch.
    pub fn place(&self) -> Place {
        self.place
    }

    /// Moves on to the next batch. `None` at one that is bad or does not fit.
    pub async fn advance(&mut self) -> Result<Option<Header>> {
        if !self.holds(HEADER_BYTES) && !self.fill(HEADER_BYTES).await? {
            return Ok(None);
        }
        let follows = |header: &Header| {
            let base = header.base_offset;
            let continues = |end| end == base || (end < base && self.source.may_skip(end..base));
            (0..MAX_OFFSET).contains(&base) && self.place.offset.is_none_or(continues)
        };
        let Some(header) = Header::parse(&self.window[self.passed_bytes..]).filter(follows) else {
            return Ok(None);
        };
        let size_bytes = header.size_bytes;
        if !self.holds(size_bytes) && !self.fill(size_bytes).await? {
            return Ok(None);
        }
        if !checksum_holds(&self.window[self.passed_bytes..][..size_bytes]) {
            return Ok(None);
        }
        self.passed_bytes += size_bytes;
        self.place = Place {
            position: self.place.position + size_bytes as u64,
            offset: Some(header.last_offset() + 1),
        };
        Ok(Some(header))
    }

    /// The batch whose header [`Self::advance`] has just given.
    pub fn batch(&self, header: &Header) -> &[u8] {
        &self.window[self.passed_bytes - header.size_bytes..self.passed_bytes]
    }

    fn holds(&self, needed_bytes: usize) -> bool {
        self.window.len() - self.passed_bytes >= needed_bytes
    }

    async fn fill(&mut self, needed_bytes: usize) -> Result<bool> {
        let left_bytes = self.limit.saturating_sub(self.place.position);
        if left_bytes < needed_bytes as u64 {
            return Ok(false);
        }
        // With the next header, a run of large batches takes one read each.
        let wanted_bytes = self.window_bytes.max((needed_bytes + HEADER_BYTES) as u64);
        let length = wanted_bytes.min(left_bytes) as usize;
        self.window = self.source.read(self.place.position, length).await?;
        self.passed_bytes = 0;
        self.window_bytes = (2 * self.window_bytes).min(MAX_WINDOW_BYTES);
        Ok(self.holds(needed_bytes))
    }

    /// Shows `visit` each batch. Gives the place of the first that is bad, does not fit, or at which
    /// `visit` broke off.
    pub async fn visit(
        mut self,
        core: &Core,
        mut visit: impl FnMut(&Header, &[u8]) -> ControlFlow<()>,
    ) -> Result<Place> {
        loop {
            let place = self.place;
            match self.advance().await? {
                Some(header) if visit(&header, self.batch(&header)).is_continue() => {
                    if self.passed_bytes == header.size_bytes {
                        core.yield_if_needed().await;
                    }
                }
                _ => return Ok(place),
            }
        }
    }
}
