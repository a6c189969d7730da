//! A broker's place in the cluster, from its registration to its leave. It runs on the control core.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use klamm_controller::{
    Command, Endpoint, Heartbeat, Intent, LogHealth, Outcome, Registration, Reply,
    supported_features,
};
use klamm_runtime::Core;
use klamm_settings::BrokerSettings;

use super::client::refusal;
use super::heartbeats::Heartbeats;
use super::lease::Lease;
use super::link::{self, Hub};
use super::roll_call::{Holdings, Respondent};
use super::{Commits, Quorum, ShardLink};

const REGISTRATION_TIMEOUT: Duration = Duration::from_secs(5);
const RETRY_AFTER: Duration = Duration::from_millis(100);
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(10);
/// Room for an election among the controllers, and then for the one commit that it takes.
const HAND_OVER_LIMIT: Duration = Duration::from_secs(5);
/// The last heartbeat only spares the controller finding out for itself.
const LEAVE_LIMIT: Duration = Duration::from_millis(500);

#[derive(Debug, thiserror::Error)]
#[error(
    "another process, with other log directories, has registered as broker {0}; each node needs a \
     node.id of its own"
)]
pub struct Replaced(i32);

pub struct Membership {
    hub: Rc<Hub>,
    settings: Arc<BrokerSettings>,
    shards: RefCell<Vec<Respondent>>,
    has_handed_over: Cell<bool>,
}

impl Membership {
    /// Gives each shard's link. Nothing comes of it before [`Self::keep`] runs.
    pub fn new(
        core: &Core,
        settings: &Arc<BrokerSettings>,
        quorum: (Quorum, Commits),
        shards: usize,
    ) -> (Self, Vec<ShardLink>) {
        let (hub, shards, links) = link::connect(core, quorum, settings.node_id, shards);
        let membership = Self {
            hub,
            settings: Arc::clone(settings),
            shards: RefCell::new(shards),
            has_handed_over: Cell::new(false),
        };
        (membership, links)
    }

    /// Waits until every shard has recovered its logs.
    pub async fn recovered(&self) {
        self.holdings().await;
    }

    /// Registers, sends heartbeats, and registers again whenever the cluster has forgotten this
    /// process. `bound` has the address of each of the settings' listeners.
    pub async fn keep(&self, bound: &[SocketAddr]) -> Replaced {
        let Hub { core, node_id, .. } = &*self.hub;
        loop {
            let epoch = self.register(bound).await;
            (Heartbeats::new(&self.hub, &self.settings, &self.shards, epoch).run()).await;
            self.hub.lease.set_end(Lease::NONE);
            // A registration from the same directories is a late one of an earlier process.
            let image = self.hub.quorum.image();
            let own_directory = self.hub.quorum.identity().directory_id;
            if (image.live_broker(*node_id))
                .is_some_and(|it| it.metadata_directory != own_directory)
            {
                return Replaced(*node_id);
            }
            tracing::warn!("broker {node_id} is no longer registered, and registers again");
            core.sleep(RETRY_AFTER).await;
        }
    }

    /// Waits until the broker is unfenced, and every shard knows.
    pub async fn serving(&self) {
        let hub = &self.hub;
        let is_serving = || {
            let applied = hub.applied().unwrap_or_default();
            hub.own(&applied).is_some_and(|own| !own.is_fenced)
        };
        hub.changed.wait_until(is_serving).await;
    }

    /// Has other brokers take over what this one leads, while it still answers its clients.
    /// [`Self::keep`] must have been dropped.
    pub async fn hand_over(&self) {
        let Hub { core, quorum, .. } = &*self.hub;
        let image = quorum.image();
        let Some(own) = self.hub.own(&image).filter(|own| !own.is_fenced) else {
            return;
        };
        if image.is_lone_node() || !self.settings.controlled_shutdown_enable {
            return;
        }
        let handing_over = async {
            while let Err(refusal) = self.announce(own.epoch, Intent::HandOver).await {
                if is_unregistered(refusal.error) {
                    return false;
                }
                core.sleep(RETRY_AFTER).await;
            }
            self.hub.shards_caught_up().await
        };
        match core.timeout(HAND_OVER_LIMIT, handing_over).await {
            Some(true) => {
                tracing::info!("broker {} has handed over its partitions", own.id);
                self.has_handed_over.set(true);
            }
            Some(false) => {}
            None => tracing::warn!(
                "broker {} stops without having handed over its partitions: that did not finish \
                 within {} s, so a majority of the controllers may be down",
                own.id,
                HAND_OVER_LIMIT.as_secs()
            ),
        }
    }

    /// Has the broker fenced, now that it serves nobody.
    pub async fn leave(&self) {
        let image = self.hub.quorum.image();
        if let Some(own) = self.hub.own(&image).filter(|_| self.has_handed_over.get()) {
            let leaving = self.announce(own.epoch, Intent::Stop);
            self.hub.core.timeout(LEAVE_LIMIT, leaving).await;
        }
    }

    async fn announce(&self, broker_epoch: u64, intent: Intent) -> Outcome<Reply> {
        let heartbeat = Command::Heartbeat(Heartbeat {
            broker: self.hub.node_id,
            broker_epoch,
            metadata_offset: self.hub.applied().map_or(0, |image| image.offset()),
            intent,
        });
        let timeout = Duration::from_millis(self.settings.broker_session_timeout_ms);
        self.hub.quorum.submit(heartbeat, timeout).await
    }

    /// Gives the broker's epoch.
    async fn register(&self, bound: &[SocketAddr]) -> u64 {
        let Hub { core, quorum, .. } = &*self.hub;
        let id = self.hub.node_id;
        // After a quick restart it is refused until the last process has been fenced.
        let mut quiet_until = core.now() + REGISTRATION_TIMEOUT;
        loop {
            let command = Command::RegisterBroker(self.registration(bound).await);
            let refusal = match quorum.submit(command, REGISTRATION_TIMEOUT).await {
                Ok(Reply::Registered { broker_epoch }) => {
                    if !quorum.is_alone() {
                        tracing::info!("broker {id} is registered with epoch {broker_epoch}");
                    }
                    return broker_epoch;
                }
                other => refusal(other),
            };
            if core.now() >= quiet_until {
                quiet_until = core.now() + COMPLAINT_INTERVAL;
                tracing::warn!("broker {id} cannot register yet, and keeps trying: {refusal}");
            }
            core.sleep(RETRY_AFTER).await;
        }
    }

    async fn registration(&self, bound: &[SocketAddr]) -> Registration {
        let holdings = self.holdings().await;
        let Hub {
            quorum, node_id, ..
        } = &*self.hub;
        let directories = quorum.directory_ids();
        // A directory that was away while the broker ran is whole, but lacks what came meanwhile.
        let image = quorum.image();
        let before = image.broker(*node_id).map(|broker| &broker.directories);
        let returned: BTreeSet<usize> = (0..directories.len())
            .filter(|&at| before.is_some_and(|before| !before.contains(&directories[at])))
            .collect();
        let logs = holdings.logs.iter().map(|log| match log.health {
            LogHealth::Damaged => (log.partition, log.health),
            _ if returned.contains(&log.directory) => (log.partition, LogHealth::Returned),
            health => (log.partition, health),
        });
        Registration {
            id: *node_id,
            incarnation: self.hub.incarnation,
            endpoints: endpoints(&self.settings, bound),
            rack: self.settings.rack.clone(),
            directories: directories.to_vec(),
            metadata_directory: quorum.identity().directory_id,
            features: supported_features(),
            logs: logs.collect(),
            may_lack_logs: holdings.is_incomplete,
        }
    }

    /// Never returns if a shard has ended, which takes the node with it.
    async fn holdings(&self) -> Holdings {
        let asked: Vec<_> = (self.shards.borrow().iter().map(Respondent::holdings)).collect();
        let mut all = Holdings::default();
        for holdings in asked {
            match holdings.await {
                Some(holdings) => {
                    all.logs.extend(holdings.logs);
                    all.is_incomplete |= holdings.is_incomplete;
                }
                None => std::future::pending().await,
            }
        }
        all
    }
}

pub(super) fn is_unregistered(error: ResponseError) -> bool {
    matches!(
        error,
        ResponseError::StaleBrokerEpoch | ResponseError::BrokerIdNotRegistered
    )
}

fn endpoints(settings: &BrokerSettings, bound: &[SocketAddr]) -> Vec<Endpoint> {
    let listeners = settings.listeners.iter().zip(bound);
    let endpoints = listeners.map(|(listener, bound)| Endpoint {
        listener: listener.name.clone(),
        host: listener.advertised_host.clone(),
        port: match listener.advertised_port {
            0 => bound.port(),
            port => port,
        },
    });
    let mut endpoints: Vec<_> = endpoints.collect();
    endpoints.sort_by_key(|endpoint| endpoint.listener != settings.inter_broker_listener);
    endpoints
}
