//! The bytes of the metadata file, and in [`peer`] those between nodes.
//!
//! The file is a run of frames: a base, which holds a snapshot, and then one for each append.
//! Every frame fills whole blocks of its own and is durable before the next is written. So a bad
//! frame is a torn end if no other follows it, and damage if one does.

pub mod peer;
pub(crate) mod v1;

use bytes::{Buf, BufMut, Bytes};
use rkyv::api::high::{HighDeserializer, HighSerializer, HighValidator};
use rkyv::bytecheck::CheckBytes;
use rkyv::rancor;
use rkyv::ser::allocator::ArenaHandle;
use rkyv::util::AlignedVec;

use crate::{Append, Corrupt, Stored};

/// Frames start and end at multiples of this.
pub const BLOCK_BYTES: usize = 4096;

const VERSION: u32 = 1;
const MAGIC: &[u8; 4] = b"KLMD";
/// The checksum, the magic and the file's id: what shows that a block starts a frame.
const MARK_BYTES: usize = 16;
/// The mark, the position, the version and the payload's length.
const HEADER_BYTES: usize = MARK_BYTES + 16;

/// A metadata file's contents.
#[derive(Debug)]
pub struct Recovered {
    pub stored: Stored,
    pub file_id: u64,
    /// The length of the first frame.
    pub base_bytes: u64,
    /// Where the last whole frame ends.
    pub end: u64,
    /// Whether something other than zeros follows that.
    pub is_torn: bool,
}

/// The start of a new file. `file_id` is random, so that nothing a client chose and nothing left
/// from another file can pass for one of its frames.
pub fn encode_base(file_id: u64, stored: &Stored) -> Bytes {
    encode_frame(file_id, 0, &serialize(&stored.0))
}

pub fn encode_append(file_id: u64, position: u64, append: &Append) -> Bytes {
    encode_frame(file_id, position, &serialize(&append.0))
}

pub fn recover(file: &[u8]) -> Result<Recovered, Corrupt> {
    let no_snapshot = || Corrupt::new("the snapshot at its start is missing or damaged");
    let first = Frame::parse(file, 0).ok_or_else(no_snapshot)?;
    let mut stored = Stored(first.decode()?);
    let mut end = first.bytes;
    while let Some(frame) = Frame::parse(file, end).filter(|next| next.file_id == first.file_id) {
        stored.apply(Append(frame.decode()?))?;
        end += frame.bytes;
    }
    let mut later_blocks = file[end..].chunks(BLOCK_BYTES).skip(1);
    if later_blocks.any(|block| block.get(4..MARK_BYTES) == file.get(4..MARK_BYTES)) {
        return Err(Corrupt::new(format!(
            "the write at byte {end} is damaged, and later ones follow it"
        )));
    }
    Ok(Recovered {
        stored,
        file_id: first.file_id,
        base_bytes: first.bytes as u64,
        end: end as u64,
        is_torn: (file[end..].chunks(BLOCK_BYTES))
            .any(|block| *block != [0; BLOCK_BYTES][..block.len()]),
    })
}

fn encode_frame(file_id: u64, position: u64, payload: &[u8]) -> Bytes {
    let bytes = (HEADER_BYTES + payload.len()).next_multiple_of(BLOCK_BYTES);
    let mut frame = Vec::with_capacity(bytes);
    frame.put_u32_le(0);
    frame.put_slice(MAGIC);
    frame.put_u64_le(file_id);
    frame.put_u64_le(position);
    frame.put_u32_le(VERSION);
    frame.put_u32_le(u32::try_from(payload.len()).expect("the metadata's limits keep it small"));
    frame.put_slice(payload);
    frame.resize(bytes, 0);
    let checksum = crc32c::crc32c(&frame[4..]);
    frame[..4].copy_from_slice(&checksum.to_le_bytes());
    frame.into()
}

struct Frame<'a> {
    file_id: u64,
    version: u32,
    payload: &'a [u8],
    bytes: usize,
}

impl<'a> Frame<'a> {
    /// The frame at `position`, if it is whole.
    fn parse(file: &'a [u8], position: usize) -> Option<Self> {
        let mut header = file[position..].get(..HEADER_BYTES)?;
        let checksum = header.get_u32_le();
        let has_magic = header.get_u32_le().to_le_bytes() == *MAGIC;
        let file_id = header.get_u64_le();
        let is_in_place = header.get_u64_le() == position as u64;
        let version = header.get_u32_le();
        let payload_end = HEADER_BYTES + header.get_u32_le() as usize;
        let frame = file[position..].get(..payload_end.next_multiple_of(BLOCK_BYTES))?;
        (has_magic && is_in_place && crc32c::crc32c(&frame[4..]) == checksum).then(|| Self {
            file_id,
            version,
            payload: &frame[HEADER_BYTES..payload_end],
            bytes: frame.len(),
        })
    }

    fn decode<T: Decodable>(&self) -> Result<T, Corrupt> {
        deserialize(self.version, self.payload)
    }
}

/// An entry's or a snapshot's data. It has a version of its own, since Raft carries it unchanged
/// between nodes and files.
pub(crate) fn encode_records(records: Vec<v1::Record>) -> Vec<u8> {
    [&VERSION.to_le_bytes(), serialize(&records).as_slice()].concat()
}

pub(crate) fn decode_records(data: &[u8]) -> Result<Vec<v1::Record>, Corrupt> {
    match data.split_first_chunk() {
        Some((version, payload)) => deserialize(u32::from_le_bytes(*version), payload),
        None if data.is_empty() => Ok(Vec::new()),
        None => Err(Corrupt::new("an entry is too short to have a version")),
    }
}

pub(crate) fn encode_voters(voters: &Vec<v1::Identity>) -> Vec<u8> {
    serialize(voters).into_vec()
}

pub(crate) fn decode_voters(bytes: &[u8]) -> Vec<v1::Identity> {
    read_payload(bytes).expect("they were encoded by this process")
}

fn serialize<T>(value: &T) -> AlignedVec
where
    T: for<'a> rkyv::Serialize<HighSerializer<AlignedVec, ArenaHandle<'a>, rancor::Error>>,
{
    rkyv::to_bytes(value).expect("the metadata's limits keep it within rkyv's")
}

fn deserialize<T: Decodable>(version: u32, payload: &[u8]) -> Result<T, Corrupt> {
    if version != VERSION {
        return Err(Corrupt::other_version(format!(
            "it has format version {version}, and this release reads only version {VERSION}"
        )));
    }
    read_payload(payload)
}

fn read_payload<T: Decodable>(payload: &[u8]) -> Result<T, Corrupt> {
    let mut aligned = AlignedVec::<16>::with_capacity(payload.len());
    aligned.extend_from_slice(payload);
    T::validate_and_read(&aligned).map_err(|error| Corrupt::new(format!("bad layout: {error}")))
}

trait Decodable: Sized {
    fn validate_and_read(bytes: &[u8]) -> Result<Self, rancor::Error>;
}

impl<T: rkyv::Archive> Decodable for T
where
    T::Archived: for<'a> CheckBytes<HighValidator<'a, rancor::Error>>
        + rkyv::Deserialize<T, HighDeserializer<rancor::Error>>,
{
    fn validate_and_read(bytes: &[u8]) -> Result<Self, rancor::Error> {
        rkyv::from_bytes(bytes)
    }
}
