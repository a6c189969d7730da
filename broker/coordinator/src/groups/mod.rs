//! The coordinator of the groups and committed offsets in one partition of `__consumer_offsets`.

mod command;
mod settings;

pub use command::{Client, Command, Reply, Request};
pub use settings::Settings;
