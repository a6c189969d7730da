//! Tests over a socket, one file per API, that hold for Klamm and for Apache Kafka 4.4 alike.
//!
//! Each test starts a Klamm of its own, with three shards. To run the same tests with other settings, or on a
//! one-node Kafka that has the settings in `broker::FOR_GROUPS` and otherwise the defaults:
//!
//! ```text
//! KLAMM_TEST_SETTINGS='num.shards=1 io.backend=portable' cargo test --test wire
//! KLAMM_TEST_KAFKA_ADDRESS=127.0.0.1:9092 KLAMM_TEST_KAFKA_CLASSPATH='kafka/libs/*' \
//!     cargo test --test wire -- --skip klamm_only
//! ```
//!
//! The class path serves the tests that restart or reconfigure a broker, which start a Kafka of their own. Where the
//! two brokers differ on purpose, a test asserts what each does. `klamm_only` holds the hostile input, which goes
//! only to a Klamm that the test started.

#![allow(
    clippy::disallowed_methods,
    clippy::disallowed_types,
    reason = "these tests are outside the simulated broker"
)]

#[path = "../support/mod.rs"]
mod support;

mod batches;
mod broker;
mod client;
mod coverage;
mod kafka;

mod alter_configs;
mod api_versions;
mod compaction;
mod connections;
mod consumer_groups;
mod create_partitions;
mod create_topics;
mod delete_records;
mod delete_topics;
mod describe_cluster;
mod describe_configs;
mod describe_quorum;
mod describe_topic_partitions;
mod elect_leaders;
mod fetch;
mod fetch_sessions;
mod fetch_waiting;
mod find_coordinator;
mod groups;
mod idempotence;
mod incremental_alter_configs;
mod init_producer_id;
mod klamm_only;
mod limits;
mod list_config_resources;
mod list_offsets;
mod manual;
mod metadata;
mod offset_for_leader_epoch;
mod produce;
mod produce_validation;
mod restarts;
mod retention;
mod settings_table;
mod unregister_broker;
mod update_features;

/// What nearly every test file uses.
mod prelude {
    pub use bytes::Bytes;
    pub use kafka_protocol::ResponseError::*;
    pub use kafka_protocol::messages::*;
    pub use uuid::Uuid;

    pub(crate) use crate::batches;
    pub use crate::broker::{Broker, Kind, start};
    pub use crate::client::{Client, Outcome, name, outcome, text};
    pub(crate) use crate::coverage::every_version;
    pub use crate::create_topics::Topic;
}
