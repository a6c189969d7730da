//! Gets a range of a segment's bytes, from wherever they are.
//!
//! Under direct I/O the page cache must never hold a block that is still to be written. So the
//! blocks below `written` are read through it, without the kernel's read-ahead; the block that
//! `written` is in comes from the tail or from a direct read; and the rest is in the tail.

use std::ops::{ControlFlow, Range};

use bytes::Bytes;
use klamm_protocol::batch::Header;
use klamm_runtime::{Advice, File, FileRange, OpenOptions};

use super::scan::{Place, Scanner, Source};
use super::summary::Extent;
use super::{KeptFile, Phase, Segment};
use crate::error::Result;
use crate::names::FileKind;
use crate::options::{KIB, MIB};

/// From here up, sending from the file beats copying.
const ZERO_COPY_BYTES: u64 = 16 * KIB;
/// How far ahead of a reader the file is read, in multiples of its reads, and at most.
const READ_AHEAD_FACTOR: u64 = 4;
const MAX_READ_AHEAD_BYTES: u64 = 8 * MIB;

/// Some of the bytes that a read returns.
#[derive(Clone, Debug)]
pub enum Part {
    Memory(Bytes),
    File(FileRange),
}

/// A range, by where its bytes are.
struct Sources {
    cached: Range<u64>,
    direct: Range<u64>,
    memory: Vec<Bytes>,
}

impl Source for &Segment {
    async fn read(&self, position: u64, length: usize) -> Result<Bytes> {
        self.bytes(position, length).await
    }

    fn may_skip(&self, offsets: Range<i64>) -> bool {
        offsets.end <= self.state.borrow().summary.extent.last_gap_end
    }
}

impl Source for (&Segment, Option<File>) {
    async fn read(&self, position: u64, length: usize) -> Result<Bytes> {
        let range = position..position + length as u64;
        match &self.1 {
            Some(file) => self.0.read_exactly(file, range).await,
            None => Ok(Bytes::new()),
        }
    }

    fn may_skip(&self, offsets: Range<i64>) -> bool {
        self.0.may_skip(offsets)
    }
}

/// One walk over a whole segment. An empty one may have no file.
pub(crate) struct Passage<'a>(Scanner<(&'a Segment, Option<File>)>);

impl Passage<'_> {
    /// `None` at the end.
    pub async fn next(&mut self) -> Result<Option<(Header, &[u8])>> {
        let segment = self.0.source().0;
        match self.0.advance().await? {
            Some(header) => Ok(Some((header, self.0.batch(&header)))),
            None if self.0.place() == segment.summary().extent.end() => Ok(None),
            None => Err(segment.bad_batch(self.0.place().position)),
        }
    }
}

impl Segment {
    /// The end of what the page cache may hold.
    fn cacheable_end(&self) -> u64 {
        let state = self.state.borrow();
        match state.phase {
            Phase::Sealed => state.written,
            _ => self.disk().round_down(state.written),
        }
    }

    fn sources(&self, range: Range<u64>) -> Result<Sources> {
        self.check_present()?;
        let cacheable_end = self.cacheable_end();
        let state = &mut *self.state.borrow_mut();
        state.used = true;
        let tail_start = state.tail.as_ref().map_or(range.end, |tail| tail.start());
        let file_end = tail_start.clamp(range.start, range.end);
        let cached_end = cacheable_end.clamp(range.start, file_end);
        let memory = state
            .tail
            .iter()
            .flat_map(|tail| tail.rope().share(file_end..range.end));
        Ok(Sources {
            cached: range.start..cached_end,
            direct: cached_end..file_end,
            memory: memory.collect(),
        })
    }

    async fn open_for_reading(&self, options: OpenOptions) -> Result<File> {
        let file = self.disk().open(&self.path(FileKind::Log), options).await?;
        // The path may have come to mean another file while it was being opened.
        self.check_present()?;
        file.ok_or_else(|| self.damaged("it is missing".to_owned()))
    }

    async fn reader(&self) -> Result<File> {
        if let Some(kept) = &self.state.borrow().reader {
            return Ok(kept.file.clone());
        }
        let sealed = self.is_sealed();
        let file = self.open_for_reading(OpenOptions::READ).await?;
        if self.disk().direct && !sealed {
            self.advise(&file, Advice::NoReadAhead).await?;
        }
        if self.is_sealed() == sealed {
            self.state.borrow_mut().reader = KeptFile::keep(&file, &self.resources);
        }
        Ok(file)
    }

    async fn advise(&self, file: &File, advice: Advice) -> Result<()> {
        let path = self.path(FileKind::Log);
        self.disk()
            .run(&path, async || file.advise(advice.clone()).await)
            .await
    }

    /// Stands in for the kernel's read-ahead where that is off.
    async fn read_ahead(&self, file: &File, read: &Range<u64>) -> Result<()> {
        let length = read.end - read.start;
        let done = self.state.borrow().read_ahead_until;
        if !self.disk().direct || self.is_sealed() || read.end + length <= done {
            return Ok(());
        }
        let ahead = (READ_AHEAD_FACTOR * length).min(MAX_READ_AHEAD_BYTES);
        let range = done.max(read.start)..self.cacheable_end().min(read.end + ahead);
        if range.is_empty() {
            return Ok(());
        }
        self.state.borrow_mut().read_ahead_until = range.end;
        self.advise(file, Advice::WillNeed(range)).await
    }

    pub(super) async fn read_exactly(&self, file: &File, range: Range<u64>) -> Result<Bytes> {
        let length = (range.end - range.start) as usize;
        let bytes = self
            .disk()
            .read(&self.path(FileKind::Log), file, range.start, length)
            .await?;
        // A truncation may have cut the file meanwhile, and its successor written there.
        self.check_present()?;
        if bytes.len() < length {
            return Err(self.damaged(format!("it ends before position {}", range.end)));
        }
        Ok(bytes)
    }

    /// The pieces of `sources` in order, all in memory.
    async fn pieces(&self, sources: Sources) -> Result<Vec<Bytes>> {
        let mut pieces = Vec::new();
        if !sources.cached.is_empty() {
            pieces.push(
                self.read_exactly(&self.reader().await?, sources.cached)
                    .await?,
            );
        }
        if !sources.direct.is_empty() {
            let file = self
                .open_for_reading(OpenOptions::READ.direct(true))
                .await?;
            pieces.push(self.read_exactly(&file, sources.direct).await?);
        }
        pieces.extend(sources.memory);
        Ok(pieces)
    }

    /// A range below the segment's size, in one piece.
    pub async fn bytes(&self, position: u64, length: usize) -> Result<Bytes> {
        let mut pieces = self
            .pieces(self.sources(position..position + length as u64)?)
            .await?;
        Ok(match pieces.len() {
            1 => pieces.remove(0),
            _ => pieces.concat().into(),
        })
    }

    /// A range below the segment's size, ready to be sent.
    pub(super) async fn parts(&self, range: Range<u64>) -> Result<Vec<Part>> {
        let mut sources = self.sources(range)?;
        let mut parts = Vec::new();
        let length = sources.cached.end - sources.cached.start;
        if length >= ZERO_COPY_BYTES {
            let cached = std::mem::take(&mut sources.cached);
            let file = self.reader().await?;
            self.read_ahead(&file, &cached).await?;
            parts.push(Part::File(file.range(cached.start, length as usize)));
        }
        parts.extend(self.pieces(sources).await?.into_iter().map(Part::Memory));
        Ok(parts)
    }

    pub(super) async fn scan(
        &self,
        from: Place,
        limit: u64,
        visit: impl FnMut(&Header, &[u8]) -> ControlFlow<()>,
    ) -> Result<Place> {
        Scanner::new(self, from, limit)
            .visit(&self.disk().core, visit)
            .await
    }

    /// The batches of a sealed segment from its start, read so that they evict nothing from the
    /// page cache.
    pub async fn read_through(&self) -> Result<Passage<'_>> {
        let options = OpenOptions::READ.direct(self.disk().direct);
        let file = match self.size() {
            0 => None,
            _ => Some(self.open_for_reading(options).await?),
        };
        let start = Extent::empty(self.base_offset).end();
        Ok(Passage(Scanner::new((self, file), start, self.size())))
    }

    /// Scans to `limit`, the end of a batch, or until `visit` breaks off. Any other end is damage.
    pub async fn scan_sound(
        &self,
        from: Place,
        limit: u64,
        mut visit: impl FnMut(&Header, &[u8]) -> ControlFlow<()>,
    ) -> Result<Place> {
        let mut flow = ControlFlow::Continue(());
        let place = self
            .scan(from, limit, |header, batch| {
                flow = visit(header, batch);
                flow
            })
            .await?;
        if flow.is_continue() && place.position < limit {
            return Err(self.bad_batch(place.position));
        }
        Ok(place)
    }

    pub fn unreadable(&self, header: &Header) -> crate::StorageError {
        let offset = header.base_offset;
        self.damaged(format!("the records at offset {offset} are unreadable"))
    }

    pub(super) fn bad_batch(&self, position: u64) -> crate::StorageError {
        self.damaged(format!("the batch at position {position} fails its checks"))
    }
}
