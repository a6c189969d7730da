//! Broker, topic and group settings under Kafka's names. This crate does no I/O.
//!
//! Each setting is declared once, and that declaration gives its typed field, its validation, its
//! answer to DescribeConfigs and its row in the manual. [`review`] judges what a node is started
//! with. [`Layers`] puts the overrides made through the config APIs on top of that.

mod alter;
mod broker;
mod cleaner;
mod coordinator;
mod definition;
mod group;
mod identity;
mod layers;
mod listeners;
mod provider;
mod review;
mod spelling;
mod topic;
mod unused;
mod value;

pub use alter::{Alteration, Edit, Refusal, Scope};
pub use broker::{BrokerSettings, IoBackend, MAX_SHARDS, ReplicaSelector};
pub use cleaner::CleanerSettings;
pub use coordinator::{Assignor, CoordinatorSettings, MigrationPolicy, RebalanceProtocols};
pub use group::GroupSettings;
pub use identity::Voter;
pub use layers::{Described, Layers, Overrides, Source, Synonym};
pub use listeners::Listener;
pub use provider::Provider;
pub use review::{Entry, Finding, SettingsError, Verdict, review};
pub use topic::{CleanupPolicy, Compression, ElectionRules, TimestampType, TopicSettings};
pub use value::{Quoted, Type};

#[cfg(test)]
mod tests;
