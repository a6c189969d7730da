//! Takes a connection's requests in order, and its replies in the same order.
//!
//! Produce has two stages. Its batches are checked and appended as soon as it is read, and it is
//! answered when they are durable, so the requests of one connection share a commit. OffsetCommit
//! overlaps its own kind likewise. Any other request is a barrier: it starts when all before it are
//! done, and nothing starts behind it.
//!
//! A request that has started always runs to its end, and holds its memory until then, even if
//! the peer has gone. A parked fetch or join is told to end at once.

use std::cell::Cell;
use std::collections::VecDeque;
use std::net::IpAddr;
use std::ops::ControlFlow;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, MaybeDone, maybe_done};
use klamm_protocol::ApiKey;
use klamm_runtime::Socket;

use super::Fault;
use super::frames::Frames;
use super::outbox::Outbox;
use super::patience::Patience;
use crate::api::produce::{Produce, Staging, Turn};
use crate::api::{self, Client, Reply};
use crate::replication::wire;
use crate::shard::{Account, Sender, Shard};

/// At any of these limits no further request starts.
const MAX_REQUESTS_IN_FLIGHT: usize = 256;
const MAX_BYTES_IN_FLIGHT: usize = 32 << 20;
const MAX_UNSENT_BYTES: usize = 64 * 1024;
/// Any request but Produce is decoded into structs, and counts as this many times its frame more.
const DECODED_FACTOR: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    Open,
    /// Nothing more is read, but the whole frames that have come are served.
    InputEnded,
    /// Only the requests that have started are served.
    Closing,
}

/// A request that is not Produce.
struct Call {
    reply: MaybeDone<LocalBoxFuture<'static, Result<Reply, Fault>>>,
    /// What the account holds for it.
    charge_bytes: usize,
    /// Otherwise it is a commit, which its first poll has put in line at its coordinator.
    is_barrier: bool,
}

pub struct Pipeline<'a> {
    shard: &'a Rc<Shard>,
    socket: Socket,
    client: Rc<Client>,
    account: Account<'a>,
    frames: Frames<'a>,
    /// Each with the bytes that the account holds for it.
    produces: VecDeque<(Produce, usize)>,
    /// The rest of the last Produce, if that has paused to let other work run.
    staging: Option<Staging>,
    /// Only the last may be a barrier. Empty unless `produces` is.
    calls: VecDeque<Call>,
    call_awaits_memory: bool,
    outbox: Outbox,
    outbox_charge_bytes: usize,
    received_bytes: u64,
    patience: Patience<'a>,
    phase: Phase,
    /// Replies are thrown away.
    muted: bool,
    fault: Option<Fault>,
    greeting: Option<Bytes>,
}

impl<'a> Pipeline<'a> {
    pub fn new(shard: &'a Rc<Shard>, socket: Socket, listener: Arc<str>, address: IpAddr) -> Self {
        let max_frame_bytes = shard.settings.socket_request_max_bytes;
        Self {
            shard,
            socket,
            client: Rc::new(Client {
                listener,
                leaving: Cell::new(false),
                is_parked: Cell::new(false),
                address,
                is_dismissed: Cell::new(false),
                id: shard.core.random(),
                has_refused_batch: Cell::new(false),
            }),
            account: shard.budget.open_account(),
            frames: Frames::new(&shard.connections.buffers, max_frame_bytes),
            produces: VecDeque::new(),
            staging: None,
            calls: VecDeque::new(),
            call_awaits_memory: false,
            outbox: Outbox::default(),
            outbox_charge_bytes: 0,
            received_bytes: 0,
            patience: Patience::new(shard),
            phase: Phase::Open,
            muted: false,
            fault: None,
            greeting: None,
        }
    }

    /// Gives the socket with a follower's greeting, if that is what ended the requests.
    pub fn finish(self) -> Result<Option<(Socket, Bytes)>, Fault> {
        match self.fault {
            Some(fault) => Err(fault),
            None => Ok(self.greeting.map(|greeting| (self.socket, greeting))),
        }
    }

    /// Does a bounded amount of work. Continues with the rest to take, if any, and breaks when the
    /// connection is over.
    pub fn step(&mut self, context: &mut Context<'_>) -> Poll<ControlFlow<(), Option<Duration>>> {
        if self.shard.is_stopping() {
            self.enter(Phase::Closing);
        }
        self.collect_replies(context);
        let mut turn = Turn::default();
        // Replies are sent when no more can join them.
        if self.start_requests(context, &mut turn) || self.send(context) || self.receive(context) {
            return Poll::Ready(ControlFlow::Continue(turn.rest()));
        }
        let has_work = self.has_requests() || self.call_awaits_memory || !self.outbox.is_empty();
        if self.phase != Phase::Open && !has_work {
            return Poll::Ready(ControlFlow::Break(()));
        }
        if let Some(fault) = self.lost_patience(context) {
            self.mute(fault);
            self.enter(Phase::Closing);
            self.socket.shutdown();
            return Poll::Ready(ControlFlow::Continue(None));
        }
        self.frames.set_aside();
        if !self.has_requests() && self.frames.is_empty() {
            self.account.settle();
        }
        Poll::Pending
    }

    fn has_requests(&self) -> bool {
        !self.produces.is_empty() || !self.calls.is_empty()
    }

    fn collect_replies(&mut self, context: &mut Context<'_>) {
        while self.produces.len() > usize::from(self.staging.is_some()) {
            let (produce, charge_bytes) = &self.produces[0];
            let Poll::Ready(outcomes) = self.shard.appends.poll_close(context, produce.ticket)
            else {
                break;
            };
            let (out, charge_bytes) = (self.outbox.buffer(), *charge_bytes);
            let answered = produce.answer(self.shard, &self.client, &outcomes, out);
            self.produces.pop_front();
            self.request_done(charge_bytes, answered);
        }
        while let Some(call) = self.calls.front_mut()
            && call.reply.poll_unpin(context).is_ready()
            && let Some(reply) = Pin::new(&mut call.reply).take_output()
        {
            let charge_bytes = call.charge_bytes;
            self.calls.pop_front();
            let queued = reply.map(|parts| parts.into_iter().for_each(|it| self.outbox.push(it)));
            self.request_done(charge_bytes, queued);
            if self.client.is_dismissed.get() {
                self.enter(Phase::Closing);
            }
        }
        if self.client.is_parked.take()
            && let Some(call) = self.calls.front_mut()
        {
            self.account.release(std::mem::take(&mut call.charge_bytes));
            self.account.settle();
        }
    }

    fn request_done(&mut self, charge_bytes: usize, result: Result<(), Fault>) {
        self.account.release(charge_bytes);
        if !self.has_requests() {
            self.account.settle();
        }
        if let Err(fault) = result {
            self.fail(fault);
        }
    }

    /// Says whether anything happened.
    fn start_requests(&mut self, context: &mut Context<'_>, turn: &mut Turn) -> bool {
        if let (Some(staging), Some((produce, _))) = (self.staging.take(), self.produces.back_mut())
        {
            self.staging = staging.resume(self.shard, produce, turn);
            return true;
        }
        let mut started = false;
        while !turn.is_over() && self.may_start() {
            let (length, key) = match self.frames.peek() {
                Ok(Some(frame)) => (
                    frame.len(),
                    frame.first_chunk().copied().map(i16::from_be_bytes),
                ),
                Ok(None) => break,
                Err(fault) => {
                    self.fail(fault);
                    return true;
                }
            };
            if key == Some(wire::API_KEY) && !self.has_requests() {
                // It waits for no memory, since what holds that may be waiting for this follower.
                let frame = self.frames.pop(length);
                self.greeting = Some(frame.detached());
                self.request_done(frame.charge_bytes, Ok(()));
                self.enter(Phase::Closing);
                return true;
            }
            let is_produce = key == Some(ApiKey::Produce as i16);
            let is_commit = key == Some(ApiKey::OffsetCommit as i16);
            let is_in_line =
                (is_produce || self.produces.is_empty()) && (is_commit || self.calls.is_empty());
            let decoded_bytes = length * DECODED_FACTOR;
            if !is_in_line || !is_produce && !self.reserve(context, decoded_bytes) {
                break;
            }
            started = true;
            self.patience.end_wait();
            let frame = self.frames.pop(length);
            if !is_produce {
                let reply = api::answer(
                    Rc::clone(self.shard),
                    Rc::clone(&self.client),
                    frame.detached(),
                );
                let mut reply = maybe_done(reply.boxed_local());
                if is_commit {
                    // Its reply is taken when it is at the front.
                    let _ = reply.poll_unpin(context);
                }
                self.calls.push_back(Call {
                    is_barrier: !is_commit || matches!(reply, MaybeDone::Done(Err(_))),
                    reply,
                    charge_bytes: frame.charge_bytes + decoded_bytes,
                });
                continue;
            }
            let sender = Sender {
                connection: self.client.id,
                is_at_front: self.produces.is_empty() && !self.client.has_refused_batch.get(),
            };
            match Produce::begin(self.shard, frame.bytes, sender, turn) {
                Ok((produce, staging)) => {
                    self.staging = staging;
                    self.produces.push_back((produce, frame.charge_bytes));
                }
                Err(fault) => {
                    self.request_done(frame.charge_bytes, Err(fault));
                    return true;
                }
            }
        }
        started
    }

    /// Takes memory for a call, or, with nothing in flight, waits for it without reading any further.
    fn reserve(&mut self, context: &Context<'_>, bytes: usize) -> bool {
        if self.has_requests() {
            return self.account.try_reserve(bytes);
        }
        self.call_awaits_memory = self.account.poll_reserve(context, bytes).is_pending();
        !self.call_awaits_memory
    }

    fn may_start(&self) -> bool {
        let in_flight = self.produces.len() + self.calls.len();
        let has_room = in_flight == 0
            || in_flight < MAX_REQUESTS_IN_FLIGHT
                && self.account.held_bytes() < MAX_BYTES_IN_FLIGHT;
        has_room
            && self.phase != Phase::Closing
            && (self.produces.back()).is_none_or(|(last, _)| !last.will_close_connection())
            && self.calls.back().is_none_or(|last| !last.is_barrier)
            && self.outbox.unsent_bytes() < MAX_UNSENT_BYTES
    }

    /// Says whether that made way for further requests.
    fn send(&mut self, context: &mut Context<'_>) -> bool {
        let was_full = self.outbox.unsent_bytes() >= MAX_UNSENT_BYTES;
        if !self.muted
            && let Poll::Ready(Err(error)) = self.outbox.poll_flush(context, &self.socket)
        {
            // Records with acks=0 may still wait to be read.
            self.mute(error.into());
            self.socket.shutdown();
            return true;
        }
        if self.muted {
            self.outbox.clear();
        }
        let unsent = self.outbox.memory_bytes();
        if unsent != self.outbox_charge_bytes {
            self.account.charge(unsent);
            self.account
                .release(std::mem::replace(&mut self.outbox_charge_bytes, unsent));
        }
        was_full && self.outbox.unsent_bytes() < MAX_UNSENT_BYTES
    }

    /// Says whether anything happened.
    fn receive(&mut self, context: &mut Context<'_>) -> bool {
        if self.phase != Phase::Open || self.frames.is_full() || self.call_awaits_memory {
            return false;
        }
        let busy = self.has_requests() || !self.outbox.is_empty();
        match self
            .frames
            .poll_receive(context, &self.socket, &mut self.account, busy)
        {
            Poll::Pending => return false,
            Poll::Ready(Ok(0) | Err(Fault::Io(_))) => self.enter(Phase::InputEnded),
            Poll::Ready(Ok(bytes)) => self.received_bytes += bytes as u64,
            Poll::Ready(Err(fault)) => self.fail(fault),
        }
        true
    }

    fn lost_patience(&mut self, context: &Context<'_>) -> Option<Fault> {
        if self.muted && self.phase == Phase::Closing {
            return None;
        }
        let moved_bytes = self.received_bytes + self.outbox.sent_bytes();
        let awaits_frame =
            !self.frames.is_empty() && !self.has_requests() && !self.account.is_waiting();
        if !awaits_frame && self.outbox.is_empty() {
            self.patience.end_wait();
        } else if self
            .patience
            .is_stalled(moved_bytes, self.account.held_bytes())
        {
            return Some(Fault::Stalled);
        }
        self.patience
            .is_idle(context, moved_bytes)
            .then_some(Fault::Idle)
    }

    /// Closes the connection once the earlier requests have been answered.
    fn fail(&mut self, fault: Fault) {
        self.fault.get_or_insert(fault);
        self.enter(Phase::Closing);
    }

    fn mute(&mut self, fault: Fault) {
        self.fault.get_or_insert(fault);
        self.muted = true;
        self.client.leaving.set(true);
    }

    fn enter(&mut self, phase: Phase) {
        self.phase = self.phase.max(phase);
        self.client.leaving.set(true);
        self.account.leave_queue();
        if phase == Phase::Closing {
            self.call_awaits_memory = false;
            self.frames.discard(&mut self.account);
        }
    }
}
