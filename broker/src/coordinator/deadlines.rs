//! A machine's timers, on a wheel whose next tick is one alarm of the shard's.

use std::collections::VecDeque;
use std::hash::Hash;

use indexmap::IndexMap;

use crate::shard::wheel::{Key, Wheel};

pub struct Deadlines<T> {
    now_ms: u64,
    wheel: Wheel<T>,
    /// Clients choose what timers are made of, so the hash is seeded.
    keys: IndexMap<T, Key, foldhash::fast::RandomState>,
    /// Those that have come due, though some may have been set again or cancelled since.
    due: VecDeque<T>,
}

impl<T: Clone + Eq + Hash> Deadlines<T> {
    pub fn new(now_ms: u64) -> Self {
        Self {
            now_ms,
            wheel: Wheel::new(now_ms),
            keys: IndexMap::default(),
            due: VecDeque::new(),
        }
    }

    /// Replaces the timer's deadline, or cancels it.
    pub fn change(&mut self, timer: T, deadline_ms: Option<u64>) {
        let earlier = match deadline_ms {
            Some(deadline_ms) => {
                if deadline_ms <= self.now_ms {
                    self.due.push_back(timer.clone());
                }
                let key = self.wheel.insert(deadline_ms, timer.clone());
                self.keys.insert(timer, key)
            }
            None => self.keys.swap_remove(&timer),
        };
        if let Some(key) = earlier {
            self.wheel.remove(key);
        }
    }

    /// No later than the earliest deadline.
    pub fn next_ms(&self) -> Option<u64> {
        match self.due.is_empty() {
            true => self.wheel.next_tick(),
            false => Some(self.now_ms),
        }
    }

    pub fn pop_due(&mut self, now_ms: u64) -> Option<T> {
        self.now_ms = now_ms;
        (self.wheel).advance(now_ms, |timer| self.due.push_back(timer.clone()));
        while let Some(timer) = self.due.pop_front() {
            let key = self.keys.get(&timer);
            if key.is_some_and(|key| self.wheel.waiting(key).is_none()) {
                return (self.keys.swap_remove(&timer)).map(|key| self.wheel.remove(key));
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_timer_fires_once_at_its_last_deadline(
            steps in prop::collection::vec((0..6u8, prop::option::of(0..300u64), 0..100u64), 1..80),
        ) {
            let (mut now_ms, mut deadlines, mut model) = (50, Deadlines::new(50), BTreeMap::new());
            for (timer, delay_ms, pause_ms) in steps {
                let deadline_ms = delay_ms.map(|it| now_ms + it - 50);
                deadlines.change(timer, deadline_ms);
                model.remove(&timer);
                model.extend(deadline_ms.map(|it| (timer, it)));
                if let Some(&earliest_ms) = model.values().min() {
                    prop_assert!(deadlines.next_ms().unwrap() <= earliest_ms.max(now_ms));
                }
                now_ms += pause_ms;
                match deadlines.pop_due(now_ms) {
                    Some(due) => prop_assert!(model.remove(&due).unwrap() <= now_ms),
                    None => prop_assert!(model.values().all(|&it| it > now_ms)),
                }
            }
        }
    }
}
