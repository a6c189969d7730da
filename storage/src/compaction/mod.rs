//! What compaction decides, without I/O: which keys have later records, and what is left of each
//! batch. `log/pass.rs` runs a pass, `log/swap.rs` makes its results durable, and
//! `docs/compaction.md` has the rules.

mod keys;
mod sieve;
mod step;

pub(crate) use self::keys::{Keys, Seeded};
pub(crate) use self::sieve::{Rules, Sieve, Verdict};
pub(crate) use self::step::{Cleaning, Step, Swap};

/// How far a partition has come beyond this replica's own disk.
#[derive(Clone, Copy, Debug)]
pub struct Frontier {
    /// Only segments wholly below this are compacted, so no record there may be in doubt.
    pub stable_offset: i64,
    /// Every replica has the records below this. No later tombstone is dropped.
    pub replicated_offset: i64,
}

/// What a pass did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Compacted {
    /// The records below this have been compared with all earlier ones.
    pub clean_offset: i64,
    /// The size of the segments that it covered.
    pub bytes_before: u64,
    pub bytes_after: u64,
}
