//! A client's connections, and requests and replies on them.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io::{self, IoSlice};
use std::rc::Rc;
use std::time::Duration;

use bytes::{Buf, BytesMut};
use kafka_protocol::protocol::Request;
use klamm_protocol::{frame, versions};
use klamm_runtime::{Core, Instant, Socket, SocketOptions};
use klamm_sim_machine::Random;

use super::listing::Listing;
use crate::node::Cluster;
use crate::verdict::{Finding, Halt, Step, require};

const RECEIVE_BYTES: usize = 16 << 10;
pub const PATIENCE: Duration = Duration::from_millis(1500);

pub struct Client {
    pub core: Core,
    pub cluster: Rc<Cluster>,
    pub random: Random,
    /// The broker that it asks whatever any broker can answer.
    pub home: i32,
    connections: BTreeMap<i32, Rc<Connection>>,
    pub(super) listing: Option<Rc<Listing>>,
}

/// One task may send while another receives.
pub struct Connection {
    /// No other connection has it.
    pub id: u64,
    pub node: i32,
    patience: Patience,
    socket: Socket,
    received: RefCell<BytesMut>,
    requests: Cell<i32>,
    replies: Cell<i32>,
}

/// How long a client waits for a connection that it began at some time.
struct Patience {
    core: Core,
    cluster: Rc<Cluster>,
    since: Instant,
}

impl Patience {
    async fn wait<T>(&self, work: impl Future<Output = io::Result<T>>) -> Step<T> {
        let outcome = match self.cluster.healed_at.get() {
            Some(healed_at) if healed_at <= self.since => Some(work.await),
            _ => self.core.timeout(PATIENCE, work).await,
        };
        outcome.ok_or_else(|| broken("silence"))?.map_err(broken)
    }
}

impl Client {
    pub fn new(core: Core, cluster: Rc<Cluster>, random: Random) -> Self {
        Self {
            home: random.pick(&cluster.brokers()),
            core,
            cluster,
            random,
            connections: BTreeMap::new(),
            listing: None,
        }
    }

    pub fn roam(&mut self) {
        self.home = self.random.pick(&self.cluster.brokers());
    }

    pub fn count(&self, what: &'static str) {
        self.cluster.judge.count(what);
    }

    pub async fn pause(&self, typical: Duration) {
        self.core.sleep(self.random.latency(typical)).await;
    }

    /// Forgets its connections and what it knew of the cluster.
    pub async fn start_over(&mut self, backoff: Duration) {
        self.connections.clear();
        self.listing = None;
        self.core.sleep(backoff).await;
    }

    /// One of the served versions of `T`, from `least` on.
    pub fn version<T: Request>(&self, least: i16) -> i16 {
        let api = versions::find(T::KEY).expect("the API is served");
        self.random
            .between(least.max(api.min_version) as u64..=api.max_version as u64) as i16
    }

    pub async fn connect(&mut self, node: i32) -> Step<Rc<Connection>> {
        if !self.connections.contains_key(&node) {
            let patience = Patience {
                core: self.core.clone(),
                cluster: Rc::clone(&self.cluster),
                since: self.core.now(),
            };
            let address = self.cluster.node(node).address();
            let connecting = self.core.connect(address, SocketOptions::default());
            let connection = Connection {
                id: self.random.any(),
                node,
                socket: patience.wait(connecting).await?,
                patience,
                received: RefCell::default(),
                requests: Cell::default(),
                replies: Cell::default(),
            };
            self.connections.insert(node, Rc::new(connection));
        }
        Ok(Rc::clone(&self.connections[&node]))
    }

    /// Asks its home, in any version from `least_version` on.
    pub async fn ask<T: Request>(&mut self, least_version: i16, request: &T) -> Step<T::Response> {
        self.ask_at(self.home, self.version::<T>(least_version), request)
            .await
    }

    pub async fn ask_at<T: Request>(
        &mut self,
        node: i32,
        version: i16,
        request: &T,
    ) -> Step<T::Response> {
        let connection = self.connect(node).await?;
        connection.send(version, request).await?;
        connection.receive::<T>(version).await
    }
}

fn broken(error: impl std::fmt::Display) -> Halt {
    tracing::debug!("no connection: {error}");
    Halt::Excused
}

impl Connection {
    pub async fn send<T: Request>(&self, version: i16, request: &T) -> Step {
        let (mut frame, correlation_id) = (BytesMut::new(), self.requests.get());
        frame::encode_request(&mut frame, correlation_id, "simulated", version, request)
            .expect("the request fits its version");
        self.requests.set(correlation_id + 1);
        let parts = &mut [IoSlice::new(&frame)];
        self.patience.wait(self.socket.send(parts, false)).await
    }

    /// For a request that gets no reply.
    pub fn skip_reply(&self) {
        self.replies.update(|count| count + 1);
    }

    pub async fn receive<T: Request>(&self, version: i16) -> Step<T::Response> {
        let mut buffer = self.received.take();
        self.fill(&mut buffer, frame::SIZE_BYTES).await?;
        let size = buffer.get_u32() as usize;
        self.fill(&mut buffer, size).await?;
        let decoded = frame::decode_response(buffer.split_to(size).freeze(), version);
        self.received.replace(buffer);
        let (given, response) = decoded.map_err(|error| {
            Finding::WrongAnswer.because(format_args!("API {} version {version}: {error}", T::KEY))
        })?;
        let expected = self.replies.replace(self.replies.get() + 1);
        require!(
            given == expected,
            WrongAnswer,
            "reply {given} came in place of {expected}"
        );
        Ok(response)
    }

    async fn fill(&self, buffer: &mut BytesMut, bytes: usize) -> Step {
        while buffer.len() < bytes {
            let receiving = self.socket.receive(buffer, RECEIVE_BYTES);
            if self.patience.wait(receiving).await? == 0 {
                return Err(broken("the node closed it"));
            }
        }
        Ok(())
    }
}
