//! A client's connection: one task, which steps a state machine whenever anything wakes it.

mod frames;
mod outbox;
mod patience;
mod pipeline;
#[cfg(test)]
mod tests;

use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::ops::ControlFlow;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Poll, Waker};

use klamm_protocol::ErrorCode;
use klamm_protocol::frame::{DecodeError, EncodeError};
use klamm_runtime::local::Signal;
use slab::Slab;

pub use self::outbox::Outbox;
use self::pipeline::Pipeline;
use crate::acceptor::Admission;
use crate::replication::{self, LinkError};
use crate::shard::Shard;

/// A connection on its way from the acceptor to a shard.
pub struct Arrival {
    pub connection: klamm_runtime::Connection,
    /// The listener's name.
    pub listener: Arc<str>,
    pub admission: Admission,
}

/// Why the broker closes a connection.
#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("it announced a frame of {size} bytes, and the limit is {limit}")]
    FrameSize { size: i32, limit: usize },
    #[error(transparent)]
    Decode(#[from] DecodeError),
    #[error("its reply could not be written: {0}")]
    Encode(#[from] EncodeError),
    #[error("a Produce request with acks=0 failed with {0:?}")]
    UnacknowledgedFailure(ErrorCode),
    #[error("it stalled while others waited for memory")]
    Stalled,
    #[error("it was idle for connections.max.idle.ms")]
    Idle,
    #[error(transparent)]
    Link(#[from] LinkError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// What the connections of one shard share.
#[derive(Default)]
pub struct Connections {
    buffers: frames::Buffers,
    tasks: RefCell<Slab<Waker>>,
    none_left: Signal,
}

impl Connections {
    /// Has each connection look at the state of its shard.
    pub fn wake_all(&self) {
        for (_, waker) in self.tasks.borrow().iter() {
            waker.wake_by_ref();
        }
    }

    pub async fn all_closed(&self) {
        self.none_left
            .wait_until(|| self.tasks.borrow().is_empty())
            .await;
    }
}

pub async fn serve(shard: Rc<Shard>, arrival: Arrival) {
    let Arrival {
        connection,
        listener,
        admission,
    } = arrival;
    let peer = connection.peer;
    let socket = match shard.core.adopt(connection) {
        Ok(socket) => socket,
        Err(error) => return tracing::warn!("dropped a connection from {peer}: {error}"),
    };
    let connections = &shard.connections;
    let waker = poll_fn(|context| Poll::Ready(context.waker().clone())).await;
    let key = connections.tasks.borrow_mut().insert(waker);

    let mut pipeline = Pipeline::new(&shard, socket, Arc::clone(&listener), peer.ip());
    while let ControlFlow::Continue(rest) = poll_fn(|context| pipeline.step(context)).await {
        match rest {
            Some(duration) => shard.core.sleep(duration).await,
            None => shard.core.yield_if_needed().await,
        }
    }
    let result = match pipeline.finish() {
        Ok(Some((socket, greeting))) => {
            let entered = replication::enter(&shard, socket, &listener, &greeting, admission);
            entered.await.map_err(Fault::from)
        }
        result => result.map(drop),
    };
    match result {
        Ok(()) => {}
        Err(fault @ (Fault::Idle | Fault::Io(_))) => {
            tracing::debug!("closed the connection from {peer}: {fault}");
        }
        Err(fault) => tracing::warn!("closed the connection from {peer}: {fault}"),
    }

    connections.tasks.borrow_mut().remove(key);
    if connections.tasks.borrow().is_empty() {
        connections.none_left.notify();
    }
}
