//! The parts of an image to and from their stored forms.

use uuid::Uuid;

use crate::format::v1::{self, Record, Resource};
use crate::image::Seat;
use crate::{Broker, Endpoint, FeatureRange, LogEnd, Overrides, Partition};

pub(crate) fn to_pairs(overrides: &Overrides) -> Vec<(String, String)> {
    overrides.clone().into_iter().collect()
}

pub(crate) fn overrides_record(resource: Resource, overrides: &Overrides) -> Record {
    Record::Overrides {
        resource,
        overrides: to_pairs(overrides),
    }
}

pub(crate) fn controller_record(id: i32, seat: &Seat) -> Record {
    Record::Controller {
        id,
        address: seat.address.clone(),
        features: to_triples(&seat.features),
    }
}

fn to_triples(features: &[FeatureRange]) -> Vec<(String, i16, i16)> {
    let triple = |each: &FeatureRange| (each.name.clone(), each.lowest, each.highest);
    features.iter().map(triple).collect()
}

pub(crate) fn to_ranges(features: Vec<(String, i16, i16)>) -> Vec<FeatureRange> {
    let range = |(name, lowest, highest)| FeatureRange {
        name,
        lowest,
        highest,
    };
    features.into_iter().map(range).collect()
}

impl From<&Broker> for v1::Broker {
    fn from(broker: &Broker) -> Self {
        let endpoints = broker.endpoints.iter().map(|endpoint| v1::Endpoint {
            listener: endpoint.listener.clone(),
            host: endpoint.host.clone(),
            port: endpoint.port,
        });
        let directories = broker.directories.iter().map(|id| id.into_bytes());
        Self {
            id: broker.id,
            epoch: broker.epoch,
            incarnation: broker.incarnation.into_bytes(),
            endpoints: endpoints.collect(),
            rack: broker.rack.clone(),
            directories: directories.collect(),
            metadata_directory: broker.metadata_directory.into_bytes(),
            features: to_triples(&broker.features),
            is_fenced: broker.is_fenced,
            is_shutting_down: broker.is_shutting_down,
        }
    }
}

impl From<v1::Broker> for Broker {
    fn from(stored: v1::Broker) -> Self {
        let endpoints = stored.endpoints.into_iter().map(|endpoint| Endpoint {
            listener: endpoint.listener,
            host: endpoint.host,
            port: endpoint.port,
        });
        let directories = stored.directories.into_iter().map(Uuid::from_bytes);
        Self {
            id: stored.id,
            epoch: stored.epoch,
            incarnation: Uuid::from_bytes(stored.incarnation),
            endpoints: endpoints.collect(),
            rack: stored.rack,
            directories: directories.collect(),
            metadata_directory: Uuid::from_bytes(stored.metadata_directory),
            features: to_ranges(stored.features),
            is_fenced: stored.is_fenced,
            is_shutting_down: stored.is_shutting_down,
        }
    }
}

impl From<&Partition> for v1::Partition {
    fn from(partition: &Partition) -> Self {
        let log_ends = partition.log_ends.iter();
        let log_ends = log_ends.map(|(broker, end)| (*broker, end.last_epoch, end.offset));
        Self {
            leader: partition.leader,
            leader_epoch: partition.leader_epoch,
            partition_epoch: partition.partition_epoch,
            replicas: partition.replicas.clone(),
            isr: partition.isr.clone(),
            min_isr: partition.min_isr as u32,
            elr: partition.elr.clone(),
            last_known_leader: partition.last_known_leader,
            damaged: partition.damaged.clone(),
            log_ends: log_ends.collect(),
        }
    }
}

impl From<v1::Partition> for Partition {
    fn from(stored: v1::Partition) -> Self {
        let log_ends = (stored.log_ends.into_iter())
            .map(|(broker, last_epoch, offset)| (broker, LogEnd { last_epoch, offset }));
        Self {
            leader: stored.leader,
            leader_epoch: stored.leader_epoch,
            partition_epoch: stored.partition_epoch,
            replicas: stored.replicas,
            isr: stored.isr,
            min_isr: stored.min_isr as usize,
            elr: stored.elr,
            last_known_leader: stored.last_known_leader,
            damaged: stored.damaged,
            log_ends: log_ends.collect(),
        }
    }
}
