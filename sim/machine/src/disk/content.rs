//! The bytes of one version of a file. Zeros take no memory, and versions share their pages.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

const PAGE_BYTES: usize = 4096;
static ZEROS: [u8; PAGE_BYTES] = [0; PAGE_BYTES];

#[derive(Clone, Default)]
pub(super) struct Content {
    pages: BTreeMap<u64, Arc<[u8]>>,
    pub length: u64,
}

/// Cuts `range` at the multiples of `unit`.
pub(super) fn split(range: Range<u64>, unit: u64) -> impl Iterator<Item = Range<u64>> {
    (range.start / unit..range.end.div_ceil(unit))
        .map(move |number| range.start.max(number * unit)..range.end.min((number + 1) * unit))
        .filter(|piece| !piece.is_empty())
}

/// The pages that `range` touches, each with the part of it that is touched.
fn pages(range: Range<u64>) -> impl Iterator<Item = (u64, Range<usize>)> {
    split(range, PAGE_BYTES as u64).map(|piece| {
        let start = (piece.start % PAGE_BYTES as u64) as usize;
        let length = (piece.end - piece.start) as usize;
        (piece.start / PAGE_BYTES as u64, start..start + length)
    })
}

fn page_numbers(range: &Range<u64>) -> Range<u64> {
    range.start / PAGE_BYTES as u64..range.end.div_ceil(PAGE_BYTES as u64)
}

impl Content {
    fn page(&self, number: u64) -> &[u8] {
        self.pages.get(&number).map_or(&ZEROS, |page| page)
    }

    fn write_page(&mut self, number: u64, part: Range<usize>, bytes: &[u8]) {
        if bytes == &ZEROS[..] {
            self.pages.remove(&number);
        } else if part.len() == PAGE_BYTES {
            self.pages.insert(number, Arc::from(bytes));
        } else if self.page(number)[part.clone()] != *bytes {
            let page = self.pages.entry(number);
            let page = page.or_insert_with(|| Arc::from(&ZEROS[..]));
            Arc::make_mut(page)[part].copy_from_slice(bytes);
        }
    }

    /// Up to `length` bytes, fewer where the file ends.
    pub fn read(&self, position: u64, length: usize) -> Vec<u8> {
        let end = position.saturating_add(length as u64).min(self.length);
        let mut bytes = Vec::with_capacity(end.saturating_sub(position) as usize);
        for (number, part) in pages(position..end) {
            bytes.extend_from_slice(&self.page(number)[part]);
        }
        bytes
    }

    /// Leaves the length alone: on a disk, that is a write of its own.
    pub fn write(&mut self, position: u64, mut bytes: &[u8]) {
        for (number, part) in pages(position..position + bytes.len() as u64) {
            let (piece, rest) = bytes.split_at(part.len());
            self.write_page(number, part, piece);
            bytes = rest;
        }
    }

    /// A copy that is good for `range` only.
    pub fn excerpt(&self, range: &Range<u64>) -> Self {
        let pages = self.pages.range(page_numbers(range));
        Self {
            pages: pages.map(|(at, page)| (*at, Arc::clone(page))).collect(),
            length: self.length,
        }
    }

    pub fn copy_from(&mut self, other: &Self, range: Range<u64>) {
        for (number, part) in pages(range) {
            match other.pages.get(&number) {
                Some(page) if part.len() == PAGE_BYTES => {
                    self.pages.insert(number, Arc::clone(page));
                }
                None if part.len() == PAGE_BYTES => drop(self.pages.remove(&number)),
                _ => self.write_page(number, part.clone(), &other.page(number)[part]),
            }
        }
    }

    pub fn set_length(&mut self, length: u64) {
        let page_end = length.next_multiple_of(PAGE_BYTES as u64);
        self.pages.split_off(&(page_end / PAGE_BYTES as u64));
        self.write(length, &ZEROS[..(page_end - length) as usize]);
        self.length = length;
    }

    pub fn has_data_from(&self, position: u64) -> bool {
        let mut pages = self.pages.range(position / PAGE_BYTES as u64..);
        pages.any(|(number, page)| {
            let skipped = position.saturating_sub(number * PAGE_BYTES as u64) as usize;
            page[skipped..] != ZEROS[skipped..]
        })
    }
}
