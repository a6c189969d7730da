//! Messages between shards: one ordered queue in each direction of each pair.
//!
//! A shard takes in what it is sent whether or not it can send, so full queues cannot deadlock.
//! What does not fit in a queue waits behind it. That backlog is bounded by what causes messages:
//! requests in flight, which hold memory budget, and watches, which fire once.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use klamm_runtime::local::Signal;
use klamm_runtime::queue::{self, Inlet, Receiver, SendError, Sender};
use klamm_runtime::{Core, oneshot};

use super::Shard;
use super::appends::{Demand, Forwarded, Outcome, Ticket};
use super::watches::Watch;

const QUEUE_MESSAGES: usize = 256;

type Work = Box<dyn FnOnce(&Rc<Shard>) + Send>;

pub enum Message {
    /// Batches for partitions of the receiver, from one Produce request.
    Append(Ticket, Demand, Vec<Forwarded>),
    /// How those batches ended, by their places in the request.
    Appended(Ticket, Vec<(usize, Outcome)>),
    /// A partition that a fetch on the receiver watches has changed.
    Changed(Watch),
    Run(Work),
}

/// One shard's ends of the queues, by the index of the other shard.
pub struct Wiring(Vec<Option<Ends>>);

type Ends = (Inlet<Message>, Receiver<Message>);

impl Wiring {
    pub fn for_shards(count: usize) -> Vec<Self> {
        let unwired = || Self((0..count).map(|_| None).collect());
        let mut all: Vec<Self> = (0..count).map(|_| unwired()).collect();
        for one in 0..count {
            for other in 0..one {
                let (to_other, from_one) = queue::channel(QUEUE_MESSAGES);
                let (to_one, from_other) = queue::channel(QUEUE_MESSAGES);
                all[one].0[other] = Some((to_other, from_other));
                all[other].0[one] = Some((to_one, from_one));
            }
        }
        all
    }
}

struct Peer {
    sender: Sender<Message>,
    backlog: RefCell<VecDeque<Message>>,
    backlog_begun: Signal,
    receiver: RefCell<Receiver<Message>>,
}

pub struct Peers(Vec<Option<Peer>>);

impl Peers {
    pub fn new(core: &Core, wiring: Wiring) -> Self {
        let peer = |(inlet, receiver): Ends| Peer {
            sender: inlet.bind(core),
            backlog: RefCell::default(),
            backlog_begun: Signal::default(),
            receiver: RefCell::new(receiver),
        };
        Self(wiring.0.into_iter().map(|ends| ends.map(peer)).collect())
    }

    /// A message to a shard that has stopped is dropped.
    pub fn send(&self, to: usize, message: Message) {
        let peer = self.peer(to);
        let mut backlog = peer.backlog.borrow_mut();
        if !backlog.is_empty() {
            backlog.push_back(message);
        } else if let Err(SendError::Full(message)) = peer.sender.try_send(message) {
            backlog.push_back(message);
            peer.backlog_begun.notify();
        }
    }

    fn peer(&self, index: usize) -> &Peer {
        let peer = self.0[index].as_ref();
        peer.expect("a shard sends no messages to itself")
    }
}

impl Peer {
    fn poll_backlog(&self, context: &mut Context<'_>) -> Poll<()> {
        let mut backlog = self.backlog.borrow_mut();
        while !backlog.is_empty() {
            ready!(self.sender.poll_room(context));
            // With room, only a shard that has stopped refuses a message.
            drop(backlog.pop_front().map(|next| self.sender.try_send(next)));
        }
        backlog.shrink_to(QUEUE_MESSAGES);
        Poll::Ready(())
    }
}

impl Shard {
    pub fn count(&self) -> usize {
        self.peers.0.len()
    }

    pub fn others(&self) -> impl Iterator<Item = usize> + use<> {
        let own = self.index;
        (0..self.count()).filter(move |&index| index != own)
    }

    /// Runs `work` on a shard, after all that was sent there before. On this shard it runs now.
    pub fn tell(self: &Rc<Self>, target: usize, work: impl FnOnce(&Rc<Self>) + Send + 'static) {
        if target == self.index {
            work(self);
        } else {
            self.peers.send(target, Message::Run(Box::new(work)));
        }
    }

    /// Starts `work` as [`Self::tell`] does, and gives the output of the future that it returns.
    pub fn call<W, F>(
        self: &Rc<Self>,
        target: usize,
        work: W,
    ) -> impl Future<Output = F::Output> + use<W, F>
    where
        W: FnOnce(Rc<Self>) -> F + Send + 'static,
        F: Future<Output: Send> + 'static,
    {
        let started = if target == self.index {
            Ok(work(Rc::clone(self)))
        } else {
            let (reply, replied) = oneshot::channel();
            self.tell(target, |shard| {
                let output = work(Rc::clone(shard));
                shard.core.spawn(async move { reply.send(output.await) });
            });
            Err(replied)
        };
        async move {
            match started {
                Ok(local) => local.await,
                Err(replied) => match replied.await {
                    Some(output) => output,
                    // Shards outlive all connections, unless the whole node is being torn down.
                    None => std::future::pending().await,
                },
            }
        }
    }

    /// Handles the messages that have arrived, so that a request sees what happened before it.
    pub fn catch_up(self: &Rc<Self>) {
        for from in self.others() {
            let receiver = &self.peers.peer(from).receiver;
            let arrived = std::iter::from_fn(|| receiver.borrow_mut().try_receive());
            for message in arrived.take(QUEUE_MESSAGES) {
                self.handle(from, message);
            }
        }
    }

    pub(super) fn serve_peers(self: &Rc<Self>) {
        for index in self.others() {
            let shard = Rc::clone(self);
            self.core.spawn(async move {
                let receiver = &shard.peers.peer(index).receiver;
                let receive =
                    |context: &mut Context<'_>| receiver.borrow_mut().poll_receive(context);
                while let Some(message) = poll_fn(receive).await {
                    shard.handle(index, message);
                    shard.core.yield_if_needed().await;
                }
            });
            let shard = Rc::clone(self);
            self.core.spawn(async move {
                let peer = shard.peers.peer(index);
                loop {
                    let has_backlog = || !peer.backlog.borrow().is_empty();
                    peer.backlog_begun.wait_until(has_backlog).await;
                    poll_fn(|context| peer.poll_backlog(context)).await;
                }
            });
        }
    }

    fn handle(self: &Rc<Self>, from: usize, message: Message) {
        match message {
            Message::Append(ticket, demand, batches) => {
                self.append_forwarded(from, ticket, demand, batches)
            }
            Message::Appended(ticket, outcomes) => self.finish_forwarded(ticket, outcomes),
            Message::Changed(watch) => self.watchers.report(watch),
            Message::Run(work) => work(self),
        }
    }
}
