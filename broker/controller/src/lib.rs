//! Raft and the cluster's metadata state machine, without I/O.
//!
//! A [`Command`] is decided against the newest metadata, which yields records and a [`Reply`].
//! The records go through Raft as one entry, and only replaying them changes an [`Image`]. The
//! [`Controller`] ties these together and says what to write; [`format`] gives the bytes.

mod command;
mod controller;
mod decide;
pub mod format;
mod image;
pub mod names;
mod quorum;
mod replay;
mod stored;
#[cfg(test)]
mod tests;

pub use command::*;
pub use controller::{Commit, Controller, Proposal, SUPPORTED_FEATURES};
pub use decide::{MAX_OVERRIDE_BYTES, MAX_PARTITIONS_PER_BROKER, MAX_PARTITIONS_PER_COMMAND};
pub use image::{Broker, Delta, Endpoint, Image, Partition, Topic};
pub use klamm_settings::Overrides;
pub use stored::{Append, Corrupt, Identity, Stored};
