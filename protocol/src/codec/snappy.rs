//! Snappy comes in two forms: Java clients send xerial's framing (a header, then blocks with
//! big-endian lengths), and librdkafka sends one raw block.

use std::io;

use bytes::{Buf, BufMut};

use super::stream::Window;
use super::{Codec, CodecError};

/// Eight bytes of magic, the format's version, and the oldest version that can read it.
const XERIAL_HEADER: &[u8; 16] = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01";
const XERIAL_MAGIC: &[u8] = XERIAL_HEADER.split_at(8).0;
const XERIAL_BLOCK_BYTES: usize = 32 * 1024;
/// Three bytes of a block yield at most 64.
const MAX_RATIO: usize = 22;

const INVALID: CodecError = CodecError::Invalid(Codec::Snappy);

pub(super) struct Blocks<'a> {
    input: &'a [u8],
    framed: bool,
}

impl<'a> Blocks<'a> {
    pub(super) fn open(input: &'a [u8]) -> Self {
        Self {
            input,
            framed: input.starts_with(XERIAL_MAGIC),
        }
    }

    /// Decodes the next block into `window`. False at the end of the input.
    pub(super) fn read(&mut self, window: &mut Window) -> Result<bool, CodecError> {
        // Streams may be concatenated, so a header can stand before any block.
        while self.framed && self.input.starts_with(XERIAL_MAGIC) {
            self.input.split_off(..XERIAL_HEADER.len()).ok_or(INVALID)?;
        }
        if self.input.is_empty() {
            return Ok(false);
        }
        let size_bytes = if self.framed {
            self.input.try_get_u32().map_err(|_| INVALID)? as usize
        } else {
            self.input.len()
        };
        let block = self.input.split_off(..size_bytes).ok_or(INVALID)?;
        let plain_bytes = snap::raw::decompress_len(block).map_err(|_| INVALID)?;
        if plain_bytes / MAX_RATIO > block.len() {
            return Err(INVALID);
        }
        window.allow(plain_bytes)?;
        snap::raw::Decoder::new()
            .decompress(block, window.room(plain_bytes))
            .map_err(|_| INVALID)?;
        window.commit(plain_bytes)?;
        Ok(true)
    }
}

pub(super) fn compress(plain: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
    out.put_slice(XERIAL_HEADER);
    let mut encoder = snap::raw::Encoder::new();
    for chunk in plain.chunks(XERIAL_BLOCK_BYTES) {
        let block = encoder.compress_vec(chunk)?;
        out.put_u32(block.len() as u32);
        out.put_slice(&block);
    }
    Ok(())
}
