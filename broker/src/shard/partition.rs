//! This node's replica of one partition: its log, its leadership, and what waits on it.
//!
//! The high watermark is the one line for acknowledging and for showing records. With a single
//! replica it follows the log's durable offset.

use std::cell::{Cell, RefCell};
use std::cmp::Ordering;
use std::collections::VecDeque;

use klamm_protocol::ErrorCode;
use klamm_settings::TopicSettings;
use klamm_storage::Log;

use super::Shard;
use super::appends::Waiter;
use super::watches::WatchList;

/// In a request, asks for no check of the leader epoch.
pub const NO_EPOCH: i32 = -1;

pub struct Partition {
    /// `None` if it could not be created.
    log: Option<Log>,
    /// `None` unless this node leads.
    leader_epoch: Cell<Option<i32>>,
    under_min_isr: Cell<bool>,
    only_compacted: Cell<bool>,
    high_watermark: Cell<i64>,
    /// Appends above the high watermark, oldest first.
    pub(super) waiters: RefCell<VecDeque<Waiter>>,
    pub watches: WatchList,
}

/// A partition that was found to be led here and online.
#[derive(Clone, Copy)]
pub struct Led<'a> {
    pub log: &'a Log,
    pub epoch: i32,
    pub high_watermark: i64,
}

impl Partition {
    pub(super) fn new(log: Option<Log>) -> Self {
        Self {
            high_watermark: Cell::new(log.as_ref().map_or(0, Log::durable_offset)),
            log,
            leader_epoch: Cell::new(None),
            under_min_isr: Cell::new(false),
            only_compacted: Cell::new(false),
            waiters: RefCell::default(),
            watches: WatchList::default(),
        }
    }

    pub(super) fn log(&self) -> Option<&Log> {
        self.log.as_ref()
    }

    /// Checks a request's view of the leadership against this node's.
    pub fn led(&self, current_leader_epoch: i32) -> Result<Led<'_>, ErrorCode> {
        let log = self.log.as_ref().filter(|log| log.failure().is_none());
        let log = log.ok_or(ErrorCode::KafkaStorageError)?;
        let epoch = self
            .leader_epoch
            .get()
            .ok_or(ErrorCode::NotLeaderOrFollower)?;
        match current_leader_epoch.cmp(&epoch) {
            Ordering::Less if current_leader_epoch != NO_EPOCH => Err(ErrorCode::FencedLeaderEpoch),
            Ordering::Greater => Err(ErrorCode::UnknownLeaderEpoch),
            _ => Ok(Led {
                log,
                epoch,
                high_watermark: self.high_watermark.get(),
            }),
        }
    }

    pub(super) fn is_under_min_isr(&self) -> bool {
        self.under_min_isr.get()
    }

    /// Moves the log's start for DeleteRecords, and gives the new start once that is durable.
    pub async fn delete_before(
        &self,
        shard: &Shard,
        offset: Option<i64>,
    ) -> Result<i64, ErrorCode> {
        let led = self.led(NO_EPOCH)?;
        if self.only_compacted.get() {
            return Err(ErrorCode::PolicyViolation);
        }
        let offset = offset.unwrap_or(led.high_watermark);
        if !(0..=led.high_watermark).contains(&offset) {
            return Err(ErrorCode::OffsetOutOfRange);
        }
        let advanced = led.log.advance_start(offset).await;
        self.watches.fire(shard);
        advanced.map_err(|error| super::error_code(&error))?;
        Ok(led.log.start_offset())
    }

    pub(super) async fn enforce_retention(&self, shard: &Shard) {
        let Ok(led) = self.led(NO_EPOCH) else { return };
        let start_offset = led.log.start_offset();
        if let Err(error) = led.log.enforce_retention(led.high_watermark).await {
            tracing::debug!(%error, "retention was not enforced");
        }
        if led.log.start_offset() != start_offset {
            self.watches.fire(shard);
        }
    }

    pub(super) fn apply(
        &self,
        shard: &Shard,
        metadata: &klamm_controller::Partition,
        settings: &TopicSettings,
    ) {
        let epoch = (metadata.leader == shard.settings.node_id).then_some(metadata.leader_epoch);
        if epoch != self.leader_epoch.get() {
            self.resign(shard);
            self.leader_epoch.set(epoch);
        }
        if let Some(log) = &self.log {
            log.configure(super::topics::log_config(settings, &shard.settings));
            epoch.inspect(|&epoch| log.begin_epoch(epoch));
        }
        let min_isr = settings.min_insync_replicas.min(metadata.replicas.len());
        self.under_min_isr.set(metadata.isr.len() < min_isr);
        let policy = settings.cleanup_policy;
        self.only_compacted.set(policy.compact && !policy.delete);
    }

    /// Ends this leadership. An append is acknowledged only under the one that made it.
    pub(super) fn resign(&self, shard: &Shard) {
        self.leader_epoch.set(None);
        self.fail_waiters(shard, ErrorCode::NotLeaderOrFollower);
        self.watches.fire(shard);
    }

    /// Called when the log has become durable further, or has failed.
    pub(super) fn log_changed(&self, shard: &Shard) {
        let Some(log) = &self.log else { return };
        let high_watermark = log.durable_offset();
        self.high_watermark.set(high_watermark);
        // Fetches hear first, so that none that follows an acknowledgement can miss its records.
        self.watches.fire(shard);
        let mut waiters = self.waiters.borrow_mut();
        while let Some(waiter) = waiters.front().filter(|it| it.end_offset <= high_watermark) {
            shard.finish_append(waiter, None);
            waiters.pop_front();
        }
        drop(waiters);
        if log.failure().is_some() {
            self.fail_waiters(shard, ErrorCode::KafkaStorageError);
        }
    }

    fn fail_waiters(&self, shard: &Shard, error: ErrorCode) {
        for waiter in self.waiters.take() {
            shard.finish_append(&waiter, Some(error));
        }
    }
}
