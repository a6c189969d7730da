//! Deletions that may be of any size. Each is a walk over groups that pauses for other work.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

use super::delete::Doomed;
use crate::Map;
use crate::allowance::Trim;
use crate::groups::group::Group;
use crate::groups::records::offset::{OffsetKey, OffsetValue};
use crate::groups::{GroupCoordinator, Timer, Turn, admin};
use crate::machine::{Token, World};

/// A walk pauses after about this much. Looking at an offset counts as 1, and a tombstone as the
/// bytes of the offset's record, so a turn writes about 2,000.
const WORK_PER_TURN: usize = 128 * 1024;
/// For the turn of a DeleteGroups command, since a request brings hundreds of those at once.
const WORK_PER_COMMAND: usize = WORK_PER_TURN / 16;
/// What looking at a group, or at one of its topics, counts as.
const LOOKUP_WORK: usize = 64;

/// Why a walk deletes offsets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reason {
    /// A group that this leaves with nothing goes too.
    Expired,
    /// No fetch shows these meanwhile, since they have the id of a topic that is gone.
    TopicDeleted,
    GroupDeleted,
}

#[derive(Default)]
pub(in crate::groups) struct Sweep {
    /// By reason. One that has groups left has a timer.
    walks: [Walk; 3],
    is_expiry_scheduled: bool,
    /// A topic has been deleted since the last walk for that began.
    has_new_orphans: bool,
    /// The groups that are being deleted, each with the command that waits for it.
    deletions: Map<Arc<str>, Token>,
}

#[derive(Default)]
struct Walk {
    groups_left: VecDeque<Arc<str>>,
    /// Of the first group, once begun. They are taken from the last, so that no removal, which
    /// moves the last forward, makes the walk miss one.
    topics_left: Option<usize>,
}

impl Sweep {
    pub fn is_deleting(&self, group_id: &str) -> bool {
        self.deletions.contains_key(group_id)
    }
}

impl GroupCoordinator {
    /// A coordinator that holds nothing has no timer.
    pub(in crate::groups) fn schedule_expiry(&mut self, turn: &mut Turn<'_>) {
        if !self.sweep.is_expiry_scheduled && self.group_ids().next().is_some() {
            self.sweep.is_expiry_scheduled = true;
            let interval_ms = self.settings.offsets_retention_check_interval_ms;
            turn.set_timer(Timer::Sweep(Reason::Expired), turn.after(interval_ms));
        }
    }

    /// Deletes the offsets of topics that are gone, or have come back under another id.
    pub(in crate::groups) fn sweep_orphans(&mut self, turn: &mut Turn<'_>) {
        self.sweep.has_new_orphans = true;
        if !self.is_walking(Reason::TopicDeleted) {
            self.sweep(Reason::TopicDeleted, turn);
        }
    }

    /// Deletes an empty group with its offsets, and then answers `token`.
    pub(in crate::groups) fn sweep_group(&mut self, id: &str, token: Token, turn: &mut Turn<'_>) {
        let (id, reason) = (Arc::<str>::from(id), Reason::GroupDeleted);
        let must_wait = self.is_walking(reason);
        self.sweep.deletions.insert(Arc::clone(&id), token);
        self.sweep.walks[reason as usize].groups_left.push_back(id);
        if !must_wait {
            self.walk(reason, WORK_PER_COMMAND, turn);
        }
    }

    /// Goes on with a walk, or begins one over all groups.
    pub(in crate::groups) fn sweep(&mut self, reason: Reason, turn: &mut Turn<'_>) {
        if !self.is_walking(reason) {
            self.sweep.walks[reason as usize].groups_left = match reason {
                Reason::Expired => self.group_ids().cloned().collect(),
                Reason::TopicDeleted => {
                    self.sweep.has_new_orphans = false;
                    self.offsets.group_ids().cloned().collect()
                }
                Reason::GroupDeleted => return,
            };
        }
        self.walk(reason, WORK_PER_TURN, turn);
    }

    fn is_walking(&self, reason: Reason) -> bool {
        !self.sweep.walks[reason as usize].groups_left.is_empty()
    }

    fn walk(&mut self, reason: Reason, mut work_left: usize, turn: &mut Turn<'_>) {
        let mut walk = mem::take(&mut self.sweep.walks[reason as usize]);
        while let Some(id) = walk.groups_left.front().cloned() {
            if work_left == 0 {
                self.sweep.walks[reason as usize] = walk;
                return turn.set_timer(Timer::Sweep(reason), turn.after(1));
            }
            let topics_left = walk.topics_left.get_or_insert(usize::MAX);
            let doomed = self.find_doomed(&id, reason, topics_left, &mut work_left, turn.world);
            self.write_offset_tombstones(&id, doomed, turn);
            if walk.topics_left.take_if(|left| *left == 0).is_some() {
                walk.groups_left.pop_front();
                self.finish_group(&id, reason, turn);
            }
        }
        match reason {
            Reason::Expired => {
                self.sweep.is_expiry_scheduled = false;
                self.schedule_expiry(turn);
            }
            Reason::TopicDeleted if self.sweep.has_new_orphans => {
                turn.set_timer(Timer::Sweep(reason), turn.after(1));
            }
            Reason::TopicDeleted | Reason::GroupDeleted => {}
        }
    }

    /// Looks through the group's topics until they or the work run out.
    fn find_doomed(
        &self,
        id: &str,
        reason: Reason,
        topics_left: &mut usize,
        work_left: &mut usize,
        world: &World<'_>,
    ) -> Doomed {
        let group = self.groups.get(id).filter(|_| reason == Reason::Expired);
        let age_from = group.map_or(Some(i64::MIN), Group::offsets_age_from);
        let mut doomed = Doomed::new();
        let mut work = 0;
        if let Some((topics, age_from)) = self.offsets.of_group(id).zip(age_from) {
            let subscription = group.and_then(Group::subscription);
            let has_expired = |value: &OffsetValue<'_>| {
                let since = value.commit_timestamp.max(age_from);
                let usual = since.saturating_add(self.settings.offsets_retention_ms);
                world.wall_clock_ms >= value.expire_timestamp.unwrap_or(usual)
            };
            *topics_left = topics.len().min(*topics_left);
            for (topic, partitions) in topics[..*topics_left].iter().rev() {
                let present_id = world.catalog.topic(topic).map(|it| it.id);
                let is_subscribed = subscription.as_ref().is_some_and(|has| has(topic));
                let found = (partitions.iter()).filter(|(_, value)| match reason {
                    Reason::Expired => !is_subscribed && has_expired(value),
                    Reason::TopicDeleted => Some(value.topic_id) != present_id,
                    Reason::GroupDeleted => true,
                });
                let tombstone_work = OffsetKey::record_bytes(id, topic);
                let room = (*work_left - work).div_ceil(tombstone_work);
                let earlier_count = doomed.len();
                doomed.extend(found.take(room).map(|(it, _)| (Arc::clone(topic), it)));
                let count = doomed.len() - earlier_count;
                *topics_left -= usize::from(count < room);
                work += LOOKUP_WORK + partitions.len() + count * tombstone_work;
                if work >= *work_left {
                    break;
                }
            }
        } else {
            *topics_left = 0;
        }
        // What a group subscribes to is read from all of its members.
        work += LOOKUP_WORK + id.len() + group.map_or(0, Group::size_bytes);
        *work_left = work_left.saturating_sub(work);
        doomed
    }

    fn finish_group(&mut self, id: &str, reason: Reason, turn: &mut Turn<'_>) {
        let goes = match reason {
            Reason::Expired => {
                self.offsets.of_group(id).is_none_or(|it| it.is_empty())
                    && self.groups.get(id).is_none_or(Group::is_abandoned)
            }
            Reason::TopicDeleted => false,
            Reason::GroupDeleted => {
                let token = self.sweep.deletions.swap_remove(id);
                self.sweep.deletions.trim();
                turn.reply(token.expect("it was asked for"), admin::deleted(id));
                true
            }
        };
        if goes && self.has_group(id) {
            self.remove_group(id, turn);
        }
    }
}
