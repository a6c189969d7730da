//! A client's view of the topics and their leaders, from Metadata.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::rc::Rc;

use kafka_protocol::messages::{MetadataRequest, TopicName};
use uuid::Uuid;

use super::assess;
use super::connection::Client;
use crate::node::history::PartitionId;
use crate::verdict::{Halt, Step};

const FIRST_VERSION_WITH_IDS: i16 = 10;
/// The one name that several topics have in turn. Only an id says which of them is meant.
pub const REUSED_NAME: &str = "reused";

pub struct Listing {
    pub topics: BTreeMap<Uuid, ListedTopic>,
}

pub struct ListedTopic {
    pub name: TopicName,
    /// By partition.
    pub leaders: Vec<Option<SocketAddr>>,
}

impl Listing {
    pub fn partitions(&self) -> impl Iterator<Item = PartitionId> {
        let topics = self.topics.iter();
        topics.flat_map(|(id, topic)| (0..topic.leaders.len() as i32).map(|index| (*id, index)))
    }

    pub fn name(&self, id: Uuid) -> TopicName {
        self.topics[&id].name.clone()
    }

    pub fn needs_id(&self, id: Uuid) -> bool {
        self.topics[&id].name.as_str() == REUSED_NAME
    }

    pub fn leader(&self, (id, index): PartitionId) -> Step<SocketAddr> {
        let leader = self
            .topics
            .get(&id)
            .and_then(|it| *it.leaders.get(index as usize)?);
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
        let address = |id| {
            let broker = response.brokers.iter().find(|it| it.node_id == id)?;
            Some(SocketAddr::new(
                broker.host.parse().ok()?,
                broker.port as u16,
            ))
        };
        let mut topics = BTreeMap::new();
        for topic in &response.topics {
            assess(&self.cluster, "Metadata", topic.error_code)?;
            let name = topic.name.clone().unwrap_or_default();
            let mut leaders = vec![None; topic.partitions.len()];
            for partition in &topic.partitions {
                leaders[partition.partition_index as usize] = address(partition.leader_id);
            }
            let mut history = self.cluster.history.borrow_mut();
            history.see_topic(topic.topic_id, &name, leaders.len() as i32);
            topics.insert(topic.topic_id, ListedTopic { name, leaders });
        }
        Ok(Rc::clone(self.listing.insert(Rc::new(Listing { topics }))))
    }
}
