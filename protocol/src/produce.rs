//! Produce, versions 3 to 13: the request read in place, and the response written straight out.
//! Neither allocates on the way to a success.

use kafka_protocol::messages::ProduceRequest;
use kafka_protocol::protocol::buf::ByteBufMut;
use uuid::Uuid;

use crate::batch::{NO_TIMESTAMP, RecordError};
use crate::frame::{self, DecodeError, EncodeError};
use crate::wire::{Reader, TopicsFrame};
use crate::{Endpoint, ErrorCode, Leader, TopicRef};

const FIRST_WITH_LOG_START: i16 = 5;
const FIRST_WITH_ERROR_DETAILS: i16 = 8;
const FIRST_FLEXIBLE: i16 = 9;
const FIRST_WITH_LEADER: i16 = 10;
/// From this version a topic is named by its id.
pub const FIRST_WITH_TOPIC_IDS: i16 = 13;

/// The most topics, and the most partitions, in a request. An entry of a few bytes costs far more
/// than that to answer.
pub const MAX_ENTRIES: usize = 100_000;

/// A request that is well formed to its end, so acting on its first partition is safe.
#[derive(Clone, Debug)]
pub struct Request<'a> {
    pub transactional_id: Option<&'a str>,
    pub acks: i16,
    pub timeout_ms: i32,
    /// Over all topics.
    pub partition_count: usize,
    topics: Topics<'a>,
}

impl<'a> Request<'a> {
    pub fn parse(body: &'a [u8], version: i16) -> Result<Self, DecodeError> {
        let mut request = Self::parse_start(body, version).ok_or(DecodeError::Body)?;
        let mut topics = request.topics();
        if topics.len() > MAX_ENTRIES {
            return Err(DecodeError::TooManyEntries);
        }
        for _ in 0..topics.len() {
            request.partition_count += topics.next().ok_or(DecodeError::Body)?.partitions.len();
            if request.partition_count > MAX_ENTRIES {
                return Err(DecodeError::TooManyEntries);
            }
        }
        topics.reader.skip_tags().ok_or(DecodeError::Body)?;
        Ok(request)
    }

    fn parse_start(input: &'a [u8], version: i16) -> Option<Self> {
        let mut reader = Reader {
            input,
            flexible: version >= FIRST_FLEXIBLE,
        };
        Some(Self {
            transactional_id: reader
                .nullable_string()?
                .map(str::from_utf8)
                .transpose()
                .ok()?,
            acks: reader.i16()?,
            timeout_ms: reader.i32()?,
            partition_count: 0,
            topics: Topics {
                left: reader.count()?,
                by_id: version >= FIRST_WITH_TOPIC_IDS,
                reader,
            },
        })
    }

    #[inline]
    pub fn topics(&self) -> Topics<'a> {
        self.topics.clone()
    }
}

#[derive(Clone, Debug)]
pub struct Topics<'a> {
    left: usize,
    by_id: bool,
    reader: Reader<'a>,
}

#[derive(Clone, Debug)]
pub struct Topic<'a> {
    pub topic: TopicRef<'a>,
    pub partitions: Partitions<'a>,
}

impl<'a> Iterator for Topics<'a> {
    type Item = Topic<'a>;

    #[inline]
    fn next(&mut self) -> Option<Topic<'a>> {
        self.left = self.left.checked_sub(1)?;
        let topic = if self.by_id {
            TopicRef::Id(Uuid::from_bytes(self.reader.fixed()?))
        } else {
            TopicRef::Name(str::from_utf8(self.reader.nullable_string()??).ok()?)
        };
        let partitions = Partitions {
            left: self.reader.count()?,
            reader: self.reader,
        };
        let mut passed = partitions.clone();
        for _ in 0..partitions.len() {
            passed.next()?;
        }
        self.reader = passed.reader;
        self.reader.skip_tags()?;
        Some(Topic { topic, partitions })
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.left, Some(self.left))
    }
}

impl ExactSizeIterator for Topics<'_> {}

#[derive(Clone, Debug)]
pub struct Partitions<'a> {
    left: usize,
    reader: Reader<'a>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Partition<'a> {
    pub index: i32,
    /// Part of the body, so `Bytes::slice_ref` can share it. Empty if null.
    pub records: &'a [u8],
}

impl<'a> Iterator for Partitions<'a> {
    type Item = Partition<'a>;

    #[inline]
    fn next(&mut self) -> Option<Partition<'a>> {
        self.left = self.left.checked_sub(1)?;
        let index = self.reader.i32()?;
        let records = self.reader.nullable_bytes()?.unwrap_or_default();
        self.reader.skip_tags()?;
        Some(Partition { index, records })
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.left, Some(self.left))
    }
}

impl ExactSizeIterator for Partitions<'_> {}

/// What a client puts before the topics of a request that is not transactional.
#[derive(Clone, Copy, Debug)]
pub struct RequestHead<'a> {
    pub version: i16,
    pub correlation_id: i32,
    pub client_id: &'a str,
    pub acks: i16,
    pub timeout_ms: i32,
}

/// Appends a request frame for one topic, as a client.
///
/// Panics if the calls do not match the count given.
pub struct RequestWriter<'a, B> {
    request: TopicsFrame<'a, B>,
    spliced_bytes: usize,
}

impl<'a, B: ByteBufMut> RequestWriter<'a, B> {
    pub fn begin(
        out: &'a mut B,
        head: RequestHead<'_>,
        topic: TopicRef<'_>,
        partition_count: usize,
    ) -> Self {
        let start = frame::begin_request::<ProduceRequest>(
            out,
            head.correlation_id,
            head.client_id,
            head.version,
        );
        let mut request = TopicsFrame::after_header(out, head.version >= FIRST_FLEXIBLE, start);
        request.fields.string(None);
        request.fields.out.put_i16(head.acks);
        request.fields.out.put_i32(head.timeout_ms);
        request.topics(1);
        request.topic(topic, partition_count);
        Self {
            request,
            spliced_bytes: 0,
        }
    }

    /// The partition's records are the parts in `copied`, then `spliced_bytes` that the caller
    /// will send before the position in the buffer that this returns.
    pub fn partition(&mut self, index: i32, copied: &[&[u8]], spliced_bytes: usize) -> usize {
        let fields = &mut self.request.fields;
        fields.out.put_i32(index);
        fields.length(Some(
            copied.iter().map(|part| part.len()).sum::<usize>() + spliced_bytes,
        ));
        copied.iter().for_each(|part| fields.out.put_slice(part));
        let splice_at = fields.out.offset();
        fields.tags(0);
        self.spliced_bytes += spliced_bytes;
        self.request.end_partition();
        splice_at
    }

    pub fn finish(self) -> Result<(), EncodeError> {
        self.request.finish(&[], self.spliced_bytes)
    }
}

/// One partition's answer. Fields that a version lacks are left out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PartitionResponse<'a> {
    pub index: i32,
    pub error: Option<ErrorCode>,
    pub base_offset: i64,
    /// -1 unless the topic uses log append time.
    pub log_append_time_ms: i64,
    pub log_start_offset: i64,
    pub record_errors: &'a [RecordError],
    pub error_message: Option<&'a str>,
    pub current_leader: Option<Leader>,
}

impl PartitionResponse<'_> {
    #[inline]
    pub fn appended(index: i32, base_offset: i64, log_start_offset: i64) -> Self {
        Self {
            index,
            error: None,
            base_offset,
            log_append_time_ms: NO_TIMESTAMP,
            log_start_offset,
            record_errors: &[],
            error_message: None,
            current_leader: None,
        }
    }

    pub fn failed(index: i32, error: ErrorCode) -> Self {
        Self {
            error: Some(error),
            ..Self::appended(index, -1, -1)
        }
    }
}

/// Appends a response frame: for each topic, [`Self::topic`] and then its partitions.
///
/// Panics if the calls do not match the counts given.
pub struct ResponseWriter<'a, B> {
    response: TopicsFrame<'a, B>,
    version: i16,
}

impl<'a, B: ByteBufMut> ResponseWriter<'a, B> {
    pub fn begin(out: &'a mut B, correlation_id: i32, version: i16, topic_count: usize) -> Self {
        let mut response = TopicsFrame::response(out, version >= FIRST_FLEXIBLE, correlation_id);
        response.topics(topic_count);
        Self { response, version }
    }

    /// `topic` is as the request named it.
    pub fn topic(&mut self, topic: TopicRef<'_>, partition_count: usize) {
        self.response.topic(topic, partition_count);
    }

    pub fn partition(&mut self, partition: &PartitionResponse<'_>) {
        let fields = &mut self.response.fields;
        fields.out.put_i32(partition.index);
        fields
            .out
            .put_i16(partition.error.map_or(0, |error| error.code()));
        fields.out.put_i64(partition.base_offset);
        fields.out.put_i64(partition.log_append_time_ms);
        if self.version >= FIRST_WITH_LOG_START {
            fields.out.put_i64(partition.log_start_offset);
        }
        if self.version >= FIRST_WITH_ERROR_DETAILS {
            fields.length(Some(partition.record_errors.len()));
            for error in partition.record_errors {
                fields.out.put_i32(error.index);
                fields.string(Some(&error.fault.to_string()));
                fields.tags(0);
            }
            fields.string(partition.error_message);
        }
        let leader = partition
            .current_leader
            .filter(|_| self.version >= FIRST_WITH_LEADER);
        fields.tags(leader.is_some().into());
        if let Some(leader) = leader {
            fields.tagged_leader(0, leader);
        }
        self.response.end_partition();
    }

    /// `endpoints` are those of the partitions' current leaders.
    pub fn finish(
        self,
        throttle_time_ms: i32,
        endpoints: &[Endpoint<'_>],
    ) -> Result<(), EncodeError> {
        self.response.fields.out.put_i32(throttle_time_ms);
        self.response.finish(
            if self.version >= FIRST_WITH_LEADER {
                endpoints
            } else {
                &[]
            },
            0,
        )
    }
}
