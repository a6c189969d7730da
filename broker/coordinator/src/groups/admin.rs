//! ListGroups, DescribeGroups and DeleteGroups.

use std::sync::Arc;

use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;
use kafka_protocol::messages::describe_groups_response::DescribedGroup;
use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::messages::{GroupId, ListGroupsRequest, ListGroupsResponse};
use kafka_protocol::protocol::StrBytes;
use klamm_protocol::ErrorCode;

use super::group::{Group, Listing};
use super::{GroupCoordinator, Reply, Turn, records, text};
use crate::Set;
use crate::allowance::Trim;
use crate::machine::Token;

/// From this version DescribeGroups reports a missing group as an error.
const DESCRIBE_NOT_FOUND_VERSION: i16 = 6;

/// A group that has only ever committed offsets.
const SIMPLE: Listing<'static> = Listing {
    kind: "classic",
    protocol_type: "",
    state: "Empty",
};

impl GroupCoordinator {
    pub(super) fn group_ids(&self) -> impl Iterator<Item = &Arc<str>> {
        let simple = (self.offsets.group_ids()).filter(|id| !self.groups.contains_key(*id));
        self.groups.keys().chain(simple)
    }

    pub(super) fn has_group(&self, id: &str) -> bool {
        self.groups.contains_key(id) || self.offsets.of_group(id).is_some()
    }

    pub(super) fn list(&self, request: &ListGroupsRequest) -> ListGroupsResponse {
        let has_state = filter(&request.states_filter);
        let has_kind = filter(&request.types_filter);
        let groups = self.group_ids().filter_map(|id| {
            let listing = self.groups.get(id).map_or(SIMPLE, Group::listing);
            (has_state(listing.state) && has_kind(listing.kind)).then(|| {
                ListedGroup::default()
                    .with_group_id(text(id).into())
                    .with_protocol_type(text(listing.protocol_type))
                    .with_group_state(listing.state.into())
                    .with_group_type(listing.kind.into())
            })
        });
        ListGroupsResponse::default().with_groups(groups.collect())
    }

    /// Describes only classic groups. Other kinds have an API of their own.
    pub(super) fn describe(&self, id: &GroupId, version: i16) -> DescribedGroup {
        let described = DescribedGroup::default().with_group_id(id.clone());
        let why = match self.groups.get(id.as_str()) {
            Some(Group::Classic(group)) => return group.describe(described),
            Some(Group::Consumer(_)) => "is not a classic group",
            None if self.has_group(id) => return described.with_group_state(SIMPLE.state.into()),
            None => "not found",
        };
        let dead = described.with_group_state("Dead".into());
        if version < DESCRIBE_NOT_FOUND_VERSION {
            return dead;
        }
        let shown = &id[..id.floor_char_boundary(records::MAX_TEXT_BYTES / 2)];
        dead.with_error_code(ErrorCode::GroupIdNotFound.code())
            .with_error_message(Some(format!("Group {shown} {why}.").into()))
    }

    pub(super) fn delete(
        &mut self,
        token: Token,
        id: &GroupId,
        turn: &mut Turn<'_>,
    ) -> Result<(), ErrorCode> {
        if !self.has_group(id) {
            return Err(ErrorCode::GroupIdNotFound);
        }
        if !self.groups.get(id.as_str()).is_none_or(Group::is_empty) {
            return Err(ErrorCode::NonEmptyGroup);
        }
        self.sweep_group(id, token, turn);
        Ok(())
    }

    /// For an empty group without offsets.
    pub(super) fn remove_group(&mut self, id: &str, turn: &mut Turn<'_>) {
        match self.groups.get_mut(id) {
            Some(group) => group.dissolve(turn),
            None => turn.write_tombstone(|key| records::classic::write_key(id, key)),
        }
        turn.cut(self);
    }

    /// Replays the tombstone of a group. Its offsets stay, as when it changes its kind.
    pub(super) fn forget_group(&mut self, id: &str) {
        self.groups.swap_remove(id);
        self.groups.trim();
        self.offsets.drop_if_empty(id);
    }
}

pub(super) fn deleted(id: &str) -> Reply {
    Reply::Delete(DeletableGroupResult::default().with_group_id(text(id).into()))
}

/// An empty filter lets everything through.
fn filter(names: &[StrBytes]) -> impl Fn(&str) -> bool {
    let names: Set<_> = (names.iter().map(|name| name.trim().to_lowercase())).collect();
    move |name| names.is_empty() || names.contains(&name.to_lowercase())
}
