//! The 61 bytes before a batch's records, and the checksum among them.

use crate::codec::Codec;

pub const HEADER_BYTES: usize = 61;
/// Where the CRC-32C is, big-endian.
pub const CHECKSUM_AT: usize = 17;
/// The checksum covers the batch from here on, so not its base offset or leader epoch.
pub const CHECKSUM_FROM: usize = 21;
pub const NO_TIMESTAMP: i64 = -1;

/// The base offset and the length, which counts the bytes after itself.
pub(super) const PREFIX_BYTES: usize = 12;
pub(super) const LENGTH_AT: usize = 8;
pub(super) const MAGIC_AT: usize = 16;
pub(super) const MAGIC: u8 = 2;

pub(super) const CODEC_MASK: i16 = 0x07;
pub(super) const LOG_APPEND_TIME: i16 = 0x08;
pub(super) const TRANSACTIONAL: i16 = 0x10;
const CONTROL: i16 = 0x20;
pub(super) const DELETE_HORIZON: i16 = 0x40;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub base_offset: i64,
    /// Of the whole batch, this header included.
    pub size_bytes: usize,
    pub leader_epoch: i32,
    pub attributes: i16,
    pub last_offset_delta: i32,
    pub base_timestamp: i64,
    pub max_timestamp: i64,
    pub producer_id: i64,
    pub producer_epoch: i16,
    pub base_sequence: i32,
    pub record_count: i32,
}

impl Header {
    /// Reads the header that `bytes` starts with; the records need not follow. `None` if it is
    /// cut, its magic is not 2, its length is too small or its last offset delta is negative.
    #[inline]
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let bytes = bytes.first_chunk::<HEADER_BYTES>()?;
        let length = usize::try_from(i32::from_be_bytes(field(bytes, LENGTH_AT))).ok()?;
        let header = Self {
            base_offset: i64::from_be_bytes(field(bytes, 0)),
            size_bytes: PREFIX_BYTES + length,
            leader_epoch: i32::from_be_bytes(field(bytes, 12)),
            attributes: i16::from_be_bytes(field(bytes, 21)),
            last_offset_delta: i32::from_be_bytes(field(bytes, 23)),
            base_timestamp: i64::from_be_bytes(field(bytes, 27)),
            max_timestamp: i64::from_be_bytes(field(bytes, 35)),
            producer_id: i64::from_be_bytes(field(bytes, 43)),
            producer_epoch: i16::from_be_bytes(field(bytes, 51)),
            base_sequence: i32::from_be_bytes(field(bytes, 53)),
            record_count: i32::from_be_bytes(field(bytes, 57)),
        };
        let valid = bytes[MAGIC_AT] == MAGIC
            && header.size_bytes >= HEADER_BYTES
            && header.last_offset_delta >= 0;
        valid.then_some(header)
    }

    /// The header's bytes, with `checksum` in its place.
    #[inline]
    pub fn encode(&self, checksum: u32) -> [u8; HEADER_BYTES] {
        use bytes::BufMut;
        let mut bytes = [0; HEADER_BYTES];
        let mut out = &mut bytes[..];
        out.put_i64(self.base_offset);
        out.put_i32((self.size_bytes - PREFIX_BYTES) as i32);
        out.put_i32(self.leader_epoch);
        out.put_u8(MAGIC);
        out.put_u32(checksum);
        out.put_i16(self.attributes);
        out.put_i32(self.last_offset_delta);
        out.put_i64(self.base_timestamp);
        out.put_i64(self.max_timestamp);
        out.put_i64(self.producer_id);
        out.put_i16(self.producer_epoch);
        out.put_i32(self.base_sequence);
        out.put_i32(self.record_count);
        bytes
    }

    /// Writes this header over the start of a whole batch, with the checksum that then holds.
    pub fn seal(&self, batch: &mut [u8]) {
        batch[..HEADER_BYTES].copy_from_slice(&self.encode(0));
        let checksum = crc32c::crc32c(&batch[CHECKSUM_FROM..]);
        batch[CHECKSUM_AT..CHECKSUM_FROM].copy_from_slice(&checksum.to_be_bytes());
    }

    /// Wraps rather than fails, since no checksum vouches for a base offset.
    #[inline]
    pub fn last_offset(&self) -> i64 {
        self.base_offset.wrapping_add(self.last_offset_delta.into())
    }

    /// Sequences go from `i32::MAX` back to 0.
    #[inline]
    pub fn last_sequence(&self) -> i32 {
        self.base_sequence.wrapping_add(self.last_offset_delta) & i32::MAX
    }

    /// `None` for a number that no codec has.
    #[inline]
    pub fn codec(&self) -> Option<Codec> {
        Codec::ALL
            .get((self.attributes & CODEC_MASK) as usize)
            .copied()
    }

    #[inline]
    pub fn has_producer_id(&self) -> bool {
        self.producer_id >= 0
    }

    /// Whether the broker's time, in `max_timestamp`, stands for every record's.
    #[inline]
    pub fn is_log_append_time(&self) -> bool {
        self.attributes & LOG_APPEND_TIME != 0
    }

    #[inline]
    pub fn is_transactional(&self) -> bool {
        self.attributes & TRANSACTIONAL != 0
    }

    #[inline]
    pub fn is_control(&self) -> bool {
        self.attributes & CONTROL != 0
    }

    /// The time from which compaction may drop its tombstones, if one has been set.
    #[inline]
    pub fn delete_horizon_ms(&self) -> Option<i64> {
        (self.attributes & DELETE_HORIZON != 0).then_some(self.base_timestamp)
    }
}

#[inline(always)]
fn field<const N: usize>(header: &[u8; HEADER_BYTES], at: usize) -> [u8; N] {
    *header[at..]
        .first_chunk()
        .expect("the field is inside the header")
}

/// Whether `batch`, which is exactly one batch, has the checksum of its bytes.
#[inline]
pub fn checksum_holds(batch: &[u8]) -> bool {
    batch.first_chunk().is_some_and(|header| {
        u32::from_be_bytes(field(header, CHECKSUM_AT)) == crc32c::crc32c(&batch[CHECKSUM_FROM..])
    })
}

/// The whole batches that `bytes` starts with. Ends before one that is cut or has no valid header.
pub fn split(mut bytes: &[u8]) -> impl Iterator<Item = (Header, &[u8])> {
    std::iter::from_fn(move || {
        let header = Header::parse(bytes)?;
        Some((header, bytes.split_off(..header.size_bytes)?))
    })
}
