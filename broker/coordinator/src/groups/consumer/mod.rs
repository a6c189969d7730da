//! Consumer groups, whose coordinator assigns the partitions and moves them one member at a time.
//!
//! All of a group is in the log but its timers, what its members have heard and how far it has
//! looked at the topics. A change to the members or topics raises the group's epoch; a later
//! heartbeat makes new targets ([`target`]); and each member's own heartbeats take it to its target
//! ([`reconcile`]).

mod assignors;
mod classic_members;
mod contact;
mod conversion;
mod embedded;
mod heartbeat;
mod member;
mod membership;
mod pattern;
mod reconcile;
mod records;
mod regexes;
mod replay;
mod target;
#[cfg(test)]
mod tests;
mod view;

use std::sync::Arc;

use klamm_protocol::ErrorCode;
use klamm_settings::Quoted;
use member::Member;
pub(super) use records::is_consumer_record;
use regexes::Regex;

use super::GroupCoordinator;
use super::group::Group;
use super::roster::{Partition, Roster, Tally};
use crate::Map;
use crate::allowance::Held;

pub(super) struct ConsumerGroup {
    id: Arc<str>,
    roster: Roster<Member>,
    /// The member id of each static member's instance id.
    instances: Map<Arc<str>, Arc<str>>,
    /// Counts, because the records of a compacted log can show two owners on the way to one.
    owners: Tally<Partition>,
    assignor_votes: Tally<Arc<str>>,
    classic_count: usize,
    classic_protocols: Tally<Arc<str>>,
    regex_users: Tally<Arc<str>>,
    regexes: Map<Arc<str>, Regex>,
    /// The end of the topic log when the hash of its topics was last known to hold.
    topics_checked: Option<u64>,
    /// What it takes beside its subscriptions.
    own_bytes: usize,
    held: Held,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Timer {
    group: Arc<str>,
    /// A member's id, or a regular expression.
    subject: Arc<str>,
    kind: TimerKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum TimerKind {
    Session,
    /// For a member to let go of partitions or, in the classic protocol, to join or sync.
    Rebalance,
    /// For the next part of a search through the topics.
    Search,
}

/// An error with what the consumer protocol's replies can say of it.
struct Refusal(ErrorCode, String);

impl From<Refusal> for ErrorCode {
    fn from(refusal: Refusal) -> Self {
        refusal.0
    }
}

impl GroupCoordinator {
    pub(super) fn is_consumer_group(&self, id: &str) -> bool {
        matches!(self.groups.get(id), Some(Group::Consumer(_)))
    }

    fn find_consumer(&self, id: &str) -> Result<&ConsumerGroup, Refusal> {
        let why = match self.groups.get(id) {
            Some(Group::Consumer(group)) => return Ok(group),
            _ if self.has_group(id) => "is not a consumer group",
            _ => "not found",
        };
        let message = format!("Group {} {why}.", Quoted(id));
        Err(Refusal(ErrorCode::GroupIdNotFound, message))
    }

    /// For a group that this turn has found or written. Replay needs the whole coordinator, so no
    /// borrow of a group lasts beyond a write.
    fn consumer(&self, id: &str) -> &ConsumerGroup {
        match self.groups.get(id) {
            Some(Group::Consumer(group)) => group,
            _ => unreachable!("it is a consumer group"),
        }
    }

    fn consumer_mut(&mut self, id: &str) -> &mut ConsumerGroup {
        match self.groups.get_mut(id) {
            Some(Group::Consumer(group)) => group,
            _ => unreachable!("it is a consumer group"),
        }
    }
}

impl ConsumerGroup {
    /// The member that a request is from, with its id. A static member's earlier ids are fenced.
    fn identify(
        &self,
        id: &str,
        instance_id: Option<&str>,
    ) -> Result<(&Arc<str>, &Member), Refusal> {
        let found = match instance_id {
            Some(instance_id) => self.by_instance(instance_id),
            None => self.roster.members.get_key_value(id),
        };
        let (error, why) = match found {
            Some(found) if **found.0 == *id => return Ok(found),
            Some(_) => (ErrorCode::FencedInstanceId, "has been replaced in"),
            None => (ErrorCode::UnknownMemberId, "is not a member of"),
        };
        let message = format!("Member {} {why} group {}.", Quoted(id), Quoted(&self.id));
        Err(Refusal(error, message))
    }

    fn by_instance(&self, instance_id: &str) -> Option<(&Arc<str>, &Member)> {
        (self.roster.members).get_key_value(self.instances.get(instance_id)?)
    }

    fn timer(&self, kind: TimerKind, subject: &Arc<str>) -> super::Timer {
        super::Timer::Consumer(Timer {
            group: Arc::clone(&self.id),
            subject: Arc::clone(subject),
            kind,
        })
    }
}
