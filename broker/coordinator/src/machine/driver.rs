//! A machine as its host sees it: steps in; batches, replies and timer changes out.

use bytes::Bytes;
use klamm_protocol::batch::{self, BatchError};
use klamm_protocol::codec::Decompressor;

use super::turn::Effects;
use super::{Machine, Token, Turn, Unreadable, World};

pub struct Driver<M: Machine> {
    machine: M,
    effects: Effects<M>,
    has_skipped: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LoadError {
    #[error("the batch at offset {0} is unreadable: {1}")]
    Batch(i64, BatchError),
    #[error("the record at offset {0} is unreadable: {1}")]
    Record(i64, Unreadable),
}

impl<M: Machine> Driver<M> {
    pub fn new(machine: M) -> Self {
        Self {
            machine,
            effects: Effects {
                records: Default::default(),
                replies: Vec::new(),
                timers: Vec::new(),
            },
            has_skipped: false,
        }
    }

    pub fn machine(&self) -> &M {
        &self.machine
    }

    /// Replays the whole batches that `bytes` starts with, whose checksums the caller vouches for.
    /// Gives the offset after the last of them.
    pub fn load(
        &mut self,
        bytes: &[u8],
        decompressor: &mut Decompressor,
    ) -> Result<Option<i64>, LoadError> {
        let mut next_offset = None;
        for (header, batch) in batch::split(bytes) {
            next_offset = Some(header.last_offset() + 1);
            if header.is_control() {
                continue;
            }
            let unreadable = |error| LoadError::Batch(header.base_offset, error);
            for record in batch::records(batch, decompressor).map_err(unreadable)? {
                self.load_record(&record.map_err(unreadable)?)?;
            }
        }
        Ok(next_offset)
    }

    fn load_record(&mut self, record: &batch::Record<'_>) -> Result<(), LoadError> {
        let key = record.key.unwrap_or_default();
        match self.machine.replay(key, record.value) {
            Ok(()) => {}
            Err(Unreadable::UnknownType(_)) if self.has_skipped => {}
            Err(why @ Unreadable::UnknownType(_)) => {
                self.has_skipped = true;
                tracing::warn!(
                    "a coordinator skips the record at offset {}, and any more that it does not \
                     know: {why}",
                    record.offset
                );
            }
            Err(why) => return Err(LoadError::Record(record.offset, why)),
        }
        Ok(())
    }

    pub fn start(&mut self, world: &World<'_>) {
        self.step(world, M::start);
    }

    pub fn handle(&mut self, token: Token, command: &M::Command, world: &World<'_>) {
        self.step(world, |machine, turn| machine.handle(token, command, turn));
    }

    /// The timer's deadline has come. The host has applied every timer change before this.
    pub fn expire(&mut self, timer: M::Timer, world: &World<'_>) {
        self.step(world, |machine, turn| machine.expire(timer, turn));
    }

    pub fn topics_changed(&mut self, names: &[&str], world: &World<'_>) {
        self.step(world, |machine, turn| machine.topics_changed(names, turn));
    }

    /// A step of a kind that only this machine has.
    pub fn step(&mut self, world: &World<'_>, step: impl FnOnce(&mut M, &mut Turn<'_, M>)) {
        let effects = &mut self.effects;
        let mut turn = Turn { world, effects };
        step(&mut self.machine, &mut turn);
        turn.cut(&mut self.machine);
    }

    pub fn has_batches(&self) -> bool {
        !self.effects.records.is_empty()
    }

    /// What the steps so far wrote, as sealed batches with base offset 0. Small steps share one.
    pub fn batches(&mut self) -> impl Iterator<Item = Bytes> {
        self.effects.records.batches()
    }

    pub fn replies(&mut self) -> impl Iterator<Item = (Token, M::Reply)> {
        self.effects.replies.drain(..)
    }

    /// In order, each timer with its new deadline, or with none to cancel it.
    pub fn timer_changes(&mut self) -> impl Iterator<Item = (M::Timer, Option<u64>)> {
        self.effects.timers.drain(..)
    }
}
