//! Frames and their headers, and `kafka-protocol`'s messages inside them.
//!
//! On the wire a frame follows its size, a big-endian `i32`. Readers here take the frame without
//! that size; writers append both.

use std::borrow::Cow;
use std::ops::Range;

use bytes::{Buf, Bytes};
use kafka_protocol::protocol::buf::{ByteBuf, ByteBufMut, NotEnoughBytesError};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request};

use crate::wire::{Reader, Writer};
use crate::{ApiKey, versions};

/// The length of the size before each frame.
pub const SIZE_BYTES: usize = 4;
/// The most fields that a request may have, counting those of each array element. A decoded
/// struct is up to a hundred times its size on the wire, so a limit on bytes would not do.
pub const MAX_REQUEST_FIELDS: usize = 1 << 20;

/// A frame that can't be answered. Kafka closes the connection, except as noted.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("the frame's header is cut or malformed")]
    Header,
    #[error("API key {0} is not served")]
    UnknownApi(i16),
    /// For ApiVersions, the answer is UNSUPPORTED_VERSION in the layout of version 0.
    #[error("version {version} of {api:?} is not served")]
    UnsupportedVersion {
        api: ApiKey,
        version: i16,
        correlation_id: i32,
    },
    #[error("the message has too many entries")]
    TooManyEntries,
    #[error("the message is cut or malformed")]
    Body,
}

/// A message that can't be written. The buffer is left as it was before the frame.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum EncodeError {
    #[error("a frame can't hold {0} bytes")]
    TooLarge(usize),
    /// Such as a field that is set although this version lacks it.
    #[error("the message does not fit version {version}: {reason}")]
    Message { version: i16, reason: String },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RequestHeader<'a> {
    pub api: ApiKey,
    pub version: i16,
    pub correlation_id: i32,
    pub client_id: Option<Cow<'a, str>>,
    /// Where in the frame the body starts.
    pub size_bytes: usize,
}

impl<'a> RequestHeader<'a> {
    /// Reads the header of a request whose API and version are served.
    #[inline]
    pub fn parse(frame: &'a [u8]) -> Result<Self, DecodeError> {
        // The client id keeps its old form in flexible versions too.
        let mut reader = Reader {
            input: frame,
            flexible: false,
        };
        let (Some(key), Some(version), Some(correlation_id)) =
            (reader.i16(), reader.i16(), reader.i32())
        else {
            return Err(DecodeError::Header);
        };
        let served = versions::find(key).ok_or(DecodeError::UnknownApi(key))?;
        let api = served.key;
        if !served.serves(version) {
            return Err(DecodeError::UnsupportedVersion {
                api,
                version,
                correlation_id,
            });
        }
        let client_id = reader.nullable_string().ok_or(DecodeError::Header)?;
        reader.flexible = api.request_header_version(version) >= 2;
        reader.skip_tags().ok_or(DecodeError::Header)?;
        Ok(Self {
            api,
            version,
            correlation_id,
            client_id: client_id.map(String::from_utf8_lossy),
            size_bytes: frame.len() - reader.input.len(),
        })
    }
}

/// Decodes the body of a request. Like Kafka, ignores bytes after its end.
pub fn decode_request<T: Decodable>(body: Bytes, version: i16) -> Result<T, DecodeError> {
    let mut metered = Metered {
        bytes: body,
        fields_left: MAX_REQUEST_FIELDS,
    };
    T::decode(&mut metered, version).map_err(|_| {
        if metered.fields_left < metered.bytes.len() {
            DecodeError::TooManyEntries
        } else {
            DecodeError::Body
        }
    })
}

/// Appends a whole response frame.
pub fn encode_response<T: Encodable + HeaderVersion>(
    out: &mut impl ByteBufMut,
    correlation_id: i32,
    version: i16,
    response: &T,
) -> Result<(), EncodeError> {
    let start = begin_response(out, correlation_id, T::header_version(version) >= 1);
    end_with_body(out, start, version, response)
}

/// Appends a whole request frame, as a client.
pub fn encode_request<T: Request>(
    out: &mut impl ByteBufMut,
    correlation_id: i32,
    client_id: &str,
    version: i16,
    request: &T,
) -> Result<(), EncodeError> {
    let start = begin_request::<T>(out, correlation_id, client_id, version);
    end_with_body(out, start, version, request)
}

/// Decodes a response frame, as a client, into its correlation id and its message.
pub fn decode_response<T: Decodable + HeaderVersion>(
    mut frame: Bytes,
    version: i16,
) -> Result<(i32, T), DecodeError> {
    let mut reader = Reader {
        input: &frame,
        flexible: T::header_version(version) >= 1,
    };
    let correlation_id = reader.i32().ok_or(DecodeError::Header)?;
    reader.skip_tags().ok_or(DecodeError::Header)?;
    frame.advance(frame.len() - reader.input.len());
    let response = T::decode(&mut frame, version).map_err(|_| DecodeError::Body)?;
    Ok((correlation_id, response))
}

#[inline]
fn begin_frame(out: &mut impl ByteBufMut) -> usize {
    let start = out.offset();
    out.put_i32(0);
    start
}

/// Returns where the frame's size is, for [`end_frame`].
pub(crate) fn begin_request<T: Request>(
    out: &mut impl ByteBufMut,
    correlation_id: i32,
    client_id: &str,
    version: i16,
) -> usize {
    let start = begin_frame(out);
    out.put_i16(T::KEY);
    out.put_i16(version);
    out.put_i32(correlation_id);
    let mut fields = Writer {
        out,
        flexible: false,
    };
    fields.string(Some(client_id));
    fields.flexible = T::header_version(version) >= 2;
    fields.tags(0);
    start
}

/// Returns where the frame's size is, for [`end_frame`].
#[inline]
pub(crate) fn begin_response(
    out: &mut impl ByteBufMut,
    correlation_id: i32,
    flexible: bool,
) -> usize {
    let start = begin_frame(out);
    out.put_i32(correlation_id);
    Writer { out, flexible }.tags(0);
    start
}

fn end_with_body(
    out: &mut impl ByteBufMut,
    start: usize,
    version: i16,
    body: &impl Encodable,
) -> Result<(), EncodeError> {
    if let Err(error) = body.encode(out, version) {
        out.seek(start);
        return Err(EncodeError::Message {
            version,
            reason: error.to_string(),
        });
    }
    end_frame(out, start, 0)
}

#[inline]
pub(crate) fn end_frame(
    out: &mut impl ByteBufMut,
    start: usize,
    spliced_bytes: usize,
) -> Result<(), EncodeError> {
    let size_bytes = out.offset() - start - SIZE_BYTES + spliced_bytes;
    let Ok(size) = i32::try_from(size_bytes) else {
        out.seek(start);
        return Err(EncodeError::TooLarge(size_bytes));
    };
    out.range(start..start + SIZE_BYTES)
        .copy_from_slice(&size.to_be_bytes());
    Ok(())
}

/// Bytes that run out when a number of fields has been read.
///
/// `kafka-protocol` reserves an array's declared length if that is at most `remaining()`. Each
/// element has a field or more, so reporting no more than the fields left bounds that as well.
struct Metered {
    bytes: Bytes,
    fields_left: usize,
}

impl Buf for Metered {
    fn remaining(&self) -> usize {
        self.bytes.len().min(self.fields_left)
    }

    fn chunk(&self) -> &[u8] {
        &self.bytes[..self.remaining()]
    }

    fn advance(&mut self, size_bytes: usize) {
        self.fields_left = self.fields_left.saturating_sub(1);
        self.bytes.advance(size_bytes);
    }
}

impl ByteBuf for Metered {
    fn peek_bytes(&mut self, range: Range<usize>) -> Bytes {
        self.bytes.peek_bytes(range)
    }

    fn get_bytes(&mut self, size_bytes: usize) -> Bytes {
        self.bytes.get_bytes(size_bytes)
    }

    /// A string shares the frame's memory, so it costs only the field that gave its length.
    fn try_get_bytes(&mut self, size_bytes: usize) -> Result<Bytes, NotEnoughBytesError> {
        self.bytes.try_get_bytes(size_bytes)
    }
}
