//! The follower's end of a link: one task for all that this shard copies from one shard of one
//! leader. It lasts while there is such a partition, and connects again whenever it has to.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::pin;
use std::rc::{Rc, Weak};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::{Buf, BytesMut};
use futures_util::future::{Either, select};
use klamm_runtime::Socket;
use klamm_runtime::local::Signal;
use klamm_storage::{LogName, shard_of};

use super::Table;
use super::link::{Link, LinkError, next_message};
use super::wire::{Greeting, ToFollower, ToLeader};
use crate::dial;
use crate::shard::{Partition, Shard};

/// The wait between attempts doubles from here up to `replica.fetch.backoff.ms`.
const FIRST_BACKOFF: Duration = Duration::from_millis(10);

/// A shard of a leader.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Source {
    leader: i32,
    shards: u16,
    shard: u16,
}

pub struct Upstream {
    source: Source,
    streams: RefCell<Table<Weak<Partition>>>,
    is_up: Cell<bool>,
    /// Empty while the link is down.
    output: RefCell<BytesMut>,
    credit_bytes: Cell<u64>,
    has_new_image: Cell<bool>,
    signal: Signal,
}

/// The broker epochs of this node and the leader. A link lasts only as long as both.
type Epochs = (u64, Option<u64>);

impl Upstream {
    /// Gives a partition a new stream on the link that leads to its leader.
    pub fn join(
        shard: &Rc<Shard>,
        leader: i32,
        name: &LogName,
        partition: &Rc<Partition>,
    ) -> (Rc<Self>, u64) {
        let replication = &shard.replication;
        let known = replication.shard_counts.borrow().get(&leader).copied();
        let shards = known.unwrap_or(shard.count() as u16);
        let source = Source {
            leader,
            shards,
            shard: shard_of(&name.topic, name.partition, shards.into()) as u16,
        };
        let mut upstreams = replication.upstreams.borrow_mut();
        let upstream = upstreams.entry(source).or_insert_with(|| {
            let upstream = Rc::new(Self {
                source,
                streams: RefCell::default(),
                is_up: Cell::new(false),
                output: RefCell::default(),
                credit_bytes: Cell::new(0),
                has_new_image: Cell::new(false),
                signal: Signal::default(),
            });
            shard.core.spawn(Rc::clone(&upstream).run(Rc::clone(shard)));
            upstream
        });
        let stream = replication.last_stream.get() + 1;
        replication.last_stream.set(stream);
        (upstream.streams.borrow_mut()).insert(stream, Rc::downgrade(partition));
        (Rc::clone(upstream), stream)
    }

    pub fn leave(&self, stream: u64, is_deposed: bool) {
        self.streams.borrow_mut().swap_remove(&stream);
        self.say(ToLeader::Leave { stream, is_deposed });
    }

    pub fn leader(&self) -> i32 {
        self.source.leader
    }

    pub fn is_up(&self) -> bool {
        self.is_up.get()
    }

    /// All that is said in one turn leaves in one send.
    pub fn say(&self, message: ToLeader) {
        if self.is_up() {
            message.encode(&mut self.output.borrow_mut());
            self.signal.notify();
        }
    }

    /// Frees room in the window, for records that have been synced or dropped.
    pub fn credit(&self, bytes: u64) {
        self.credit_bytes.update(|credit| credit + bytes);
        self.signal.notify();
    }

    pub(super) fn note_image(&self) {
        self.has_new_image.set(true);
        self.signal.notify();
    }

    fn partitions(&self) -> Vec<Rc<Partition>> {
        self.streams
            .borrow()
            .values()
            .filter_map(Weak::upgrade)
            .collect()
    }

    fn is_unused(&self) -> bool {
        self.streams.borrow().is_empty()
    }

    fn epochs(&self, shard: &Shard) -> Epochs {
        let leader = shard
            .replication
            .image()
            .broker(self.leader())
            .map(|it| it.epoch);
        (shard.controller.broker_epoch(), leader)
    }

    async fn run(self: Rc<Self>, shard: Rc<Shard>) {
        let longest =
            Duration::from_millis(shard.settings.replica_fetch_backoff_ms).max(FIRST_BACKOFF);
        let (mut backoff, mut has_warned) = (FIRST_BACKOFF, false);
        while !self.is_unused() {
            let result = self.converse(&shard).await;
            if self.is_up.replace(false) {
                self.output.take();
                self.partitions().iter().for_each(|it| it.link_lost(&shard));
                (backoff, has_warned) = (FIRST_BACKOFF, false);
            }
            let Err(error) = result else { continue };
            if backoff == longest && !std::mem::replace(&mut has_warned, true) {
                tracing::warn!("cannot copy from broker {}: {error}", self.leader());
            }
            self.has_new_image.set(false);
            let news = self.signal.wait_until(|| self.has_new_image.get());
            shard.core.timeout(backoff, news).await;
            backoff = longest.min(2 * backoff);
        }
        shard
            .replication
            .upstreams
            .borrow_mut()
            .remove(&self.source);
    }

    /// Connects, and serves the link until it fails, or is outdated or unused.
    async fn converse(&self, shard: &Rc<Shard>) -> Result<(), LinkError> {
        let epochs = self.epochs(shard);
        let connecting = pin!(self.connect(shard, epochs.0));
        let outdated = pin!(
            self.signal
                .wait_until(|| self.is_unused() || self.epochs(shard) != epochs)
        );
        let Either::Left((connected, _)) = select(connecting, outdated).await else {
            return Ok(());
        };
        let mut link = Link::new(shard, connected?);
        while poll_fn(|context| self.step(shard, context, &mut link, epochs)).await? {
            // Appends are committed, and their offsets reported, while more of them arrive.
            shard.core.yield_if_needed().await;
        }
        Ok(())
    }

    async fn connect(&self, shard: &Shard, broker_epoch: u64) -> Result<Socket, LinkError> {
        let image = shard.replication.image().clone();
        let endpoint = image
            .broker(self.leader())
            .and_then(|it| it.endpoints.first());
        let endpoint = endpoint.ok_or(LinkError::Refused("it is not registered"))?;
        let socket = dial::connect(&shard.core, &endpoint.host, endpoint.port).await?;
        let mut frame = BytesMut::new();
        let greeting = Greeting {
            follower: shard.settings.node_id,
            broker_epoch,
            leader: self.leader(),
            shards: self.source.shards,
            shard: self.source.shard,
            cluster_id: image.cluster_id().into(),
        };
        greeting.encode(&mut frame);
        socket.send(&mut [IoSlice::new(&frame)], false).await?;
        Ok(socket)
    }

    /// Does a bounded amount of work, and says whether the link is to go on.
    fn step(
        &self,
        shard: &Rc<Shard>,
        context: &mut Context<'_>,
        link: &mut Link<'_>,
        epochs: Epochs,
    ) -> Poll<Result<bool, LinkError>> {
        if self.has_new_image.take() && self.epochs(shard) != epochs {
            return Poll::Ready(Ok(false));
        }
        if link.is_pulse_due(context)? {
            if self.is_unused() {
                return Poll::Ready(Ok(false));
            }
            self.say(ToLeader::Pulse);
        }
        self.send(context, &link.socket)?;
        let Poll::Ready(input) = link.poll_receive(context) else {
            self.signal.register(context.waker());
            return Poll::Pending;
        };
        let (mut input, mut missing_bytes) = (input?, 0);
        let now_ms = shard.core.wall_clock_ms();
        loop {
            let mut rest = input;
            let Some(message) = next_message(&mut rest, ToFollower::decode)? else {
                break;
            };
            let length = match message {
                ToFollower::Records { length, .. } => length,
                _ => 0,
            };
            let Some(batches) = rest.split_off(..length) else {
                missing_bytes = length - rest.len();
                break;
            };
            input = rest;
            if !self.handle(shard, message, batches, now_ms)? {
                return Poll::Ready(Ok(false));
            }
        }
        let left_bytes = input.len();
        link.keep(left_bytes, missing_bytes);
        Poll::Ready(Ok(true))
    }

    fn send(&self, context: &mut Context<'_>, socket: &Socket) -> io::Result<()> {
        let mut output = self.output.borrow_mut();
        let credit_bytes = self.credit_bytes.take();
        if credit_bytes > 0 && self.is_up() {
            ToLeader::Credit(credit_bytes).encode(&mut output);
        }
        while !output.is_empty()
            && let Poll::Ready(sent) = socket.poll_send(context, &[IoSlice::new(&output)], false)
        {
            output.advance(sent?);
        }
        Ok(())
    }

    /// Says whether the link is to go on.
    fn handle(
        &self,
        shard: &Rc<Shard>,
        message: ToFollower,
        batches: &[u8],
        now_ms: i64,
    ) -> Result<bool, LinkError> {
        let stream = match message {
            ToFollower::Welcome { shards } if shards > 0 && !self.is_up() => {
                return Ok(self.welcome(shard, shards));
            }
            _ if !self.is_up() => return Err(LinkError::Refused("it is not a Klamm broker")),
            ToFollower::Pulse | ToFollower::Welcome { .. } => return Ok(true),
            ToFollower::Marks { stream, .. }
            | ToFollower::Records { stream, .. }
            | ToFollower::Diverged { stream, .. }
            | ToFollower::StartOver { stream, .. } => stream,
        };
        let partition = self.streams.borrow().get(&stream).and_then(Weak::upgrade);
        match partition {
            Some(partition) => partition.hear_leader(shard, message, batches, now_ms),
            None => self.credit(batches.len() as u64),
        }
        Ok(true)
    }

    fn welcome(&self, shard: &Rc<Shard>, shards: u16) -> bool {
        (shard.replication.shard_counts.borrow_mut()).insert(self.leader(), shards);
        if shards != self.source.shards {
            self.partitions()
                .iter()
                .for_each(|it| it.follow_afresh(shard));
            return false;
        }
        self.is_up.set(true);
        self.credit_bytes.set(shard.replication.window_bytes());
        self.partitions().iter().for_each(|it| it.ask_leader(shard));
        true
    }
}
