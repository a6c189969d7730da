//! The broker settings of the group coordinator and of the topic that holds its state.

use crate::broker::{Conflict, FULL_REPLICATION, Given};
use crate::definition::{Check, Definition, setting, typed_settings};
use crate::value::Type::{Int, List, Long, Short, String as Text};
use crate::value::{FromValue, Value};

typed_settings! {
    #[derive(Clone, Debug)]
    pub struct CoordinatorSettings {}
    const TYPED {
        /// How long the first rebalance of an empty classic group waits after each new member.
        group_initial_rebalance_delay_ms: u32 = setting("group.initial.rebalance.delay.ms", Int, "3000").at_least(0);
        /// The shortest session that a member of a classic group may ask for.
        group_min_session_timeout_ms: i32 = setting("group.min.session.timeout.ms", Int, "6000");
        /// The longest session that it may ask for.
        group_max_session_timeout_ms: i32 = setting("group.max.session.timeout.ms", Int, "1800000");
        /// The most members of a classic group.
        group_max_size: usize = setting("group.max.size", Int, "2147483647").at_least(1);
        /// Without `consumer`, only classic groups are served. `share` and `streams` have no effect.
        group_coordinator_rebalance_protocols: RebalanceProtocols = setting("group.coordinator.rebalance.protocols", List, "classic,consumer,streams").check(PROTOCOLS);

        /// How long a member of a consumer group may go without a heartbeat.
        group_consumer_session_timeout_ms: i32 = setting("group.consumer.session.timeout.ms", Int, "45000").at_least(1);
        /// The least that this can be, here and in a group's own settings.
        group_consumer_min_session_timeout_ms: i32 = setting("group.consumer.min.session.timeout.ms", Int, "45000").at_least(1);
        /// The most that it can be.
        group_consumer_max_session_timeout_ms: i32 = setting("group.consumer.max.session.timeout.ms", Int, "60000").at_least(1);
        /// How often members of a consumer group are told to send a heartbeat.
        group_consumer_heartbeat_interval_ms: i32 = setting("group.consumer.heartbeat.interval.ms", Int, "5000").at_least(1);
        /// The least that this can be, here and in a group's own settings.
        group_consumer_min_heartbeat_interval_ms: i32 = setting("group.consumer.min.heartbeat.interval.ms", Int, "5000").at_least(1);
        /// The most that it can be.
        group_consumer_max_heartbeat_interval_ms: i32 = setting("group.consumer.max.heartbeat.interval.ms", Int, "15000").at_least(1);
        /// The shorter interval that members are told while their group changes. librdkafka takes it as a timeout too. At the group's interval or above it has no effect.
        group_consumer_rebalance_heartbeat_interval_ms: i32 = setting("group.consumer.rebalance.heartbeat.interval.ms", Int, "1000").at_least(1);
        /// The least time between two assignments of a consumer group.
        group_consumer_assignment_interval_ms: i32 = ASSIGNMENT_INTERVAL_MS;
        /// The least that this can be, here and in a group's own settings.
        group_consumer_min_assignment_interval_ms: i32 = setting("group.consumer.min.assignment.interval.ms", Int, "0").at_least(0);
        /// The most that it can be.
        group_consumer_max_assignment_interval_ms: i32 = setting("group.consumer.max.assignment.interval.ms", Int, "15000").at_least(0);
        /// The most members of a consumer group.
        group_consumer_max_size: usize = setting("group.consumer.max.size", Int, "2147483647").at_least(1);
        /// The assignors that members may ask for. The first is used if none asks.
        group_consumer_assignors: Vec<Assignor> = setting("group.consumer.assignors", List, "uniform,range").check(ASSIGNORS);
        /// Whether a group with members can go from classic to consumer (`upgrade`), back, both ways or neither.
        group_consumer_migration_policy: MigrationPolicy = setting("group.consumer.migration.policy", Text, "bidirectional").check(POLICIES);

        /// The longest metadata of a committed offset.
        offset_metadata_max_bytes: usize = setting("offset.metadata.max.bytes", Int, "4096").at_least(0);
        /// How long a reply of the group coordinator waits for its records to be committed.
        offsets_commit_timeout_ms: u64 = setting("offsets.commit.timeout.ms", Int, "5000").at_least(1);
        /// How long offsets are kept once their group is empty or has left their topic.
        offsets_retention_minutes: i64 = setting("offsets.retention.minutes", Int, "10080").at_least(1);
        /// How often expired offsets are looked for.
        offsets_retention_check_interval_ms: u64 = setting("offsets.retention.check.interval.ms", Long, "600000").at_least(1);
        /// The partitions that `__consumer_offsets` is created with.
        offsets_topic_num_partitions: i32 = setting("offsets.topic.num.partitions", Int, "50").at_least(1);
        /// The `segment.bytes` that it is created with.
        offsets_topic_segment_bytes: u64 = setting("offsets.topic.segment.bytes", Int, "104857600").at_least(1_048_576);
    }
}

pub(crate) const ASSIGNMENT_INTERVAL_MS: Definition =
    setting("group.consumer.assignment.interval.ms", Int, "1000")
        .at_least(0)
        .dynamic();

pub(crate) const OFFSETS_REPLICATION_FACTOR: Definition = setting("offsets.topic.replication.factor", Short, "1")
    .at_least(1)
    .scaled(|brokers| brokers.clamp(1, FULL_REPLICATION))
    .text("The replicas that it is created with. Unset, it is 3, or the cluster's size if that is less. Groups wait until so many brokers have joined.");

pub(crate) const DEFINITIONS: [&[Definition]; 2] = [TYPED, &[OFFSETS_REPLICATION_FACTOR]];

impl CoordinatorSettings {
    pub(crate) fn new(given: &Given) -> Self {
        Self::from_values(|definition| given.or_default(definition))
    }

    /// Checks the settings that bound each other. The assignment interval is given as it stands now.
    pub(crate) fn check_together(&self, assignment_interval_ms: i32) -> Result<(), Conflict> {
        let bounded = [
            (
                "group.consumer.session.timeout.ms",
                self.group_consumer_session_timeout_ms,
                self.group_consumer_min_session_timeout_ms,
                self.group_consumer_max_session_timeout_ms,
            ),
            (
                "group.consumer.heartbeat.interval.ms",
                self.group_consumer_heartbeat_interval_ms,
                self.group_consumer_min_heartbeat_interval_ms,
                self.group_consumer_max_heartbeat_interval_ms,
            ),
            (
                ASSIGNMENT_INTERVAL_MS.name,
                assignment_interval_ms,
                self.group_consumer_min_assignment_interval_ms,
                self.group_consumer_max_assignment_interval_ms,
            ),
        ];
        for (name, value, least, most) in bounded {
            if !(least..=most).contains(&value) {
                let bound = |which| name.replace("consumer.", &format!("consumer.{which}."));
                let (min, max) = (bound("min"), bound("max"));
                let reason = format!("{name} must be from {min} to {max}, {least} to {most}");
                return Err(Conflict { name, reason });
            }
        }
        if self.group_consumer_heartbeat_interval_ms >= self.group_consumer_session_timeout_ms {
            return Err(Conflict {
                name: "group.consumer.heartbeat.interval.ms",
                reason: "it must be less than group.consumer.session.timeout.ms".to_owned(),
            });
        }
        Ok(())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RebalanceProtocols {
    pub consumer: bool,
}

const PROTOCOLS: Check = Check::Custom {
    allowed: "a list of classic and any of: consumer, share, streams",
    holds: |value| RebalanceProtocols::from_value(value).is_some(),
};

impl FromValue for RebalanceProtocols {
    fn from_value(value: &Value) -> Option<Self> {
        let has = |word: &str| value.texts().any(|it| it.eq_ignore_ascii_case(word));
        let is_known = |item: &str| {
            let known = ["classic", "consumer", "share", "streams"];
            known.iter().any(|word| item.eq_ignore_ascii_case(word))
        };
        (has("classic") && value.texts().all(is_known)).then(|| Self {
            consumer: has("consumer"),
        })
    }
}

/// How the coordinator shares partitions among the members of a consumer group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Assignor {
    Uniform,
    Range,
}

const ASSIGNORS: Check = Check::Custom {
    allowed: "a list of uniform, range or both",
    holds: |value| Vec::<Assignor>::from_value(value).is_some(),
};

impl FromValue for Vec<Assignor> {
    fn from_value(value: &Value) -> Option<Self> {
        let assignors = value.texts().map(|text| match text {
            "uniform" | "org.apache.kafka.coordinator.group.assignor.UniformAssignor" => {
                Some(Assignor::Uniform)
            }
            "range" | "org.apache.kafka.coordinator.group.assignor.RangeAssignor" => {
                Some(Assignor::Range)
            }
            _ => None,
        });
        assignors
            .collect::<Option<Self>>()
            .filter(|it| !it.is_empty())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MigrationPolicy {
    /// From classic to consumer.
    pub upgrade: bool,
    pub downgrade: bool,
}

const POLICIES: Check = Check::Custom {
    allowed: "one of: bidirectional, upgrade, downgrade, disabled",
    holds: |value| MigrationPolicy::from_value(value).is_some(),
};

impl FromValue for MigrationPolicy {
    fn from_value(value: &Value) -> Option<Self> {
        let (upgrade, downgrade) = match value.text()?.to_ascii_lowercase().as_str() {
            "bidirectional" => (true, true),
            "upgrade" => (true, false),
            "downgrade" => (false, true),
            "disabled" => (false, false),
            _ => return None,
        };
        Some(Self { upgrade, downgrade })
    }
}
