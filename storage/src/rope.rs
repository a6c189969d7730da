//! A growing run of a file's bytes in memory, in aligned chunks that direct I/O can write.

use std::cell::Cell;
use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Rc;

use bytes::Bytes;
use klamm_runtime::AlignedBuffer;

/// A count that several owners add to.
#[derive(Clone, Default)]
pub(crate) struct Gauge(Rc<Cell<usize>>);

impl Gauge {
    pub fn get(&self) -> usize {
        self.0.get()
    }

    pub fn add(&self, amount: usize) {
        self.0.set(self.0.get() + amount);
    }

    pub fn subtract(&self, amount: usize) {
        self.0.set(self.0.get() - amount);
    }
}

struct Chunk {
    position: u64,
    buffer: AlignedBuffer,
}

impl Chunk {
    fn limit(&self) -> u64 {
        self.position + self.buffer.capacity() as u64
    }
}

pub(crate) struct Rope {
    /// All but the last are full.
    chunks: VecDeque<Chunk>,
    end: u64,
    /// Counts the memory held.
    held: Gauge,
}

impl Rope {
    pub fn new(position: u64, held: Gauge) -> Self {
        Self {
            chunks: VecDeque::new(),
            end: position,
            held,
        }
    }

    pub fn start(&self) -> u64 {
        self.chunks.front().map_or(self.end, |chunk| chunk.position)
    }

    pub fn end(&self) -> u64 {
        self.end
    }

    /// New chunks double with the rope, up to `max_chunk_bytes`, so a quiet log holds little.
    pub fn append(&mut self, mut bytes: &[u8], max_chunk_bytes: usize) {
        loop {
            if let Some(chunk) = self.chunks.back_mut() {
                let count = chunk.buffer.append(bytes);
                self.end += count as u64;
                bytes = &bytes[count..];
            }
            if bytes.is_empty() {
                return;
            }
            let wanted = bytes.len().max((self.end - self.start()) as usize + 1);
            let buffer =
                AlignedBuffer::with_capacity(wanted.next_power_of_two().min(max_chunk_bytes));
            self.held.add(buffer.capacity());
            self.chunks.push_back(Chunk {
                position: self.end,
                buffer,
            });
        }
    }

    pub fn pad_to_block(&mut self) {
        if let Some(chunk) = self.chunks.back_mut() {
            chunk.buffer.pad_to_block();
            self.end = chunk.position + chunk.buffer.filled().len() as u64;
        }
    }

    /// Replaces the first bytes, which lie in one block and have not been shared.
    pub fn overwrite_start(&mut self, bytes: &[u8]) {
        self.chunks[0].buffer.overwrite(0, bytes);
    }

    fn pieces(&self, range: Range<u64>) -> impl Iterator<Item = (&AlignedBuffer, Range<usize>)> {
        assert!(range.is_empty() || (self.start() <= range.start && range.end <= self.end));
        let first = match self.chunks.back() {
            _ if range.is_empty() => self.chunks.len(),
            Some(last) if last.position <= range.start => self.chunks.len() - 1,
            _ => self
                .chunks
                .partition_point(|chunk| chunk.limit() <= range.start),
        };
        self.chunks
            .range(first..)
            .take_while(move |chunk| chunk.position < range.end)
            .map(move |chunk| {
                let start = range.start.saturating_sub(chunk.position);
                let end = range.end.min(chunk.limit()) - chunk.position;
                (&chunk.buffer, start as usize..end as usize)
            })
    }

    pub fn slices(&self, range: Range<u64>) -> impl Iterator<Item = &[u8]> {
        self.pieces(range)
            .map(|(buffer, range)| &buffer.filled()[range])
    }

    pub fn share(&self, range: Range<u64>) -> impl Iterator<Item = Bytes> {
        self.pieces(range)
            .map(|(buffer, range)| buffer.share(range))
    }

    /// Frees the chunks that lie wholly below `position`.
    pub fn drop_below(&mut self, position: u64) {
        while let Some(chunk) = self
            .chunks
            .front()
            .filter(|chunk| chunk.limit() <= position)
        {
            self.held.subtract(chunk.buffer.capacity());
            self.chunks.pop_front();
        }
    }
}

impl Drop for Rope {
    fn drop(&mut self) {
        self.drop_below(u64::MAX);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..Default::default() })]
        #[test]
        fn holds_what_was_appended(steps in prop::collection::vec((0..20_000usize, 0..100u64), 1..20)) {
            let held = Gauge::default();
            let mut rope = Rope::new(0, held.clone());
            let mut model = Vec::new();
            for (length, percent) in steps {
                let bytes: Vec<u8> = (0..length).map(|index| (index * 7 + model.len()) as u8).collect();
                rope.append(&bytes, 16 * 1024);
                model.extend(bytes);
                let from = rope.start() + (rope.end() - rope.start()) * percent / 100;
                let to = from + (rope.end() - from) * percent / 100;
                rope.drop_below(from);
                let shared: Vec<_> = rope.share(from..to).collect();
                prop_assert_eq!(&shared.concat()[..], &model[from as usize..to as usize]);
            }
            drop(rope);
            prop_assert_eq!(held.get(), 0);
        }
    }
}
