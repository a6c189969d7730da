//! Cuts or empties a follower's log, as its leader asks. The replica has no role meanwhile.

use std::rc::Rc;

use klamm_storage::{Log, Origin, StorageError};

use super::Partition;
use super::role::Role;
use crate::shard::Shard;

pub enum Cut {
    At(i64),
    /// Empties the log. It then asks for `wanted_offset`.
    All {
        origin: Origin,
        wanted_offset: i64,
    },
}

impl Partition {
    pub(super) fn cut(self: &Rc<Self>, shard: &Rc<Shard>, log: &Log, cut: Cut) {
        let epoch = self.with_follower(|it| it.epoch);
        self.change_role(shard, Role::Cutting);
        let (partition, shard, log) = (Rc::clone(self), Rc::clone(shard), log.clone());
        shard.core.clone().spawn(async move {
            let wanted_offset = match cut {
                Cut::All { wanted_offset, .. } => Some(wanted_offset),
                Cut::At(_) => None,
            };
            let result = partition.cut_log(&log, cut).await;
            partition.role.replace(Role::Idle);
            let assignment = partition.assignment.borrow().clone();
            if let Some(same) = assignment.filter(|it| Some(it.leader_epoch) == epoch) {
                partition.open(&shard, &log, same.leader, same.leader_epoch);
                match (result, wanted_offset) {
                    (Err(_), _) => partition.rest(&shard, &log),
                    (Ok(()), Some(wanted_offset)) => {
                        partition.with_follower(|it| it.wanted_offset = wanted_offset);
                    }
                    (Ok(()), None) => {}
                }
            }
            partition.assume_role(&shard);
            partition.ask_leader(&shard);
            shard.replication.wake_links();
        });
    }

    async fn cut_log(&self, log: &Log, cut: Cut) -> Result<(), StorageError> {
        let _turn = self.maintenance.take().await;
        let (name, end_offset) = (self.name(), log.end_offset());
        let result = match cut {
            Cut::At(offset) if offset < self.high_watermark.get() => {
                tracing::warn!(
                    "cutting {name} from offset {end_offset} to {offset}, below its high watermark, after an unclean election"
                );
                log.truncate_to(offset).await
            }
            Cut::At(offset) => {
                tracing::info!(
                    "cutting {name} from offset {end_offset} to {offset}, as its leader has it"
                );
                log.truncate_to(offset).await
            }
            Cut::All { origin, .. } => {
                let start_offset = origin.start_offset;
                tracing::info!(
                    "copying {name} afresh from offset {start_offset}; it ended at {end_offset}"
                );
                let result = log.reset(origin).await;
                if result.is_ok() {
                    self.is_failure_reported.set(false);
                }
                result
            }
        };
        let high_watermark = self.high_watermark.get().min(log.end_offset());
        self.high_watermark
            .set(high_watermark.max(log.start_offset()));
        result
    }
}
