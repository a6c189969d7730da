//! How a member stays and goes: heartbeats, commits, LeaveGroup and the end of its session.

use std::sync::Arc;

use kafka_protocol::messages::leave_group_response::MemberResponse;
use kafka_protocol::messages::{
    HeartbeatRequest, HeartbeatResponse, LeaveGroupRequest, LeaveGroupResponse, OffsetCommitRequest,
};
use klamm_protocol::ErrorCode;

use super::member::Member;
use super::{ClassicGroup, State, join_refusal, sync_refusal};
use crate::groups::{GroupCoordinator, Turn, code};

/// From this version LeaveGroup names any number of members.
const MANY_MEMBERS_VERSION: i16 = 3;

impl GroupCoordinator {
    pub(in crate::groups) fn heartbeat_classic(
        &mut self,
        request: &HeartbeatRequest,
        turn: &mut Turn<'_>,
    ) -> Result<HeartbeatResponse, ErrorCode> {
        let (group, ..) = (self.classic(&request.group_id)).ok_or(ErrorCode::UnknownMemberId)?;
        let instance_id = request.group_instance_id.as_deref();
        let member =
            group.member_of_generation(&request.member_id, instance_id, request.generation_id)?;
        group.renew_session(member, turn);
        match group.state {
            State::Syncing | State::Stable => Ok(HeartbeatResponse::default()),
            _ => Err(ErrorCode::RebalanceInProgress),
        }
    }

    pub(in crate::groups) fn leave_classic(
        &mut self,
        request: &LeaveGroupRequest,
        version: i16,
        turn: &mut Turn<'_>,
    ) -> LeaveGroupResponse {
        let Some((group, ..)) = self.classic(&request.group_id) else {
            return leave_reply(request, version, |_, _| Err(ErrorCode::UnknownMemberId));
        };
        let earlier_size = group.members.len();
        let reply = leave_reply(request, version, |id, instance_id| {
            group.leave(id, instance_id, turn)
        });
        if group.members.len() < earlier_size || group.state == State::Joining {
            group.proceed(turn);
        }
        reply
    }
}

/// Calls `leave` with the member id and instance id of each member that the request names.
pub(in crate::groups) fn leave_reply(
    request: &LeaveGroupRequest,
    version: i16,
    mut leave: impl FnMut(&str, Option<&str>) -> Result<(), ErrorCode>,
) -> LeaveGroupResponse {
    let reply = LeaveGroupResponse::default();
    if version < MANY_MEMBERS_VERSION {
        return reply.with_error_code(code(leave(&request.member_id, None)));
    }
    let members = request.members.iter().map(|member| {
        let result = leave(&member.member_id, member.group_instance_id.as_deref());
        MemberResponse::default()
            .with_member_id(member.member_id.clone())
            .with_group_instance_id(member.group_instance_id.clone())
            .with_error_code(code(result))
    });
    reply.with_members(members.collect())
}

impl ClassicGroup {
    pub(super) fn member_of_generation(
        &self,
        id: &str,
        instance_id: Option<&str>,
        generation: i32,
    ) -> Result<&Member, ErrorCode> {
        let member = self.members.identify(id, instance_id)?;
        if generation != self.generation {
            return Err(ErrorCode::IllegalGeneration);
        }
        Ok(member)
    }

    /// A member may commit until the next generation is announced, and again once it is settled.
    /// Anyone may while the group is empty.
    pub fn admit_commit(
        &self,
        request: &OffsetCommitRequest,
        turn: &mut Turn<'_>,
    ) -> Result<(), ErrorCode> {
        let generation = request.generation_id_or_member_epoch;
        if generation < 0 && self.state == State::Empty {
            return Ok(());
        }
        let instance_id = request.group_instance_id.as_deref();
        let member = self.member_of_generation(&request.member_id, instance_id, generation)?;
        if self.state == State::Syncing {
            return Err(ErrorCode::RebalanceInProgress);
        }
        self.renew_session(member, turn);
        Ok(())
    }

    fn leave(
        &mut self,
        id: &str,
        instance_id: Option<&str>,
        turn: &mut Turn<'_>,
    ) -> Result<(), ErrorCode> {
        let id = match instance_id {
            // An administrator knows a static member by its instance id alone.
            Some(instance_id) if id.is_empty() => {
                let member = self.members.by_instance(instance_id);
                Arc::clone(&member.ok_or(ErrorCode::UnknownMemberId)?.id)
            }
            _ if self.members.invited().contains(id) => id.into(),
            _ => Arc::clone(&self.members.identify(id, instance_id)?.id),
        };
        self.expel(&id, ErrorCode::UnknownMemberId, turn);
        Ok(())
    }

    /// A new member's first join has a deadline of its own, which this leaves alone.
    pub(super) fn renew_session(&self, member: &Member, turn: &mut Turn<'_>) {
        if !member.progress.is_new {
            let deadline_ms = turn.after(member.session_timeout_ms);
            turn.set_timer(self.timer(Some(&member.id)), deadline_ms);
        }
    }

    pub(super) fn renew_session_of(&self, id: &str, turn: &mut Turn<'_>) {
        if let Some(member) = self.members.get(id) {
            self.renew_session(member, turn);
        }
    }

    /// A member that waits for a reply cannot send heartbeats. The reply renews its session.
    pub(super) fn end_session(&mut self, id: &str, turn: &mut Turn<'_>) {
        let is_excused = self.members.get(id).is_some_and(|member| {
            let progress = member.progress;
            !progress.is_new && (progress.join.is_some() || progress.sync.is_some())
        });
        if !is_excused && self.expel(id, ErrorCode::UnknownMemberId, turn) {
            self.proceed(turn);
        }
    }

    /// Removes a member or an invited id. Says whether the rebalance has to take note.
    pub(super) fn expel(&mut self, id: &str, error: ErrorCode, turn: &mut Turn<'_>) -> bool {
        if let Some(id) = self.members.withdraw_invitation(id) {
            turn.cancel_timer(self.timer(Some(&id)));
            return self.state == State::Joining;
        }
        self.release(id, error, turn);
        let member = self.members.remove(id);
        (member.map(|member| turn.cancel_timer(self.timer(Some(&member.id))))).is_some()
    }

    /// Answers whatever the member is waiting in with an error.
    pub(super) fn release(&mut self, id: &str, error: ErrorCode, turn: &mut Turn<'_>) {
        if self.members.get(id).is_none() {
            return;
        }
        let (join, sync) = (self.members).advance(id, |it| (it.join.take(), it.sync.take()));
        if let Some(waiter) = join {
            let id = if error == ErrorCode::UnknownMemberId {
                ""
            } else {
                id
            };
            turn.reply(waiter.token, join_refusal(id, waiter.version, error));
        }
        if let Some(token) = sync {
            turn.reply(token, sync_refusal(error));
        }
    }
}
