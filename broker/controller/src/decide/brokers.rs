//! What brokers ask for themselves: registration and producer ids.

use std::ops::Range;

use super::Decision;
use crate::format::v1::{self, Record};
use crate::replay::broker_record;
use crate::{Broker, Registration};

const PRODUCER_IDS_PER_BLOCK: i64 = 1000;

impl Decision<'_> {
    pub(super) fn register_broker(&mut self, registration: Registration) {
        let id = registration.id;
        self.record(broker_record(&Broker {
            id,
            epoch: self.image.offset() + 1,
            endpoints: registration.endpoints,
            rack: registration.rack,
            directories: registration.directories,
        }));
        // The broker may have lost records that it had not synced, and will use their offsets
        // again. A new epoch is how anyone who saw them finds out.
        for topic in self.image.clone().topics() {
            let led = ((0..).zip(&topic.partitions)).filter(|(_, each)| each.leader == id);
            let renewed = led.map(|(index, partition)| {
                let mut partition = v1::Partition::from(partition.as_ref());
                partition.leader_epoch += 1;
                (index, partition)
            });
            let partitions: Vec<_> = renewed.collect();
            if !partitions.is_empty() {
                let topic = topic.id.into_bytes();
                self.record(Record::Partitions { topic, partitions });
            }
        }
    }

    pub(super) fn allocate_producer_ids(&mut self) -> Range<i64> {
        let first = self.image.0.next_producer_id;
        let next = first + PRODUCER_IDS_PER_BLOCK;
        self.record(Record::ProducerIds { next });
        first..next
    }
}
