//! One connection between two nodes: the handshake, then messages both ways until it fails.

use std::cell::{Cell, RefCell};
use std::io::{self, IoSlice};
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures_util::future::select;
use klamm_controller::format::peer::{Hello, Message};
use klamm_controller::{Corrupt, Link};
use klamm_runtime::Socket;
use klamm_runtime::local::Signal;

use super::{Event, Shared};

/// Nodes speak several times in an election timeout. This many of silence end a connection.
const SILENT_ELECTION_TIMEOUTS: u32 = 3;
const RECEIVE_BYTES: usize = 64 << 10;
/// A peer that lets more than this pile up behind what is being sent is dropped.
const MAX_QUEUED_BYTES: usize = 64 << 20;
const FRAMES_PER_SEND: usize = 64;

/// Why a connection ended, or was not made.
#[derive(Debug, thiserror::Error)]
pub enum Trouble {
    #[error(transparent)]
    Io(#[from] io::Error),
    /// The other end is no node of this cluster, or not the one that was meant.
    #[error("{0}")]
    Unwelcome(String),
}

impl From<Corrupt> for Trouble {
    fn from(reason: Corrupt) -> Self {
        Self::Unwelcome(reason.to_string())
    }
}

#[derive(Default)]
pub struct Outbox {
    frames: RefCell<Vec<Bytes>>,
    bytes: Cell<usize>,
    has_overflowed: Cell<bool>,
    filled: Signal,
}

impl Outbox {
    pub fn push(&self, frame: Bytes) {
        // One frame of any size always fits, and so do small ones behind it.
        let mut frames = self.frames.borrow_mut();
        if self.bytes.get() > MAX_QUEUED_BYTES {
            self.has_overflowed.set(true);
        } else {
            let counted = frame.len().min(MAX_QUEUED_BYTES / 2);
            self.bytes.set(self.bytes.get() + counted);
            frames.push(frame);
        }
        self.filled.notify();
    }

    async fn send_all(&self, socket: &Socket) -> Result<(), Trouble> {
        while !self.has_overflowed.get() {
            (self.filled.wait_until(|| !self.frames.borrow().is_empty())).await;
            self.bytes.set(0);
            for frames in self.frames.take().chunks(FRAMES_PER_SEND) {
                let mut parts: Vec<_> = frames.iter().map(|frame| IoSlice::new(frame)).collect();
                socket.send(&mut parts, false).await?;
            }
        }
        Err(io::Error::other("it does not keep up with what it is sent").into())
    }
}

/// A node of this cluster, or one that has none yet.
pub struct Peer {
    pub hello: Hello,
    pub socket: Socket,
    received: BytesMut,
}

impl Peer {
    /// Both ends speak first, so a stranger learns why it is turned away.
    pub async fn greet(shared: &Shared, socket: Socket) -> Result<Self, Trouble> {
        let (mut received, silence) = (BytesMut::new(), silence_of(&shared.hello));
        let exchange = async {
            let own = shared.hello.encode();
            socket.send(&mut [IoSlice::new(&own)], false).await?;
            loop {
                if let Some(hello) = Hello::take(&mut received)? {
                    return Ok::<_, Trouble>(hello);
                }
                receive(shared, &socket, &mut received, silence).await?;
            }
        };
        let exchanged = shared.core.timeout(silence, exchange).await;
        let hello = exchanged.ok_or_else(silent)??;
        match shared.hello.objection(&hello) {
            Some(reason) => Err(Trouble::Unwelcome(reason)),
            None => Ok(Self {
                hello,
                socket,
                received,
            }),
        }
    }

    /// Reports the connection, its messages and its end.
    pub async fn converse(self, shared: &Shared, link: Link) -> Trouble {
        // The peer speaks at the pace of its own settings.
        let silence = silence_of(&shared.hello).max(silence_of(&self.hello));
        let outbox = Rc::new(Outbox::default());
        let connected = (Event::Connected(link, self.hello), Some(Rc::clone(&outbox)));
        shared.events.borrow_mut().push_back(connected);
        let receiving = pin!(receive_all(
            shared,
            &self.socket,
            self.received,
            link,
            silence
        ));
        let sending = pin!(outbox.send_all(&self.socket));
        let (ended, _) = select(receiving, sending).await.factor_first();
        self.socket.shutdown();
        shared.tell(Event::Closed(link));
        ended.expect_err("neither direction ends without a reason")
    }
}

async fn receive_all(
    shared: &Shared,
    socket: &Socket,
    mut received: BytesMut,
    link: Link,
    silence: Duration,
) -> Result<(), Trouble> {
    loop {
        while let Some(message) = Message::take(&mut received)? {
            shared.room_for_events().await;
            shared.tell(Event::Message(link, message));
        }
        if received.is_empty() {
            // Gives back what a snapshot made it grow to.
            received = BytesMut::new();
        }
        receive(shared, socket, &mut received, silence).await?;
    }
}

async fn receive(
    shared: &Shared,
    socket: &Socket,
    received: &mut BytesMut,
    silence: Duration,
) -> io::Result<()> {
    let receiving = socket.receive(received, RECEIVE_BYTES);
    match (shared.core.timeout(silence, receiving).await).ok_or_else(silent)?? {
        0 => Err(io::Error::other("it closed the connection")),
        _ => Ok(()),
    }
}

fn silence_of(hello: &Hello) -> Duration {
    SILENT_ELECTION_TIMEOUTS * Duration::from_millis(hello.election_timeout_ms.into())
}

fn silent() -> io::Error {
    io::Error::new(io::ErrorKind::TimedOut, "it has gone silent")
}
