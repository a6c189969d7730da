//! A fetch's work on the shard that owns the partitions: reading them, and watching those that
//! have nothing more to give.

use std::rc::Rc;
use std::sync::Arc;

use klamm_protocol::ErrorCode;
use klamm_protocol::fetch::DivergingEpoch;
use klamm_storage::{Log, Part, ReadError, ReadRequest, Records};

use crate::shard::{Address, NO_EPOCH, Shard, Watch, Watcher, error_code};

/// Each range of a file holds a descriptor until it is sent. Further partitions wait for the next
/// fetch.
const MAX_FILES_PER_SHARD: usize = 128;

/// What a client asks of one partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    pub offset: i64,
    pub max_bytes: usize,
    pub current_leader_epoch: i32,
    pub last_fetched_epoch: i32,
}

/// What holds for all partitions of one round of reading.
#[derive(Clone)]
pub struct Terms {
    pub watcher: Watcher,
    pub max_bytes: usize,
    /// Some records may not be enough, so a partition is watched even if it has some.
    pub wants_more: bool,
    pub is_follower: bool,
    /// Whether the client can cope with reading from a follower.
    pub any_replica: bool,
    /// Where the client is, if it is to be sent to a follower there.
    pub rack: Option<Arc<str>>,
}

#[derive(Debug, Default)]
pub struct Found {
    pub high_watermark: i64,
    pub log_start_offset: i64,
    pub diverging_epoch: Option<DivergingEpoch>,
    pub preferred_replica: Option<i32>,
    pub records: Records,
}

impl Found {
    /// Whether the reader has to read elsewhere: at another offset, or from another broker.
    pub fn redirects(&self) -> bool {
        self.diverging_epoch.is_some() || self.preferred_replica.is_some()
    }
}

pub struct Reading {
    pub slot: usize,
    /// Where a watch was set.
    pub watched: Option<Address>,
    pub result: Result<Found, ErrorCode>,
}

/// What is left of a reply's limit on bytes. The first partition with records may exceed any
/// limit, so that a reader always gets on.
pub struct Room {
    bytes: usize,
    is_untouched: bool,
}

impl Room {
    pub fn new(bytes: usize) -> Self {
        Self {
            bytes,
            is_untouched: true,
        }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Takes `bytes` of a partition whose own limit is `max_bytes`, if they fit.
    pub fn take(&mut self, bytes: usize, max_bytes: usize) -> bool {
        let fits = self.is_untouched || bytes <= self.bytes.min(max_bytes);
        if fits {
            self.bytes = self.bytes.saturating_sub(bytes);
            self.is_untouched &= bytes == 0;
        }
        fits
    }
}

/// Reads in the order given. Each shard has the whole limit to itself, and the reply applies it
/// again over all of them.
pub async fn read_all(
    shard: Rc<Shard>,
    terms: Terms,
    wanted: Vec<(Address, (usize, Position))>,
) -> Vec<Reading> {
    let mut room = Room::new(terms.max_bytes);
    let mut files = 0;
    let mut readings = Vec::with_capacity(wanted.len());
    for (address, (slot, position)) in wanted {
        let mut watched = None;
        let read = async {
            let partition = shard.partition(address)?;
            let led = partition.served(position.current_leader_epoch, terms.any_replica)?;
            if terms.is_follower {
                return Err(not_a_replica(position));
            }
            let diverging_epoch = divergence(led.log, position);
            // Only the leader may tell a client to give up its position.
            let is_held =
                || (led.log.start_offset()..=led.log.end_offset()).contains(&position.offset);
            if !led.is_leader && (diverging_epoch != Ok(None) || !is_held()) {
                return Err(ErrorCode::NotLeaderOrFollower);
            }
            let mut found = Found {
                high_watermark: led.high_watermark,
                log_start_offset: led.log.start_offset(),
                diverging_epoch: diverging_epoch?,
                preferred_replica: (terms.rack.as_ref())
                    .and_then(|rack| partition.nearer_replica(&shard, rack, position.offset)),
                records: Records::default(),
            };
            if found.redirects() {
                return Ok(found);
            }
            // Before the read, since a commit may come while that waits for the disk.
            if terms.wants_more || position.offset >= led.high_watermark {
                partition.watches.add(Watch {
                    watcher: terms.watcher,
                    slot,
                });
                watched = Some(address);
            }
            if room.bytes == 0
                && !room.is_untouched
                && (found.log_start_offset..led.high_watermark).contains(&position.offset)
            {
                found.records.more = true;
                return Ok(found);
            }
            let request = ReadRequest {
                offset: position.offset,
                below: led.high_watermark,
                max_bytes: position.max_bytes.min(room.bytes),
                at_least_one: room.is_untouched,
            };
            found.records = led.log.read(request).await.map_err(|error| match error {
                ReadError::OutOfRange if !led.is_leader => ErrorCode::NotLeaderOrFollower,
                ReadError::OutOfRange => ErrorCode::OffsetOutOfRange,
                ReadError::Storage(error) => error_code(&error),
            })?;
            Ok(found)
        };
        let result = read.await;
        if let Ok(Found { records, .. }) = &result {
            // Searching each further partition for a batch that still fits would cost a look-up
            // in its file.
            let lacked_room =
                records.length == 0 && records.more && room.bytes < position.max_bytes;
            room.take(records.length, position.max_bytes);
            files += usize::from(records.parts.iter().any(|it| matches!(it, Part::File(_))));
            if lacked_room || files == MAX_FILES_PER_SHARD {
                room.bytes = 0;
            }
        }
        readings.push(Reading {
            slot,
            watched,
            result,
        });
        shard.core.yield_if_needed().await;
    }
    readings
}

/// Kafka's answer to a broker that is not among the partition's replicas.
fn not_a_replica(position: Position) -> ErrorCode {
    match position.current_leader_epoch {
        NO_EPOCH => ErrorCode::NotLeaderOrFollower,
        _ => ErrorCode::UnknownLeaderEpoch,
    }
}

/// Where the reader's history parts from the log's, if it does.
fn divergence(log: &Log, position: Position) -> Result<Option<DivergingEpoch>, ErrorCode> {
    if position.last_fetched_epoch < 0 {
        return Ok(None);
    }
    let end = log.end_of_epoch(position.last_fetched_epoch);
    let end = end.filter(|_| position.offset >= log.start_offset());
    let (epoch, end_offset) = end.ok_or(ErrorCode::OffsetOutOfRange)?;
    let diverges = epoch < position.last_fetched_epoch || end_offset < position.offset;
    Ok(diverges.then_some(DivergingEpoch { epoch, end_offset }))
}
