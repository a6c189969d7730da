//! Lets a follower's connection in, and takes it to the shard that it asks for.

use std::io::IoSlice;
use std::rc::Rc;

use bytes::BytesMut;
use klamm_runtime::Socket;

use super::feed;
use super::link::LinkError;
use super::wire::{Greeting, ToFollower};
use crate::acceptor::Admission;
use crate::shard::Shard;

/// `frame` is the greeting. The connection counts against the node's limits while the link lasts.
pub async fn enter(
    shard: &Rc<Shard>,
    socket: Socket,
    listener: &str,
    frame: &[u8],
    admission: Admission,
) -> Result<(), LinkError> {
    let greeting = Greeting::decode(frame)?;
    check(shard, listener, &greeting).map_err(LinkError::Refused)?;
    let (shards, target) = (shard.count() as u16, usize::from(greeting.shard));
    if greeting.shards != shards {
        let mut out = BytesMut::new();
        ToFollower::Welcome { shards }.encode(&mut out);
        return Ok(socket.send(&mut [IoSlice::new(&out)], false).await?);
    }
    let connection = socket.release()?;
    shard.tell(target, move |shard| {
        let shard = Rc::clone(shard);
        shard.core.clone().spawn(async move {
            let error = match shard.core.adopt(connection) {
                Ok(socket) => feed::serve(&shard, socket, &greeting).await,
                Err(error) => error.into(),
            };
            match error {
                LinkError::Wire(_) | LinkError::Refused(_) => {
                    tracing::warn!("closed the link from broker {}: {error}", greeting.follower);
                }
                _ => tracing::debug!("the link from broker {} ended: {error}", greeting.follower),
            }
            drop(admission);
        });
    });
    Ok(())
}

fn check(shard: &Shard, listener: &str, greeting: &Greeting) -> Result<(), &'static str> {
    if listener != shard.settings.inter_broker_listener {
        Err("it asked to replicate on a listener that is not the inter-broker one")
    } else if greeting.cluster_id != shard.replication.image().cluster_id().as_bytes() {
        Err("it belongs to another cluster")
    } else if greeting.leader != shard.settings.node_id {
        Err("it took this address for another broker's")
    } else if greeting.shard >= greeting.shards {
        Err("it asked for a shard that does not exist")
    } else if (shard.replication).is_outdated(greeting.follower, greeting.broker_epoch) {
        Err("its broker has registered again")
    } else {
        Ok(())
    }
}
