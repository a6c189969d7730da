//! When a consumer group's epoch goes up, and the targets that are made for it.

use std::sync::Arc;

use klamm_settings::Assignor;
use uuid::Uuid;

use super::ConsumerGroup;
use super::assignors::{self, Problem, Subscriber};
use super::member::Profile;
use super::records::Record;
use super::replay::PARTITION_BYTES;
use crate::groups::roster::{Partition, TopicSet};
use crate::groups::{GroupCoordinator, Settings, Turn};
use crate::{Catalog, Map, Set};

/// What a topic of each distinct subscription takes while an assignor runs.
const SUBSCRIBED_TOPIC_BYTES: usize = 16;

/// The node's groups may not take the memory that the new targets need.
pub struct NoRoom;

impl GroupCoordinator {
    /// Raises the epoch if the caller `has_changed` the group, or if its topics have changed.
    pub(super) fn refresh_epoch(&mut self, id: &str, has_changed: bool, turn: &mut Turn<'_>) {
        let (group, log_end) = (self.consumer(id), Some(self.topic_log.end()));
        if !has_changed && group.topics_checked == log_end {
            return;
        }
        let (epochs, subscriptions) = (group.roster.epochs, &group.roster.subscriptions);
        let is_concerned = (self.topic_log.since(group.topics_checked))
            .is_none_or(|mut names| names.any(|name| subscriptions.contains(name)));
        if has_changed || is_concerned {
            let hash = subscriptions.hash(turn.world.catalog);
            if has_changed || hash != epochs.topics_hash {
                Record::GroupEpoch(Some((epochs.group.saturating_add(1), hash))).write(id, turn);
                turn.replay(self);
            }
        }
        self.consumer_mut(id).topics_checked = log_end;
    }

    /// Makes new targets if the last are stale and old enough. A lone member need not wait.
    pub(super) fn assign_if_due(&mut self, id: &str, turn: &mut Turn<'_>) -> Result<(), NoRoom> {
        let (group, world) = (self.consumer(id), turn.world);
        let (roster, epochs) = (&group.roster, group.roster.epochs);
        if !epochs.is_target_stale() {
            return Ok(());
        }
        let interval_ms = (world.catalog.group_settings(id)).consumer_assignment_interval_ms;
        if roster.members.len() > 1
            && epochs.target_age_ms(world.wall_clock_ms) < interval_ms as u64
        {
            return Ok(());
        }

        if !self.allowance.has_room_to_grow(group.problem_bytes()) {
            return Err(NoRoom);
        }
        let (problem, member_ids, topic_ids) = group.problem(world.catalog);
        let count: usize = problem.partition_counts.iter().map(|it| *it as usize).sum();
        let added = count.saturating_sub(roster.targets.values().map(Vec::len).sum());
        if !self.allowance.has_room_to_grow(added * 2 * PARTITION_BYTES) {
            return Err(NoRoom);
        }
        let assigned = assignors::assign(group.assignor(&self.settings), &problem);
        for (member_id, slots) in member_ids.iter().zip(assigned) {
            let partitions = slots.into_iter().map(|(topic, index)| Partition {
                topic: topic_ids[topic],
                index,
            });
            let mut target: Vec<Partition> = partitions.collect();
            target.sort_unstable();
            if target != self.consumer(id).roster.target_of(member_id) {
                Record::Target(member_id, Some(target)).write(id, turn);
                // Until the last record the targets count as stale, so half of them do no harm.
                turn.cut(self);
            }
        }
        Record::TargetEpoch(Some((epochs.group, world.wall_clock_ms))).write(id, turn);
        turn.replay(self);
        Ok(())
    }
}

impl ConsumerGroup {
    /// The one that most members ask for. A tie goes to the first in the broker's list.
    pub(super) fn assignor(&self, settings: &Settings) -> Assignor {
        let assignors = settings.consumer_assignors.iter().copied().rev();
        let winner = assignors.max_by_key(|it| self.assignor_votes.count(assignors::name_of(*it)));
        winner.expect("the list is not empty")
    }

    /// The member's names, and those that its regular expression is known to match.
    fn topic_sets<'a>(&'a self, profile: &'a Profile) -> [Option<&'a TopicSet>; 2] {
        let regex = profile.regex.as_ref().and_then(|it| self.regexes.get(it));
        let matched = regex.and_then(|regex| regex.topics.as_ref());
        [Some(&profile.topics), matched]
    }

    /// The part of a member's target that exists and that it still subscribes to.
    pub(super) fn wanted_by(&self, member_id: &str, catalog: &dyn Catalog) -> Vec<Partition> {
        let sets = self.topic_sets(&self.roster.members[member_id].profile);
        let subscribes = |name: &str| sets.iter().flatten().any(|set| set.contains(name));
        let topics =
            (self.roster.target_of(member_id)).chunk_by(|one, next| one.topic == next.topic);
        let topics = topics.filter(|partitions| {
            (catalog.topic_by_id(partitions[0].topic)).is_some_and(|topic| subscribes(topic.name))
        });
        topics.flatten().copied().collect()
    }

    /// Members with the same expression and different names each make a list of all that it matches.
    fn problem_bytes(&self) -> usize {
        if self.regexes.is_empty() {
            return 0;
        }
        let mut seen = Set::default();
        let sets = (self.roster.members.values()).map(|member| self.topic_sets(&member.profile));
        let matched = sets.filter_map(|[names, matched]| {
            (seen.insert((names?.identity(), matched?.identity()))).then_some(matched?)
        });
        matched.map(|it| it.names().len()).sum::<usize>() * SUBSCRIBED_TOPIC_BYTES
    }

    /// The group in an assignor's terms, and the ids of the members and topics by their numbers.
    fn problem(&self, catalog: &dyn Catalog) -> (Problem, Vec<Arc<str>>, Vec<Uuid>) {
        // Static members go by their instance ids, so that a restart leaves their ranges alone.
        let mut members: Vec<_> = self.roster.members.iter().collect();
        members.sort_unstable_by_key(|&(id, member)| {
            let instance_id = member.profile.instance_id.as_ref();
            (instance_id.is_none(), instance_id.unwrap_or(id))
        });
        let mut problem = Problem::default();
        let mut topics = Map::<Uuid, i32>::default();
        let mut numbers = Map::<&str, Option<usize>>::default();
        let mut subscriptions = Map::default();
        for (id, member) in &members {
            let sets = self.topic_sets(&member.profile);
            let identity = sets.map(|set| set.map(TopicSet::identity));
            let subscription = *subscriptions.entry(identity).or_insert_with(|| {
                let names = sets.into_iter().flatten().flat_map(TopicSet::names);
                let existing = names.filter_map(|name| {
                    *numbers.entry(name).or_insert_with(|| {
                        let topic = catalog.topic(name)?;
                        Some(topics.insert_full(topic.id, topic.partition_count).0)
                    })
                });
                let mut existing: Vec<usize> = existing.collect();
                existing.sort_unstable();
                existing.dedup();
                problem.subscriptions.push(existing);
                problem.subscriptions.len() - 1
            });
            let previous = self.roster.target_of(id).iter();
            let previous =
                previous.filter_map(|it| Some((topics.get_index_of(&it.topic)?, it.index)));
            problem.members.push(Subscriber {
                subscription,
                previous: previous.collect(),
            });
        }
        problem.partition_counts = topics.values().copied().collect();
        let member_ids = members.into_iter().map(|(id, _)| Arc::clone(id));
        (problem, member_ids.collect(), topics.into_keys().collect())
    }
}
