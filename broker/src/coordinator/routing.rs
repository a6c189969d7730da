//! Takes commands from a connection's shard to the shard of their machine, and the replies back.

use std::future::poll_fn;
use std::rc::Rc;
use std::task::Poll;

use futures_util::future::join_all;
use futures_util::{FutureExt, StreamExt, stream};
use klamm_coordinator::partition_for;
use klamm_protocol::{ErrorCode, TopicRef};
use klamm_runtime::oneshot;

use super::Hosted;
use super::callers::{Caller, Progress};
use crate::api::Client;
use crate::shard::{Address, Shard};

/// How many commands of one request are on their way at once.
const CONCURRENT_COMMANDS: usize = 256;

/// Puts a command to the machine of its key.
pub async fn ask<M: Hosted>(shard: &Rc<Shard>, command: M::Command) -> M::Reply {
    finish(send::<M>(shard, command)).await
}

/// As [`ask`], for a command that may be parked for minutes. Meanwhile its request holds no memory
/// of the budget, and it ends when its connection does.
pub async fn ask_patiently<M: Hosted>(
    shard: &Rc<Shard>,
    client: &Client,
    command: M::Command,
) -> M::Reply {
    match hear(send::<M>(shard, command)).await {
        Progress::Answered(reply) => reply,
        Progress::Parked { mut reply, refusal } => {
            client.is_parked.set(true);
            let reply = poll_fn(|context| match reply.poll_unpin(context) {
                Poll::Pending if client.leaving.get() => Poll::Ready(None),
                heard => heard,
            });
            reply.await.unwrap_or(refusal)
        }
    }
}

/// Gives the replies in the order of the commands.
pub async fn ask_each<M: Hosted>(
    shard: &Rc<Shard>,
    commands: impl Iterator<Item = M::Command>,
) -> Vec<M::Reply> {
    let mut replies = Vec::new();
    let asking = stream::iter(commands).map(|command| finish(send::<M>(shard, command)));
    let mut asking = asking.buffered(CONCURRENT_COMMANDS);
    while let Some(reply) = asking.next().await {
        replies.push(reply);
        shard.core.yield_if_needed().await;
    }
    replies
}

/// Puts a command to every machine of this node.
pub async fn ask_all<M: Hosted<Command: Clone>>(
    shard: &Rc<Shard>,
    command: M::Command,
) -> Vec<M::Reply> {
    let calls = (0..shard.count()).map(|owner| {
        let command = command.clone();
        shard.call(owner, async move |owner| {
            let mut replies = Vec::new();
            for host in M::coordinators(&owner).all_hosts(&owner) {
                let (caller, heard) = Caller::new(command.clone());
                host.submit(&owner, caller);
                replies.push(finish(heard));
                owner.core.yield_if_needed().await;
            }
            join_all(replies).await
        })
    });
    join_all(calls).await.into_iter().flatten().collect()
}

fn send<M: Hosted>(
    shard: &Rc<Shard>,
    command: M::Command,
) -> oneshot::Receiver<Progress<M::Reply>> {
    let address = M::key(&command).and_then(|key| locate(shard, M::TOPIC, key));
    let (caller, heard) = Caller::<M>::new(command);
    match address {
        Some(address) => shard.tell(address.shard, move |owner| {
            M::coordinators(owner).submit(owner, address.index, caller);
        }),
        None => caller.refuse(ErrorCode::NotCoordinator),
    }
    heard
}

fn locate(shard: &Shard, topic: &str, key: &str) -> Option<Address> {
    let topic = TopicRef::Name(topic);
    let count = shard.topics().find(topic).ok()?.metadata.partitions.len();
    shard.locate(topic, partition_for(key, count)).ok()
}

async fn hear<R>(progress: oneshot::Receiver<Progress<R>>) -> Progress<R> {
    match progress.await {
        Some(progress) => progress,
        // Shards outlive all connections, unless the whole node is being torn down.
        None => std::future::pending().await,
    }
}

async fn finish<R>(progress: oneshot::Receiver<Progress<R>>) -> R {
    match hear(progress).await {
        Progress::Answered(reply) => reply,
        Progress::Parked { reply, refusal } => reply.await.unwrap_or(refusal),
    }
}
