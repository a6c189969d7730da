//! One value from any thread to a task on any core.

use std::future::Future;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll, Waker};

pub fn channel<T>() -> (Sender<T>, Receiver<T>) {
    let state = Arc::new(Mutex::new(State {
        value: None,
        closed: false,
        receiver: None,
    }));
    (Sender(End(Arc::clone(&state))), Receiver(End(state)))
}

struct State<T> {
    value: Option<T>,
    /// One end is gone.
    closed: bool,
    receiver: Option<Waker>,
}

struct End<T>(Arc<Mutex<State<T>>>);

impl<T> End<T> {
    fn state(&self) -> MutexGuard<'_, State<T>> {
        self.0.lock().expect("no holder panics")
    }
}

pub struct Sender<T>(End<T>);

impl<T> Sender<T> {
    /// The value is dropped if the receiver is gone.
    pub fn send(self, value: T) {
        self.0.state().value = Some(value);
    }

    /// Whether the receiver is gone.
    pub fn is_closed(&self) -> bool {
        self.0.state().closed
    }
}

impl<T> Drop for Sender<T> {
    fn drop(&mut self) {
        let mut state = self.0.state();
        state.closed = true;
        let receiver = state.receiver.take();
        drop(state);
        if let Some(receiver) = receiver {
            receiver.wake();
        }
    }
}

/// Gives the value, or `None` if the sender went without sending.
pub struct Receiver<T>(End<T>);

impl<T> Future for Receiver<T> {
    type Output = Option<T>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<T>> {
        let mut state = self.0.state();
        if state.closed {
            return Poll::Ready(state.value.take());
        }
        state.receiver = Some(context.waker().clone());
        Poll::Pending
    }
}

impl<T> Drop for Receiver<T> {
    fn drop(&mut self) {
        let mut state = self.0.state();
        state.closed = true;
        state.receiver = None;
    }
}
