//! How a shard's tasks reach the controller, wherever it runs. Each command returns once its change
//! is committed and every shard of this broker has applied it, so the task that applies images must
//! never wait for one. Dropping the future does not take the command back, and neither does
//! `RequestTimedOut`, which leaves the outcome unknown.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use klamm_controller::{
    Command, ConfigChange, CreatedTopic, DeletedTopic, NewPartitions, NewTopic, Outcome,
    QuorumStatus, Refusal, Reply, TopicKey,
};
use klamm_runtime::local::Turn;
use klamm_runtime::{Core, Instant, oneshot, queue};

use super::link::{Purpose, Request, Standing};

/// Less than the 30 s after which clients stop waiting for a reply.
const TIMEOUT: Duration = Duration::from_secs(20);
/// For a client that has other work on the same connection, and asks again by itself.
const SHORT_TIMEOUT: Duration = Duration::from_secs(2);

/// Belongs to one shard. Methods that take a list give an outcome for each item, in order.
#[derive(Clone)]
pub struct ControllerClient(Rc<Shared>);

struct Shared {
    core: Core,
    requests: queue::Sender<Request>,
    standing: Rc<Standing>,
    /// What is left of this shard's block. A restart abandons it.
    producer_ids: RefCell<Range<i64>>,
    taking_producer_id: Turn,
    blocks_refused: Cell<u64>,
}

impl ControllerClient {
    pub(super) fn new(
        core: &Core,
        requests: queue::Sender<Request>,
        standing: Rc<Standing>,
    ) -> Self {
        Self(Rc::new(Shared {
            core: core.clone(),
            requests,
            standing,
            producer_ids: RefCell::new(0..0),
            taking_producer_id: Turn::default(),
            blocks_refused: Cell::new(0),
        }))
    }

    /// This broker's epoch in the last image that the shard was given.
    pub fn broker_epoch(&self) -> u64 {
        self.0.standing.broker_epoch.get()
    }

    /// False once the controller may have fenced this broker, and given its partitions to others.
    pub fn has_lease(&self, now: Instant) -> bool {
        self.0.standing.lease.holds_at(now)
    }

    pub async fn create_topics(
        &self,
        topics: Vec<NewTopic>,
        validate_only: bool,
    ) -> Vec<Outcome<CreatedTopic>> {
        self.create(topics, validate_only, TIMEOUT).await
    }

    /// For a request that is mainly about something else, which a missing quorum must not hold up.
    pub async fn create_topics_in_passing(
        &self,
        topics: Vec<NewTopic>,
    ) -> Vec<Outcome<CreatedTopic>> {
        self.create(topics, false, SHORT_TIMEOUT).await
    }

    pub async fn delete_topics(&self, topics: Vec<TopicKey>) -> Vec<Outcome<DeletedTopic>> {
        let count = topics.len();
        match self.call(Command::DeleteTopics(topics)).await {
            Ok(Reply::DeletedTopics(outcomes)) => outcomes,
            other => refuse_all(other, count),
        }
    }

    pub async fn create_partitions(
        &self,
        topics: Vec<NewPartitions>,
        validate_only: bool,
    ) -> Vec<Outcome<()>> {
        let count = topics.len();
        let command = Command::CreatePartitions {
            topics,
            validate_only,
        };
        self.alter(command, count).await
    }

    pub async fn alter_configs(
        &self,
        changes: Vec<ConfigChange>,
        validate_only: bool,
    ) -> Vec<Outcome<()>> {
        let count = changes.len();
        let command = Command::AlterConfigs {
            changes,
            validate_only,
        };
        self.alter(command, count).await
    }

    /// An id that no producer of this cluster has had or will get.
    pub async fn next_producer_id(&self) -> Outcome<i64> {
        let refused_before = self.0.blocks_refused.get();
        let _turn = self.0.taking_producer_id.take().await;
        loop {
            if let Some(id) = self.0.producer_ids.borrow_mut().next() {
                return Ok(id);
            }
            // Without a quorum, those who waited their turn would each sit out a timeout in turn.
            if self.0.blocks_refused.get() != refused_before {
                return Err(unknown("The controller gave no producer ids."));
            }
            match (self.call_within(SHORT_TIMEOUT, Command::AllocateProducerIds)).await {
                Ok(Reply::ProducerIds(block)) => drop(self.0.producer_ids.replace(block)),
                other => {
                    self.0.blocks_refused.update(|count| count + 1);
                    return Err(refusal(other));
                }
            }
        }
    }

    /// The quorum as the active controller sees it.
    pub async fn describe_quorum(&self) -> Outcome<QuorumStatus> {
        self.ask(TIMEOUT, Purpose::Describe).await
    }

    pub async fn call(&self, command: Command) -> Outcome<Reply> {
        self.call_within(TIMEOUT, command).await
    }

    async fn create(
        &self,
        topics: Vec<NewTopic>,
        validate_only: bool,
        timeout: Duration,
    ) -> Vec<Outcome<CreatedTopic>> {
        let count = topics.len();
        let command = Command::CreateTopics {
            topics,
            validate_only,
        };
        match self.call_within(timeout, command).await {
            Ok(Reply::CreatedTopics(outcomes)) => outcomes,
            other => refuse_all(other, count),
        }
    }

    async fn alter(&self, command: Command, count: usize) -> Vec<Outcome<()>> {
        match self.call(command).await {
            Ok(Reply::Altered(outcomes)) => outcomes,
            other => refuse_all(other, count),
        }
    }

    async fn call_within(&self, timeout: Duration, command: Command) -> Outcome<Reply> {
        (self.ask(timeout, |caller| Purpose::Submit(command, caller))).await
    }

    async fn ask<T>(
        &self,
        timeout: Duration,
        purpose: impl FnOnce(oneshot::Sender<Outcome<T>>) -> Purpose,
    ) -> Outcome<T> {
        let Shared { core, requests, .. } = &*self.0;
        let (caller, reply) = oneshot::channel();
        let purpose = purpose(caller);
        let exchange = async |deadline| {
            // A request that cannot be sent is dropped, which ends the wait below.
            drop(requests.send(Request { deadline, purpose }).await);
            reply.await
        };
        let outcome = match self.0.standing.is_alone {
            true => exchange(core.now() + Duration::MAX).await,
            false => (core.timeout(timeout, exchange(core.now() + timeout)).await).flatten(),
        };
        outcome.unwrap_or_else(|| match requests.is_closed() || self.0.standing.is_alone {
            true => Err(unknown(
                "The controller stopped before the outcome was known.",
            )),
            false => Err(unknown(format!(
                "The outcome was not known within {} s. A majority of the controllers may be down \
                 or out of this broker's reach.",
                timeout.as_secs()
            ))),
        })
    }
}

fn unknown(message: impl Into<String>) -> Refusal {
    Refusal::new(ResponseError::RequestTimedOut, message)
}

/// Replies come from other nodes too, so one of the wrong kind is no broken invariant of this one.
pub fn refusal(outcome: Outcome<Reply>) -> Refusal {
    let mismatch = || unknown("The controller's reply does not fit the command.");
    outcome.err().unwrap_or_else(mismatch)
}

fn refuse_all<T: Clone>(outcome: Outcome<Reply>, count: usize) -> Vec<Outcome<T>> {
    vec![Err(refusal(outcome)); count]
}
