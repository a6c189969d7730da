//! The four codecs, framed as Kafka frames them.
//!
//! Decompression goes a piece at a time into a window that the caller keeps between batches, and
//! stops at a limit, so a small input can claim neither much memory nor much time.

mod lz4;
mod snappy;
mod stream;

use std::io::Write;

pub use stream::Decompressor;
pub(crate) use stream::Stream;

/// The discriminant is the codec's number in a batch's attributes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Codec {
    #[default]
    None = 0,
    Gzip = 1,
    Snappy = 2,
    Lz4 = 3,
    Zstd = 4,
}

impl Codec {
    pub const ALL: [Self; 5] = [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];

    /// The name in a producer's `compression.type`.
    pub fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Gzip => "gzip",
            Self::Snappy => "snappy",
            Self::Lz4 => "lz4",
            Self::Zstd => "zstd",
        }
    }
}

/// A topic's `compression.gzip.level`, `compression.lz4.level` and `compression.zstd.level`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Levels {
    pub gzip: i32,
    pub lz4: i32,
    pub zstd: i32,
}

impl Default for Levels {
    fn default() -> Self {
        Self {
            gzip: -1,
            lz4: lz4::DEFAULT_LEVEL,
            zstd: 3,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CodecError {
    #[error("the records are not valid {}", .0.name())]
    Invalid(Codec),
    #[error("the records decompress to more than {0} bytes")]
    TooLarge(usize),
}

/// Appends the compressed form of `plain` to `out`.
pub(crate) fn compress(codec: Codec, levels: Levels, plain: &[u8], out: &mut Vec<u8>) {
    let written = match codec {
        Codec::None => out.write_all(plain),
        Codec::Gzip => {
            let level = u32::try_from(levels.gzip).map_or_else(
                |_| flate2::Compression::default(),
                |level| flate2::Compression::new(level.min(9)),
            );
            let mut encoder = flate2::write::GzEncoder::new(out, level);
            encoder.write_all(plain).and_then(|()| encoder.try_finish())
        }
        Codec::Snappy => snappy::compress(plain, out),
        Codec::Lz4 => lz4::compress(plain, levels.lz4, out),
        Codec::Zstd => {
            zstd::bulk::compress(plain, levels.zstd).and_then(|frame| out.write_all(&frame))
        }
    };
    written.expect("any bytes can be compressed into memory");
}
