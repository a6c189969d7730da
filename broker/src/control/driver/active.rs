//! What the driver does on the active controller: it takes calls, decides them as the disk has
//! room, and watches the brokers. Calls that arrive during one write share the next.

use std::collections::VecDeque;
use std::mem;

use kafka_protocol::ResponseError;
use klamm_controller::format::BLOCK_BYTES;
use klamm_controller::format::peer::{Answer, Call, Message};
use klamm_controller::{Action, Command, Link, Liveness, Outcome, Proposal, Refusal, Route};

use super::Driver;

/// What a write takes beyond its entries: its padding, and the write that records their commit.
const WRITE_OVERHEAD_BYTES: u64 = 3 * BLOCK_BYTES as u64;
const ENTRY_OVERHEAD_BYTES: u64 = 64;
/// With this many calls waiting for the disk, more are refused.
const MAX_QUEUED_CALLS: usize = 4096;
/// What liveness knows this node's own broker by. Accepted connections count from 1.
const OWN_CONNECTION: u64 = 0;

/// Where a call came from, and its id there. Liveness, which wants no answers, is `None`.
pub type Caller = Option<(Route, u64)>;

#[derive(Default)]
pub struct Active {
    /// With the term that it is for.
    liveness: Option<(u64, Liveness)>,
    queue: VecDeque<(Call, Caller)>,
    /// The entries proposed since the last write.
    pub unwritten_bytes: u64,
    /// The disk had no space for the first call in the queue.
    pub is_short_of_space: bool,
}

impl Active {
    pub fn liveness(&mut self) -> Option<&mut Liveness> {
        self.liveness.as_mut().map(|(_, liveness)| liveness)
    }
}

impl Driver {
    /// Sets up for a leadership that has begun, and turns calls away once it has ended.
    pub(super) fn follow_leadership(&mut self) {
        let (term, now_ms) = (self.member.controller.active_term(), self.now_ms());
        if term == self.active.liveness.as_ref().map(|(term, _)| *term) {
            return;
        }
        self.active.liveness = term.map(|term| {
            let mut liveness =
                Liveness::new(&self.settings, self.member.controller.image(), now_ms);
            if let Some((node, heard_ms)) = self.member.take_predecessor() {
                liveness.handle_predecessor(node, heard_ms, now_ms);
            }
            (term, liveness)
        });
        if term.is_none() {
            for (_, caller) in mem::take(&mut self.active.queue) {
                self.answer(caller, None);
            }
        }
    }

    pub(super) fn take_call(&mut self, call: Call, caller: Caller) {
        self.follow_leadership();
        let now_ms = self.now_ms();
        let Some(liveness) = self.active.liveness() else {
            return self.answer(caller, None);
        };
        match &call {
            Call::Describe => {
                let status = self.member.status(now_ms);
                return self.answer(caller, status.map(Answer::Status));
            }
            Call::Command(Command::Heartbeat(heartbeat)) => {
                let connection = match caller {
                    Some((Route::Through(Link::Accepted(number)), _)) => number,
                    _ => OWN_CONNECTION,
                };
                liveness.handle_heartbeat(heartbeat, connection, now_ms);
                // One that changes nothing does not wait for the disk.
                if let Some(proposal) = self.decide(&call).ok().filter(|it| it.bytes() == 0) {
                    return self.member.controller.propose(proposal, caller);
                }
            }
            _ => {}
        }
        if self.active.queue.len() >= MAX_QUEUED_CALLS {
            let message = "The active controller has too many changes waiting.";
            let outcome = Err(Refusal::new(ResponseError::RequestTimedOut, message));
            return self.answer(caller, Some(Answer::Reply { offset: 0, outcome }));
        }
        self.active.queue.push_back((call, caller));
    }

    pub(super) fn watch_brokers(&mut self) {
        let now_ms = self.now_ms();
        while let Some(action) = self.active.liveness().and_then(|it| it.poll(now_ms)) {
            match (action, &self.network) {
                (Action::Submit(command), _) => self.take_call(Call::Command(command), None),
                (Action::Probe(probe), Some(network)) => network.probe(probe),
                (Action::Probe(_), None) => {}
            }
        }
    }

    /// Space is reserved before a change is proposed, when it can still be refused.
    pub(super) fn decide_queued(&mut self) {
        while let Some(file) = self.disk.idle()
            && self.member.controller.active_term().is_some()
            && let Some((call, caller)) = self.active.queue.pop_front()
        {
            let is_short = mem::take(&mut self.active.is_short_of_space);
            let proposal = match self.decide(&call) {
                Ok(proposal) => proposal,
                Err(refusal) => {
                    self.member.controller.refuse(refusal, caller);
                    continue;
                }
            };
            if proposal.bytes() > 0 {
                let bytes = proposal.bytes() as u64 + ENTRY_OVERHEAD_BYTES;
                let needed = self.active.unwritten_bytes + bytes + WRITE_OVERHEAD_BYTES;
                let wanted = needed + self.spare_bytes();
                if !file.has_room(wanted) && !is_short {
                    self.active.queue.push_front((call, caller));
                    return self.disk.reserve(wanted);
                }
                let adds_logs = matches!(
                    call,
                    Call::Command(Command::CreateTopics { .. } | Command::CreatePartitions { .. })
                );
                if !file.has_room(if adds_logs { wanted } else { needed }) {
                    let is_exhausted = !file.has_room(needed);
                    tracing::warn!(path = ?file.path(), "refusing a change: the disk is full");
                    let message = "The disk that holds the cluster's metadata is full.";
                    let refusal = Refusal::new(ResponseError::KafkaStorageError, message);
                    self.member.controller.refuse(refusal, caller);
                    if is_exhausted {
                        self.member.hand_over();
                    }
                    continue;
                }
                self.active.unwritten_bytes += bytes;
            }
            self.member.controller.propose(proposal, caller);
        }
    }

    fn decide(&self, call: &Call) -> Outcome<Proposal> {
        let controller = &self.member.controller;
        match call {
            Call::Command(command) => {
                controller.decide(command.clone(), &mut || self.core.random())
            }
            Call::Barrier | Call::Describe => controller.barrier(),
        }
    }

    pub(super) fn answer(&mut self, caller: Caller, answer: Option<Answer>) {
        match caller {
            Some((Route::Local, id)) => self.calls.handle_answer(Route::Local, id, answer),
            Some((Route::Through(link), id)) => self.send(link, &Message::Response { id, answer }),
            None => {}
        }
    }
}
