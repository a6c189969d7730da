//! The committed offsets of all groups. Only replay changes them.
//!
//! In memory an offset has the id of the topic that it was committed for, even where its record
//! has none, so a topic that is created again never shows those of the earlier one.

mod commit;
mod delete;
mod fetch;
mod partitions;
mod sweep;

use std::sync::Arc;

pub(super) use commit::{Commit, commit_reply};
pub(super) use fetch::fetch_refusal;
use klamm_protocol::Reader;
use partitions::Partitions;
pub(super) use sweep::{Reason, Sweep};
use uuid::Uuid;

use super::records::offset::{OffsetKey, OffsetValue};
use crate::allowance::{Held, Trim};
use crate::machine::Unreadable;
use crate::{Allowance, Catalog, Map};

/// What a group, and each topic of a group, costs besides its name.
const GROUP_BYTES: usize = 256;
const TOPIC_BYTES: usize = 128;

type GroupOffsets = Map<Arc<str>, Partitions>;

pub(super) struct Offsets {
    /// A group stays after its last offset until it is deleted or expires, as in Kafka.
    groups: Map<Arc<str>, GroupOffsets>,
    /// Every topic that has had an offset and still exists, with its id. That is nil during a load.
    topics: Map<Arc<str>, Uuid>,
    has_record_without_id: bool,
    held: Held,
}

impl Offsets {
    pub fn new(allowance: Allowance) -> Self {
        Self {
            groups: Map::default(),
            topics: Map::default(),
            has_record_without_id: false,
            held: allowance.hold(0),
        }
    }

    pub fn group_ids(&self) -> impl Iterator<Item = &Arc<str>> {
        self.groups.keys()
    }

    pub fn of_group(&self, id: &str) -> Option<&GroupOffsets> {
        self.groups.get(id)
    }

    fn of_topic(&self, group: &str, topic: &str) -> Option<&Partitions> {
        self.groups.get(group)?.get(topic)
    }

    pub fn replay(&mut self, key: Reader<'_>, value: Option<&[u8]>) -> Result<(), Unreadable> {
        let key = OffsetKey::read(key).ok_or(Unreadable::Malformed)?;
        match value {
            Some(value) => self.insert(key, OffsetValue::read(value)?),
            None => self.remove(key),
        }
        Ok(())
    }

    /// After a load. An offset without a topic id is taken to be of the present topic.
    pub fn start(&mut self, catalog: &dyn Catalog) {
        (self.topics).retain(|name, id| catalog.topic(name).map(|it| *id = it.id).is_some());
        if self.has_record_without_id {
            for (name, partitions) in self.groups.values_mut().flatten() {
                partitions.adopt(self.topics.get(name).copied().unwrap_or_default());
            }
        }
    }

    /// Says whether one of these topics may have had offsets, and has been deleted.
    pub fn follow_topics(&mut self, names: &[&str], catalog: &dyn Catalog) -> bool {
        let earlier_count = self.topics.len();
        for &name in names {
            if self.topics.get(name).copied() != catalog.topic(name).map(|topic| topic.id) {
                self.topics.swap_remove(name);
            }
        }
        self.topics.trim();
        self.topics.len() < earlier_count
    }

    pub fn drop_if_empty(&mut self, id: &str) {
        if self.groups.get(id).is_some_and(Map::is_empty) {
            self.groups.swap_remove(id);
            self.groups.trim();
            self.held.set(self.held.bytes() - GROUP_BYTES - id.len());
        }
    }

    /// How much more would be held with these commits, at most. An offset counts as much as its
    /// record, which is about its memory at worst, so the allowance bounds its tombstone too.
    fn growth_bytes(&self, group: &str, commits: &[Commit<'_>]) -> usize {
        let topics = self.of_group(group);
        let mut bytes = topics.map_or(GROUP_BYTES + group.len(), |_| 0);
        for run in Commit::by_topic(commits) {
            let name = run[0].topic.name;
            let stored = topics.and_then(|topics| topics.get(name));
            bytes += stored.map_or(TOPIC_BYTES, |_| 0);
            for commit in run {
                let metadata_bytes = commit.metadata().len();
                bytes += match stored.and_then(|it| it.get(commit.partition.partition_index)) {
                    Some(earlier) => metadata_bytes.saturating_sub(earlier.metadata.len()),
                    None => OffsetKey::record_bytes(group, name) + metadata_bytes,
                };
            }
        }
        bytes
    }

    fn insert(&mut self, key: OffsetKey<'_>, mut value: OffsetValue<'_>) {
        if value.topic_id.is_nil() {
            value.topic_id = self.topics.get(key.topic).copied().unwrap_or_default();
            self.has_record_without_id = true;
        }
        let mut held_bytes = self.held.bytes() + value.metadata.len();
        let group = self.groups.get_index_of(key.group).unwrap_or_else(|| {
            held_bytes += GROUP_BYTES + key.group.len();
            self.groups.insert_full(key.group.into(), Map::default()).0
        });
        let group = &mut self.groups[group];
        let topic = group.get_index_of(key.topic).unwrap_or_else(|| {
            held_bytes += TOPIC_BYTES;
            let known = self.topics.entry(key.topic.into());
            let name = Arc::clone(known.key());
            known.or_default();
            group.insert_full(name, Partitions::default()).0
        });
        match group[topic].insert(key.partition, &value) {
            Some(metadata_bytes) => held_bytes -= metadata_bytes,
            None => held_bytes += OffsetKey::record_bytes(key.group, key.topic),
        }
        self.held.set(held_bytes);
    }

    fn remove(&mut self, key: OffsetKey<'_>) {
        if let Some(group) = self.groups.get_mut(key.group)
            && let Some(partitions) = group.get_mut(key.topic)
            && let Some(metadata_bytes) = partitions.remove(key.partition)
        {
            let mut freed_bytes = OffsetKey::record_bytes(key.group, key.topic) + metadata_bytes;
            if partitions.is_empty() {
                group.swap_remove(key.topic);
                group.trim();
                freed_bytes += TOPIC_BYTES;
            }
            self.held.set(self.held.bytes() - freed_bytes);
        }
    }
}
