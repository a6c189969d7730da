//! A member of a consumer group: what it has said of itself, and how far it is toward its target.

use std::sync::Arc;

use bytes::Bytes;

use super::contact::Contact;
use crate::groups::roster::{Partition, TopicSet};

/// The epoch of a static member that has left and whose place is kept.
pub const AWAY_EPOCH: i32 = -2;

/// About what a member takes beside its texts and partitions, with its timers.
const MEMBER_OVERHEAD_BYTES: usize = 640;
const PROTOCOL_OVERHEAD_BYTES: usize = 128;
/// What a topic's name takes beside its text in the description of a member.
const DESCRIBED_NAME_BYTES: usize = 32;

/// About what the tombstones of a member's three records take, each with both ids in its key.
pub fn key_bytes((group_id, member_id): (&str, &str)) -> usize {
    3 * (group_id.len() + member_id.len() + 16)
}

#[derive(Debug, Default)]
pub struct Member {
    pub profile: Profile,
    pub progress: Progress,
    pub contact: Contact,
    /// Whether its rebalance timer runs. This is not in the log either.
    pub is_awaited: bool,
}

/// Cloning one, and comparing it with its clone, costs the same whatever it subscribes to.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Profile {
    pub instance_id: Option<Arc<str>>,
    pub rack_id: Option<Arc<str>>,
    pub client_id: Arc<str>,
    pub client_host: Arc<str>,
    pub topics: TopicSet,
    /// Not empty.
    pub regex: Option<Arc<str>>,
    pub rebalance_timeout_ms: i32,
    pub assignor: Option<Arc<str>>,
    /// Set if it speaks the classic protocol.
    pub classic: Option<Arc<ClassicProfile>>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct ClassicProfile {
    pub session_timeout_ms: i32,
    /// Distinct names, best first, each with its embedded subscription.
    pub protocols: Vec<(Arc<str>, Bytes)>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    pub epoch: i32,
    /// What it sends if the last reply was lost.
    pub previous_epoch: i32,
    pub stage: Stage,
    /// In order, as the next is.
    pub assigned: Vec<Grant>,
    /// Still its own until it says that it has let go.
    pub revoking: Vec<Grant>,
}

/// The numbers are those in the log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Stage {
    #[default]
    Stable = 0,
    /// It must let go of some partitions before it gets the next epoch.
    Revoking = 1,
    /// Others have yet to let go of some of its target.
    Waiting = 2,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Grant {
    pub partition: Partition,
    /// The member's epoch when it got the partition.
    pub epoch: i32,
}

pub fn find_grant(grants: &[Grant], partition: Partition) -> Option<&Grant> {
    let found = grants.binary_search_by_key(&partition, |grant| grant.partition);
    found.ok().map(|index| &grants[index])
}

pub fn partitions_of(grants: &[Grant]) -> impl Iterator<Item = Partition> {
    grants.iter().map(|grant| grant.partition)
}

impl Member {
    /// Whether a member of the consumer protocol may join with its instance id. A classic member
    /// does not say that it has stopped.
    pub fn may_be_replaced(&self) -> bool {
        self.progress.epoch == AWAY_EPOCH || self.profile.classic.is_some()
    }
}

impl Profile {
    pub fn classic_protocols(&self) -> &[(Arc<str>, Bytes)] {
        self.classic.as_ref().map_or(&[], |it| &it.protocols)
    }

    /// The group's id and shared topics are in memory once. They count for each member all the same,
    /// so that the allowance bounds what one command can write or describe.
    pub fn bytes(&self, ids: (&str, &str)) -> usize {
        let optional = [&self.instance_id, &self.rack_id, &self.regex];
        let texts = (optional.into_iter().flatten()).chain([&self.client_id, &self.client_host]);
        let protocols = self.classic_protocols().iter();
        let protocols = protocols.map(|(name, it)| name.len() + it.len() + PROTOCOL_OVERHEAD_BYTES);
        let topics = (self.topics.names().iter()).map(|name| name.len() + DESCRIBED_NAME_BYTES);
        let parts = texts.map(|it| it.len()).chain(protocols).chain(topics);
        MEMBER_OVERHEAD_BYTES + key_bytes(ids) + parts.sum::<usize>()
    }
}

impl Progress {
    pub fn has_reached(&self, target_epoch: i32) -> bool {
        self.stage == Stage::Stable && self.epoch == target_epoch
    }

    /// All that no other member may be given, in order.
    pub fn owned(&self) -> Vec<Partition> {
        let owned = partitions_of(&self.assigned).chain(partitions_of(&self.revoking));
        let mut owned: Vec<Partition> = owned.collect();
        owned.sort();
        owned
    }
}
