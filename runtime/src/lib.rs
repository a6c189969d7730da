//! The one seam between Klamm and the machine: tasks, time, randomness, sockets, files and
//! cross-core queues.
//!
//! Code above this crate holds concrete handles ([`Host`], [`Core`], [`File`], [`Socket`]) and
//! never learns which back end is behind them. A back end implements the traits in [`backend`].

pub mod backend;
mod buffer;
#[doc(hidden)]
pub mod contract;
mod file;
mod handle;
pub mod local;
mod net;
pub mod oneshot;
pub mod process;
pub mod queue;
mod real;
mod time;

pub use buffer::{AlignedBuffer, BLOCK_BYTES, MAX_BUFFER_BYTES, release_spare_buffers};
pub use file::{Advice, DirectoryEntry, Durability, File, FileLock, FileRange, OpenOptions};
pub use handle::{Core, CoreOptions, Host, Priority};
pub use net::{Connection, Listener, Socket, SocketOptions};
pub use real::Backend;
pub use time::Instant;
