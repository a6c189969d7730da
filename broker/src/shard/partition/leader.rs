//! A partition while it leads: which appends it takes, when they are committed, and its ISR.

use std::rc::Rc;
use std::time::Duration;

use klamm_controller::IsrChange;
use klamm_protocol::ErrorCode;
use klamm_protocol::batch::Header;
use klamm_runtime::Instant;
use klamm_storage::Log;

use super::role::Role;
use super::streams::Outlets;
use super::{Assignment, Goal, NO_EPOCH, Partition, Waiter};
use crate::replication::isr::{Extent, Isr};
use crate::shard::newcomers::{Sender, TurnedBack};
use crate::shard::{Acks, Shard};

pub struct Leader {
    pub epoch: i32,
    /// Since this epoch the replica has had no other role.
    pub first_epoch: i32,
    pub isr: Isr,
    pub outlets: Outlets,
    /// It has no lease and its followers have left, so another broker probably leads.
    pub is_abandoned: bool,
}

impl Partition {
    /// A leader that stays on under a new epoch has cut nothing, so its appends go on waiting.
    pub(super) fn lead(self: &Rc<Self>, shard: &Shard, log: &Log, assignment: &Assignment) {
        let mut role = self.role.borrow_mut();
        match &mut *role {
            Role::Leader(leader) if leader.epoch == assignment.leader_epoch => {
                leader.isr.update(assignment);
            }
            _ => {
                log.begin_epoch(assignment.leader_epoch);
                let leader = Leader {
                    epoch: assignment.leader_epoch,
                    first_epoch: match &*role {
                        Role::Leader(leader) => leader.first_epoch,
                        _ => assignment.leader_epoch,
                    },
                    isr: Isr::new(assignment, log.end_offset(), shard.core.now()),
                    outlets: Outlets::new(assignment.replicas.len() - 1),
                    is_abandoned: false,
                };
                if let Role::Follower(follower) =
                    std::mem::replace(&mut *role, Role::Leader(leader))
                {
                    follower.leave(Some(assignment.leader));
                }
            }
        }
        drop(role);
        // Also for a new ISR, which may have a replica nearer to a reader that has read everything.
        self.watches.fire(shard);
        if assignment.replicas.len() > 1 {
            tracing::debug!(
                "leading {} in epoch {} with ISR {:?}, at offset {}",
                self.name(),
                assignment.leader_epoch,
                assignment.isr,
                log.end_offset()
            );
        }
        self.review_followers(shard);
    }

    pub(super) fn extent(&self, log: &Log) -> Extent {
        Extent {
            start_offset: log.start_offset(),
            high_watermark: self.high_watermark.get(),
            end_offset: log.end_offset(),
        }
    }

    /// Whether the batch could overtake an earlier one of its producer. Asked in any role.
    pub(in crate::shard) fn check_newcomer(
        &self,
        shard: &Shard,
        header: &Header,
        sender: Sender,
    ) -> Result<(), TurnedBack> {
        let id = header.producer_id;
        if id < 0 || self.log().is_some_and(|log| log.knows_producer(id)) {
            return Ok(());
        }
        let epoch = (self.assignment.borrow().as_ref()).map_or(NO_EPOCH, |it| it.leader_epoch);
        let is_alone = shard.replication.image().is_lone_node();
        (shard.newcomers.borrow_mut()).check((self.id, epoch), header, sender, is_alone)
    }

    /// Gives the log if a batch may be appended now, and what it then has to wait for.
    pub(in crate::shard) fn admit(
        &self,
        shard: &Shard,
        acks: Acks,
    ) -> Result<(&Log, Goal), ErrorCode> {
        let log = self.sound_log().ok_or(ErrorCode::KafkaStorageError)?;
        let role = &*self.role.borrow();
        let leader = match role {
            Role::Leader(leader) if !leader.is_abandoned => leader,
            _ => return Err(ErrorCode::NotLeaderOrFollower),
        };
        let goal = match acks {
            Acks::None => Goal::Synced,
            // Without a lease it may have been replaced, and only its followers can tell.
            Acks::Leader
                if !leader.isr.has_followers() || shard.controller.has_lease(shard.core.now()) =>
            {
                Goal::Synced
            }
            _ => Goal::Committed,
        };
        if goal == Goal::Committed && leader.isr.is_under_minimum() {
            return Err(ErrorCode::NotEnoughReplicas);
        }
        Ok((log, goal))
    }

    /// The offset up to which appends need not wait for `goal`.
    pub(in crate::shard) fn reached(&self, log: &Log, goal: Goal) -> i64 {
        match goal {
            Goal::Committed => self.high_watermark.get(),
            Goal::Synced => log.durable_offset(),
        }
    }

    /// Has an append wait, and the followers hear of it before this node has synced it.
    pub(in crate::shard) fn await_append(
        self: &Rc<Self>,
        shard: &Shard,
        goal: Goal,
        waiter: Waiter,
    ) {
        self.waiters.borrow_mut().add(goal, waiter);
        self.announce_append(shard);
    }

    pub(super) fn announce_append(self: &Rc<Self>, shard: &Shard) {
        if let Role::Leader(leader) = &mut *self.role.borrow_mut()
            && leader.isr.has_followers()
        {
            leader.outlets.post_records();
            shard.replication.unsettled.add(self);
        }
    }

    /// Raises the high watermark as far as it may go.
    pub(super) fn commit(&self, shard: &Shard, leader: &mut Leader, log: &Log) {
        let limit = leader.isr.commit_limit(log.durable_offset());
        let Some(offset) = limit.filter(|&it| it > self.high_watermark.get()) else {
            return;
        };
        self.high_watermark.set(offset);
        if leader.isr.has_followers() {
            log.note_high_watermark(offset);
            leader.outlets.post_marks();
        }
        // Fetches hear first, so that none that follows an acknowledgement can miss its records.
        self.watches.fire(shard);
        self.waiters
            .borrow_mut()
            .pass(shard, Goal::Committed, offset);
    }

    /// Acts on all that the followers, the brokers' states and the time say.
    pub(super) fn review_followers(self: &Rc<Self>, shard: &Shard) {
        let (Role::Leader(leader), Some(log)) = (&mut *self.role.borrow_mut(), &self.log) else {
            return;
        };
        let now = shard.core.now();
        self.review_isr(shard, leader, log, now);
        leader.is_abandoned = leader.isr.is_deserted() && !shard.controller.has_lease(now);
        if leader.is_abandoned {
            self.fail_waiters(shard, ErrorCode::RequestTimedOut);
            self.watches.fire(shard);
        }

        let mut waiters = self.waiters.borrow_mut();
        if leader.isr.is_under_minimum() {
            waiters.fail(
                shard,
                Goal::Committed,
                ErrorCode::NotEnoughReplicasAfterAppend,
            );
        }
        waiters.expire(shard, now, log.durable_offset());
        if leader.isr.has_followers()
            && (waiters.awaits_commit() || !leader.isr.is_settled(log.end_offset()))
        {
            shard.replication.unsettled.add(self);
        }
        self.followers_changed.notify();
    }

    pub(super) fn review_isr(
        self: &Rc<Self>,
        shard: &Shard,
        leader: &mut Leader,
        log: &Log,
        now: Instant,
    ) {
        let max_lag = Duration::from_millis(shard.settings.replica_lag_time_max_ms);
        let is_active = |id, epoch| shard.replication.is_active(id, epoch);
        for id in leader.isr.review(self.extent(log), now, max_lag, is_active) {
            tracing::warn!(
                "shrinking the ISR of {}: broker {id} is more than replica.lag.time.max.ms behind",
                self.name()
            );
        }
        self.commit(shard, leader, log);
        if leader.isr.wants_change() {
            shard.replication.petitioners.add(self);
        }
    }

    pub fn isr_change(&self, shard: &Shard) -> Option<IsrChange> {
        let Role::Leader(leader) = &*self.role.borrow() else {
            return None;
        };
        let log = self.sound_log().filter(|_| leader.isr.wants_change())?;
        let image = shard.replication.image();
        let is_active = |id, epoch| shard.replication.is_active(id, epoch);
        let own = (shard.settings.node_id, None);
        let members = std::iter::once(own).chain(leader.isr.proposal(self.extent(log), is_active));
        let registered = |id| image.broker(id).map_or(0, |it| it.epoch);
        let isr = Vec::from_iter(
            members.map(|(id, epoch)| (id, epoch.unwrap_or_else(|| registered(id)))),
        );
        tracing::debug!("asking for the ISR {isr:?} of {}", self.name());
        Some(IsrChange {
            partition: self.id,
            leader_epoch: leader.epoch,
            partition_epoch: leader.isr.partition_epoch(),
            isr,
        })
    }

    /// The follower that a consumer in `rack` should read `offset` from, if one is nearer than this.
    pub fn nearer_replica(&self, shard: &Shard, rack: &str, offset: i64) -> Option<i32> {
        let Role::Leader(leader) = &*self.role.borrow() else {
            return None;
        };
        let image = shard.replication.image();
        let is_near = |id| {
            (image.broker(id)).is_some_and(|it| it.is_active() && it.rack.as_deref() == Some(rack))
        };
        (leader.isr.best_reader(offset, is_near)).filter(|_| !is_near(shard.settings.node_id))
    }
}
