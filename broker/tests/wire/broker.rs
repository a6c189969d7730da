//! The broker that a test talks to.

use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::client::Client;
use crate::kafka::Kafka;
use crate::support::{Klamm, Process};

const KAFKA_ADDRESS: &str = "KLAMM_TEST_KAFKA_ADDRESS";
const KLAMM_SETTINGS: &str = "KLAMM_TEST_SETTINGS";
/// Every broker under test has these, so that groups form at once and sessions can be short.
pub const FOR_GROUPS: [&str; 3] = [
    "group.initial.rebalance.delay.ms=0",
    "group.min.session.timeout.ms=1000",
    "offsets.topic.replication.factor=1",
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Klamm,
    Kafka,
}

impl Kind {
    fn under_test() -> Self {
        match std::env::var_os(KAFKA_ADDRESS) {
            Some(_) => Self::Kafka,
            None => Self::Klamm,
        }
    }
}

enum Server {
    Klamm(Klamm),
    Kafka(Kafka),
    SharedKafka(SocketAddr),
}

pub struct Broker {
    server: Server,
    /// Starts the name of each topic of this test.
    prefix: String,
}

/// A broker with default settings, which other tests may be using too, and a connection to it.
pub fn start() -> (Broker, Client) {
    let broker = match std::env::var(KAFKA_ADDRESS) {
        Ok(address) => {
            let address = address.to_socket_addrs().unwrap().next().unwrap();
            Broker::new(Server::SharedKafka(address))
        }
        Err(_) => Broker::klamm(&[]),
    };
    let client = broker.connect();
    (broker, client)
}

impl Broker {
    /// A broker that this test alone uses, and so may stop or reconfigure.
    pub fn dedicated(settings: &[&str]) -> Self {
        match Kind::under_test() {
            Kind::Klamm => Self::klamm(settings),
            Kind::Kafka => Self::new(Server::Kafka(Kafka::start(settings))),
        }
    }

    /// A Klamm of this test's own, whichever broker the other tests run on.
    pub fn klamm(settings: &[&str]) -> Self {
        let common = std::env::var(KLAMM_SETTINGS).unwrap_or_default();
        let settings: Vec<_> = FOR_GROUPS
            .into_iter()
            .chain(common.split_whitespace())
            .chain(settings.iter().copied())
            .collect();
        Self::new(Server::Klamm(Klamm::start(&settings)))
    }

    fn new(server: Server) -> Self {
        static STARTED: AtomicUsize = AtomicUsize::new(0);
        // A partition's shard follows from its topic's name, so on Klamm names are the same in every run.
        let prefix = match server {
            Server::SharedKafka(_) => {
                let number = STARTED.fetch_add(1, Ordering::Relaxed);
                format!("wire-{}-{number}-", crate::batches::now_ms())
            }
            _ => "wire-".into(),
        };
        Self { server, prefix }
    }

    pub fn connect(&self) -> Client {
        let (kind, address) = match &self.server {
            Server::Klamm(klamm) => (Kind::Klamm, klamm.address),
            Server::Kafka(kafka) => (Kind::Kafka, kafka.address),
            Server::SharedKafka(address) => (Kind::Kafka, *address),
        };
        Client::connect(address, kind, &self.prefix)
    }

    pub fn process(&mut self) -> &mut Process {
        match &mut self.server {
            Server::Klamm(klamm) => &mut klamm.process,
            Server::Kafka(kafka) => &mut kafka.process,
            Server::SharedKafka(_) => panic!("this test needs a dedicated broker"),
        }
    }

    /// Starts the broker on its old data after its process has ended, with `changes` to its settings.
    pub fn start_again(&mut self, changes: &[&str]) -> Client {
        match &mut self.server {
            Server::Klamm(klamm) => klamm.start_again(changes),
            Server::Kafka(kafka) => kafka.start_again(changes),
            Server::SharedKafka(_) => panic!("this test needs a dedicated broker"),
        }
        self.connect()
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        if std::thread::panicking() {
            return;
        }
        match &mut self.server {
            Server::Klamm(klamm) => {
                let log = klamm.process.log();
                assert!(!log.contains("panicked"), "{log}");
            }
            Server::Kafka(_) => {}
            Server::SharedKafka(_) => {
                let mut client = self.connect();
                for topic in client.own_topics() {
                    // Kafka may still list a topic that the test has just deleted.
                    let outcome = client.delete_topic_named(&topic);
                    let gone = kafka_protocol::ResponseError::UnknownTopicOrPartition;
                    assert!(outcome.is_ok() || outcome == Err(gone), "{outcome:?}");
                }
            }
        }
    }
}
