//! One unbroken time as a partition's leader, for a coordinator that keeps its state in the log.

use std::rc::Rc;

use bytes::Bytes;
use klamm_protocol::batch::{CheckedBatch, Header};
use klamm_storage::{AppendError, Log};

use super::Partition;
use super::role::Role;
use crate::shard::{Shard, Watch, Watcher};

/// While it lasts the log is never cut, so a record below the high watermark is the one that was
/// appended at its offset. It outlasts a new epoch under the same leader.
pub struct Tenure {
    partition: Rc<Partition>,
    pub log: Log,
    pub first_epoch: i32,
}

#[derive(Clone, Copy)]
pub struct Standing {
    pub high_watermark: i64,
    /// Whether enough replicas are in sync for the high watermark to move.
    pub can_commit: bool,
}

impl Tenure {
    pub fn of(partition: &Rc<Partition>) -> Option<Self> {
        let Role::Leader(leader) = &*partition.role.borrow() else {
            return None;
        };
        let tenure = Self {
            partition: Rc::clone(partition),
            log: partition.log.clone()?,
            first_epoch: leader.first_epoch,
        };
        tenure.standing().map(|_| tenure)
    }

    /// `None` if the tenure is over.
    pub fn standing(&self) -> Option<Standing> {
        self.partition.sound_log()?;
        match &*self.partition.role.borrow() {
            Role::Leader(leader)
                if leader.first_epoch == self.first_epoch && !leader.is_abandoned =>
            {
                Some(Standing {
                    high_watermark: self.partition.high_watermark.get(),
                    can_commit: !leader.isr.is_under_minimum(),
                })
            }
            _ => None,
        }
    }

    /// Tells `watcher` once, when the high watermark moves or the tenure ends.
    pub fn watch(&self, watcher: Watcher) {
        self.partition.watches.add(Watch { watcher, slot: 0 });
    }

    /// Appends a batch that this node made, and gives the offset after it. The caller has just seen
    /// that the tenure lasts.
    pub fn append(&self, shard: &Shard, bytes: Bytes, now_ms: i64) -> Result<i64, AppendError> {
        let header = Header::parse(&bytes).ok_or(AppendError::Unsound)?;
        let appended = self.log.append(&CheckedBatch { header, bytes }, now_ms)?;
        self.partition.announce_append(shard);
        Ok(appended.end_offset)
    }
}
