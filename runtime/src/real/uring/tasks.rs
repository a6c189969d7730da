//! One core's tasks on glommio's queues.
//!
//! glommio decides what runs next, but each task is polled with a waker of ours. That tells the
//! loop when no task is ready, lets another thread wake a core that sleeps in our ring, and keeps
//! the futures where they can be dropped when the core ends.

use std::cell::{Cell, RefCell};
use std::fs;
use std::future::poll_fn;
use std::io::{self, Write};
use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll, Wake, Waker};

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use glommio::{Latency, Shares, TaskQueueHandle};
use slab::Slab;

use crate::Priority;
use crate::real::driver::Slice;
use crate::real::system;

/// Against the 1,000 of glommio's default queue, which is the foreground.
const BACKGROUND_SHARES: usize = 100;

thread_local! {
    static CURRENT: RefCell<Option<Rc<Tasks>>> = const { RefCell::new(None) };
}

/// Where other threads leave their wake-ups.
pub(super) struct Inbox {
    mail: Mutex<Mail>,
    /// Written only while the core sleeps.
    pub doorbell: fs::File,
}

#[derive(Default)]
struct Mail {
    keys: Vec<usize>,
    is_asleep: bool,
}

impl Inbox {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            mail: Mutex::default(),
            doorbell: system::event_counter()?,
        })
    }

    fn mail(&self) -> MutexGuard<'_, Mail> {
        self.mail.lock().expect("no holder panics")
    }

    fn post(&self, key: usize) {
        let mut mail = self.mail();
        mail.keys.push(key);
        let is_asleep = mem::take(&mut mail.is_asleep);
        drop(mail);
        if is_asleep {
            let rung = (&self.doorbell).write_all(&1u64.to_ne_bytes());
            rung.expect("a 64-bit counter does not fill");
        }
    }
}

/// It may outlive its task and wake a later one with the same key, which is harmless.
struct TaskWaker {
    inbox: Arc<Inbox>,
    key: usize,
}

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        let woke_here = CURRENT.try_with(|current| match &*current.borrow() {
            Some(tasks) if Arc::ptr_eq(&tasks.inbox, &self.inbox) => {
                tasks.wake(self.key);
                true
            }
            _ => false,
        });
        if woke_here != Ok(true) {
            self.inbox.post(self.key);
        }
    }
}

struct Task {
    /// Absent while it is being polled.
    body: Option<(LocalBoxFuture<'static, ()>, Waker)>,
    /// glommio's waker, from the first poll on.
    scheduler: Option<Waker>,
    is_ready: bool,
}

pub(super) struct Tasks {
    pub slice: Slice,
    inbox: Arc<Inbox>,
    background: TaskQueueHandle,
    table: RefCell<Slab<Task>>,
    ready: Cell<usize>,
    /// The loop, while it waits for a task to be polled.
    driver: Cell<Option<Waker>>,
    has_ended: Cell<bool>,
}

impl Tasks {
    /// Becomes this thread's set of tasks, until [`Self::drop_all`].
    pub fn install(inbox: Arc<Inbox>) -> Rc<Self> {
        let shares = Shares::Static(BACKGROUND_SHARES);
        let executor = glommio::executor();
        let tasks = Rc::new(Self {
            slice: Slice::default(),
            inbox,
            background: executor.create_task_queue(shares, Latency::NotImportant, "background"),
            table: RefCell::default(),
            ready: Cell::new(0),
            driver: Cell::new(None),
            has_ended: Cell::new(false),
        });
        CURRENT.set(Some(Rc::clone(&tasks)));
        tasks
    }

    pub fn spawn(self: &Rc<Self>, priority: Priority, future: LocalBoxFuture<'static, ()>) {
        if self.has_ended() {
            return;
        }
        let mut table = self.table.borrow_mut();
        let key = table.vacant_key();
        let inbox = Arc::clone(&self.inbox);
        table.insert(Task {
            body: Some((future, Arc::new(TaskWaker { inbox, key }).into())),
            scheduler: None,
            is_ready: true,
        });
        self.ready.set(self.ready.get() + 1);
        let queue = match priority {
            Priority::Foreground => TaskQueueHandle::default(),
            Priority::Background => self.background,
        };
        let tasks = Rc::clone(self);
        let task = poll_fn(move |context| tasks.poll(key, priority, context));
        let task = glommio::spawn_local_into(task, queue).expect("the queue is never removed");
        task.detach();
    }

    fn poll(&self, key: usize, priority: Priority, context: &mut Context<'_>) -> Poll<()> {
        if self.has_ended() {
            return Poll::Ready(());
        }
        let (mut future, waker) = {
            let task = &mut self.table.borrow_mut()[key];
            task.scheduler
                .get_or_insert_with(|| context.waker().clone());
            if mem::take(&mut task.is_ready) {
                self.ready.set(self.ready.get() - 1);
            }
            task.body.take().expect("polls do not nest")
        };
        self.slice.begin(priority);
        let poll = || future.as_mut().poll(&mut Context::from_waker(&waker));
        let outcome = catch_unwind(AssertUnwindSafe(poll)).unwrap_or_else(|_| {
            self.end();
            Poll::Ready(())
        });
        if outcome.is_pending() {
            self.table.borrow_mut()[key].body = Some((future, waker));
        } else {
            drop(future);
            let task = self.table.borrow_mut().remove(key);
            self.ready
                .set(self.ready.get() - usize::from(task.is_ready));
        }
        if let Some(driver) = self.driver.take() {
            driver.wake();
        }
        if priority == Priority::Background {
            choose_queue_again();
        }
        outcome
    }

    fn wake(&self, key: usize) {
        if let Some(task) = self.table.borrow_mut().get_mut(key)
            && !mem::replace(&mut task.is_ready, true)
        {
            self.ready.set(self.ready.get() + 1);
            let scheduler = task.scheduler.as_ref();
            scheduler.expect("it has been polled").wake_by_ref();
        }
    }

    pub fn any_ready(&self) -> bool {
        self.ready.get() > 0
    }

    /// Asks other threads to ring from now on, unless one has already left a wake-up.
    pub fn begin_sleep(&self) -> bool {
        let mut mail = self.inbox.mail();
        mail.is_asleep = mail.keys.is_empty();
        mail.is_asleep
    }

    pub fn take_remote_wakes(&self) {
        let mut mail = self.inbox.mail();
        mail.is_asleep = false;
        mail.keys.drain(..).for_each(|key| self.wake(key));
    }

    /// Resumes behind the foreground tasks that are ready when the next task has been polled. Not
    /// being ready itself until then, the loop leaves an otherwise idle core to the background.
    pub async fn let_ready_tasks_run(&self) {
        let mut must_wait = self.any_ready();
        poll_fn(|context| {
            if !mem::take(&mut must_wait) || self.has_ended() {
                return Poll::Ready(());
            }
            self.driver.set(Some(context.waker().clone()));
            choose_queue_again();
            Poll::Pending
        })
        .await;
    }

    /// No task is polled or spawned after this.
    pub fn end(&self) {
        self.has_ended.set(true);
    }

    pub fn has_ended(&self) -> bool {
        self.has_ended.get()
    }

    pub fn drop_all(&self) {
        self.end();
        for (_, task) in self.table.take() {
            // One more poll has glommio free its part.
            task.scheduler.into_iter().for_each(Waker::wake);
        }
        CURRENT.take();
    }
}

/// Has glommio compare the queues' shares when the running task returns. Left alone, it stays with
/// a queue until that is empty.
fn choose_queue_again() {
    // The first poll of this future asks for that. The rest of it, yielding, is not wanted.
    glommio::executor().yield_task_queue_now().now_or_never();
}
