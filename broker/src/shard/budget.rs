//! A shard's share of the memory for requests and replies.
//!
//! Each connection has an [`Account`], which it charges before it reads. Frames are charged in
//! steps as they arrive, so half-read frames could hold everything and wait for each other. One
//! account at a time may therefore overdraw: it leaves the budget, with all that it holds, until
//! its request is done. That also admits a frame larger than the whole budget. Frames thus never
//! take more than the budget and one frame.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::task::{Context, Poll, Waker};

use klamm_runtime::local::Signal;

pub struct Budget {
    capacity: usize,
    used: Cell<usize>,
    overdrawn: Cell<bool>,
    /// The accounts that wait, in order of arrival.
    queue: RefCell<BTreeMap<u64, Waker>>,
    arrivals: Cell<u64>,
    contention: Signal,
}

impl Budget {
    pub fn new(capacity: usize) -> Self {
        Self {
            capacity,
            used: Cell::new(0),
            overdrawn: Cell::new(false),
            queue: RefCell::default(),
            arrivals: Cell::new(0),
            contention: Signal::default(),
        }
    }

    pub fn open_account(&self) -> Account<'_> {
        Account {
            budget: self,
            held: 0,
            overdrawn: false,
            place_in_queue: None,
        }
    }

    pub fn free_bytes(&self) -> usize {
        self.capacity.saturating_sub(self.used.get())
    }

    pub fn used_bytes(&self) -> usize {
        self.used.get()
    }

    /// Whether any account waits.
    pub fn is_contended(&self) -> bool {
        !self.queue.borrow().is_empty()
    }

    pub async fn contended(&self) {
        self.contention.wait_until(|| self.is_contended()).await;
    }

    fn wake_first(&self) {
        if let Some((_, waker)) = self.queue.borrow().first_key_value() {
            waker.wake_by_ref();
        }
    }
}

/// What one connection holds. Dropping it gives everything back.
pub struct Account<'a> {
    budget: &'a Budget,
    held: usize,
    overdrawn: bool,
    place_in_queue: Option<u64>,
}

impl Account<'_> {
    pub fn held_bytes(&self) -> usize {
        self.held
    }

    /// Whether half of the budget would be left after `bytes`, so that they can go to a peer
    /// that may never send them.
    pub fn can_spare(&self, bytes: usize) -> bool {
        !self.budget.is_contended() && self.budget.used.get() + bytes <= self.budget.capacity / 2
    }

    /// Charges `bytes` if they are free and nobody waits. This is for a connection with requests
    /// in flight, which tries again when one of them is done.
    pub fn try_reserve(&mut self, bytes: usize) -> bool {
        let granted = !self.overdrawn && !self.budget.is_contended() && self.fits(bytes);
        if granted {
            self.charge(bytes);
        }
        granted
    }

    /// Waits in turn for `bytes`, or for the overdraft. This is for a connection that has nothing
    /// in flight, and it calls [`Self::settle`] when its next request is done.
    pub fn poll_reserve(&mut self, context: &Context<'_>, bytes: usize) -> Poll<()> {
        let budget = self.budget;
        let first = budget.queue.borrow().keys().next().copied();
        if !self.overdrawn && (first != self.place_in_queue || !self.fits(bytes)) {
            if first != self.place_in_queue || budget.overdrawn.get() {
                self.join_queue(context.waker());
                return Poll::Pending;
            }
            budget.overdrawn.set(true);
            budget.used.set(budget.used.get() - self.held);
            self.overdrawn = true;
        }
        self.leave_queue();
        self.charge(bytes);
        Poll::Ready(())
    }

    /// Counts memory that is already in use, such as a reply.
    pub fn charge(&mut self, bytes: usize) {
        self.held += bytes;
        if !self.overdrawn {
            self.budget.used.set(self.budget.used.get() + bytes);
        }
    }

    pub fn release(&mut self, bytes: usize) {
        self.held -= bytes;
        if !self.overdrawn {
            self.budget.used.set(self.budget.used.get() - bytes);
            self.budget.wake_first();
        }
    }

    /// Ends this account's overdraft, if it has one.
    pub fn settle(&mut self) {
        if std::mem::take(&mut self.overdrawn) {
            self.budget.used.set(self.budget.used.get() + self.held);
            self.budget.overdrawn.set(false);
            self.budget.wake_first();
        }
    }

    pub fn is_waiting(&self) -> bool {
        self.place_in_queue.is_some()
    }

    pub fn leave_queue(&mut self) {
        if let Some(place) = self.place_in_queue.take() {
            self.budget.queue.borrow_mut().remove(&place);
            self.budget.wake_first();
        }
    }

    fn join_queue(&mut self, waker: &Waker) {
        let arrivals = &self.budget.arrivals;
        let place = self
            .place_in_queue
            .get_or_insert_with(|| arrivals.replace(arrivals.get() + 1));
        self.budget.queue.borrow_mut().insert(*place, waker.clone());
        self.budget.contention.notify();
    }

    fn fits(&self, bytes: usize) -> bool {
        self.budget.used.get() + bytes <= self.budget.capacity
    }
}

impl Drop for Account<'_> {
    fn drop(&mut self) {
        self.leave_queue();
        self.release(self.held);
        self.settle();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicBool, Ordering};
    use std::task::Wake;

    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    const CAPACITY: usize = 100;

    fn reserve(account: &mut Account<'_>, bytes: usize) -> bool {
        let context = Context::from_waker(Waker::noop());
        account.poll_reserve(&context, bytes).is_ready()
    }

    #[test]
    fn a_frame_larger_than_the_budget_leaves_the_budget_to_others() {
        let budget = Budget::new(CAPACITY);
        let (mut large, mut other) = (budget.open_account(), budget.open_account());
        assert!(reserve(&mut large, 90));
        assert!(reserve(&mut large, 10 * CAPACITY));
        assert!(!large.try_reserve(1));
        assert!(other.try_reserve(CAPACITY));
        assert!(!reserve(&mut other, 1));
        drop(large);
        assert!(reserve(&mut other, 1));
    }

    #[test]
    fn nobody_passes_an_account_that_waits() {
        let budget = Budget::new(CAPACITY);
        let [mut overdrawn, mut holder, mut early, mut late] =
            std::array::from_fn(|_| budget.open_account());
        assert!(reserve(&mut overdrawn, CAPACITY + 1));
        assert!(reserve(&mut holder, 60));
        assert!(!reserve(&mut early, 50));
        assert!(!late.try_reserve(1) && !reserve(&mut late, 1));
        holder.release(10);
        assert!(!reserve(&mut late, 1));
        assert!(reserve(&mut early, 50));
    }

    struct Woken(AtomicBool);

    impl Wake for Woken {
        fn wake(self: Arc<Self>) {
            self.0.store(true, Ordering::Relaxed);
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        /// Each reader takes its frame in steps, and runs only when it has been woken.
        #[test]
        fn every_frame_gets_its_memory_and_the_bound_holds(
            frames in prop::collection::vec(prop::collection::vec(1..80usize, 1..5), 1..12),
            schedule in prop::collection::vec(any::<usize>(), 1..50),
        ) {
            let budget = Budget::new(CAPACITY);
            let largest: usize = frames.iter().map(|steps| steps.iter().sum()).max().unwrap();
            let mut readers: Vec<_> = frames
                .into_iter()
                .map(|steps| (budget.open_account(), steps, Arc::new(Woken(true.into()))))
                .collect();
            for choice in schedule.into_iter().cycle() {
                let is_woken = |&index: &usize| readers[index].2.0.load(Ordering::Relaxed);
                let runnable: Vec<_> = (0..readers.len()).filter(is_woken).collect();
                if runnable.is_empty() {
                    break;
                }
                let index = runnable[choice % runnable.len()];
                let (account, steps, woken) = &mut readers[index];
                let waker = Waker::from(Arc::clone(woken));
                match steps.last() {
                    None => drop(readers.remove(index)),
                    Some(&bytes) => match account.poll_reserve(&Context::from_waker(&waker), bytes) {
                        Poll::Ready(()) => steps.truncate(steps.len() - 1),
                        Poll::Pending => woken.0.store(false, Ordering::Relaxed),
                    },
                }
                let held: usize = readers.iter().map(|(account, ..)| account.held).sum();
                prop_assert!(held <= CAPACITY + largest);
            }
            prop_assert!(readers.is_empty(), "{} readers wait for ever", readers.len());
            prop_assert_eq!(budget.used.get(), 0);
        }
    }
}
