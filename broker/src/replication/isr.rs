//! A leader's view of its followers under one leader epoch: how far the high watermark may go, and
//! who belongs in the ISR. No I/O, and no clock of its own.
//!
//! The watermark counts the *maximal* ISR: the committed one, and every follower that has been
//! chosen to join. A choice stands until the partition epoch moves, since only that proves that no
//! command which names the follower can still commit.

use std::time::Duration;

use klamm_controller::Partition;
use klamm_runtime::Instant;
use smallvec::SmallVec;

/// How long the watermark waits for an outsider that is less than this far behind, or has been sent
/// all that is committed. Under steady load it could otherwise never be level.
const JOINING_GRACE: Duration = Duration::from_secs(1);
const UNKNOWN: i64 = -1;

/// The leader's own log.
#[derive(Clone, Copy, Debug)]
pub struct Extent {
    pub start_offset: i64,
    pub high_watermark: i64,
    pub end_offset: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Seat {
    Member,
    Joining,
    Nearing { until: Instant },
    Outside,
}

#[derive(Debug)]
struct Follower {
    id: i32,
    seat: Seat,
    is_in_elr: bool,
    /// `Some` while it has a stream.
    broker_epoch: Option<u64>,
    start_offset: i64,
    fetched_offset: i64,
    durable_offset: i64,
    has_new_progress: bool,
    /// The leader's end at some time, which the follower has the lag limit to reach.
    goal: (i64, Instant),
    is_lagging: bool,
}

#[derive(Debug)]
pub struct Isr {
    partition_epoch: i32,
    is_under_minimum: bool,
    /// The leader's end when it took over. All that earlier leaders committed lies below.
    epoch_start_offset: i64,
    followers: SmallVec<[Follower; 2]>,
}

impl Follower {
    fn is_counted(&self) -> bool {
        matches!(self.seat, Seat::Member | Seat::Joining)
    }

    fn is_eligible(&self, is_active: impl Fn(i32, u64) -> bool) -> bool {
        self.broker_epoch.is_some_and(|it| is_active(self.id, it))
    }
}

impl Isr {
    pub fn new(partition: &Partition, end_offset: i64, now: Instant) -> Self {
        let others = partition
            .replicas
            .iter()
            .filter(|&&id| id != partition.leader);
        let followers = others.map(|&id| Follower {
            id,
            seat: Seat::Outside,
            is_in_elr: false,
            broker_epoch: None,
            start_offset: UNKNOWN,
            fetched_offset: UNKNOWN,
            durable_offset: UNKNOWN,
            has_new_progress: false,
            goal: (end_offset, now),
            is_lagging: false,
        });
        let mut isr = Self {
            partition_epoch: partition.partition_epoch,
            is_under_minimum: false,
            epoch_start_offset: end_offset,
            followers: followers.collect(),
        };
        isr.update(partition);
        isr
    }

    /// Takes in what the controller has committed under the same leader epoch.
    pub fn update(&mut self, partition: &Partition) {
        let has_moved = partition.partition_epoch != self.partition_epoch;
        self.partition_epoch = partition.partition_epoch;
        self.is_under_minimum = partition.isr.len() < partition.min_isr;
        for follower in &mut self.followers {
            follower.is_in_elr = partition.elr.contains(&follower.id);
            if partition.isr.contains(&follower.id) {
                follower.seat = Seat::Member;
            } else if has_moved && follower.is_counted() {
                follower.seat = Seat::Outside;
            }
        }
    }

    pub fn partition_epoch(&self) -> i32 {
        self.partition_epoch
    }

    pub fn epoch_start_offset(&self) -> i64 {
        self.epoch_start_offset
    }

    pub fn is_under_minimum(&self) -> bool {
        self.is_under_minimum
    }

    pub fn has_followers(&self) -> bool {
        !self.followers.is_empty()
    }

    /// The follower's place, by which the other methods know it.
    pub fn place_of(&self, id: i32) -> Option<usize> {
        self.followers.iter().position(|it| it.id == id)
    }

    /// Whether the controller might elect it.
    pub fn is_trusted(&self, place: usize) -> bool {
        self.followers[place].is_counted() || self.followers[place].is_in_elr
    }

    /// A follower whose log agrees with the leader's has opened a stream.
    pub fn attach(
        &mut self,
        place: usize,
        broker_epoch: u64,
        held: std::ops::Range<i64>,
        extent: Extent,
    ) {
        let follower = &mut self.followers[place];
        follower.broker_epoch = Some(broker_epoch);
        follower.start_offset = held.start;
        (follower.fetched_offset, follower.durable_offset) = (held.end, held.end);
        follower.has_new_progress = true;
        // It has lost records without knowing, and must not be elected.
        if follower.is_counted() && held.end < extent.high_watermark {
            follower.goal.0 = extent.end_offset;
            follower.is_lagging = true;
        }
    }

    pub fn detach(&mut self, place: usize) {
        self.followers[place].broker_epoch = None;
    }

    pub fn note_fetched(&mut self, place: usize, offset: i64) {
        self.followers[place].fetched_offset = offset;
    }

    /// No follower can have synced more than it was sent.
    pub fn note_durable(&mut self, place: usize, offset: i64) {
        let follower = &mut self.followers[place];
        follower.durable_offset = offset.min(follower.fetched_offset);
        follower.has_new_progress = true;
    }

    pub fn note_start(&mut self, place: usize, offset: i64) {
        self.followers[place].start_offset = offset;
    }

    /// How far the high watermark may go. `None` while it is frozen.
    pub fn commit_limit(&self, own_durable_offset: i64) -> Option<i64> {
        let awaited = self.followers.iter().filter(|it| it.seat != Seat::Outside);
        let limit = awaited.fold(own_durable_offset, |limit, it| limit.min(it.durable_offset));
        (!self.is_under_minimum).then_some(limit)
    }

    /// How far every follower has synced, in the ISR or not. Nothing is known of one that has had no
    /// stream in this epoch.
    pub fn replicated_offset(&self, high_watermark: i64) -> i64 {
        let offsets = self.followers.iter().map(|it| it.durable_offset.max(0));
        offsets.fold(high_watermark, i64::min)
    }

    /// Whether [`Self::review`] has anything to say of this follower's progress.
    pub fn is_in_question(&self, place: usize) -> bool {
        self.followers[place].seat != Seat::Member || self.followers[place].is_lagging
    }

    /// Finds who lags and who may join. `is_active` says whether a broker is unfenced and staying,
    /// under that broker epoch. Gives the members that have just begun to lag.
    pub fn review(
        &mut self,
        extent: Extent,
        now: Instant,
        max_lag: Duration,
        is_active: impl Fn(i32, u64) -> bool,
    ) -> SmallVec<[i32; 2]> {
        let mut fallen_behind = SmallVec::new();
        for place in 0..self.followers.len() {
            let is_level = self.is_level(&self.followers[place], extent);
            let follower = &mut self.followers[place];
            let has_new_progress = std::mem::take(&mut follower.has_new_progress);
            let mut is_near = follower.fetched_offset >= extent.high_watermark;
            // One that was put out for lagging has to reach the goal that it missed.
            if follower.durable_offset >= follower.goal.0 {
                is_near |= now - follower.goal.1 <= JOINING_GRACE;
                follower.goal = (extent.end_offset, now);
                follower.is_lagging = false;
            } else if !follower.is_lagging && now - follower.goal.1 > max_lag {
                follower.is_lagging = true;
                fallen_behind.extend((follower.seat == Seat::Member).then_some(follower.id));
            }
            if follower.is_counted() {
                continue;
            }
            follower.seat = match follower.seat {
                _ if follower.is_lagging || !follower.is_eligible(&is_active) => Seat::Outside,
                _ if is_level => Seat::Joining,
                _ if has_new_progress && is_near => Seat::Nearing {
                    until: now + JOINING_GRACE,
                },
                Seat::Nearing { until } if now < until => follower.seat,
                _ => Seat::Outside,
            };
        }
        fallen_behind
    }

    /// Whether it has every committed record, and none that was deleted.
    fn is_level(&self, follower: &Follower, extent: Extent) -> bool {
        follower.durable_offset >= extent.high_watermark.max(self.epoch_start_offset)
            && follower.start_offset >= extent.start_offset
    }

    pub fn wants_change(&self) -> bool {
        let is_misplaced =
            |it: &Follower| it.seat == Seat::Joining || (it.seat == Seat::Member && it.is_lagging);
        self.followers.iter().any(is_misplaced)
    }

    /// The followers that the ISR should have, each newcomer with its broker epoch. These may be
    /// the present ones: committing that frees the watermark from one that can no longer join.
    pub fn proposal(
        &self,
        extent: Extent,
        is_active: impl Fn(i32, u64) -> bool,
    ) -> impl Iterator<Item = (i32, Option<u64>)> {
        let keeping_up = self.followers.iter().filter(|it| !it.is_lagging);
        keeping_up.filter_map(move |it| match it.seat {
            Seat::Member => Some((it.id, None)),
            Seat::Joining if it.is_eligible(&is_active) && self.is_level(it, extent) => {
                Some((it.id, it.broker_epoch))
            }
            _ => None,
        })
    }

    /// Whether time alone can change nothing.
    pub fn is_settled(&self, end_offset: i64) -> bool {
        self.followers.iter().all(|it| match it.seat {
            Seat::Member => {
                it.broker_epoch.is_some() && it.durable_offset >= end_offset && !it.is_lagging
            }
            Seat::Outside => it.broker_epoch.is_none(),
            _ => false,
        })
    }

    /// Whether the ISR has followers, and none of them has a stream.
    pub fn is_deserted(&self) -> bool {
        let mut members = self
            .followers
            .iter()
            .filter(|it| it.seat == Seat::Member)
            .peekable();
        members.peek().is_some() && members.all(|it| it.broker_epoch.is_none())
    }

    /// The lowest start of the followers that could be elected or have a stream.
    pub fn lowest_start_offset(&self) -> Option<i64> {
        let live = self
            .followers
            .iter()
            .filter(|it| it.is_counted() || it.is_in_elr || it.broker_epoch.is_some());
        live.map(|it| it.start_offset).min()
    }

    /// Of the followers that `is_near` a consumer, the member that is furthest and holds `offset`.
    pub fn best_reader(&self, offset: i64, is_near: impl Fn(i32) -> bool) -> Option<i32> {
        let able = self.followers.iter().filter(|it| {
            it.seat == Seat::Member
                && it.broker_epoch.is_some()
                && (it.start_offset..=it.durable_offset).contains(&offset)
                && is_near(it.id)
        });
        able.max_by_key(|it| it.durable_offset).map(|it| it.id)
    }
}
