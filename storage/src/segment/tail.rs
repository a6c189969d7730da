//! A segment's newest bytes in memory, and where each batch among them starts.

use std::collections::VecDeque;
use std::ops::Range;

use bytes::Bytes;
use klamm_protocol::batch::Header;
use klamm_runtime::{AlignedBuffer, BLOCK_BYTES};

use crate::rope::{Gauge, Rope};

const BLOCK: u64 = BLOCK_BYTES as u64;

/// The base offset, the length and the leader epoch, which lie outside the batch's checksum.
const STAMP_BYTES: usize = 16;

pub(super) struct Tail {
    rope: Rope,
    /// A tail that begins inside a block has filler before this position, to keep its alignment.
    first_position: u64,
    /// The file's bytes in place of the filler, once a write has needed them.
    pub prefix: Option<Bytes>,
    /// For each batch that is wholly here, the offset at which the one before ends, and its position.
    batches: VecDeque<(i64, u64)>,
}

impl Tail {
    pub fn new(block_start: u64, position: u64, held: Gauge) -> Self {
        let mut rope = Rope::new(block_start, held);
        rope.append(
            &[0; BLOCK_BYTES][..(position - block_start) as usize],
            BLOCK_BYTES,
        );
        Self {
            rope,
            first_position: position,
            prefix: None,
            batches: VecDeque::new(),
        }
    }

    pub fn rope(&self) -> &Rope {
        &self.rope
    }

    /// The first position that can be read here.
    pub fn start(&self) -> u64 {
        self.rope.start().max(self.first_position)
    }

    /// `end_offset` is the segment's, before this batch.
    pub fn append(
        &mut self,
        end_offset: i64,
        header: &Header,
        batch: &[u8],
        max_chunk_bytes: usize,
    ) {
        self.batches.push_back((end_offset, self.rope.end()));
        let mut stamp = [0; STAMP_BYTES];
        stamp[..8].copy_from_slice(&header.base_offset.to_be_bytes());
        stamp[8..12].copy_from_slice(&batch[8..12]);
        stamp[12..].copy_from_slice(&header.leader_epoch.to_be_bytes());
        self.rope.append(&stamp, max_chunk_bytes);
        self.rope.append(&batch[STAMP_BYTES..], max_chunk_bytes);
    }

    pub fn drop_below(&mut self, position: u64) {
        self.rope.drop_below(position);
        let start = self.rope.start();
        let dropped = self
            .batches
            .partition_point(|&(_, position)| position < start);
        self.batches.drain(..dropped);
    }

    fn index_of(&self, offset: i64) -> Option<usize> {
        self.batches
            .partition_point(|&(base, _)| base <= offset)
            .checked_sub(1)
    }

    /// Where the batch starts that holds or follows `offset`, an offset below the segment's end.
    pub fn position_of(&self, offset: i64) -> Option<u64> {
        Some(self.batches[self.index_of(offset)?].1)
    }

    /// The end offset of the batches before the one that starts at `position`, if one does.
    pub fn offset_at(&self, position: u64) -> Option<i64> {
        let index = self
            .batches
            .binary_search_by_key(&position, |batch| batch.1);
        Some(self.batches[index.ok()?].0)
    }

    /// The end of the last batch, from the one at `from` on, that ends by `cap`; and the end of
    /// the one at `from`.
    pub fn ends(&self, from: u64, cap: u64) -> (u64, u64) {
        let after = |position| {
            self.batches
                .partition_point(|&(_, start)| start <= position)
        };
        let first_end = self
            .batches
            .get(after(from))
            .map_or(self.rope.end(), |batch| batch.1);
        if cap >= self.rope.end() {
            return (self.rope.end(), first_end);
        }
        (self.batches[after(cap) - 1].1, first_end)
    }

    /// The file's bytes that a write from `position` needs and that are not here.
    pub fn missing_prefix(&self, position: u64) -> Option<Range<u64>> {
        (position < self.first_position && self.prefix.is_none())
            .then_some(position..self.first_position)
    }

    /// `range`, which starts on a block, as whole blocks. A block that is not complete here is a
    /// copy, since appends go on while it is being written.
    pub fn blocks(&self, mut range: Range<u64>) -> Vec<Bytes> {
        let copy = |prefix: &[u8], range: Range<u64>| {
            let mut block = AlignedBuffer::with_capacity(BLOCK_BYTES);
            for piece in std::iter::once(prefix).chain(self.rope.slices(range)) {
                block.append(piece);
            }
            block.pad_to_block();
            block.share(0..BLOCK_BYTES)
        };
        let mut parts = Vec::new();
        if range.start < self.first_position {
            let prefix = self.prefix.as_ref().expect("the prefix has been read");
            range.start = range.end.min(range.start + BLOCK);
            parts.push(copy(prefix, self.first_position..range.start));
        }
        let whole_end = range.start.max(range.end - range.end % BLOCK);
        parts.extend(self.rope.share(range.start..whole_end));
        if whole_end < range.end {
            parts.push(copy(&[], whole_end..range.end));
        }
        parts
    }
}
