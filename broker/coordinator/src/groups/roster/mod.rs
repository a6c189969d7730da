//! What the groups whose coordinator does the assigning have in common: members, what they
//! subscribe to, a target for each, and the epochs that say whether those targets are current.

mod partitions;
mod subscriptions;
mod tally;
mod topic_log;

use std::sync::Arc;

pub use partitions::{Partition, by_topic, read_partitions, write_partitions};
pub use subscriptions::{NAME_OVERHEAD_BYTES, Subscriptions, TopicSet};
pub use tally::Tally;
pub use topic_log::TopicLog;

use crate::Map;

#[derive(Debug)]
pub struct Roster<Member> {
    pub epochs: Epochs,
    pub members: Map<Arc<str>, Member>,
    /// Each in order.
    pub targets: Map<Arc<str>, Vec<Partition>>,
    pub subscriptions: Subscriptions,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Epochs {
    /// Goes up with every change to the members, their subscriptions or their topics.
    pub group: i32,
    /// [`Subscriptions::hash`] as of then.
    pub topics_hash: i64,
    /// The group epoch that the targets were made for.
    pub target: i32,
    /// When they were made, or 0 if the next need not wait.
    pub assigned_at_ms: i64,
}

impl Epochs {
    /// Above 0, which is the epoch that a member joins with.
    pub const FIRST: Self = Self {
        group: 1,
        topics_hash: 0,
        target: 1,
        assigned_at_ms: 0,
    };

    pub fn is_target_stale(&self) -> bool {
        self.target < self.group
    }

    /// A clock that was set back must not hold a group up.
    pub fn target_age_ms(&self, wall_clock_ms: i64) -> u64 {
        match self.assigned_at_ms {
            0 => u64::MAX,
            assigned_at_ms => wall_clock_ms.abs_diff(assigned_at_ms),
        }
    }
}

impl<Member> Default for Roster<Member> {
    fn default() -> Self {
        Self {
            epochs: Epochs::FIRST,
            members: Map::default(),
            targets: Map::default(),
            subscriptions: Subscriptions::default(),
        }
    }
}

impl<Member> Roster<Member> {
    pub fn target_of(&self, member_id: &str) -> &[Partition] {
        self.targets.get(member_id).map_or(&[], Vec::as_slice)
    }
}
