//! The coordinators' state machines, without I/O.
//!
//! [`machine`] is the pattern that every coordinator follows. [`groups`] is the coordinator of the
//! groups and committed offsets in one partition of `__consumer_offsets`.

mod allowance;
mod catalog;
pub mod groups;
pub mod machine;

pub use allowance::Allowance;
pub use catalog::{Catalog, TopicInfo};

/// Iterates in an order that depends only on what was done to it. Clients choose the keys, so the
/// hash is seeded.
type Map<K, V> = indexmap::IndexMap<K, V, foldhash::fast::RandomState>;
type Set<T> = indexmap::IndexSet<T, foldhash::fast::RandomState>;

/// The partition of an internal topic that holds `key`: Java's `String.hashCode`, made positive.
pub fn partition_for(key: &str, partition_count: usize) -> i32 {
    let hash = (key.encode_utf16()).fold(0i32, |hash, unit| {
        hash.wrapping_mul(31).wrapping_add(unit.into())
    });
    (hash.checked_abs().unwrap_or(0) as usize % partition_count) as i32
}
