//! A node from start to clean stop. This runs on the control core, and starts the shards' cores.
//!
//! A stop goes from the outside in: no new connections, then each shard drains its own, then the
//! control plane stops, and only then do the shards close their stores.

mod resources;

use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;

use futures_util::future::{Either, join_all, select, select_all};
use klamm_runtime::{Core, CoreOptions, Host, oneshot, queue};
use klamm_settings::BrokerSettings;
use klamm_storage::{LogDirectory, StorageError};

pub use self::resources::Resources;
use crate::acceptor::{Acceptor, Listeners};
use crate::connection::Arrival;
pub use crate::control::ControlError;
use crate::control::{Control, ShardLink};
use crate::shard::{self, Plan, Reports, Wiring};

/// With this many connections on their way to a shard, accepting waits for it.
const ARRIVALS_PER_SHARD: usize = 64;

#[derive(Debug, thiserror::Error)]
pub enum NodeError {
    #[error("cannot listen on {address} for the listener {name}: {error}")]
    Listen {
        name: String,
        address: String,
        error: io::Error,
    },
    #[error("cannot start shard {index}: {error}")]
    StartShard { index: usize, error: io::Error },
    #[error("a shard's thread ended unexpectedly")]
    ShardLost,
    #[error(transparent)]
    Storage(#[from] StorageError),
    #[error(transparent)]
    Control(#[from] ControlError),
}

/// Runs a node until `stop` resolves or it cannot go on. `core` becomes its control core.
///
/// `ready` is given each listener's bound address once clients are served. After `Ok`, every
/// record is in its segment and no journal is left to replay.
pub async fn run(
    host: Host,
    core: Core,
    settings: Arc<BrokerSettings>,
    resources: Resources,
    ready: impl FnOnce(&[SocketAddr]),
    stop: impl Future<Output = ()>,
) -> Result<(), NodeError> {
    let count = resources.shard_cpus.len();
    let mut directories = Vec::new();
    for path in &settings.log_dirs {
        directories.push(LogDirectory::open(&core, path, count, resources.store.clone()).await?);
    }
    let listeners = Listeners::bind(&core, &settings).await?;
    let addresses = listeners.addresses();
    let ports: Vec<u16> = addresses.iter().map(SocketAddr::port).collect();
    let opening = Control::open(
        core.clone(),
        Arc::clone(&settings),
        &directories,
        &ports,
        count,
    );
    let (control, links) = opening.await?;

    let mut shards = Shards::default();
    let serve = async {
        let inlets = shards.start(&host, &settings, &resources, &directories, links)?;
        if !shards.all_ready().await {
            return Ok(());
        }
        let texts: Vec<_> = addresses.iter().map(SocketAddr::to_string).collect();
        tracing::info!("node {} ready on {}", settings.node_id, texts.join(", "));
        ready(&addresses);

        let acceptor = Acceptor::new(&core, &settings, resources.max_connections, inlets);
        let (accepting, stop) = (pin!(acceptor.run(&listeners)), pin!(stop));
        let (control_failed, shard_ended) = (pin!(control.failed()), pin!(shards.any_ended()));
        match select(select(stop, accepting), select(control_failed, shard_ended)).await {
            Either::Left(_) => Ok(()),
            Either::Right((Either::Left((error, _)), _)) => Err(error.into()),
            Either::Right((Either::Right((result, _)), _)) => result,
        }
    };
    let served: Result<(), NodeError> = serve.await;
    drop(listeners);
    join_all(shards.drained).await;
    control.stop().await;
    let stopped = join_all(shards.stopped).await;
    served.and(stopped.into_iter().try_for_each(ending))?;
    tracing::info!("node {} stopped cleanly", settings.node_id);
    Ok(())
}

/// The node's ends of each shard's [`Reports`].
#[derive(Default)]
struct Shards {
    ready: Vec<oneshot::Receiver<()>>,
    drained: Vec<oneshot::Receiver<()>>,
    stopped: Vec<oneshot::Receiver<Result<(), StorageError>>>,
}

impl Shards {
    /// Gives each shard's queue of new connections. A shard drains when that is dropped.
    fn start(
        &mut self,
        host: &Host,
        settings: &Arc<BrokerSettings>,
        resources: &Resources,
        directories: &[LogDirectory],
        links: Vec<ShardLink>,
    ) -> Result<Vec<queue::Inlet<Arrival>>, NodeError> {
        let count = links.len();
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
                held_at_stop_bytes: Arc::clone(&resources.held_at_stop_bytes),
                wiring,
                link,
                arrivals,
            };
            let reports = Reports {
                ready: expect_report(&mut self.ready),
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

    /// False as soon as one has failed to start. Its `stopped` report says why.
    async fn all_ready(&mut self) -> bool {
        // One future that waits for all in turn could wait for a shard that waits for the failed.
        let mut waiting: Vec<_> = self.ready.iter_mut().collect();
        while !waiting.is_empty() {
            let (report, _, rest) = select_all(waiting).await;
            if report.is_none() {
                return false;
            }
            waiting = rest;
        }
        true
    }

    async fn any_ended(&mut self) -> Result<(), NodeError> {
        let (report, index, _) = select_all(&mut self.stopped).await;
        drop(self.stopped.remove(index));
        ending(report)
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
