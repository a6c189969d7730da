//! The purgatory of appends: what each Produce request still waits for.
//!
//! A request has a ticket on the shard of its connection, and one on each other shard that it
//! appends to. A ticket counts its unfinished partitions, each of which queues a [`Waiter`] until
//! the batch is synced or committed. No task, future or timer is involved.

use std::cell::RefCell;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use klamm_protocol::ErrorCode;
use klamm_protocol::batch::{CheckedBatch, NO_TIMESTAMP, RecordError, Rejection};
use klamm_storage::AppendError;
use slab::Slab;
use smallvec::SmallVec;
use uuid::Uuid;

use super::newcomers::{Sender, TurnedBack};
use super::partition::Waiter;
use super::peers::Message;
use super::{Partition, Shard};

#[derive(Clone, Copy)]
pub struct Ticket(usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Acks {
    None,
    Leader,
    All,
}

/// What a request asks of each of its appends.
#[derive(Clone, Copy)]
pub struct Demand {
    pub acks: Acks,
    /// How long to wait for followers.
    pub timeout_ms: i32,
    pub sender: Sender,
}

/// How one partition of a request ended.
pub struct Outcome {
    pub index: i32,
    pub error: Option<ErrorCode>,
    pub base_offset: i64,
    pub log_append_time_ms: i64,
    pub log_start_offset: i64,
    pub cause: Option<Box<Cause>>,
}

/// Its text is the reply's error message.
#[derive(Debug, thiserror::Error)]
pub enum Cause {
    #[error(transparent)]
    Rejected(Rejection),
    #[error(transparent)]
    NotAppended(AppendError),
    #[error(transparent)]
    TurnedBack(TurnedBack),
}

impl Cause {
    pub fn record_errors(&self) -> &[RecordError] {
        match self {
            Self::Rejected(rejection) => rejection.record_errors(),
            Self::NotAppended(_) | Self::TurnedBack(_) => &[],
        }
    }
}

impl Outcome {
    pub fn failed(index: i32, error: ErrorCode) -> Self {
        Self {
            index,
            error: Some(error),
            base_offset: -1,
            log_append_time_ms: NO_TIMESTAMP,
            log_start_offset: -1,
            cause: None,
        }
    }

    pub fn rejected(index: i32, rejection: Rejection) -> Self {
        let failed = Self::failed(index, rejection.code());
        Self {
            cause: Some(Box::new(Cause::Rejected(rejection))),
            ..failed
        }
    }
}

pub type Outcomes = SmallVec<[Outcome; 1]>;

/// A batch on its way to the shard that owns its partition.
pub struct Forwarded {
    /// Its place among the outcomes of the request.
    position: usize,
    topic_id: Uuid,
    index: i32,
    batch: CheckedBatch,
}

enum Origin {
    Connection(Option<Waker>),
    Shard {
        index: usize,
        ticket: Ticket,
        positions: Vec<usize>,
    },
}

struct Entry {
    outcomes: Outcomes,
    unfinished: usize,
    origin: Origin,
}

#[derive(Default)]
pub struct Appends(RefCell<Slab<Entry>>);

impl Appends {
    pub fn open(&self, partitions: usize) -> Ticket {
        self.open_for(partitions, Origin::Connection(None))
    }

    /// Gives the outcomes and ends the ticket, once all that was added to it has finished.
    pub fn poll_close(&self, context: &Context<'_>, ticket: Ticket) -> Poll<Outcomes> {
        let mut entries = self.0.borrow_mut();
        let entry = &mut entries[ticket.0];
        if entry.unfinished == 0 {
            return Poll::Ready(entries.remove(ticket.0).outcomes);
        }
        if let Origin::Connection(waker) = &mut entry.origin {
            let waker = waker.get_or_insert_with(|| context.waker().clone());
            waker.clone_from(context.waker());
        }
        Poll::Pending
    }

    fn open_for(&self, partitions: usize, origin: Origin) -> Ticket {
        Ticket(self.0.borrow_mut().insert(Entry {
            outcomes: Outcomes::with_capacity(partitions),
            unfinished: 0,
            origin,
        }))
    }

    /// Gives the outcome's position.
    fn push(&self, ticket: Ticket, outcome: Outcome, unfinished: bool) -> usize {
        let entry = &mut self.0.borrow_mut()[ticket.0];
        entry.unfinished += usize::from(unfinished);
        entry.outcomes.push(outcome);
        entry.outcomes.len() - 1
    }
}

/// Adds a request's partitions to its ticket, in order.
pub struct Appender<'a> {
    shard: &'a Shard,
    ticket: Ticket,
    demand: Demand,
    now_ms: i64,
    /// By shard.
    outgoing: SmallVec<[(usize, Vec<Forwarded>); 4]>,
    has_failed: bool,
}

impl<'a> Appender<'a> {
    pub fn new(shard: &'a Shard, ticket: Ticket, demand: Demand, now_ms: i64) -> Self {
        Self {
            shard,
            ticket,
            demand,
            now_ms,
            outgoing: SmallVec::new(),
            has_failed: false,
        }
    }

    pub fn fail(&mut self, outcome: Outcome) {
        self.has_failed = true;
        self.shard.appends.push(self.ticket, outcome, false);
    }

    pub fn append(&mut self, partition: &Rc<Partition>, index: i32, batch: &CheckedBatch) {
        let order = partition.check_newcomer(self.shard, &batch.header, self.demand.sender);
        let (log, goal) = match partition.admit(self.shard, self.demand.acks) {
            Ok(admitted) => admitted,
            Err(error) => return self.fail(Outcome::failed(index, error)),
        };
        let log_start_offset = log.start_offset();
        if let Err(reason) = order {
            return self.fail(turned_back(index, reason, log_start_offset));
        }
        let appended = match log.append(batch, self.now_ms) {
            Ok(appended) => appended,
            Err(error) => return self.fail(not_appended(index, error, log_start_offset)),
        };
        // Kafka gives a duplicate the original's time, whatever the topic's timestamp type.
        let gives_time = appended.duplicate || batch.header.is_log_append_time();
        let outcome = Outcome {
            index,
            error: None,
            base_offset: appended.base_offset,
            log_append_time_ms: if gives_time {
                appended.max_timestamp
            } else {
                NO_TIMESTAMP
            },
            log_start_offset,
            cause: None,
        };
        let must_wait = appended.end_offset > partition.reached(log, goal);
        let position = self.shard.appends.push(self.ticket, outcome, must_wait);
        if must_wait {
            let waiter = Waiter {
                end_offset: appended.end_offset,
                ticket: self.ticket,
                position,
                timeout_ms: self.demand.timeout_ms,
                deadline: None,
            };
            partition.await_append(self.shard, goal, waiter);
        }
    }

    pub fn forward(&mut self, owner: usize, topic_id: Uuid, index: i32, batch: CheckedBatch) {
        let unanswered = Outcome::failed(index, ErrorCode::RequestTimedOut);
        let forwarded = Forwarded {
            position: self.shard.appends.push(self.ticket, unanswered, true),
            topic_id,
            index,
            batch,
        };
        match self.outgoing.iter_mut().find(|(shard, _)| *shard == owner) {
            Some((_, batches)) => batches.push(forwarded),
            None => self.outgoing.push((owner, vec![forwarded])),
        }
    }

    /// Sends each other shard its batches, and says whether a partition has failed already.
    pub fn finish(self) -> bool {
        for (owner, batches) in self.outgoing {
            self.shard
                .peers
                .send(owner, Message::Append(self.ticket, self.demand, batches));
        }
        self.has_failed
    }
}

/// Every client sends a batch again after `NotEnoughReplicas`, and knows that it was not appended.
fn turned_back(index: i32, reason: TurnedBack, log_start_offset: i64) -> Outcome {
    let code = match reason {
        TurnedBack::Unproven => ErrorCode::NotEnoughReplicas,
        TurnedBack::Behind(_) => ErrorCode::OutOfOrderSequenceNumber,
    };
    Outcome {
        log_start_offset,
        cause: Some(Box::new(Cause::TurnedBack(reason))),
        ..Outcome::failed(index, code)
    }
}

fn not_appended(index: i32, error: AppendError, log_start_offset: i64) -> Outcome {
    let code = match &error {
        AppendError::OutOfOrderSequence { .. } => ErrorCode::OutOfOrderSequenceNumber,
        AppendError::StaleProducerEpoch { .. } => ErrorCode::InvalidProducerEpoch,
        AppendError::LargerThanSegment => ErrorCode::RecordListTooLarge,
        AppendError::Unsound => ErrorCode::CorruptMessage,
        // Its text names files, which is for the operator and not for clients.
        AppendError::Storage(error) => return Outcome::failed(index, super::error_code(error)),
    };
    Outcome {
        log_start_offset,
        cause: Some(Box::new(Cause::NotAppended(error))),
        ..Outcome::failed(index, code)
    }
}

impl Shard {
    pub(super) fn append_forwarded(
        &self,
        from: usize,
        ticket: Ticket,
        demand: Demand,
        batches: Vec<Forwarded>,
    ) {
        let origin = Origin::Shard {
            index: from,
            ticket,
            positions: batches.iter().map(|batch| batch.position).collect(),
        };
        let ticket = self.appends.open_for(batches.len(), origin);
        let mut appender = Appender::new(self, ticket, demand, self.core.wall_clock_ms());
        let topics = self.topics();
        for forwarded in batches {
            match topics.local(forwarded.topic_id, forwarded.index) {
                Ok(partition) => appender.append(partition, forwarded.index, &forwarded.batch),
                Err(error) => appender.fail(Outcome::failed(forwarded.index, error)),
            }
        }
        self.update_ticket(ticket, |_| {});
    }

    pub(super) fn finish_forwarded(&self, ticket: Ticket, outcomes: Vec<(usize, Outcome)>) {
        self.update_ticket(ticket, |entry| {
            entry.unfinished -= outcomes.len();
            for (position, outcome) in outcomes {
                entry.outcomes[position] = outcome;
            }
        });
    }

    pub(super) fn finish_append(&self, waiter: &Waiter, error: Option<ErrorCode>) {
        self.update_ticket(waiter.ticket, |entry| {
            entry.unfinished -= 1;
            if let Some(error) = error {
                let outcome = &mut entry.outcomes[waiter.position];
                *outcome = Outcome::failed(outcome.index, error);
            }
        });
    }

    /// Tells the ticket's origin if nothing is unfinished after `update`.
    fn update_ticket(&self, ticket: Ticket, update: impl FnOnce(&mut Entry)) {
        let mut entries = self.appends.0.borrow_mut();
        let entry = &mut entries[ticket.0];
        update(entry);
        if entry.unfinished > 0 {
            return;
        }
        match &mut entry.origin {
            Origin::Connection(waker) => waker.take().into_iter().for_each(Waker::wake),
            Origin::Shard {
                index,
                ticket: theirs,
                positions,
            } => {
                let outcomes = positions.drain(..).zip(entry.outcomes.drain(..)).collect();
                self.peers
                    .send(*index, Message::Appended(*theirs, outcomes));
                entries.remove(ticket.0);
            }
        }
    }
}
