//! A broker's life: it registers fenced, is unfenced once it has caught up, and is fenced again
//! when it stops or falls silent. Each step settles the partitions that it has replicas of.

use std::collections::BTreeMap;
use std::ops::Range;

use kafka_protocol::ResponseError::{
    BrokerIdNotRegistered, DuplicateBrokerRegistration, InvalidRegistration, InvalidRequest,
    StaleBrokerEpoch,
};

use super::Decision;
use crate::format::v1::Record;
use crate::{Broker, Heartbeat, Intent, LogHealth, Outcome, Refusal, Registration, Reply};

const PRODUCER_IDS_PER_BLOCK: i64 = 1000;

impl Decision<'_> {
    pub(super) fn register_broker(&mut self, registration: Registration) -> Outcome<Reply> {
        let id = registration.id;
        if id < 0 || registration.endpoints.is_empty() {
            let message = "A broker needs an id of 0 or more, and a listener.";
            return Err(Refusal::new(InvalidRegistration, message));
        }
        self.check_features(&registration.features)?;
        let previous = self.image.broker(id);
        // This controller's own broker has seen all that there is, and holds the lock on the
        // directory that its last process ran in.
        let is_own = self.settings.is_broker
            && id == self.settings.node_id
            && previous.is_none_or(|it| it.metadata_directory == registration.metadata_directory);
        match previous {
            Some(same) if same.incarnation == registration.incarnation => {
                let broker_epoch = same.epoch;
                return Ok(Reply::Registered { broker_epoch });
            }
            Some(other) if !other.is_fenced && !is_own => {
                let message = format!("Another process is running with node.id {id}.");
                return Err(Refusal::new(DuplicateBrokerRegistration, message));
            }
            _ => {}
        }
        // Otherwise a log that is missing has yet to be created.
        let is_kept = |directory| registration.directories.contains(directory);
        let has_lost_directory = previous.is_none_or(|it| !it.directories.iter().all(is_kept));
        let broker_epoch = self.image.offset() + 1;
        let broker = Broker {
            id,
            epoch: broker_epoch,
            incarnation: registration.incarnation,
            endpoints: registration.endpoints,
            rack: registration.rack,
            directories: registration.directories,
            metadata_directory: registration.metadata_directory,
            features: registration.features,
            is_fenced: !is_own,
            is_shutting_down: false,
        };
        self.record(Record::Broker((&broker).into()));
        self.record_cluster_size();

        let logs = BTreeMap::from_iter(registration.logs);
        self.change_replicas_on(id, |partition, replica| {
            let health = logs.get(&replica).copied();
            match health {
                Some(LogHealth::Intact) => partition.leave_isr(id),
                _ => partition.disqualify(id),
            }
            partition.set_damaged(id, health == Some(LogHealth::Damaged));
            let was_lost = partition.has_lost_log_of(id);
            let is_lost = match health {
                None => was_lost || has_lost_directory || registration.may_lack_logs,
                // If the partition has been led meanwhile, that was from the directory that is gone.
                Some(LogHealth::Returned) => {
                    !was_lost && has_lost_directory && partition.replicas.len() == 1
                }
                Some(_) => was_lost,
            };
            partition.set_lost(id, is_lost);
            // Others may have seen records that it had not synced, whose offsets it will use again.
            partition.leader_epoch += i32::from(partition.leader == id);
        });
        Ok(Reply::Registered { broker_epoch })
    }

    pub(super) fn heartbeat(&mut self, heartbeat: Heartbeat) -> Outcome<Reply> {
        let broker = self.registered(heartbeat.broker, heartbeat.broker_epoch)?;
        let is_behind = heartbeat.metadata_offset < broker.epoch;
        let (is_fenced, is_shutting_down) = match heartbeat.intent {
            Intent::Serve if broker.is_shutting_down => (broker.is_fenced, true),
            Intent::Serve => (broker.is_fenced && is_behind, false),
            Intent::HandOver => (broker.is_fenced, true),
            Intent::Stop => (true, true),
        };
        self.set_state(heartbeat.broker, is_fenced, is_shutting_down);
        Ok(Reply::Heartbeat {
            is_fenced,
            session_timeout_ms: self.settings.broker_session_timeout_ms,
        })
    }

    pub(super) fn fence_broker(&mut self, id: i32, epoch: u64) -> Outcome<Reply> {
        let is_shutting_down = self.registered(id, epoch)?.is_shutting_down;
        self.set_state(id, true, is_shutting_down);
        Ok(Reply::Done)
    }

    /// Its replicas stay assigned, as in Kafka.
    pub(super) fn unregister_broker(&mut self, id: i32) -> Outcome<Reply> {
        self.broker(id)?;
        if self.image.is_lone_node() {
            let message = "The only broker of a cluster of one cannot be unregistered.";
            return Err(Refusal::new(InvalidRequest, message));
        }
        self.record(Record::RemoveBroker(id));
        self.change_replicas_on(id, |partition, _| partition.disqualify(id));
        Ok(Reply::Done)
    }

    pub(super) fn allocate_producer_ids(&mut self) -> Range<i64> {
        let first = self.image.0.next_producer_id;
        let next = first + PRODUCER_IDS_PER_BLOCK;
        self.record(Record::ProducerIds { next });
        first..next
    }

    pub(super) fn broker(&self, id: i32) -> Outcome<&Broker> {
        self.image.broker(id).ok_or_else(|| {
            let message = format!("Broker {id} is not registered.");
            Refusal::new(BrokerIdNotRegistered, message)
        })
    }

    /// The broker, if this is its latest registration.
    pub(super) fn registered(&self, id: i32, epoch: u64) -> Outcome<&Broker> {
        let broker = self.broker(id)?;
        if broker.epoch != epoch {
            let message = format!("Broker {id} has epoch {}, not {epoch}.", broker.epoch);
            return Err(Refusal::new(StaleBrokerEpoch, message));
        }
        Ok(broker)
    }

    fn set_state(&mut self, id: i32, is_fenced: bool, is_shutting_down: bool) {
        let differs =
            |old: &&Broker| (old.is_fenced, old.is_shutting_down) != (is_fenced, is_shutting_down);
        let Some(old) = self.image.broker(id).filter(differs) else {
            return;
        };
        let new = Broker {
            is_fenced,
            is_shutting_down,
            ..old.clone()
        };
        let affects_partitions = new.is_active() != old.is_active();
        self.record(Record::Broker((&new).into()));
        if affects_partitions {
            self.change_replicas_on(id, |_, _| ());
        }
    }

    /// The size never goes down, so that no topic gets fewer replicas while a broker is replaced.
    fn record_cluster_size(&mut self) {
        let size = (self.image.0.brokers.len()).max(self.settings.expected_brokers());
        if size > self.image.cluster_size() {
            self.record(Record::ClusterSize(size as u32));
        }
    }
}
