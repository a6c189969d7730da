//! A node from start to clean stop. This runs on the control core, and starts the shards' cores.
//!
//! A start goes from the inside out: the node catches up with the cluster's metadata, recovers its
//! logs, registers with what it found, and takes connections once it is unfenced. A stop goes from
//! the outside in: the broker hands its partitions over and takes no new connections, each shard
//! drains its own, the control plane stops, and only then do the shards close their stores.

mod resources;
mod shards;
#[cfg(test)]
mod tests;

use std::io;
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{Either, select};
use klamm_runtime::{Core, Host};
use klamm_settings::BrokerSettings;
use klamm_storage::{LogDirectory, StorageError, StoreOptions};

pub use self::resources::Resources;
use self::shards::Shards;
use crate::acceptor::{Acceptor, Listeners};
use crate::control::{Commits, Membership, Quorum, has_other_copies};
pub use crate::control::{ControlError, Monitor, Replaced};

/// When a step of the start is first said to be slow, and how often after that.
const SLOW_AFTER: Duration = Duration::from_secs(3);
const REMINDER_INTERVAL: Duration = Duration::from_secs(15);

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
    #[error(transparent)]
    Replaced(#[from] Replaced),
}

/// Runs a node until `stop` resolves or it cannot go on. `core` becomes its control core.
///
/// `ready` is given each client listener's bound address once clients are served; on a node that
/// is only a controller, none, once it is in touch with a quorum. After `Ok` from a node that had
/// recovered, every record is in its segment and no journal is left to replay.
pub async fn run(
    host: Host,
    core: Core,
    settings: Arc<BrokerSettings>,
    resources: Resources,
    ready: impl FnOnce(&[SocketAddr]),
    stop: impl Future<Output = ()>,
) -> Result<(), NodeError> {
    let node = Node {
        host,
        core,
        settings,
        resources,
    };
    let (id, mut stop) = (node.settings.node_id, pin!(stop));
    let Some(opened) = unless(stop.as_mut(), node.open()).await else {
        tracing::info!("node {id} stopped before it had started");
        return Ok(());
    };
    let (directories, quorum, commits) = opened?;
    if node.settings.is_broker {
        (node.run_broker(&directories, quorum, commits, ready, stop)).await?;
    } else {
        tracing::info!("node {id} ready as a controller");
        ready(&[]);
        let failure = unless(stop, quorum.failed()).await;
        quorum.stop().await;
        failure.map_or(Ok(()), Err)?;
    }
    tracing::info!("node {id} stopped cleanly");
    Ok(())
}

struct Node {
    host: Host,
    core: Core,
    settings: Arc<BrokerSettings>,
    resources: Resources,
}

impl Node {
    async fn open(&self) -> Result<(Vec<LogDirectory>, Quorum, Commits), NodeError> {
        let Self { core, settings, .. } = self;
        let shards = self.resources.shard_cpus.len();
        let options = StoreOptions {
            outlives_damage: has_other_copies(settings),
            ..self.resources.store.clone()
        };
        let mut directories = Vec::new();
        for path in &settings.log_dirs {
            let opening = LogDirectory::open(core, path, shards, options.clone());
            directories.push(
                self.report_if_slow("is opening its directories", opening)
                    .await?,
            );
        }
        // Only a trial, so that a wrong address shows at once. Until the broker is about to serve,
        // clients are better refused, which sends them on to another, than kept waiting.
        drop(Listeners::bind(core, settings).await?);

        let voters = settings.voters.iter();
        let voters: Vec<_> = voters
            .map(|it| format!("{}:{}", it.host, it.port))
            .collect();
        let waiting = match voters.is_empty() {
            true => "is loading its metadata".to_owned(),
            false => format!(
                "is waiting for a quorum: a majority of the controllers must be running, and all \
                 of them for a cluster's first start. Its settings list {}",
                voters.join(", ")
            ),
        };
        let monitor = self.resources.monitor.clone();
        let opening = Quorum::open(core, Arc::clone(settings), &directories, shards, monitor);
        let (quorum, commits) = self.report_if_slow(&waiting, opening).await?;
        Ok((directories, quorum, commits))
    }

    async fn run_broker(
        &self,
        directories: &[LogDirectory],
        quorum: Quorum,
        commits: Commits,
        ready: impl FnOnce(&[SocketAddr]),
        mut stop: Pin<&mut impl Future<Output = ()>>,
    ) -> Result<(), NodeError> {
        let Self {
            host,
            core,
            settings,
            resources,
        } = self;
        let count = resources.shard_cpus.len();
        let (membership, links) = Membership::new(core, settings, (quorum.clone(), commits), count);
        let mut shards = Shards::default();
        let served = async {
            let inlets = shards.start(host, settings, resources, directories, links)?;
            let acceptor = Acceptor::new(core, settings, resources.max_connections, inlets);
            let serve = async {
                let recovery =
                    self.report_if_slow("is recovering its logs", membership.recovered());
                if unless(stop.as_mut(), recovery).await.is_none() {
                    return Ok(());
                }
                self.serve(&membership, acceptor, ready, stop).await
            };
            let control_failed = async { Err(quorum.failed().await.into()) };
            first(first(control_failed, shards.any_ended()), serve).await
        };
        let served: Result<(), NodeError> = served.await;
        shards.drained().await;
        membership.leave().await;
        quorum.stop().await;
        served.and(shards.stopped().await)
    }

    /// From the registration until the broker's partitions are handed over.
    async fn serve(
        &self,
        membership: &Membership,
        acceptor: Acceptor,
        ready: impl FnOnce(&[SocketAddr]),
        stop: impl Future<Output = ()>,
    ) -> Result<(), NodeError> {
        let listeners = Listeners::bind(&self.core, &self.settings).await?;
        let addresses = listeners.addresses();
        let belong = async {
            match unless(stop, membership.keep(&addresses)).await {
                Some(replaced) => return Err(replaced.into()),
                None => membership.hand_over().await,
            }
            Ok(())
        };
        let accept = async {
            let waiting = "is waiting for the controllers to register and unfence it";
            self.report_if_slow(waiting, membership.serving()).await;
            let texts: Vec<_> = addresses.iter().map(SocketAddr::to_string).collect();
            let id = self.settings.node_id;
            tracing::info!("node {id} ready on {}", texts.join(", "));
            ready(&addresses);
            acceptor.run(&listeners).await;
            Ok(())
        };
        first(belong, accept).await
    }

    async fn report_if_slow<T>(&self, doing: &str, step: impl Future<Output = T>) -> T {
        let (mut step, mut patience) = (pin!(step), SLOW_AFTER);
        loop {
            if let Some(output) = self.core.timeout(patience, step.as_mut()).await {
                return output;
            }
            tracing::info!("node {} {doing}", self.settings.node_id);
            patience = REMINDER_INTERVAL;
        }
    }
}

/// The output of `work`, or `None` if `stop` comes first.
async fn unless<T>(stop: impl Future<Output = ()>, work: impl Future<Output = T>) -> Option<T> {
    match select(pin!(stop), pin!(work)).await {
        Either::Left(_) => None,
        Either::Right((output, _)) => Some(output),
    }
}

async fn first<T>(one: impl Future<Output = T>, other: impl Future<Output = T>) -> T {
    select(pin!(one), pin!(other)).await.factor_first().0
}
