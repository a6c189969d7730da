//! A Kafka-compatible broker that syncs every record before it acknowledges.
//!
//! [`node::run`] is the whole broker, on any of the runtime's back ends. `docs/requests.md` follows
//! a request through it.

mod acceptor;
mod api;
mod connection;
mod control;
mod coordinator;
mod dial;
pub mod node;
mod replication;
mod shard;
#[cfg(test)]
mod testing;
