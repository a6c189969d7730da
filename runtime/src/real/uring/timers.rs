//! One core's sleeping tasks, by deadline. The earliest becomes the ring's time limit.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

/// A deadline, and a number that tells equal ones apart.
type Key = (Instant, u64);

#[derive(Default)]
pub(super) struct Timers {
    waiting: RefCell<BTreeMap<Key, Waker>>,
    started: Cell<u64>,
}

/// Removes the entry of a sleep that ends or is dropped.
struct Entry<'a>(&'a Timers, Key);

impl Drop for Entry<'_> {
    fn drop(&mut self) {
        self.0.waiting.borrow_mut().remove(&self.1);
    }
}

impl Timers {
    pub async fn sleep_until(&self, deadline: Instant) {
        let number = self.started.replace(self.started.get() + 1);
        let entry = Entry(self, (deadline, number));
        poll_fn(|context| {
            if Instant::now() >= deadline {
                return Poll::Ready(());
            }
            let mut waiting = self.waiting.borrow_mut();
            let waker = waiting.entry(entry.1);
            let waker = waker.or_insert_with(|| context.waker().clone());
            waker.clone_from(context.waker());
            Poll::Pending
        })
        .await;
    }

    pub fn time_to_next(&self) -> Option<Duration> {
        let (deadline, _) = *self.waiting.borrow().first_key_value()?.0;
        Some(deadline.saturating_duration_since(Instant::now()))
    }

    pub fn wake_due(&self) {
        while self.time_to_next() == Some(Duration::ZERO) {
            let due = self.waiting.borrow_mut().pop_first();
            due.expect("there is a next").1.wake();
        }
    }
}
