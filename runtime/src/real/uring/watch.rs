//! A descriptor's readiness, kept up to date by one multishot poll for its whole life.

use std::cell::Cell;
use std::os::fd::RawFd;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use libc::{POLLERR, POLLHUP, POLLIN, POLLOUT, POLLRDHUP};

use super::Uring;
use super::ring::WatchKey;
use crate::real::driver::{Direction, Watch};

#[derive(Default)]
struct Side {
    is_ready: Cell<bool>,
    has_ended: Cell<bool>,
    waiter: Cell<Option<Waker>>,
}

impl Side {
    fn report(&self, is_ready: bool, has_ended: bool) {
        self.has_ended.set(self.has_ended.get() || has_ended);
        if is_ready || has_ended {
            self.is_ready.set(true);
            if let Some(waiter) = self.waiter.take() {
                waiter.wake();
            }
        }
    }
}

#[derive(Default)]
pub(super) struct Readiness {
    read: Side,
    write: Side,
}

impl Readiness {
    /// Takes in the events of a poll.
    pub fn report(&self, events: i16) {
        let any = |wanted: i16| events & wanted != 0;
        let ended = any(POLLHUP | POLLERR);
        self.read.report(any(POLLIN), ended || any(POLLRDHUP));
        self.write.report(any(POLLOUT), ended);
    }
}

pub(in crate::real) struct RingWatch {
    driver: Rc<Uring>,
    key: WatchKey,
    readiness: Rc<Readiness>,
}

impl RingWatch {
    pub(super) fn new(driver: &Rc<Uring>, descriptor: RawFd) -> Self {
        let (key, readiness) = driver.ring.watch(descriptor, POLLIN | POLLOUT | POLLRDHUP);
        Self {
            driver: Rc::clone(driver),
            key,
            readiness,
        }
    }

    fn side(&self, direction: Direction) -> &Side {
        match direction {
            Direction::Read => &self.readiness.read,
            Direction::Write => &self.readiness.write,
        }
    }
}

impl Watch for RingWatch {
    fn poll_ready(&self, direction: Direction, context: &mut Context<'_>) -> Poll<()> {
        let side = self.side(direction);
        if side.is_ready.get() {
            return Poll::Ready(());
        }
        let known = side.waiter.take();
        let known = known.filter(|waiter| waiter.will_wake(context.waker()));
        side.waiter
            .set(known.or_else(|| Some(context.waker().clone())));
        Poll::Pending
    }

    fn is_ready(&self, direction: Direction) -> bool {
        self.side(direction).is_ready.get()
    }

    fn clear(&self, direction: Direction) {
        let side = self.side(direction);
        side.is_ready.set(side.has_ended.get());
    }
}

impl Drop for RingWatch {
    fn drop(&mut self) {
        self.driver.ring.unwatch(self.key);
    }
}
