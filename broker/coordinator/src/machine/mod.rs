//! The pattern of every coordinator: a command yields records and replies, and only replaying
//! records changes what is durable.
//!
//! A [`Machine`] holds the state of one partition of an internal topic. Its host, on the shard that
//! leads the partition, wraps it in a [`Driver`] and keeps to these rules:
//!
//! 1. Load the whole log, then start the machine, and only then give it commands.
//! 2. After any number of steps, append the driver's batches in order and apply its timer changes.
//! 3. Release a reply only when all the batches made before it was drained are committed under the
//!    leadership that made them. That holds for a command that wrote nothing too, since it may have
//!    read what is not committed yet.
//! 4. After a failed append or a lost leadership, answer every open command with
//!    [`Machine::refusal`] and drop the driver. The state is ahead of the log and has no way back.

mod driver;
mod records;
mod turn;

use std::fmt::Debug;
use std::hash::Hash;

pub use driver::{Driver, LoadError};
use klamm_protocol::ErrorCode;
pub use records::BATCH_BYTES;
pub use turn::{Turn, World};

/// Names a command until its reply. The host chooses it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Token(pub u64);

pub trait Machine: Sized {
    type Command;
    type Reply;
    /// Says what a deadline is for. There is at most one deadline for each value.
    type Timer: Clone + Debug + Eq + Hash;

    /// Applies one record, from the log or just written. No value means a tombstone.
    fn replay(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<(), Unreadable>;

    /// The whole log has been replayed.
    fn start(&mut self, turn: &mut Turn<'_, Self>);

    /// `token` gets exactly one reply, in this turn or a later one.
    fn handle(&mut self, token: Token, command: &Self::Command, turn: &mut Turn<'_, Self>);

    fn expire(&mut self, timer: Self::Timer, turn: &mut Turn<'_, Self>);

    /// The topics with these names were created, deleted or given more partitions.
    fn topics_changed(&mut self, names: &[&str], turn: &mut Turn<'_, Self>);

    /// The reply that says `error` of everything in `command`.
    fn refusal(command: &Self::Command, error: ErrorCode) -> Self::Reply;
}

/// Why a record was not replayed. But for an unknown type, loading stops: to go on would lose state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
    /// Left by a newer release. Loading skips it, as Kafka does.
    #[error("its type, {0}, is unknown")]
    UnknownType(i16),
    #[error("version {version} of its type, {record_type}, is unknown")]
    UnknownVersion { record_type: i16, version: i16 },
    #[error("it is malformed")]
    Malformed,
}
