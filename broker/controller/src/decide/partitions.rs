//! The commands that change existing partitions, and the one way in which such a change is made.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError::{
    ElectionNotNeeded, EligibleLeadersNotAvailable, FencedLeaderEpoch, IneligibleReplica,
    InvalidRequest, InvalidUpdateVersion, NotController, PreferredLeaderNotAvailable,
    UnknownTopicId, UnknownTopicOrPartition,
};
use klamm_settings::{BrokerSettings, ElectionRules};
use uuid::Uuid;

use super::Decision;
use crate::format::v1::Record;
use crate::{
    Condition, Elected, Election, Image, IsrChange, NO_LEADER, Outcome, Partition, PartitionId,
    Refusal, ReplicaReport, Reply, Topic,
};

pub(super) fn election_rules(image: &Image, file: &BrokerSettings, topic: &Topic) -> ElectionRules {
    let layers = image.layers(file).with_replicas(topic.replication_factor());
    layers.election_rules(&topic.overrides)
}

impl Decision<'_> {
    /// Edits and settles partitions of one topic, and records those that differ, with their new
    /// epochs. An edit raises an epoch itself to force a new one. One that fails has no effect.
    pub(super) fn change_topic<Item>(
        &mut self,
        topic: Uuid,
        items: impl Iterator<Item = (i32, Item)>,
        mut edit: impl FnMut(&mut Partition, Item) -> Outcome<()>,
    ) -> Vec<Outcome<()>> {
        let Some(topic) = self.image.topic_by_id(topic) else {
            let unknown = |_| Err(Refusal::new(UnknownTopicId, "No topic has this id."));
            return items.map(unknown).collect();
        };
        let rules = election_rules(&self.image, self.settings, topic);
        let mut changed = BTreeMap::<i32, Partition>::new();
        let change = |(index, item)| {
            let unknown = || Refusal::new(UnknownTopicOrPartition, "There is no such partition.");
            let before = changed.get(&index).or_else(|| topic.partition(index));
            let before = before.ok_or_else(unknown)?;
            let mut after = before.clone();
            edit(&mut after, item)?;
            after.settle(&self.image, rules);
            if after != *before {
                after.partition_epoch = before.partition_epoch + 1;
                if after.leader != before.leader {
                    after.leader_epoch = before.leader_epoch + 1;
                }
                changed.insert(index, after);
            }
            Ok(())
        };
        let outcomes = items.map(change).collect();
        if !changed.is_empty() {
            let partitions = (changed.iter()).map(|(index, each)| (*index as u32, each.into()));
            self.record(Record::Partitions {
                topic: topic.id.into_bytes(),
                partitions: partitions.collect(),
            });
        }
        outcomes
    }

    /// As [`Self::change_topic`], for any topics. The outcomes are in the order of the items.
    fn change<Item>(
        &mut self,
        items: impl Iterator<Item = (PartitionId, Item)>,
        mut edit: impl FnMut(&mut Partition, Item) -> Outcome<()>,
    ) -> Vec<Outcome<()>> {
        let mut by_topic = BTreeMap::<Uuid, (Vec<_>, Vec<_>)>::new();
        let mut outcomes = Vec::new();
        for (id, item) in items {
            let (places, items) = by_topic.entry(id.topic).or_default();
            places.push(outcomes.len());
            items.push((id.index, item));
            outcomes.push(Ok(()));
        }
        for (topic, (places, items)) in by_topic {
            let decided = self.change_topic(topic, items.into_iter(), &mut edit);
            for (place, outcome) in places.into_iter().zip(decided) {
                outcomes[place] = outcome;
            }
        }
        outcomes
    }

    pub(super) fn change_replicas_on(
        &mut self,
        broker: i32,
        mut edit: impl FnMut(&mut Partition, PartitionId),
    ) {
        let image = self.image.clone();
        let replicas = image.replicas_on(broker).map(|id| (id, id));
        self.change(replicas, |partition, id| {
            edit(partition, id);
            Ok(())
        });
    }

    pub(super) fn alter_isr(
        &mut self,
        broker: i32,
        broker_epoch: u64,
        changes: Vec<IsrChange>,
    ) -> Outcome<Reply> {
        self.registered(broker, broker_epoch)?;
        let image = self.image.clone();
        let changes = changes.into_iter().map(|each| (each.partition, each));
        Ok(Reply::Altered(self.change(changes, |partition, change| {
            check_epochs(partition, broker, &change)?;
            check_members(partition, &change.isr, &image)?;
            partition.set_isr(change.isr.iter().map(|(member, _)| *member).collect());
            // So a leader can make sure that an earlier request, if it is still on its way, fails.
            partition.partition_epoch += 1;
            Ok(())
        })))
    }

    /// A report of a replica that no longer exists is of no interest, and is no fault.
    pub(super) fn take_reports(
        &mut self,
        broker: i32,
        broker_epoch: u64,
        reports: Vec<ReplicaReport>,
    ) -> Outcome<Reply> {
        self.registered(broker, broker_epoch)?;
        let reports = reports.iter().map(|each| (each.partition, each.condition));
        self.change(reports, |partition, condition| {
            match condition {
                _ if !partition.replicas.contains(&broker) => {}
                Condition::Damaged => {
                    partition.disqualify(broker);
                    partition.set_damaged(broker, true);
                    // Else the leader could admit it again by the progress that it made before.
                    partition.leader_epoch += 1;
                }
                Condition::EndsAt {
                    leader_epoch,
                    end,
                    is_damaged,
                } => {
                    if leader_epoch == partition.leader_epoch
                        && partition.awaits_log_end_of(broker, is_damaged)
                    {
                        partition.set_damaged(broker, is_damaged);
                        if !partition.has_lost_log_of(broker) {
                            partition.forget_log_end(broker);
                            partition.log_ends.push((broker, end));
                        }
                    }
                }
            }
            Ok(())
        });
        Ok(Reply::Done)
    }

    pub(super) fn elect_leaders(
        &mut self,
        election: Election,
        asked: Option<Vec<(String, Vec<i32>)>>,
    ) -> Reply {
        let image = self.image.clone();
        let asked = asked.unwrap_or_else(|| {
            let topics = image.topics().map(|topic| {
                let needy = (topic.indexed_partitions()).filter(|(_, it)| is_needed(election, it));
                let indexes = needy.map(|(index, _)| index).collect();
                (topic.name.to_string(), indexes)
            });
            topics.collect()
        });
        let results = asked.into_iter().map(|(name, indexes)| {
            let outcomes = match self.topic(&name) {
                Ok(_) if indexes.is_empty() => Vec::new(),
                Ok(topic) => {
                    let items = indexes.iter().map(|index| (*index, ()));
                    self.change_topic(topic.id, items, |each, ()| elect(election, each, &image))
                }
                // The name is left out, since each of many partitions would repeat it.
                Err(refusal) => {
                    vec![Err(Refusal::new(refusal.error, "There is no such topic.")); indexes.len()]
                }
            };
            Elected {
                topic: name,
                partitions: indexes.into_iter().zip(outcomes).collect(),
            }
        });
        Reply::Elected(results.collect())
    }
}

/// In Kafka's order.
fn check_epochs(partition: &Partition, broker: i32, change: &IsrChange) -> Outcome<()> {
    let (error, message) = if change.leader_epoch > partition.leader_epoch
        || change.partition_epoch > partition.partition_epoch
    {
        (NotController, "The controller has not seen this epoch.")
    } else if change.leader_epoch < partition.leader_epoch {
        (FencedLeaderEpoch, "The partition has a newer leader epoch.")
    } else if broker != partition.leader {
        (InvalidRequest, "Only the leader can change the ISR.")
    } else if change.partition_epoch < partition.partition_epoch {
        (InvalidUpdateVersion, "The partition has changed since.")
    } else {
        return Ok(());
    };
    Err(Refusal::new(error, message))
}

fn check_members(partition: &Partition, isr: &[(i32, u64)], image: &Image) -> Outcome<()> {
    let times = |broker: i32| isr.iter().filter(|(member, _)| *member == broker).count();
    let is_sound =
        |(member, _): &(i32, u64)| partition.replicas.contains(member) && times(*member) == 1;
    if times(partition.leader) == 0 || !isr.iter().all(is_sound) {
        let message = "An ISR must have the leader, and only replicas, once each.";
        return Err(Refusal::new(InvalidRequest, message));
    }
    // Those in it already need no check: a broker that stops or restarts is taken out.
    for (member, epoch) in isr.iter().filter(|(id, _)| !partition.isr.contains(id)) {
        if !(image.broker(*member)).is_some_and(|it| it.is_active() && it.epoch == *epoch) {
            let message = format!("Broker {member} is fenced, is shutting down or has restarted.");
            return Err(Refusal::new(IneligibleReplica, message));
        }
    }
    Ok(())
}

fn is_needed(election: Election, partition: &Partition) -> bool {
    match election {
        Election::Preferred => partition.leader != partition.replicas[0],
        Election::Unclean => partition.leader == NO_LEADER,
    }
}

fn elect(election: Election, partition: &mut Partition, image: &Image) -> Outcome<()> {
    let (error, message) = match election {
        _ if !is_needed(election, partition) => (ElectionNotNeeded, "No election is needed."),
        Election::Preferred if partition.awaits_preferred_leader() => {
            partition.leader = partition.replicas[0];
            return Ok(());
        }
        Election::Preferred => (
            PreferredLeaderNotAvailable,
            "The preferred leader is not in sync.",
        ),
        Election::Unclean => match partition.elect_uncleanly(image) {
            true => return Ok(()),
            false => (EligibleLeadersNotAvailable, "No replica is up and sound."),
        },
    };
    Err(Refusal::new(error, message))
}
