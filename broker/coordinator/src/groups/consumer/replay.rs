//! Records applied to a consumer group, which keeps its counts and indexes in step.
//!
//! Compaction leaves only the last record under each key, so none here relies on an earlier one.

use std::mem;
use std::sync::Arc;

use klamm_protocol::Reader;

use super::ConsumerGroup;
use super::member::{Member, Profile, Progress, partitions_of};
use super::records::Record;
use crate::allowance::Trim;
use crate::groups::GroupCoordinator;
use crate::groups::group::Group;
use crate::groups::roster::{Epochs, Partition, Roster, Tally, TopicSet};
use crate::machine::Unreadable;
use crate::{Allowance, Map};

/// What a group costs besides its id and members.
pub const GROUP_BYTES: usize = 2_048;
/// What a partition costs in a target, and again while a member has it.
pub const PARTITION_BYTES: usize = 64;

impl GroupCoordinator {
    pub(in crate::groups) fn replay_consumer(
        &mut self,
        record_type: i16,
        key: Reader<'_>,
        value: Option<&[u8]>,
    ) -> Result<(), Unreadable> {
        let (id, record) = Record::read(record_type, key, value)?;
        if !self.is_consumer_group(id) {
            if value.is_none() {
                return Ok(());
            }
            let group = ConsumerGroup::new(id.into(), &self.allowance);
            (self.groups).insert(Arc::clone(&group.id), Group::Consumer(Box::new(group)));
        }
        let group = self.consumer_mut(id);
        let epochs = &mut group.roster.epochs;
        match record {
            Record::GroupEpoch(None) => {
                self.forget_group(id);
                return Ok(());
            }
            Record::GroupEpoch(Some(value)) => (epochs.group, epochs.topics_hash) = value,
            Record::TargetEpoch(value) => {
                (epochs.target, epochs.assigned_at_ms) = value.unwrap_or((Epochs::FIRST.target, 0));
            }
            Record::Profile(id, Some(profile)) => group.put_profile(id, profile),
            Record::Profile(id, None) => group.remove_member(id),
            Record::Target(id, target) => group.put_target(id, target),
            Record::Progress(id, None) if !group.roster.members.contains_key(id) => {}
            Record::Progress(id, progress) => group.put_progress(id, progress.unwrap_or_default()),
            Record::ResolvedRegex(regex, found) => group.put_regex(regex, found.map(|it| it.0)),
        }
        (group.held).set(group.own_bytes + group.roster.subscriptions.bytes());
        Ok(())
    }
}

impl ConsumerGroup {
    fn new(id: Arc<str>, allowance: &Allowance) -> Self {
        Self {
            own_bytes: GROUP_BYTES + id.len(),
            id,
            roster: Roster::default(),
            instances: Map::default(),
            owners: Tally::default(),
            assignor_votes: Tally::default(),
            classic_count: 0,
            classic_protocols: Tally::default(),
            regex_users: Tally::default(),
            regexes: Map::default(),
            topics_checked: None,
            held: allowance.hold(0),
        }
    }

    /// The id as it is kept, of a member that is added if need be.
    fn ensure_member(&mut self, id: &str) -> Arc<str> {
        if let Some((id, _)) = self.roster.members.get_key_value(id) {
            return Arc::clone(id);
        }
        let (id, mut member) = (Arc::from(id), Member::default());
        self.count_in(&id, &mut member.profile);
        self.roster.members.insert(Arc::clone(&id), member);
        id
    }

    fn put_profile(&mut self, id: &str, mut profile: Profile) {
        let id = self.ensure_member(id);
        let earlier = self.roster.members[&id].profile.clone();
        self.count_out(&id, &earlier);
        self.count_in(&id, &mut profile);
        self.roster.members[&id].profile = profile;
    }

    fn remove_member(&mut self, id: &str) {
        if self.roster.members.contains_key(id) {
            self.put_progress(id, Progress::default());
        }
        if let Some(member) = self.roster.members.swap_remove(id) {
            self.count_out(id, &member.profile);
        }
        self.roster.members.trim();
        self.instances.trim();
    }

    fn count_in(&mut self, id: &Arc<str>, profile: &mut Profile) {
        profile.topics = self.roster.subscriptions.add(profile.topics.clone());
        if let Some(instance_id) = &profile.instance_id {
            (self.instances).insert(Arc::clone(instance_id), Arc::clone(id));
        }
        if let Some(assignor) = &profile.assignor {
            self.assignor_votes.add(Arc::clone(assignor));
        }
        if let Some(regex) = &profile.regex {
            self.regex_users.add(Arc::clone(regex));
        }
        for (name, _) in profile.classic_protocols() {
            self.classic_protocols.add(Arc::clone(name));
        }
        self.classic_count += usize::from(profile.classic.is_some());
        self.own_bytes += profile.bytes((&self.id, id));
    }

    fn count_out(&mut self, id: &str, profile: &Profile) {
        self.roster.subscriptions.remove(&profile.topics);
        if let Some(instance_id) = &profile.instance_id
            && (self.instances.get(instance_id)).is_some_and(|holder| **holder == *id)
        {
            self.instances.swap_remove(instance_id);
        }
        if let Some(assignor) = &profile.assignor {
            self.assignor_votes.remove(assignor);
        }
        if let Some(regex) = &profile.regex {
            self.regex_users.remove(regex);
        }
        for (name, _) in profile.classic_protocols() {
            self.classic_protocols.remove(name);
        }
        self.classic_count -= usize::from(profile.classic.is_some());
        self.own_bytes -= profile.bytes((&self.id, id));
    }

    fn put_target(&mut self, id: &str, target: Option<Vec<Partition>>) {
        let bytes = |target: &Vec<Partition>| id.len() + target.len() * PARTITION_BYTES;
        self.own_bytes += target.as_ref().map_or(0, bytes);
        let earlier = match target {
            Some(target) => self.roster.targets.insert(id.into(), target),
            None => self.roster.targets.swap_remove(id),
        };
        self.roster.targets.trim();
        self.own_bytes -= earlier.as_ref().map_or(0, bytes);
    }

    fn put_progress(&mut self, id: &str, progress: Progress) {
        let id = self.ensure_member(id);
        for partition in partitions_of(&progress.assigned).chain(partitions_of(&progress.revoking))
        {
            self.owners.add(partition);
            self.own_bytes += PARTITION_BYTES;
        }
        let earlier = mem::replace(&mut self.roster.members[&id].progress, progress);
        for partition in partitions_of(&earlier.assigned).chain(partitions_of(&earlier.revoking)) {
            self.owners.remove(&partition);
            self.own_bytes -= PARTITION_BYTES;
        }
    }

    fn put_regex(&mut self, regex: &str, topics: Option<TopicSet>) {
        let earlier = match topics {
            Some(topics) => {
                let topics = self.roster.subscriptions.add(topics);
                let regex = self.regexes.entry(regex.into()).or_default();
                regex.topics.replace(topics)
            }
            None => self.regexes.swap_remove(regex).and_then(|it| it.topics),
        };
        self.regexes.trim();
        if let Some(earlier) = earlier {
            self.roster.subscriptions.remove(&earlier);
        }
    }
}
