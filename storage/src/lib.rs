//! Partition logs in Kafka's format, made durable by one journal per shard and log directory.
//!
//! A [`LogDirectory`] is opened once. Each shard then opens its [`Store`] there, which recovers and
//! owns that shard's [`Log`]s. Everything but `LogDirectory` and what a read returns stays on its
//! core. `docs/storage.md` describes the files and what is durable when.

mod checkpoint_file;
mod codec;
mod compaction;
mod directory;
mod disk;
mod draft;
mod epochs;
mod error;
mod journal;
mod log;
mod log_state;
mod names;
mod options;
mod origin;
mod producers;
mod recovery;
mod rope;
mod segment;
mod space;
mod store;

pub use compaction::{Compacted, Frontier};
pub use directory::LogDirectory;
pub use error::{AppendError, ReadError, StorageError};
pub use log::{Appended, Log, ReadRequest, Records, TimedOffset};
pub use names::{LogName, shard_of};
pub use options::{CleanerOptions, CompactionConfig, LogConfig, StoreOptions};
pub use origin::Origin;
pub use segment::Part;
pub use store::Store;
