//! The portable back end: tokio's single-threaded runtime on epoll, with disk jobs on a pool.
//!
//! There are no shares here. A background task yields after a short slice, and resumes only when
//! the other ready tasks have run and the kernel has been asked for events.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::io;
use std::os::fd::RawFd;
use std::panic::AssertUnwindSafe;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::runtime::{Builder, LocalOptions, LocalRuntime};

use super::driver::{Direction, Driver, Executor, Slice, Watch};
use super::job::{self, Job, Progress};
use super::{Machine, core};
use crate::backend::CoreMain;
use crate::{Priority, oneshot};

pub(super) struct PortableExecutor {
    runtime: LocalRuntime,
    machine: Arc<Machine>,
}

impl PortableExecutor {
    pub fn new(machine: &Arc<Machine>) -> io::Result<Self> {
        let mut builder = Builder::new_current_thread();
        Ok(Self {
            runtime: builder.enable_all().build_local(LocalOptions::default())?,
            machine: Arc::clone(machine),
        })
    }
}

impl Executor for PortableExecutor {
    fn run(self: Box<Self>, main: CoreMain) {
        let (running, ended) = oneshot::channel();
        let tasks = Rc::new(Tasks {
            running: RefCell::new(Some(running)),
            slice: Slice::default(),
            is_closed: Cell::new(false),
        });
        let driver = Rc::new(Portable {
            tasks: Rc::clone(&tasks),
            machine: Arc::clone(&self.machine),
        });
        let core = core::new(&driver, &self.machine);
        self.runtime.block_on(async {
            let tasks = Rc::clone(&tasks);
            core.clone().spawn(async move {
                main(core).await;
                tasks.end();
            });
            ended.await
        });
    }
}

struct Tasks {
    /// Dropped to end the core.
    running: RefCell<Option<oneshot::Sender<()>>>,
    slice: Slice,
    is_closed: Cell<bool>,
}

impl Tasks {
    fn end(&self) {
        self.is_closed.set(true);
        self.running.take();
    }
}

struct Portable {
    tasks: Rc<Tasks>,
    machine: Arc<Machine>,
}

impl Driver for Portable {
    type Watch = AsyncFd<RawFd>;

    fn spawn(&self, priority: Priority, mut task: LocalBoxFuture<'static, ()>) {
        if self.tasks.is_closed.get() {
            return;
        }
        let tasks = Rc::clone(&self.tasks);
        tokio::task::spawn_local(async move {
            let sliced = poll_fn(|context| {
                if tasks.is_closed.get() {
                    return Poll::Pending;
                }
                tasks.slice.begin(priority);
                task.as_mut().poll(context)
            });
            // tokio would carry on without the task.
            if AssertUnwindSafe(sliced).catch_unwind().await.is_err() {
                tasks.end();
            }
        });
    }

    fn slice(&self) -> &Slice {
        &self.tasks.slice
    }

    fn yield_now(&self) -> LocalBoxFuture<'static, ()> {
        Box::pin(tokio::task::yield_now())
    }

    fn sleep_until(self: &Rc<Self>, deadline: time::Instant) -> LocalBoxFuture<'static, ()> {
        Box::pin(tokio::time::sleep_until(deadline.into()))
    }

    #[allow(unsafe_code)]
    unsafe fn watch(self: &Rc<Self>, descriptor: RawFd) -> io::Result<Self::Watch> {
        // SAFETY: the caller keeps the descriptor open for as long as the watch.
        Ok(unsafe { AsyncFd::register(descriptor) }?)
    }

    async fn run<J: Job>(&self, mut job: J) -> io::Result<J> {
        let work = move || {
            while let Progress::CallAgain = job::step(&mut job, 0)? {}
            Ok(job)
        };
        self.machine.pools.data.run(work).await
    }
}

fn interest(direction: Direction) -> Interest {
    match direction {
        Direction::Read => Interest::READABLE,
        Direction::Write => Interest::WRITABLE,
    }
}

impl Watch for AsyncFd<RawFd> {
    fn poll_ready(&self, direction: Direction, context: &mut Context<'_>) -> Poll<()> {
        // The one error is that the runtime is gone, and then no task is polled.
        match direction {
            Direction::Read => self.poll_read_ready(context).map(drop),
            Direction::Write => self.poll_write_ready(context).map(drop),
        }
    }

    fn is_ready(&self, direction: Direction) -> bool {
        self.try_io(interest(direction), |_| Ok(())).is_ok()
    }

    fn clear(&self, direction: Direction) {
        // Reporting `WouldBlock` is tokio's way to clear readiness outside a poll.
        let would_block = |_: &RawFd| Err::<(), _>(io::ErrorKind::WouldBlock.into());
        let _ = self.try_io(interest(direction), would_block);
    }
}
