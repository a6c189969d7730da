//! What a follower and a leader say to each other.
//!
//! A link opens with a [`Greeting`], framed as a Kafka request under a key of Klamm's own. After
//! that each side sends messages back to back: a tag, then big-endian fields of fixed size. A
//! *stream* is one partition under one leader epoch. The follower numbers it, and never uses a
//! number twice, so a message that crosses the stream's end is recognised and dropped.

use bytes::{Buf, BufMut, BytesMut, TryGetError};
use klamm_controller::PartitionId;
use klamm_storage::Origin;
use uuid::Uuid;

/// Far above the keys that Kafka gives out.
pub const API_KEY: i16 = 0x4b52;
const VERSION: i16 = 2;
pub const MAX_GREETING_BYTES: usize = 64 * 1024;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum WireError {
    #[error("it speaks version {0} of replication, and this node version {VERSION}")]
    Version(i16),
    #[error("it sent a message of the unknown kind {0}")]
    Tag(u8),
    #[error("it sent a negative offset, epoch or length")]
    Negative,
    #[error("the origin of a log is malformed")]
    Origin,
    #[error("its message ends early")]
    Incomplete,
}

impl From<TryGetError> for WireError {
    fn from(_: TryGetError) -> Self {
        Self::Incomplete
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Greeting {
    pub follower: i32,
    pub broker_epoch: u64,
    pub leader: i32,
    /// How many shards the follower takes the leader to have, and the one that it wants.
    pub shards: u16,
    pub shard: u16,
    pub cluster_id: Vec<u8>,
}

impl Greeting {
    /// Writes a whole frame.
    pub fn encode(&self, out: &mut BytesMut) {
        let mut body = Vec::new();
        body.put_i16(API_KEY);
        body.put_i16(VERSION);
        body.put_i32(self.follower);
        body.put_u64(self.broker_epoch);
        body.put_i32(self.leader);
        body.put_u16(self.shards);
        body.put_u16(self.shard);
        body.put_slice(&self.cluster_id);
        out.put_u32(body.len() as u32);
        out.put_slice(&body);
    }

    /// Reads a frame without its size.
    pub fn decode(mut frame: &[u8]) -> Result<Self, WireError> {
        frame.try_get_i16()?;
        match frame.try_get_i16()? {
            VERSION => Ok(Self {
                follower: frame.try_get_i32()?,
                broker_epoch: frame.try_get_u64()?,
                leader: frame.try_get_i32()?,
                shards: frame.try_get_u16()?,
                shard: frame.try_get_u16()?,
                cluster_id: frame.to_vec(),
            }),
            other => Err(WireError::Version(other)),
        }
    }
}

/// Where a follower's log stands. All of it is durable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Standing {
    pub start_offset: i64,
    pub end_offset: i64,
    /// Above the end only in an empty log that awaits the batch around the leader's start.
    pub wanted_offset: i64,
    /// See [`klamm_storage::Log::purged_offset`].
    pub purged_offset: i64,
    /// Of the last batch; `None` in an empty log.
    pub last_epoch: Option<i32>,
    pub is_damaged: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Follow {
    pub stream: u64,
    pub partition: PartitionId,
    pub leader_epoch: i32,
    pub standing: Standing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ToLeader {
    Pulse,
    /// The leader may send this many more bytes of records.
    Credit(u64),
    Follow(Follow),
    Synced {
        stream: u64,
        offset: i64,
    },
    /// The follower's log durably starts here.
    Started {
        stream: u64,
        offset: i64,
    },
    Leave {
        stream: u64,
        is_deposed: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ToFollower {
    Pulse,
    /// The answer to the greeting. The link ends here if the follower assumed another number.
    Welcome {
        shards: u16,
    },
    /// The first one on a stream says that the follower's log is a prefix of the leader's.
    Marks {
        stream: u64,
        high_watermark: i64,
        start_offset: i64,
        /// Every replica has the records below this. Only for a compacted partition.
        replicated_offset: i64,
    },
    /// `length` bytes of whole batches follow.
    Records {
        stream: u64,
        high_watermark: i64,
        length: usize,
    },
    /// Ends the stream: the logs agree at most up to where `epoch` ends on the leader.
    Diverged {
        stream: u64,
        epoch: i32,
        end_offset: i64,
    },
    /// Ends the stream: nothing in the follower's log is of use. The offsets are the leader's.
    StartOver {
        stream: u64,
        end_offset: i64,
        origin: Box<Origin>,
    },
}

fn offset(input: &mut &[u8]) -> Result<i64, WireError> {
    not_negative(input.try_get_i64()?)
}

fn epoch(input: &mut &[u8]) -> Result<i32, WireError> {
    not_negative(input.try_get_i32()?)
}

fn origin(input: &mut &[u8]) -> Result<Origin, WireError> {
    let (requested, available) = (input.try_get_u32()? as usize, input.len());
    let cut = bytes::TryGetError {
        requested,
        available,
    };
    Origin::from_bytes(input.split_off(..requested).ok_or(cut)?).ok_or(WireError::Origin)
}

fn not_negative<T: Default + Ord>(number: T) -> Result<T, WireError> {
    Some(number)
        .filter(|it| *it >= T::default())
        .ok_or(WireError::Negative)
}

fn put_head(out: &mut BytesMut, tag: u8, stream: u64) {
    out.put_u8(tag);
    out.put_u64(stream);
}

impl ToLeader {
    pub fn encode(self, out: &mut BytesMut) {
        match self {
            Self::Pulse => out.put_u8(0),
            Self::Credit(bytes) => put_head(out, 1, bytes),
            Self::Follow(follow) => {
                put_head(out, 2, follow.stream);
                out.put_u128(follow.partition.topic.as_u128());
                out.put_i32(follow.partition.index);
                out.put_i32(follow.leader_epoch);
                out.put_i64(follow.standing.start_offset);
                out.put_i64(follow.standing.end_offset);
                out.put_i64(follow.standing.wanted_offset);
                out.put_i64(follow.standing.purged_offset);
                out.put_i32(follow.standing.last_epoch.unwrap_or(-1));
                out.put_u8(follow.standing.is_damaged.into());
            }
            Self::Synced { stream, offset } => {
                put_head(out, 3, stream);
                out.put_i64(offset);
            }
            Self::Started { stream, offset } => {
                put_head(out, 4, stream);
                out.put_i64(offset);
            }
            Self::Leave { stream, is_deposed } => {
                put_head(out, 5, stream);
                out.put_u8(is_deposed.into());
            }
        }
    }

    /// After an error, `input` is anywhere.
    pub fn decode(input: &mut &[u8]) -> Result<Self, WireError> {
        Ok(match input.try_get_u8()? {
            0 => Self::Pulse,
            1 => Self::Credit(input.try_get_u64()?),
            2 => Self::Follow(Follow {
                stream: input.try_get_u64()?,
                partition: PartitionId {
                    topic: Uuid::from_u128(input.try_get_u128()?),
                    index: input.try_get_i32()?,
                },
                leader_epoch: epoch(input)?,
                standing: Standing {
                    start_offset: offset(input)?,
                    end_offset: offset(input)?,
                    wanted_offset: offset(input)?,
                    purged_offset: offset(input)?,
                    last_epoch: not_negative(input.try_get_i32()?).ok(),
                    is_damaged: input.try_get_u8()? != 0,
                },
            }),
            3 => Self::Synced {
                stream: input.try_get_u64()?,
                offset: offset(input)?,
            },
            4 => Self::Started {
                stream: input.try_get_u64()?,
                offset: offset(input)?,
            },
            5 => Self::Leave {
                stream: input.try_get_u64()?,
                is_deposed: input.try_get_u8()? != 0,
            },
            tag => return Err(WireError::Tag(tag)),
        })
    }
}

impl ToFollower {
    pub fn encode(self, out: &mut BytesMut) {
        match self {
            Self::Pulse => out.put_u8(0),
            Self::Welcome { shards } => {
                out.put_u8(1);
                out.put_u16(shards);
            }
            Self::Marks {
                stream,
                high_watermark,
                start_offset,
                replicated_offset,
            } => {
                put_head(out, 2, stream);
                out.put_i64(high_watermark);
                out.put_i64(start_offset);
                out.put_i64(replicated_offset);
            }
            Self::Records {
                stream,
                high_watermark,
                length,
            } => {
                put_head(out, 3, stream);
                out.put_i64(high_watermark);
                out.put_i32(length as i32);
            }
            Self::Diverged {
                stream,
                epoch,
                end_offset,
            } => {
                put_head(out, 4, stream);
                out.put_i32(epoch);
                out.put_i64(end_offset);
            }
            Self::StartOver {
                stream,
                end_offset,
                origin,
            } => {
                put_head(out, 5, stream);
                out.put_i64(end_offset);
                let origin = origin.to_bytes();
                out.put_u32(origin.len() as u32);
                out.put_slice(&origin);
            }
        }
    }

    /// After an error, `input` is anywhere.
    pub fn decode(input: &mut &[u8]) -> Result<Self, WireError> {
        Ok(match input.try_get_u8()? {
            0 => Self::Pulse,
            1 => Self::Welcome {
                shards: input.try_get_u16()?,
            },
            2 => Self::Marks {
                stream: input.try_get_u64()?,
                high_watermark: offset(input)?,
                start_offset: offset(input)?,
                replicated_offset: offset(input)?,
            },
            3 => Self::Records {
                stream: input.try_get_u64()?,
                high_watermark: offset(input)?,
                length: not_negative(input.try_get_i32()?)? as usize,
            },
            4 => Self::Diverged {
                stream: input.try_get_u64()?,
                epoch: epoch(input)?,
                end_offset: offset(input)?,
            },
            5 => Self::StartOver {
                stream: input.try_get_u64()?,
                end_offset: offset(input)?,
                origin: Box::new(origin(input)?),
            },
            tag => return Err(WireError::Tag(tag)),
        })
    }
}
