//! Members of a consumer group that speak the classic protocol.
//!
//! A JoinGroup is a heartbeat that states everything, and is answered at once, with the member's
//! epoch as the generation and no leader. SyncGroup hands over the assignment. A heartbeat says
//! `REBALANCE_IN_PROGRESS` when joining again would take the member a step on.

use std::sync::Arc;

use bytes::Bytes;
use kafka_protocol::messages::{
    HeartbeatRequest, HeartbeatResponse, JoinGroupRequest, JoinGroupResponse, LeaveGroupRequest,
    LeaveGroupResponse, SyncGroupRequest, SyncGroupResponse,
};
use klamm_protocol::ErrorCode;

use super::ConsumerGroup;
use super::embedded::{self, PROTOCOL_TYPE, Subscription};
use super::member::{ClassicProfile, Member, Profile, Stage, find_grant, partitions_of};
use super::reconcile::Claim;
use crate::groups::classic::{self, ID_REQUIRED_VERSION, join_refusal, leave_reply};
use crate::groups::{Client, GroupCoordinator, Reply, Turn, text};
use crate::{Catalog, Set};

impl GroupCoordinator {
    /// For a group that has members.
    pub(in crate::groups) fn join_consumer_group(
        &mut self,
        request: &JoinGroupRequest,
        client: &Client,
        version: i16,
        turn: &mut Turn<'_>,
    ) -> Result<Reply, ErrorCode> {
        self.check_join(request)?;
        let (id, instance_id) = (
            request.group_id.as_str(),
            request.group_instance_id.as_deref(),
        );
        let (group, policy) = (self.consumer(id), self.settings.consumer_migration_policy);
        let is_shared = |name: &str| group.classic_protocols.count(name) == group.classic_count;
        if !(policy.upgrade || policy.downgrade)
            || request.protocol_type.as_str() != PROTOCOL_TYPE
            || !request.protocols.iter().any(|it| is_shared(&it.name))
        {
            return Err(ErrorCode::InconsistentGroupProtocol);
        }
        let is_new = request.member_id.is_empty();
        let (member_id, earlier) = match instance_id {
            _ if is_new => (
                classic::new_member_id(instance_id.unwrap_or(&client.id), turn),
                instance_id.and_then(|it| Some(group.by_instance(it)?.1)),
            ),
            Some(_) => {
                let (member_id, member) = group.identify(&request.member_id, instance_id)?;
                (Arc::clone(member_id), Some(member))
            }
            None => (
                request.member_id.as_str().into(),
                group.roster.members.get(request.member_id.as_str()),
            ),
        };
        if earlier.is_none() {
            self.check_size_of_group(group.roster.members.len())?;
        }
        if is_new && instance_id.is_none() && version >= ID_REQUIRED_VERSION {
            return Ok(join_refusal(
                &member_id,
                version,
                ErrorCode::MemberIdRequired,
            ));
        }
        let sizes = request
            .protocols
            .iter()
            .map(|it| it.name.len() + it.metadata.len() + 3);
        if sizes.sum::<usize>() > self.settings.max_write_bytes {
            return Err(ErrorCode::InvalidRequest);
        }

        let joining = classic::Member::joining(Arc::clone(&member_id), request, client);
        let preferred = &joining.protocols[0];
        let subscription = embedded::read_subscription(&preferred.metadata, turn.world.catalog)
            .ok_or(ErrorCode::InconsistentGroupProtocol)?;
        let mut profile = profile_of(&joining, &subscription);
        let earlier = earlier.map(|earlier| &earlier.profile);
        profile.instance_id =
            (profile.instance_id).or(earlier.and_then(|it| it.instance_id.clone()));
        self.check_room((id, &member_id), &profile, earlier)?;
        let replaces_a_consumer = earlier.is_some_and(|earlier| earlier.classic.is_none());

        if let Some(instance_id) = instance_id.filter(|_| is_new) {
            self.take_over_instance((id, &member_id), instance_id, turn);
        }
        let claim = Claim(Some(&subscription.owned));
        let advance = self.advance_member((id, &member_id), profile, claim, turn);
        if advance.is_starved {
            return Err(ErrorCode::GroupMaxSizeReached);
        }
        let reply = JoinGroupResponse::default()
            .with_member_id(text(&member_id))
            .with_generation_id(self.consumer(id).roster.members[&member_id].progress.epoch)
            .with_protocol_type(Some(PROTOCOL_TYPE.into()))
            .with_protocol_name(Some(text(&preferred.name)));
        if replaces_a_consumer {
            self.downgrade_if_all_classic(id, turn);
        }
        Ok(Reply::Join(reply))
    }

    pub(in crate::groups) fn sync_consumer_group(
        &mut self,
        request: &SyncGroupRequest,
        turn: &mut Turn<'_>,
    ) -> Result<SyncGroupResponse, ErrorCode> {
        let group = self.consumer_mut(&request.group_id);
        let instance_id = request.group_instance_id.as_deref();
        let (member_id, member) =
            group.classic_member(&request.member_id, instance_id, request.generation_id)?;
        let (name, subscription) = &member.profile.classic_protocols()[0];
        if (request.protocol_type.as_deref()).is_some_and(|it| it != PROTOCOL_TYPE)
            || (request.protocol_name.as_deref()).is_some_and(|it| it != &**name)
        {
            return Err(ErrorCode::InconsistentGroupProtocol);
        }
        let progress = &member.progress;
        if progress.epoch < group.roster.epochs.target && progress.stage != Stage::Revoking {
            group.await_member(&member_id, turn);
            return Err(ErrorCode::RebalanceInProgress);
        }
        let assigned = partitions_of(&progress.assigned);
        let assignment: Bytes =
            embedded::write_assignment(assigned, subscription, turn.world.catalog);
        group.stop_awaiting(&member_id, turn);
        group.renew_session(&member_id, turn);
        Ok(SyncGroupResponse::default()
            .with_protocol_type(request.protocol_type.clone())
            .with_protocol_name(request.protocol_name.clone())
            .with_assignment(assignment))
    }

    pub(in crate::groups) fn heartbeat_in_consumer_group(
        &mut self,
        request: &HeartbeatRequest,
        turn: &mut Turn<'_>,
    ) -> Result<HeartbeatResponse, ErrorCode> {
        let (id, instance_id) = (
            request.group_id.as_str(),
            request.group_instance_id.as_deref(),
        );
        let (member_id, _) = (self.consumer(id)).classic_member(
            &request.member_id,
            instance_id,
            request.generation_id,
        )?;
        // Under a policy without downgrades there may be no other kind of member to do this.
        self.refresh_epoch(id, false, turn);
        let _is_tried_again_next_time = self.assign_if_due(id, turn);
        let group = self.consumer_mut(id);
        group.renew_session(&member_id, turn);
        if group.gains_by_joining(&member_id, turn.world.catalog) {
            group.await_member(&member_id, turn);
            return Err(ErrorCode::RebalanceInProgress);
        }
        Ok(HeartbeatResponse::default())
    }

    /// An administrator removes members of either protocol this way.
    pub(in crate::groups) fn leave_consumer_group(
        &mut self,
        request: &LeaveGroupRequest,
        version: i16,
        turn: &mut Turn<'_>,
    ) -> LeaveGroupResponse {
        let group = self.consumer(&request.group_id);
        let mut leaving = Set::default();
        let reply = leave_reply(request, version, |member_id, instance_id| {
            let (member_id, _) = match instance_id.filter(|_| member_id.is_empty()) {
                Some(it) => group.by_instance(it).ok_or(ErrorCode::UnknownMemberId)?,
                None => group.identify(member_id, instance_id)?,
            };
            leaving.insert(Arc::clone(member_id));
            Ok(())
        });
        if !leaving.is_empty() {
            self.remove_members(&request.group_id, &Vec::from_iter(leaving), turn);
        }
        reply
    }
}

impl ConsumerGroup {
    fn classic_member(
        &self,
        member_id: &str,
        instance_id: Option<&str>,
        generation: i32,
    ) -> Result<(Arc<str>, &Member), ErrorCode> {
        let (member_id, member) = self.identify(member_id, instance_id)?;
        if member.profile.classic.is_none() {
            return Err(ErrorCode::UnknownMemberId);
        } else if generation != member.progress.epoch {
            return Err(ErrorCode::IllegalGeneration);
        }
        Ok((Arc::clone(member_id), member))
    }

    /// One that waits for several partitions joins once, when all are free.
    fn gains_by_joining(&self, member_id: &str, catalog: &dyn Catalog) -> bool {
        let progress = &self.roster.members[member_id].progress;
        match progress.stage {
            _ if progress.epoch < self.roster.epochs.target => true,
            Stage::Stable => false,
            Stage::Revoking => true,
            Stage::Waiting => (self.wanted_by(member_id, catalog).into_iter()).all(|partition| {
                self.owners.count(&partition) == 0
                    || find_grant(&progress.assigned, partition).is_some()
            }),
        }
    }
}

pub fn profile_of(member: &classic::Member, subscription: &Subscription<'_>) -> Profile {
    let protocols = member.protocols.iter();
    let protocols = protocols.map(|it| (Arc::clone(&it.name), it.metadata.clone()));
    Profile {
        instance_id: member.instance_id.clone(),
        rack_id: subscription.rack_id.map(Arc::from),
        client_id: member.client.id.as_str().into(),
        client_host: member.client.host.as_str().into(),
        topics: subscription.topics.clone(),
        regex: None,
        rebalance_timeout_ms: member.rebalance_timeout_ms,
        assignor: None,
        classic: Some(Arc::new(ClassicProfile {
            session_timeout_ms: member.session_timeout_ms,
            protocols: protocols.collect(),
        })),
    }
}
