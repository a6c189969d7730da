//! How a node divides the machine's memory and descriptors among its shards.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use klamm_settings::BrokerSettings;
use klamm_storage::StoreOptions;

use super::Monitor;

/// Unless it is set, the budget is this part of the memory. The rest is for the page cache.
const BUDGET_SHARE: u64 = 4;
/// One part each for requests and the cache, and two for tails, which may double before they
/// pause commits.
const BUDGET_PARTS: usize = 4;
/// Stores keep at most this part of the descriptors open.
const STORES_SHARE: usize = 2;
/// This part is for journals, pipes and files that are opened for one use.
const SPARE_SHARE: usize = 4;
const MIN_COORDINATOR_BYTES: usize = 32 << 20;
const LOGS_PER_STEP: usize = 256;

/// What a node may use.
#[derive(Clone, Debug)]
pub struct Resources {
    /// An entry for each shard: the CPU that it is pinned to, if any.
    pub shard_cpus: Vec<Option<usize>>,
    /// Each shard's memory for requests and replies.
    pub request_bytes: usize,
    /// What clients can make the coordinators of all shards hold. It comes on top of the budget.
    pub coordinator_bytes: usize,
    pub max_connections: usize,
    /// How many logs a cluster's shard creates or deletes before it looks for newer metadata.
    pub logs_per_step: usize,
    /// For each shard's store in each log directory.
    pub store: StoreOptions,
    /// Each shard adds the budgeted memory that it holds when it is told to stop. An idle node
    /// holds none.
    pub held_at_stop_bytes: Arc<AtomicUsize>,
    pub monitor: Option<Arc<dyn Monitor>>,
}

impl Resources {
    /// Panics if there is no shard.
    pub fn new(
        settings: &BrokerSettings,
        shard_cpus: Vec<Option<usize>>,
        memory_limit_bytes: u64,
        open_file_limit: u64,
    ) -> Self {
        let shards = shard_cpus.len();
        let stores = shards * settings.log_dirs.len();
        let automatic_bytes = (memory_limit_bytes / BUDGET_SHARE) as usize;
        let part_bytes = settings.memory_budget_bytes.unwrap_or(automatic_bytes) / BUDGET_PARTS;
        let descriptors = open_file_limit as usize;
        let most = StoreOptions::default();
        let store = StoreOptions {
            direct: settings.log_direct_io,
            tail_bytes: most.tail_bytes.min(part_bytes / stores),
            cache_bytes: match settings.log_cache_bytes {
                Some(bytes) => bytes / stores,
                None => most.cache_bytes.min(part_bytes / stores),
            },
            open_files: most.open_files.min(descriptors / STORES_SHARE / stores),
            checkpoint_bytes: settings.log_journal_checkpoint_bytes,
            ..most
        };
        let for_sockets = descriptors - descriptors / SPARE_SHARE - store.open_files * stores;
        Self {
            shard_cpus,
            request_bytes: part_bytes / shards,
            coordinator_bytes: (2 * part_bytes).max(MIN_COORDINATOR_BYTES),
            max_connections: settings.max_connections.min(for_sockets),
            logs_per_step: LOGS_PER_STEP,
            store,
            held_at_stop_bytes: Arc::default(),
            monitor: None,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn the_shares_never_add_up_to_more_than_there_is(
            shards in 1..200usize,
            budget_bytes in (1usize << 20)..(1 << 40),
            descriptors in 64..2_000_000usize,
        ) {
            let budget = budget_bytes.to_string();
            let pairs = [("log.dirs", "a,b,c"), ("memory.budget.bytes", &budget)];
            let settings = BrokerSettings::from_pairs(pairs).unwrap();
            let resources = Resources::new(&settings, vec![None; shards], 0, descriptors as u64);
            let store = &resources.store;
            let store_bytes = 2 * store.tail_bytes + store.cache_bytes;
            prop_assert!(shards * (resources.request_bytes + 3 * store_bytes) <= budget_bytes);
            prop_assert!(resources.max_connections >= descriptors / 4);
            prop_assert!(resources.max_connections + shards * 3 * store.open_files < descriptors);
        }
    }
}
