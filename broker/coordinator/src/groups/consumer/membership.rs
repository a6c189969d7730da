//! How a member of either protocol comes into a consumer group, goes on in it, and goes.

use std::sync::Arc;

use klamm_protocol::ErrorCode;

use super::member::{Member, Profile, Progress, Stage, key_bytes};
use super::reconcile::Claim;
use super::records::Record;
use super::replay::GROUP_BYTES;
use super::target::NoRoom;
use super::{ConsumerGroup, Refusal, Timer, TimerKind};
use crate::groups::{GroupCoordinator, Turn};
use crate::machine::BATCH_BYTES;

/// What became of a member's request.
pub struct Advance {
    pub has_new_assignment: bool,
    /// The member has nothing, and the group cannot be given more.
    pub is_starved: bool,
}

impl GroupCoordinator {
    pub(super) fn check_size_of_group(&self, member_count: usize) -> Result<(), Refusal> {
        let max_size = self.settings.consumer_max_size;
        if member_count >= max_size {
            let message = format!("The consumer group has its maximum of {max_size} members.");
            return Err(Refusal(ErrorCode::GroupMaxSizeReached, message));
        }
        Ok(())
    }

    /// Whether the node has the memory for this profile, which may replace an `earlier` one.
    pub(super) fn check_room(
        &self,
        (id, member_id): (&str, &str),
        profile: &Profile,
        earlier: Option<&Profile>,
    ) -> Result<(), Refusal> {
        let group = self.find_consumer(id).ok();
        let topics_bytes = match group {
            _ if earlier.is_some_and(|earlier| earlier.topics == profile.topics) => 0,
            Some(group) => group.roster.subscriptions.growth_bytes(&profile.topics),
            None => GROUP_BYTES + id.len() + profile.topics.bytes(),
        };
        let bytes = profile.bytes((id, member_id)) + topics_bytes;
        let has_room = match earlier.map(|earlier| earlier.bytes((id, member_id))) {
            Some(earlier) => (self.allowance).has_room_to_grow(bytes.saturating_sub(earlier)),
            None => self.allowance.has_room_for(bytes),
        };
        has_room.then_some(()).ok_or_else(|| NoRoom.into())
    }

    /// Gives the place of the member with this instance id, if there is one, to a new member id.
    pub(super) fn take_over_instance(
        &mut self,
        (id, member_id): (&str, &str),
        instance_id: &str,
        turn: &mut Turn<'_>,
    ) {
        let group = self.consumer(id);
        let Some((earlier_id, earlier)) = group.by_instance(instance_id) else {
            return;
        };
        group.write_removal(earlier_id, turn);
        let target = group.roster.target_of(earlier_id).to_vec();
        let progress = Progress {
            epoch: 0,
            previous_epoch: 0,
            ..earlier.progress.clone()
        };
        Record::Profile(member_id, Some(earlier.profile.clone())).write(id, turn);
        Record::Target(member_id, Some(target)).write(id, turn);
        Record::Progress(member_id, Some(progress)).write(id, turn);
        turn.replay(self);
    }

    /// Adds or updates a member, brings the group up to date, and takes the member a step on.
    pub(super) fn advance_member(
        &mut self,
        (id, member_id): (&str, &Arc<str>),
        profile: Profile,
        claim: Claim<'_>,
        turn: &mut Turn<'_>,
    ) -> Advance {
        let group = self.consumer(id);
        let earlier = group.roster.members.get(member_id).map(|it| &it.profile);
        let regex = profile.regex.clone();
        let resubscribes =
            earlier.is_none_or(|it| it.topics != profile.topics || it.regex != regex);
        let mut has_changed = resubscribes;
        if earlier != Some(&profile) {
            let earlier_regex = earlier.and_then(|earlier| earlier.regex.clone());
            let earlier_assignor = group.assignor(&self.settings);
            Record::Profile(member_id, Some(profile)).write(id, turn);
            turn.replay(self);
            has_changed |= self.consumer(id).assignor(&self.settings) != earlier_assignor;
            if let Some(earlier_regex) = earlier_regex {
                self.forget_regex_if_unused(id, &earlier_regex, turn);
            }
        }
        has_changed |= regex.is_some_and(|regex| self.refresh_regex(id, &regex, turn));
        self.refresh_epoch(id, has_changed, turn);
        let has_room = self.assign_if_due(id, turn).is_ok();

        let group = self.consumer(id);
        let progress = &group.roster.members[member_id].progress;
        let target_epoch = group.roster.epochs.target;
        let mut has_new_assignment = false;
        if resubscribes || !progress.is_at_rest(target_epoch, claim) {
            let wanted = group.wanted_by(member_id, turn.world.catalog);
            let has_owner = |partition| group.owners.count(&partition) > 0;
            if let Some(next) = progress.step(target_epoch, &wanted, claim, has_owner) {
                has_new_assignment = next.assigned != progress.assigned;
                Record::Progress(member_id, Some(next)).write(id, turn);
                turn.replay(self);
            }
        }
        let group = self.consumer_mut(id);
        let member = &group.roster.members[member_id];
        let is_starved = !has_room && member.progress.assigned.is_empty();
        group.renew_session(member_id, turn);
        match (member.profile.classic.is_some(), member.progress.stage) {
            (true, _) => group.await_afresh(member_id, turn),
            (_, Stage::Revoking) if has_new_assignment => group.await_afresh(member_id, turn),
            (_, Stage::Revoking) => group.await_member(member_id, turn),
            _ => group.stop_awaiting(member_id, turn),
        }
        Advance {
            has_new_assignment,
            is_starved,
        }
    }

    /// `member_ids` are distinct members'.
    pub(super) fn remove_members(
        &mut self,
        id: &str,
        member_ids: &[Arc<str>],
        turn: &mut Turn<'_>,
    ) {
        let mut written_bytes = 0;
        for member_id in member_ids {
            if written_bytes > BATCH_BYTES {
                written_bytes = 0;
                self.refresh_epoch(id, true, turn);
                turn.cut(self);
            }
            written_bytes += key_bytes((id, member_id));
            let group = self.consumer(id);
            let regex = group.roster.members[member_id].profile.regex.clone();
            group.write_removal(member_id, turn);
            turn.replay(self);
            if let Some(regex) = regex {
                self.forget_regex_if_unused(id, &regex, turn);
            }
        }
        self.refresh_epoch(id, true, turn);
        let roster = &self.consumer(id).roster;
        if roster.members.is_empty() {
            let emptied = (roster.epochs.group, turn.world.wall_clock_ms);
            Record::TargetEpoch(Some(emptied)).write(id, turn);
        } else {
            self.downgrade_if_all_classic(id, turn);
        }
    }

    pub(in crate::groups) fn expire_consumer(&mut self, timer: Timer, turn: &mut Turn<'_>) {
        let Timer {
            group: id,
            subject,
            kind,
        } = timer;
        let Ok(group) = self.find_consumer(&id) else {
            return;
        };
        if kind == TimerKind::Search {
            let has_changed = self.search_on(&id, &subject, turn);
            self.refresh_epoch(&id, has_changed, turn);
        } else if group.roster.members.contains_key(&subject) {
            tracing::info!("member {subject:?} of group {id:?} missed its {kind:?} deadline");
            self.remove_members(&id, &[subject], turn);
        }
    }
}

impl From<NoRoom> for Refusal {
    fn from(NoRoom: NoRoom) -> Self {
        let message = "The groups on this broker hold all the memory that they may.";
        Self(ErrorCode::GroupMaxSizeReached, message.to_owned())
    }
}

impl ConsumerGroup {
    /// Begins to serve a group that came from records.
    pub fn start(&mut self, turn: &mut Turn<'_>) {
        for member_id in Vec::from_iter(self.roster.members.keys().cloned()) {
            self.renew_session(&member_id, turn);
            if self.roster.members[&member_id].progress.stage == Stage::Revoking {
                self.await_member(&member_id, turn);
            }
        }
    }

    /// Deletes the group but not its offsets.
    pub fn dissolve(&self, turn: &mut Turn<'_>) {
        for member_id in self.roster.members.keys() {
            self.write_removal(member_id, turn);
        }
        for regex in self.regexes.keys() {
            turn.cancel_timer(self.timer(TimerKind::Search, regex));
            Record::ResolvedRegex(regex, None).write(&self.id, turn);
        }
        Record::TargetEpoch(None).write(&self.id, turn);
        Record::GroupEpoch(None).write(&self.id, turn);
    }

    fn write_removal(&self, member_id: &Arc<str>, turn: &mut Turn<'_>) {
        turn.cancel_timer(self.timer(TimerKind::Session, member_id));
        turn.cancel_timer(self.timer(TimerKind::Rebalance, member_id));
        Record::Progress(member_id, None).write(&self.id, turn);
        Record::Target(member_id, None).write(&self.id, turn);
        Record::Profile(member_id, None).write(&self.id, turn);
    }

    pub(super) fn renew_session(&self, member_id: &Arc<str>, turn: &mut Turn<'_>) {
        let timeout_ms = match &self.roster.members[member_id].profile.classic {
            Some(classic) => classic.session_timeout_ms,
            None => (turn.world.catalog.group_settings(&self.id)).consumer_session_timeout_ms,
        };
        turn.set_timer(
            self.timer(TimerKind::Session, member_id),
            turn.after(timeout_ms),
        );
    }

    /// Gives the member its rebalance timeout to act in, unless that is already running.
    pub(super) fn await_member(&mut self, member_id: &Arc<str>, turn: &mut Turn<'_>) {
        if !self.roster.members[member_id].is_awaited {
            self.await_afresh(member_id, turn);
        }
    }

    fn await_afresh(&mut self, member_id: &Arc<str>, turn: &mut Turn<'_>) {
        let member: &mut Member = &mut self.roster.members[member_id];
        member.is_awaited = true;
        let deadline_ms = turn.after(member.profile.rebalance_timeout_ms);
        turn.set_timer(self.timer(TimerKind::Rebalance, member_id), deadline_ms);
    }

    pub(super) fn stop_awaiting(&mut self, member_id: &Arc<str>, turn: &mut Turn<'_>) {
        if std::mem::take(&mut self.roster.members[member_id].is_awaited) {
            turn.cancel_timer(self.timer(TimerKind::Rebalance, member_id));
        }
    }
}
