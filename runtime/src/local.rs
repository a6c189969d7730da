//! Waiting between the tasks of one core.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::task::{Poll, Waker};

/// Wakes the tasks that wait for a condition to become true.
#[derive(Default)]
pub struct Signal {
    waiters: RefCell<Vec<Waker>>,
}

impl Signal {
    /// Has every waiter test its condition again.
    pub fn notify(&self) {
        self.waiters.borrow_mut().drain(..).for_each(Waker::wake);
    }

    /// Has `waker` woken by the next [`Self::notify`].
    pub fn register(&self, waker: &Waker) {
        let mut waiters = self.waiters.borrow_mut();
        // A task polled twice in a row is the common repeat; a full search would be quadratic.
        if !waiters.last().is_some_and(|last| last.will_wake(waker)) {
            waiters.push(waker.clone());
        }
    }

    /// Waits until `check` gives a value.
    pub async fn wait_for<T>(&self, mut check: impl FnMut() -> Option<T>) -> T {
        poll_fn(|context| match check() {
            Some(value) => Poll::Ready(value),
            None => {
                self.register(context.waker());
                Poll::Pending
            }
        })
        .await
    }

    pub async fn wait_until(&self, mut condition: impl FnMut() -> bool) {
        self.wait_for(|| condition().then_some(())).await;
    }
}

/// Lets one task at a time through a sequence of I/O.
#[derive(Default)]
pub struct Turn {
    taken: Cell<bool>,
    released: Signal,
}

impl Turn {
    pub async fn take(&self) -> TurnGuard<'_> {
        self.released.wait_until(|| !self.taken.replace(true)).await;
        TurnGuard(self)
    }

    pub fn is_taken(&self) -> bool {
        self.taken.get()
    }
}

pub struct TurnGuard<'a>(&'a Turn);

impl Drop for TurnGuard<'_> {
    fn drop(&mut self) {
        self.0.taken.set(false);
        self.0.released.notify();
    }
}
