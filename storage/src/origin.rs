//! What a log knows of the records that it no longer holds, for a replica that copies it afresh.

use bytes::{Buf, BufMut};

use crate::producers::Producers;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Origin {
    pub start_offset: i64,
    /// Of the last batch below the start.
    pub epoch_before: Option<i32>,
    /// Compaction may have dropped tombstones below this.
    pub purged_offset: i64,
    /// Those of the batches below the start, which may yet be sent again.
    pub(crate) producers: Producers,
}

impl Origin {
    /// Nothing came before `start_offset`.
    pub fn at(start_offset: i64) -> Self {
        Self {
            start_offset,
            ..Self::default()
        }
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let mut out = Vec::new();
        out.put_i64(self.start_offset);
        out.put_i32(self.epoch_before.unwrap_or(-1));
        out.put_i64(self.purged_offset);
        self.producers.encode(&mut out);
        out
    }

    pub fn from_bytes(mut input: &[u8]) -> Option<Self> {
        let offset = |input: &mut &[u8]| input.try_get_i64().ok().filter(|it| *it >= 0);
        let origin = Self {
            start_offset: offset(&mut input)?,
            epoch_before: Some(input.try_get_i32().ok()?).filter(|it| *it >= 0),
            purged_offset: offset(&mut input)?,
            producers: Producers::decode(&mut input).ok()?,
        };
        input.is_empty().then_some(origin)
    }
}
