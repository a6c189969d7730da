//! One core's ring, and the table of what the kernel is doing for it.
//!
//! An entry of the table lives until the kernel's last completion for it, whether or not a task
//! still waits. That is what keeps a job's or a loan's memory valid.
#![allow(unsafe_code)]

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::io;
use std::mem;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::rc::Rc;
use std::task::{Poll, Waker};
use std::time::Duration;

use io_uring::types::{Fd, FsyncFlags, SubmitArgs, Timespec};
use io_uring::{IoUring, cqueue, opcode, squeue};
use slab::Slab;

use super::watch::Readiness;
use crate::real::driver::Loan;
use crate::real::job::{self, Action, Call, Job, Progress};
use crate::real::system;

/// A full queue is submitted early.
const SUBMISSION_ENTRIES: u32 = 128;
/// The kernel keeps further completions aside, and ends the polls that they belong to.
const COMPLETION_ENTRIES: u32 = 4096;
/// Marks a request whose completion means nothing.
const NO_KEY: u64 = u64::MAX;
/// `IORING_SEND_ZC_REPORT_USAGE` and `IORING_NOTIF_USAGE_ZC_COPIED`, from Linux 6.2.
const REPORT_COPYING: u16 = 1 << 3;
const WAS_COPIED: i32 = 1 << 31;

/// A ring with all that this back end needs of it.
pub(super) fn create() -> io::Result<IoUring> {
    let mut builder = IoUring::builder();
    builder.setup_cqsize(COMPLETION_ENTRIES);
    // From Linux 5.19, completions can wait for our next system call instead of interrupting.
    let mut cooperative = builder.clone();
    cooperative.setup_coop_taskrun().setup_taskrun_flag();
    let ring = cooperative.build(SUBMISSION_ENTRIES);
    let ring = ring.or_else(|_| builder.build(SUBMISSION_ENTRIES));
    let ring = ring
        .map_err(|error| io::Error::new(error.kind(), format!("io_uring is refused: {error}")))?;
    // Multishot polls have no flag of their own, and came with this feature.
    if !ring.params().is_feature_resource_tagging() {
        let message = "io_uring needs Linux 5.13 or later";
        return Err(io::Error::new(io::ErrorKind::Unsupported, message));
    }
    Ok(ring)
}

#[derive(Clone, Copy)]
pub(super) struct WatchKey(usize);

enum Pending {
    Watch {
        descriptor: RawFd,
        events: i16,
        readiness: Rc<Readiness>,
    },
    /// A watch that the kernel refused, and whose owner still has the key.
    FailedWatch,
    /// A watch whose owner is gone.
    CancelledWatch,
    Job(Box<dyn Job>, JobState),
    Loan {
        loan: Loan,
        /// The kernel reports a send that took nothing as copied.
        has_sent: bool,
    },
}

enum JobState {
    Awaited(Waker),
    /// Still running, but its task has stopped waiting.
    Abandoned,
    Finished(io::Result<()>),
}

impl Pending {
    fn is_running_job(&self) -> bool {
        matches!(
            self,
            Self::Job(_, JobState::Awaited(_) | JobState::Abandoned)
        )
    }
}

pub(super) struct Ring {
    ring: RefCell<IoUring>,
    pending: RefCell<Slab<Pending>>,
    /// The result of the one call of [`Self::lend`] that can be under way.
    lent: Cell<Option<io::Result<usize>>>,
}

impl Ring {
    /// The kernel's worker threads for this ring will run on `cpus`.
    pub fn new(cpus: &[usize]) -> io::Result<Self> {
        let ring = create()?;
        // Left alone they use every CPU of the cgroup, also those that the process was kept off.
        if let Err(error) = ring.submitter().register_iowq_aff(&system::cpu_set(cpus)?) {
            tracing::debug!("io_uring's workers may run on any CPU: {error}");
        }
        Ok(Self {
            ring: RefCell::new(ring),
            pending: RefCell::default(),
            lent: Cell::new(None),
        })
    }

    /// Starts reporting `events`, from the end of this turn. The descriptor stays open until
    /// [`Self::unwatch`].
    pub fn watch(&self, descriptor: RawFd, events: i16) -> (WatchKey, Rc<Readiness>) {
        let readiness = Rc::<Readiness>::default();
        let key = self.pending.borrow_mut().insert(Pending::Watch {
            descriptor,
            events,
            readiness: Rc::clone(&readiness),
        });
        self.queue_poll(key, descriptor, events);
        (WatchKey(key), readiness)
    }

    /// The ring holds the descriptor's file open until the end of this turn.
    pub fn unwatch(&self, WatchKey(key): WatchKey) {
        let mut pending = self.pending.borrow_mut();
        if let Pending::FailedWatch = pending[key] {
            pending.remove(key);
            return;
        }
        pending[key] = Pending::CancelledWatch;
        let cancel = opcode::AsyncCancel::new(key as u64).build();
        // SAFETY: the request names no memory.
        unsafe { self.queue(&cancel.user_data(NO_KEY)) };
    }

    /// Submits at once, so that the disk works while the rest of the turn runs.
    pub async fn run<J: Job>(&self, job: J) -> io::Result<J> {
        let mut job: Box<dyn Job> = Box::new(job);
        let call = job.next_call();
        let entry = Pending::Job(job, JobState::Awaited(Waker::noop().clone()));
        let key = self.pending.borrow_mut().insert(entry);
        let claim = Claim(self, key);
        // SAFETY: the table keeps the job, unused, until this request's completion.
        unsafe { self.queue(&request(call, key)) };
        self.submit();
        poll_fn(|context| match &mut self.pending.borrow_mut()[key] {
            Pending::Job(_, JobState::Awaited(waiter)) => {
                waiter.clone_from(context.waker());
                Poll::Pending
            }
            _ => Poll::Ready(()),
        })
        .await;
        mem::forget(claim);
        let Pending::Job(job, JobState::Finished(outcome)) = self.pending.borrow_mut().remove(key)
        else {
            unreachable!("an awaited job can only finish")
        };
        let job: Box<dyn Any> = job;
        outcome.map(|()| *job.downcast().expect("the same job comes back"))
    }

    /// The kernel answers a send that may not wait while it is being submitted. A second
    /// completion, perhaps much later, gives the memory back.
    pub fn lend(&self, socket: BorrowedFd<'_>, loan: Loan, flags: i32) -> io::Result<usize> {
        let mut vectors: Vec<_> = loan.parts.iter().map(job::vector).collect();
        // SAFETY: all zeros is a message with no address and no control data.
        let mut message: libc::msghdr = unsafe { mem::zeroed() };
        message.msg_iov = vectors.as_mut_ptr();
        message.msg_iovlen = vectors.len() as _;
        let key = self.pending.borrow_mut().insert(Pending::Loan {
            loan,
            has_sent: false,
        });
        let send = opcode::SendMsgZc::new(Fd(socket.as_raw_fd()), &message)
            .ioprio(REPORT_COPYING)
            .flags((flags | libc::MSG_DONTWAIT) as u32);
        // SAFETY: the message, its vectors and the socket are needed until the first completion,
        // which this waits for. The table keeps the bytes until the last.
        unsafe { self.queue(&send.build().user_data(key as u64)) };
        loop {
            self.dispatch_events();
            match self.lent.take() {
                Some(result) => return result,
                None => self.sleep(None),
            }
        }
    }

    pub fn has_events(&self) -> bool {
        !self.ring.borrow_mut().completion().is_empty()
    }

    /// Submits what is queued, and waits for an event or the time limit.
    pub fn sleep(&self, limit: Option<Duration>) {
        let ring = self.ring.borrow();
        entered(match limit.map(Timespec::from) {
            Some(limit) => {
                let arguments = SubmitArgs::new().timespec(&limit);
                ring.submitter().submit_with_args(1, &arguments)
            }
            None => ring.submit_and_wait(1),
        });
    }

    /// Wakes the tasks whose events have come. Enters the kernel only if it has to.
    pub fn dispatch_events(&self) {
        let must_enter = {
            let mut ring = self.ring.borrow_mut();
            let queue = ring.submission();
            !queue.is_empty() || queue.taskrun() || queue.cq_overflow()
        };
        if must_enter {
            self.submit();
        }
        loop {
            let Some(event) = self.ring.borrow_mut().completion().next() else {
                return;
            };
            if event.user_data() != NO_KEY {
                self.complete(event.user_data() as usize, &event);
            }
        }
    }

    /// Blocks until the kernel has finished every job.
    pub fn finish_jobs(&self) {
        self.dispatch_events();
        while self
            .pending
            .borrow()
            .iter()
            .any(|(_, entry)| entry.is_running_job())
        {
            self.sleep(None);
            self.dispatch_events();
        }
    }

    fn complete(&self, key: usize, event: &cqueue::Entry) {
        let is_last = !cqueue::more(event.flags());
        let result = usize::try_from(event.result());
        let result =
            result.map_err(|_| io::Error::from_raw_os_error(event.result().wrapping_neg()));
        let mut pending = self.pending.borrow_mut();
        match &mut pending[key] {
            Pending::Watch {
                descriptor,
                events,
                readiness,
            } => match result {
                Ok(happened) => {
                    readiness.report(happened as i16);
                    if is_last {
                        self.queue_poll(key, *descriptor, *events);
                    }
                }
                Err(error) => {
                    tracing::warn!("ending a connection that io_uring cannot watch: {error}");
                    // SAFETY: the call names no memory, and a watched descriptor is open.
                    unsafe { libc::shutdown(*descriptor, libc::SHUT_RDWR) };
                    readiness.report(libc::POLLERR);
                    pending[key] = Pending::FailedWatch;
                }
            },
            Pending::CancelledWatch => {
                if is_last {
                    pending.remove(key);
                }
            }
            Pending::Loan { loan, has_sent } => {
                if !cqueue::notif(event.flags()) {
                    *has_sent = result.is_ok();
                    self.lent.set(Some(result));
                } else if *has_sent && event.result() & WAS_COPIED != 0 {
                    loan.is_worthwhile.set(false);
                }
                if is_last {
                    pending.remove(key);
                }
            }
            Pending::FailedWatch => unreachable!("its last completion has come"),
            // SAFETY: a job has one call in flight, and this is its result.
            Pending::Job(job, state) => match unsafe { job::record(&mut **job, result) } {
                // SAFETY: the table keeps the job, unused, until this request's completion.
                Ok(Progress::CallAgain) => unsafe { self.queue(&request(job.next_call(), key)) },
                outcome => match mem::replace(state, JobState::Finished(outcome.map(drop))) {
                    JobState::Awaited(waiter) => waiter.wake(),
                    _ => drop(pending.remove(key)),
                },
            },
        }
    }

    fn queue_poll(&self, key: usize, descriptor: RawFd, events: i16) {
        let poll = opcode::PollAdd::new(Fd(descriptor), events as u32).multi(true);
        // SAFETY: the request names no memory.
        unsafe { self.queue(&poll.build().user_data(key as u64)) };
    }

    /// # Safety
    ///
    /// The memory that `request` names stays valid until its completion.
    unsafe fn queue(&self, request: &squeue::Entry) {
        // SAFETY: the caller vouches for the memory.
        while unsafe { self.ring.borrow_mut().submission().push(request) }.is_err() {
            self.submit();
        }
    }

    fn submit(&self) {
        entered(self.ring.borrow().submit());
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        self.finish_jobs();
        // A peer that does not read could keep these for ever, and if they were freed it would be
        // sent whatever took their place.
        for entry in self.pending.get_mut().drain() {
            if let Pending::Loan { loan, .. } = entry {
                mem::forget(loan);
            }
        }
    }
}

/// Gives up a job whose future is dropped.
struct Claim<'a>(&'a Ring, usize);

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        let Self(ring, key) = *self;
        let mut pending = ring.pending.borrow_mut();
        match &mut pending[key] {
            Pending::Job(_, state @ JobState::Awaited(_)) => *state = JobState::Abandoned,
            _ => drop(pending.remove(key)),
        }
    }
}

/// What was not submitted stays queued, and goes with the next turn.
fn entered(result: io::Result<usize>) {
    use libc::{EAGAIN, EBUSY, EINTR, ETIME};
    if let Err(error) = result {
        let passes = matches!(error.raw_os_error(), Some(EINTR | ETIME | EAGAIN | EBUSY));
        assert!(passes, "io_uring stopped working: {error}");
    }
}

fn request(call: Call, key: usize) -> squeue::Entry {
    let (file, position) = (Fd(call.file), call.position);
    let entry = match call.action {
        Action::Write {
            parts,
            count,
            flags,
        } => opcode::Writev::new(file, parts, count)
            .offset(position as u64)
            .rw_flags(flags)
            .build(),
        Action::Read { target, length } => opcode::Read::new(file, target, length)
            .offset(position as u64)
            .build(),
        Action::SyncData => opcode::Fsync::new(file).flags(FsyncFlags::DATASYNC).build(),
        Action::Splice { pipe, length } => {
            opcode::Splice::new(file, position, Fd(pipe), -1, length).build()
        }
    };
    entry.user_data(key as u64)
}
