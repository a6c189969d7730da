//! SyncGroup: the leader brings the assignments, and every member gets its own.

use bytes::Bytes;
use kafka_protocol::messages::{SyncGroupRequest, SyncGroupResponse};
use klamm_protocol::ErrorCode;

use super::{ClassicGroup, State, write};
use crate::groups::{GroupCoordinator, Reply, Settings, Turn, text};
use crate::machine::Token;
use crate::{Allowance, Map};

impl GroupCoordinator {
    pub(in crate::groups) fn sync_classic(
        &mut self,
        token: Token,
        request: &SyncGroupRequest,
        turn: &mut Turn<'_>,
    ) -> Result<(), ErrorCode> {
        let id = request.group_id.as_str();
        let (group, settings, allowance) = self.classic(id).ok_or(ErrorCode::UnknownMemberId)?;
        group.await_assignment(token, request, turn)?;
        if group.state == State::Stable {
            group.hand_out_assignment(&request.member_id, turn);
        } else if group.is_leader(&request.member_id) {
            if !group.write_assignments(request, settings, allowance, turn) {
                group.refuse_syncs(ErrorCode::UnknownServerError, turn);
                group.rebalance(turn);
                return Ok(());
            }
            turn.replay(self);
            let (group, ..) = self.classic(id).expect("it was just written");
            for id in group.members.ids_where(|it| it.progress.sync.is_some()) {
                group.hand_out_assignment(&id, turn);
            }
        }
        Ok(())
    }
}

impl ClassicGroup {
    fn await_assignment(
        &mut self,
        token: Token,
        request: &SyncGroupRequest,
        turn: &mut Turn<'_>,
    ) -> Result<(), ErrorCode> {
        let id = request.member_id.as_str();
        self.member_of_generation(
            id,
            request.group_instance_id.as_deref(),
            request.generation_id,
        )?;
        let differs =
            |sent: Option<&str>, own: Option<&str>| sent.zip(own).is_some_and(|(a, b)| a != b);
        if differs(request.protocol_type.as_deref(), Some(&self.protocol_type))
            || differs(request.protocol_name.as_deref(), self.protocol.as_deref())
        {
            return Err(ErrorCode::InconsistentGroupProtocol);
        }
        if !matches!(self.state, State::Syncing | State::Stable) {
            return Err(ErrorCode::RebalanceInProgress);
        }
        self.release(id, ErrorCode::RebalanceInProgress, turn);
        self.members.advance(id, |progress| {
            progress.sync = Some(token);
            progress.owes_sync = false;
        });
        Ok(())
    }

    /// A member that the leader leaves out gets no bytes. Says whether the record was within limits.
    fn write_assignments(
        &self,
        request: &SyncGroupRequest,
        settings: &Settings,
        allowance: &Allowance,
        turn: &mut Turn<'_>,
    ) -> bool {
        let assignments: Map<&str, &Bytes> = (request.assignments.iter())
            .map(|it| (it.member_id.as_str(), &it.assignment))
            .collect();
        let mut value = self.value(turn.world.wall_clock_ms);
        let (mut earlier_bytes, mut new_bytes) = (0, 0usize);
        for member in &mut value.members {
            earlier_bytes += member.assignment.len();
            member.assignment = assignments.get(member.id).map_or(&[], |bytes| bytes);
            new_bytes += member.assignment.len();
        }
        allowance.has_room_to_grow(new_bytes.saturating_sub(earlier_bytes))
            && write(&self.id, &value, settings.max_write_bytes, turn)
    }

    fn hand_out_assignment(&mut self, id: &str, turn: &mut Turn<'_>) {
        if let Some(token) = self.members.advance(id, |progress| progress.sync.take())
            && let Some(member) = self.members.get(id)
        {
            let reply = SyncGroupResponse::default()
                .with_protocol_type(Some(text(&self.protocol_type)))
                .with_protocol_name(self.protocol.as_deref().map(text))
                .with_assignment(member.assignment.clone());
            turn.reply(token, Reply::Sync(reply));
            self.renew_session(member, turn);
        }
    }
}

pub(in crate::groups) fn sync_refusal(error: ErrorCode) -> Reply {
    Reply::Sync(SyncGroupResponse::default().with_error_code(error.code()))
}
