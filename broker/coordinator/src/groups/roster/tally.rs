//! Counts of the things that several members can have.

use std::hash::Hash;

use indexmap::Equivalent;

use crate::Map;
use crate::allowance::Trim;

/// A key whose count is 0 is absent.
#[derive(Debug)]
pub struct Tally<K>(Map<K, usize>);

impl<K> Default for Tally<K> {
    fn default() -> Self {
        Self(Map::default())
    }
}

impl<K: Hash + Eq> Tally<K> {
    /// Gives the key as it is kept, and whether it is new.
    pub fn add(&mut self, key: K) -> (&K, bool) {
        let entry = self.0.entry(key);
        let index = entry.index();
        *entry.or_default() += 1;
        let (key, count) = self.0.get_index(index).expect("it was just added");
        (key, *count == 1)
    }

    /// Says whether that was the last.
    pub fn remove(&mut self, key: &(impl Hash + Equivalent<K> + ?Sized)) -> bool {
        let (index, _, count) = self.0.get_full_mut(key).expect("it was added");
        *count -= 1;
        let is_last = *count == 0;
        if is_last {
            self.0.swap_remove_index(index);
            self.0.trim();
        }
        is_last
    }

    pub fn count(&self, key: &(impl Hash + Equivalent<K> + ?Sized)) -> usize {
        self.0.get(key).copied().unwrap_or(0)
    }

    pub fn keys(&self) -> impl ExactSizeIterator<Item = &K> {
        self.0.keys()
    }
}
