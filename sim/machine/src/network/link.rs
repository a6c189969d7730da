//! One TCP connection: two ordered streams of bytes, each with a delay and a bounded buffer.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::Waker;

use bytes::Bytes;
use klamm_runtime::Instant;

use crate::locked;

/// One direction.
#[derive(Default)]
pub(super) struct Stream {
    /// Each piece with the time at which it arrives.
    pub pieces: VecDeque<(Instant, Bytes)>,
    pub queued_bytes: usize,
    /// The sender has finished.
    pub closed: bool,
    /// The receiver has gone.
    pub abandoned: bool,
    pub receiver: Option<Waker>,
    pub sender: Option<Waker>,
}

pub(super) struct Link {
    pub machines: [IpAddr; 2],
    /// By the side that sends.
    pub streams: [Stream; 2],
    pub capacity_bytes: usize,
    /// The sides that know of a reset.
    pub reset: [bool; 2],
}

impl Link {
    pub fn wake_all(&mut self) {
        for stream in &mut self.streams {
            stream.receiver.take().into_iter().for_each(Waker::wake);
            stream.sender.take().into_iter().for_each(Waker::wake);
        }
    }

    pub fn reset(&mut self, side: usize) {
        self.reset[side] = true;
        self.wake_all();
    }
}

/// One side of a link, which it closes when dropped.
pub(super) struct Endpoint {
    pub link: Arc<Mutex<Link>>,
    pub side: usize,
}

impl Endpoint {
    pub fn link(&self) -> MutexGuard<'_, Link> {
        locked(&self.link)
    }

    pub fn close(&self) {
        let mut link = self.link();
        // After a reset this side has nothing more to say, and a dead machine says nothing.
        if !link.reset[self.side] {
            link.streams[self.side].closed = true;
            link.streams[1 - self.side].abandoned = true;
            link.wake_all();
        }
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        self.close();
    }
}
