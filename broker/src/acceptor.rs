//! Accepts connections on the control core, and hands each to the shard that has the fewest.
//!
//! At the node's limit a new connection waits until another ends. One beyond its address's limit
//! is closed at once. Both are what Kafka does. A listener that other brokers have to themselves
//! gets room beyond the node's limit, so that clients cannot keep followers out.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Poll, Waker};
use std::time::Duration;

use futures_util::future::join;
use futures_util::{StreamExt, stream};
use klamm_runtime::{Core, Instant, Listener, SocketOptions, queue};
use klamm_settings::BrokerSettings;

use crate::connection::Arrival;
use crate::node::NodeError;

/// The usual cause of a failed accept, a lack of descriptors, does not pass at once.
const ACCEPT_AGAIN_AFTER: Duration = Duration::from_millis(100);
const WARNING_INTERVAL: Duration = Duration::from_secs(10);
/// Taken from the descriptors that [`crate::node::Resources`] leaves spare.
const RESERVED_FOR_BROKERS: usize = 128;

/// The bound sockets with their names, in the order of the settings.
pub struct Listeners(Vec<Named>);

type Named = (Arc<str>, Listener);

impl Listeners {
    pub async fn bind(core: &Core, settings: &BrokerSettings) -> Result<Self, NodeError> {
        let options = SocketOptions {
            send_buffer_bytes: settings.socket_send_buffer_bytes,
            receive_buffer_bytes: settings.socket_receive_buffer_bytes,
        };
        let mut bound = Vec::new();
        for listener in &settings.listeners {
            let (host, port) = (listener.host.as_deref(), listener.port);
            let socket = listen(core, host, port, options).await;
            let socket = socket.map_err(|error| NodeError::Listen {
                name: listener.name.clone(),
                address: format!("{}:{port}", host.unwrap_or_default()),
                error,
            })?;
            bound.push((listener.name.as_str().into(), socket));
        }
        Ok(Self(bound))
    }

    pub fn addresses(&self) -> Vec<SocketAddr> {
        self.0.iter().map(|(_, it)| it.local_address()).collect()
    }
}

/// As Java does, takes every interface to include IPv6 where there is any, and prefers a name's
/// IPv4 address.
pub(crate) async fn listen(
    core: &Core,
    host: Option<&str>,
    port: u16,
    options: SocketOptions,
) -> io::Result<Listener> {
    let Some(host) = host else {
        return match core.listen((Ipv6Addr::UNSPECIFIED, port).into(), options) {
            Err(error) if error.kind() != io::ErrorKind::AddrInUse => {
                core.listen((Ipv4Addr::UNSPECIFIED, port).into(), options)
            }
            result => result,
        };
    };
    let addresses = core.resolve(host, port).await?;
    let address = addresses.into_iter().min_by_key(SocketAddr::is_ipv6);
    core.listen(address.ok_or(io::ErrorKind::AddrNotAvailable)?, options)
}

/// The open connections. It is locked only when one begins or ends.
#[derive(Default)]
struct Census {
    by_shard: Vec<usize>,
    by_address: BTreeMap<IpAddr, usize>,
    acceptor: Option<Waker>,
}

#[derive(Clone)]
struct SharedCensus(Arc<Mutex<Census>>);

impl SharedCensus {
    fn lock(&self) -> MutexGuard<'_, Census> {
        self.0.lock().expect("no holder panics")
    }
}

/// Counts a connection against the limits until it is dropped.
pub struct Admission {
    census: SharedCensus,
    shard: usize,
    address: IpAddr,
}

impl Drop for Admission {
    fn drop(&mut self) {
        let mut census = self.census.lock();
        census.by_shard[self.shard] -= 1;
        if let Some(count @ 2..) = census.by_address.remove(&self.address) {
            census.by_address.insert(self.address, count - 1);
        }
        let acceptor = census.acceptor.take();
        drop(census);
        acceptor.into_iter().for_each(Waker::wake);
    }
}

pub struct Acceptor {
    core: Core,
    shards: Vec<queue::Sender<Arrival>>,
    census: SharedCensus,
    max_connections: usize,
    max_per_address: usize,
    /// The listener for other brokers, in a cluster that has another for clients.
    for_brokers: Option<String>,
    /// Of shards with equally few connections, the first from here on is chosen.
    next_shard: Cell<usize>,
    quiet_until: Cell<Instant>,
}

impl Acceptor {
    pub fn new(
        core: &Core,
        settings: &BrokerSettings,
        max_connections: usize,
        shards: Vec<queue::Inlet<Arrival>>,
    ) -> Self {
        let census = Census {
            by_shard: vec![0; shards.len()],
            ..Census::default()
        };
        Self {
            core: core.clone(),
            shards: shards.into_iter().map(|inlet| inlet.bind(core)).collect(),
            census: SharedCensus(Arc::new(Mutex::new(census))),
            max_connections,
            max_per_address: settings.max_connections_per_ip,
            for_brokers: (!settings.voters.is_empty() && settings.listeners.len() > 1)
                .then(|| settings.inter_broker_listener.clone()),
            next_shard: Cell::default(),
            quiet_until: Cell::default(),
        }
    }

    /// Runs until it is dropped.
    pub async fn run(self, listeners: &Listeners) {
        let is_for_brokers = |(name, _): &&Named| self.for_brokers.as_deref() == Some(&**name);
        let (for_brokers, for_clients) = listeners.0.iter().partition(is_for_brokers);
        let brokers = self.accept(for_brokers, self.max_connections + RESERVED_FOR_BROKERS);
        join(brokers, self.accept(for_clients, self.max_connections)).await;
    }

    async fn accept(&self, listeners: Vec<&Named>, max_connections: usize) {
        let mut accepted = stream::select_all(listeners.into_iter().map(|(name, listener)| {
            let accept = move |()| async move { Some(((name, listener.accept().await), ())) };
            stream::unfold((), accept).boxed_local()
        }));
        while let Some((name, result)) = accepted.next().await {
            let connection = match result {
                Ok(connection) => connection,
                Err(error) => {
                    self.warn(format_args!(
                        "cannot accept a connection on {name}: {error}"
                    ));
                    self.core.sleep(ACCEPT_AGAIN_AFTER).await;
                    continue;
                }
            };
            self.wait_for_room(max_connections).await;
            let address = connection.peer.ip();
            let Some(admission) = self.admit(address) else {
                self.warn(format_args!(
                    "closed a connection: {address} is at max.connections.per.ip"
                ));
                continue;
            };
            let shard = &self.shards[admission.shard];
            let arrival = Arrival {
                connection,
                listener: Arc::clone(name),
                admission,
            };
            // A shard that has ended takes the node with it.
            drop(shard.send(arrival).await);
            self.core.yield_if_needed().await;
        }
    }

    async fn wait_for_room(&self, max_connections: usize) {
        poll_fn(|context| {
            let mut census = self.census.lock();
            let open: usize = census.by_shard.iter().sum();
            if open < max_connections {
                return Poll::Ready(());
            }
            census.acceptor = Some(context.waker().clone());
            drop(census);
            self.warn(format_args!(
                "new connections wait: max.connections and the limit on open files allow {open}"
            ));
            Poll::Pending
        })
        .await;
    }

    fn admit(&self, address: IpAddr) -> Option<Admission> {
        let mut census = self.census.lock();
        let from_address = census.by_address.get(&address).copied().unwrap_or(0);
        if from_address >= self.max_per_address {
            return None;
        }
        let next_shard = self.next_shard.get();
        let in_turn = (next_shard..self.shards.len()).chain(0..next_shard);
        let shard = in_turn.min_by_key(|&shard| census.by_shard[shard])?;
        self.next_shard.set(shard + 1);
        census.by_shard[shard] += 1;
        census.by_address.insert(address, from_address + 1);
        Some(Admission {
            census: self.census.clone(),
            shard,
            address,
        })
    }

    /// Peers decide how often these happen, so they must not decide how fast the log grows.
    fn warn(&self, text: std::fmt::Arguments<'_>) {
        let now = self.core.now();
        if now >= self.quiet_until.get() {
            self.quiet_until.set(now + WARNING_INTERVAL);
            tracing::warn!("{text}");
        }
    }
}
