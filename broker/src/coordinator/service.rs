//! A loaded machine, with its timers and the replies that wait for a commit.
//!
//! The machine's state is ahead of the high watermark, and any reply may tell of it. So each is held
//! until all that was written before it is committed. One that is given up on is replaced by an
//! error after which clients find the coordinator and ask again, as its records may still commit.

use std::collections::{BTreeMap, VecDeque};

use klamm_coordinator::machine::{Driver, Token, World};
use klamm_protocol::ErrorCode;
use klamm_storage::AppendError;

use super::Hosted;
use super::callers::{Caller, Recipient};
use super::deadlines::Deadlines;
use crate::shard::{Shard, Standing, Tenure};

/// The timers that expire in one turn of the host.
const TIMERS_PER_TURN: usize = 32;
/// What a reply waits for until its records have offsets.
const NOT_APPENDED: i64 = i64::MAX;

struct Held<M: Hosted> {
    end_offset: i64,
    deadline_ms: u64,
    recipient: Recipient<M>,
    reply: M::Reply,
}

pub struct Service<M: Hosted> {
    driver: Driver<M>,
    deadlines: Deadlines<M::Timer>,
    commit_timeout_ms: u64,
    last_token: u64,
    /// Commands that the machine has yet to answer. It keeps no more than one for each member.
    parked: BTreeMap<Token, Recipient<M>>,
    /// In order of offset and of deadline.
    held: VecDeque<Held<M>>,
    end_offset: i64,
    /// What the last reply that timed out was waiting for.
    overdue_offset: i64,
}

impl<M: Hosted> Service<M> {
    /// `driver` has replayed the log up to its `end_offset`.
    pub fn new(driver: Driver<M>, end_offset: i64, commit_timeout_ms: u64, now_ms: u64) -> Self {
        Self {
            driver,
            deadlines: Deadlines::new(now_ms),
            commit_timeout_ms,
            last_token: 0,
            parked: BTreeMap::new(),
            held: VecDeque::new(),
            end_offset,
            overdue_offset: 0,
        }
    }

    pub fn handle(&mut self, caller: Caller<M>, world: &World<'_>, standing: Standing) {
        let is_stuck = !standing.can_commit || standing.high_watermark < self.overdue_offset;
        if is_stuck && M::is_meant_to_write(&caller.command) {
            return caller.refuse(ErrorCode::CoordinatorNotAvailable);
        }
        self.last_token += 1;
        let token = Token(self.last_token);
        self.driver.handle(token, &caller.command, world);
        if let Some(caller) = self.collect(Some(caller), world, standing) {
            self.parked.insert(token, caller.park());
        }
    }

    /// Any step but a command's.
    pub fn step(
        &mut self,
        world: &World<'_>,
        standing: Standing,
        step: impl FnOnce(&mut Driver<M>),
    ) {
        step(&mut self.driver);
        self.collect(None, world, standing);
    }

    pub fn expire_timers(&mut self, world: &World<'_>, standing: Standing) {
        for _ in 0..TIMERS_PER_TURN {
            let Some(timer) = self.deadlines.pop_due(world.now_ms) else {
                return;
            };
            self.step(world, standing, |driver| driver.expire(timer, world));
        }
    }

    /// Takes a step's timers and replies. Gives the latest caller back if it was not answered.
    fn collect(
        &mut self,
        mut latest: Option<Caller<M>>,
        world: &World<'_>,
        standing: Standing,
    ) -> Option<Caller<M>> {
        for (timer, deadline_ms) in self.driver.timer_changes() {
            self.deadlines.change(timer, deadline_ms);
        }
        let end_offset = match self.driver.has_batches() {
            true => NOT_APPENDED,
            false => self.end_offset,
        };
        for (token, reply) in self.driver.replies() {
            let recipient = (latest.take_if(|_| token.0 == self.last_token))
                .map(Recipient::Waiting)
                .or_else(|| self.parked.remove(&token))
                .expect("a machine answers each command once");
            if end_offset <= standing.high_watermark {
                recipient.answer(reply);
            } else {
                self.held.push_back(Held {
                    end_offset,
                    deadline_ms: world.now_ms + self.commit_timeout_ms,
                    recipient,
                    reply,
                });
            }
        }
        latest
    }

    pub fn has_records(&self) -> bool {
        self.driver.has_batches()
    }

    /// After an error the machine is ahead of the log for good, and the service must end.
    pub fn append(
        &mut self,
        shard: &Shard,
        tenure: &Tenure,
        now_ms: i64,
    ) -> Result<(), AppendError> {
        for batch in self.driver.batches() {
            self.end_offset = tenure.append(shard, batch, now_ms)?;
        }
        let newest = self.held.iter_mut().rev();
        for held in newest.take_while(|it| it.end_offset == NOT_APPENDED) {
            held.end_offset = self.end_offset;
        }
        Ok(())
    }

    /// Sends the replies that are committed, and gives up on those that have waited too long.
    /// All records have been appended.
    pub fn release(&mut self, high_watermark: i64, now_ms: u64) {
        while (self.held.front())
            .is_some_and(|it| it.end_offset <= high_watermark || it.deadline_ms <= now_ms)
            && let Some(held) = self.held.pop_front()
        {
            if held.end_offset <= high_watermark {
                held.recipient.answer(held.reply);
            } else {
                self.overdue_offset = held.end_offset;
                held.recipient.refuse(ErrorCode::CoordinatorNotAvailable);
            }
        }
    }

    /// When time alone next gives the host work.
    pub fn next_deadline_ms(&self, runs_timers: bool) -> Option<u64> {
        let timer = self.deadlines.next_ms().filter(|_| runs_timers);
        let reply = self.held.front().map(|it| it.deadline_ms);
        timer.into_iter().chain(reply).min()
    }
}

impl<M: Hosted> Drop for Service<M> {
    fn drop(&mut self) {
        for held in self.held.drain(..) {
            held.recipient.refuse(ErrorCode::NotCoordinator);
        }
    }
}
