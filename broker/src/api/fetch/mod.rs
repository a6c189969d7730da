//! Fetch, versions 4 to 18, with sessions and long polling.
//!
//! A fetch runs on its connection's shard, in rounds. Each round has the owners of the partitions
//! that are due read them, and set a watch on those that have nothing more. Between rounds it is
//! parked, until a watch fires or its alarm rings.

mod read;
mod reply;
mod session;
mod sessions;
#[cfg(test)]
mod tests;

use std::future::poll_fn;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use kafka_protocol::messages::FetchRequest;
use klamm_protocol::ErrorCode;
use klamm_protocol::fetch::ResponseHead;
use klamm_protocol::frame::decode_request;
use klamm_settings::ReplicaSelector;
use uuid::Uuid;

use self::read::{Position, Reading, Terms};
use self::reply::Form;
use self::session::{Session, TopicKey};
use self::sessions::{Cache, Lease, NO_SESSION};
use super::{Call, Client, Reply};
use crate::connection::Fault;
use crate::shard::{Address, Alarm, ByShard, Inbox, NO_EPOCH, Shard};

const FIRST_WITH_RACK: i16 = 11;
const FIRST_WITH_TOPIC_IDS: i16 = 13;
const OPENING_EPOCH: i32 = 0;
const SESSIONLESS_EPOCH: i32 = -1;
/// While memory is short, a reply shrinks to half of what is free, but no further than this.
const MIN_REPLY_BYTES: usize = 64 * 1024;

pub type Sessions = Cache<Reader>;

/// A session, with the inbox that its watches report to.
pub struct Reader {
    session: Session,
    inbox: Rc<Inbox>,
}

/// What a request asks as a whole.
struct Demand {
    min_bytes: usize,
    max_bytes: usize,
    max_wait: Duration,
    is_follower: bool,
    any_replica: bool,
    rack: Option<Arc<str>>,
}

pub async fn answer(shard: &Rc<Shard>, client: &Client, call: Call) -> Result<Reply, Fault> {
    let request: FetchRequest = decode_request(call.body, call.version)?;
    let form = Form {
        version: call.version,
        correlation_id: call.correlation_id,
        reads_committed: request.isolation_level != 0,
    };
    let demand = Demand {
        min_bytes: at_least_zero(request.min_bytes),
        max_bytes: at_least_zero(request.max_bytes).min(shard.settings.fetch_max_bytes),
        max_wait: Duration::from_millis(at_least_zero(request.max_wait_ms) as u64),
        is_follower: request.replica_id.0.max(request.replica_state.replica_id.0) >= 0,
        any_replica: call.version >= FIRST_WITH_RACK,
        rack: (shard.settings.replica_selector == ReplicaSelector::RackAware
            && !request.rack_id.is_empty())
        .then(|| request.rack_id.as_str().into()),
    };
    let mut head = ResponseHead::default();
    let mut answers = Vec::new();
    match begin(shard, request, call.version >= FIRST_WITH_TOPIC_IDS) {
        Err(error) => head.error = Some(error),
        Ok((mut reader, lease)) => {
            reader.gather(shard, client, &demand).await;
            let reply_bytes = demand.reply_bytes(shard);
            // Shards read side by side, each up to the whole limit. The partition that the limit
            // falls in is read again, to fill the room that those before it have left.
            if let Some((slot, room_bytes)) = reader.session.first_overflow(reply_bytes) {
                reader.read(shard, &demand, vec![slot], room_bytes).await;
            }
            answers = reader.session.take_answers(reply_bytes);
            head.session_id = lease.as_ref().map_or(NO_SESSION, |lease| lease.id);
            let (size_bytes, mut sessions) =
                (reader.session.size_bytes(), shard.sessions.borrow_mut());
            match lease {
                Some(lease) => sessions.put_back(lease, reader, size_bytes, shard.core.now()),
                None => sessions.removed.push(reader),
            }
        }
    }
    while let Some(reader) = { shard.sessions.borrow_mut().removed.pop() } {
        reader.unwatch(shard, reader.session.watched());
        shard.watchers.close(&reader.inbox);
    }
    reply::write(shard, client, form, head, answers)
}

/// Finds or makes the request's session, and applies the request to it.
fn begin(
    shard: &Rc<Shard>,
    request: FetchRequest,
    by_id: bool,
) -> Result<(Reader, Option<Lease>), ErrorCode> {
    let mut sessions = shard.sessions.borrow_mut();
    let (id, epoch) = (request.session_id, request.session_epoch);
    let (mut reader, mut lease) = if matches!(epoch, OPENING_EPOCH | SESSIONLESS_EPOCH) {
        sessions.remove(id);
        (
            Reader {
                session: Session::default(),
                inbox: shard.watchers.open(),
            },
            None,
        )
    } else {
        let (reader, lease) = sessions.take(id, epoch, by_id)?;
        (reader, Some(lease))
    };
    let key = |name: &str, id: Uuid| match by_id {
        true => TopicKey::Id(id),
        false => TopicKey::Name(name.into()),
    };
    for topic in &request.topics {
        let key = key(&topic.topic, topic.topic_id);
        for partition in &topic.partitions {
            let position = Position {
                offset: partition.fetch_offset,
                max_bytes: at_least_zero(partition.partition_max_bytes),
                // Unlike the offset APIs, Kafka's Fetch takes any negative epoch for none.
                current_leader_epoch: partition.current_leader_epoch.max(NO_EPOCH),
                last_fetched_epoch: partition.last_fetched_epoch,
            };
            reader.session.follow(&key, partition.partition, position);
        }
    }
    if lease.is_some() {
        let mut forgotten = Vec::new();
        for topic in &request.forgotten_topics_data {
            let key = key(&topic.topic, topic.topic_id);
            forgotten.extend(
                (topic.partitions.iter()).filter_map(|&index| reader.session.forget(&key, index)),
            );
        }
        reader.unwatch(shard, forgotten.into_iter());
        if reader.session.partition_count() == 0 {
            sessions.remove(id);
            lease = None;
        }
    } else if epoch == OPENING_EPOCH {
        let core = &shard.core;
        lease = sessions.open(reader.session.size_bytes(), by_id, core.now(), || {
            core.random()
        });
    }
    Ok((reader, lease))
}

fn at_least_zero(number: i32) -> usize {
    usize::try_from(number).unwrap_or(0)
}

impl Demand {
    fn reply_bytes(&self, shard: &Shard) -> usize {
        self.max_bytes
            .min((shard.budget.free_bytes() / 2).max(MIN_REPLY_BYTES))
    }
}

impl Reader {
    /// Reads until there is enough to answer with, or no more time.
    async fn gather(&mut self, shard: &Rc<Shard>, client: &Client, demand: &Demand) {
        let mut alarm = shard.timers.alarm(shard.core.now() + demand.max_wait);
        shard.catch_up();
        let mut is_first = true;
        loop {
            let round = self.read_due(shard, demand).await;
            // As in Kafka, a partition that was unknown from the start does not hurry the others.
            let tolerated = match std::mem::take(&mut is_first) {
                true => self.session.partition_count(),
                false => 1,
            };
            let is_done = round.cannot_wait
                || round.unknown_partitions >= tolerated
                || self.session.read_bytes() >= demand.min_bytes
                || demand.max_wait.is_zero();
            if is_done || !self.park(shard, client, &mut alarm).await {
                return;
            }
        }
    }

    async fn read_due(&mut self, shard: &Rc<Shard>, demand: &Demand) -> Round {
        for slot in self.inbox.changed_slots.borrow_mut().drain(..) {
            self.session.make_due(slot);
        }
        let due = self.session.take_due();
        self.read(shard, demand, due, demand.reply_bytes(shard))
            .await
    }

    async fn read(
        &mut self,
        shard: &Rc<Shard>,
        demand: &Demand,
        slots: Vec<usize>,
        max_bytes: usize,
    ) -> Round {
        let mut round = Round::default();
        let mut wanted = ByShard::new();
        for slot in slots {
            let entry = self.session.slot(slot);
            match shard.locate(entry.topic.as_ref(), entry.index) {
                Ok(address) => wanted.push(address, (slot, entry.position)),
                Err(error) => {
                    round.unknown_partitions += 1;
                    round.cannot_wait |= error == ErrorCode::NotLeaderOrFollower;
                    self.session.record(Reading {
                        slot,
                        watched: None,
                        result: Err(error),
                    });
                }
            }
        }
        let terms = Terms {
            watcher: self.inbox.watcher,
            max_bytes,
            wants_more: demand.min_bytes > 1,
            is_follower: demand.is_follower,
            any_replica: demand.any_replica,
            rack: demand.rack.clone(),
        };
        let read = move |owner, wanted| read::read_all(owner, terms, wanted);
        for reading in shard.scatter(wanted, read).await {
            round.cannot_wait |= match &reading.result {
                Ok(found) => found.records.more || found.redirects(),
                Err(_) => true,
            };
            self.session.record(reading);
        }
        round
    }

    /// Waits for a partition to change. False if the fetch should be answered instead.
    async fn park(&self, shard: &Shard, client: &Client, alarm: &mut Alarm<'_>) -> bool {
        poll_fn(|context| {
            if client.leaving.get() || shard.budget.is_contended() || alarm.has_rung(context) {
                return Poll::Ready(false);
            }
            if !self.inbox.changed_slots.borrow().is_empty() {
                return Poll::Ready(true);
            }
            self.inbox.signal.register(context.waker());
            Poll::Pending
        })
        .await
    }

    fn unwatch(&self, shard: &Rc<Shard>, addresses: impl Iterator<Item = Address>) {
        let mut watched = ByShard::new();
        addresses.for_each(|address| watched.push(address, ()));
        let watcher = self.inbox.watcher;
        for (owner, addresses) in watched.into_groups(shard.index) {
            shard.tell(owner, move |owner| {
                let partitions = addresses
                    .into_iter()
                    .flat_map(|(address, ())| owner.partition(address));
                partitions.for_each(|partition| partition.watches.remove(watcher));
            });
        }
    }
}

/// What a round of reading found, besides records.
#[derive(Default)]
struct Round {
    /// There is an error to tell, or there are records that waiting would not add.
    cannot_wait: bool,
    unknown_partitions: usize,
}
