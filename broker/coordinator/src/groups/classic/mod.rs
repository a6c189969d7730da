//! Classic groups, whose members join, get a leader to divide the work, and sync.
//!
//! The log has a group's last settled generation: with its members and their assignments, or empty.
//! Only replay makes a group `Stable` or `Empty`. A rebalance under way is in memory alone, and
//! after a load the members start it again.

mod join;
mod member;
mod rebalance;
mod roster;
mod session;
mod sync;
mod view;

use std::sync::Arc;

pub(super) use join::{ID_REQUIRED_VERSION, join_refusal, new_member_id};
use klamm_protocol::{ErrorCode, Reader};
pub(super) use member::{Member, Waiter};
use roster::Roster;
pub(super) use session::leave_reply;
pub(super) use sync::sync_refusal;

use super::group::Group;
use super::records::classic::{GroupValue, write_key};
use super::{GroupCoordinator, Settings, Turn};
use crate::Allowance;
use crate::allowance::Held;
use crate::machine::Unreadable;

/// What a group costs besides its strings and members.
const GROUP_BYTES: usize = 768;

pub(super) struct ClassicGroup {
    pub id: Arc<str>,
    pub state: State,
    pub generation: i32,
    /// Empty until the group has had a member.
    pub protocol_type: Arc<str>,
    /// The one that this generation chose.
    pub protocol: Option<Arc<str>>,
    /// May have left since.
    leader: Option<Arc<str>>,
    /// When the stored generation settled, or -1.
    settled_timestamp: i64,
    pub members: Roster,
    held: Held,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    Empty,
    /// The first members have joined, and others get a while to follow before the work is divided.
    Gathering {
        /// No newcomer extends the wait beyond this.
        last_deadline_ms: u64,
    },
    /// Waits for every member's JoinGroup.
    Joining,
    /// Waits for the leader's SyncGroup.
    Syncing,
    Stable,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Timer {
    group: Arc<str>,
    /// Whose session ends. Without one, the time for a phase of the rebalance is up.
    member: Option<Arc<str>>,
}

impl GroupCoordinator {
    fn classic(&mut self, id: &str) -> Option<(&mut ClassicGroup, &Settings, &Allowance)> {
        let Group::Classic(group) = self.groups.get_mut(id)? else {
            return None;
        };
        Some((group, &self.settings, &self.allowance))
    }

    pub(super) fn replay_classic(
        &mut self,
        mut key: Reader<'_>,
        value: Option<&[u8]>,
    ) -> Result<(), Unreadable> {
        let id = key.text().ok_or(Unreadable::Malformed)?;
        let Some(value) = value.map(GroupValue::read).transpose()? else {
            if !self.is_consumer_group(id) {
                self.forget_group(id);
            }
            return Ok(());
        };
        if let Some((group, ..)) = self.classic(id) {
            group.settle(&value);
        } else {
            let mut group = ClassicGroup::new(id.into(), &self.allowance);
            group.settle(&value);
            (self.groups).insert(Arc::clone(&group.id), Group::Classic(Box::new(group)));
        }
        Ok(())
    }

    pub(super) fn expire_classic(&mut self, timer: Timer, turn: &mut Turn<'_>) {
        if let Some((group, ..)) = self.classic(&timer.group) {
            match timer.member {
                Some(member) => group.end_session(&member, turn),
                None => group.end_phase(turn),
            }
        }
    }
}

impl ClassicGroup {
    fn new(id: Arc<str>, allowance: &Allowance) -> Self {
        Self {
            id,
            state: State::Empty,
            generation: 0,
            protocol_type: "".into(),
            protocol: None,
            leader: None,
            settled_timestamp: -1,
            members: Roster::new(allowance.hold(0)),
            held: allowance.hold(0),
        }
    }

    /// Becomes what a record says. Members that stay keep what the record has no place for.
    fn settle(&mut self, value: &GroupValue<'_>) {
        self.generation = value.generation;
        self.set_protocol_type(value.protocol_type);
        self.protocol = value.protocol.map(Arc::from);
        self.leader = value.leader.map(Arc::from);
        self.settled_timestamp = value.state_timestamp;
        self.state = match value.members.len() {
            0 => State::Empty,
            _ => State::Stable,
        };
        let protocol = self.protocol.clone().unwrap_or_default();
        let mut earlier = self.members.take_all();
        for value in &value.members {
            let mut member = Member::stored(value, &protocol);
            if let Some(earlier) = earlier.swap_remove(value.id) {
                member.progress = earlier.progress;
                if earlier.protocols.contains(&member.protocols[0]) {
                    member.protocols = earlier.protocols;
                }
            }
            self.members.insert(member);
        }
    }

    fn set_protocol_type(&mut self, protocol_type: &str) {
        self.protocol_type = protocol_type.into();
        (self.held).set(GROUP_BYTES + self.id.len() + protocol_type.len());
    }

    /// The record of the present generation.
    fn value(&self, timestamp: i64) -> GroupValue<'_> {
        let protocol = self.protocol.as_deref();
        GroupValue {
            protocol_type: &self.protocol_type,
            generation: self.generation,
            protocol,
            leader: self.leader.as_deref(),
            state_timestamp: timestamp,
            members: (self.members.iter().map(|it| it.value(protocol))).collect(),
        }
    }

    /// Begins to serve a group that came from a record.
    pub fn start(&mut self, settings: &Settings, turn: &mut Turn<'_>) {
        for member in self.members.iter() {
            self.renew_session(member, turn);
        }
        // A consumer group that was downgraded before it had settled is stored without a leader.
        let is_unsettled = self.state == State::Stable && self.leader.is_none();
        if is_unsettled || self.members.len() > settings.max_size {
            self.rebalance(turn);
        }
    }

    /// Sends waiting members away to join again, and deletes the group but not its offsets.
    pub fn dissolve(&mut self, turn: &mut Turn<'_>) {
        for id in self.members.ids_where(|_| true) {
            self.release(&id, ErrorCode::RebalanceInProgress, turn);
            turn.cancel_timer(self.timer(Some(&id)));
        }
        for id in self.members.invited() {
            turn.cancel_timer(self.timer(Some(id)));
        }
        turn.cancel_timer(self.timer(None));
        turn.write_tombstone(|key| write_key(&self.id, key));
    }

    fn is_leader(&self, member_id: &str) -> bool {
        self.leader.as_deref() == Some(member_id)
    }

    fn timer(&self, member: Option<&Arc<str>>) -> super::Timer {
        super::Timer::Classic(Timer {
            group: Arc::clone(&self.id),
            member: member.cloned(),
        })
    }
}

/// Writes a group's record, unless it takes more than `max_bytes`. Says whether it did.
pub(super) fn write(
    id: &str,
    value: &GroupValue<'_>,
    max_bytes: usize,
    turn: &mut Turn<'_>,
) -> bool {
    let bytes = value.to_bytes();
    let fits = id.len() + bytes.len() <= max_bytes;
    if fits {
        turn.write(|key| write_key(id, key), |out| out.extend(bytes));
    } else {
        tracing::warn!(
            "group {id:?} cannot settle: its members' subscriptions and assignments take {} \
             bytes, and max.message.bytes of __consumer_offsets is {max_bytes}",
            bytes.len()
        );
    }
    fits
}
