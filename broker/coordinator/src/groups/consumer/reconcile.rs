//! A member's steps toward its target. It lets go first, and takes a partition only once no other
//! member has it, which is why no partition has two owners.

use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;

use super::member::{Grant, Progress, Stage, find_grant};
use crate::groups::roster::Partition;

/// The partitions that a member says it has. One that says nothing may have all that it was given.
#[derive(Clone, Copy)]
pub struct Claim<'a>(pub Option<&'a [TopicPartitions]>);

impl Claim<'_> {
    pub fn partitions(self) -> Option<impl Iterator<Item = Partition>> {
        Some(self.0?.iter().flat_map(|claimed| {
            let topic = claimed.topic_id;
            (claimed.partitions.iter()).map(move |&index| Partition { topic, index })
        }))
    }

    pub fn may_include_any(self, grants: &[Grant]) -> bool {
        let is_granted = |partition| find_grant(grants, partition).is_some();
        !grants.is_empty() && self.partitions().is_none_or(|mut it| it.any(is_granted))
    }

    /// `None` if it says nothing.
    pub fn is_within(self, lists: &[&[Grant]]) -> Option<bool> {
        let is_granted = |partition| lists.iter().any(|it| find_grant(it, partition).is_some());
        Some(self.partitions()?.all(is_granted))
    }

    /// `None` if it says nothing.
    pub fn is_exactly(self, grants: &[Grant]) -> Option<bool> {
        Some(self.partitions()?.count() == grants.len() && self.is_within(&[grants])?)
    }
}

impl Progress {
    /// Whether [`Self::step`] can be skipped, unless the member's subscription has changed.
    pub fn is_at_rest(&self, target_epoch: i32, claim: Claim<'_>) -> bool {
        self.has_reached(target_epoch) || claim.may_include_any(&self.revoking)
    }

    /// `wanted` is the part of its target that it still subscribes to, in order. `None` is no
    /// change.
    pub fn step(
        &self,
        target_epoch: i32,
        wanted: &[Partition],
        claim: Claim<'_>,
        has_owner: impl Fn(Partition) -> bool,
    ) -> Option<Self> {
        let is_wanted = |grant: &&Grant| wanted.binary_search(&grant.partition).is_ok();
        let (mut assigned, mut revoking): (Vec<_>, Vec<_>) =
            self.assigned.iter().partition(is_wanted);
        if claim.may_include_any(&self.revoking) {
            revoking.extend(&self.revoking);
            revoking.sort();
        }
        let (epoch, stage) = if claim.may_include_any(&revoking) {
            (self.epoch, Stage::Revoking)
        } else {
            revoking.clear();
            let missing = wanted.iter().copied();
            let missing = missing.filter(|it| find_grant(&self.assigned, *it).is_none());
            // What it has only just let go of may have been given back to it.
            let free =
                missing.filter(|it| !has_owner(*it) || find_grant(&self.revoking, *it).is_some());
            let epoch = target_epoch;
            assigned.extend(free.map(|partition| Grant { partition, epoch }));
            assigned.sort();
            match assigned.len() == wanted.len() {
                true => (epoch, Stage::Stable),
                false => (epoch, Stage::Waiting),
            }
        };
        let next = Self {
            epoch,
            previous_epoch: self.previous_epoch,
            stage,
            assigned,
            revoking,
        };
        (next != *self).then_some(Self {
            previous_epoch: self.epoch,
            ..next
        })
    }
}
