//! The committed offsets of all groups. Only replay changes them.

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
pub(super) use sweep::Sweep;
use uuid::Uuid;

use super::records::offset::{OffsetKey, OffsetValue};
use crate::allowance::{Held, is_sparse};
use crate::machine::Unreadable;
use crate::{Allowance, Map};

/// What a group, and each topic of a group, costs besides its name.
const GROUP_BYTES: usize = 256;
const TOPIC_BYTES: usize = 128;

type GroupOffsets = Map<Arc<str>, Partitions>;

pub(super) struct Offsets {
    /// A group stays after its last offset until it is deleted or expires, as in Kafka.
    groups: Map<Arc<str>, GroupOffsets>,
    /// Every topic that has had an offset, with the id that it had when last looked up. It is nil
    /// before that.
    topics: Map<Arc<str>, Uuid>,
    held: Held,
}

impl Offsets {
    pub fn new(allowance: Allowance) -> Self {
        Self {
            groups: Map::default(),
            topics: Map::default(),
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
            Some(value) => self.insert(key, &OffsetValue::read(value)?),
            None => self.remove(key),
        }
        Ok(())
    }

    pub fn drop_if_empty(&mut self, id: &str) {
        if self.groups.get(id).is_some_and(Map::is_empty) {
            self.groups.swap_remove(id);
            self.held.set(self.held.bytes() - GROUP_BYTES - id.len());
        }
    }

    /// How much more would be held with this offset, at most. An offset counts as much as its
    /// record, which is more than its memory, so that the allowance bounds its tombstone too.
    fn growth_bytes(&self, key: OffsetKey<'_>, metadata: &str) -> usize {
        let Some(partitions) = self.of_topic(key.group, key.topic) else {
            return GROUP_BYTES + key.group.len() + TOPIC_BYTES + key.record_bytes(metadata);
        };
        match partitions.get(key.partition) {
            Some(old) => metadata.len().saturating_sub(old.metadata.len()),
            None => key.record_bytes(metadata),
        }
    }

    fn insert(&mut self, key: OffsetKey<'_>, value: &OffsetValue<'_>) {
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
        match group[topic].insert(key.partition, value) {
            Some(metadata_bytes) => held_bytes -= metadata_bytes,
            None => held_bytes += key.record_bytes(""),
        }
        self.held.set(held_bytes);
    }

    fn remove(&mut self, key: OffsetKey<'_>) {
        if let Some(group) = self.groups.get_mut(key.group)
            && let Some(partitions) = group.get_mut(key.topic)
            && let Some(metadata_bytes) = partitions.remove(key.partition)
        {
            let mut freed_bytes = key.record_bytes("") + metadata_bytes;
            if partitions.is_empty() {
                group.swap_remove(key.topic);
                freed_bytes += TOPIC_BYTES;
            }
            if is_sparse(group.len(), group.capacity()) {
                group.shrink_to_fit();
            }
            self.held.set(self.held.bytes() - freed_bytes);
        }
    }
}

/// Whether the offset was committed for the topic with this id, and not for an earlier one of the
/// same name.
fn belongs_to(value: &OffsetValue<'_>, topic_id: Uuid) -> bool {
    value.topic_id == topic_id || value.topic_id.is_nil()
}
