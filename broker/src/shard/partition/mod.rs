//! This node's replica of one partition: its log, its role, and what waits on it.
//!
//! The high watermark is the one line for showing records and for acknowledging `acks=all`. With a
//! single replica it follows the log's durable offset.

mod compaction;
mod cuts;
mod follower;
mod leader;
mod role;
mod streams;
mod tenure;
mod waiters;

use std::cell::{Cell, RefCell};
use std::cmp::Ordering;
use std::rc::Rc;
use std::sync::Arc;

use klamm_controller::PartitionId;
use klamm_protocol::ErrorCode;
use klamm_runtime::Instant;
use klamm_runtime::local::{Signal, Turn};
use klamm_storage::Log;

use self::role::Role;
pub use self::streams::Answer;
pub use self::tenure::{Standing, Tenure};
use self::waiters::Waiters;
pub(super) use self::waiters::{Goal, Waiter};
use super::Shard;
use super::watches::WatchList;

/// In a request, asks for no check of the leader epoch.
pub const NO_EPOCH: i32 = -1;

type Assignment = Arc<klamm_controller::Partition>;

pub struct Partition {
    id: PartitionId,
    /// `None` if it could not be created.
    log: Option<Log>,
    /// What the controller says. `None` before the first image, and once the topic is deleted.
    assignment: RefCell<Option<Assignment>>,
    role: RefCell<Role>,
    only_compacted: Cell<bool>,
    high_watermark: Cell<i64>,
    /// Every replica had the records below this when the leader's cleaner last looked.
    replicated_offset: Cell<i64>,
    waiters: RefCell<Waiters>,
    pub watches: WatchList,
    /// Held while the log's start moves or its end is cut.
    maintenance: Turn,
    /// Notified when a follower's start, or the set of followers, may have changed.
    followers_changed: Signal,
    /// Whether the controller knows of the log's failure.
    is_failure_reported: Cell<bool>,
    pub is_unsettled: Cell<bool>,
    pub is_petitioning: Cell<bool>,
}

/// A replica that was found to be online and to serve the request.
#[derive(Clone, Copy)]
pub struct Led<'a> {
    pub log: &'a Log,
    pub epoch: i32,
    pub high_watermark: i64,
    /// False on a follower, and on a new leader, whose watermark may be below its predecessor's.
    pub is_watermark_current: bool,
    pub is_leader: bool,
}

impl Partition {
    pub(super) fn new(id: PartitionId, log: Option<Log>) -> Self {
        Self {
            id,
            high_watermark: Cell::new(log.as_ref().map_or(0, Log::high_watermark_hint)),
            is_failure_reported: Cell::new(false),
            log,
            assignment: RefCell::new(None),
            role: RefCell::new(Role::Idle),
            only_compacted: Cell::new(false),
            replicated_offset: Cell::new(0),
            waiters: RefCell::default(),
            watches: WatchList::default(),
            maintenance: Turn::default(),
            followers_changed: Signal::default(),
            is_unsettled: Cell::new(false),
            is_petitioning: Cell::new(false),
        }
    }

    pub(super) fn log(&self) -> Option<&Log> {
        self.log.as_ref()
    }

    fn sound_log(&self) -> Option<&Log> {
        self.log().filter(|log| log.failure().is_none())
    }

    /// Checks a request's view of the leadership against this node's.
    pub fn led(&self, current_leader_epoch: i32) -> Result<Led<'_>, ErrorCode> {
        self.served(current_leader_epoch, false)
    }

    /// As [`Self::led`], but a follower that is in touch with its leader will do if `any_replica`.
    pub fn served(
        &self,
        current_leader_epoch: i32,
        any_replica: bool,
    ) -> Result<Led<'_>, ErrorCode> {
        let log = self.sound_log().ok_or(ErrorCode::KafkaStorageError)?;
        let high_watermark = self.high_watermark.get();
        let (epoch, epoch_start_offset) = match &*self.role.borrow() {
            Role::Leader(leader) if !leader.is_abandoned => {
                (leader.epoch, Some(leader.isr.epoch_start_offset()))
            }
            Role::Follower(follower) if any_replica && follower.is_streaming() => {
                (follower.epoch, None)
            }
            _ => return Err(ErrorCode::NotLeaderOrFollower),
        };
        match current_leader_epoch.cmp(&epoch) {
            Ordering::Less if current_leader_epoch != NO_EPOCH => Err(ErrorCode::FencedLeaderEpoch),
            Ordering::Greater => Err(ErrorCode::UnknownLeaderEpoch),
            _ => Ok(Led {
                log,
                epoch,
                high_watermark,
                is_watermark_current: epoch_start_offset.is_some_and(|it| high_watermark >= it),
                is_leader: epoch_start_offset.is_some(),
            }),
        }
    }

    /// Moves the log's start for DeleteRecords, and gives the new start once that is durable here
    /// and on every live follower.
    pub async fn delete_before(
        &self,
        shard: &Shard,
        offset: Option<i64>,
        deadline: Instant,
    ) -> Result<i64, ErrorCode> {
        let turn = self.maintenance.take().await;
        let led = self.led(NO_EPOCH)?;
        if self.only_compacted.get() {
            return Err(ErrorCode::PolicyViolation);
        }
        let offset = offset.unwrap_or(led.high_watermark);
        if !(0..=led.high_watermark).contains(&offset) {
            return Err(ErrorCode::OffsetOutOfRange);
        }
        let advanced = led.log.advance_start(offset).await;
        drop(turn);
        self.start_moved(shard);
        advanced.map_err(|error| super::error_code(&error))?;

        let outcome = || match &*self.role.borrow() {
            Role::Leader(leader) => {
                let own = led.log.start_offset();
                let lowest = leader
                    .isr
                    .lowest_start_offset()
                    .map_or(own, |it| it.min(own));
                (lowest >= offset).then_some(Ok(lowest))
            }
            _ => Some(Err(ErrorCode::NotLeaderOrFollower)),
        };
        if let Some(outcome) = outcome() {
            return outcome;
        }
        let followed = self.followers_changed.wait_for(outcome);
        let followed = shard
            .core
            .timeout(deadline - shard.core.now(), followed)
            .await;
        followed.unwrap_or(Err(ErrorCode::RequestTimedOut))
    }

    /// A follower only forgets idle producers. Its start follows the leader's.
    pub(super) async fn enforce_retention(&self, shard: &Shard) {
        let _turn = self.maintenance.take().await;
        let Ok(led) = self.served(NO_EPOCH, true) else {
            return;
        };
        let start_offset = led.log.start_offset();
        let below = if led.is_leader { led.high_watermark } else { 0 };
        if let Err(error) = led.log.enforce_retention(below).await {
            tracing::debug!(%error, "retention was not enforced");
        }
        if led.log.start_offset() != start_offset {
            self.start_moved(shard);
        }
    }

    fn start_moved(&self, shard: &Shard) {
        self.watches.fire(shard);
        if let Role::Leader(leader) = &mut *self.role.borrow_mut() {
            leader.post_start();
        }
    }

    /// Called when the log has become durable further, or has failed.
    pub(super) fn log_changed(self: &Rc<Self>, shard: &Rc<Shard>) {
        let Some(log) = &self.log else { return };
        let is_idle = match &mut *self.role.borrow_mut() {
            Role::Leader(leader) => {
                self.commit(shard, leader, log);
                (self.waiters.borrow_mut()).pass(shard, Goal::Synced, log.durable_offset());
                false
            }
            Role::Follower(follower) => {
                self.report_synced(shard, follower, log);
                false
            }
            _ => true,
        };
        if is_idle || log.failure().is_some() {
            self.assume_role(shard);
        }
    }

    /// Called a short while after the partition was listed as unsettled.
    pub fn review(self: &Rc<Self>, shard: &Rc<Shard>) {
        self.review_followers(shard);
        self.ask_leader(shard);
    }

    /// For the operator.
    fn name(&self) -> String {
        match self.log().map(Log::name) {
            Some(name) => format!("{}-{}", name.topic, name.partition),
            None => format!("{}-{}", self.id.topic, self.id.index),
        }
    }
}
