//! The broker settings that Klamm uses, and the table of all that it knows.

use std::collections::BTreeMap;
use std::path::PathBuf;

use crate::definition::{AUTO, Check, Definition, misreading, optional, setting, typed_settings};
use crate::review::{Entry, SettingsError, review};
use crate::value::Type::{Boolean, Int, List, Long, String as Text};
use crate::value::{FromValue, Value};
use crate::{
    CoordinatorSettings, Listener, Voter, coordinator, identity, listeners, topic, unused,
};

pub const MAX_SHARDS: usize = 1024;
/// The replicas that a topic gets by default, where the cluster is large enough.
pub(crate) const FULL_REPLICATION: usize = 3;

typed_settings! {
    /// What a node was started with. Topic defaults are read through [`crate::Layers`].
    #[derive(Clone, Debug)]
    pub struct BrokerSettings {
        pub node_id: i32,
        pub is_broker: bool,
        pub is_controller: bool,
        /// Empty if this node is the whole cluster.
        pub voters: Vec<Voter>,
        /// The listeners that serve clients. A broker has at least one, and no other node has any.
        pub listeners: Vec<Listener>,
        /// Every controller has one, unless it is the whole cluster.
        pub controller_listener: Option<Listener>,
        /// The name of one of `listeners`, if there are any.
        pub inter_broker_listener: String,
        /// At least one, and none inside another.
        pub log_dirs: Vec<PathBuf>,
        pub coordinator: CoordinatorSettings,
        pub(crate) given: Given,
    }
    const TYPED {
        /// The threads that own partitions and connections. `auto` is the CPUs that the process
        /// may use, less the control core if it has one of its own.
        num_shards: Option<usize> = setting("num.shards", Int, AUTO).between(1, MAX_SHARDS as i64);
        /// How the node does I/O. `auto` is io_uring, or the portable back end where that is refused.
        io_backend: IoBackend = setting("io.backend", Text, AUTO).one_of(&[AUTO, "io_uring", "portable"]);
        /// Whether the controller gets a CPU to itself. `auto` gives it one from 4 CPUs up.
        control_core_dedicated: Option<bool> = setting("control.core.dedicated", Boolean, AUTO);
        /// The memory for requests, replies and caches. `auto` is a share of the cgroup's limit or
        /// of the machine's memory.
        memory_budget_bytes: Option<usize> = setting("memory.budget.bytes", Long, AUTO).at_least(1 << 20);
        /// `auto` writes with `O_DIRECT` where the file system allows it. `false` always writes
        /// through the page cache. Both are equally durable.
        log_direct_io: bool = setting("log.direct.io", Text, AUTO).one_of(&[AUTO, "false"]);
        /// The memory in which recent batches are kept for consumers. `auto` is a share of
        /// `memory.budget.bytes`.
        log_cache_bytes: Option<usize> = setting("log.cache.bytes", Long, AUTO).at_least(0);
        /// The bytes that a shard's journal takes between checkpoints, and so what a restart
        /// replays. `auto` grows with the active partitions.
        log_journal_checkpoint_bytes: Option<u64> = setting("log.journal.checkpoint.bytes", Long, AUTO).at_least(1);

        /// This broker's rack. A partition's replicas are spread over as many racks as possible.
        rack: Option<String> = optional("broker.rack", Text).check(PLAIN_NAME);
        /// The id that a new cluster takes and an existing one must have. Unset, a new one is random.
        cluster_id: Option<String> = optional("cluster.id", Text).check(PLAIN_NAME);
        /// Where the cluster's metadata is kept, if not in the first log directory.
        metadata_log_dir: Option<PathBuf> = optional("metadata.log.dir", Text).check(PLAIN_PATH);
        /// The bytes of metadata records between two snapshots.
        metadata_log_max_record_bytes_between_snapshots: u64 = setting("metadata.log.max.record.bytes.between.snapshots", Long, "20971520").at_least(1);

        /// How often a broker tells the controller that it is working. It does so at least four
        /// times in a session.
        broker_heartbeat_interval_ms: u64 = setting("broker.heartbeat.interval.ms", Int, "500").at_least(1);
        /// How long the controller waits for a heartbeat before it fences a broker.
        broker_session_timeout_ms: u64 = setting("broker.session.timeout.ms", Int, "2000").at_least(10);
        /// Whether a broker that is told to stop hands its leadership over first.
        controlled_shutdown_enable: bool = setting("controlled.shutdown.enable", Boolean, "true");
        /// How long a controller goes without word from the active one, at least, before it stands
        /// for election.
        controller_quorum_election_timeout_ms: u64 = setting("controller.quorum.election.timeout.ms", Int, "1000").at_least(10);
        /// Whether the controller gives leadership back to each partition's first replica.
        auto_leader_rebalance_enable: bool = setting("auto.leader.rebalance.enable", Boolean, "true");
        /// How often it does so.
        leader_imbalance_check_interval_seconds: u64 = setting("leader.imbalance.check.interval.seconds", Long, "300").at_least(1);
        /// How long a follower may go without catching up before it is out of sync.
        replica_lag_time_max_ms: u64 = setting("replica.lag.time.max.ms", Long, "30000").between(1, i32::MAX as i64);
        /// The most bytes of one partition that a follower is sent at a time, though a batch is
        /// always sent whole.
        replica_fetch_max_bytes: usize = setting("replica.fetch.max.bytes", Int, "1048576").at_least(0);
        /// The longest that a follower waits before it tries again after an error.
        replica_fetch_backoff_ms: u64 = setting("replica.fetch.backoff.ms", Int, "1000").at_least(0);
        /// Sends a consumer that gives its `client.rack` to a replica in that rack.
        replica_selector: ReplicaSelector = optional("replica.selector.class", Text).check(SELECTORS);

        /// Whether asking for an unknown topic's metadata creates it.
        auto_create_topics_enable: bool = setting("auto.create.topics.enable", Boolean, "true");
        /// Whether topics can be deleted.
        delete_topic_enable: bool = setting("delete.topic.enable", Boolean, "true");
        /// The partitions of a topic that is created without a number. The controller's value counts,
        /// unless the topic is created automatically by a broker that sets its own.
        num_partitions: i32 = NUM_PARTITIONS;
        /// How often old segments are looked for.
        log_retention_check_interval_ms: u64 = setting("log.retention.check.interval.ms", Long, "300000").at_least(1);
        /// How long a partition remembers an idempotent producer after its last write.
        producer_id_expiration_ms: i64 = setting("producer.id.expiration.ms", Int, "86400000").at_least(1);

        /// The largest request. A larger one closes its connection.
        socket_request_max_bytes: usize = setting("socket.request.max.bytes", Int, "104857600").at_least(1);
        /// `SO_SNDBUF` of each connection. -1 leaves it to the kernel.
        socket_send_buffer_bytes: Option<usize> = setting("socket.send.buffer.bytes", Int, "102400").at_least(-1);
        /// `SO_RCVBUF` of each connection. -1 leaves it to the kernel.
        socket_receive_buffer_bytes: Option<usize> = setting("socket.receive.buffer.bytes", Int, "102400").at_least(-1);
        /// How long a connection may be idle before it is closed. -1 is for ever.
        connections_max_idle_ms: Option<u64> = setting("connections.max.idle.ms", Long, "600000");
        /// The most connections at a time.
        max_connections: usize = setting("max.connections", Int, "2147483647").at_least(0);
        /// The most connections at a time from one address.
        max_connections_per_ip: usize = setting("max.connections.per.ip", Int, "2147483647").at_least(0);
        /// The most bytes in a fetch reply, though its first batch is always sent whole.
        fetch_max_bytes: usize = setting("fetch.max.bytes", Int, "57671680").at_least(1024);
        /// The most fetch sessions at a time.
        max_incremental_fetch_session_cache_slots: usize = setting("max.incremental.fetch.session.cache.slots", Int, "1000").at_least(0);
        /// The most partitions in one DescribeTopicPartitions reply.
        max_request_partition_size_limit: usize = setting("max.request.partition.size.limit", Int, "2000").at_least(1);
    }
}

const PLAIN_NAME: Check = plain("a plain name");
const PLAIN_PATH: Check = plain("a plain path");
const PLAIN_PATHS: Check = plain("a list of plain paths");

/// Any text would do as a name or a path, so what only a shell would understand must be refused
/// here. It would put the data in a directory that nobody meant.
const fn plain(allowed: &'static str) -> Check {
    Check::Custom {
        allowed,
        holds: |value| value.texts().all(|text| misreading(text).is_none()),
    }
}

const LOG_DIRS: Definition = optional("log.dirs", List)
    .check(PLAIN_PATHS)
    .text("The directories that hold partitions. Each is created and formatted on first start.");
const LOG_DIR: Definition = setting("log.dir", List, "./klamm-data")
    .check(PLAIN_PATHS)
    .text("Stands in for `log.dirs` where that is unset.");

const NUM_PARTITIONS: Definition = setting("num.partitions", Int, "1").at_least(1);
pub(crate) const DEFAULT_REPLICATION_FACTOR: Definition = setting("default.replication.factor", Int, "1")
    .between(1, i16::MAX as i64)
    .scaled(|brokers| brokers.clamp(1, FULL_REPLICATION))
    .text("The replicas of a topic that is created without a number; whose value counts is as for `num.partitions`. Unset, it is 3, or the cluster's size if that is less.");

const CONFIG_PROVIDERS: Definition = setting("config.providers", List, "")
    .text("The names that `${name:...}` can use besides `file`, `env` and `directory`.");

/// The settings that only shape the node; topic defaults are not among them.
pub(crate) fn node_definitions() -> impl Iterator<Item = Definition> {
    [
        identity::DEFINITIONS,
        listeners::DEFINITIONS,
        &[LOG_DIRS, LOG_DIR, CONFIG_PROVIDERS],
        TYPED,
        &[DEFAULT_REPLICATION_FACTOR],
        crate::cleaner::DEFINITIONS,
    ]
    .into_iter()
    .chain(coordinator::DEFINITIONS)
    .flatten()
    .copied()
}

pub(crate) fn definitions() -> impl Iterator<Item = Definition> {
    let topic_defaults = topic::definitions().flat_map(Definition::broker_synonyms);
    node_definitions()
        .chain(topic_defaults.map(|(definition, _)| definition))
        .chain(unused::definitions())
}

/// The checked values that a node was started with. A secret is held as empty text.
#[derive(Clone, Debug, Default)]
pub(crate) struct Given(pub BTreeMap<&'static str, Value>);

impl Given {
    pub fn get(&self, definition: &Definition) -> Option<&Value> {
        self.0.get(definition.name)
    }

    pub fn or_default(&self, definition: &Definition) -> Value {
        self.get(definition)
            .cloned()
            .unwrap_or_else(|| definition.default_value())
    }
}

/// A value that is wrong beside the others. The reason does not repeat it.
pub(crate) struct Conflict {
    pub name: &'static str,
    pub reason: String,
}

impl Definition {
    pub(crate) fn conflict(&self, reason: impl Into<String>) -> Conflict {
        Conflict {
            name: self.name,
            reason: reason.into(),
        }
    }
}

impl BrokerSettings {
    /// Of two pairs with one name, the later wins. A listener on every interface is advertised as
    /// `localhost`.
    pub fn from_pairs<N: Into<String>, V: Into<String>>(
        pairs: impl IntoIterator<Item = (N, V)>,
    ) -> Result<Self, SettingsError> {
        let entries = pairs
            .into_iter()
            .map(|(name, value)| Entry::new(name, value, "settings"));
        let (findings, settings) = review(entries, "localhost");
        settings.ok_or_else(|| SettingsError::new(findings))
    }

    pub(crate) fn new(given: Given, host_name: &str) -> Result<Self, Vec<Conflict>> {
        let node = identity::resolve(&given).and_then(|identity| {
            let listeners = listeners::resolve(&given, &identity, host_name)?;
            Ok((identity, listeners))
        });
        match (node, log_dirs(&given)) {
            (Ok((identity, listeners)), Ok(log_dirs)) => Ok(Self::from_values(
                |definition| given.or_default(definition),
                identity.node_id,
                identity.is_broker,
                identity.is_controller,
                identity.voters,
                listeners.of_clients,
                listeners.of_controller,
                listeners.inter_broker,
                log_dirs,
                CoordinatorSettings::new(&given),
                given.clone(),
            )),
            (node, log_dirs) => Err(node.err().into_iter().chain(log_dirs.err()).collect()),
        }
    }

    /// The partitions and replicas of a topic that this broker creates automatically. `None` leaves
    /// the number to the controller.
    pub fn automatic_topic_shape(&self) -> (Option<i32>, Option<i16>) {
        let partitions = self.given.get(&NUM_PARTITIONS);
        let replicas = self.given.get(&DEFAULT_REPLICATION_FACTOR);
        (
            partitions.and_then(i32::from_value),
            replicas.and_then(i16::from_value),
        )
    }

    /// How many brokers a controller with these settings expects before any has joined.
    pub fn expected_brokers(&self) -> usize {
        match self.is_broker {
            true => self.voters.len().max(1),
            false => FULL_REPLICATION,
        }
    }
}

fn log_dirs(given: &Given) -> Result<Vec<PathBuf>, Conflict> {
    let definition = if given.get(&LOG_DIRS).is_some() {
        LOG_DIRS
    } else {
        LOG_DIR
    };
    let directories: Vec<PathBuf> = given
        .or_default(&definition)
        .items()
        .iter()
        .map(PathBuf::from)
        .collect();
    let mut sorted: Vec<&PathBuf> = directories.iter().collect();
    sorted.sort();
    if directories.is_empty() {
        Err(definition.conflict("it must name at least one directory"))
    } else if sorted.windows(2).any(|pair| pair[1].starts_with(pair[0])) {
        Err(definition.conflict("no directory may be, or be inside, another"))
    } else {
        Ok(directories)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IoBackend {
    /// io_uring where the kernel allows it.
    Auto,
    IoUring,
    Portable,
}

impl FromValue for IoBackend {
    fn from_value(value: &Value) -> Option<Self> {
        match value.text()? {
            AUTO => Some(Self::Auto),
            "io_uring" => Some(Self::IoUring),
            "portable" => Some(Self::Portable),
            _ => None,
        }
    }
}

/// Which replica a consumer is sent to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReplicaSelector {
    Leader,
    /// One in the consumer's rack, if there is one in sync.
    RackAware,
}

const LEADER_SELECTOR: &str = "org.apache.kafka.common.replica.LeaderSelector";
const RACK_AWARE_SELECTOR: &str = "org.apache.kafka.common.replica.RackAwareReplicaSelector";
const SELECTORS: Check = Check::Custom {
    allowed: "org.apache.kafka.common.replica.RackAwareReplicaSelector, or empty",
    holds: |value| ReplicaSelector::from_value(value).is_some(),
};

impl FromValue for ReplicaSelector {
    fn from_value(value: &Value) -> Option<Self> {
        match value.text() {
            None | Some("" | LEADER_SELECTOR) => Some(Self::Leader),
            Some(RACK_AWARE_SELECTOR) => Some(Self::RackAware),
            Some(_) => None,
        }
    }
}
