//! Virtual time, and the order in which the tasks of all simulated threads run.
//!
//! Within a thread, tasks of one priority run in the order in which they were woken. Which thread
//! runs next, how long a poll takes and when a thread stalls are the seed's choice.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::mem::take;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use klamm_runtime::{Instant, Priority};

use crate::{Random, locked};

const LONGEST_POLL_NANOS: u64 = 4_000;
const TYPICAL_STALL: Duration = Duration::from_micros(300);

pub(crate) struct Thread {
    name: String,
    ended: Cell<bool>,
    stalled: Cell<bool>,
    /// Shared by the threads of a machine.
    paused: Rc<Cell<bool>>,
    foreground: RefCell<VecDeque<u64>>,
    background: RefCell<VecDeque<u64>>,
}

impl Thread {
    pub fn has_ended(&self) -> bool {
        self.ended.get()
    }

    fn can_run(&self) -> bool {
        let idle = self.foreground.borrow().is_empty() && self.background.borrow().is_empty();
        !idle && !self.stalled.get() && !self.paused.get()
    }

    fn queue(&self, priority: Priority) -> &RefCell<VecDeque<u64>> {
        match priority {
            Priority::Foreground => &self.foreground,
            Priority::Background => &self.background,
        }
    }
}

struct Task {
    thread: Rc<Thread>,
    priority: Priority,
    /// Taken while it is polled.
    future: Option<LocalBoxFuture<'static, ()>>,
    waker: Arc<TaskWaker>,
}

struct TaskWaker {
    task: u64,
    queued: AtomicBool,
    woken: Arc<Mutex<Vec<u64>>>,
}

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        if !self.queued.swap(true, Relaxed) {
            locked(&self.woken).push(self.task);
        }
    }
}

type TimerKey = (Instant, u64);

pub(crate) struct Scheduler {
    now: Cell<Instant>,
    random: Random,
    stall_one_in: u64,
    next_id: Cell<u64>,
    timers: RefCell<BTreeMap<TimerKey, Box<dyn FnOnce()>>>,
    threads: RefCell<Vec<Rc<Thread>>>,
    some_thread_ended: Cell<bool>,
    tasks: RefCell<BTreeMap<u64, Task>>,
    woken: Arc<Mutex<Vec<u64>>>,
    trace: RefCell<DefaultHasher>,
}

impl Scheduler {
    pub fn new(random: Random) -> Self {
        Self {
            now: Cell::default(),
            stall_one_in: random.pick(&[16, 128, 4096]),
            random,
            next_id: Cell::default(),
            timers: RefCell::default(),
            threads: RefCell::default(),
            some_thread_ended: Cell::default(),
            tasks: RefCell::default(),
            woken: Arc::default(),
            trace: RefCell::default(),
        }
    }

    pub fn now(&self) -> Instant {
        self.now.get()
    }

    pub fn new_id(&self) -> u64 {
        self.next_id.replace(self.next_id.get() + 1)
    }

    /// Adds an event to the trace.
    pub fn record(&self, event: impl Hash) {
        (self.now(), event).hash(&mut *self.trace.borrow_mut());
    }

    pub fn trace(&self) -> u64 {
        self.trace.borrow().finish()
    }

    pub fn call_at(&self, time: Instant, action: impl FnOnce() + 'static) -> TimerKey {
        let key = (time, self.new_id());
        self.timers.borrow_mut().insert(key, Box::new(action));
        key
    }

    pub fn sleep_until(self: &Rc<Self>, deadline: Instant) -> Sleep {
        Sleep {
            scheduler: Rc::clone(self),
            deadline,
            timer: None,
        }
    }

    pub fn start_thread(&self, name: String, paused: Rc<Cell<bool>>) -> Rc<Thread> {
        let thread = Rc::new(Thread {
            name,
            ended: Cell::default(),
            stalled: Cell::default(),
            paused,
            foreground: RefCell::default(),
            background: RefCell::default(),
        });
        self.threads.borrow_mut().push(Rc::clone(&thread));
        thread
    }

    /// None of the thread's tasks is polled again. They are dropped before anything else runs.
    pub fn end_thread(&self, thread: &Thread) {
        thread.ended.set(true);
        self.some_thread_ended.set(true);
    }

    pub fn spawn(
        &self,
        thread: &Rc<Thread>,
        priority: Priority,
        future: LocalBoxFuture<'static, ()>,
    ) {
        if thread.has_ended() {
            return;
        }
        let id = self.new_id();
        let waker = Arc::new(TaskWaker {
            task: id,
            queued: AtomicBool::new(false),
            woken: Arc::clone(&self.woken),
        });
        waker.wake_by_ref();
        let task = Task {
            thread: Rc::clone(thread),
            priority,
            future: Some(future),
            waker,
        };
        self.tasks.borrow_mut().insert(id, task);
    }

    /// Fires one timer, polls one task or lets time pass. False once `limit` has been reached.
    pub fn step(&self, limit: Instant) -> bool {
        if self.now() >= limit {
            return false;
        }
        let next_timer = self.timers.borrow().keys().next().map(|key| key.0);
        if next_timer.is_some_and(|time| time <= self.now()) {
            let (_, action) = self.timers.borrow_mut().pop_first().expect("just seen");
            action();
        } else if let Some(thread) = self.choose_thread() {
            self.run(&thread);
        } else {
            self.now.set(next_timer.unwrap_or(limit).min(limit));
        }
        self.drop_ended_threads();
        true
    }

    fn choose_thread(&self) -> Option<Rc<Thread>> {
        let tasks = self.tasks.borrow();
        for id in locked(&self.woken).drain(..) {
            if let Some(task) = tasks.get(&id) {
                task.thread.queue(task.priority).borrow_mut().push_back(id);
            }
        }
        let threads = self.threads.borrow();
        let mut ready = threads.iter().filter(|thread| thread.can_run());
        match ready.clone().count() {
            0 => None,
            count => ready.nth(self.random.index(count)).cloned(),
        }
    }

    fn run(&self, thread: &Rc<Thread>) {
        if self.random.one_in(self.stall_one_in) {
            thread.stalled.set(true);
            let stalled = Rc::clone(thread);
            let until = self.now() + self.random.latency(TYPICAL_STALL);
            self.call_at(until, move || stalled.stalled.set(false));
            return;
        }
        let (first, second) = if self.random.one_in(8) {
            (&thread.background, &thread.foreground)
        } else {
            (&thread.foreground, &thread.background)
        };
        let id = first.borrow_mut().pop_front();
        let id = id.or_else(|| second.borrow_mut().pop_front());
        let _span = tracing::error_span!("on", core = %thread.name, at = ?self.elapsed()).entered();
        self.poll(id.expect("the thread can run"));
        let spent = Duration::from_nanos(self.random.between(1..=LONGEST_POLL_NANOS));
        self.now.set(self.now() + spent);
    }

    fn poll(&self, id: u64) {
        self.record(id);
        let (mut future, waker) = {
            let mut tasks = self.tasks.borrow_mut();
            let task = tasks.get_mut(&id).expect("a queued task exists");
            task.waker.queued.store(false, Relaxed);
            let future = task.future.take().expect("polls do not nest");
            (future, Waker::from(Arc::clone(&task.waker)))
        };
        let poll = future.as_mut().poll(&mut Context::from_waker(&waker));
        let mut tasks = self.tasks.borrow_mut();
        match poll {
            Poll::Ready(()) => drop(tasks.remove(&id)),
            Poll::Pending => tasks.get_mut(&id).expect("just polled").future = Some(future),
        }
    }

    pub fn elapsed(&self) -> Duration {
        self.now() - Instant::default()
    }

    pub fn drop_ended_threads(&self) {
        if !self.some_thread_ended.take() {
            return;
        }
        self.threads
            .borrow_mut()
            .retain(|thread| !thread.has_ended());
        // Destructors may spawn and wake, so they run after the borrow.
        let ended: Vec<_> = (self.tasks.borrow_mut())
            .extract_if(.., |_, task| task.thread.has_ended())
            .collect();
        drop(ended);
    }

    /// Drops every task and timer, and with them the cycles that they form with the scheduler.
    pub fn clear(&self) {
        for thread in self.threads.borrow().iter() {
            self.end_thread(thread);
        }
        self.drop_ended_threads();
        let timers = take(&mut *self.timers.borrow_mut());
        drop(timers);
    }
}

pub(crate) struct Sleep {
    scheduler: Rc<Scheduler>,
    deadline: Instant,
    timer: Option<TimerKey>,
}

impl Sleep {
    fn cancel(&mut self) {
        if let Some(key) = self.timer.take() {
            self.scheduler.timers.borrow_mut().remove(&key);
        }
    }
}

impl Future for Sleep {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        self.cancel();
        if self.scheduler.now() >= self.deadline {
            return Poll::Ready(());
        }
        let waker = context.waker().clone();
        self.timer = Some(self.scheduler.call_at(self.deadline, || waker.wake()));
        Poll::Pending
    }
}

impl Drop for Sleep {
    fn drop(&mut self) {
        self.cancel();
    }
}
