//! Seeded random streams.

use std::cell::RefCell;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::RangeInclusive;
use std::time::Duration;

/// One stream. Each part of a run has its own, so that an extra draw in one leaves the others'
/// choices as they were.
pub struct Random(RefCell<fastrand::Rng>);

impl Random {
    pub fn new(seed: u64, stream: impl Hash) -> Self {
        let mut hasher = DefaultHasher::new();
        (seed, stream).hash(&mut hasher);
        Self(RefCell::new(fastrand::Rng::with_seed(hasher.finish())))
    }

    /// A stream of its own for a new part.
    pub fn fork(&self) -> Self {
        Self::new(self.any(), "fork")
    }

    pub fn any(&self) -> u64 {
        self.0.borrow_mut().u64(..)
    }

    pub fn between(&self, range: RangeInclusive<u64>) -> u64 {
        self.0.borrow_mut().u64(range)
    }

    pub fn index(&self, length: usize) -> usize {
        self.0.borrow_mut().u64(..length as u64) as usize
    }

    pub fn one_in(&self, chances: u64) -> bool {
        self.between(1..=chances) == 1
    }

    pub fn pick<T: Clone>(&self, choices: &[T]) -> T {
        choices[self.index(choices.len())].clone()
    }

    /// One of `choices`, in proportion to its weight.
    pub fn weighted<T: Clone>(&self, choices: &[(u64, T)]) -> T {
        let mut left = self.between(1..=choices.iter().map(|(weight, _)| weight).sum());
        let found = choices.iter().find(|(weight, _)| {
            left = left.saturating_sub(*weight);
            left == 0
        });
        found.expect("the draw is within the sum").1.clone()
    }

    /// From 1 to `most`, with every order of magnitude about as likely as any other.
    pub fn magnitude(&self, most: u64) -> u64 {
        let shift = self.between(0..=u64::from(most.ilog2()));
        self.between((most >> shift).div_ceil(2)..=most >> shift)
    }

    /// Near `typical`, and now and then up to fifty times as long.
    pub fn latency(&self, typical: Duration) -> Duration {
        let stretch = if self.one_in(16) { 50 } else { 2 };
        Duration::from_nanos(self.between(0..=typical.as_nanos() as u64 * stretch))
    }

    pub fn fill(&self, bytes: &mut [u8]) {
        self.0.borrow_mut().fill(bytes);
    }
}
