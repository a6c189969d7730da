//! Which role a replica has, and what it tells the controller of its log.
//!
//! The role is worked out again from the assignment and the log whenever either changes, so an
//! image that was skipped is not missed.

use std::rc::Rc;
use std::sync::Arc;

use klamm_controller::{Condition, LogEnd, NO_LEADER, ReplicaReport};
use klamm_protocol::ErrorCode;
use klamm_settings::TopicSettings;
use klamm_storage::{Log, StorageError};

use super::follower::Follower;
use super::leader::Leader;
use super::{Assignment, Goal, NO_EPOCH, Partition};
use crate::replication::history::electable_end;
use crate::shard::Shard;
use crate::shard::topics::log_config;

#[expect(
    clippy::large_enum_variant,
    reason = "a box would cost each append a cache miss"
)]
pub enum Role {
    Idle,
    Leader(Leader),
    Follower(Follower),
    /// It led in this epoch, until a follower said that another broker has been elected.
    Deposed {
        epoch: i32,
    },
    /// The log is being cut or emptied, and takes no role until that is done.
    Cutting,
}

impl Partition {
    pub(in crate::shard) fn configure(&self, shard: &Shard, settings: &TopicSettings) {
        if let Some(log) = &self.log {
            log.configure(log_config(settings, &shard.settings));
        }
        let policy = settings.cleanup_policy;
        self.only_compacted.set(policy.compact && !policy.delete);
    }

    pub(in crate::shard) fn assign(self: &Rc<Self>, shard: &Rc<Shard>, assignment: &Assignment) {
        let earlier = self.assignment.replace(Some(Arc::clone(assignment)));
        let is_lost = |it: &Assignment| it.replicas.iter().all(|id| it.has_lost_log_of(*id));
        if is_lost(assignment) && !earlier.as_ref().is_some_and(is_lost) {
            tracing::error!(
                "{} is offline: every replica has lost its log. Bring its log directory back, or \
                 give its records up with `kafka-leader-election --election-type unclean`",
                self.name()
            );
        }
        if earlier.is_none_or(|it| !Arc::ptr_eq(&it, assignment)) {
            self.assume_role(shard);
        }
    }

    /// For a partition that is deleted, or that starts again with a new log.
    pub(in crate::shard) fn retire(&self, shard: &Shard) {
        self.assignment.take();
        self.fail_waiters(shard, ErrorCode::NotLeaderOrFollower);
        self.change_role(shard, Role::Idle);
    }

    pub(super) fn assume_role(self: &Rc<Self>, shard: &Rc<Shard>) {
        let Some(assignment) = self.assignment.borrow().clone() else {
            return;
        };
        let is_chosen = assignment.leader == shard.settings.node_id;
        match *self.role.borrow() {
            Role::Cutting => return,
            Role::Deposed { epoch } if epoch == assignment.leader_epoch => return,
            _ => {}
        }
        match (&self.log, self.log.as_ref().and_then(|log| log.failure())) {
            (Some(log), None) if is_chosen => self.lead(shard, log, &assignment),
            (Some(log), None | Some(StorageError::Damaged { .. }))
                if !is_chosen && assignment.leader != NO_LEADER =>
            {
                self.follow(shard, log, &assignment);
            }
            (_, failure) => {
                // With no follower to have taken them, these records were not stored.
                if failure.is_some() && assignment.replicas.len() == 1 {
                    self.fail_waiters(shard, ErrorCode::KafkaStorageError);
                }
                self.change_role(shard, Role::Idle);
            }
        }
        self.petition_if_needed(shard);
    }

    /// An append is acknowledged only by the leader that made it. Its records may be committed by
    /// the next, so it ends with the one error that clients take for an unknown outcome.
    pub(super) fn change_role(&self, shard: &Shard, role: Role) {
        if let Role::Follower(follower) = self.role.replace(role) {
            let leader = self.assignment.borrow().as_ref().map(|it| it.leader);
            follower.leave(leader);
        }
        self.fail_waiters(shard, ErrorCode::RequestTimedOut);
        self.watches.fire(shard);
        self.followers_changed.notify();
    }

    pub(super) fn fail_waiters(&self, shard: &Shard, error: ErrorCode) {
        for goal in [Goal::Committed, Goal::Synced] {
            self.waiters.borrow_mut().fail(shard, goal, error);
        }
    }

    /// Says whether it wants anything of the controller.
    pub fn petition_if_needed(self: &Rc<Self>, shard: &Shard) -> bool {
        let is_needed = match &*self.role.borrow() {
            Role::Leader(leader) => leader.isr.wants_change(),
            _ => self.report(shard).is_some(),
        };
        if is_needed {
            shard.replication.petitioners.add(self);
        }
        is_needed
    }

    /// What the controller has yet to hear of this log. A sole replica has nobody to make way for.
    pub fn report(&self, shard: &Shard) -> Option<ReplicaReport> {
        let assignment = self.assignment.borrow();
        let assignment = assignment.as_ref().filter(|it| it.replicas.len() > 1)?;
        if matches!(*self.role.borrow(), Role::Cutting) {
            return None;
        }
        let is_damaged = match self.log().map(Log::failure) {
            Some(Some(StorageError::Gone)) => return None,
            failure => failure != Some(None),
        };
        let is_growing = |log: &Log| log.durable_offset() != log.end_offset();
        let condition = if is_damaged && !self.is_failure_reported.get() {
            Condition::Damaged
        } else if assignment.awaits_log_end_of(shard.settings.node_id, is_damaged)
            && !self.sound_log().is_some_and(is_growing)
        {
            Condition::EndsAt {
                leader_epoch: assignment.leader_epoch,
                end: self.log_end(assignment),
                is_damaged,
            }
        } else {
            return None;
        };
        Some(ReplicaReport {
            partition: self.id,
            condition,
        })
    }

    fn log_end(&self, assignment: &Assignment) -> LogEnd {
        let Some(log) = self.log() else {
            return LogEnd {
                last_epoch: NO_EPOCH,
                offset: 0,
            };
        };
        if !log.is_end_known() {
            return LogEnd::UNKNOWN;
        }
        let own = LogEnd {
            last_epoch: log.last_epoch().unwrap_or(NO_EPOCH),
            // A log without holes that is as long must win.
            offset: (log.end_offset() - i64::from(log.is_repaired())).max(0),
        };
        let last_leader = assignment.last_known_leader;
        electable_end(
            log,
            own,
            last_leader.and_then(|id| assignment.log_end_of(id)),
        )
    }

    /// The controller has taken this replica out of the ISR, under a new leader epoch.
    pub fn failure_was_reported(self: &Rc<Self>, shard: &Rc<Shard>) {
        self.is_failure_reported.set(true);
        self.ask_leader(shard);
    }
}
