//! The building blocks of Klamm's own stored formats. All are big-endian, like Kafka's.

use std::path::Path;

use bytes::{Buf, BufMut, TryGetError};

use crate::error::{Result, StorageError};

/// Bytes that passed their checksum do not follow their format.
#[derive(Debug)]
pub(crate) struct Malformed;

impl From<TryGetError> for Malformed {
    fn from(_: TryGetError) -> Self {
        Self
    }
}

pub(crate) type Decoded<T> = Result<T, Malformed>;

pub(crate) fn put_list<T>(
    out: &mut Vec<u8>,
    items: impl ExactSizeIterator<Item = T>,
    mut put: impl FnMut(&mut Vec<u8>, T),
) {
    out.put_u32(items.len() as u32);
    items.for_each(|item| put(out, item));
}

pub(crate) fn get_list<T, C: FromIterator<T>>(
    input: &mut &[u8],
    mut get: impl FnMut(&mut &[u8]) -> Decoded<T>,
) -> Decoded<C> {
    (0..input.try_get_u32()?).map(|_| get(input)).collect()
}

pub(crate) fn get_slice<'a>(input: &mut &'a [u8]) -> Decoded<&'a [u8]> {
    let length = input.try_get_u32()? as usize;
    input.split_off(..length).ok_or(Malformed)
}

pub(crate) fn put_text(out: &mut Vec<u8>, text: &str) {
    out.put_u32(text.len() as u32);
    out.put_slice(text.as_bytes());
}

pub(crate) fn get_text(input: &mut &[u8]) -> Decoded<String> {
    String::from_utf8(get_slice(input)?.to_vec()).map_err(|_| Malformed)
}

/// A whole file: magic, version, body, and a CRC-32C of those three.
pub(crate) struct Envelope {
    pub magic: [u8; 8],
    pub version: u32,
}

impl Envelope {
    pub fn begin(&self) -> Vec<u8> {
        [&self.magic[..], &self.version.to_be_bytes()].concat()
    }

    pub fn open<T>(
        &self,
        path: &Path,
        contents: &[u8],
        decode: impl FnOnce(&mut &[u8]) -> Decoded<T>,
    ) -> Result<T> {
        let (version, mut body) = contents
            .split_last_chunk()
            .filter(|(covered, sum)| crc32c::crc32c(covered) == u32::from_be_bytes(**sum))
            .and_then(|(covered, _)| covered.strip_prefix(&self.magic)?.split_first_chunk())
            .ok_or_else(|| StorageError::damaged(path, "its checksum does not match"))?;
        let version = u32::from_be_bytes(*version);
        if version != self.version {
            let reason = format!(
                "it has format version {version}, and this release of Klamm reads version {}",
                self.version
            );
            return Err(StorageError::refused(path, reason));
        }
        decode(&mut body)
            .map_err(|Malformed| StorageError::damaged(path, "it does not follow its format"))
    }
}
