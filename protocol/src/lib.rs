//! Kafka's wire format: frames, the version table, record batches and codecs.
//!
//! Nothing here does I/O or reads a clock, and no input makes it panic. Most messages are
//! `kafka-protocol`'s structs, read and written through [`frame`]. Produce and Fetch carry
//! record bytes, so [`produce`] and [`fetch`] handle them without copying.

pub mod batch;
pub mod codec;
pub mod fetch;
pub mod frame;
pub mod id;
pub mod produce;
mod varint;
pub mod versions;
mod wire;

pub use kafka_protocol::ResponseError as ErrorCode;
pub use kafka_protocol::messages::ApiKey;
pub use wire::{Endpoint, Leader, Reader, TopicRef, Writer};
