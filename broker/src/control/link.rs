//! The queues between the control core and the shards: commands one way, images the other.
//!
//! Shards get only images in which this process is the registered broker. So whatever it has lost
//! is committed before a shard acts on a partition, and it never takes another process's place.
//! The quorum merges the commits that come while shards are busy, so they hold up nothing else.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use kafka_protocol::ResponseError;
use klamm_controller::{Broker, Command, Delta, Image, Outcome, QuorumStatus, Reply};
use klamm_runtime::local::Signal;
use klamm_runtime::queue::{self, Inlet, Receiver, Sender};
use klamm_runtime::{Core, Instant, oneshot};
use uuid::Uuid;

use super::lease::Lease;
use super::roll_call::{self, Respondent, RollCall};
use super::{Commits, ControllerClient, Quorum};

/// A shard has at most this many requests with the quorum, and as many on their way there.
const REQUESTS_PER_SHARD: usize = 64;

pub(super) struct Request {
    pub deadline: Instant,
    pub purpose: Purpose,
}

pub(super) enum Purpose {
    Submit(Command, oneshot::Sender<Outcome<Reply>>),
    Describe(oneshot::Sender<Outcome<QuorumStatus>>),
}

struct Update {
    image: Image,
    delta: Delta,
    broker_epoch: u64,
    applied: oneshot::Sender<()>,
}

/// A shard's ends of the queues, on their way to its core.
pub struct ShardLink {
    is_alone: bool,
    lease: Lease,
    requests: Inlet<Request>,
    updates: Receiver<Update>,
    roll_call: RollCall,
}

/// What a shard knows of its broker's place in the cluster.
pub(super) struct Standing {
    /// The controller is in this process, and there is no other.
    pub is_alone: bool,
    pub lease: Lease,
    pub broker_epoch: Cell<u64>,
}

impl ShardLink {
    pub fn attach(self, core: &Core) -> (ControllerClient, ImageFeed, RollCall) {
        let standing = Rc::new(Standing {
            is_alone: self.is_alone,
            lease: self.lease,
            broker_epoch: Cell::new(0),
        });
        let feed = ImageFeed {
            updates: self.updates,
            applied: None,
            standing: Rc::clone(&standing),
        };
        let client = ControllerClient::new(core, self.requests.bind(core), standing);
        (client, feed, self.roll_call)
    }
}

/// The images that one shard must apply, in order. Some of those between may be left out.
pub struct ImageFeed {
    updates: Receiver<Update>,
    applied: Option<oneshot::Sender<()>>,
    standing: Rc<Standing>,
}

impl ImageFeed {
    /// The next image and how it differs from the last; the first differs in everything. `None`
    /// once the control plane has stopped. Dropping the future loses nothing.
    pub async fn next(&mut self) -> Option<(Image, Delta)> {
        let update = self.updates.receive().await?;
        self.applied = Some(update.applied);
        self.standing.broker_epoch.set(update.broker_epoch);
        Some((update.image, update.delta))
    }

    /// Says that requests on this shard now see the last image. Replies, and the next image, wait
    /// until every shard has said so.
    pub fn applied(&mut self) {
        if let Some(applied) = self.applied.take() {
            applied.send(());
        }
    }
}

/// The control core's side.
pub(super) struct Hub {
    pub core: Core,
    pub quorum: Quorum,
    pub node_id: i32,
    /// Tells this process's registration from any other under the same id.
    pub incarnation: Uuid,
    pub lease: Lease,
    /// Notified for each commit that is taken up, and again when the shards have applied it.
    pub changed: Signal,
    applied: RefCell<Option<Image>>,
    has_stopped: Cell<bool>,
}

pub(super) fn connect(
    core: &Core,
    (quorum, commits): (Quorum, Commits),
    node_id: i32,
    shards: usize,
) -> (Rc<Hub>, Vec<Respondent>, Vec<ShardLink>) {
    let hub = Rc::new(Hub {
        core: core.clone(),
        quorum,
        node_id,
        incarnation: Uuid::from_u64_pair(core.random(), core.random()),
        lease: Lease::default(),
        changed: Signal::default(),
        applied: RefCell::default(),
        has_stopped: Cell::new(false),
    });
    let (mut feeds, mut respondents, mut links) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..shards {
        let (request_inlet, requests) = queue::channel(REQUESTS_PER_SHARD);
        let (update_inlet, updates) = queue::channel(1);
        let (respondent, roll_call) = roll_call::connect(core);
        core.spawn(Rc::clone(&hub).relay(requests));
        feeds.push(update_inlet.bind(core));
        respondents.push(respondent);
        links.push(ShardLink {
            is_alone: hub.quorum.is_alone(),
            lease: hub.lease.clone(),
            requests: request_inlet,
            updates,
            roll_call,
        });
    }
    core.spawn(Rc::clone(&hub).distribute(commits, feeds));
    (hub, respondents, links)
}

impl Hub {
    /// This process's registration, if the image has it.
    pub fn own<'a>(&self, image: &'a Image) -> Option<&'a Broker> {
        (image.broker(self.node_id)).filter(|broker| broker.incarnation == self.incarnation)
    }

    /// The last image that every shard has applied.
    pub fn applied(&self) -> Option<Image> {
        self.applied.borrow().clone()
    }

    /// Waits until every shard has applied all that this node knows now. False if they never will.
    pub async fn shards_caught_up(&self) -> bool {
        let offset = self.quorum.image().offset();
        let caught_up = || self.applied().is_some_and(|image| image.offset() >= offset);
        let settled = || caught_up() || self.has_stopped.get();
        self.changed.wait_until(settled).await;
        caught_up()
    }

    /// Has every shard apply each image. A shard that has stopped is not waited for.
    async fn distribute(self: Rc<Self>, mut commits: Commits, feeds: Vec<Sender<Update>>) {
        let mut has_skipped = false;
        while let Some((image, delta)) = commits.next().await {
            self.changed.notify();
            let Some(broker_epoch) = self.own(&image).map(|own| own.epoch) else {
                has_skipped = true;
                continue;
            };
            let delta = match (self.applied(), std::mem::take(&mut has_skipped)) {
                (None, _) => Delta::everything(&image),
                (Some(before), true) => Delta::between(&before, &image),
                (Some(_), false) => delta,
            };
            let mut confirmations = Vec::new();
            for feed in &feeds {
                let (applied, confirmation) = oneshot::channel();
                let update = Update {
                    image: image.clone(),
                    delta: delta.clone(),
                    broker_epoch,
                    applied,
                };
                if feed.send(update).await.is_ok() {
                    confirmations.push(confirmation);
                }
            }
            for confirmation in confirmations {
                confirmation.await;
            }
            self.applied.replace(Some(image));
            self.changed.notify();
        }
        self.has_stopped.set(true);
        self.changed.notify();
    }

    /// Passes one shard's requests to the quorum, in order.
    async fn relay(self: Rc<Self>, mut requests: Receiver<Request>) {
        let requests = stream::poll_fn(|context| requests.poll_receive(context));
        let serve = |request| self.serve(request);
        requests
            .for_each_concurrent(REQUESTS_PER_SHARD, serve)
            .await;
    }

    /// A caller that is dropped unanswered takes the outcome as unknown.
    async fn serve(&self, Request { deadline, purpose }: Request) {
        let timeout = deadline - self.core.now();
        if timeout == Duration::ZERO {
            return;
        }
        match purpose {
            Purpose::Describe(caller) => caller.send(self.quorum.describe(timeout).await),
            Purpose::Submit(command, caller) => {
                let outcome = self.quorum.submit(command, timeout).await;
                let is_unknown = (outcome.as_ref())
                    .is_err_and(|refusal| refusal.error == ResponseError::RequestTimedOut);
                if is_unknown || self.shards_caught_up().await {
                    caller.send(outcome);
                }
            }
        }
    }
}
