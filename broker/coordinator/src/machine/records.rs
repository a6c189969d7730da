//! The records that a machine has written, on their way through replay into batches.

use std::mem;

use bytes::Bytes;
use klamm_protocol::batch::{Builder, HEADER_BYTES};

/// A batch grows past this only to keep together records that must not be parted.
pub const BATCH_BYTES: usize = 512 * 1024;
/// The most that a record takes in a batch besides its key and value.
const RECORD_OVERHEAD_BYTES: usize = 24;
/// Buffers that one large command grew past this are not kept.
const KEPT_BYTES: usize = 16 * 1024;

#[derive(Default)]
pub(super) struct Records {
    /// The keys and values written since the last cut, back to back.
    bytes: Vec<u8>,
    spans: Vec<Span>,
    replayed: usize,
    open: Builder,
    /// What `open` holds, or more.
    open_bytes: usize,
    full: Vec<Bytes>,
}

#[derive(Clone, Copy)]
struct Span {
    start: usize,
    key_end: usize,
    value_end: Option<usize>,
}

impl Span {
    fn of(self, bytes: &[u8]) -> (&[u8], Option<&[u8]>) {
        let value = self.value_end.map(|end| &bytes[self.key_end..end]);
        (&bytes[self.start..self.key_end], value)
    }
}

impl Records {
    pub fn push(
        &mut self,
        key: impl FnOnce(&mut Vec<u8>),
        value: Option<impl FnOnce(&mut Vec<u8>)>,
    ) {
        let start = self.bytes.len();
        key(&mut self.bytes);
        let key_end = self.bytes.len();
        let value_end = value.map(|value| {
            value(&mut self.bytes);
            self.bytes.len()
        });
        self.spans.push(Span {
            start,
            key_end,
            value_end,
        });
    }

    pub fn next_to_replay(&mut self) -> Option<(&[u8], Option<&[u8]>)> {
        let span = self.spans.get(self.replayed)?;
        self.replayed += 1;
        Some(span.of(&self.bytes))
    }

    /// Puts the records since the last cut, all replayed by now, into one batch.
    pub fn cut(&mut self, timestamp: i64) {
        if self.spans.is_empty() {
            return;
        }
        let size_bytes = self.bytes.len() + self.spans.len() * RECORD_OVERHEAD_BYTES;
        if HEADER_BYTES + self.open_bytes + size_bytes > BATCH_BYTES {
            self.close();
        }
        for span in self.spans.drain(..) {
            let (key, value) = span.of(&self.bytes);
            self.open.push(timestamp, Some(key), value);
        }
        self.open_bytes += size_bytes;
        self.replayed = 0;
        self.bytes.clear();
        self.bytes.shrink_to(KEPT_BYTES);
        self.spans.shrink_to(KEPT_BYTES / size_of::<Span>());
    }

    pub fn is_empty(&self) -> bool {
        self.open_bytes == 0 && self.full.is_empty()
    }

    pub fn batches(&mut self) -> impl Iterator<Item = Bytes> {
        self.close();
        self.full.drain(..)
    }

    fn close(&mut self) {
        if mem::take(&mut self.open_bytes) > 0 {
            self.full.push(mem::take(&mut self.open).finish());
        }
    }
}
