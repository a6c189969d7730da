//! Records applied to an image, which is the only way that metadata changes, and an image turned
//! back into records for a snapshot.

use std::collections::BTreeSet;
use std::mem;
use std::sync::Arc;

use uuid::Uuid;

use crate::format::decode_records;
use crate::format::v1::{self, Record, Resource};
use crate::image::State;
use crate::{Broker, Corrupt, Delta, Endpoint, Image, Overrides, Partition, Topic, names};

/// What the records since some image touched.
#[derive(Default)]
pub(crate) struct Touched {
    topics: BTreeSet<Uuid>,
    broker_overrides: bool,
}

impl Touched {
    pub fn into_delta(self, before: &Image, after: &Image) -> Delta {
        let mut delta = Delta {
            broker_overrides_changed: self.broker_overrides,
            ..Delta::default()
        };
        for id in self.topics {
            match after.topic_by_id(id) {
                Some(topic) => delta.changed.push(Arc::clone(topic)),
                None => delta.deleted.extend(before.topic_by_id(id).cloned()),
            }
        }
        delta
    }
}

impl Image {
    /// Applies the entry or snapshot at `offset`.
    pub(crate) fn replay_entry(
        &mut self,
        offset: u64,
        data: &[u8],
        touched: &mut Touched,
    ) -> Result<(), Corrupt> {
        let state = Arc::make_mut(&mut self.0);
        state.offset = offset;
        (decode_records(data)?.into_iter())
            .try_for_each(|record| state.replay(record, touched))
            .map_err(|reason| Corrupt::new(format!("entry {offset}: {reason}")))
    }

    /// The records that rebuild this image from an empty one.
    pub(crate) fn to_records(&self) -> Vec<Record> {
        let state = &self.0;
        let mut records = vec![
            Record::ClusterId(state.cluster_id.to_string()),
            Record::ProducerIds {
                next: state.next_producer_id,
            },
            overrides_record(Resource::Cluster, &state.cluster_overrides),
        ];
        records.extend(self.features().map(|(name, level)| Record::Feature {
            name: name.to_owned(),
            level,
        }));
        records.extend(self.brokers().map(broker_record));
        for (id, overrides) in &state.broker_overrides {
            records.push(overrides_record(Resource::Broker(*id), overrides));
        }
        records.extend(self.topics().map(|topic| Record::Topic {
            id: topic.id.into_bytes(),
            name: topic.name.to_string(),
            partitions: (topic.partitions.iter().map(|each| each.as_ref().into())).collect(),
            overrides: to_pairs(&topic.overrides),
        }));
        records
    }
}

impl State {
    pub(crate) fn replay(&mut self, record: Record, touched: &mut Touched) -> Result<(), Corrupt> {
        match record {
            Record::ClusterId(id) => self.cluster_id = id.into(),
            Record::Feature { name, level } => {
                self.features.insert(name, level);
            }
            Record::Broker {
                id,
                epoch,
                endpoints,
                rack,
                directories,
            } => {
                let broker = Broker {
                    id,
                    epoch,
                    endpoints: endpoints.into_iter().map(Endpoint::from).collect(),
                    rack,
                    directories: directories.into_iter().map(Uuid::from_bytes).collect(),
                };
                self.brokers.insert(id, Arc::new(broker));
            }
            Record::Topic {
                id,
                name,
                partitions,
                overrides,
            } => {
                let partitions = partitions.into_iter().map(Partition::from);
                let topic = Topic {
                    name: name.into(),
                    id: Uuid::from_bytes(id),
                    partitions: partitions.map(Arc::new).collect(),
                    overrides: Arc::new(overrides.into_iter().collect()),
                };
                touched.topics.insert(topic.id);
                self.insert_topic(topic)?;
            }
            Record::RemoveTopic { id } => {
                self.take_topic(id, touched)?;
            }
            Record::Partitions { topic, partitions } => {
                let mut topic = self.take_topic(topic, touched)?;
                for (index, partition) in partitions {
                    topic.put_partition(index as usize, partition.into())?;
                }
                self.insert_topic(topic)?;
            }
            Record::Overrides {
                resource,
                overrides,
            } => self.put_overrides(resource, overrides.into_iter().collect(), touched)?,
            Record::ProducerIds { next } if next < self.next_producer_id => {
                return Err(Corrupt::new("producer ids are given out twice"));
            }
            Record::ProducerIds { next } => self.next_producer_id = next,
        }
        Ok(())
    }

    fn insert_topic(&mut self, topic: Topic) -> Result<(), Corrupt> {
        if self.topics_by_id.contains_key(&topic.id)
            || self.topics_by_name.contains_key(&topic.name)
        {
            return Err(Corrupt::new(format!("topic {:?} exists twice", topic.name)));
        }
        self.partition_count += topic.partitions.len();
        self.override_bytes += override_bytes(&topic.overrides);
        if let Some(key) = names::collision_key(&topic.name) {
            self.punctuated_names.insert(key, Arc::clone(&topic.name));
        }
        let topic = Arc::new(topic);
        self.topics_by_id.insert(topic.id, Arc::clone(&topic));
        self.topics_by_name.insert(Arc::clone(&topic.name), topic);
        Ok(())
    }

    /// Removes a topic, for good or to insert it again changed.
    fn take_topic(&mut self, id: [u8; 16], touched: &mut Touched) -> Result<Topic, Corrupt> {
        let id = Uuid::from_bytes(id);
        let topic = (self.topics_by_id.remove(&id))
            .ok_or_else(|| Corrupt::new(format!("there is no topic with id {id}")))?;
        self.topics_by_name.remove(&topic.name);
        if let Some(key) = names::collision_key(&topic.name) {
            self.punctuated_names.remove(&key);
        }
        self.partition_count -= topic.partitions.len();
        self.override_bytes -= override_bytes(&topic.overrides);
        touched.topics.insert(id);
        Ok(Arc::unwrap_or_clone(topic))
    }

    fn put_overrides(
        &mut self,
        resource: Resource,
        overrides: Overrides,
        touched: &mut Touched,
    ) -> Result<(), Corrupt> {
        let added_bytes = override_bytes(&overrides);
        let overrides = Arc::new(overrides);
        let replaced = match resource {
            Resource::Topic(id) => {
                let topic = self.take_topic(id, touched)?;
                return self.insert_topic(Topic { overrides, ..topic });
            }
            Resource::Broker(id) => self.broker_overrides.insert(id, overrides),
            Resource::Cluster => Some(mem::replace(&mut self.cluster_overrides, overrides)),
        };
        self.override_bytes += added_bytes;
        self.override_bytes -= replaced.as_deref().map_or(0, override_bytes);
        touched.broker_overrides = true;
        Ok(())
    }
}

impl Topic {
    fn put_partition(&mut self, index: usize, partition: Partition) -> Result<(), Corrupt> {
        if index == self.partitions.len() {
            self.partitions.push_back(Arc::new(partition));
        } else {
            let gap = || Corrupt::new(format!("partition {index} leaves a gap"));
            *self.partitions.get_mut(index).ok_or_else(gap)? = Arc::new(partition);
        }
        Ok(())
    }
}

pub(crate) fn override_bytes(overrides: &Overrides) -> usize {
    (overrides
        .iter()
        .map(|(name, value)| name.len() + value.len()))
    .sum()
}

pub(crate) fn to_pairs(overrides: &Overrides) -> Vec<(String, String)> {
    overrides.clone().into_iter().collect()
}

pub(crate) fn overrides_record(resource: Resource, overrides: &Overrides) -> Record {
    Record::Overrides {
        resource,
        overrides: to_pairs(overrides),
    }
}

pub(crate) fn broker_record(broker: &Broker) -> Record {
    let endpoints = broker.endpoints.iter().map(|endpoint| v1::Endpoint {
        listener: endpoint.listener.clone(),
        host: endpoint.host.clone(),
        port: endpoint.port,
    });
    Record::Broker {
        id: broker.id,
        epoch: broker.epoch,
        endpoints: endpoints.collect(),
        rack: broker.rack.clone(),
        directories: broker
            .directories
            .iter()
            .map(|id| id.into_bytes())
            .collect(),
    }
}

impl From<v1::Endpoint> for Endpoint {
    fn from(stored: v1::Endpoint) -> Self {
        Self {
            listener: stored.listener,
            host: stored.host,
            port: stored.port,
        }
    }
}

impl From<v1::Partition> for Partition {
    fn from(stored: v1::Partition) -> Self {
        Self {
            leader: stored.leader,
            leader_epoch: stored.leader_epoch,
            replicas: stored.replicas,
            isr: stored.isr,
        }
    }
}

impl From<&Partition> for v1::Partition {
    fn from(partition: &Partition) -> Self {
        Self {
            leader: partition.leader,
            leader_epoch: partition.leader_epoch,
            replicas: partition.replicas.clone(),
            isr: partition.isr.clone(),
        }
    }
}
