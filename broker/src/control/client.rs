//! How a shard's tasks give the controller commands. Each method returns once its change is
//! durable and every shard has applied it. Dropping the future does not take the command back.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use kafka_protocol::ResponseError;
use klamm_controller::{
    Command, ConfigChange, CreatedTopic, DeletedTopic, NewPartitions, NewTopic, Outcome, Refusal,
    Reply, TopicKey,
};
use klamm_runtime::local::Turn;
use klamm_runtime::{oneshot, queue};

use super::link::Request;

const MATCHING_REPLY: &str = "each kind of command has its kind of reply";

/// Belongs to one shard. Methods that take a list give an outcome for each item, in order.
#[derive(Clone)]
pub struct ControllerClient(Rc<Shared>);

struct Shared {
    requests: queue::Sender<Request>,
    /// What is left of this shard's block. A restart abandons it.
    producer_ids: RefCell<Range<i64>>,
    taking_producer_id: Turn,
}

impl ControllerClient {
    pub(super) fn new(requests: queue::Sender<Request>) -> Self {
        Self(Rc::new(Shared {
            requests,
            producer_ids: RefCell::new(0..0),
            taking_producer_id: Turn::default(),
        }))
    }

    pub async fn create_topics(
        &self,
        topics: Vec<NewTopic>,
        validate_only: bool,
    ) -> Vec<Outcome<CreatedTopic>> {
        let count = topics.len();
        let command = Command::CreateTopics {
            topics,
            validate_only,
        };
        match self.call(command).await {
            Ok(Reply::CreatedTopics(outcomes)) => outcomes,
            other => refuse_all(other, count),
        }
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
        let _turn = self.0.taking_producer_id.take().await;
        loop {
            if let Some(id) = self.0.producer_ids.borrow_mut().next() {
                return Ok(id);
            }
            let Reply::ProducerIds(block) = self.call(Command::AllocateProducerIds).await? else {
                unreachable!("{MATCHING_REPLY}");
            };
            self.0.producer_ids.replace(block);
        }
    }

    async fn alter(&self, command: Command, count: usize) -> Vec<Outcome<()>> {
        match self.call(command).await {
            Ok(Reply::Altered(outcomes)) => outcomes,
            other => refuse_all(other, count),
        }
    }

    async fn call(&self, command: Command) -> Outcome<Reply> {
        let (caller, reply) = oneshot::channel();
        // A request that cannot be sent is dropped, which ends the wait below.
        drop(self.0.requests.send(Request { command, caller }).await);
        reply.await.unwrap_or_else(|| {
            let message = "The controller stopped before the outcome was known.";
            Err(Refusal::new(ResponseError::RequestTimedOut, message))
        })
    }
}

fn refuse_all<T: Clone>(reply: Outcome<Reply>, count: usize) -> Vec<Outcome<T>> {
    vec![Err(reply.expect_err(MATCHING_REPLY)); count]
}
