//! Produce, versions 3 to 13.
//!
//! The first stage checks each batch on the connection's shard, and appends it or sends it to its
//! owner. The second writes the reply, when all of them are durable where `acks` asks. With acks=0 there is no
//! reply, but the request holds its memory just as long, which is what slows such a producer down.

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use klamm_controller::names;
use klamm_protocol::frame::RequestHeader;
use klamm_protocol::produce::{FIRST_WITH_TOPIC_IDS, PartitionResponse, Request, ResponseWriter};
use klamm_protocol::{ErrorCode, TopicRef};
use smallvec::SmallVec;
use uuid::Uuid;

use super::Client;
use super::leaders::LeaderHints;
use crate::connection::Fault;
use crate::shard::{Acks, Appender, Cause, Demand, Outcome, Place, Sender, Shard, Ticket, Topic};

const NO_ACKS: i16 = 0;
const LEADER_ACKS: i16 = 1;
const ALL_ACKS: i16 = -1;
const FIRST_WITH_STORAGE_ERROR: i16 = 4;

/// The bytes, as sent and decompressed, that a connection has checked before others get to run.
const TURN_BYTES: u64 = 2 << 20;
/// What a batch costs besides its bytes.
const BATCH_OVERHEAD_BYTES: u64 = 1024;
/// A batch is checked in one go, however far it inflates. After a turn that decompressed this
/// much, the connection rests for about as long as that took, so that it can't keep the core.
const REST_FROM_BYTES: u64 = 16 << 20;
const REST_NANOS_PER_BYTE: u64 = 1;

/// One connection's turn at checking batches.
#[derive(Default)]
pub struct Turn {
    now_ms: Option<i64>,
    sent_bytes: u64,
    decompressed_bytes: u64,
}

impl Turn {
    pub fn is_over(&self) -> bool {
        self.sent_bytes + self.decompressed_bytes >= TURN_BYTES
    }

    pub fn rest(&self) -> Option<Duration> {
        let bytes = self.decompressed_bytes;
        (bytes >= REST_FROM_BYTES).then(|| Duration::from_nanos(bytes * REST_NANOS_PER_BYTE))
    }

    fn now_ms(&mut self, shard: &Shard) -> i64 {
        *self
            .now_ms
            .get_or_insert_with(|| shard.core.wall_clock_ms())
    }
}

/// A request's topic. It borrows nothing, so the frame can go once its batches are appended.
enum Subject {
    Known(Rc<Topic>),
    UnknownName(Box<str>),
    UnknownId(Uuid),
}

/// A request between its stages.
pub struct Produce {
    pub ticket: Ticket,
    correlation_id: i32,
    version: i16,
    acks: i16,
    timeout_ms: i32,
    sender: Sender,
    has_transactional_id: bool,
    has_failed: bool,
    /// Each with the number of its partitions.
    topics: SmallVec<[(Subject, usize); 1]>,
}

struct Batch {
    /// Its topic's place in the request.
    topic: usize,
    index: i32,
    records: Bytes,
}

/// The batches of a request that were left for later turns.
pub struct Staging(VecDeque<Batch>);

impl Staging {
    pub fn resume(mut self, shard: &Shard, produce: &mut Produce, turn: &mut Turn) -> Option<Self> {
        let mut appender = produce.appender(shard, turn);
        while !turn.is_over()
            && let Some(batch) = self.0.pop_front()
        {
            produce.stage(shard, &mut appender, turn, batch);
        }
        produce.has_failed |= appender.finish();
        self.unless_done()
    }

    fn unless_done(self) -> Option<Self> {
        (!self.0.is_empty()).then_some(self)
    }
}

impl Produce {
    /// A malformed request has no effect at all.
    pub fn begin(
        shard: &Shard,
        frame: Bytes,
        sender: Sender,
        turn: &mut Turn,
    ) -> Result<(Self, Option<Staging>), Fault> {
        let header = RequestHeader::parse(&frame)?;
        let request = Request::parse(&frame[header.size_bytes..], header.version)?;
        let mut produce = Self {
            ticket: shard.appends.open(request.partition_count),
            correlation_id: header.correlation_id,
            version: header.version,
            acks: request.acks,
            timeout_ms: request.timeout_ms,
            sender,
            has_transactional_id: request.transactional_id.is_some(),
            has_failed: false,
            topics: SmallVec::new(),
        };
        let mut appender = produce.appender(shard, turn);
        let mut later = Staging(VecDeque::new());
        for (position, topic) in request.topics().enumerate() {
            let subject = match (shard.topics().find(topic.topic), topic.topic) {
                (Ok(known), _) => Subject::Known(Rc::clone(known)),
                (Err(_), TopicRef::Name(name)) => Subject::UnknownName(name.into()),
                (Err(_), TopicRef::Id(id)) => Subject::UnknownId(id),
            };
            produce.topics.push((subject, topic.partitions.len()));
            for partition in topic.partitions {
                let batch = Batch {
                    topic: position,
                    index: partition.index,
                    records: frame.slice_ref(partition.records),
                };
                if turn.is_over() {
                    later.0.push_back(batch);
                } else {
                    produce.stage(shard, &mut appender, turn, batch);
                }
            }
        }
        produce.has_failed = appender.finish();
        Ok((produce, later.unless_done()))
    }

    /// Closing the connection is the only way to tell a producer with acks=0 of an error.
    pub fn will_close_connection(&self) -> bool {
        self.acks == NO_ACKS && self.has_failed
    }

    fn appender<'a>(&self, shard: &'a Shard, turn: &mut Turn) -> Appender<'a> {
        let acks = match self.acks {
            NO_ACKS => Acks::None,
            LEADER_ACKS => Acks::Leader,
            _ => Acks::All,
        };
        let demand = Demand {
            acks,
            timeout_ms: self.timeout_ms,
            sender: self.sender,
        };
        Appender::new(shard, self.ticket, demand, turn.now_ms(shard))
    }

    fn stage(&self, shard: &Shard, appender: &mut Appender<'_>, turn: &mut Turn, batch: Batch) {
        let Batch {
            topic,
            index,
            records,
        } = batch;
        turn.sent_bytes += BATCH_OVERHEAD_BYTES + records.len() as u64;
        let (topic, place) = match self.destination(topic, index) {
            Ok(destination) => destination,
            Err(error) => return appender.fail(Outcome::failed(index, error)),
        };
        let mut validator = shard.validator.borrow_mut();
        let decompressed_before = validator.decompressed_bytes();
        let checked = validator.validate(records, self.version, &topic.limits, turn.now_ms(shard));
        turn.decompressed_bytes += validator.decompressed_bytes() - decompressed_before;
        let error = match (checked, place) {
            (Err(rejection), _) => return appender.fail(Outcome::rejected(index, rejection)),
            // There is no transaction coordinator, so no transactional id is known.
            (Ok(batch), _) if batch.header.is_transactional() => match self.has_transactional_id {
                true => ErrorCode::InvalidProducerIdMapping,
                false => ErrorCode::TransactionalIdAuthorizationFailed,
            },
            (Ok(batch), Place::Here(partition)) => {
                return appender.append(partition, index, &batch);
            }
            (Ok(batch), Place::OnShard(owner)) => {
                return appender.forward(*owner, topic.metadata.id, index, batch);
            }
            (Ok(_), Place::Elsewhere) => ErrorCode::NotLeaderOrFollower,
        };
        appender.fail(Outcome::failed(index, error));
    }

    fn destination(&self, topic: usize, index: i32) -> Result<(&Topic, &Place), ErrorCode> {
        let topic = match &self.topics[topic].0 {
            Subject::Known(topic) => topic,
            Subject::UnknownName(_) => return Err(ErrorCode::UnknownTopicOrPartition),
            Subject::UnknownId(_) => return Err(ErrorCode::UnknownTopicId),
        };
        let place = topic.place(index)?;
        if !matches!(self.acks, NO_ACKS | LEADER_ACKS | ALL_ACKS) {
            return Err(ErrorCode::InvalidRequiredAcks);
        }
        if names::is_internal(&topic.metadata.name) {
            return Err(ErrorCode::InvalidTopicException);
        }
        Ok((topic, place))
    }

    /// Appends the reply to `out`. `outcomes` are in the order of the request.
    pub fn answer(
        &self,
        shard: &Shard,
        client: &Client,
        outcomes: &[Outcome],
        out: &mut BytesMut,
    ) -> Result<(), Fault> {
        if self.acks == NO_ACKS {
            let error = outcomes.iter().find_map(|outcome| outcome.error);
            return error.map_or(Ok(()), |error| Err(Fault::UnacknowledgedFailure(error)));
        }
        let mut writer =
            ResponseWriter::begin(out, self.correlation_id, self.version, self.topics.len());
        let mut hints = LeaderHints::default();
        let mut outcomes = outcomes.iter();
        for (subject, count) in &self.topics {
            let topic = match subject {
                Subject::Known(topic) if self.version >= FIRST_WITH_TOPIC_IDS => {
                    TopicRef::Id(topic.metadata.id)
                }
                Subject::Known(topic) => TopicRef::Name(&topic.metadata.name),
                Subject::UnknownName(name) => TopicRef::Name(name),
                Subject::UnknownId(id) => TopicRef::Id(*id),
            };
            writer.topic(topic, *count);
            for outcome in outcomes.by_ref().take(*count) {
                // A batch that is out of order only follows from another's failure.
                if (outcome.error).is_some_and(|it| it != ErrorCode::OutOfOrderSequenceNumber) {
                    client.has_refused_batch.set(true);
                }
                let cause = outcome.cause.as_deref();
                let error_message = cause.map(Cause::to_string);
                writer.partition(&PartitionResponse {
                    index: outcome.index,
                    error: (outcome.error)
                        .map(|it| super::known_error(it, self.version >= FIRST_WITH_STORAGE_ERROR)),
                    base_offset: outcome.base_offset,
                    log_append_time_ms: outcome.log_append_time_ms,
                    log_start_offset: outcome.log_start_offset,
                    record_errors: cause.map_or(&[], Cause::record_errors),
                    error_message: error_message.as_deref(),
                    current_leader: hints.hint(shard, topic, outcome.index, outcome.error),
                });
            }
        }
        Ok(writer.finish(0, &hints.endpoints(&client.listener))?)
    }
}
