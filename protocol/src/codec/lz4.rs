//! The LZ4 frame format around liblz4's blocks. Reading the frame here lets each block be decoded
//! straight into the caller's window, with no context to set up and no copy.

use std::io;

use bytes::{Buf, BufMut};
use lz4::block::{self, CompressionMode};
use twox_hash::XxHash32;

use super::stream::Window;
use super::{Codec, CodecError};

const MAGIC: u32 = 0x184d_2204;

const VERSION_MASK: u8 = 0xc0;
const VERSION_1: u8 = 0x40;
const INDEPENDENT_BLOCKS: u8 = 0x20;
const BLOCK_CHECKSUMS: u8 = 0x10;
const CONTENT_SIZE: u8 = 0x08;
const CONTENT_CHECKSUM: u8 = 0x04;
const DICTIONARY_AND_RESERVED: u8 = 0x03;

/// In a block's length: the block is stored as it is.
const STORED: u32 = 1 << 31;
/// One byte of a block yields at most this many.
const MAX_RATIO: usize = 255;

/// Kafka takes its default level to mean the fast compressor, and any other to mean LZ4 HC.
pub(super) const DEFAULT_LEVEL: i32 = 9;

const INVALID: CodecError = CodecError::Invalid(Codec::Lz4);

pub(super) struct Blocks<'a> {
    input: &'a [u8],
    max_block_bytes: usize,
    block_checksums: bool,
    /// Of the content so far, if the frame ends with a checksum.
    content_hash: Option<XxHash32>,
}

impl<'a> Blocks<'a> {
    /// Refuses linked blocks, as Kafka does: its Java consumer can't read them.
    pub(super) fn open(mut input: &'a [u8]) -> Option<Self> {
        if input.try_get_u32_le().ok()? != MAGIC {
            return None;
        }
        let &[flags, block_size] = input.first_chunk()?;
        let descriptor = input.split_off(..if flags & CONTENT_SIZE == 0 { 2 } else { 10 })?;
        let fixed_flags = flags & (VERSION_MASK | INDEPENDENT_BLOCKS | DICTIONARY_AND_RESERVED);
        let valid = fixed_flags == VERSION_1 | INDEPENDENT_BLOCKS
            && matches!(block_size, 0x40 | 0x50 | 0x60 | 0x70)
            && input.try_get_u8().ok()? == descriptor_checksum(descriptor);
        valid.then(|| Self {
            input,
            max_block_bytes: max_block_bytes(block_size),
            block_checksums: flags & BLOCK_CHECKSUMS != 0,
            content_hash: (flags & CONTENT_CHECKSUM != 0).then(|| XxHash32::with_seed(0)),
        })
    }

    /// Decodes the next block into `window`. False at the end of the frame.
    pub(super) fn read(&mut self, window: &mut Window) -> Result<bool, CodecError> {
        let length = self.take_u32()?;
        let size_bytes = (length & !STORED) as usize;
        if size_bytes == 0 {
            return match self.content_hash.as_ref().map(XxHash32::finish_32) {
                Some(hash) if hash != self.take_u32()? => Err(INVALID),
                _ => Ok(false),
            };
        }
        let block = self.input.split_off(..size_bytes).ok_or(INVALID)?;
        if size_bytes > self.max_block_bytes
            || self.block_checksums && self.take_u32()? != XxHash32::oneshot(0, block)
        {
            return Err(INVALID);
        }
        let room = window.room(self.max_block_bytes.min(size_bytes * MAX_RATIO));
        let plain_bytes = if length & STORED == 0 {
            block::decompress_to_buffer(block, Some(room.len() as i32), room)
                .map_err(|_| INVALID)?
        } else {
            room[..size_bytes].copy_from_slice(block);
            size_bytes
        };
        if let Some(hash) = &mut self.content_hash {
            std::hash::Hasher::write(hash, &room[..plain_bytes]);
        }
        window.commit(plain_bytes)?;
        Ok(true)
    }

    fn take_u32(&mut self) -> Result<u32, CodecError> {
        self.input.try_get_u32_le().map_err(|_| INVALID)
    }
}

/// Writes the frame that Kafka's Java producer writes: independent 64 KiB blocks, no checksums.
pub(super) fn compress(plain: &[u8], level: i32, out: &mut Vec<u8>) -> io::Result<()> {
    let descriptor = [VERSION_1 | INDEPENDENT_BLOCKS, 0x40];
    out.put_u32_le(MAGIC);
    out.put_slice(&descriptor);
    out.put_u8(descriptor_checksum(&descriptor));
    for chunk in plain.chunks(max_block_bytes(descriptor[1])) {
        let mode = (level != DEFAULT_LEVEL).then_some(CompressionMode::HIGHCOMPRESSION(level));
        let compressed = block::compress(chunk, mode, false)?;
        let (flag, block) = if compressed.len() < chunk.len() {
            (0, &compressed[..])
        } else {
            (STORED, chunk)
        };
        out.put_u32_le(flag | block.len() as u32);
        out.put_slice(block);
    }
    out.put_u32_le(0);
    Ok(())
}

fn max_block_bytes(block_size: u8) -> usize {
    1 << (8 + 2 * (block_size >> 4))
}

fn descriptor_checksum(descriptor: &[u8]) -> u8 {
    (XxHash32::oneshot(0, descriptor) >> 8) as u8
}
