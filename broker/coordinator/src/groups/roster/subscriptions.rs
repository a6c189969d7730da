//! The topic names that a group's members subscribe to. Members that subscribe alike share a list.

use std::sync::Arc;

use super::Tally;
use crate::Catalog;

/// About what a name takes beside its text: in its list, and in the group's count.
pub const NAME_OVERHEAD_BYTES: usize = 80;

/// Distinct names in order.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct TopicSet(Arc<Vec<Arc<str>>>);

impl TopicSet {
    pub fn names(&self) -> &[Arc<str>] {
        &self.0
    }

    pub fn contains(&self, name: &str) -> bool {
        self.0.binary_search_by(|it| (**it).cmp(name)).is_ok()
    }

    /// The same for equal sets that one [`Subscriptions`] has given out.
    pub fn identity(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    pub fn bytes(&self) -> usize {
        (self.0.iter().map(|name| name.len() + NAME_OVERHEAD_BYTES)).sum()
    }
}

impl<Name: Into<Arc<str>>> FromIterator<Name> for TopicSet {
    fn from_iter<Names: IntoIterator<Item = Name>>(names: Names) -> Self {
        let mut names: Vec<Arc<str>> = names.into_iter().map(Into::into).collect();
        names.sort_unstable();
        names.dedup();
        names.shrink_to_fit();
        Self(Arc::new(names))
    }
}

#[derive(Debug, Default)]
pub struct Subscriptions {
    sets: Tally<TopicSet>,
    /// By how many distinct sets have each.
    names: Tally<Arc<str>>,
    bytes: usize,
}

impl Subscriptions {
    /// Gives the shared copy.
    pub fn add(&mut self, set: TopicSet) -> TopicSet {
        let (set, is_new) = self.sets.add(set);
        if is_new {
            self.bytes += set.bytes();
            for name in set.names() {
                self.names.add(Arc::clone(name));
            }
        }
        set.clone()
    }

    pub fn remove(&mut self, set: &TopicSet) {
        if self.sets.remove(set) {
            self.bytes -= set.bytes();
            for name in set.names() {
                self.names.remove(name);
            }
        }
    }

    pub fn contains(&self, name: &str) -> bool {
        self.names.count(name) > 0
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.names.keys().map(|name| &**name)
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// What adding the set would add to that.
    pub fn growth_bytes(&self, set: &TopicSet) -> usize {
        match self.sets.count(set) {
            0 => set.bytes(),
            _ => 0,
        }
    }

    /// Changes when one of the topics is created, deleted or given more partitions.
    pub fn hash(&self, catalog: &dyn Catalog) -> i64 {
        let topics = self.names().filter_map(|name| catalog.topic(name));
        // No growth cancels another, as it could if the counts went into the checksums.
        let hashes = topics.map(|topic| {
            let weight = i64::from(crc32c::crc32c(topic.id.as_bytes())) + 1;
            weight * i64::from(topic.partition_count)
        });
        hashes.fold(0, i64::wrapping_add)
    }
}
