//! Decides from leader epochs alone how much of a follower's log can stay. No I/O.
//!
//! One epoch has one leader, which never rewrites its log. So two logs that have a batch of the
//! same epoch at the same offset agree up to there.

use klamm_controller::LogEnd;

use super::wire::Standing;

/// What is asked of a log, the leader's or the follower's.
pub trait History {
    fn start_offset(&self) -> i64;
    fn end_offset(&self) -> i64;
    /// Compaction may have dropped the tombstones below this.
    fn purged_offset(&self) -> i64;
    /// The nearest epoch at or below `epoch`, and the offset at which it ends.
    fn end_of_epoch(&self, epoch: i32) -> Option<(i32, i64)>;
}

impl History for klamm_storage::Log {
    fn start_offset(&self) -> i64 {
        self.start_offset()
    }

    fn end_offset(&self) -> i64 {
        self.end_offset()
    }

    fn purged_offset(&self) -> i64 {
        self.purged_offset()
    }

    fn end_of_epoch(&self, epoch: i32) -> Option<(i32, i64)> {
        self.end_of_epoch(epoch)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Agrees,
    Diverged { epoch: i32, end_offset: i64 },
    StartOver,
}

/// The leader's answer to a follower. `is_trusted` says that the follower could be elected, and so
/// has every committed record: it must not be emptied for want of an epoch to compare.
pub fn judge(leader: &impl History, follower: Standing, is_trusted: bool) -> Verdict {
    let (start, wanted) = (leader.start_offset(), follower.wanted_offset);
    if follower.is_damaged || wanted < start || wanted < follower.end_offset {
        return Verdict::StartOver;
    }
    // It may hold a value whose tombstone it would never be sent. Only a copy that began from an empty
    // log, under the same purged offset, is known to hold none.
    let purged = [leader.purged_offset(), follower.purged_offset];
    if purged[0] != purged[1] && purged.iter().any(|&offset| wanted < offset) {
        return Verdict::StartOver;
    }
    let Some(last_epoch) = follower.last_epoch else {
        let fits = wanted == start || (is_trusted && wanted <= leader.end_offset());
        return if fits {
            Verdict::Agrees
        } else {
            Verdict::StartOver
        };
    };
    match leader.end_of_epoch(last_epoch) {
        Some((epoch, end_offset)) if epoch < last_epoch || end_offset < wanted => {
            Verdict::Diverged { epoch, end_offset }
        }
        // The leader has forgotten the epochs below its start, so it cannot vouch for those records.
        Some(_) if is_trusted || wanted > start => Verdict::Agrees,
        _ => Verdict::StartOver,
    }
}

/// Where a follower cuts its log after [`Verdict::Diverged`]. It then asks again, since the leader
/// may never have had the epoch that is left at its end either.
pub fn cut_offset(follower: &impl History, epoch: i32, end_offset: i64) -> i64 {
    let own = follower.end_of_epoch(epoch);
    own.map_or(end_offset, |(_, own_end)| own_end.min(end_offset))
}

/// What a log that ends at `own` counts for in an election, given the last leader's end.
///
/// A later epoch does not always mean more committed records. A leader may have committed what it
/// took over and written nothing, while its predecessor keeps other records at those offsets.
pub fn electable_end(log: &impl History, own: LogEnd, last_leaders: Option<LogEnd>) -> LogEnd {
    let agreed = last_leaders.and_then(|theirs| {
        let (last_epoch, offset) = log.end_of_epoch(theirs.last_epoch)?;
        (offset < theirs.offset).then_some(LogEnd { last_epoch, offset })
    });
    agreed.map_or(own, |agreed| agreed.min(own))
}
