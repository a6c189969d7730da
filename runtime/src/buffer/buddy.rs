//! Which parts of a pool's slabs are free: a buddy allocator over plain addresses.

use std::collections::BTreeSet;

use super::BLOCK_BYTES;

/// The size of a huge page. A slab's address is a multiple of it.
pub(super) const SLAB_BYTES: usize = 2 << 20;
const SIZES: usize = (SLAB_BYTES / BLOCK_BYTES).ilog2() as usize;

/// Pieces are powers of two, from a block to half a slab.
#[derive(Default)]
pub(super) struct Buddies {
    /// By size. The lowest address goes first, which lets the other slabs drain.
    free: [BTreeSet<usize>; SIZES],
}

fn size_index(bytes: usize) -> usize {
    (bytes / BLOCK_BYTES).ilog2() as usize
}

impl Buddies {
    /// The address of a piece of `bytes`, from `new_slab` if no slab in use has one.
    pub fn take(&mut self, bytes: usize, new_slab: impl FnOnce() -> usize) -> usize {
        let wanted = size_index(bytes);
        let found = (wanted..SIZES).find_map(|size| Some((size, self.free[size].pop_first()?)));
        let (found, address) = found.unwrap_or_else(|| (SIZES, new_slab()));
        for size in wanted..found {
            self.free[size].insert(address + (BLOCK_BYTES << size));
        }
        address
    }

    /// Takes a piece back, and gives up its slab if all of that is now free.
    pub fn put(&mut self, mut address: usize, bytes: usize) -> Option<usize> {
        for size in size_index(bytes)..SIZES {
            if !self.free[size].remove(&(address ^ (BLOCK_BYTES << size))) {
                self.free[size].insert(address);
                return None;
            }
            address &= !(BLOCK_BYTES << size);
        }
        Some(address)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..Default::default() })]
        #[test]
        fn pieces_never_overlap_and_every_slab_comes_back(
            steps in prop::collection::vec((0..SIZES, prop::option::of(0..1000usize)), 1..200),
        ) {
            let mut buddies = Buddies::default();
            let (mut taken, mut slabs) = (BTreeMap::new(), BTreeSet::new());
            let mut next_slab = 0;
            for (size, returned) in steps {
                let bytes = BLOCK_BYTES << size;
                let address = buddies.take(bytes, || {
                    next_slab += SLAB_BYTES;
                    slabs.insert(next_slab);
                    next_slab
                });
                prop_assert!(address % bytes == 0 && slabs.contains(&(address & !(SLAB_BYTES - 1))));
                let before = taken.range(..address + bytes).next_back();
                prop_assert!(before.is_none_or(|(start, bytes)| start + bytes <= address));
                taken.insert(address, bytes);
                if let Some(choice) = returned {
                    let address = *taken.keys().nth(choice % taken.len()).unwrap();
                    if let Some(slab) = buddies.put(address, taken.remove(&address).unwrap()) {
                        prop_assert!(slabs.remove(&slab));
                        prop_assert!(taken.range(slab..slab + SLAB_BYTES).next().is_none());
                    }
                }
            }
            for (address, bytes) in taken {
                prop_assert!(buddies.put(address, bytes).is_none_or(|slab| slabs.remove(&slab)));
            }
            prop_assert!(slabs.is_empty());
        }
    }
}
