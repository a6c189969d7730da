//! The field types of Kafka's messages, for the ones that are read and written by hand.
//!
//! A *flexible* version has variable-length sizes, and tagged fields at the end of each struct.

use bytes::BufMut;
use kafka_protocol::protocol::buf::ByteBufMut;
use uuid::Uuid;

use crate::frame::{self, EncodeError};
use crate::varint;

/// How a message names a topic: by name up to version 12 of Produce and Fetch, then by id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TopicRef<'a> {
    Name(&'a str),
    Id(Uuid),
}

/// Who leads a partition, told to a client that asked the wrong broker or with an old epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Leader {
    pub id: i32,
    pub epoch: i32,
}

/// Where to find a [`Leader`] named in the same response.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Endpoint<'a> {
    pub node_id: i32,
    pub host: &'a str,
    pub port: i32,
    pub rack: Option<&'a str>,
}

/// Takes fields off the front of `input`. `None` means cut or malformed.
#[derive(Clone, Copy, Debug)]
pub struct Reader<'a> {
    pub input: &'a [u8],
    pub flexible: bool,
}

impl<'a> Reader<'a> {
    #[inline]
    pub fn fixed<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (field, rest) = self.input.split_first_chunk()?;
        self.input = rest;
        Some(*field)
    }

    #[inline]
    pub fn i16(&mut self) -> Option<i16> {
        self.fixed().map(i16::from_be_bytes)
    }

    #[inline]
    pub fn i32(&mut self) -> Option<i32> {
        self.fixed().map(i32::from_be_bytes)
    }

    #[inline]
    pub fn i64(&mut self) -> Option<i64> {
        self.fixed().map(i64::from_be_bytes)
    }

    #[inline]
    pub fn uuid(&mut self) -> Option<Uuid> {
        self.fixed().map(Uuid::from_bytes)
    }

    /// The length of an array or of bytes; negative for null.
    #[inline]
    pub fn length(&mut self) -> Option<i64> {
        if self.flexible {
            Some(i64::from(varint::take_u32(&mut self.input)?) - 1)
        } else {
            self.i32().map(i64::from)
        }
    }

    /// The number of elements of an array that can't be null.
    #[inline]
    pub fn count(&mut self) -> Option<usize> {
        usize::try_from(self.length()?).ok()
    }

    #[inline]
    pub fn nullable_bytes(&mut self) -> Option<Option<&'a [u8]>> {
        let length = self.length()?;
        self.take_nullable(length)
    }

    /// A string's bytes, not yet known to be UTF-8.
    #[inline]
    pub fn nullable_string(&mut self) -> Option<Option<&'a [u8]>> {
        let length = if self.flexible {
            i16::try_from(self.length()?).ok()?
        } else {
            self.i16()?
        };
        self.take_nullable(length.into())
    }

    #[inline]
    pub fn nullable_text(&mut self) -> Option<Option<&'a str>> {
        self.nullable_string()?.map(str::from_utf8).transpose().ok()
    }

    #[inline]
    pub fn text(&mut self) -> Option<&'a str> {
        self.nullable_text()?
    }

    #[inline]
    fn take_nullable(&mut self, length: i64) -> Option<Option<&'a [u8]>> {
        match usize::try_from(length) {
            Ok(length) => self.input.split_off(..length).map(Some),
            Err(_) => Some(None),
        }
    }

    #[inline]
    pub fn skip_tags(&mut self) -> Option<()> {
        self.tags(|_, _| Some(()))
    }

    /// Hands `read` each tagged field's tag and a reader of its bytes.
    #[inline]
    pub fn tags(&mut self, mut read: impl FnMut(u32, Self) -> Option<()>) -> Option<()> {
        if self.flexible {
            for _ in 0..varint::take_u32(&mut self.input)? {
                let tag = varint::take_u32(&mut self.input)?;
                let length = varint::take_u32(&mut self.input)?;
                let input = self.input.split_off(..length as usize)?;
                read(tag, Self { input, ..*self })?;
            }
        }
        Some(())
    }
}

/// Appends fields to `out`.
pub struct Writer<'a, B> {
    pub out: &'a mut B,
    pub flexible: bool,
}

impl<B: BufMut> Writer<'_, B> {
    /// The length of an array or of bytes.
    #[inline]
    pub fn length(&mut self, length: Option<usize>) {
        if self.flexible {
            varint::put_unsigned(self.out, length.map_or(0, |length| length as u64 + 1));
        } else {
            self.out.put_i32(length.map_or(-1, |length| length as i32));
        }
    }

    /// Cuts a string to the most that the protocol can carry.
    #[inline]
    pub fn string(&mut self, text: Option<&str>) {
        let text = text.map(|text| &text[..text.floor_char_boundary(i16::MAX as usize)]);
        if self.flexible {
            self.length(text.map(str::len));
        } else {
            self.out.put_i16(text.map_or(-1, |text| text.len() as i16));
        }
        if let Some(text) = text {
            self.out.put_slice(text.as_bytes());
        }
    }

    #[inline]
    pub fn bytes(&mut self, bytes: &[u8]) {
        self.length(Some(bytes.len()));
        self.out.put_slice(bytes);
    }

    /// Says how many tagged fields follow, in a version that has them.
    #[inline]
    pub fn tags(&mut self, count: u8) {
        if self.flexible {
            self.out.put_u8(count);
        }
    }

    /// A tagged field that is already encoded.
    #[inline]
    pub fn tagged(&mut self, tag: u8, field: &[u8]) {
        self.out.put_u8(tag);
        varint::put_unsigned(self.out, field.len() as u64);
        self.out.put_slice(field);
    }

    /// A tagged struct, whose own fields are `fields` one after another.
    pub(crate) fn tagged_struct(&mut self, tag: u8, fields: &[&[u8]]) {
        let size_bytes = fields.iter().map(|field| field.len()).sum::<usize>() + 1;
        self.out.put_u8(tag);
        varint::put_unsigned(self.out, size_bytes as u64);
        fields.iter().for_each(|field| self.out.put_slice(field));
        self.tags(0);
    }

    pub(crate) fn tagged_leader(&mut self, tag: u8, leader: Leader) {
        self.tagged_struct(
            tag,
            &[&leader.id.to_be_bytes(), &leader.epoch.to_be_bytes()],
        );
    }
}

/// What the hand-written messages have in common: a frame, an array of topics that each hold an
/// array of partitions, and (in a response) endpoints in tagged field 0.
pub(crate) struct TopicsFrame<'a, B> {
    pub(crate) fields: Writer<'a, B>,
    frame_start: usize,
    topics_left: usize,
    partitions_left: usize,
}

impl<'a, B: ByteBufMut> TopicsFrame<'a, B> {
    #[inline]
    pub(crate) fn response(out: &'a mut B, flexible: bool, correlation_id: i32) -> Self {
        let frame_start = frame::begin_response(out, correlation_id, flexible);
        Self::after_header(out, flexible, frame_start)
    }

    #[inline]
    pub(crate) fn after_header(out: &'a mut B, flexible: bool, frame_start: usize) -> Self {
        Self {
            fields: Writer { out, flexible },
            frame_start,
            topics_left: 0,
            partitions_left: 0,
        }
    }

    #[inline]
    pub(crate) fn topics(&mut self, count: usize) {
        self.topics_left = count;
        self.fields.length(Some(count));
    }

    #[inline]
    pub(crate) fn topic(&mut self, topic: TopicRef<'_>, partition_count: usize) {
        assert!(
            self.topics_left > 0 && self.partitions_left == 0,
            "a topic out of turn"
        );
        self.topics_left -= 1;
        self.partitions_left = partition_count;
        match topic {
            TopicRef::Name(name) => self.fields.string(Some(name)),
            TopicRef::Id(id) => self.fields.out.put_slice(id.as_bytes()),
        }
        self.fields.length(Some(partition_count));
        self.end_topic_if_whole();
    }

    #[inline]
    pub(crate) fn end_partition(&mut self) {
        assert!(self.partitions_left > 0, "more partitions than announced");
        self.partitions_left -= 1;
        self.end_topic_if_whole();
    }

    #[inline]
    fn end_topic_if_whole(&mut self) {
        if self.partitions_left == 0 {
            self.fields.tags(0);
        }
    }

    /// `spliced_bytes` belong to the frame but are not in the buffer.
    #[inline]
    pub(crate) fn finish(
        mut self,
        endpoints: &[Endpoint<'_>],
        spliced_bytes: usize,
    ) -> Result<(), EncodeError> {
        assert!(
            self.topics_left == 0 && self.partitions_left == 0,
            "fewer entries than announced"
        );
        self.fields.tags((!endpoints.is_empty()).into());
        if !endpoints.is_empty() {
            self.fields.tagged(0, &encode_endpoints(endpoints));
        }
        frame::end_frame(self.fields.out, self.frame_start, spliced_bytes)
    }
}

fn encode_endpoints(endpoints: &[Endpoint<'_>]) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut fields = Writer {
        out: &mut bytes,
        flexible: true,
    };
    fields.length(Some(endpoints.len()));
    for endpoint in endpoints {
        fields.out.put_i32(endpoint.node_id);
        fields.string(Some(endpoint.host));
        fields.out.put_i32(endpoint.port);
        fields.string(endpoint.rack);
        fields.tags(0);
    }
    bytes
}
