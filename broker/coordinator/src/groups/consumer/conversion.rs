//! A group's change of kind while it has members: from classic when a member of the consumer
//! protocol joins, and back when the last of those goes. Members keep their partitions throughout,
//! and each change is one batch.

use std::collections::BTreeSet;
use std::sync::Arc;

use klamm_protocol::ErrorCode;
use klamm_settings::Quoted;

use super::classic_members::profile_of;
use super::embedded::{self, PROTOCOL_TYPE};
use super::member::{Grant, Profile, Progress, Stage, key_bytes};
use super::reconcile::Claim;
use super::records::Record;
use super::replay::PARTITION_BYTES;
use super::target::NoRoom;
use super::{ConsumerGroup, Refusal};
use crate::Catalog;
use crate::groups::classic::{self, ClassicGroup};
use crate::groups::group::Group;
use crate::groups::records::classic::{GroupValue, MemberValue};
use crate::groups::roster::{Epochs, Partition};
use crate::groups::{GroupCoordinator, Turn};

type Converted = (Arc<str>, Profile, Progress);

impl GroupCoordinator {
    /// For a member with this instance id that joins a group which is missing or of another kind.
    pub(super) fn make_consumer_group(
        &mut self,
        id: &str,
        instance_id: Option<&str>,
        turn: &mut Turn<'_>,
    ) -> Result<(), Refusal> {
        let (mut epoch, mut members, mut is_settled) = (Epochs::FIRST.group, Vec::new(), true);
        if let Some(Group::Classic(group)) = self.groups.get(id)
            && !group.is_empty()
        {
            members = self
                .convert_members(group, turn.world.catalog)
                .map_err(|why| {
                    let message =
                        format!("Classic group {} cannot be upgraded: {why}.", Quoted(id));
                    Refusal(ErrorCode::GroupIdNotFound, message)
                })?;
            let stays = |it: &&Converted| {
                instance_id.is_none() || it.1.instance_id.as_deref() != instance_id
            };
            self.check_size_of_group(members.iter().filter(stays).count())?;
            let bytes = members.iter().map(|(member_id, profile, progress)| {
                let held_count = 2 * progress.assigned.len() + progress.revoking.len();
                profile.bytes((id, member_id))
                    + profile.topics.bytes()
                    + held_count * PARTITION_BYTES
            });
            if !self.allowance.has_room_for(bytes.sum()) {
                return Err(NoRoom.into());
            }
            (epoch, is_settled) = (group.generation, group.state == classic::State::Stable);
        }
        if let Some(group) = self.groups.get_mut(id) {
            group.dissolve(turn);
        }
        Record::TargetEpoch(Some((epoch, 0))).write(id, turn);
        for (member_id, profile, progress) in members {
            let target = progress.assigned.iter().map(|grant| grant.partition);
            Record::Profile(&member_id, Some(profile)).write(id, turn);
            Record::Target(&member_id, Some(target.collect())).write(id, turn);
            Record::Progress(&member_id, Some(progress)).write(id, turn);
        }
        turn.replay(self);
        let group = self.consumer_mut(id);
        group.start(turn);
        // A leader may have assigned from stale metadata, and would have put that right itself.
        let is_settled = is_settled && group.targets_cover_topics(turn.world.catalog);
        let hash = group.roster.subscriptions.hash(turn.world.catalog);
        Record::GroupEpoch(Some((epoch.saturating_add((!is_settled).into()), hash)))
            .write(id, turn);
        turn.replay(self);
        Ok(())
    }

    fn convert_members(
        &self,
        group: &ClassicGroup,
        catalog: &dyn Catalog,
    ) -> Result<Vec<Converted>, &'static str> {
        if !self.settings.consumer_migration_policy.upgrade {
            return Err("group.consumer.migration.policy does not allow it");
        } else if *group.protocol_type != *PROTOCOL_TYPE {
            return Err("its members are not consumers");
        } else if group.members.len() > self.settings.consumer_max_size {
            return Err("it has more members than group.consumer.max.size");
        }
        let epoch = group.generation;
        let grants = |listed: &[_]| {
            let partitions = Claim(Some(listed)).partitions().into_iter().flatten();
            let grants =
                BTreeSet::from_iter(partitions.map(|partition| Grant { partition, epoch }));
            Vec::from_iter(grants)
        };
        let (mut members, mut write_bytes) = (Vec::new(), 0);
        for member in group.members.iter() {
            // A group in its first rebalance has yet to choose a protocol.
            let metadata = member.metadata(group.protocol.as_deref());
            let subscription = metadata.unwrap_or(&member.protocols[0].metadata);
            // Its topics are written once more, and a partition with its epoch and in its target.
            write_bytes += key_bytes((&group.id, &member.id))
                + member.content_bytes()
                + subscription.len()
                + 2 * member.assignment.len();
            if write_bytes > self.settings.max_write_bytes {
                return Err("its records would exceed max.message.bytes of __consumer_offsets");
            }
            let (subscription, assignment) = embedded::read_subscription(subscription, catalog)
                .zip(embedded::read_assignment(&member.assignment, catalog))
                .ok_or("a member's subscription or assignment is malformed")?;
            if assignment.has_user_data {
                return Err("its assignor sends data of its own, which would be lost");
            }
            let progress = Progress {
                epoch,
                previous_epoch: epoch,
                stage: Stage::Stable,
                assigned: grants(&assignment.partitions),
                revoking: grants(&subscription.owned),
            };
            members.push((
                Arc::clone(&member.id),
                profile_of(member, &subscription),
                progress,
            ));
        }
        // A cooperative member may still be letting go of what it joined with and nobody was given.
        let assigned = members.iter().flat_map(|member| &member.2.assigned);
        let mut taken: BTreeSet<Partition> = assigned.map(|grant| grant.partition).collect();
        for (.., progress) in &mut members {
            (progress.revoking).retain(|grant| taken.insert(grant.partition));
            if !progress.revoking.is_empty() {
                progress.stage = Stage::Revoking;
            }
        }
        Ok(members)
    }

    /// For a group that has members. Where it cannot, it stays a consumer group and serves them.
    pub(super) fn downgrade_if_all_classic(&mut self, id: &str, turn: &mut Turn<'_>) {
        let (group, settings) = (self.consumer(id), &self.settings);
        let members = &group.roster.members;
        if group.classic_count < members.len()
            || !settings.consumer_migration_policy.downgrade
            || members.len() > settings.max_size
        {
            return;
        }
        let mut names = (members[0].profile.classic_protocols().iter()).map(|(name, _)| name);
        let Some(protocol) =
            names.find(|name| group.classic_protocols.count(*name) == members.len())
        else {
            return;
        };
        let (mut embedded, mut write_bytes) = (Vec::new(), 0);
        for (member_id, member) in members {
            let mut protocols = member.profile.classic_protocols().iter();
            let (_, subscription) = protocols.find(|it| it.0 == *protocol).expect("all have it");
            let owned = member.progress.owned();
            let assignment = embedded::write_assignment(owned, subscription, turn.world.catalog);
            write_bytes += key_bytes((id, member_id)) + subscription.len() + assignment.len();
            if write_bytes > settings.max_write_bytes {
                return;
            }
            embedded.push((subscription, assignment));
        }
        let values =
            (members.iter().zip(&embedded)).map(|((id, member), (subscription, assignment))| {
                let profile = &member.profile;
                MemberValue {
                    id,
                    instance_id: profile.instance_id.as_deref(),
                    client_id: &profile.client_id,
                    client_host: &profile.client_host,
                    rebalance_timeout_ms: profile.rebalance_timeout_ms,
                    session_timeout_ms: profile
                        .classic
                        .as_ref()
                        .map_or(0, |it| it.session_timeout_ms),
                    subscription,
                    assignment,
                }
            });
        let value = GroupValue {
            protocol_type: PROTOCOL_TYPE,
            generation: group.roster.epochs.target,
            protocol: Some(protocol),
            // A group without one rebalances, and will do so after a load too.
            leader: (members.keys().next().map(|id| &**id)).filter(|_| group.is_settled()),
            state_timestamp: turn.world.wall_clock_ms,
            members: values.collect(),
        };
        if id.len() + value.to_bytes().len() > settings.max_write_bytes {
            return;
        }
        group.dissolve(turn);
        classic::write(id, &value, usize::MAX, turn);
        turn.replay(self);
        if let Some(Group::Classic(group)) = self.groups.get_mut(id) {
            group.start(&self.settings, turn);
        }
    }
}

impl ConsumerGroup {
    fn targets_cover_topics(&self, catalog: &dyn Catalog) -> bool {
        let topics = self.roster.subscriptions.names();
        let topics = topics.filter_map(|name| catalog.topic(name));
        let count: usize = topics.map(|topic| topic.partition_count as usize).sum();
        count == self.roster.targets.values().map(Vec::len).sum()
    }
}
