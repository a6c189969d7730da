//! Raft and the cluster's metadata state machine, without I/O.
//!
//! A [`Command`] is decided against the newest metadata, which yields records and a [`Reply`].
//! The records go through Raft as one entry, and only replaying them changes an [`Image`]. The
//! [`Controller`] ties these together and says what to write; [`format`] gives the bytes.
//! A [`Member`] is a controller among its peers, and a node is [`Joining`] until it has metadata.

mod checksum;
mod command;
mod controller;
mod decide;
mod features;
pub mod format;
mod image;
mod joining;
mod liveness;
mod member;
pub mod names;
mod quorum;
mod records;
mod replay;
mod report;
mod stored;
#[cfg(test)]
mod tests;

pub use command::*;
pub use controller::{Commit, Controller, Proposal};
pub use decide::{MAX_OVERRIDE_BYTES, MAX_PARTITIONS_PER_BROKER, MAX_PARTITIONS_PER_COMMAND};
pub use features::{SUPPORTED_FEATURES, supported_features};
pub use image::{Broker, Delta, Endpoint, Image, NO_LEADER, Partition, Topic};
pub use joining::Joining;
pub use klamm_settings::Overrides;
pub use liveness::{Action, Liveness, Probe};
pub use member::{Link, Member, QuorumStatus, ReplicaStatus, Route};
pub use quorum::TICKS_PER_ELECTION_TIMEOUT;
pub use report::*;
pub use stored::{Append, Corrupt, Identity, Stored};
