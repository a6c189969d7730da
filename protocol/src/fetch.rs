//! The Fetch response, versions 4 to 18, written without its record bytes. The caller sends those
//! from where they are, in memory or in a file, at the places that the writer names.

use kafka_protocol::protocol::buf::ByteBufMut;

use crate::frame::EncodeError;
use crate::wire::TopicsFrame;
use crate::{Endpoint, ErrorCode, Leader, TopicRef};

const FIRST_WITH_LOG_START: i16 = 5;
const FIRST_WITH_SESSIONS: i16 = 7;
const FIRST_WITH_READ_REPLICA: i16 = 11;
const FIRST_FLEXIBLE: i16 = 12;
const FIRST_WITH_ENDPOINTS: i16 = 16;

/// The fields before the topics.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ResponseHead {
    pub throttle_time_ms: i32,
    pub error: Option<ErrorCode>,
    pub session_id: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AbortedTransaction {
    pub producer_id: i64,
    pub first_offset: i64,
}

/// The last epoch that the fetcher's log shares with the leader's, and where it ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DivergingEpoch {
    pub epoch: i32,
    pub end_offset: i64,
}

/// One partition's answer. Fields that a version lacks are left out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PartitionResponse<'a> {
    pub index: i32,
    pub error: Option<ErrorCode>,
    pub high_watermark: i64,
    pub last_stable_offset: i64,
    pub log_start_offset: i64,
    /// `None` for a fetch that reads uncommitted records.
    pub aborted_transactions: Option<&'a [AbortedTransaction]>,
    pub preferred_read_replica: Option<i32>,
    pub diverging_epoch: Option<DivergingEpoch>,
    pub current_leader: Option<Leader>,
    /// How many bytes of records the caller will send.
    pub records_bytes: usize,
}

impl PartitionResponse<'_> {
    /// An answer with no error, no records and every offset unknown.
    pub fn new(index: i32) -> Self {
        Self {
            index,
            error: None,
            high_watermark: -1,
            last_stable_offset: -1,
            log_start_offset: -1,
            aborted_transactions: None,
            preferred_read_replica: None,
            diverging_epoch: None,
            current_leader: None,
            records_bytes: 0,
        }
    }
}

/// Appends a response frame: for each topic, [`Self::topic`] and then its partitions.
///
/// Panics if the calls do not match the counts given.
pub struct ResponseWriter<'a, B> {
    response: TopicsFrame<'a, B>,
    version: i16,
    records_bytes: usize,
}

impl<'a, B: ByteBufMut> ResponseWriter<'a, B> {
    pub fn begin(
        out: &'a mut B,
        correlation_id: i32,
        version: i16,
        head: ResponseHead,
        topic_count: usize,
    ) -> Self {
        let mut response = TopicsFrame::response(out, version >= FIRST_FLEXIBLE, correlation_id);
        let out = &mut response.fields.out;
        out.put_i32(head.throttle_time_ms);
        if version >= FIRST_WITH_SESSIONS {
            out.put_i16(head.error.map_or(0, |error| error.code()));
            out.put_i32(head.session_id);
        }
        response.topics(topic_count);
        Self {
            response,
            version,
            records_bytes: 0,
        }
    }

    /// `topic` is a name up to version 12, and an id after that.
    pub fn topic(&mut self, topic: TopicRef<'_>, partition_count: usize) {
        self.response.topic(topic, partition_count);
    }

    /// Returns the position in the buffer before which this partition's records are to be sent.
    pub fn partition(&mut self, partition: &PartitionResponse<'_>) -> usize {
        let fields = &mut self.response.fields;
        fields.out.put_i32(partition.index);
        fields
            .out
            .put_i16(partition.error.map_or(0, |error| error.code()));
        fields.out.put_i64(partition.high_watermark);
        fields.out.put_i64(partition.last_stable_offset);
        if self.version >= FIRST_WITH_LOG_START {
            fields.out.put_i64(partition.log_start_offset);
        }
        fields.length(partition.aborted_transactions.map(<[_]>::len));
        for aborted in partition.aborted_transactions.unwrap_or_default() {
            fields.out.put_i64(aborted.producer_id);
            fields.out.put_i64(aborted.first_offset);
            fields.tags(0);
        }
        if self.version >= FIRST_WITH_READ_REPLICA {
            fields
                .out
                .put_i32(partition.preferred_read_replica.unwrap_or(-1));
        }
        // Never null, which some clients take for a broken response.
        fields.length(Some(partition.records_bytes));
        let records_at = fields.out.offset();
        self.records_bytes += partition.records_bytes;

        if fields.flexible {
            let (diverging, leader) = (partition.diverging_epoch, partition.current_leader);
            fields.tags(u8::from(diverging.is_some()) + u8::from(leader.is_some()));
            if let Some(DivergingEpoch { epoch, end_offset }) = diverging {
                fields.tagged_struct(0, &[&epoch.to_be_bytes(), &end_offset.to_be_bytes()]);
            }
            if let Some(leader) = leader {
                fields.tagged_leader(1, leader);
            }
        }
        self.response.end_partition();
        records_at
    }

    /// Sets the frame's size, records included. `endpoints` are those of the current leaders.
    pub fn finish(self, endpoints: &[Endpoint<'_>]) -> Result<(), EncodeError> {
        let endpoints = if self.version >= FIRST_WITH_ENDPOINTS {
            endpoints
        } else {
            &[]
        };
        self.response.finish(endpoints, self.records_bytes)
    }
}
