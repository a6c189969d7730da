//! The queues between the control core and the shards: commands one way, images the other.

use std::future::poll_fn;
use std::task::Poll;

use klamm_controller::{Command, Commit, Delta, Image, Outcome, Reply};
use klamm_runtime::queue::{self, Inlet, Receiver, Sender};
use klamm_runtime::{Core, oneshot};

use super::ControllerClient;

/// A shard with more commands than this on their way waits to send the next.
const COMMANDS_PER_SHARD: usize = 64;
/// With more commits than this still to be applied, the controller waits for the shards.
const UNAPPLIED_COMMITS: usize = 16;

pub(super) type Caller = oneshot::Sender<Outcome<Reply>>;

pub(super) struct Request {
    pub command: Command,
    pub caller: Caller,
}

struct Update {
    image: Image,
    delta: Delta,
    applied: oneshot::Sender<()>,
}

/// A shard's ends of the queues, on their way to its core.
pub struct ShardLink {
    requests: Inlet<Request>,
    updates: Receiver<Update>,
}

impl ShardLink {
    pub fn attach(self, core: &Core) -> (ControllerClient, ImageFeed) {
        let feed = ImageFeed {
            updates: self.updates,
            applied: None,
        };
        (ControllerClient::new(self.requests.bind(core)), feed)
    }
}

/// The images that one shard must apply, in order.
pub struct ImageFeed {
    updates: Receiver<Update>,
    applied: Option<oneshot::Sender<()>>,
}

impl ImageFeed {
    /// The next image and how it differs from the last; the first differs in everything. `None`
    /// once the control plane has stopped. Dropping the future loses nothing.
    pub async fn next(&mut self) -> Option<(Image, Delta)> {
        let update = self.updates.receive().await?;
        self.applied = Some(update.applied);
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

/// The control core's ends of the queues.
pub(super) struct Hub {
    requests: Vec<Receiver<Request>>,
    commits: Sender<Commit<Caller>>,
}

pub(super) fn connect(core: &Core, shards: usize) -> (Hub, Vec<ShardLink>) {
    let (mut requests, mut feeds, mut links) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..shards {
        let (request_inlet, request_receiver) = queue::channel(COMMANDS_PER_SHARD);
        let (update_inlet, update_receiver) = queue::channel(1);
        requests.push(request_receiver);
        feeds.push(update_inlet.bind(core));
        links.push(ShardLink {
            requests: request_inlet,
            updates: update_receiver,
        });
    }
    let (commits, unapplied) = queue::channel(UNAPPLIED_COMMITS);
    core.spawn(distribute(unapplied, feeds));
    let commits = commits.bind(core);
    (Hub { requests, commits }, links)
}

impl Hub {
    /// Waits for a request, and takes what has arrived, as much as one queue holds from each
    /// shard. Dropping the future loses nothing.
    pub async fn requests(&mut self) -> Vec<Request> {
        poll_fn(|context| {
            let mut taken = Vec::new();
            for queue in &mut self.requests {
                if let Poll::Ready(Some(first)) = queue.poll_receive(context) {
                    taken.push(first);
                    taken.extend((1..COMMANDS_PER_SHARD).map_while(|_| queue.try_receive()));
                }
            }
            match taken.is_empty() {
                true => Poll::Pending,
                false => Poll::Ready(taken),
            }
        })
        .await
    }

    pub async fn publish(&self, commit: Commit<Caller>) {
        let sent = self.commits.send(commit).await;
        sent.expect("`distribute` runs for as long as there is a hub");
    }
}

/// Has every shard apply each commit, then sends its replies. A shard that has stopped is not
/// waited for.
async fn distribute(mut commits: Receiver<Commit<Caller>>, feeds: Vec<Sender<Update>>) {
    let mut distributed_offset = None;
    while let Some(commit) = commits.receive().await {
        let offset = Some(commit.image.offset());
        if offset != distributed_offset {
            let mut confirmations = Vec::new();
            for feed in &feeds {
                let (applied, confirmation) = oneshot::channel();
                let update = Update {
                    image: commit.image.clone(),
                    delta: commit.delta.clone(),
                    applied,
                };
                if feed.send(update).await.is_ok() {
                    confirmations.push(confirmation);
                }
            }
            for confirmation in confirmations {
                confirmation.await;
            }
            distributed_offset = offset;
        }
        for (caller, reply) in commit.replies {
            caller.send(reply);
        }
    }
}
