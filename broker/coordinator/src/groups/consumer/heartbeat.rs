//! ConsumerGroupHeartbeat, by which a member joins, stays, learns its partitions and leaves.
//!
//! A request carries only what has changed. All that can refuse it comes before the first write.

use std::sync::Arc;

use kafka_protocol::messages::consumer_group_heartbeat_response::{Assignment, TopicPartitions};
use kafka_protocol::messages::{
    ConsumerGroupHeartbeatRequest as Request, ConsumerGroupHeartbeatResponse as Response,
};
use klamm_protocol::ErrorCode;
use klamm_settings::Quoted;

use super::member::{AWAY_EPOCH, Member, Profile, Progress, Stage, partitions_of};
use super::pattern::Pattern;
use super::reconcile::Claim;
use super::records::Record;
use super::target::NoRoom;
use super::{Refusal, assignors};
use crate::groups::records::MAX_TEXT_BYTES;
use crate::groups::roster::by_topic;
use crate::groups::{Client, GroupCoordinator, Turn, text};

const JOIN_EPOCH: i32 = 0;
const LEAVE_EPOCH: i32 = -1;
/// In `rebalance_timeout_ms`.
const UNCHANGED: i32 = -1;
/// From this version a member chooses its id.
const OWN_ID_VERSION: i16 = 1;

fn invalid(message: impl Into<String>) -> Refusal {
    Refusal(ErrorCode::InvalidRequest, message.into())
}

impl GroupCoordinator {
    pub(in crate::groups) fn consumer_heartbeat(
        &mut self,
        request: &Request,
        client: &Client,
        version: i16,
        turn: &mut Turn<'_>,
    ) -> Response {
        let answer = (self.check_heartbeat(request, version)).and_then(|()| {
            let (member_id, profile) = match request.member_epoch {
                LEAVE_EPOCH | AWAY_EPOCH => return self.leave_consumer(request, turn),
                JOIN_EPOCH => self.admit_consumer(request, client, turn)?,
                _ => self.recognize_consumer(request, client)?,
            };
            self.answer_heartbeat(request, &member_id, profile, turn)
        });
        answer.unwrap_or_else(|Refusal(error, message)| {
            (Response::default().with_error_code(error.code()))
                .with_error_message(Some(message.into()))
        })
    }

    fn check_heartbeat(&self, request: &Request, version: i16) -> Result<(), Refusal> {
        let epoch = request.member_epoch;
        let needs_id = version >= OWN_ID_VERSION || epoch > JOIN_EPOCH || epoch == LEAVE_EPOCH;
        for (field, value, may_be_blank) in [
            ("MemberId", Some(&request.member_id), !needs_id),
            ("GroupId", Some(&request.group_id), false),
            ("InstanceId", request.instance_id.as_ref(), false),
            ("RackId", request.rack_id.as_ref(), false),
            (
                "SubscribedTopicRegex",
                request.subscribed_topic_regex.as_ref(),
                true,
            ),
        ] {
            if !may_be_blank && value.is_some_and(|it| it.bytes().all(|byte| byte <= b' ')) {
                return Err(invalid(format!("{field} can't be empty.")));
            } else if value.is_some_and(|it| it.len() > MAX_TEXT_BYTES) {
                return Err(invalid(format!(
                    "{field} may have {MAX_TEXT_BYTES} bytes at most."
                )));
            }
        }
        let names = || request.subscribed_topic_names.iter().flatten();
        let max_bytes = self.settings.max_write_bytes;
        if names().any(|name| name.len() > MAX_TEXT_BYTES)
            || names().map(|name| name.len() + 1).sum::<usize>() > max_bytes
        {
            let message = format!(
                "SubscribedTopicNames may have {MAX_TEXT_BYTES} bytes each and {max_bytes} in all."
            );
            return Err(invalid(message));
        }
        let fault = match epoch {
            JOIN_EPOCH if request.rebalance_timeout_ms == UNCHANGED => {
                Some("RebalanceTimeoutMs must be provided in first request.")
            }
            JOIN_EPOCH
                if request
                    .topic_partitions
                    .as_ref()
                    .is_none_or(|it| !it.is_empty()) =>
            {
                Some("TopicPartitions must be empty when (re-)joining.")
            }
            JOIN_EPOCH if !has_subscription(request) => {
                Some("SubscribedTopicNames or SubscribedTopicRegex must be set when (re-)joining.")
            }
            AWAY_EPOCH if request.instance_id.is_none() => Some("InstanceId can't be null."),
            ..AWAY_EPOCH => Some("MemberEpoch is invalid."),
            _ => None,
        };
        fault.map_or(Ok(()), |fault| Err(invalid(fault)))?;
        let offered =
            || (self.settings.consumer_assignors.iter()).map(|it| assignors::name_of(*it));
        match request.server_assignor.as_deref() {
            Some(asked) if offered().all(|name| name != asked) => {
                let (asked, offered) = (Quoted(asked), Vec::from_iter(offered()).join(", "));
                let message = format!("ServerAssignor {asked} is not one of: {offered}.");
                Err(Refusal(ErrorCode::UnsupportedAssignor, message))
            }
            _ => Ok(()),
        }
    }

    /// For a member that joins, perhaps again. Makes the group a consumer group if it is not one.
    fn admit_consumer(
        &mut self,
        request: &Request,
        client: &Client,
        turn: &mut Turn<'_>,
    ) -> Result<(Arc<str>, Profile), Refusal> {
        let (id, instance_id) = (request.group_id.as_str(), request.instance_id.as_deref());
        let member_id: Arc<str> = match request.member_id.as_str() {
            "" => turn.random_uuid().to_string().into(),
            member_id => member_id.into(),
        };
        let group = self.find_consumer(id).ok();
        let own = group.and_then(|group| group.roster.members.get(&member_id));
        let holder = (group.zip(instance_id)).and_then(|(group, it)| group.by_instance(it));
        if let Some((holder_id, holder)) = holder
            && *holder_id != member_id
            && (own.is_some() || !holder.may_be_replaced())
        {
            let message = format!("Member {} has that instance id.", Quoted(holder_id));
            return Err(Refusal(ErrorCode::UnreleasedInstanceId, message));
        }
        let earlier = holder.map(|(_, holder)| holder).or(own);
        if let (Some(group), None) = (group, earlier) {
            self.check_size_of_group(group.roster.members.len())?;
        }
        let profile = self.updated_profile(request, client, &member_id, earlier)?;
        if group.is_none() {
            self.make_consumer_group(id, instance_id, turn)?;
        }
        if let Some(instance_id) = instance_id {
            self.take_over_instance((id, &member_id), instance_id, turn);
        }
        Ok((member_id, profile))
    }

    fn recognize_consumer(
        &self,
        request: &Request,
        client: &Client,
    ) -> Result<(Arc<str>, Profile), Refusal> {
        let group = self.find_consumer(&request.group_id)?;
        let (member_id, member) =
            group.identify(&request.member_id, request.instance_id.as_deref())?;
        let (sent, progress) = (request.member_epoch, &member.progress);
        let claim = Claim(request.topic_partitions.as_deref());
        if !member.contact.accepts(progress, sent, claim) {
            let message = format!(
                "The member's epoch is {}, not {sent}. It must abandon its partitions and rejoin.",
                progress.epoch
            );
            return Err(Refusal(ErrorCode::FencedMemberEpoch, message));
        }
        let profile = self.updated_profile(request, client, member_id, Some(member))?;
        Ok((Arc::clone(member_id), profile))
    }

    fn updated_profile(
        &self,
        request: &Request,
        client: &Client,
        member_id: &str,
        member: Option<&Member>,
    ) -> Result<Profile, Refusal> {
        let earlier = member.map(|member| &member.profile);
        let mut profile = earlier.cloned().unwrap_or_default();
        for (field, sent) in [
            (&mut profile.instance_id, &request.instance_id),
            (&mut profile.rack_id, &request.rack_id),
            (&mut profile.assignor, &request.server_assignor),
            (&mut profile.regex, &request.subscribed_topic_regex),
        ] {
            if let Some(sent) = sent.as_deref().filter(|it| field.as_deref() != Some(it)) {
                *field = (!sent.is_empty()).then(|| sent.into());
            }
        }
        if *profile.client_id != *client.id || *profile.client_host != *client.host {
            (profile.client_id, profile.client_host) = ((*client.id).into(), (*client.host).into());
        }
        if let Some(names) = &request.subscribed_topic_names {
            profile.topics = names.iter().map(|name| name.as_str()).collect();
        }
        if request.rebalance_timeout_ms != UNCHANGED {
            profile.rebalance_timeout_ms = request.rebalance_timeout_ms;
        }
        profile.classic = None;
        if earlier == Some(&profile) {
            return Ok(profile);
        }
        if let Some(regex) = &profile.regex
            && let Err(why) = Pattern::new(regex)
        {
            let message = format!(
                "SubscribedTopicRegex {} is not valid: {why}.",
                Quoted(regex)
            );
            return Err(Refusal(ErrorCode::InvalidRegularExpression, message));
        }
        self.check_room((&request.group_id, member_id), &profile, earlier)?;
        Ok(profile)
    }

    fn answer_heartbeat(
        &mut self,
        request: &Request,
        member_id: &Arc<str>,
        profile: Profile,
        turn: &mut Turn<'_>,
    ) -> Result<Response, Refusal> {
        let (id, claim) = (
            request.group_id.as_str(),
            request.topic_partitions.as_deref(),
        );
        let advance = self.advance_member((id, member_id), profile, Claim(claim), turn);
        if advance.is_starved {
            return Err(NoRoom.into());
        }
        let member = &mut self.consumer_mut(id).roster.members[member_id];
        member.note_heartbeat(
            request.member_epoch,
            Claim(claim),
            advance.has_new_assignment,
        );
        let group = self.consumer(id);
        let member = &group.roster.members[member_id];
        // A member that has lost track, after a failed request, sends every field.
        let is_full = request.rebalance_timeout_ms != UNCHANGED
            && has_subscription(request)
            && claim.is_some();
        let is_due = is_full || advance.has_new_assignment || member.contact.is_behind;
        let assignment = is_due.then(|| {
            let topics = by_topic(partitions_of(&member.progress.assigned)).into_iter();
            let topics = topics.map(|(topic_id, indexes)| {
                (TopicPartitions::default().with_topic_id(topic_id)).with_partitions(indexes)
            });
            Assignment::default().with_topic_partitions(topics.collect())
        });

        let mut interval_ms =
            (turn.world.catalog.group_settings(id)).consumer_heartbeat_interval_ms;
        // Changes come in bursts. But a member that is told its partitions answers at once anyway.
        let is_recent =
            group.roster.epochs.target_age_ms(turn.world.wall_clock_ms) < interval_ms as u64;
        if group.keeps_waiting(member) || is_recent && assignment.is_none() {
            let least_ms = self.settings.consumer_rebalance_heartbeat_interval_ms;
            interval_ms = interval_ms.min(group.hurried_interval_ms(least_ms));
        }
        Ok(Response::default()
            .with_member_id(Some(text(member_id)))
            .with_member_epoch(member.progress.epoch)
            .with_heartbeat_interval_ms(interval_ms)
            .with_assignment(assignment))
    }

    fn leave_consumer(
        &mut self,
        request: &Request,
        turn: &mut Turn<'_>,
    ) -> Result<Response, Refusal> {
        let id = request.group_id.as_str();
        let group = self.find_consumer(id)?;
        let (member_id, member) =
            group.identify(&request.member_id, request.instance_id.as_deref())?;
        let member_id = Arc::clone(member_id);
        if request.member_epoch == AWAY_EPOCH {
            let mut progress = Progress {
                epoch: AWAY_EPOCH,
                stage: Stage::Stable,
                revoking: Vec::new(),
                ..member.progress.clone()
            };
            // Its successor starts from epoch 0.
            (progress.assigned.iter_mut()).for_each(|grant| grant.epoch = JOIN_EPOCH);
            Record::Progress(&member_id, Some(progress)).write(id, turn);
            self.consumer_mut(id).stop_awaiting(&member_id, turn);
        } else {
            self.remove_members(id, &[Arc::clone(&member_id)], turn);
        }
        Ok((Response::default().with_member_id(Some(text(&member_id))))
            .with_member_epoch(request.member_epoch))
    }
}

fn has_subscription(request: &Request) -> bool {
    request.subscribed_topic_names.is_some() || request.subscribed_topic_regex.is_some()
}
