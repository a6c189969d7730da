//! The part in which the two real back ends differ: running tasks, and waiting.

use std::cell::Cell;
use std::io;
use std::os::fd::{BorrowedFd, RawFd};
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::{self, Duration};

use bytes::Bytes;
use futures_util::future::LocalBoxFuture;

use super::job::Job;
use crate::Priority;
use crate::backend::CoreMain;

/// How long a task that asks may run before it is told to yield.
const FOREGROUND_SLICE: Duration = Duration::from_micros(500);
/// Short, because a finished disk write or a new request waits for the end of the slice.
const BACKGROUND_SLICE: Duration = Duration::from_micros(50);

/// A core that is set up on the current thread and has not run yet.
pub(super) trait Executor {
    /// Returns when `main` has ended or any task has panicked, having dropped every task.
    fn run(self: Box<Self>, main: CoreMain);
}

pub(super) trait Driver: 'static {
    type Watch: Watch;

    fn spawn(&self, priority: Priority, task: LocalBoxFuture<'static, ()>);
    fn slice(&self) -> &Slice;
    fn yield_now(&self) -> LocalBoxFuture<'static, ()>;
    fn sleep_until(self: &Rc<Self>, deadline: time::Instant) -> LocalBoxFuture<'static, ()>;

    /// Starts following a non-blocking descriptor.
    ///
    /// # Safety
    ///
    /// The descriptor must stay open until the watch is dropped.
    #[allow(unsafe_code)]
    unsafe fn watch(self: &Rc<Self>, descriptor: RawFd) -> io::Result<Self::Watch>;

    /// Runs a job off the core. Once polled, it runs to its end even if the future is dropped.
    async fn run<J: Job>(&self, job: J) -> io::Result<J>;

    /// One non-blocking `sendmsg` that leaves the bytes where they are.
    fn lend(&self, _socket: BorrowedFd<'_>, _loan: Loan, _flags: i32) -> io::Result<usize> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

/// Memory that the network reads from until the peer has acknowledged it.
pub(super) struct Loan {
    pub parts: Vec<Bytes>,
    /// Cleared if the kernel had to copy after all, as it does for a peer on the same machine.
    pub is_worthwhile: Rc<Cell<bool>>,
}

#[derive(Clone, Copy)]
pub(super) enum Direction {
    Read,
    Write,
}

/// What the kernel last said about a descriptor. No method makes a system call.
pub(super) trait Watch: 'static {
    fn poll_ready(&self, direction: Direction, context: &mut Context<'_>) -> Poll<()>;
    fn is_ready(&self, direction: Direction) -> bool;
    /// Not ready until the kernel's next event. A direction that has ended stays ready.
    fn clear(&self, direction: Direction);
}

/// The time that the running task has left. The clock is read only for tasks that ask.
#[derive(Default)]
pub(super) struct Slice {
    length: Cell<Duration>,
    end: Cell<Option<time::Instant>>,
}

impl Slice {
    /// Called before each poll of a task.
    pub fn begin(&self, priority: Priority) {
        self.length.set(match priority {
            Priority::Foreground => FOREGROUND_SLICE,
            Priority::Background => BACKGROUND_SLICE,
        });
        self.end.set(None);
    }

    pub fn is_spent(&self) -> bool {
        let now = time::Instant::now();
        let end = self.end.get().unwrap_or_else(|| now + self.length.get());
        self.end.set(Some(end));
        now >= end
    }
}

pub(super) async fn yield_if_needed(driver: &impl Driver) {
    if driver.slice().is_spent() {
        driver.yield_now().await;
    }
}
