//! JoinGroup: who is let in, and whether that calls for a rebalance.

use std::sync::Arc;

use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::{JoinGroupRequest, JoinGroupResponse};
use klamm_protocol::ErrorCode;

use super::member::{MEMBER_BYTES, Member, Waiter};
use super::{ClassicGroup, GROUP_BYTES, State, write};
use crate::Allowance;
use crate::groups::records::MAX_TEXT_BYTES;
use crate::groups::records::classic::GroupValue;
use crate::groups::{Client, GroupCoordinator, Reply, Settings, Turn, text};

/// From this version a new member is first told its id, so that a retry adds no second member.
pub(in crate::groups) const ID_REQUIRED_VERSION: i16 = 4;
const NULL_PROTOCOL_VERSION: i16 = 7;
const SKIP_ASSIGNMENT_VERSION: i16 = 9;
/// How long a member may wait in its first join. Its client may have given up long ago, and nothing
/// else would tell.
const FIRST_JOIN_TIMEOUT_MS: i32 = 5 * 60_000;
/// A member id starts with at most this much of the client's id or the instance id.
const MAX_ID_PREFIX_BYTES: usize = 1_024;

/// A JoinGroup, with the limits that it is judged by.
struct Join<'a> {
    waiter: Waiter,
    request: &'a JoinGroupRequest,
    client: &'a Client,
    settings: &'a Settings,
    allowance: &'a Allowance,
}

impl GroupCoordinator {
    pub(in crate::groups) fn join_classic(
        &mut self,
        waiter: Waiter,
        request: &JoinGroupRequest,
        client: &Client,
        turn: &mut Turn<'_>,
    ) -> Result<(), ErrorCode> {
        self.check_join(request)?;
        if self.classic(&request.group_id).is_none() {
            self.create_classic(request, turn)?;
        }
        let (group, settings, allowance) =
            (self.classic(&request.group_id)).ok_or(ErrorCode::InconsistentGroupProtocol)?;
        let join = Join {
            waiter,
            request,
            client,
            settings,
            allowance,
        };
        group.join(&join, turn)
    }

    /// What holds of a JoinGroup whatever the group.
    pub(in crate::groups) fn check_join(
        &self,
        request: &JoinGroupRequest,
    ) -> Result<(), ErrorCode> {
        let sessions_ms =
            self.settings.min_session_timeout_ms..=self.settings.max_session_timeout_ms;
        if !sessions_ms.contains(&request.session_timeout_ms) {
            return Err(ErrorCode::InvalidSessionTimeout);
        }
        let mut texts = (request.protocols.iter().map(|protocol| &protocol.name))
            .chain([&request.protocol_type, &request.member_id])
            .chain(&request.group_instance_id);
        if texts.any(|text| text.len() > MAX_TEXT_BYTES) {
            return Err(ErrorCode::InvalidRequest);
        }
        Ok(())
    }

    fn create_classic(
        &mut self,
        request: &JoinGroupRequest,
        turn: &mut Turn<'_>,
    ) -> Result<(), ErrorCode> {
        if !request.member_id.is_empty() {
            return Err(ErrorCode::UnknownMemberId);
        }
        if !names_a_protocol(request) {
            return Err(ErrorCode::InconsistentGroupProtocol);
        }
        if !(self.allowance).has_room_for(GROUP_BYTES + request.group_id.len()) {
            return Err(ErrorCode::GroupMaxSizeReached);
        }
        if let Some(empty) = self.groups.get_mut(request.group_id.as_str()) {
            empty.dissolve(turn);
        }
        let value = GroupValue {
            state_timestamp: turn.world.wall_clock_ms,
            ..GroupValue::default()
        };
        write(&request.group_id, &value, usize::MAX, turn);
        turn.replay(self);
        Ok(())
    }
}

impl ClassicGroup {
    fn join(&mut self, join: &Join<'_>, turn: &mut Turn<'_>) -> Result<(), ErrorCode> {
        let request = join.request;
        let id = request.member_id.as_str();
        let instance_id = request.group_instance_id.as_deref();
        if !self.has_place_for(id, join.settings.max_size) {
            if self.expel(id, ErrorCode::UnknownMemberId, turn) {
                self.proceed(turn);
            }
            return Err(ErrorCode::GroupMaxSizeReached);
        }
        if !self.is_compatible_with(request) {
            return Err(ErrorCode::InconsistentGroupProtocol);
        }
        if id.is_empty() {
            return self.join_without_id(join, turn);
        }
        if instance_id.is_none() && self.members.invited().contains(id) {
            return self.admit(id.into(), join, turn);
        }
        let earlier = self.members.identify(id, instance_id)?;
        let mut member = Member::joining(Arc::clone(&earlier.id), request, join.client);
        member.instance_id.clone_from(&earlier.instance_id);
        // The reply to its last join may have been lost. But a leader joins to divide the work anew.
        if member.protocols == earlier.protocols
            && (self.state == State::Syncing || self.state == State::Stable && !self.is_leader(id))
        {
            turn.reply(join.waiter.token, Reply::Join(self.generation_for(id)));
            return Ok(());
        }
        self.replace(id, member, join, turn)?;
        self.await_generation(id, join, turn);
        Ok(())
    }

    fn has_place_for(&self, id: &str, max_size: usize) -> bool {
        let member = self.members.get(id);
        match self.state {
            State::Empty => true,
            // The first to join stay, which is also how a group over the limit comes down to it.
            State::Gathering { .. } | State::Joining => {
                member.is_some_and(|member| member.progress.join.is_some())
                    || self.members.joined_count() < max_size
            }
            State::Syncing | State::Stable => member.is_some() || self.members.len() < max_size,
        }
    }

    fn is_compatible_with(&self, request: &JoinGroupRequest) -> bool {
        if self.state == State::Empty {
            return names_a_protocol(request);
        }
        *self.protocol_type == *request.protocol_type
            && (request.protocols.iter()).any(|protocol| self.members.all_support(&protocol.name))
    }

    fn join_without_id(&mut self, join: &Join<'_>, turn: &mut Turn<'_>) -> Result<(), ErrorCode> {
        let instance_id = join.request.group_instance_id.as_deref();
        let id = new_member_id(instance_id.unwrap_or(&join.client.id), turn);
        if let Some(earlier) = instance_id.and_then(|it| self.members.by_instance(it)) {
            return self.restart_static(&Arc::clone(&earlier.id), id, join, turn);
        }
        if instance_id.is_some() || join.waiter.version < ID_REQUIRED_VERSION {
            return self.admit(id, join, turn);
        }
        if !join.allowance.has_room_for(MEMBER_BYTES + id.len()) {
            return Err(ErrorCode::GroupMaxSizeReached);
        }
        let deadline_ms = turn.after(join.request.session_timeout_ms);
        turn.set_timer(self.timer(Some(&id)), deadline_ms);
        let reply = join_refusal(&id, join.waiter.version, ErrorCode::MemberIdRequired);
        turn.reply(join.waiter.token, reply);
        self.members.invite(id);
        Ok(())
    }

    fn admit(
        &mut self,
        id: Arc<str>,
        join: &Join<'_>,
        turn: &mut Turn<'_>,
    ) -> Result<(), ErrorCode> {
        let protocol_type = &join.request.protocol_type;
        let mut member = Member::joining(Arc::clone(&id), join.request, join.client);
        if !(join.allowance).has_room_for(member.size_bytes() + protocol_type.len()) {
            return Err(ErrorCode::GroupMaxSizeReached);
        }
        member.progress.is_new = true;
        if self.members.is_empty() {
            self.set_protocol_type(protocol_type);
            self.leader = Some(Arc::clone(&id));
        }
        self.members.withdraw_invitation(&id);
        self.members.insert(member);
        turn.set_timer(self.timer(Some(&id)), turn.after(FIRST_JOIN_TIMEOUT_MS));
        self.gather(join.settings, turn);
        self.await_generation(&id, join, turn);
        Ok(())
    }

    /// Puts `member` in the place of the one with `earlier_id`, which may be its own.
    fn replace(
        &mut self,
        earlier_id: &str,
        mut member: Member,
        join: &Join<'_>,
        turn: &mut Turn<'_>,
    ) -> Result<(), ErrorCode> {
        let earlier = self.members.identify(earlier_id, None)?;
        member.assignment = earlier.assignment.clone();
        let growth_bytes = member.size_bytes().saturating_sub(earlier.size_bytes());
        if !join.allowance.has_room_to_grow(growth_bytes) {
            return Err(ErrorCode::GroupMaxSizeReached);
        }
        if self.is_leader(earlier_id) {
            self.leader = Some(Arc::clone(&member.id));
        }
        if *member.id == *earlier_id {
            member.progress = earlier.progress;
        } else {
            self.expel(earlier_id, ErrorCode::FencedInstanceId, turn);
            self.renew_session(&member, turn);
        }
        self.members.insert(member);
        Ok(())
    }

    /// A static member is back under a new id. It keeps its assignment and, where the group is
    /// stable and would keep its protocol, disturbs nobody.
    fn restart_static(
        &mut self,
        earlier_id: &str,
        id: Arc<str>,
        join: &Join<'_>,
        turn: &mut Turn<'_>,
    ) -> Result<(), ErrorCode> {
        let member = Member::joining(Arc::clone(&id), join.request, join.client);
        self.replace(earlier_id, member, join, turn)?;
        let max_bytes = join.settings.max_write_bytes;
        if self.state != State::Stable
            || self.members.choose_protocol(self.protocol.as_deref()) != self.protocol
            || !write(
                &self.id,
                &self.value(self.settled_timestamp),
                max_bytes,
                turn,
            )
        {
            self.await_generation(&id, join, turn);
            return Ok(());
        }
        let mut reply = self.generation_for(&id);
        if self.is_leader(&id) && join.waiter.version >= SKIP_ASSIGNMENT_VERSION {
            reply.skip_assignment = true;
        } else if self.is_leader(&id) {
            // An older client would divide the work anew if it knew that it leads.
            reply.leader = text(earlier_id);
            reply.members.clear();
        }
        turn.reply(join.waiter.token, Reply::Join(reply));
        Ok(())
    }

    fn await_generation(&mut self, id: &str, join: &Join<'_>, turn: &mut Turn<'_>) {
        self.release(id, ErrorCode::RebalanceInProgress, turn);
        (self.members).advance(id, |progress| progress.join = Some(join.waiter));
        self.proceed(turn);
    }

    /// The reply that tells a member of the present generation.
    pub(super) fn generation_for(&self, id: &str) -> JoinGroupResponse {
        let protocol = self.protocol.as_deref();
        let shown = self.is_leader(id).then(|| self.members.iter());
        let mut shown = Vec::from_iter(shown.into_iter().flatten());
        // A cooperative assignor that goes by this order never settles if it changes.
        shown.sort_unstable_by(|one, other| one.id.cmp(&other.id));
        let members = shown.into_iter().map(|member| {
            JoinGroupResponseMember::default()
                .with_member_id(text(&member.id))
                .with_group_instance_id(member.instance_id.as_deref().map(text))
                .with_metadata(member.metadata(protocol).cloned().unwrap_or_default())
        });
        JoinGroupResponse::default()
            .with_generation_id(self.generation)
            .with_protocol_type(Some(text(&self.protocol_type)))
            .with_protocol_name(Some(text(protocol.unwrap_or_default())))
            .with_leader(text(self.leader.as_deref().unwrap_or_default()))
            .with_member_id(text(id))
            .with_members(members.collect())
    }
}

fn names_a_protocol(request: &JoinGroupRequest) -> bool {
    !request.protocol_type.is_empty() && !request.protocols.is_empty()
}

pub(in crate::groups) fn new_member_id(prefix: &str, turn: &Turn<'_>) -> Arc<str> {
    let prefix = &prefix[..prefix.floor_char_boundary(MAX_ID_PREFIX_BYTES)];
    format!("{prefix}-{}", turn.random_uuid()).into()
}

pub(in crate::groups) fn join_refusal(member_id: &str, version: i16, error: ErrorCode) -> Reply {
    // A member that finds the group full is out of it.
    let is_void = error == ErrorCode::GroupMaxSizeReached || member_id.len() > MAX_TEXT_BYTES;
    Reply::Join(
        JoinGroupResponse::default()
            .with_error_code(error.code())
            .with_member_id(text(if is_void { "" } else { member_id }))
            .with_protocol_name((version < NULL_PROTOCOL_VERSION).then(|| text(""))),
    )
}
