//! Records applied to an image, which is the only way that metadata changes, and an image turned
//! back into records for a snapshot.

use std::collections::BTreeSet;
use std::mem;
use std::sync::Arc;

use imbl::Vector;
use uuid::Uuid;

use crate::checksum::{Part, partition_checksum, topic_checksum};
use crate::format::decode_records;
use crate::format::v1::{Record, Resource};
use crate::image::{Seat, State};
use crate::records::{controller_record, overrides_record, to_pairs, to_ranges};
use crate::{Corrupt, Delta, Image, Overrides, Partition, PartitionId, Topic, names};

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
            Record::ClusterSize(state.cluster_size as u32),
            Record::ProducerIds {
                next: state.next_producer_id,
            },
            overrides_record(Resource::Cluster, &state.cluster_overrides),
        ];
        records.extend(self.features().map(|(name, level)| Record::Feature {
            name: name.to_owned(),
            level,
        }));
        records.extend(self.brokers().map(|broker| Record::Broker(broker.into())));
        records.extend((state.controllers.iter()).map(|(id, seat)| controller_record(*id, seat)));
        for (id, overrides) in &state.broker_overrides {
            records.push(overrides_record(Resource::Broker(*id), overrides));
        }
        for (id, overrides) in &state.group_overrides {
            records.push(overrides_record(Resource::Group(id.clone()), overrides));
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
        let part = Part::of(&record);
        self.checksum -= self.part_checksum(&part);
        self.apply(record, touched)?;
        self.checksum += self.part_checksum(&part);
        Ok(())
    }

    fn apply(&mut self, record: Record, touched: &mut Touched) -> Result<(), Corrupt> {
        match record {
            Record::ClusterId(id) => self.cluster_id = id.into(),
            Record::ClusterSize(size) => self.cluster_size = size as usize,
            Record::Feature { name, level: 0 } => {
                self.features.remove(&name);
            }
            Record::Feature { name, level } => {
                self.features.insert(name, level);
            }
            Record::Broker(broker) => {
                self.brokers.insert(broker.id, Arc::new(broker.into()));
            }
            Record::RemoveBroker(id) => {
                self.brokers.remove(&id);
            }
            Record::Topic {
                id,
                name,
                partitions,
                overrides,
            } => {
                let mut topic = Topic {
                    name: name.into(),
                    id: Uuid::from_bytes(id),
                    partitions: Vector::new(),
                    overrides: Arc::new(overrides.into_iter().collect()),
                };
                for (index, partition) in partitions.into_iter().enumerate() {
                    self.put_partition(&mut topic, index, partition.into())?;
                }
                touched.topics.insert(topic.id);
                self.insert_topic(topic)?;
            }
            Record::RemoveTopic { id } => {
                let topic = self.take_topic(id, touched)?;
                for (index, partition) in topic.indexed_partitions() {
                    let id = PartitionId::new(topic.id, index);
                    self.checksum -= partition_checksum(id, partition);
                    self.move_replicas(id, &partition.replicas, &[]);
                }
            }
            Record::Partitions { topic, partitions } => {
                // In place, since fencing a broker does this to most topics.
                let mut topic = Topic::clone(self.known_topic(topic)?);
                self.partition_count -= topic.partitions.len();
                for (index, partition) in partitions {
                    self.put_partition(&mut topic, index as usize, partition.into())?;
                }
                touched.topics.insert(topic.id);
                self.put_topic(topic);
            }
            Record::Overrides {
                resource,
                overrides,
            } => self.put_overrides(resource, overrides.into_iter().collect(), touched)?,
            Record::ProducerIds { next } if next < self.next_producer_id => {
                return Err(Corrupt::new("producer ids are given out twice"));
            }
            Record::ProducerIds { next } => self.next_producer_id = next,
            Record::Controller {
                id,
                address,
                features,
            } => {
                let features = to_ranges(features);
                (self.controllers).insert(id, Arc::new(Seat { address, features }));
            }
        }
        Ok(())
    }

    /// Replaces a partition of a topic that is to be put in, or adds its next.
    fn put_partition(
        &mut self,
        topic: &mut Topic,
        index: usize,
        partition: Partition,
    ) -> Result<(), Corrupt> {
        let id = PartitionId::new(topic.id, index as i32);
        self.checksum += partition_checksum(id, &partition);
        if index == topic.partitions.len() {
            self.move_replicas(id, &[], &partition.replicas);
            topic.partitions.push_back(Arc::new(partition));
        } else {
            let gap = || Corrupt::new(format!("partition {index} leaves a gap"));
            let place = topic.partitions.get_mut(index).ok_or_else(gap)?;
            self.checksum -= partition_checksum(id, place);
            self.move_replicas(id, &place.replicas, &partition.replicas);
            *place = Arc::new(partition);
        }
        Ok(())
    }

    fn move_replicas(&mut self, partition: PartitionId, from: &[i32], to: &[i32]) {
        if from == to {
            return;
        }
        for broker in from {
            self.replicas.remove(&(*broker, partition));
        }
        (self.replicas).extend(to.iter().map(|broker| (*broker, partition)));
    }

    fn insert_topic(&mut self, topic: Topic) -> Result<(), Corrupt> {
        if self.topics_by_id.contains_key(&topic.id)
            || self.topics_by_name.contains_key(&topic.name)
        {
            return Err(Corrupt::new(format!("topic {:?} exists twice", topic.name)));
        }
        self.checksum += topic_checksum(&topic);
        self.override_bytes += override_bytes(&topic.overrides);
        if let Some(key) = names::collision_key(&topic.name) {
            self.punctuated_names.insert(key, Arc::clone(&topic.name));
        }
        self.put_topic(topic);
        Ok(())
    }

    fn put_topic(&mut self, topic: Topic) {
        self.partition_count += topic.partitions.len();
        let topic = Arc::new(topic);
        self.topics_by_id.insert(topic.id, Arc::clone(&topic));
        self.topics_by_name.insert(Arc::clone(&topic.name), topic);
    }

    fn known_topic(&self, id: [u8; 16]) -> Result<&Arc<Topic>, Corrupt> {
        let id = Uuid::from_bytes(id);
        let unknown = || Corrupt::new(format!("there is no topic with id {id}"));
        self.topics_by_id.get(&id).ok_or_else(unknown)
    }

    /// Removes a topic, for good or to insert it again changed.
    fn take_topic(&mut self, id: [u8; 16], touched: &mut Touched) -> Result<Topic, Corrupt> {
        let topic = Arc::clone(self.known_topic(id)?);
        self.topics_by_id.remove(&topic.id);
        self.topics_by_name.remove(&topic.name);
        if let Some(key) = names::collision_key(&topic.name) {
            self.punctuated_names.remove(&key);
        }
        self.checksum -= topic_checksum(&topic);
        self.partition_count -= topic.partitions.len();
        self.override_bytes -= override_bytes(&topic.overrides);
        touched.topics.insert(topic.id);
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
            Resource::Group(id) => {
                if let Some(replaced) = self.group_overrides.remove(&id) {
                    self.override_bytes -= id.len() + override_bytes(&replaced);
                }
                if !overrides.is_empty() {
                    self.override_bytes += id.len() + added_bytes;
                    self.group_overrides.insert(id, overrides);
                }
                return Ok(());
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

pub(crate) fn override_bytes(overrides: &Overrides) -> usize {
    (overrides
        .iter()
        .map(|(name, value)| name.len() + value.len()))
    .sum()
}
