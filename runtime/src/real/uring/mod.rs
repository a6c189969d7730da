//! The io_uring back end: glommio runs the tasks and divides the core between its foreground and
//! background queues, and one ring of our own does all the waiting.
//!
//! glommio's reactor stays idle. Each time that it sleeps it rearms two timers, links two rings
//! and interrupts the process's other cores with a memory barrier, and it lacks multishot polls,
//! `RWF_DSYNC` and writes from the caller's memory. Here a turn of the loop makes no system call
//! of its own while there is work, and one to sleep.

mod ring;
mod tasks;
mod timers;
mod watch;

use std::ffi::CString;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{self, Duration};

use futures_util::future::LocalBoxFuture;
use glommio::{LocalExecutor, LocalExecutorBuilder, Placement};

use self::ring::Ring;
use self::tasks::Tasks;
use self::timers::Timers;
use self::watch::RingWatch;
use super::driver::{Driver, Executor, Loan, Slice};
use super::job::Job;
use super::{Machine, core, system};
use crate::Priority;
use crate::backend::CoreMain;

/// glommio refuses to start with less.
const MIN_LOCKED_MEMORY_BYTES: u64 = 512 << 10;
/// The least that glommio takes, for rings and buffers that carry no I/O.
const GLOMMIO_IO_MEMORY_BYTES: usize = 64 << 10;
const GLOMMIO_RING_DEPTH: usize = 8;
/// Slices are measured by the clock instead, so that an idle core has no timer to wake it.
const GLOMMIO_PREEMPT_TIMER: Duration = Duration::from_secs(365 * 24 * 3600);

/// Says why this process cannot use io_uring, if it cannot.
pub(super) fn probe() -> io::Result<()> {
    let limit = system::locked_memory_limit_bytes()?;
    if limit < MIN_LOCKED_MEMORY_BYTES {
        return Err(io::Error::other(format!(
            "io_uring needs a locked-memory limit (ulimit -l) of {} KiB, and it is {} KiB",
            MIN_LOCKED_MEMORY_BYTES >> 10,
            limit >> 10,
        )));
    }
    ring::create()?;
    glommio::early_init();
    Ok(())
}

pub(super) struct UringExecutor {
    executor: LocalExecutor,
    ring: Ring,
    inbox: Arc<tasks::Inbox>,
    machine: Arc<Machine>,
}

impl UringExecutor {
    pub fn new(machine: &Arc<Machine>, thread_name: &str) -> io::Result<Self> {
        let ring = Ring::new(&machine.cpus)?;
        // glommio starts a helper thread, never used here, which takes its starter's name.
        system::set_thread_name(c"glommio-helper")?;
        let executor = LocalExecutorBuilder::new(Placement::Unbound)
            .io_memory(GLOMMIO_IO_MEMORY_BYTES)
            .ring_depth(GLOMMIO_RING_DEPTH)
            .preempt_timer(GLOMMIO_PREEMPT_TIMER)
            .make();
        system::set_thread_name(&CString::new(thread_name)?)?;
        Ok(Self {
            executor: executor?,
            ring,
            inbox: Arc::new(tasks::Inbox::new()?),
            machine: Arc::clone(machine),
        })
    }
}

impl Executor for UringExecutor {
    fn run(self: Box<Self>, main: CoreMain) {
        let Self {
            executor,
            ring,
            inbox,
            machine,
        } = *self;
        executor.run(async move {
            // Nothing reads the counter: each write to it is an event, which is all that is needed.
            let _doorbell = ring.watch(inbox.doorbell.as_raw_fd(), libc::POLLIN);
            let driver = Rc::new(Uring {
                ring,
                tasks: Tasks::install(inbox),
                timers: Timers::default(),
            });
            let core = core::new(&driver, &machine);
            let tasks = Rc::clone(&driver.tasks);
            core.clone().spawn(async move {
                main(core).await;
                tasks.end();
            });
            driver.drive().await;
            driver.tasks.drop_all();
            driver.ring.finish_jobs();
        });
    }
}

struct Uring {
    ring: Ring,
    tasks: Rc<Tasks>,
    timers: Timers,
}

impl Uring {
    /// The loop, as a foreground task that runs behind each batch of ready tasks. Either it or
    /// another task is always ready, so glommio never parks.
    async fn drive(&self) {
        while !self.tasks.has_ended() {
            if !self.tasks.any_ready() && !self.ring.has_events() && self.tasks.begin_sleep() {
                self.ring.sleep(self.timers.time_to_next());
                // glommio charges the sleep to the foreground queue. Settling that before any
                // background task wakes keeps it from counting as time owed to the background.
                glommio::executor().yield_task_queue_now().await;
            }
            self.tasks.take_remote_wakes();
            self.ring.dispatch_events();
            self.timers.wake_due();
            self.tasks.let_ready_tasks_run().await;
        }
    }
}

impl Driver for Uring {
    type Watch = RingWatch;

    fn spawn(&self, priority: Priority, task: LocalBoxFuture<'static, ()>) {
        self.tasks.spawn(priority, task);
    }

    fn slice(&self) -> &Slice {
        &self.tasks.slice
    }

    fn yield_now(&self) -> LocalBoxFuture<'static, ()> {
        Box::pin(async { glommio::executor().yield_now().await })
    }

    fn sleep_until(self: &Rc<Self>, deadline: time::Instant) -> LocalBoxFuture<'static, ()> {
        let driver = Rc::clone(self);
        Box::pin(async move { driver.timers.sleep_until(deadline).await })
    }

    #[allow(unsafe_code)]
    unsafe fn watch(self: &Rc<Self>, descriptor: RawFd) -> io::Result<RingWatch> {
        Ok(RingWatch::new(self, descriptor))
    }

    async fn run<J: Job>(&self, job: J) -> io::Result<J> {
        self.ring.run(job).await
    }

    fn lend(&self, socket: BorrowedFd<'_>, loan: Loan, flags: i32) -> io::Result<usize> {
        self.ring.lend(socket, loan, flags)
    }
}
