//! The checksum of an image: the sum of one CRC for each part, so that a change costs only the
//! parts that it touches, and a snapshot gives the same as the log that it stands for.

use std::num::Wrapping;

use crate::format::encode_records;
use crate::format::v1::{Record, Resource};
use crate::image::State;
use crate::records::{controller_record, overrides_record, to_pairs};
use crate::{Partition, PartitionId, Topic};

/// The part of the state that a record sets.
pub(crate) enum Part {
    ClusterId,
    ClusterSize,
    Feature(String),
    Broker(i32),
    Controller(i32),
    Overrides(Resource),
    ProducerIds,
    /// Topics and partitions are counted as they are put in and taken out.
    Topics,
}

impl Part {
    pub fn of(record: &Record) -> Self {
        match record {
            Record::ClusterId(_) => Self::ClusterId,
            Record::ClusterSize(_) => Self::ClusterSize,
            Record::Feature { name, .. } => Self::Feature(name.clone()),
            Record::Broker(broker) => Self::Broker(broker.id),
            Record::RemoveBroker(id) => Self::Broker(*id),
            Record::Controller { id, .. } => Self::Controller(*id),
            Record::Overrides { resource, .. } => Self::Overrides(resource.clone()),
            Record::ProducerIds { .. } => Self::ProducerIds,
            Record::Topic { .. } | Record::RemoveTopic { .. } | Record::Partitions { .. } => {
                Self::Topics
            }
        }
    }
}

impl State {
    pub(crate) fn part_checksum(&self, part: &Part) -> Wrapping<u32> {
        self.part_record(part).map(checksum).unwrap_or_default()
    }

    fn part_record(&self, part: &Part) -> Option<Record> {
        Some(match part {
            Part::ClusterId => Record::ClusterId(self.cluster_id.to_string()),
            Part::ClusterSize => Record::ClusterSize(self.cluster_size as u32),
            Part::Feature(name) => Record::Feature {
                name: name.clone(),
                level: *self.features.get(name)?,
            },
            Part::Broker(id) => Record::Broker(self.brokers.get(id)?.as_ref().into()),
            Part::Controller(id) => controller_record(*id, self.controllers.get(id)?),
            Part::Overrides(Resource::Broker(id)) => {
                overrides_record(Resource::Broker(*id), self.broker_overrides.get(id)?)
            }
            Part::Overrides(Resource::Group(id)) => {
                overrides_record(Resource::Group(id.clone()), self.group_overrides.get(id)?)
            }
            Part::Overrides(Resource::Cluster) => {
                overrides_record(Resource::Cluster, &self.cluster_overrides)
            }
            Part::ProducerIds => Record::ProducerIds {
                next: self.next_producer_id,
            },
            Part::Overrides(Resource::Topic(_)) | Part::Topics => return None,
        })
    }
}

/// Without its partitions.
pub(crate) fn topic_checksum(topic: &Topic) -> Wrapping<u32> {
    checksum(Record::Topic {
        id: topic.id.into_bytes(),
        name: topic.name.to_string(),
        partitions: Vec::new(),
        overrides: to_pairs(&topic.overrides),
    })
}

pub(crate) fn partition_checksum(id: PartitionId, partition: &Partition) -> Wrapping<u32> {
    checksum(Record::Partitions {
        topic: id.topic.into_bytes(),
        partitions: vec![(id.index as u32, partition.into())],
    })
}

/// The stored form is the same on every machine and in every release.
fn checksum(record: Record) -> Wrapping<u32> {
    Wrapping(crc32c::crc32c(&encode_records(vec![record])))
}
