//! Bounded queues from one core to another.
//!
//! A message is visible to a running receiver at once. A waiting receiver is woken once for all
//! that the sending core's ready tasks have sent, so a burst costs one wake-up. Only [`Waker`]s
//! are used, which makes the queues the same on every back end.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering, fence};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker, ready};
use std::{fmt, mem};

use futures_util::task::AtomicWaker;
use rtrb::{Consumer, Producer, PushError, RingBuffer};

use crate::Core;

/// A queue with room for `capacity` messages, all allocated now.
pub fn channel<T: Send + 'static>(capacity: usize) -> (Inlet<T>, Receiver<T>) {
    assert!(capacity > 0, "a queue without room can carry nothing");
    let (producer, consumer) = RingBuffer::new(capacity);
    let link = Arc::new(Link::default());
    let inlet = Inlet {
        producer: RefCell::new(producer),
        link: Arc::clone(&link),
    };
    (inlet, Receiver { consumer, link })
}

/// A message that was not sent.
#[derive(PartialEq, Eq)]
pub enum SendError<T> {
    /// Only from [`Sender::try_send`].
    Full(T),
    /// The receiver is gone.
    Closed(T),
}

impl<T> fmt::Debug for SendError<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Full(_) => "Full",
            Self::Closed(_) => "Closed",
        })
    }
}

#[derive(Default)]
struct Link {
    /// One end is gone.
    closed: AtomicBool,
    receiver: AtomicWaker,
    /// Spares the receiver the lock while `senders` is empty.
    room_wanted: AtomicBool,
    senders: Mutex<Vec<Waker>>,
}

impl Link {
    fn is_closed(&self) -> bool {
        self.closed.load(Ordering::Acquire)
    }

    fn close(&self) {
        self.closed.store(true, Ordering::Release);
        self.receiver.wake();
        self.wake_senders();
    }

    fn await_room(&self, waker: &Waker) {
        let mut senders = self.senders.lock().expect("no holder panics");
        if !senders.last().is_some_and(|last| last.will_wake(waker)) {
            senders.push(waker.clone());
        }
        self.room_wanted.store(true, Ordering::Relaxed);
        // Pairs with the fence in `wake_senders`: the sender sees the room, or is seen waiting.
        fence(Ordering::SeqCst);
    }

    fn wake_senders(&self) {
        fence(Ordering::SeqCst);
        if self.room_wanted.load(Ordering::Relaxed) {
            let mut senders = self.senders.lock().expect("no holder panics");
            self.room_wanted.store(false, Ordering::Relaxed);
            let waiting = mem::take(&mut *senders);
            drop(senders);
            waiting.into_iter().for_each(Waker::wake);
        }
    }
}

/// The sending end on its way to the core that will use it.
pub struct Inlet<T> {
    producer: RefCell<Producer<T>>,
    link: Arc<Link>,
}

impl<T> Inlet<T> {
    pub fn bind(self, core: &Core) -> Sender<T> {
        Sender(Rc::new(Bound {
            inlet: self,
            core: core.clone(),
            wake_queued: Cell::new(false),
        }))
    }
}

impl<T> Drop for Inlet<T> {
    fn drop(&mut self) {
        self.link.close();
    }
}

struct Bound<T> {
    inlet: Inlet<T>,
    core: Core,
    wake_queued: Cell<bool>,
}

/// The sending end, shared by the tasks of one core. The queue closes with its last clone.
pub struct Sender<T>(Rc<Bound<T>>);

impl<T> Clone for Sender<T> {
    fn clone(&self) -> Self {
        Self(Rc::clone(&self.0))
    }
}

impl<T: 'static> Sender<T> {
    pub fn try_send(&self, message: T) -> Result<(), SendError<T>> {
        if self.is_closed() {
            return Err(SendError::Closed(message));
        }
        let pushed = self.0.inlet.producer.borrow_mut().push(message);
        pushed.map_err(|PushError::Full(message)| SendError::Full(message))?;
        if !self.0.wake_queued.replace(true) {
            let bound = Rc::clone(&self.0);
            self.0.core.spawn(async move {
                bound.wake_queued.set(false);
                bound.inlet.link.receiver.wake();
            });
        }
        Ok(())
    }

    /// Waits for room and sends. Tasks that wait together go on in no particular order.
    pub async fn send(&self, message: T) -> Result<(), SendError<T>> {
        poll_fn(|context| self.poll_room(context)).await;
        self.try_send(message)
    }

    /// Ready when the next [`Self::try_send`] will not find the queue full.
    pub fn poll_room(&self, context: &mut Context<'_>) -> Poll<()> {
        let Inlet { producer, link } = &self.0.inlet;
        let is_full = || producer.borrow().is_full() && !link.is_closed();
        if is_full() {
            link.await_room(context.waker());
            if is_full() {
                return Poll::Pending;
            }
        }
        Poll::Ready(())
    }

    /// Whether the receiver is gone.
    pub fn is_closed(&self) -> bool {
        self.0.inlet.link.is_closed()
    }
}

/// The receiving end. Dropping it drops the messages that wait in the queue; one sent at that
/// very moment is dropped with the sender.
pub struct Receiver<T> {
    consumer: Consumer<T>,
    link: Arc<Link>,
}

impl<T> Receiver<T> {
    pub fn try_receive(&mut self) -> Option<T> {
        let message = self.consumer.pop().ok()?;
        self.link.wake_senders();
        Some(message)
    }

    /// The next message, or `None` once the sender is gone and the queue is empty.
    pub fn poll_receive(&mut self, context: &mut Context<'_>) -> Poll<Option<T>> {
        ready!(self.poll_filled(context));
        Poll::Ready(self.try_receive())
    }

    /// As [`Self::poll_receive`]. Dropping the future loses nothing.
    pub async fn receive(&mut self) -> Option<T> {
        poll_fn(|context| self.poll_receive(context)).await
    }

    fn poll_filled(&self, context: &mut Context<'_>) -> Poll<()> {
        if self.consumer.is_empty() {
            self.link.receiver.register(context.waker());
            if !self.link.is_closed() && self.consumer.is_empty() {
                return Poll::Pending;
            }
        }
        Poll::Ready(())
    }
}

impl<T> Drop for Receiver<T> {
    fn drop(&mut self) {
        self.link.close();
        while self.consumer.pop().is_ok() {}
    }
}
