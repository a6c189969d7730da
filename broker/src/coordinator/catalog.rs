//! The cluster's metadata as a machine sees it.

use klamm_controller::{Image, Topic};
use klamm_coordinator::machine::World;
use klamm_coordinator::{Catalog, TopicInfo};
use klamm_runtime::Instant;
use klamm_settings::{BrokerSettings, GroupSettings};
use uuid::Uuid;

use crate::shard::Shard;

pub const NANOS_PER_MS: u64 = 1_000_000;

pub fn to_ms(instant: Instant) -> u64 {
    instant.as_nanos() / NANOS_PER_MS
}

/// Runs a step of a machine in the present.
pub fn in_world<T>(shard: &Shard, image: &Image, step: impl FnOnce(&World<'_>) -> T) -> T {
    step(&World {
        now_ms: to_ms(shard.core.now()),
        wall_clock_ms: shard.core.wall_clock_ms(),
        catalog: &View {
            image,
            settings: &shard.settings,
        },
        random: &|| shard.core.random(),
    })
}

struct View<'a> {
    image: &'a Image,
    settings: &'a BrokerSettings,
}

fn info(topic: &Topic) -> TopicInfo<'_> {
    TopicInfo {
        name: &topic.name,
        id: topic.id,
        partition_count: topic.partitions.len() as i32,
    }
}

impl Catalog for View<'_> {
    fn topic(&self, name: &str) -> Option<TopicInfo<'_>> {
        self.image.topic(name).map(|topic| info(topic))
    }

    fn topic_by_id(&self, id: Uuid) -> Option<TopicInfo<'_>> {
        self.image.topic_by_id(id).map(|topic| info(topic))
    }

    fn topics_from(&self, first: &str) -> Box<dyn Iterator<Item = TopicInfo<'_>> + '_> {
        Box::new(self.image.topics_from(first).map(|topic| info(topic)))
    }

    fn group_settings(&self, group_id: &str) -> GroupSettings {
        let overrides = self.image.group_overrides(group_id);
        self.image.layers(self.settings).group(overrides)
    }
}
