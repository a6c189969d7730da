//! The crate against independent readers and writers, and against damaged input.

mod batches;
mod codecs;
mod frames;
mod messages;

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

/// Bytes overwritten, favouring the values that lengths go wrong with, and perhaps an end cut off.
#[derive(Clone, Debug)]
struct Damage {
    writes: Vec<(Index, u8)>,
    cut: Option<Index>,
}

impl Damage {
    fn any() -> impl Strategy<Value = Self> {
        let byte = prop_oneof![
            any::<u8>(),
            prop::sample::select(&[0, 1, 2, 0x7f, 0x80, 0xff][..])
        ];
        let writes = prop::collection::vec((any::<Index>(), byte), 0..4);
        (writes, prop::option::weighted(0.2, any::<Index>()))
            .prop_map(|(writes, cut)| Self { writes, cut })
    }

    fn apply(&self, bytes: &[u8]) -> Vec<u8> {
        let mut damaged = bytes.to_vec();
        if !bytes.is_empty() {
            for (at, byte) in &self.writes {
                damaged[at.index(bytes.len())] = *byte;
            }
            damaged.truncate(self.cut.map_or(bytes.len(), |at| at.index(bytes.len())));
        }
        damaged
    }
}
