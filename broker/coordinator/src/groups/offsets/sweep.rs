//! Expiry of offsets, and of the groups that they leave with nothing.

use std::sync::Arc;

use super::Partitions;
use super::delete::Doomed;
use crate::groups::group::Group;
use crate::groups::records::offset::OffsetValue;
use crate::groups::{GroupCoordinator, Timer, Turn};

/// A sweep pauses for other work once it has looked at about this many offsets, or deleted this
/// many of one group's.
const OFFSETS_PER_TURN: usize = 4_096;
/// How many offsets could be looked at for the cost of a group.
const GROUP_WEIGHT: usize = 16;

#[derive(Default)]
pub(in crate::groups) struct Sweep {
    is_scheduled: bool,
    groups_left: Vec<Arc<str>>,
}

impl GroupCoordinator {
    /// A coordinator that holds nothing has no timer.
    pub(in crate::groups) fn schedule_sweep(&mut self, turn: &mut Turn<'_>) {
        if !self.sweep.is_scheduled && self.group_ids().next().is_some() {
            self.sweep.is_scheduled = true;
            let interval_ms = self.settings.offsets_retention_check_interval_ms;
            turn.set_timer(Timer::Sweep, turn.after(interval_ms));
        }
    }

    pub(in crate::groups) fn sweep(&mut self, turn: &mut Turn<'_>) {
        if self.sweep.groups_left.is_empty() {
            self.sweep.groups_left = self.group_ids().cloned().collect();
        }
        let mut work = 0;
        while let Some(id) = self.sweep.groups_left.pop() {
            let topics = self.offsets.of_group(&id).into_iter().flatten();
            work += GROUP_WEIGHT + topics.map(|(_, it)| Partitions::len(it)).sum::<usize>();
            let expired = self.expired_offsets(&id, turn.world.wall_clock_ms);
            if expired.len() == OFFSETS_PER_TURN {
                self.sweep.groups_left.push(Arc::clone(&id));
            }
            self.write_offset_tombstones(&id, expired, turn);
            if self.has_group(&id)
                && self.offsets.of_group(&id).is_none_or(|it| it.is_empty())
                && self.groups.get(&id).is_none_or(Group::is_abandoned)
            {
                self.remove_group(&id, turn);
            }
            if work >= OFFSETS_PER_TURN && !self.sweep.groups_left.is_empty() {
                return turn.set_timer(Timer::Sweep, turn.after(1));
            }
        }
        self.sweep = Sweep::default();
        self.schedule_sweep(turn);
    }

    fn expired_offsets(&self, id: &str, now: i64) -> Doomed {
        let group = self.groups.get(id);
        let Some(age_from) = group.map_or(Some(i64::MIN), Group::offsets_age_from) else {
            return Doomed::new();
        };
        let subscription = group.and_then(Group::subscription);
        let retention_ms = self.settings.offsets_retention_ms;
        let has_expired = move |value: &OffsetValue<'_>| {
            let since = value.commit_timestamp.max(age_from);
            now >= (value.expire_timestamp).unwrap_or(since.saturating_add(retention_ms))
        };
        let expired = self.offsets_where(id, |topic| {
            let is_subscribed = subscription.as_ref().is_some_and(|has| has(topic));
            (!is_subscribed).then_some(has_expired)
        });
        expired.take(OFFSETS_PER_TURN).collect()
    }
}
