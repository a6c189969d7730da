//! The settings of a group, and the broker settings that give their defaults and bounds.

use std::ops::RangeInclusive;

use crate::definition::{Definition, optional, setting};
use crate::layers::stored;
use crate::value::FromValue;
use crate::value::Type::{Boolean, Int, List, Long, String as Text};
use crate::{Layers, Overrides};

/// A group's settings, with every default filled in. See [`Layers::group`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GroupSettings {
    pub consumer_session_timeout_ms: i32,
    pub consumer_heartbeat_interval_ms: i32,
    pub consumer_assignment_interval_ms: i32,
}

const SESSION_TIMEOUT_MS: Definition = setting("consumer.session.timeout.ms", Int, "45000")
    .at_least(1)
    .broker("group.consumer.session.timeout.ms")
    .text("How long a member may go without a heartbeat.");
const HEARTBEAT_INTERVAL_MS: Definition = setting("consumer.heartbeat.interval.ms", Int, "5000")
    .at_least(1)
    .broker("group.consumer.heartbeat.interval.ms")
    .text("How often members are told to send a heartbeat. It must be less than the session.");
const ASSIGNMENT_INTERVAL_MS: Definition = setting("consumer.assignment.interval.ms", Int, "1000")
    .at_least(0)
    .broker("group.consumer.assignment.interval.ms")
    .text("The least time between two assignments.");

const NO_SHARE: &str = "Klamm has no share groups yet.";
const NO_STREAMS: &str = "Klamm has no streams groups yet.";

#[rustfmt::skip]
const DEFINITIONS: &[Definition] = &[
    SESSION_TIMEOUT_MS,
    HEARTBEAT_INTERVAL_MS,
    ASSIGNMENT_INTERVAL_MS,
    setting("consumer.assignor.offload.enable", Boolean, "true").broker("group.consumer.assignor.offload.enable").hidden()
        .ignored("Assignors run on the group's shard."),
    setting("errors.deadletterqueue.copy.record.enable", Boolean, "false").ignored(NO_SHARE),
    setting("errors.deadletterqueue.topic.name", Text, "").ignored(NO_SHARE),
    setting("share.assignment.interval.ms", Int, "1000").at_least(0).broker("group.share.assignment.interval.ms").ignored(NO_SHARE),
    setting("share.assignor.offload.enable", Boolean, "true").broker("group.share.assignor.offload.enable").hidden().ignored(NO_SHARE),
    setting("share.auto.offset.reset", Text, "latest").ignored(NO_SHARE),
    setting("share.delivery.count.limit", Int, "5").at_least(2).broker("group.share.delivery.count.limit").ignored(NO_SHARE),
    setting("share.heartbeat.interval.ms", Int, "5000").at_least(1).broker("group.share.heartbeat.interval.ms").ignored(NO_SHARE),
    setting("share.isolation.level", Text, "read_uncommitted").one_of(&["read_committed", "read_uncommitted"]).ignored(NO_SHARE),
    setting("share.partition.max.record.locks", Int, "2000").at_least(100).broker("group.share.partition.max.record.locks").ignored(NO_SHARE),
    setting("share.record.lock.duration.ms", Int, "30000").at_least(1000).broker("group.share.record.lock.duration.ms").ignored(NO_SHARE),
    setting("share.renew.acknowledge.enable", Boolean, "true").ignored(NO_SHARE),
    setting("share.session.timeout.ms", Int, "45000").at_least(1).broker("group.share.session.timeout.ms").ignored(NO_SHARE),
    setting("streams.acceptable.recovery.lag", Long, "10000").at_least(0).broker("group.streams.acceptable.recovery.lag").hidden().ignored(NO_STREAMS),
    setting("streams.assignment.interval.ms", Int, "1000").at_least(0).broker("group.streams.assignment.interval.ms").ignored(NO_STREAMS),
    optional("streams.assignor.name", Text).broker("group.streams.assignors").ignored(NO_STREAMS),
    setting("streams.assignor.offload.enable", Boolean, "true").broker("group.streams.assignor.offload.enable").hidden().ignored(NO_STREAMS),
    setting("streams.heartbeat.interval.ms", Int, "5000").at_least(1).broker("group.streams.heartbeat.interval.ms").ignored(NO_STREAMS),
    setting("streams.initial.rebalance.delay.ms", Int, "3000").at_least(0).broker("group.streams.initial.rebalance.delay.ms").ignored(NO_STREAMS),
    setting("streams.num.standby.replicas", Int, "0").at_least(0).broker("group.streams.num.standby.replicas").ignored(NO_STREAMS),
    setting("streams.num.warmup.replicas", Int, "2").at_least(0).broker("group.streams.num.warmup.replicas").hidden().ignored(NO_STREAMS),
    setting("streams.rack.aware.assignment.tags", List, "").broker("group.streams.rack.aware.assignment.tags").ignored(NO_STREAMS),
    setting("streams.session.timeout.ms", Int, "45000").at_least(1).broker("group.streams.session.timeout.ms").ignored(NO_STREAMS),
    setting("streams.task.offset.interval.ms", Int, "60000").at_least(1).broker("group.streams.task.offset.interval.ms").hidden().ignored(NO_STREAMS),
];

pub(crate) fn definitions() -> impl Iterator<Item = Definition> {
    DEFINITIONS.iter().map(|definition| definition.dynamic())
}

/// A setting that the broker gives a default and bounds.
struct Bounded {
    name: &'static str,
    own: Option<i32>,
    default: i32,
    bounds: RangeInclusive<i32>,
}

impl Bounded {
    /// The broker's bounds may have changed since the group's value was checked against them.
    fn value(&self) -> i32 {
        let clamp = |own: i32| own.clamp(*self.bounds.start(), *self.bounds.end());
        self.own.map_or(self.default, clamp)
    }
}

impl Layers<'_> {
    /// The settings of a group with these overrides.
    pub fn group(self, overrides: &Overrides) -> GroupSettings {
        let [session, heartbeat, assignment] = self.bounded(overrides);
        GroupSettings {
            consumer_session_timeout_ms: session.value(),
            consumer_heartbeat_interval_ms: heartbeat.value(),
            consumer_assignment_interval_ms: assignment.value(),
        }
    }

    /// Checks a group's overrides against the broker's bounds and each other.
    pub(crate) fn check_group(self, overrides: &Overrides) -> Result<(), String> {
        for setting in self.bounded(overrides) {
            if setting.own.is_some_and(|own| own != setting.value()) {
                let (name, (least, most)) = (setting.name, setting.bounds.into_inner());
                return Err(format!(
                    "{name} must be in the range {least} to {most} inclusive."
                ));
            }
        }
        let settings = self.group(overrides);
        if settings.consumer_session_timeout_ms <= settings.consumer_heartbeat_interval_ms {
            let (session, heartbeat) = (SESSION_TIMEOUT_MS.name, HEARTBEAT_INTERVAL_MS.name);
            return Err(format!("{session} must be greater than {heartbeat}"));
        }
        Ok(())
    }

    fn bounded(self, overrides: &Overrides) -> [Bounded; 3] {
        let broker = &self.file.coordinator;
        let bounded = |definition: &Definition, default, bounds| Bounded {
            name: definition.name,
            own: stored(overrides, definition).and_then(|value| i32::from_value(&value)),
            default,
            bounds,
        };
        [
            bounded(
                &SESSION_TIMEOUT_MS,
                broker.group_consumer_session_timeout_ms,
                broker.group_consumer_min_session_timeout_ms
                    ..=broker.group_consumer_max_session_timeout_ms,
            ),
            bounded(
                &HEARTBEAT_INTERVAL_MS,
                broker.group_consumer_heartbeat_interval_ms,
                broker.group_consumer_min_heartbeat_interval_ms
                    ..=broker.group_consumer_max_heartbeat_interval_ms,
            ),
            bounded(
                &ASSIGNMENT_INTERVAL_MS,
                self.consumer_assignment_interval_ms(),
                broker.group_consumer_min_assignment_interval_ms
                    ..=broker.group_consumer_max_assignment_interval_ms,
            ),
        ]
    }
}
