//! A partition while it follows: asking for a stream, appending what comes, and reporting its
//! progress.
//!
//! Nothing that the leader says of its high watermark counts until it has found this log to be a
//! prefix of its own.

use std::rc::Rc;
use std::time::Duration;

use klamm_protocol::batch::{Header, split};
use klamm_runtime::Instant;
use klamm_storage::{AppendError, Log};

use super::cuts::Cut;
use super::role::Role;
use super::{Assignment, Partition};
use crate::replication::Upstream;
use crate::replication::history::cut_offset;
use crate::replication::wire::{Follow, Standing, ToFollower, ToLeader};
use crate::shard::Shard;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// For the link, for the log to be wholly durable, or for its damage to be reported.
    Waiting,
    Resting {
        until: Instant,
    },
    Asked,
    Streaming,
}

pub struct Follower {
    pub epoch: i32,
    upstream: Rc<Upstream>,
    stream: u64,
    phase: Phase,
    /// Whether the stream was asked for with a damaged log.
    is_damaged: bool,
    /// The leader's start, where that lies inside the batch that an empty log awaits.
    pub wanted_offset: i64,
    leader_high_watermark: i64,
    leader_start_offset: i64,
    told_start_offset: i64,
    is_moving_start: bool,
    /// What this stream holds of the link's window, and the log's count when it last gave some back.
    unsynced_bytes: u64,
    durable_bytes: u64,
}

impl Follower {
    pub fn is_streaming(&self) -> bool {
        self.phase == Phase::Streaming
    }

    /// `leader` is who leads now. The old one may be cut off from the controller, and not know.
    pub fn leave(self, leader: Option<i32>) {
        let is_deposed = leader.is_some_and(|it| it != self.upstream.leader());
        self.upstream.credit(self.unsynced_bytes);
        self.upstream.leave(self.stream, is_deposed);
    }
}

impl Partition {
    pub(super) fn with_follower<T>(&self, work: impl FnOnce(&mut Follower) -> T) -> Option<T> {
        match &mut *self.role.borrow_mut() {
            Role::Follower(follower) => Some(work(follower)),
            _ => None,
        }
    }

    pub(super) fn follow(self: &Rc<Self>, shard: &Rc<Shard>, log: &Log, assignment: &Assignment) {
        let (epoch, is_damaged) = (assignment.leader_epoch, log.failure().is_some());
        if self.with_follower(|it| (it.epoch, it.is_damaged)) != Some((epoch, is_damaged)) {
            self.open(shard, log, assignment.leader, epoch);
            self.ask_leader(shard);
        }
    }

    /// Takes a new stream, so that whatever is still on its way for the old one is dropped.
    pub(super) fn open(self: &Rc<Self>, shard: &Rc<Shard>, log: &Log, leader: i32, epoch: i32) {
        let (upstream, stream) = Upstream::join(shard, leader, log.name(), self);
        let follower = Follower {
            epoch,
            upstream,
            stream,
            phase: Phase::Waiting,
            is_damaged: log.failure().is_some(),
            wanted_offset: 0,
            leader_high_watermark: 0,
            leader_start_offset: 0,
            told_start_offset: 0,
            is_moving_start: false,
            unsynced_bytes: 0,
            durable_bytes: 0,
        };
        self.change_role(shard, Role::Follower(follower));
    }

    pub fn follow_afresh(self: &Rc<Self>, shard: &Rc<Shard>) {
        self.change_role(shard, Role::Idle);
        self.assume_role(shard);
    }

    /// Gives up the stream, and asks again after `replica.fetch.backoff.ms`.
    pub(super) fn rest(self: &Rc<Self>, shard: &Rc<Shard>, log: &Log) {
        if let Some((leader, epoch)) = self.with_follower(|it| (it.upstream.leader(), it.epoch)) {
            self.open(shard, log, leader, epoch);
            let until =
                shard.core.now() + Duration::from_millis(shard.settings.replica_fetch_backoff_ms);
            self.with_follower(|it| it.phase = Phase::Resting { until });
            shard.replication.unsettled.add(self);
        }
    }

    pub fn ask_leader(self: &Rc<Self>, shard: &Shard) {
        self.with_follower(|follower| {
            if let Phase::Resting { until } = follower.phase {
                if shard.core.now() < until {
                    return shard.replication.unsettled.add(self);
                }
                follower.phase = Phase::Waiting;
            }
            self.log
                .iter()
                .for_each(|log| self.ask_if_ready(follower, log));
        });
    }

    fn ask_if_ready(&self, follower: &mut Follower, log: &Log) {
        let (start_offset, end_offset) = (log.start_offset(), log.end_offset());
        let is_ready = match follower.is_damaged {
            true => self.is_failure_reported.get(),
            false => log.durable_offset() == end_offset && log.failure().is_none(),
        };
        if follower.phase != Phase::Waiting || !follower.upstream.is_up() || !is_ready {
            return;
        }
        follower.phase = Phase::Asked;
        follower.told_start_offset = start_offset;
        follower.durable_bytes = log.durable_bytes();
        follower.upstream.say(ToLeader::Follow(Follow {
            stream: follower.stream,
            partition: self.id,
            leader_epoch: follower.epoch,
            standing: Standing {
                start_offset,
                end_offset,
                wanted_offset: end_offset.max(follower.wanted_offset),
                purged_offset: log.purged_offset(),
                last_epoch: log.last_epoch().filter(|_| start_offset < end_offset),
                is_damaged: follower.is_damaged || log.is_repaired(),
            },
        }));
    }

    pub fn link_lost(&self, shard: &Shard) {
        self.with_follower(|follower| {
            if matches!(follower.phase, Phase::Asked | Phase::Streaming) {
                follower.phase = Phase::Waiting;
            }
            follower.unsynced_bytes = 0;
        });
        self.watches.fire(shard);
    }

    /// `batches` are those that follow [`ToFollower::Records`].
    pub fn hear_leader(
        self: &Rc<Self>,
        shard: &Rc<Shard>,
        message: ToFollower,
        batches: &[u8],
        now_ms: i64,
    ) {
        let state = self.with_follower(|follower| {
            follower.unsynced_bytes += batches.len() as u64;
            (follower.phase, follower.epoch, follower.is_damaged)
        });
        let (Some(log), Some((phase @ (Phase::Asked | Phase::Streaming), epoch, is_damaged))) =
            (&self.log, state)
        else {
            return;
        };
        match message {
            // A deposed leader's file may be cut and filled again while a range of it is being sent.
            _ if split(batches).any(|(header, _)| header.leader_epoch > epoch) => {
                self.rest(shard, log)
            }
            ToFollower::Records { high_watermark, .. } if phase == Phase::Streaming => {
                match log.append_replicated(batches, now_ms) {
                    Ok(()) => self.note_marks(shard, log, high_watermark, 0),
                    Err(error) => self.not_appended(shard, log, batches, error),
                }
            }
            ToFollower::Marks {
                high_watermark,
                start_offset,
                replicated_offset,
                ..
            } if !is_damaged => {
                self.replicated_offset.set(replicated_offset);
                self.note_marks(shard, log, high_watermark, start_offset);
            }
            ToFollower::Diverged {
                epoch, end_offset, ..
            } if !is_damaged => match cut_offset(log, epoch, end_offset) {
                offset if offset < log.end_offset() => self.cut(shard, log, Cut::At(offset)),
                _ => self.rest(shard, log),
            },
            ToFollower::StartOver {
                end_offset, origin, ..
            } => {
                // An election counts damaged logs too, so the leader is this short only by choice.
                if end_offset < self.high_watermark.get() {
                    tracing::warn!(
                        "{} gives up offsets {end_offset} to {}, after an unclean election",
                        self.name(),
                        self.high_watermark.get() - 1
                    );
                }
                self.cut(
                    shard,
                    log,
                    Cut::All {
                        wanted_offset: origin.start_offset,
                        origin: *origin,
                    },
                );
            }
            _ => self.rest(shard, log),
        }
    }

    fn not_appended(
        self: &Rc<Self>,
        shard: &Rc<Shard>,
        log: &Log,
        batches: &[u8],
        error: AppendError,
    ) {
        let wanted_offset = log.end_offset();
        let around = |first: &Header| {
            (0..wanted_offset).contains(&first.base_offset) && first.last_offset() >= wanted_offset
        };
        if let Some(first) = Header::parse(batches).filter(around)
            && log.start_offset() == wanted_offset
        {
            let mut origin = log.origin();
            (origin.start_offset, origin.epoch_before) = (first.base_offset, None);
            return self.cut(
                shard,
                log,
                Cut::All {
                    origin,
                    wanted_offset,
                },
            );
        }
        // The store has logged a failure of its own.
        if !matches!(error, AppendError::Storage(_)) {
            tracing::warn!("{} asks its leader again: {error}", self.name());
        }
        self.rest(shard, log);
    }

    fn note_marks(
        self: &Rc<Self>,
        shard: &Rc<Shard>,
        log: &Log,
        high_watermark: i64,
        start_offset: i64,
    ) {
        self.with_follower(|follower| {
            follower.phase = Phase::Streaming;
            follower.leader_high_watermark = high_watermark;
            follower.leader_start_offset = follower.leader_start_offset.max(start_offset);
            self.catch_up(shard, follower, log);
        });
    }

    /// Tells the leader how far the log is durable.
    pub(super) fn report_synced(
        self: &Rc<Self>,
        shard: &Rc<Shard>,
        follower: &mut Follower,
        log: &Log,
    ) {
        if !follower.is_streaming() {
            return self.ask_if_ready(follower, log);
        }
        let synced_bytes = log.durable_bytes() - follower.durable_bytes;
        if synced_bytes > 0 {
            follower.durable_bytes += synced_bytes;
            follower.unsynced_bytes -= synced_bytes;
            follower.upstream.credit(synced_bytes);
            let (stream, offset) = (follower.stream, log.durable_offset());
            follower.upstream.say(ToLeader::Synced { stream, offset });
            self.catch_up(shard, follower, log);
        }
    }

    /// Follows the leader's high watermark and start, as far as this log is durable.
    fn catch_up(self: &Rc<Self>, shard: &Rc<Shard>, follower: &mut Follower, log: &Log) {
        let high_watermark = follower.leader_high_watermark.min(log.durable_offset());
        if high_watermark > self.high_watermark.get() {
            self.high_watermark.set(high_watermark);
            log.note_high_watermark(high_watermark);
            self.watches.fire(shard);
        }
        let (stream, offset) = (follower.stream, log.start_offset());
        if std::mem::replace(&mut follower.told_start_offset, offset) != offset {
            follower.upstream.say(ToLeader::Started { stream, offset });
        }
        let offset = follower.leader_start_offset;
        if offset <= follower.told_start_offset
            || offset > high_watermark
            || follower.is_moving_start
        {
            return;
        }
        follower.is_moving_start = true;
        let (partition, shard, log) = (Rc::clone(self), Rc::clone(shard), log.clone());
        shard.core.clone().spawn(async move {
            let _turn = partition.maintenance.take().await;
            if partition.with_follower(|it| it.stream) != Some(stream) {
                return;
            }
            let has_moved = log.advance_start(offset).await.is_ok();
            partition.start_moved(&shard);
            partition.with_follower(|follower| {
                follower.is_moving_start = false;
                if has_moved && follower.is_streaming() {
                    partition.catch_up(&shard, follower, &log);
                }
            });
        });
    }
}
