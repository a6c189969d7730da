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
    /// Nothing has got through since then.
    pub blocked_since: Option<Instant>,
    pub receiver: Option<Waker>,
    pub sender: Option<Waker>,
}

impl Stream {
    /// The pieces that arrive by this time can be read.
    pub fn horizon(&self, now: Instant) -> Instant {
        self.blocked_since.unwrap_or(now)
    }
}

/// When a side learns that the other has no such connection.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Notice {
    /// As soon as packets reach it.
    Sent,
    /// Only in answer to bytes of its own.
    WhenAsked,
}

pub(super) struct Link {
    /// The one that connected comes first.
    pub machines: [IpAddr; 2],
    /// The one that was listened on.
    pub port: u16,
    /// By the side that sends.
    pub streams: [Stream; 2],
    pub capacity_bytes: usize,
    /// The sides that know of a reset.
    pub reset: [bool; 2],
    /// By the side that has yet to learn of a reset.
    pub notices: [Option<Notice>; 2],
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

    pub fn is_blocked(&self) -> bool {
        self.streams.iter().any(|it| it.blocked_since.is_some())
    }

    pub fn deliver_resets(&mut self) {
        for side in 0..2 {
            let arrives = self.notices[side].is_some_and(|notice| match notice {
                Notice::Sent => self.streams[1 - side].blocked_since.is_none(),
                Notice::WhenAsked => !self.is_blocked() && self.streams[side].queued_bytes > 0,
            });
            if arrives {
                self.notices[side] = None;
                self.reset(side);
            }
        }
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
