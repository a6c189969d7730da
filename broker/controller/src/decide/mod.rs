//! From a command to its records and its reply. Nothing here outlives the command.

mod brokers;
mod configs;
mod election;
mod features;
mod partitions;
mod placement;
mod topics;

use std::sync::Arc;

use klamm_settings::BrokerSettings;

use crate::format::v1::Record;
use crate::replay::Touched;
use crate::{Command, Image, Outcome, Reply};

/// How many partitions one command may create, as in Kafka.
pub const MAX_PARTITIONS_PER_COMMAND: usize = 10_000;
/// How many partitions the cluster may have for each of its brokers.
pub const MAX_PARTITIONS_PER_BROKER: usize = 200_000;
/// And in all. That keeps a snapshot within one message, whatever the topics' names.
pub const MAX_PARTITIONS: usize = 1_000_000;
/// The most that all overrides' names and values may add up to.
pub const MAX_OVERRIDE_BYTES: usize = 64 << 20;

pub(crate) struct Decision<'a> {
    /// With the records so far replayed, so that each item of a command sees those before it.
    image: Image,
    records: Vec<Record>,
    settings: &'a BrokerSettings,
    random: &'a mut dyn FnMut() -> u64,
}

impl<'a> Decision<'a> {
    pub fn new(
        image: Image,
        settings: &'a BrokerSettings,
        random: &'a mut dyn FnMut() -> u64,
    ) -> Self {
        Self {
            image,
            records: Vec::new(),
            settings,
            random,
        }
    }

    /// An error refuses the whole command.
    pub fn run(&mut self, command: Command) -> Outcome<(Vec<Record>, Reply)> {
        let (reply, validate_only) = match command {
            Command::CreateTopics {
                topics,
                validate_only,
            } => (
                Reply::CreatedTopics(self.create_topics(topics)?),
                validate_only,
            ),
            Command::DeleteTopics(keys) => {
                let outcomes = keys.iter().map(|key| self.delete_topic(key));
                (Reply::DeletedTopics(outcomes.collect()), false)
            }
            Command::CreatePartitions {
                topics,
                validate_only,
            } => (
                Reply::Altered(self.create_partitions(topics)?),
                validate_only,
            ),
            Command::AlterConfigs {
                changes,
                validate_only,
            } => {
                let outcomes = changes.into_iter().map(|change| self.alter_config(change));
                (Reply::Altered(outcomes.collect()), validate_only)
            }
            Command::RegisterBroker(registration) => (self.register_broker(registration)?, false),
            Command::Heartbeat(heartbeat) => (self.heartbeat(heartbeat)?, false),
            Command::FenceBroker {
                broker,
                broker_epoch,
            } => (self.fence_broker(broker, broker_epoch)?, false),
            Command::UnregisterBroker(broker) => (self.unregister_broker(broker)?, false),
            Command::AlterIsr {
                broker,
                broker_epoch,
                changes,
            } => (self.alter_isr(broker, broker_epoch, changes)?, false),
            Command::ReportReplicas {
                broker,
                broker_epoch,
                reports,
            } => (self.take_reports(broker, broker_epoch, reports)?, false),
            Command::ElectLeaders {
                election,
                partitions,
            } => (self.elect_leaders(election, partitions), false),
            Command::UpdateFeatures {
                updates,
                validate_only,
            } => (self.update_features(updates)?, validate_only),
            Command::AllocateProducerIds => {
                (Reply::ProducerIds(self.allocate_producer_ids()), false)
            }
        };
        if validate_only {
            self.records.clear();
        }
        Ok((std::mem::take(&mut self.records), reply))
    }

    /// With the records of [`Self::run`] replayed, if it gave any.
    pub fn into_image(self) -> Image {
        self.image
    }

    fn record(&mut self, record: Record) {
        (Arc::make_mut(&mut self.image.0).replay(record.clone(), &mut Touched::default()))
            .expect("a record is checked before it is made");
        self.records.push(record);
    }
}
