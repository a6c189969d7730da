//! What a machine sees during one step, and what it can ask of its host.

use uuid::Uuid;

use super::records::Records;
use super::{Machine, Token};
use crate::Catalog;

/// All that a step may know of the outside.
pub struct World<'a> {
    /// Never goes back. Deadlines are on this clock.
    pub now_ms: u64,
    /// Since 1970, for what is stored.
    pub wall_clock_ms: i64,
    pub catalog: &'a dyn Catalog,
    pub random: &'a dyn Fn() -> u64,
}

pub(super) struct Effects<M: Machine> {
    pub records: Records,
    pub replies: Vec<(Token, M::Reply)>,
    pub timers: Vec<(M::Timer, Option<u64>)>,
}

pub struct Turn<'a, M: Machine> {
    pub world: &'a World<'a>,
    pub(super) effects: &'a mut Effects<M>,
}

impl<M: Machine> Turn<'_, M> {
    /// Adds a record, whose key and value the two functions append to a buffer. It is replayed at
    /// the end of the turn, or by [`Self::replay`].
    pub fn write(&mut self, key: impl FnOnce(&mut Vec<u8>), value: impl FnOnce(&mut Vec<u8>)) {
        self.effects.records.push(key, Some(value));
    }

    pub fn write_tombstone(&mut self, key: impl FnOnce(&mut Vec<u8>)) {
        self.effects.records.push(key, None::<fn(&mut Vec<u8>)>);
    }

    /// Replays what has been written so far, so that the rest of the turn sees it.
    pub fn replay(&mut self, machine: &mut M) {
        while let Some((key, value)) = self.effects.records.next_to_replay() {
            (machine.replay(key, value)).expect("a machine reads the records that it writes");
        }
    }

    /// Replays, and lets a batch end here. All else that a turn writes survives a crash together or
    /// not at all, so a turn that may write without bound calls this wherever its state is whole.
    pub fn cut(&mut self, machine: &mut M) {
        self.replay(machine);
        self.effects.records.cut(self.world.wall_clock_ms);
    }

    pub fn reply(&mut self, token: Token, reply: M::Reply) {
        self.effects.replies.push((token, reply));
    }

    /// Replaces the timer's deadline, if it has one.
    pub fn set_timer(&mut self, timer: M::Timer, deadline_ms: u64) {
        self.effects.timers.push((timer, Some(deadline_ms)));
    }

    pub fn cancel_timer(&mut self, timer: M::Timer) {
        self.effects.timers.push((timer, None));
    }

    /// The deadline that is `delay_ms` from now. A negative delay is none.
    pub fn after(&self, delay_ms: impl Into<i64>) -> u64 {
        (self.world.now_ms).saturating_add_signed(delay_ms.into().max(0))
    }

    pub fn random_uuid(&self) -> Uuid {
        let random = self.world.random;
        let bytes = Uuid::from_u64_pair(random(), random()).into_bytes();
        uuid::Builder::from_random_bytes(bytes).into_uuid()
    }
}
