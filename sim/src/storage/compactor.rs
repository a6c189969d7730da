//! Compacts a log beside its writer, and judges what is read from one that may have been compacted.
//!
//! The model keeps every record. One may be missing only if a pass had leave to remove it, and never
//! comes back once it was.

use std::collections::BTreeMap;

use klamm_protocol::batch::{Header, checksum_holds, records, split};
use klamm_protocol::codec::Decompressor;
use klamm_storage::{CleanerOptions, Frontier, StorageError, TimedOffset};

use super::model::Model;
use super::reader;
use super::shard::{Subject, Worker};
use crate::verdict::{Checked, Step, require};

#[derive(Clone, PartialEq)]
pub struct Record {
    pub offset: i64,
    pub timestamp: i64,
    pub key: Vec<u8>,
    /// The value's checksum. `None` in a tombstone.
    pub value: Option<u32>,
}

pub fn parse(batch: &[u8]) -> Option<Vec<Record>> {
    let own = |record: klamm_protocol::batch::Record| Record {
        offset: record.offset,
        timestamp: record.timestamp,
        key: record.key.unwrap_or_default().to_vec(),
        value: record.value.map(crc32c::crc32c),
    };
    let mut decompressor = Decompressor::default();
    let records = records(batch, &mut decompressor).ok()?;
    records.map(|record| record.ok().map(own)).collect()
}

pub async fn compact(worker: &Worker, subject: &Subject) -> Step {
    let (log, random) = (&subject.log, &worker.random);
    let frontier = {
        let mut model = subject.model.borrow_mut();
        if model.config.compaction.is_none() || model.is_truncating() {
            return Ok(());
        }
        let behind = |most| random.magnitude(most) as i64 - 1;
        model.stable = model.stable.max(model.acknowledged - behind(8));
        model.replicated = model.replicated.max(model.stable - behind(10));
        Frontier {
            stable_offset: model.stable,
            replicated_offset: model.replicated,
        }
    };
    if log.review_compaction(frontier).is_none() {
        return Ok(());
    }
    let options = CleanerOptions {
        key_bytes: random.pick(&[0, 500, 1 << 20, 1 << 20]),
        ..CleanerOptions::default()
    };
    tracing::debug!("compact {} to {frontier:?}", subject.model.borrow().label());
    match log.compact(frontier, options).await {
        Ok(Some(_)) => worker.count("passes of compaction"),
        Ok(None) => worker.count("passes of compaction cut short"),
        Err(StorageError::Full) if worker.workload.faults.disk_was_full() => {}
        Err(error) => return Err(worker.assess(subject, error)),
    }
    let _turn = subject.turn.take().await;
    if random.one_in(3) && !subject.model.borrow().is_truncating() {
        reader::read_all(worker, subject).await?;
    }
    Ok(())
}

impl Model {
    fn records(&self, from: i64) -> impl Iterator<Item = &Record> {
        let records = self.from(from).iter().flat_map(|batch| &batch.records);
        records.filter(move |record| record.offset >= from)
    }

    fn may_lack(&self, record: &Record) -> bool {
        let mut later = self.records(record.offset + 1);
        (record.value.is_none() && record.offset < self.replicated)
            || later.any(|it| it.key == record.key && it.offset < self.stable)
    }

    /// Judges the `bytes` of a read from `offset`, which have to reach `least_end`. Gives their end.
    /// `missed_before` is how many records were known to be missing when the read began.
    pub fn check_compacted(
        &mut self,
        what: &str,
        bytes: &[u8],
        (offset, least_end): (i64, i64),
        missed_before: usize,
    ) -> Checked<i64> {
        let (mut found, mut end, mut sound_bytes) = (Vec::new(), offset, 0);
        for (header, batch) in split(bytes) {
            let kept = parse(batch).filter(|_| checksum_holds(batch));
            let original = self.from(header.base_offset).first();
            let identity = |it: &Header| {
                let producer = (it.producer_id, it.producer_epoch, it.base_sequence);
                (it.base_offset, it.last_offset(), it.leader_epoch, producer)
            };
            let is_sound = kept.as_ref().zip(original).is_some_and(|(kept, original)| {
                identity(&header) == identity(&original.header)
                    && kept.iter().all(|it| original.records.contains(it))
                    && header.last_offset() >= end
            });
            require!(is_sound, Altered, "{what}: {header:?} was not appended so");
            found.extend(kept.into_iter().flatten().map(|record| record.offset));
            (end, sound_bytes) = (header.last_offset() + 1, sound_bytes + batch.len());
        }
        require!(sound_bytes == bytes.len(), Altered, "{what}: a cut batch");
        let passed = if bytes.is_empty() { least_end } else { end };
        let mut missing = Vec::new();
        for record in self.records(offset).take_while(|it| it.offset < passed) {
            let at = record.offset;
            if found.contains(&at) {
                let was_missing = self.missing[..missed_before].contains(&at);
                require!(!was_missing, Resurrected, "{what}: {at} is back");
            } else if !self.missing.contains(&at) {
                require!(self.may_lack(record), Lost, "{what}: {at} is missing");
                missing.push(at);
            }
        }
        self.missing.extend(missing);
        Ok(end)
    }

    /// For a log that has just been read from `start` to its end: no value has outlived a tombstone.
    /// Gives the number of tombstones that are gone.
    pub fn check_deletions(&self, start: i64) -> Checked<u64> {
        let (mut present, mut dropped) = (BTreeMap::new(), 0);
        for record in self.records(start) {
            if !self.missing.contains(&record.offset) {
                present.insert(&record.key, record.offset);
            } else if !(self.records(record.offset + 1)).any(|it| it.key == record.key) {
                let earlier = present.get(&record.key);
                require!(
                    earlier.is_none(),
                    Resurrected,
                    "{} has {earlier:?} without the tombstone at {}",
                    self.label(),
                    record.offset
                );
                dropped += 1;
            }
        }
        Ok(dropped)
    }

    /// Judges a search among `offsets`. `beats` says whether a record that is there would have been
    /// found in place of the one that was.
    pub fn check_search(
        &self,
        offsets: std::ops::Range<i64>,
        found: Option<TimedOffset>,
        beats: impl Fn(&Record) -> bool,
    ) -> Checked {
        let records = || (self.records(offsets.start)).take_while(|it| it.offset < offsets.end);
        let is_real = |found: TimedOffset| {
            records().any(|it| (it.offset, it.timestamp) == (found.offset, found.timestamp))
        };
        require!(
            found.is_none_or(is_real) && records().all(|it| !beats(it) || self.may_lack(it)),
            WrongAnswer,
            "{}: a search of {offsets:?} found {found:?}",
            self.label()
        );
        Ok(())
    }
}
