//! One group's offsets in one topic, at 32 bytes each.

use std::mem;
use std::sync::Arc;

use uuid::Uuid;

use crate::allowance::Trim;
use crate::groups::records::offset::OffsetValue;

/// Entries are sorted, in pages that each cover this many partitions, so that no order of commits
/// or deletions moves many of them.
const PAGE_PARTITIONS: i32 = 256;

/// No page is empty.
#[derive(Default)]
pub struct Partitions(Vec<Vec<Entry>>);

struct Entry {
    partition: i32,
    leader_epoch: i32,
    offset: i64,
    commit_timestamp: i64,
    details: Arc<Details>,
}

/// What is usually the same for all the partitions, and then shared.
#[derive(Clone)]
struct Details {
    topic_id: Uuid,
    expire_timestamp: Option<i64>,
    metadata: Box<str>,
}

impl Entry {
    fn value(&self) -> OffsetValue<'_> {
        OffsetValue {
            offset: self.offset,
            leader_epoch: self.leader_epoch,
            metadata: &self.details.metadata,
            commit_timestamp: self.commit_timestamp,
            expire_timestamp: self.details.expire_timestamp,
            topic_id: self.details.topic_id,
        }
    }

    fn new(partition: i32, value: &OffsetValue<'_>, neighbour: Option<&Self>) -> Self {
        let shared = neighbour.map(|entry| &entry.details).filter(|details| {
            details.topic_id == value.topic_id
                && details.expire_timestamp == value.expire_timestamp
                // `memcmp` is slow on the dangling pointer of an empty string, which this usually is.
                && details.metadata.len() == value.metadata.len()
                && (value.metadata.is_empty() || *details.metadata == *value.metadata)
        });
        Self {
            partition,
            leader_epoch: value.leader_epoch,
            offset: value.offset,
            commit_timestamp: value.commit_timestamp,
            details: shared.cloned().unwrap_or_else(|| {
                Arc::new(Details {
                    topic_id: value.topic_id,
                    expire_timestamp: value.expire_timestamp,
                    metadata: value.metadata.into(),
                })
            }),
        }
    }
}

impl Partitions {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn len(&self) -> usize {
        self.0.iter().map(Vec::len).sum()
    }

    pub fn get(&self, partition: i32) -> Option<OffsetValue<'_>> {
        let page = &self.0[self.find_page(partition).ok()?];
        Some(page[find_entry(page, partition).ok()?].value())
    }

    /// In order of partition.
    pub fn iter(&self) -> impl Iterator<Item = (i32, OffsetValue<'_>)> {
        (self.0.iter().flatten()).map(|entry| (entry.partition, entry.value()))
    }

    /// Gives the length of the metadata that it replaced.
    pub fn insert(&mut self, partition: i32, value: &OffsetValue<'_>) -> Option<usize> {
        let page = match self.find_page(partition) {
            Ok(index) => &mut self.0[index],
            Err(index) => {
                self.0.reserve_exact(1);
                (self.0).insert(index, vec![Entry::new(partition, value, None)]);
                return None;
            }
        };
        match find_entry(page, partition) {
            Ok(index) => {
                let entry = Entry::new(partition, value, page.get(index));
                Some(mem::replace(&mut page[index], entry).details.metadata.len())
            }
            Err(index) => {
                let entry = Entry::new(partition, value, page.get(index.saturating_sub(1)));
                page.insert(index, entry);
                None
            }
        }
    }

    /// Gives this topic id to the offsets that have none.
    pub fn adopt(&mut self, topic_id: Uuid) {
        for entry in self.0.iter_mut().flatten() {
            if entry.details.topic_id.is_nil() {
                Arc::make_mut(&mut entry.details).topic_id = topic_id;
            }
        }
    }

    /// Gives the length of the metadata that it removed.
    pub fn remove(&mut self, partition: i32) -> Option<usize> {
        let index = self.find_page(partition).ok()?;
        let page = &mut self.0[index];
        let entry = page.remove(find_entry(page, partition).ok()?);
        page.trim();
        if page.is_empty() {
            self.0.remove(index);
            self.0.trim();
        }
        Some(entry.details.metadata.len())
    }

    fn find_page(&self, partition: i32) -> Result<usize, usize> {
        let page_of = |partition: i32| partition.div_euclid(PAGE_PARTITIONS);
        (self.0).binary_search_by_key(&page_of(partition), |page| page_of(page[0].partition))
    }
}

fn find_entry(page: &[Entry], partition: i32) -> Result<usize, usize> {
    // A group usually has every partition, and a log usually has them in order.
    let place = partition.rem_euclid(PAGE_PARTITIONS) as usize;
    match page.get(place).or(page.last()) {
        Some(entry) if entry.partition == partition => Ok(place.min(page.len() - 1)),
        Some(entry) if entry.partition < partition => Err(page.len()),
        _ => page.binary_search_by_key(&partition, |entry| entry.partition),
    }
}
