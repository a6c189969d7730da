//! The group coordinator as its host knows it: its topic, its settings and its commands.

use std::sync::Arc;

use klamm_controller::NewTopic;
pub use klamm_coordinator::groups::GroupCoordinator;
use klamm_coordinator::groups::{Command, Request, Settings};
use klamm_settings::Layers;

use super::{Coordinators, Hosted, Surroundings};
use crate::shard::Shard;

const MS_PER_MINUTE: i64 = 60_000;

impl Hosted for GroupCoordinator {
    const TOPIC: &'static str = "__consumer_offsets";

    fn coordinators(shard: &Shard) -> &Coordinators<Self> {
        &shard.groups
    }

    fn topic(settings: Layers<'_>) -> NewTopic {
        let own = &settings.file.coordinator;
        let overrides = [
            ("cleanup.policy", "compact".to_owned()),
            ("compression.type", "producer".to_owned()),
            ("segment.bytes", own.offsets_topic_segment_bytes.to_string()),
        ];
        NewTopic {
            partitions: own.offsets_topic_num_partitions,
            replication_factor: settings.offsets_replication_factor(),
            overrides: Vec::from(overrides.map(|(name, value)| (name.to_owned(), Some(value)))),
            ..NewTopic::with_defaults(Self::TOPIC)
        }
    }

    fn new(surroundings: &Surroundings<'_>) -> Self {
        Self::new(settings(surroundings), surroundings.allowance.clone())
    }

    fn configure(&mut self, surroundings: &Surroundings<'_>) {
        self.set_settings(settings(surroundings));
    }

    fn key(command: &Command) -> Option<&str> {
        command.request.group_id().map(|id| id.as_str())
    }

    fn is_meant_to_write(command: &Command) -> bool {
        use Request::{CommitOffsets, Delete, DeleteOffsets, Join, Leave};
        matches!(
            command.request,
            CommitOffsets(_) | DeleteOffsets(_) | Delete(_) | Join(..) | Leave(_)
        )
    }
}

fn settings(surroundings: &Surroundings<'_>) -> Arc<Settings> {
    let own = &surroundings.settings.file.coordinator;
    let check_interval_ms = own.offsets_retention_check_interval_ms;
    Arc::new(Settings {
        initial_rebalance_delay_ms: own.group_initial_rebalance_delay_ms as i32,
        min_session_timeout_ms: own.group_min_session_timeout_ms,
        max_session_timeout_ms: own.group_max_session_timeout_ms,
        max_size: own.group_max_size,
        offset_metadata_max_bytes: own.offset_metadata_max_bytes,
        offsets_retention_ms: own.offsets_retention_minutes * MS_PER_MINUTE,
        offsets_retention_check_interval_ms: check_interval_ms as i64,
        consumer_max_size: own.group_consumer_max_size,
        consumer_rebalance_heartbeat_interval_ms: own
            .group_consumer_rebalance_heartbeat_interval_ms,
        consumer_assignors: own.group_consumer_assignors.clone(),
        consumer_migration_policy: own.group_consumer_migration_policy,
        max_write_bytes: surroundings.max_write_bytes,
    })
}
