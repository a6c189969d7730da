//! A client's view of the topics and their leaders, from Metadata.

use std::collections::BTreeMap;
use std::rc::Rc;

use kafka_protocol::messages::{BrokerId, MetadataRequest, TopicName};
use uuid::Uuid;

use super::assess;
use super::connection::Client;
use crate::node::history::PartitionId;
use crate::verdict::{Halt, Step, require};

const FIRST_VERSION_WITH_IDS: i16 = 10;
/// The one name that several topics have in turn. Only an id says which of them is meant.
pub const REUSED_NAME: &str = "reused";

pub struct Listing {
    pub topics: BTreeMap<Uuid, ListedTopic>,
}

pub struct ListedTopic {
    pub name: TopicName,
    pub partitions: Vec<ListedPartition>,
}

/// Only brokers that the reply lists are here.
#[derive(Clone, Default)]
pub struct ListedPartition {
    pub leader: Option<i32>,
    pub replicas: Vec<i32>,
}

impl Listing {
    pub fn partitions(&self) -> impl Iterator<Item = PartitionId> {
        let topics = self.topics.iter();
        topics.flat_map(|(id, topic)| (0..topic.partitions.len() as i32).map(|index| (*id, index)))
    }

    pub fn name(&self, id: Uuid) -> TopicName {
        self.topics[&id].name.clone()
    }

    pub fn needs_id(&self, id: Uuid) -> bool {
        self.topics[&id].name.as_str() == REUSED_NAME
    }

    pub fn partition(&self, (id, index): PartitionId) -> Option<&ListedPartition> {
        self.topics.get(&id)?.partitions.get(index as usize)
    }

    pub fn leader(&self, partition: PartitionId) -> Step<i32> {
        let leader = self.partition(partition).and_then(|it| it.leader);
        leader.ok_or(Halt::Excused)
    }
}

impl Client {
    /// The last listing, which is now and then renewed.
    pub async fn listing(&mut self) -> Step<Rc<Listing>> {
        match &self.listing {
            Some(listing) if !listing.topics.is_empty() && !self.random.one_in(4) => {
                Ok(Rc::clone(listing))
            }
            _ => self.list().await,
        }
    }

    pub async fn list(&mut self) -> Step<Rc<Listing>> {
        let request = MetadataRequest::default().with_topics(None);
        let response = self.ask(FIRST_VERSION_WITH_IDS, &request).await?;
        // Clients go by ids, so that faults of names strike only between nodes.
        for broker in &response.brokers {
            let node = self.cluster.node(broker.node_id.0);
            let (host, address) = (broker.host.as_str(), node.address());
            let is_its_host =
                host == node.faults.machine.name() || host.parse() == Ok(address.ip());
            require!(
                is_its_host && broker.port == i32::from(address.port()),
                WrongAnswer,
                "Metadata gave {broker:?}"
            );
        }
        let listed = |id: &BrokerId| {
            response
                .brokers
                .iter()
                .any(|it| it.node_id == *id)
                .then_some(id.0)
        };
        let mut topics = BTreeMap::new();
        for topic in response.topics.iter().filter(|topic| !topic.is_internal) {
            assess(&self.cluster, "Metadata", topic.error_code)?;
            let name = topic.name.clone().unwrap_or_default();
            if name.as_str() == super::keyed::TOPIC {
                continue;
            }
            let mut partitions = vec![ListedPartition::default(); topic.partitions.len()];
            for partition in &topic.partitions {
                partitions[partition.partition_index as usize] = ListedPartition {
                    leader: listed(&partition.leader_id),
                    replicas: partition.replica_nodes.iter().filter_map(listed).collect(),
                };
            }
            let mut history = self.cluster.history.borrow_mut();
            history.see_topic(topic.topic_id, &name, partitions.len() as i32);
            topics.insert(topic.topic_id, ListedTopic { name, partitions });
        }
        Ok(Rc::clone(self.listing.insert(Rc::new(Listing { topics }))))
    }
}
