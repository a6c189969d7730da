//! Raft and the cluster's metadata state machine, without I/O.

mod command;
mod image;

pub use command::*;
pub use image::*;
