//! Starts the shards' cores, and follows them to their end.

use std::sync::Arc;

use futures_util::future::{join_all, select_all};
use klamm_coordinator::Allowance;
use klamm_runtime::{CoreOptions, Host, oneshot, queue};
use klamm_settings::BrokerSettings;
use klamm_storage::{LogDirectory, StorageError};

use super::{NodeError, Resources};
use crate::connection::Arrival;
use crate::control::ShardLink;
use crate::shard::{self, Plan, Reports, Wiring};

/// With this many connections on their way to a shard, accepting waits for it.
const ARRIVALS_PER_SHARD: usize = 64;

/// The node's ends of each shard's [`Reports`].
#[derive(Default)]
pub struct Shards {
    drained: Vec<oneshot::Receiver<()>>,
    stopped: Vec<oneshot::Receiver<Result<(), StorageError>>>,
}

impl Shards {
    /// Gives each shard's queue of new connections. A shard drains when that is dropped.
    pub fn start(
        &mut self,
        host: &Host,
        settings: &Arc<BrokerSettings>,
        resources: &Resources,
        directories: &[LogDirectory],
        links: Vec<ShardLink>,
    ) -> Result<Vec<queue::Inlet<Arrival>>, NodeError> {
        let count = links.len();
        let allowance = Allowance::new(resources.coordinator_bytes);
        let mut inlets = Vec::new();
        for (index, (link, wiring)) in links.into_iter().zip(Wiring::for_shards(count)).enumerate()
        {
            let (inlet, arrivals) = queue::channel(ARRIVALS_PER_SHARD);
            inlets.push(inlet);
            let plan = Plan {
                index,
                count,
                settings: Arc::clone(settings),
                directories: directories.to_vec(),
                budget_bytes: resources.request_bytes,
                allowance: allowance.clone(),
                logs_per_step: resources.logs_per_step,
                held_at_stop_bytes: Arc::clone(&resources.held_at_stop_bytes),
                wiring,
                link,
                arrivals,
            };
            let reports = Reports {
                drained: expect_report(&mut self.drained),
                stopped: expect_report(&mut self.stopped),
            };
            let options = CoreOptions {
                name: format!("klamm-shard-{index}"),
                cpu: resources.shard_cpus[index],
            };
            host.start_core(options, |core| shard::run(core, plan, reports))
                .map_err(|error| NodeError::StartShard { index, error })?;
        }
        Ok(inlets)
    }

    pub async fn any_ended(&mut self) -> Result<(), NodeError> {
        let (report, index, _) = select_all(&mut self.stopped).await;
        drop(self.stopped.remove(index));
        ending(report)
    }

    pub async fn drained(&mut self) {
        join_all(self.drained.drain(..)).await;
    }

    pub async fn stopped(self) -> Result<(), NodeError> {
        let reports = join_all(self.stopped).await;
        reports.into_iter().try_for_each(ending)
    }
}

fn expect_report<T>(receivers: &mut Vec<oneshot::Receiver<T>>) -> oneshot::Sender<T> {
    let (sender, receiver) = oneshot::channel();
    receivers.push(receiver);
    sender
}

fn ending(report: Option<Result<(), StorageError>>) -> Result<(), NodeError> {
    Ok(report.ok_or(NodeError::ShardLost)??)
}
