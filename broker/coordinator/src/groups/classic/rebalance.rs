//! The phases of a rebalance, and what happens when the time for one is up.

use std::mem;
use std::sync::Arc;

use klamm_protocol::ErrorCode;

use super::{ClassicGroup, State, sync_refusal, write};
use crate::groups::{Reply, Settings, Turn};

/// Keeps members with a tiny rebalance timeout from making the timer spin.
const MIN_RETRY_MS: i32 = 1_000;

impl ClassicGroup {
    /// For a new member. The first rebalance waits until none has come for the initial delay.
    pub(super) fn gather(&mut self, settings: &Settings, turn: &mut Turn<'_>) {
        let delay_ms = settings.initial_rebalance_delay_ms;
        if self.state == State::Empty {
            let last_deadline_ms = turn.after(self.members.rebalance_timeout_ms().max(delay_ms));
            self.state = State::Gathering { last_deadline_ms };
        }
        if let State::Gathering { last_deadline_ms } = self.state {
            turn.set_timer(self.timer(None), turn.after(delay_ms).min(last_deadline_ms));
        }
    }

    /// A member has joined or gone.
    pub(super) fn proceed(&mut self, turn: &mut Turn<'_>) {
        match self.state {
            State::Syncing | State::Stable => self.rebalance(turn),
            State::Joining if self.members.have_all_joined() => self.end_joining(turn),
            State::Empty | State::Gathering { .. } | State::Joining => {}
        }
    }

    /// Has every member of a group that is syncing or stable join again.
    pub fn rebalance(&mut self, turn: &mut Turn<'_>) {
        self.refuse_syncs(ErrorCode::RebalanceInProgress, turn);
        self.state = State::Joining;
        let timeout_ms = self.members.rebalance_timeout_ms();
        turn.set_timer(self.timer(None), turn.after(timeout_ms));
        self.proceed(turn);
    }

    pub(super) fn refuse_syncs(&mut self, error: ErrorCode, turn: &mut Turn<'_>) {
        for id in self.members.ids_where(|it| it.progress.sync.is_some()) {
            if let Some(token) = self.members.advance(&id, |progress| progress.sync.take()) {
                turn.reply(token, sync_refusal(error));
                self.renew_session_of(&id, turn);
            }
        }
    }

    pub(super) fn end_phase(&mut self, turn: &mut Turn<'_>) {
        match self.state {
            State::Gathering { .. } | State::Joining => self.end_joining(turn),
            State::Syncing | State::Stable => {
                let late = self.members.ids_where(|member| member.progress.owes_sync);
                for id in &late {
                    self.expel(id, ErrorCode::UnknownMemberId, turn);
                }
                if !late.is_empty() {
                    self.rebalance(turn);
                }
            }
            State::Empty => {}
        }
    }

    /// Makes the next generation of those who joined, and of the static members.
    fn end_joining(&mut self, turn: &mut Turn<'_>) {
        let late =
            (self.members).ids_where(|it| it.progress.join.is_none() && it.instance_id.is_none());
        for id in late {
            self.expel(&id, ErrorCode::UnknownMemberId, turn);
        }
        let earlier_leader = self.leader.as_deref().and_then(|id| self.members.get(id));
        let mut candidates = earlier_leader.into_iter().chain(self.members.iter());
        let leader = candidates.find(|member| member.progress.join.is_some());
        let leader = leader.map(|member| Arc::clone(&member.id));
        drop(candidates);
        if leader.is_none() && !self.members.is_empty() {
            // Only static members are left. They come back, or their sessions end.
            self.state = State::Joining;
            let timeout_ms = self.members.rebalance_timeout_ms().max(MIN_RETRY_MS);
            return turn.set_timer(self.timer(None), turn.after(timeout_ms));
        }
        self.leader = leader;
        self.generation = self.generation.checked_add(1).unwrap_or(1);
        self.protocol = self.members.choose_protocol(self.protocol.as_deref());
        if self.members.is_empty() {
            turn.cancel_timer(self.timer(None));
            write(
                &self.id,
                &self.value(turn.world.wall_clock_ms),
                usize::MAX,
                turn,
            );
        } else {
            self.announce_generation(turn);
        }
    }

    fn announce_generation(&mut self, turn: &mut Turn<'_>) {
        self.state = State::Syncing;
        for id in self.members.ids_where(|_| true) {
            let earlier = self.members.advance(&id, |progress| {
                let earlier = mem::take(progress);
                progress.owes_sync = true;
                earlier
            });
            if let Some(waiter) = earlier.join {
                turn.reply(waiter.token, Reply::Join(self.generation_for(&id)));
            }
            self.renew_session_of(&id, turn);
        }
        let timeout_ms = self.members.rebalance_timeout_ms();
        turn.set_timer(self.timer(None), turn.after(timeout_ms));
    }
}
