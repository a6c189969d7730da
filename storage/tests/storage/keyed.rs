//! The steps that tests of compaction are made of. In their scripts `a1` is a record with the key
//! `a` and a value of ones, `a-` is a tombstone, and spaces part batches.

use klamm_protocol::batch::{Builder, checksum_holds, records, split};
use klamm_protocol::codec::Decompressor;
use klamm_storage::{
    CleanerOptions, Compacted, CompactionConfig, Frontier, Log, LogConfig, ReadError, ReadRequest,
    StorageError,
};

use crate::rig::*;

/// Shorter than [`A_WHILE`].
pub const DELETE_RETENTION_MS: i64 = 50_000;

/// A segment holds three values, and any dirty one is worth a pass.
pub fn compacted() -> LogConfig {
    compacted_with(|_| ())
}

pub fn compacted_with(change: impl FnOnce(&mut CompactionConfig)) -> LogConfig {
    let mut config = CompactionConfig {
        delete_retention_ms: DELETE_RETENTION_MS,
        min_dirty_ratio: 0.0,
        ..CompactionConfig::default()
    };
    change(&mut config);
    LogConfig {
        compaction: Some(config),
        ..with_segment_bytes(3 * SMALL + 500)
    }
}

/// As on a sole replica.
pub fn whole(log: &Log) -> Frontier {
    Frontier {
        stable_offset: log.durable_offset(),
        replicated_offset: log.durable_offset(),
    }
}

/// The script of stored batches, with each record's offset before it and `()` for no records.
pub fn describe(batches: &[u8]) -> String {
    let describe = |(header, batch): (klamm_protocol::batch::Header, &[u8])| {
        assert!(checksum_holds(batch));
        let mut text = String::new();
        for record in records(batch, &mut Decompressor::default()).unwrap() {
            let record = record.unwrap();
            let value = char::from(record.value.map_or(b'-', |value| value[0]));
            let key = char::from(record.key.unwrap()[0]);
            text += &format!("{}{key}{value}", record.offset);
        }
        match text.is_empty() {
            true => format!("{}()", header.base_offset),
            false => text,
        }
    };
    Vec::from_iter(split(batches).map(describe)).join(" ")
}

impl Life {
    pub async fn put(&self, log: &Log, script: &str) {
        self.put_as(log, script, |_| Builder::new()).await;
    }

    /// `builder` is given each batch's place in the script.
    pub async fn put_as(&self, log: &Log, script: &str, builder: impl Fn(i32) -> Builder) {
        for (place, batch) in (0..).zip(script.split(' ')) {
            let (mut builder, now_ms) = (builder(place), self.core.wall_clock_ms());
            for record in batch.as_bytes().chunks(2) {
                let value = [record[1]; SMALL];
                let value = (record[1] != b'-').then_some(&value[..]);
                builder.push(now_ms, Some(&record[..1]), value);
            }
            log.append(&checked(&mut builder), now_ms).unwrap();
            self.acknowledged(log).await.unwrap();
        }
    }

    pub async fn try_compact(&self, log: &Log) -> Result<Option<Compacted>, StorageError> {
        // For rolled segments to be sealed.
        self.core.sleep(A_WHILE / 1000).await;
        log.compact(whole(log), CleanerOptions::default()).await
    }

    /// Runs a pass, which must be due.
    pub async fn compact(&self, log: &Log) -> Compacted {
        self.try_compact(log).await.unwrap().expect("a pass is due")
    }

    /// All batches from `offset` on, read `max_bytes` at a time.
    pub async fn batches(
        &self,
        log: &Log,
        mut offset: i64,
        max_bytes: usize,
    ) -> Result<Vec<u8>, ReadError> {
        let mut all = Vec::new();
        while offset < log.durable_offset() {
            let request = ReadRequest {
                offset,
                below: log.durable_offset(),
                max_bytes,
                at_least_one: true,
            };
            let bytes = self.fetch(log, request).await?;
            let (first, _) = split(&bytes).next().expect("a reader gets to the end");
            assert!(first.last_offset() >= offset);
            offset = split(&bytes).last().unwrap().0.last_offset() + 1;
            all.extend(bytes);
        }
        Ok(all)
    }

    pub async fn contents(&self, log: &Log) -> String {
        describe(&self.batches(log, log.start_offset(), 2500).await.unwrap())
    }
}
