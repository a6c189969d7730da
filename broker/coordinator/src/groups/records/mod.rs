//! The records of `__consumer_offsets`, byte for byte as Kafka writes them.
//!
//! A key starts with the record's type and a value with its version, each in two bytes.

pub mod classic;
pub mod offset;

use bytes::BufMut;
use klamm_protocol::{Reader, Writer};

use crate::machine::Unreadable;

/// The longest string that a record can hold.
pub const MAX_TEXT_BYTES: usize = i16::MAX as usize;

/// A key's type, and a reader of its fields.
pub fn open_key(key: &[u8]) -> Result<(i16, Reader<'_>), Unreadable> {
    let mut fields = Reader {
        input: key,
        flexible: false,
    };
    Ok((fields.i16().ok_or(Unreadable::Malformed)?, fields))
}

/// The versions that the values of one type of record come in.
pub struct Versions {
    pub record_type: i16,
    pub latest: i16,
    pub flexible_from: i16,
}

impl Versions {
    /// Starts a key of this type.
    pub fn key<'a>(&self, out: &'a mut Vec<u8>) -> Writer<'a, Vec<u8>> {
        out.put_i16(self.record_type);
        Writer {
            out,
            flexible: false,
        }
    }

    /// Starts a value.
    pub fn value<'a>(&self, version: i16, out: &'a mut Vec<u8>) -> Writer<'a, Vec<u8>> {
        out.put_i16(version);
        let flexible = version >= self.flexible_from;
        Writer { out, flexible }
    }

    /// Gives `read` a value's version and fields.
    pub fn read<'a, T>(
        &self,
        value: &'a [u8],
        read: impl FnOnce(i16, &mut Reader<'a>) -> Option<T>,
    ) -> Result<T, Unreadable> {
        let (version, mut fields) = open_key(value)?;
        if !(0..=self.latest).contains(&version) {
            return Err(Unreadable::UnknownVersion {
                record_type: self.record_type,
                version,
            });
        }
        fields.flexible = version >= self.flexible_from;
        read(version, &mut fields).ok_or(Unreadable::Malformed)
    }
}
