//! When a connection has waited long enough for its peer.

use std::task::Context;
use std::time::Duration;

use klamm_runtime::Instant;

use crate::shard::{Alarm, Shard};

/// While others wait for memory, a peer in the middle of a frame or a reply must move an eighth
/// of what its connection holds in this time.
const STALL_LIMIT: Duration = Duration::from_secs(2);
const STALL_SHARE: usize = 8;
const STALL_MIN_BYTES: usize = 16 * 1024;

pub struct Patience<'a> {
    shard: &'a Shard,
    /// The bytes received and sent, and when that count last changed.
    last_move: (u64, Instant),
    /// The same at the start of the present wait for the peer.
    wait_start: Option<(u64, Instant)>,
    /// Set again only when it rings, so a busy connection does not touch the wheel.
    idle_alarm: Option<(Alarm<'a>, Duration)>,
}

impl<'a> Patience<'a> {
    pub fn new(shard: &'a Shard) -> Self {
        let now = shard.core.now();
        let limit = shard
            .settings
            .connections_max_idle_ms
            .map(Duration::from_millis);
        Self {
            shard,
            last_move: (0, now),
            wait_start: None,
            idle_alarm: limit.map(|limit| (shard.timers.alarm(now + limit), limit)),
        }
    }

    /// Whether no byte has moved for `connections.max.idle.ms`.
    pub fn is_idle(&mut self, context: &Context<'_>, moved_bytes: u64) -> bool {
        let Some((alarm, limit)) = &mut self.idle_alarm else {
            return false;
        };
        if moved_bytes != self.last_move.0 {
            self.last_move = (moved_bytes, self.shard.core.now());
        }
        if alarm.has_rung(context) {
            *alarm = self.shard.timers.alarm(self.last_move.1 + *limit);
        } else {
            return false;
        }
        alarm.has_rung(context)
    }

    /// Whether a peer that is being waited for is too slow for the memory that it ties up.
    pub fn is_stalled(&mut self, moved_bytes: u64, held_bytes: usize) -> bool {
        let now = self.shard.core.now();
        let due_bytes = (held_bytes / STALL_SHARE).max(STALL_MIN_BYTES) as u64;
        self.wait_start
            .take_if(|(bytes, _)| moved_bytes - *bytes >= due_bytes);
        let (_, since) = *self.wait_start.get_or_insert((moved_bytes, now));
        self.shard.budget.is_contended() && now - since >= STALL_LIMIT
    }

    pub fn end_wait(&mut self) {
        self.wait_start = None;
    }
}
