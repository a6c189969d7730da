//! How often a member of the consumer protocol is asked to call, and what it may have missed.
//!
//! Members learn of a change only by asking, so they are hurried while their group changes.
//! librdkafka takes the interval as its timeout, and after one goes on as if it had missed nothing.
//! So a lost reply must cost a member neither its assignment nor its place.

use super::ConsumerGroup;
use super::member::{Member, Progress, Stage};
use super::reconcile::Claim;

/// A group so large that it would send more is hurried less.
const MAX_HURRIED_HEARTBEATS_PER_SECOND: usize = 2_500;

/// Not in the log, since a member sends every field to a new coordinator.
#[derive(Debug, Default)]
pub struct Contact {
    /// In its last heartbeat that was accepted.
    sent_epoch: i32,
    /// It has yet to claim just the partitions that are assigned to it.
    pub is_behind: bool,
}

impl Contact {
    /// Whether a heartbeat is at the member's epoch, or at the one that it knew before lost replies.
    pub fn accepts(&self, progress: &Progress, epoch: i32, claim: Claim<'_>) -> bool {
        let has_heard_nothing = || {
            epoch == self.sent_epoch
                && claim.is_within(&[&progress.assigned, &progress.revoking]) != Some(false)
        };
        let is_one_step_behind = || {
            epoch == progress.previous_epoch && claim.is_within(&[&progress.assigned]) == Some(true)
        };
        epoch == progress.epoch
            || epoch < progress.epoch && (has_heard_nothing() || is_one_step_behind())
    }
}

impl Member {
    /// After a heartbeat has taken it as far as it can go.
    pub(super) fn note_heartbeat(
        &mut self,
        epoch: i32,
        claim: Claim<'_>,
        has_new_assignment: bool,
    ) {
        self.contact = Contact {
            sent_epoch: epoch,
            is_behind: match claim.is_exactly(&self.progress.assigned) {
                Some(is_level) => !is_level,
                None => self.contact.is_behind || has_new_assignment,
            },
        };
    }
}

impl ConsumerGroup {
    /// Whether the member can expect more than it has, as soon as the group has done its part.
    pub(super) fn keeps_waiting(&self, member: &Member) -> bool {
        member.progress.stage == Stage::Waiting
            || self.roster.epochs.is_target_stale()
            || self.lacks_topics_of(&member.profile)
    }

    pub(super) fn hurried_interval_ms(&self, least_ms: i32) -> i32 {
        let spread_ms = self.roster.members.len() * 1_000 / MAX_HURRIED_HEARTBEATS_PER_SECOND;
        least_ms.max(spread_ms.try_into().unwrap_or(i32::MAX))
    }
}
