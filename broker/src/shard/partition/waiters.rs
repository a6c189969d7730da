//! The appends to one partition that have not been answered yet, in order of their offsets.

use std::collections::VecDeque;
use std::time::Duration;

use klamm_protocol::ErrorCode;
use klamm_runtime::Instant;

use crate::shard::{Shard, Ticket};

/// What an append waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Goal {
    /// The high watermark.
    Committed,
    /// The leader's own disk.
    Synced,
}

pub struct Waiter {
    pub end_offset: i64,
    pub ticket: Ticket,
    pub position: usize,
    pub timeout_ms: i32,
    /// Set by the first review that sees it, so that an append reads no clock.
    pub deadline: Option<Instant>,
}

/// By [`Goal`].
#[derive(Default)]
pub struct Waiters([VecDeque<Waiter>; 2]);

impl Waiters {
    pub fn add(&mut self, goal: Goal, waiter: Waiter) {
        let queue = &mut self.0[goal as usize];
        if queue
            .back()
            .is_none_or(|it| it.end_offset <= waiter.end_offset)
        {
            return queue.push_back(waiter);
        }
        // A duplicate waits for its original's offset.
        let at = queue.partition_point(|it| it.end_offset <= waiter.end_offset);
        queue.insert(at, waiter);
    }

    pub fn awaits_commit(&self) -> bool {
        !self.0[Goal::Committed as usize].is_empty()
    }

    /// Acknowledges those that end at or below `offset`.
    pub fn pass(&mut self, shard: &Shard, goal: Goal, offset: i64) {
        let queue = &mut self.0[goal as usize];
        while let Some(waiter) = queue.front().filter(|it| it.end_offset <= offset) {
            shard.finish_append(waiter, None);
            queue.pop_front();
        }
    }

    pub fn fail(&mut self, shard: &Shard, goal: Goal, error: ErrorCode) {
        for waiter in std::mem::take(&mut self.0[goal as usize]) {
            shard.finish_append(&waiter, Some(error));
        }
    }

    /// Times out those that have waited too long for followers. One that waits for the leader's own
    /// disk stays, since its request's memory is what bounds the records ahead of that disk.
    pub fn expire(&mut self, shard: &Shard, now: Instant, durable_offset: i64) {
        self.0[Goal::Committed as usize].retain_mut(|waiter| {
            let timeout = Duration::from_millis(waiter.timeout_ms.max(0) as u64);
            let deadline = *waiter.deadline.get_or_insert(now + timeout);
            let has_expired = deadline <= now && waiter.end_offset <= durable_offset;
            if has_expired {
                shard.finish_append(waiter, Some(ErrorCode::RequestTimedOut));
            }
            !has_expired
        });
    }
}
