//! What the clients asked for and what they were told.
//!
//! A request without an answer may take effect at any later time. So each thing that can change has
//! a bound that an answer moves, and a bound that the request moves.

use std::collections::{BTreeMap, BTreeSet};

use uuid::Uuid;

/// A topic's id and a partition's index.
pub type PartitionId = (Uuid, i32);
/// The index of a record in [`History::sent`], which is also the record's key.
pub type RecordId = usize;

#[derive(Clone, Copy)]
pub struct Sent {
    pub partition: PartitionId,
    /// Records of one stream keep their order: an idempotent producer's, or one connection's.
    pub stream: u64,
    pub value_checksum: u32,
}

/// A record at an offset.
#[derive(Clone, Copy, Debug)]
pub struct Placed {
    pub partition: PartitionId,
    pub offset: i64,
    pub record: RecordId,
    /// The leader epoch in which a client was told so, if that is known.
    pub reign: Option<i32>,
}

/// A partition as the audit found it.
pub struct FinalLog {
    pub start_offset: i64,
    pub records: Vec<Placed>,
}

pub type FinalLogs = BTreeMap<PartitionId, FinalLog>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Deletion {
    NotAsked,
    Asked,
    Confirmed,
}

/// What has been confirmed of one topic id.
#[derive(Clone, Debug)]
pub struct Topic {
    pub name: String,
    pub deletion: Deletion,
    pub partitions: i32,
    /// The value of the setting that the admin changes to see whether changes last.
    pub marker: Option<String>,
}

#[derive(Default)]
pub struct History {
    pub sent: Vec<Sent>,
    pub acknowledged: Vec<Placed>,
    pub shown: Vec<Placed>,
    /// One past the last offset that was acknowledged or shown.
    pub ends: BTreeMap<PartitionId, i64>,
    /// The same, by the leader epoch in which it was done. A new leader may show less at first.
    pub ends_in_reigns: BTreeMap<(PartitionId, i32), i64>,
    pub topics: BTreeMap<Uuid, Topic>,
    /// Markers whose requests were not confirmed.
    pub doubted_markers: BTreeSet<String>,
    /// The starts that DeleteRecords has confirmed.
    pub least_starts: BTreeMap<PartitionId, i64>,
    /// The starts that it has asked for, by topic name as the request has it.
    pub greatest_starts: BTreeMap<(String, i32), i64>,
    pub producer_ids: BTreeSet<i64>,
}

impl History {
    pub fn acknowledge(&mut self, placed: Placed) {
        self.acknowledged.push(placed);
        self.reach(placed);
    }

    pub fn show(&mut self, placed: Placed) {
        self.shown.push(placed);
        self.reach(placed);
    }

    /// Keeps only what each partition has promised since the leader epoch that `forfeit` gives.
    pub fn give_up(&mut self, forfeit: impl Fn(PartitionId) -> Option<i32>) {
        for promised in [&mut self.acknowledged, &mut self.shown] {
            promised.retain(|it| it.reign >= forfeit(it.partition));
        }
    }

    fn reach(&mut self, placed: Placed) {
        let end = self.ends.entry(placed.partition).or_default();
        *end = (*end).max(placed.offset + 1);
        if let Some(epoch) = placed.reign {
            let end = (self.ends_in_reigns.entry((placed.partition, epoch))).or_default();
            *end = (*end).max(placed.offset + 1);
        }
    }

    pub fn end(&self, partition: PartitionId) -> i64 {
        self.ends.get(&partition).copied().unwrap_or(0)
    }

    /// As [`Self::end`], but of what was promised from that leader epoch on, if one is given.
    pub fn end_since(&self, partition: PartitionId, epoch: Option<i32>) -> i64 {
        let Some(epoch) = epoch else {
            return self.end(partition);
        };
        let reigns = (self.ends_in_reigns).range((partition, epoch)..=(partition, i32::MAX));
        reigns.map(|(_, end)| *end).max().unwrap_or(0)
    }

    /// Only committed metadata is shown, so a topic that anybody has seen must last.
    pub fn see_topic(&mut self, id: Uuid, name: &str, partitions: i32) -> &mut Topic {
        let topic = self.topics.entry(id).or_insert_with(|| Topic {
            name: name.to_owned(),
            deletion: Deletion::NotAsked,
            partitions,
            marker: None,
        });
        topic.partitions = topic.partitions.max(partitions);
        topic
    }

    pub fn greatest_start(&self, topic: &str, index: i32) -> i64 {
        let asked = self.greatest_starts.get(&(topic.to_owned(), index));
        asked.copied().unwrap_or(0)
    }

    pub fn may_be_deleted(&self, id: Uuid) -> bool {
        self.topics[&id].deletion != Deletion::NotAsked
    }
}
