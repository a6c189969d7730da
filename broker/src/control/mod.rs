//! What runs on the control core, and the shards' way to it.
//!
//! [`Quorum`] keeps this node's copy of the metadata, and takes commands to the active controller.
//! On a broker, [`Membership`] registers and sends heartbeats. It also hands each committed image
//! to every shard, and releases a command's reply once all have applied it. So whatever a reply
//! confirms is on disk, and shows in this broker's next answer on any connection.

mod client;
mod directories;
mod driver;
mod error;
mod files;
mod heartbeats;
mod lease;
mod link;
mod membership;
mod metadata_file;
mod monitor;
mod network;
mod quorum;
mod roll_call;
#[cfg(test)]
mod tests;

pub use client::{ControllerClient, refusal};
pub use directories::has_other_copies;
pub use error::ControlError;
pub use link::{ImageFeed, ShardLink};
pub use membership::{Membership, Replaced};
pub use monitor::Monitor;
pub use quorum::{Commits, Quorum};
pub use roll_call::{Holding, Holdings};
