//! Decompression as a stream: each step adds a piece to a window, whose reader takes bytes off
//! the front. The window grows only when the reader needs more at once.

use std::io::Read;

use flate2::bufread::MultiGzDecoder;
use zstd::zstd_safe::{DCtx, InBuffer, OutBuffer, ResetDirective};

use super::{Codec, CodecError, lz4, snappy};

/// What gzip and zstd yield in one step: one zstd block, which stays in a core's own cache.
const PIECE_BYTES: usize = 128 * 1024;
/// A window or zstd context that a batch grew past this is given back, not kept for the next.
const MAX_KEPT_BYTES: usize = 8 * 1024 * 1024;

/// The memory that decompression reuses from batch to batch. Holds none until first used.
#[derive(Default)]
pub struct Decompressor {
    window: Window,
    zstd: Option<DCtx<'static>>,
}

impl Decompressor {
    /// Starts on `input`, which may yield at most `limit_bytes`.
    pub(crate) fn open<'a>(
        &'a mut self,
        codec: Codec,
        input: &'a [u8],
        limit_bytes: usize,
    ) -> Result<Stream<'a>, CodecError> {
        self.trim();
        let window = &mut self.window;
        (window.start, window.end, window.yielded_bytes) = (0, 0, 0);
        window.limit_bytes = limit_bytes;
        let invalid = CodecError::Invalid(codec);
        let source = match codec {
            Codec::None => return Err(invalid),
            Codec::Gzip => Source::Gzip(Box::new(MultiGzDecoder::new(input))),
            Codec::Snappy => Source::Snappy(snappy::Blocks::open(input)),
            Codec::Lz4 => Source::Lz4(lz4::Blocks::open(input).ok_or(invalid)?),
            Codec::Zstd => {
                let context = self.zstd.get_or_insert_with(DCtx::create);
                context
                    .reset(ResetDirective::SessionOnly)
                    .map_err(|_| invalid)?;
                Source::Zstd(ZstdFrames {
                    context,
                    input: InBuffer::around(input),
                    in_frame: true,
                })
            }
        };
        Ok(Stream { source, window })
    }

    /// Gives back the memory that an unusually large batch took.
    pub(crate) fn trim(&mut self) {
        if self.window.bytes.len() > MAX_KEPT_BYTES {
            self.window.bytes = Vec::new();
        }
        self.zstd
            .take_if(|context| context.sizeof() > MAX_KEPT_BYTES);
    }

    /// All that this has ever yielded: a measure of the work done.
    pub(crate) fn total_bytes(&self) -> u64 {
        self.window.total_bytes
    }
}

pub(crate) struct Stream<'a> {
    source: Source<'a>,
    window: &'a mut Window,
}

enum Source<'a> {
    Gzip(Box<MultiGzDecoder<&'a [u8]>>),
    Snappy(snappy::Blocks<'a>),
    Lz4(lz4::Blocks<'a>),
    Zstd(ZstdFrames<'a>),
}

impl<'a> Stream<'a> {
    /// Decompresses one more piece. False at the end, after which it must not be called again.
    pub(crate) fn fill(&mut self) -> Result<bool, CodecError> {
        match &mut self.source {
            Source::Gzip(decoder) => {
                let read = decoder.read(self.window.room(PIECE_BYTES));
                let size_bytes = read.map_err(|_| CodecError::Invalid(Codec::Gzip))?;
                self.window.commit(size_bytes)?;
                Ok(size_bytes > 0)
            }
            Source::Snappy(blocks) => blocks.read(self.window),
            Source::Lz4(blocks) => blocks.read(self.window),
            Source::Zstd(frames) => frames.read(self.window),
        }
    }

    /// What has been decompressed and not consumed.
    pub(crate) fn unread(&self) -> &[u8] {
        &self.window.bytes[self.window.start..self.window.end]
    }

    pub(crate) fn consume(&mut self, size_bytes: usize) {
        self.window.start += size_bytes;
    }

    /// Fails now if `size_bytes` more would pass the limit.
    pub(crate) fn allow(&self, size_bytes: usize) -> Result<(), CodecError> {
        self.window.allow(size_bytes)
    }

    pub(crate) fn read_to_end(mut self) -> Result<&'a [u8], CodecError> {
        while self.fill()? {}
        Ok(&self.window.bytes[self.window.start..self.window.end])
    }
}

struct ZstdFrames<'a> {
    context: &'a mut DCtx<'static>,
    input: InBuffer<'a>,
    in_frame: bool,
}

impl ZstdFrames<'_> {
    fn read(&mut self, window: &mut Window) -> Result<bool, CodecError> {
        let invalid = CodecError::Invalid(Codec::Zstd);
        let drained = self.input.pos() == self.input.src.len();
        if drained && !self.in_frame {
            return Ok(false);
        }
        let mut output = OutBuffer::around(window.room(PIECE_BYTES));
        let wanted = self.context.decompress_stream(&mut output, &mut self.input);
        self.in_frame = wanted.map_err(|_| invalid)? != 0;
        let size_bytes = output.pos();
        if drained && self.in_frame && size_bytes == 0 {
            return Err(invalid);
        }
        window.commit(size_bytes)?;
        Ok(true)
    }
}

/// Decompressed bytes that wait for their reader: `bytes[start..end]`.
#[derive(Default)]
pub(super) struct Window {
    bytes: Vec<u8>,
    start: usize,
    end: usize,
    yielded_bytes: usize,
    limit_bytes: usize,
    total_bytes: u64,
}

impl Window {
    /// Exactly `size_bytes` to write into, after the unread bytes.
    pub(super) fn room(&mut self, size_bytes: usize) -> &mut [u8] {
        if self.start > 0 {
            self.bytes.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
        let needed = self.end + size_bytes;
        if needed > self.bytes.len() {
            // A fresh zeroed allocation costs no memory until it is written; `resize` would.
            let mut larger = vec![0; needed.next_power_of_two()];
            larger[..self.end].copy_from_slice(&self.bytes[..self.end]);
            self.bytes = larger;
        }
        &mut self.bytes[self.end..needed]
    }

    /// Keeps the first `size_bytes` of the last [`Self::room`].
    pub(super) fn commit(&mut self, size_bytes: usize) -> Result<(), CodecError> {
        self.total_bytes += size_bytes as u64;
        self.allow(size_bytes)?;
        self.end += size_bytes;
        self.yielded_bytes += size_bytes;
        Ok(())
    }

    pub(super) fn allow(&self, size_bytes: usize) -> Result<(), CodecError> {
        if size_bytes > self.limit_bytes - self.yielded_bytes {
            return Err(CodecError::TooLarge(self.limit_bytes));
        }
        Ok(())
    }
}
