//! The partitions that one reader follows, and which of them are due to be read.
//!
//! A partition is either due, or watched with nothing new to tell. So a fetch costs in proportion
//! to the partitions that changed, however many the session has. A fetch without a session makes
//! one that lasts for that request.

use std::rc::Rc;

use indexmap::IndexMap;
use indexmap::map::Entry;
use klamm_protocol::{ErrorCode, TopicRef};
use slab::Slab;
use uuid::Uuid;

use super::read::{Found, Position, Reading, Room};
use crate::shard::Address;

/// What a partition takes besides its topic's name, with its watch and the tables' slack.
const SLOT_BYTES: usize = 512;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum TopicKey {
    Name(Rc<str>),
    Id(Uuid),
}

impl TopicKey {
    pub fn as_ref(&self) -> TopicRef<'_> {
        match self {
            Self::Name(name) => TopicRef::Name(name),
            Self::Id(id) => TopicRef::Id(*id),
        }
    }

    fn slot_bytes(&self) -> usize {
        match self {
            Self::Name(name) => SLOT_BYTES + name.len(),
            Self::Id(_) => SLOT_BYTES,
        }
    }
}

pub struct Slot {
    pub topic: TopicKey,
    pub index: i32,
    pub position: Position,
    /// Partitions are served from the lowest rank up, and one that gave records goes last.
    rank: u64,
    /// The high watermark and the log's start that the reader knows.
    told: Option<(i64, i64)>,
    is_due: bool,
    watched: Option<Address>,
    /// The newest reading of the fetch in progress.
    result: Option<Result<Found, ErrorCode>>,
}

/// One partition of a reply.
pub struct Answer {
    pub topic: TopicKey,
    pub index: i32,
    pub result: Result<Found, ErrorCode>,
}

#[derive(Default)]
pub struct Session {
    slots: Slab<Slot>,
    by_partition: IndexMap<(TopicKey, i32), usize, foldhash::fast::FixedState>,
    /// May also list slots that were forgotten.
    due: Vec<usize>,
    /// The slots that have a result.
    read: Vec<usize>,
    /// The bytes of records in those results.
    read_bytes: usize,
    last_rank: u64,
    size_bytes: usize,
}

impl Session {
    pub fn partition_count(&self) -> usize {
        self.slots.len()
    }

    pub fn size_bytes(&self) -> usize {
        self.size_bytes
    }

    pub fn slot(&self, slot: usize) -> &Slot {
        &self.slots[slot]
    }

    /// Adds a partition, or moves its position.
    pub fn follow(&mut self, topic: &TopicKey, index: i32, position: Position) {
        let slot = match self.by_partition.entry((topic.clone(), index)) {
            Entry::Occupied(entry) => *entry.get(),
            Entry::Vacant(entry) => {
                self.last_rank += 1;
                self.size_bytes += topic.slot_bytes();
                *entry.insert(self.slots.insert(Slot {
                    topic: topic.clone(),
                    index,
                    position,
                    rank: self.last_rank,
                    told: None,
                    is_due: false,
                    watched: None,
                    result: None,
                }))
            }
        };
        self.slots[slot].position = position;
        self.make_due(slot);
    }

    /// Removes a partition, and gives the address at which it may still be watched.
    pub fn forget(&mut self, topic: &TopicKey, index: i32) -> Option<Address> {
        let slot = self.by_partition.swap_remove(&(topic.clone(), index))?;
        self.size_bytes -= topic.slot_bytes();
        self.slots.remove(slot).watched
    }

    /// The addresses at which partitions may still be watched.
    pub fn watched(&self) -> impl Iterator<Item = Address> {
        self.slots.iter().filter_map(|(_, slot)| slot.watched)
    }

    /// A watch may fire after its partition was forgotten, so `slot` may be any number.
    pub fn make_due(&mut self, slot: usize) {
        if let Some(entry) = self.slots.get_mut(slot)
            && !std::mem::replace(&mut entry.is_due, true)
        {
            self.due.push(slot);
        }
    }

    /// The slots to read now, in order. Each is to be given to [`Self::record`].
    pub fn take_due(&mut self) -> Vec<usize> {
        let mut due = std::mem::take(&mut self.due);
        due.retain(|&slot| {
            (self.slots.get_mut(slot)).is_some_and(|it| std::mem::take(&mut it.is_due))
        });
        due.sort_unstable_by_key(|&slot| self.slots[slot].rank);
        due
    }

    pub fn record(&mut self, reading: Reading) {
        let slot = &mut self.slots[reading.slot];
        slot.watched = reading.watched.or(slot.watched);
        self.read_bytes += records_bytes(&reading.result);
        match slot.result.replace(reading.result) {
            Some(earlier) => self.read_bytes -= records_bytes(&earlier),
            None => self.read.push(reading.slot),
        }
    }

    pub fn read_bytes(&self) -> usize {
        self.read_bytes
    }

    /// The first slot whose records do not fit in a reply of `max_bytes`, if that has any room
    /// left for them, and that room.
    pub fn first_overflow(&mut self, max_bytes: usize) -> Option<(usize, usize)> {
        if self.read_bytes <= max_bytes {
            return None;
        }
        self.read
            .sort_unstable_by_key(|&slot| self.slots[slot].rank);
        let mut room = Room::new(max_bytes);
        let number = self.read.iter().copied().find(|&number| {
            let slot = &self.slots[number];
            let bytes = slot.result.as_ref().map_or(0, records_bytes);
            // Only a single batch exceeds its partition's limit, and no part of that would fit.
            !room.take(bytes, slot.position.max_bytes) && bytes <= slot.position.max_bytes
        })?;
        (room.bytes() > 0).then_some((number, room.bytes()))
    }

    /// Ends a fetch, and gives what the reader does not know yet, with at most `max_bytes`.
    pub fn take_answers(&mut self, max_bytes: usize) -> Vec<Answer> {
        let mut read = std::mem::take(&mut self.read);
        read.sort_unstable_by_key(|&slot| self.slots[slot].rank);
        self.read_bytes = 0;
        let mut room = Room::new(max_bytes);
        let mut answers = Vec::with_capacity(read.len());
        for number in read {
            let slot = &mut self.slots[number];
            let mut result = slot
                .result
                .take()
                .expect("a slot that was read has a result");
            let (mut is_news, mut is_settled) = (true, false);
            let known = slot.told.take();
            if let Ok(found) = &mut result {
                let agrees = !found.redirects();
                is_settled = agrees && slot.position.offset >= found.high_watermark;
                if !room.take(found.records.length, slot.position.max_bytes) {
                    found.records = Default::default();
                }
                slot.told = Some((found.high_watermark, found.log_start_offset));
                is_news = !agrees || found.records.length > 0 || slot.told != known;
                if found.records.length > 0 {
                    self.last_rank += 1;
                    slot.rank = self.last_rank;
                }
            }
            if is_news {
                answers.push(Answer {
                    topic: slot.topic.clone(),
                    index: slot.index,
                    result,
                });
            }
            if !is_settled {
                self.make_due(number);
            }
        }
        answers
    }
}

fn records_bytes(result: &Result<Found, ErrorCode>) -> usize {
    result.as_ref().map_or(0, |found| found.records.length)
}
