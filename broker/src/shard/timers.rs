//! A shard's deadlines, all on one wheel behind one timer of the runtime.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::task::{Context, Poll, Waker};

use futures_util::future::LocalBoxFuture;
use klamm_runtime::{Core, Instant};

use super::wheel::{Key, Wheel};

const TICK_NANOS: u64 = 1_000_000;

pub struct Timers {
    wheel: RefCell<Wheel<Waker>>,
    /// The tick that [`Self::run`] sleeps until.
    armed: Cell<u64>,
    driver: Cell<Option<Waker>>,
}

impl Timers {
    pub fn new(now: Instant) -> Self {
        Self {
            wheel: RefCell::new(Wheel::new(now.as_nanos() / TICK_NANOS)),
            armed: Cell::new(u64::MAX),
            driver: Cell::new(None),
        }
    }

    pub fn alarm(&self, deadline: Instant) -> Alarm<'_> {
        Alarm {
            timers: self,
            tick: deadline.as_nanos().div_ceil(TICK_NANOS),
            key: None,
        }
    }

    /// Rings the alarms. It sleeps for good while there are none, and an alarm that is set and
    /// dropped behind an earlier one does not wake it.
    pub async fn run(&self, core: &Core) {
        let mut sleep: Option<LocalBoxFuture<'static, ()>> = None;
        poll_fn(|context| {
            self.driver.set(Some(context.waker().clone()));
            let mut wheel = self.wheel.borrow_mut();
            loop {
                wheel.advance(core.now().as_nanos() / TICK_NANOS, Waker::wake_by_ref);
                let next = wheel.next_tick();
                self.armed.set(next.unwrap_or(u64::MAX));
                sleep = next.map(|tick| {
                    core.sleep_until(Instant::from_nanos(tick.saturating_mul(TICK_NANOS)))
                });
                let sleep = sleep.as_mut();
                if sleep.is_none_or(|sleep| sleep.as_mut().poll(context).is_pending()) {
                    return Poll::Pending;
                }
            }
        })
        .await
    }
}

/// A deadline that is on the wheel from its first poll until it is dropped.
pub struct Alarm<'a> {
    timers: &'a Timers,
    tick: u64,
    key: Option<Key>,
}

impl Alarm<'_> {
    /// Whether the deadline has come. If it has not, the task is woken when it does.
    pub fn has_rung(&mut self, context: &Context<'_>) -> bool {
        let timers = self.timers;
        let mut wheel = timers.wheel.borrow_mut();
        let key = self.key.get_or_insert_with(|| {
            if self.tick < timers.armed.get()
                && let Some(driver) = timers.driver.take()
            {
                driver.wake();
            }
            wheel.insert(self.tick, context.waker().clone())
        });
        let waker = wheel.waiting(key);
        waker.map(|it| it.clone_from(context.waker())).is_none()
    }
}

impl Drop for Alarm<'_> {
    fn drop(&mut self) {
        if let Some(key) = self.key.take() {
            self.timers.wheel.borrow_mut().remove(key);
        }
    }
}
