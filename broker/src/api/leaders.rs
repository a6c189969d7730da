//! Tells a client that asked the wrong broker, or with an old epoch, where to go instead.

use std::collections::BTreeSet;

use klamm_controller::{Image, NO_LEADER};
use klamm_protocol::{Endpoint, ErrorCode, Leader, TopicRef};

use crate::shard::Shard;

/// The leaders that one reply names. A reply without such errors never looks at the image.
#[derive(Default)]
pub struct LeaderHints {
    image: Option<Image>,
    named: BTreeSet<i32>,
}

impl LeaderHints {
    pub fn hint(
        &mut self,
        shard: &Shard,
        topic: TopicRef<'_>,
        index: i32,
        error: Option<ErrorCode>,
    ) -> Option<Leader> {
        if !matches!(
            error?,
            ErrorCode::NotLeaderOrFollower | ErrorCode::FencedLeaderEpoch
        ) {
            return None;
        }
        let image = self.image.get_or_insert_with(|| shard.image());
        let topic = match topic {
            TopicRef::Name(name) => image.topic(name),
            TopicRef::Id(id) => image.topic_by_id(id),
        };
        let partition = topic?.partition(index)?;
        // This broker may have learnt from a follower that it no longer leads, but not who does.
        if partition.leader == NO_LEADER
            || (partition.leader == shard.settings.node_id
                && error == Some(ErrorCode::NotLeaderOrFollower))
        {
            return None;
        }
        self.named.insert(partition.leader);
        Some(Leader {
            id: partition.leader,
            epoch: partition.leader_epoch,
        })
    }

    /// Where clients of `listener` find the leaders that were named.
    pub fn endpoints(&self, listener: &str) -> Vec<Endpoint<'_>> {
        let Some(image) = &self.image else {
            return Vec::new();
        };
        let endpoints = self.named.iter().filter_map(|&node_id| {
            let broker = image.broker(node_id)?;
            let endpoint = broker.endpoint(listener)?;
            Some(Endpoint {
                node_id,
                host: &endpoint.host,
                port: endpoint.port.into(),
                rack: broker.rack.as_deref(),
            })
        });
        endpoints.collect()
    }
}
