//! Creating, growing and deleting topics. Faults are looked for in Kafka's order, so that a
//! request with several gets the same error code.

use std::sync::Arc;

use kafka_protocol::ResponseError::{
    InvalidPartitions, InvalidReplicationFactor, InvalidRequest, InvalidTopicException,
    PolicyViolation, TopicAlreadyExists, UnknownTopicId, UnknownTopicOrPartition,
};
use uuid::Uuid;

use super::placement::{self, bad_assignment};
use super::{Decision, MAX_PARTITIONS, MAX_PARTITIONS_PER_BROKER, MAX_PARTITIONS_PER_COMMAND};
use crate::format::v1::{Partition, Record};
use crate::records::to_pairs;
use crate::{
    CreatedTopic, DeletedTopic, NewPartitions, NewTopic, Outcome, Overrides, Refusal, Topic,
    TopicKey, names,
};

impl Decision<'_> {
    pub(super) fn create_topics(
        &mut self,
        topics: Vec<NewTopic>,
    ) -> Outcome<Vec<Outcome<CreatedTopic>>> {
        check_command_size(topics.iter().map(|topic| self.partitions_asked(topic)))?;
        let outcomes = topics.into_iter().map(|topic| self.create_topic(topic));
        Ok(outcomes.collect())
    }

    pub(super) fn create_partitions(
        &mut self,
        topics: Vec<NewPartitions>,
    ) -> Outcome<Vec<Outcome<()>>> {
        check_command_size(topics.iter().filter_map(|request| {
            let present = self.image.topic(&request.topic)?.partitions.len();
            usize::try_from(request.count).ok()?.checked_sub(present)
        }))?;
        Ok(topics.into_iter().map(|each| self.grow(each)).collect())
    }

    pub(super) fn delete_topic(&mut self, key: &TopicKey) -> Outcome<DeletedTopic> {
        let topic = match key {
            TopicKey::Name(name) => self.topic(name)?,
            TopicKey::Id(id) => (self.image.topic_by_id(*id).cloned())
                .ok_or_else(|| Refusal::new(UnknownTopicId, "No topic has this id."))?,
        };
        let id = topic.id.into_bytes();
        self.record(Record::RemoveTopic { id });
        Ok(DeletedTopic {
            name: Arc::clone(&topic.name),
            id: topic.id,
        })
    }

    pub(super) fn topic(&self, name: &str) -> Outcome<Arc<Topic>> {
        self.image.topic(name).cloned().ok_or_else(|| {
            let message = format!("Topic '{name}' does not exist.");
            Refusal::new(UnknownTopicOrPartition, message)
        })
    }

    fn create_topic(&mut self, mut topic: NewTopic) -> Outcome<CreatedTopic> {
        self.check_new_name(&topic.name)?;
        let overrides = self.new_topic_overrides(&topic.overrides)?;
        let placed = match topic.assignments.is_empty() {
            true => self.spread_partitions(&topic)?,
            false => self.assigned_partitions(&mut topic)?,
        };
        self.check_cluster_size(placed.len())?;
        let partitions = self.new_partitions(placed, &overrides);
        let created = CreatedTopic {
            id: self.unused_topic_id(),
            partitions: partitions.len() as i32,
            replication_factor: partitions[0].replicas.len() as i16,
            overrides,
        };
        self.record(Record::Topic {
            id: created.id.into_bytes(),
            name: topic.name,
            partitions,
            overrides: to_pairs(&created.overrides),
        });
        Ok(created)
    }

    fn check_new_name(&self, name: &str) -> Outcome<()> {
        if name == names::METADATA_LOG {
            let message = format!("The topic name '{name}' is reserved.");
            return Err(Refusal::new(InvalidRequest, message));
        }
        names::check(name)?;
        if self.image.topic(name).is_some() {
            let message = format!("Topic '{name}' already exists.");
            return Err(Refusal::new(TopicAlreadyExists, message));
        }
        let taken = &self.image.0.punctuated_names;
        match names::collision_key(name).and_then(|key| taken.get(&key)) {
            Some(other) => Err(Refusal::new(
                InvalidTopicException,
                format!("Topic '{name}' collides with existing topic '{other}'."),
            )),
            None => Ok(()),
        }
    }

    /// 0 for a count that is invalid.
    fn partitions_asked(&self, topic: &NewTopic) -> usize {
        match (topic.assignments.len(), topic.partitions) {
            (0, -1) => self.settings.num_partitions as usize,
            (0, count) => usize::try_from(count).unwrap_or(0),
            (assigned, _) => assigned,
        }
    }

    fn spread_partitions(&self, topic: &NewTopic) -> Outcome<Vec<Vec<i32>>> {
        let replicas = match topic.replication_factor {
            -1 => (self.image.layers(self.settings)).default_replication_factor(),
            factor @ 1.. => factor as usize,
            _ => {
                let message = "The replication factor must be positive, or -1 for the default.";
                return Err(Refusal::new(InvalidReplicationFactor, message));
            }
        };
        match self.partitions_asked(topic) {
            0 => Err(Refusal::new(
                InvalidPartitions,
                "The number of partitions must be positive, or -1 for the default.",
            )),
            count => placement::spread(&self.image, count, replicas),
        }
    }

    fn assigned_partitions(&self, topic: &mut NewTopic) -> Outcome<Vec<Vec<i32>>> {
        if (topic.partitions, topic.replication_factor) != (-1, -1) {
            return Err(Refusal::new(
                InvalidRequest,
                "With a manual assignment, the number of partitions and the replication factor \
                 must both be -1.",
            ));
        }
        topic.assignments.sort_by_key(|(index, _)| *index);
        let (indexes, brokers): (Vec<_>, Vec<_>) = topic.assignments.drain(..).unzip();
        if !indexes.iter().copied().eq((0..).take(indexes.len())) {
            return Err(bad_assignment("must list each partition from 0 up once"));
        }
        let replicas = brokers[0].len();
        placement::as_assigned(&self.image, brokers, replicas)
    }

    fn grow(&mut self, request: NewPartitions) -> Outcome<()> {
        let topic = self.topic(&request.topic)?;
        if names::is_internal(&topic.name) {
            let message = format!(
                "Topic '{}' cannot grow, since its coordinators would lose track of their state.",
                topic.name
            );
            return Err(Refusal::new(InvalidTopicException, message));
        }
        let present = topic.partitions.len();
        let added = usize::try_from(request.count).map_or(0, |count| count.saturating_sub(present));
        if added == 0 {
            let message = format!(
                "Topic '{}' already has {present} partition(s), so {} would not be an increase.",
                topic.name, request.count
            );
            return Err(Refusal::new(InvalidPartitions, message));
        }
        let replicas = topic.replication_factor();
        let placed = match request.assignments {
            None => placement::spread(&self.image, added, replicas)?,
            Some(brokers) if brokers.len() == added => {
                placement::as_assigned(&self.image, brokers, replicas)?
            }
            Some(brokers) => {
                let listed = brokers.len();
                let fault = format!("lists {listed} partition(s) where {added} are added");
                return Err(bad_assignment(&fault));
            }
        };
        self.check_cluster_size(added)?;
        let partitions = self.new_partitions(placed, &topic.overrides);
        self.record(Record::Partitions {
            topic: topic.id.into_bytes(),
            partitions: (present as u32..).zip(partitions).collect(),
        });
        Ok(())
    }

    /// Each list of replicas is equally long, and has an active broker.
    fn new_partitions(&self, placed: Vec<Vec<i32>>, overrides: &Overrides) -> Vec<Partition> {
        let count = placed[0].len();
        let layers = self.image.layers(self.settings).with_replicas(count);
        let min_isr = layers.election_rules(overrides).min_insync_replicas;
        let partitions = placed.into_iter().map(|replicas| {
            let mut isr = replicas.clone();
            isr.retain(|broker| self.image.is_active(*broker));
            Partition {
                leader: isr[0],
                leader_epoch: 0,
                partition_epoch: 0,
                replicas,
                isr,
                min_isr: min_isr.min(count) as u32,
                elr: Vec::new(),
                last_known_leader: None,
                damaged: Vec::new(),
                log_ends: Vec::new(),
            }
        });
        partitions.collect()
    }

    fn check_cluster_size(&self, added: usize) -> Outcome<()> {
        let limit = MAX_PARTITIONS.min(MAX_PARTITIONS_PER_BROKER * self.image.0.brokers.len());
        if self.image.partition_count() + added > limit {
            let message = format!("This cluster can hold at most {limit} partitions.");
            return Err(Refusal::new(PolicyViolation, message));
        }
        Ok(())
    }

    fn unused_topic_id(&mut self) -> Uuid {
        loop {
            let id = names::random_id(self.random);
            if self.image.topic_by_id(id).is_none() {
                return id;
            }
        }
    }
}

fn check_command_size(partitions: impl Iterator<Item = usize>) -> Outcome<()> {
    if partitions.sum::<usize>() > MAX_PARTITIONS_PER_COMMAND {
        let message =
            format!("One request can create at most {MAX_PARTITIONS_PER_COMMAND} partitions.");
        return Err(Refusal::new(PolicyViolation, message));
    }
    Ok(())
}
