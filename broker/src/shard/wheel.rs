//! A hierarchical timer wheel: adding and removing an entry cost O(1), however far off it is.
//!
//! Time is in ticks. An entry sits at the level of the highest digit in which its deadline
//! differs from the present, and moves down when the present reaches that digit's value.

use slab::Slab;

const DIGIT_BITS: u32 = 6;
const BUCKETS_PER_LEVEL: usize = 1 << DIGIT_BITS;
const LEVELS: usize = u64::BITS.div_ceil(DIGIT_BITS) as usize;

/// Names an entry from its insertion to its removal, whether or not it has come due.
#[derive(Debug)]
pub struct Key(usize);

struct Entry<T> {
    value: T,
    deadline: u64,
    /// The bucket and the position in it, until the entry comes due.
    place: Option<(usize, usize)>,
}

pub struct Wheel<T> {
    now: u64,
    entries: Slab<Entry<T>>,
    buckets: Vec<Vec<usize>>,
    /// A bit for each bucket that has entries.
    occupied: [u64; LEVELS],
}

impl<T> Wheel<T> {
    pub fn new(now: u64) -> Self {
        Self {
            now,
            entries: Slab::new(),
            buckets: vec![Vec::new(); LEVELS * BUCKETS_PER_LEVEL],
            occupied: [0; LEVELS],
        }
    }

    /// An entry whose deadline has passed is due at once, and [`Self::advance`] never reports it.
    pub fn insert(&mut self, deadline: u64, value: T) -> Key {
        let index = self.entries.insert(Entry {
            value,
            deadline,
            place: None,
        });
        self.file(index);
        Key(index)
    }

    pub fn remove(&mut self, key: Key) -> T {
        let entry = self.entries.remove(key.0);
        if let Some((bucket, position)) = entry.place {
            self.buckets[bucket].swap_remove(position);
            if let Some(&moved) = self.buckets[bucket].get(position) {
                self.entries[moved].place = entry.place;
            } else if position == 0 {
                self.mark_empty(bucket);
            }
        }
        entry.value
    }

    /// The entry's value, unless it has come due.
    pub fn waiting(&mut self, key: &Key) -> Option<&mut T> {
        let entry = &mut self.entries[key.0];
        entry.place.map(|_| &mut entry.value)
    }

    /// When [`Self::advance`] next has work, which is no later than the earliest deadline.
    pub fn next_tick(&self) -> Option<u64> {
        self.next_bucket().map(|(_, tick)| tick)
    }

    /// Moves the present to `now`, and reports the entries that come due, earliest first.
    pub fn advance(&mut self, now: u64, mut due: impl FnMut(&T)) {
        while let Some((bucket, tick)) = self.next_bucket().filter(|&(_, tick)| tick <= now) {
            self.now = tick;
            self.mark_empty(bucket);
            for index in std::mem::take(&mut self.buckets[bucket]) {
                self.file(index);
                let entry = &self.entries[index];
                if entry.place.is_none() {
                    due(&entry.value);
                }
            }
        }
        self.now = self.now.max(now);
    }

    fn file(&mut self, index: usize) {
        let entry = &mut self.entries[index];
        entry.place = (entry.deadline > self.now).then(|| {
            let level = (entry.deadline ^ self.now).ilog2() / DIGIT_BITS;
            let digit = (entry.deadline >> (level * DIGIT_BITS)) as usize % BUCKETS_PER_LEVEL;
            let bucket = level as usize * BUCKETS_PER_LEVEL + digit;
            self.occupied[level as usize] |= 1 << digit;
            self.buckets[bucket].push(index);
            (bucket, self.buckets[bucket].len() - 1)
        });
    }

    fn mark_empty(&mut self, bucket: usize) {
        self.occupied[bucket / BUCKETS_PER_LEVEL] &= !(1 << (bucket % BUCKETS_PER_LEVEL));
    }

    /// The earliest bucket with entries, and its first tick.
    fn next_bucket(&self) -> Option<(usize, u64)> {
        let level = self.occupied.iter().position(|&bits| bits != 0)?;
        let digit = self.occupied[level].trailing_zeros();
        let shift = level as u32 * DIGIT_BITS;
        let higher_digits = self.now >> shift >> DIGIT_BITS << DIGIT_BITS;
        let tick = (higher_digits | u64::from(digit)) << shift;
        Some((level * BUCKETS_PER_LEVEL + digit as usize, tick))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    #[derive(Clone, Debug)]
    enum Step {
        Insert { ahead: u64 },
        Remove { which: usize },
        Advance { ahead: u64 },
    }

    fn step() -> impl Strategy<Value = Step> {
        let distance = || (any::<u64>(), 0..64u32).prop_map(|(bits, shift)| bits >> shift);
        prop_oneof![
            3 => distance().prop_map(|ahead| Step::Insert { ahead }),
            3 => (0..200u64).prop_map(|ahead| Step::Insert { ahead }),
            2 => any::<usize>().prop_map(|which| Step::Remove { which }),
            1 => distance().prop_map(|ahead| Step::Advance { ahead: ahead >> 8 }),
            2 => (0..100u64).prop_map(|ahead| Step::Advance { ahead }),
        ]
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn entries_come_due_once_in_order_and_on_time(steps in prop::collection::vec(step(), 0..200)) {
            let mut now = 1_000u64;
            let mut wheel = Wheel::new(now);
            let mut live: Vec<(Key, u64)> = Vec::new();
            for step in steps {
                match step {
                    Step::Insert { ahead } => {
                        let deadline = now.saturating_add(ahead);
                        live.push((wheel.insert(deadline, deadline), deadline));
                    }
                    Step::Remove { .. } if live.is_empty() => {}
                    Step::Remove { which } => {
                        let (key, deadline) = live.swap_remove(which % live.len());
                        prop_assert_eq!(wheel.remove(key), deadline);
                    }
                    Step::Advance { ahead } => {
                        let then = now.saturating_add(ahead);
                        let deadlines = live.iter().map(|&(_, deadline)| deadline);
                        let mut expected: Vec<_> = deadlines.filter(|&at| now < at && at <= then).collect();
                        expected.sort_unstable();
                        let mut reported = Vec::new();
                        wheel.advance(then, |&deadline| reported.push(deadline));
                        prop_assert_eq!(reported, expected);
                        now = then;
                    }
                }
                for (key, deadline) in &live {
                    prop_assert_eq!(wheel.waiting(key).is_some(), *deadline > now);
                }
                let earliest = live.iter().map(|&(_, at)| at).filter(|&at| at > now).min();
                prop_assert_eq!(wheel.next_tick().is_some(), earliest.is_some());
                prop_assert!(wheel.next_tick().is_none_or(|tick| now < tick && Some(tick) <= earliest));
            }
        }
    }

    #[test]
    fn a_distant_entry_costs_one_wake_a_level_at_most() {
        let mut wheel = Wheel::new(0);
        let key = wheel.insert(u64::MAX, ());
        let mut wakes = 0;
        while let Some(tick) = wheel.next_tick() {
            wheel.advance(tick, |()| {});
            wakes += 1;
        }
        assert_eq!(wakes, LEVELS);
        assert!(wheel.waiting(&key).is_none());
    }
}
