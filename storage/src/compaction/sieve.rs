//! Decides what is left of each batch.
//!
//! It sees a log's batches twice and in order: the dirty ones to take their keys in, and then all of
//! them to be judged. A batch that loses all of its records or none is not decompressed again.

use std::ops::Range;

use klamm_protocol::batch::{BatchError, Header, Rewriter, records};
use klamm_protocol::codec::Decompressor;

use super::keys::{Fate, Keys};

pub(crate) struct Rules {
    pub now_ms: i64,
    pub delete_retention_ms: i64,
    /// Tombstones below this have outlived their keys' values, and every replica has them.
    pub droppable_offset: i64,
    /// A batch that holds one of these offsets stays, if only as a header. Sorted.
    pub anchors: Vec<i64>,
}

pub(crate) enum Verdict<'a> {
    Keep,
    Drop,
    Replace(Header, &'a [u8]),
}

pub(crate) struct Sieve {
    rules: Rules,
    keys: Keys,
    /// The offsets of the batches that have been taken in.
    taken: Range<i64>,
    /// How many records of those have been judged.
    judged_records: usize,
    decompressor: Decompressor,
    rewriter: Rewriter,
    /// Of the batch in hand, if it is from before those that were taken in.
    earlier_fates: Vec<Fate>,
}

/// Whether a batch's records take part in compaction by key. A transaction's marker has a key too,
/// which says only what kind of marker it is.
fn is_keyed(header: &Header) -> bool {
    !header.is_control()
}

impl Sieve {
    pub fn new(rules: Rules, keys: Keys, first_dirty_offset: i64) -> Self {
        Self {
            rules,
            keys,
            taken: first_dirty_offset..first_dirty_offset,
            judged_records: 0,
            decompressor: Decompressor::default(),
            rewriter: Rewriter::default(),
            earlier_fates: Vec::new(),
        }
    }

    /// The offset from which batches are kept as they are.
    pub fn end_offset(&self) -> i64 {
        self.taken.end
    }

    /// Whether anything could go from batches that were compacted before, whose latest delete
    /// horizon is this.
    pub fn may_change(&self, delete_horizon_ms: Option<i64>) -> bool {
        !self.taken.is_empty() || delete_horizon_ms.is_some_and(|it| it <= self.rules.now_ms)
    }

    /// Takes in the next batch, if it is dirty. False if there is no room for it.
    pub fn take_in(&mut self, header: &Header, batch: &[u8]) -> Result<bool, BatchError> {
        if header.last_offset() < self.taken.start {
            return Ok(true);
        }
        if is_keyed(header) {
            let count = usize::try_from(header.record_count).map_err(|_| BatchError::Header)?;
            if !self.keys.has_room_for(count) {
                return Ok(false);
            }
            self.keys.add(records(batch, &mut self.decompressor)?)?;
        }
        self.taken.end = header.last_offset() + 1;
        Ok(true)
    }

    /// Where judging stands, for [`Self::rewind`].
    pub fn place(&self) -> usize {
        self.judged_records
    }

    pub fn rewind(&mut self, place: usize) {
        self.judged_records = place;
    }

    /// Passes over the next batch, which is known to stay as it is.
    pub fn skip(&mut self, header: &Header) {
        if is_keyed(header) && self.taken.contains(&header.last_offset()) {
            self.judged_records += header.record_count as usize;
        }
    }

    pub fn judge(&mut self, header: &Header, batch: &[u8]) -> Result<Verdict<'_>, BatchError> {
        if !is_keyed(header) || header.last_offset() >= self.taken.end {
            return Ok(Verdict::Keep);
        }
        let first = self.judged_records;
        self.skip(header);
        let mut decompressor = Some(&mut self.decompressor);
        let mut open = || decompressor.take().map(|it| records(batch, it)).transpose();
        let mut opened = None;
        let fates = if header.last_offset() >= self.taken.start {
            self.keys.fates(first..self.judged_records)
        } else {
            opened = open()?;
            let records = opened.clone().expect("the batch has just been opened");
            self.keys.judge_earlier(records, &mut self.earlier_fates)?;
            &self.earlier_fates
        };

        let rules = &self.rules;
        let horizon_ms = header.delete_horizon_ms();
        let drops_tombstones = horizon_ms.is_some_and(|it| it <= rules.now_ms)
            && header.last_offset() < rules.droppable_offset;
        let stays = |fate: Fate| match fate {
            Fate::Value => true,
            Fate::Tombstone => !drops_tombstones,
            Fate::Superseded => false,
        };
        let staying = fates.iter().filter(|&&fate| stays(fate)).count();
        let new_horizon_ms = horizon_ms
            .or(rules.now_ms.checked_add(rules.delete_retention_ms))
            .filter(|_| !drops_tombstones && fates.contains(&Fate::Tombstone));
        if staying == 0 && !rules.anchors_batch(header) {
            return Ok(Verdict::Drop);
        }
        if staying == fates.len() && new_horizon_ms == horizon_ms {
            return Ok(Verdict::Keep);
        }
        if staying > 0 && opened.is_none() {
            opened = open()?;
        }
        // Each of these has been read without an error before.
        let records = opened.into_iter().flatten().flatten().zip(fates);
        let kept = records.filter_map(|(record, &fate)| stays(fate).then_some(record));
        let (header, batch) = self.rewriter.rewrite(header, kept, new_horizon_ms);
        Ok(Verdict::Replace(header, batch))
    }
}

impl Rules {
    fn anchors_batch(&self, header: &Header) -> bool {
        let first = self.anchors.partition_point(|&it| it < header.base_offset);
        (self.anchors.get(first)).is_some_and(|&it| it <= header.last_offset())
    }
}
