//! What a shard's partitions want of the controller: ISR changes, and reports on their logs.
//!
//! One round is in flight at a time, and takes all that came up during the one before. A partition
//! says what it wants when the round is made, and learns the outcome from the image alone.

use std::rc::Rc;
use std::time::Duration;

use klamm_controller::{Command, Condition};

use crate::shard::Shard;

const PARTITIONS_PER_COMMAND: usize = 5_000;
const AGAIN_AFTER: Duration = Duration::from_millis(100);

pub async fn run(shard: Rc<Shard>) {
    loop {
        shard.replication.petitioners.wait().await;
        let partitions = shard.replication.petitioners.take(PARTITIONS_PER_COMMAND);
        let (broker, broker_epoch) = (shard.settings.node_id, shard.controller.broker_epoch());

        let (reporters, reports): (Vec<_>, Vec<_>) = (partitions.iter())
            .filter_map(|partition| Some((partition, partition.report(&shard)?)))
            .unzip();
        let changes = Vec::from_iter(partitions.iter().filter_map(|it| it.isr_change(&shard)));
        if !reports.is_empty() {
            let command = Command::ReportReplicas {
                broker,
                broker_epoch,
                reports: reports.clone(),
            };
            if shard.controller.call(command).await.is_ok() {
                for (partition, report) in reporters.into_iter().zip(reports) {
                    if report.condition == Condition::Damaged {
                        partition.failure_was_reported(&shard);
                    }
                }
            }
        }
        if !changes.is_empty() {
            let command = Command::AlterIsr {
                broker,
                broker_epoch,
                changes,
            };
            if let Err(refusal) = shard.controller.call(command).await {
                tracing::debug!("an ISR change got no answer: {refusal}");
            }
        }

        let mut is_unsatisfied = false;
        for partition in &partitions {
            is_unsatisfied |= partition.petition_if_needed(&shard);
        }
        if is_unsatisfied {
            shard.core.sleep(AGAIN_AFTER).await;
        }
    }
}
