//! The bytes of journal writes and of the entries in them.

use bytes::{Buf, BufMut};

use crate::codec::{Decoded, Malformed, get_slice};

const MAGIC: u32 = u32::from_be_bytes(*b"KLJ1");

/// Where the next write goes, unless it starts another file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Cursor {
    pub file: u32,
    pub position: u64,
    pub sequence: u64,
}

impl Cursor {
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_u32(self.file);
        out.put_u64(self.position);
        out.put_u64(self.sequence);
    }

    pub fn decode(input: &mut &[u8]) -> Decoded<Self> {
        Ok(Self {
            file: input.try_get_u32()?,
            position: input.try_get_u64()?,
            sequence: input.try_get_u64()?,
        })
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct ReplayStart {
    /// Drawn at each start. It tells this run's writes from an earlier run's, and from a record
    /// made to look like a write.
    pub nonce: u64,
    /// By [`super::JournalKind`].
    pub cursors: [Cursor; 2],
}

#[derive(Clone, Copy, Debug)]
pub(super) struct WriteHeader {
    pub sequence: u64,
    pub body_bytes: u32,
    pub body_checksum: u32,
}

impl WriteHeader {
    pub const BYTES: usize = 32;

    pub fn encode(&self, nonce: u64) -> [u8; Self::BYTES] {
        let mut bytes = [0; Self::BYTES];
        let (covered, mut checksum) = bytes.split_at_mut(Self::BYTES - 4);
        let mut out = &mut *covered;
        out.put_u32(MAGIC);
        out.put_u64(nonce);
        out.put_u64(self.sequence);
        out.put_u32(self.body_bytes);
        out.put_u32(self.body_checksum);
        checksum.put_u32(crc32c::crc32c(covered));
        bytes
    }

    /// The header at the start of `bytes`, if it is whole and from the run with this nonce.
    pub fn parse(bytes: &[u8], nonce: u64) -> Option<Self> {
        let bytes = bytes.get(..Self::BYTES)?;
        let mut fields = &bytes[12..];
        let header = Self {
            sequence: fields.get_u64(),
            body_bytes: fields.get_u32(),
            body_checksum: fields.get_u32(),
        };
        (header.encode(nonce) == bytes).then_some(header)
    }
}

/// The one history of one log that an entry belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct LogGeneration {
    pub id: u64,
    pub generation: u32,
}

/// Each entry is followed by a payload, which is empty unless its variant says otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Entry {
    /// The payload belongs at this position of this segment.
    Data { base_offset: i64, position: u32 },
    /// The payload is the log's whole state, as it was created, truncated or deleted.
    State,
    /// The log starts at this offset.
    Start(i64),
    /// Everything below this offset is on disk, partly by writes that skipped the journal.
    Promise(i64),
    /// From here on the log may acknowledge records without a sync.
    Relaxed,
    /// The payload is pairs of offsets: the log ends at the first and goes on at the second.
    Gaps,
    /// The payload is a step of compaction.
    Compaction,
}

impl Entry {
    /// The bytes before the payload.
    pub(super) const BYTES: usize = 29;

    pub(super) fn encode(self, log: LogGeneration, payload_bytes: usize) -> [u8; Self::BYTES] {
        let (tag, offset, position) = match self {
            Self::Data {
                base_offset,
                position,
            } => (1, base_offset, position),
            Self::State => (2, 0, 0),
            Self::Start(offset) => (3, offset, 0),
            Self::Promise(offset) => (4, offset, 0),
            Self::Relaxed => (5, 0, 0),
            Self::Gaps => (6, 0, 0),
            Self::Compaction => (7, 0, 0),
        };
        let mut bytes = [0; Self::BYTES];
        let mut out = &mut bytes[..];
        out.put_u8(tag);
        out.put_u64(log.id);
        out.put_u32(log.generation);
        out.put_i64(offset);
        out.put_u32(position);
        out.put_u32(payload_bytes as u32);
        bytes
    }

    pub(super) fn decode<'a>(input: &mut &'a [u8]) -> Decoded<(LogGeneration, Self, &'a [u8])> {
        let tag = input.try_get_u8()?;
        let log = LogGeneration {
            id: input.try_get_u64()?,
            generation: input.try_get_u32()?,
        };
        let (offset, position) = (input.try_get_i64()?, input.try_get_u32()?);
        let entry = match tag {
            1 => Self::Data {
                base_offset: offset,
                position,
            },
            2 => Self::State,
            3 => Self::Start(offset),
            4 => Self::Promise(offset),
            5 => Self::Relaxed,
            6 => Self::Gaps,
            7 => Self::Compaction,
            _ => return Err(Malformed),
        };
        Ok((log, entry, get_slice(input)?))
    }
}
