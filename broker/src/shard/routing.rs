//! Splits a request by the shards that own its partitions: one message a shard.

use std::rc::Rc;

use futures_util::{StreamExt, stream};
use klamm_protocol::{ErrorCode, TopicRef};
use uuid::Uuid;

use super::{Partition, Place, Shard};

/// How many partitions of one request may wait for the disk at once, on each shard.
const CONCURRENT_PARTITIONS: usize = 16;

/// A partition and the shard that owns it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address {
    pub shard: usize,
    pub topic_id: Uuid,
    pub index: i32,
}

/// Items for partitions, in their first order within each shard.
pub struct ByShard<T>(Vec<Vec<(Address, T)>>);

impl<T> ByShard<T> {
    pub fn new() -> Self {
        Self(Vec::new())
    }

    pub fn push(&mut self, address: Address, item: T) {
        if self.0.len() <= address.shard {
            self.0.resize_with(address.shard + 1, Vec::new);
        }
        self.0[address.shard].push((address, item));
    }

    /// The shards that have items. `first` comes first, if it is one of them.
    pub fn into_groups(
        self,
        first: usize,
    ) -> impl DoubleEndedIterator<Item = (usize, Vec<(Address, T)>)> {
        let mut groups = self.0;
        let own = groups
            .get_mut(first)
            .map(|items| (first, std::mem::take(items)));
        let groups = own.into_iter().chain(groups.into_iter().enumerate());
        groups.filter(|(_, items)| !items.is_empty())
    }
}

impl Shard {
    pub fn locate(&self, topic: TopicRef<'_>, index: i32) -> Result<Address, ErrorCode> {
        let topics = self.topics();
        let topic = topics.find(topic)?;
        let shard = match topic.place(index)? {
            Place::Here(_) => self.index,
            Place::OnShard(owner) => *owner,
            Place::Elsewhere => return Err(ErrorCode::NotLeaderOrFollower),
        };
        Ok(Address {
            shard,
            topic_id: topic.metadata.id,
            index,
        })
    }

    /// The partition at an address on this shard, if it is still here.
    pub fn partition(&self, address: Address) -> Result<Rc<Partition>, ErrorCode> {
        self.topics()
            .local(address.topic_id, address.index)
            .cloned()
    }

    /// Gives each shard its items at the same time, and joins what they return.
    pub async fn scatter<T, R, F>(
        self: &Rc<Self>,
        items: ByShard<T>,
        work: impl FnOnce(Rc<Self>, Vec<(Address, T)>) -> F + Clone + Send + 'static,
    ) -> Vec<R>
    where
        T: Send + 'static,
        R: Send + 'static,
        F: Future<Output = Vec<R>> + 'static,
    {
        // Other shards start when they are called, and this one when it is awaited.
        let calls: Vec<_> = (items.into_groups(self.index))
            .map(|(owner, items)| {
                let work = work.clone();
                self.call(owner, move |shard| work(shard, items))
            })
            .collect();
        let mut results = Vec::new();
        for call in calls {
            results.append(&mut call.await);
        }
        results
    }

    /// Puts each question to its partition, and gives the answers in the same order.
    pub async fn ask_partitions<Q, A, F>(
        self: &Rc<Self>,
        questions: impl Iterator<Item = Result<(Address, Q), ErrorCode>>,
        answer: fn(Rc<Self>, Rc<Partition>, Q) -> F,
    ) -> Vec<Result<A, ErrorCode>>
    where
        Q: Send + 'static,
        A: Send + 'static,
        F: Future<Output = Result<A, ErrorCode>> + 'static,
    {
        let mut answers = Vec::new();
        let mut routed = ByShard::new();
        for (position, question) in questions.enumerate() {
            match question {
                Ok((address, question)) => routed.push(address, (position, question)),
                Err(error) => answers.push((position, Err(error))),
            }
        }
        let answer_all = move |shard: Rc<Self>, questions: Vec<(Address, (usize, Q))>| {
            let answering = stream::iter(questions).map(move |(address, (position, question))| {
                let shard = Rc::clone(&shard);
                async move {
                    shard.core.yield_if_needed().await;
                    match shard.partition(address) {
                        Ok(partition) => (position, answer(shard, partition, question).await),
                        Err(error) => (position, Err(error)),
                    }
                }
            });
            answering.buffer_unordered(CONCURRENT_PARTITIONS).collect()
        };
        answers.append(&mut self.scatter(routed, answer_all).await);
        answers.sort_unstable_by_key(|(position, _)| *position);
        answers.into_iter().map(|(_, answer)| answer).collect()
    }
}
