//! The kinds of group, and what offsets and administration need to know of each.

use kafka_protocol::messages::OffsetCommitRequest;
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use klamm_protocol::ErrorCode;

use super::Turn;
use super::classic::ClassicGroup;
use super::consumer::ConsumerGroup;
use super::offsets::Commit;

pub(super) enum Group {
    Classic(Box<ClassicGroup>),
    Consumer(Box<ConsumerGroup>),
}

/// How ListGroups shows a group.
#[derive(Clone, Copy)]
pub(super) struct Listing<'a> {
    pub kind: &'static str,
    pub protocol_type: &'a str,
    pub state: &'static str,
}

/// Says of a topic whether the members may be reading it.
pub(super) type Subscription<'a> = Box<dyn Fn(&str) -> bool + 'a>;

impl Group {
    pub fn listing(&self) -> Listing<'_> {
        match self {
            Self::Classic(group) => group.listing(),
            Self::Consumer(group) => group.listing(),
        }
    }

    /// What it takes of the allowance, without its offsets.
    pub fn size_bytes(&self) -> usize {
        match self {
            Self::Classic(group) => group.size_bytes(),
            Self::Consumer(group) => group.size_bytes(),
        }
    }

    /// Whether it may be deleted.
    pub fn is_empty(&self) -> bool {
        match self {
            Self::Classic(group) => group.is_empty(),
            Self::Consumer(group) => group.is_empty(),
        }
    }

    /// Whether it is empty and nobody is on the way in, so that it expires with its last offset.
    pub fn is_abandoned(&self) -> bool {
        match self {
            Self::Classic(group) => group.is_abandoned(),
            Self::Consumer(group) => group.is_empty(),
        }
    }

    /// Whether the sender may make these commits, which are the request's valid ones.
    pub fn admit_commit(
        &self,
        request: &OffsetCommitRequest,
        version: i16,
        commits: &[Commit<'_>],
        turn: &mut Turn<'_>,
    ) -> Result<(), ErrorCode> {
        match self {
            Self::Classic(group) => group.admit_commit(request, turn),
            Self::Consumer(group) => group.admit_commit(request, version, commits),
        }
    }

    pub fn admit_fetch(&self, request: &OffsetFetchRequestGroup) -> Result<(), ErrorCode> {
        match self {
            Self::Classic(_) => Ok(()),
            Self::Consumer(group) => group.admit_fetch(request),
        }
    }

    /// None if the members' subscriptions are in a protocol that only they understand.
    pub fn subscription(&self) -> Option<Subscription<'_>> {
        match self {
            Self::Classic(group) => group.subscription(),
            Self::Consumer(group) => Some(group.subscription()),
        }
    }

    /// The offsets of topics outside the subscription age from this time or from their commit,
    /// whichever is later. None while no offset may expire.
    pub fn offsets_age_from(&self) -> Option<i64> {
        match self {
            Self::Classic(group) => group.offsets_age_from(),
            Self::Consumer(group) => group.offsets_age_from(),
        }
    }

    /// Cancels its timers and writes its tombstones.
    pub fn dissolve(&mut self, turn: &mut Turn<'_>) {
        match self {
            Self::Classic(group) => group.dissolve(turn),
            Self::Consumer(group) => group.dissolve(turn),
        }
    }
}
