//! Brings a shard's logs and topic table in line with each image of the cluster's metadata.
//!
//! An image is shown to clients only when every shard has applied it. In a cluster, logs are created
//! and deleted in steps, with newer images applied in between, so that a large topic holds up no
//! change of leader.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{FutureExt, StreamExt, stream};
use klamm_controller::{Delta, Image, PartitionId, names};
use klamm_runtime::local::Signal;
use klamm_settings::{Layers, TopicSettings};
use klamm_storage::{Log, LogName, shard_of};
use uuid::Uuid;

use super::topics::{batch_limits, log_config};
use super::{Partition, Place, Shard, Topic};
use crate::control::ImageFeed;

/// How many topics, and how many logs of each, are created or deleted at once.
const CONCURRENT_TOPICS: usize = 8;
const CONCURRENT_LOGS: usize = 32;
const CREATE_AGAIN_AFTER: Duration = Duration::from_secs(5);

pub struct Metadata {
    /// What clients are shown.
    image: RefCell<Image>,
    /// The offset of the last image that each shard has applied.
    applied: RefCell<Vec<Option<u64>>>,
    pub(super) progress: Signal,
    /// Topics with a log that could not be created.
    incomplete: RefCell<BTreeSet<Uuid>>,
    logs_per_step: usize,
    /// How many more the present step may create.
    allowance: Cell<usize>,
    /// Left for later steps: logs to delete, and then topics with logs to create.
    doomed: RefCell<Vec<Log>>,
    postponed: RefCell<BTreeSet<Uuid>>,
}

impl Metadata {
    pub fn new(shards: usize, logs_per_step: usize) -> Self {
        Self {
            image: RefCell::default(),
            applied: RefCell::new(vec![None; shards]),
            progress: Signal::default(),
            incomplete: RefCell::default(),
            logs_per_step,
            allowance: Cell::new(0),
            doomed: RefCell::default(),
            postponed: RefCell::default(),
        }
    }

    fn has_steps_left(&self) -> bool {
        !self.doomed.borrow().is_empty() || !self.postponed.borrow().is_empty()
    }
}

impl Shard {
    pub fn image(&self) -> Image {
        self.metadata.image.borrow().clone()
    }

    /// Applies images until the control core stops.
    pub(super) async fn follow_metadata(self: &Rc<Self>, mut feed: ImageFeed) {
        let Some((image, delta)) = feed.next().await else {
            return;
        };
        self.stores.note_holdings_reported().await;
        // These belong to topics that were deleted just before the node stopped.
        let strays = self.stores.take_strays(|name| {
            let topic = image.topic_by_id(name.topic_id);
            topic.is_some_and(|topic| topic.partition(name.partition).is_some())
        });
        delete_logs(strays).await;
        self.apply(image, &delta).await;
        feed.applied();
        while let Some((image, delta)) = self.next_image(&mut feed).await {
            self.apply(image, &delta).await;
            feed.applied();
        }
    }

    /// Meanwhile, takes the steps that are left, and tries again to create the logs that failed.
    async fn next_image(self: &Rc<Self>, feed: &mut ImageFeed) -> Option<(Image, Delta)> {
        loop {
            let (next, waiting) = if self.metadata.has_steps_left() {
                (feed.next().now_or_never(), &self.metadata.postponed)
            } else if !self.metadata.incomplete.borrow().is_empty() {
                let next = self.core.timeout(CREATE_AGAIN_AFTER, feed.next());
                (next.await, &self.metadata.incomplete)
            } else {
                return feed.next().await;
            };
            if let Some(next) = next {
                return next;
            }
            let image = self.image();
            self.begin_step(&image).await;
            let ids = waiting.take().into_iter();
            (self.update_topics(&image, ids.filter_map(|id| image.topic_by_id(id)))).await;
        }
    }

    /// Deletions come first, since a new log may need the directory of an old one. The first image
    /// claims every recovered log, and a lone node has no other leader to make way for.
    async fn begin_step(&self, image: &Image) {
        let is_first = self.metadata.applied.borrow()[self.index].is_none();
        let most = match is_first || image.is_lone_node() {
            true => usize::MAX,
            false => self.metadata.logs_per_step,
        };
        let kept = self.metadata.doomed.borrow().len().saturating_sub(most);
        let logs = self.metadata.doomed.borrow_mut().split_off(kept);
        self.metadata.allowance.set(most - logs.len());
        delete_logs(logs).await;
    }

    async fn apply(self: &Rc<Self>, image: Image, delta: &Delta) {
        self.replication.set_image(&image);
        let reshaped = Vec::from_iter(delta.changed.iter().filter(|it| !self.change_roles(it)));
        self.replication.wake_links();
        let deleted = delta.deleted.iter().flat_map(|it| self.remove_topic(it.id));
        self.metadata.doomed.borrow_mut().extend(deleted);
        self.begin_step(&image).await;
        if delta.broker_overrides_changed {
            self.update_topics(&image, image.topics()).await;
        } else {
            self.update_topics(&image, reshaped.into_iter()).await;
        }
        self.groups.follow(self, &image, delta).await;

        let (own, offset) = (self.index, Some(image.offset()));
        for index in 0..self.count() {
            self.tell(index, move |shard| {
                shard.metadata.applied.borrow_mut()[own] = offset;
                shard.metadata.progress.notify();
            });
        }
        let Metadata {
            applied, progress, ..
        } = &self.metadata;
        let all_applied = || applied.borrow().iter().all(|&theirs| theirs >= offset);
        progress
            .wait_until(|| all_applied() || self.is_stopping())
            .await;
        self.metadata.image.replace(image);
    }

    /// Applies a change that concerns only leaders and ISRs, and says whether it is one. That takes
    /// no I/O, and skips each run of partitions that the two images share.
    fn change_roles(self: &Rc<Self>, metadata: &Arc<klamm_controller::Topic>) -> bool {
        let Some(topic) = self.topics().by_id(metadata.id).cloned() else {
            return false;
        };
        let (before, after) = (&topic.metadata.partitions, &metadata.partitions);
        let mut is_all =
            before.len() == after.len() && topic.metadata.overrides == metadata.overrides;
        let (mut earlier, mut first) = (before.leaves(), 0);
        for run in after.leaves() {
            if !earlier.next().is_some_and(|it| std::ptr::eq(it, run)) {
                for (index, assignment) in (first..before.len()).zip(run) {
                    is_all &= Arc::ptr_eq(&before[index], assignment)
                        || before[index].replicas == assignment.replicas;
                    if let Place::Here(partition) = &topic.places[index] {
                        partition.assign(self, assignment);
                    }
                }
            }
            first += run.len();
        }
        if is_all {
            self.topics.borrow_mut().insert(Topic {
                metadata: Arc::clone(metadata),
                limits: topic.limits,
                places: Rc::clone(&topic.places),
            });
        }
        is_all
    }

    /// Gives the logs that are to be deleted.
    fn remove_topic(&self, id: Uuid) -> Vec<Log> {
        let topic = self.topics.borrow_mut().remove(id);
        let partitions = topic.iter().flat_map(|topic| topic.local_partitions());
        let retire = |partition: &Rc<Partition>| {
            partition.retire(self);
            self.stores.forget(partition);
            partition.log().cloned()
        };
        partitions.filter_map(retire).collect()
    }

    async fn update_topics(
        self: &Rc<Self>,
        image: &Image,
        topics: impl Iterator<Item = &Arc<klamm_controller::Topic>>,
    ) {
        let layers = image.layers(&self.settings);
        let update = |topic| self.update_topic(topic, layers);
        stream::iter(topics)
            .for_each_concurrent(CONCURRENT_TOPICS, update)
            .await;
        self.replication.wake_links();
    }

    async fn update_topic(
        self: &Rc<Self>,
        metadata: &Arc<klamm_controller::Topic>,
        layers: Layers<'_>,
    ) {
        self.core.yield_if_needed().await;
        let mut settings = layers.topic(&metadata.overrides);
        if names::is_internal(&metadata.name) {
            settings.flush_messages = 1;
        }
        let placing = stream::iter(metadata.indexed_partitions())
            .map(|(index, partition)| self.place(metadata, index, partition, &settings));
        let places: Vec<Place> = placing.buffered(CONCURRENT_LOGS).collect().await;
        for (place, assignment) in places.iter().zip(&metadata.partitions) {
            if let Place::Here(local) = place {
                local.configure(self, &settings);
                local.assign(self, assignment);
            }
        }
        self.topics.borrow_mut().insert(Topic {
            metadata: Arc::clone(metadata),
            limits: batch_limits(&settings),
            places: places.into(),
        });
    }

    /// Opens or creates the partition's log if it belongs here and has none yet.
    async fn place(
        &self,
        topic: &klamm_controller::Topic,
        index: i32,
        metadata: &klamm_controller::Partition,
        settings: &TopicSettings,
    ) -> Place {
        if !metadata.replicas.contains(&self.settings.node_id) {
            return Place::Elsewhere;
        }
        let owner = shard_of(&topic.name, index, self.count());
        if owner != self.index {
            return Place::OnShard(owner);
        }
        let existing = self.topics().local(topic.id, index).cloned().ok();
        if let Some(partition) = existing.as_ref().filter(|it| it.log().is_some()) {
            return Place::Here(Rc::clone(partition));
        }
        if existing.is_none() {
            let Some(left) = self.metadata.allowance.get().checked_sub(1) else {
                self.metadata.postponed.borrow_mut().insert(topic.id);
                return Place::Elsewhere;
            };
            self.metadata.allowance.set(left);
        }
        let name = LogName {
            topic: topic.name.to_string(),
            partition: index,
            topic_id: topic.id,
        };
        let config = log_config(settings, &self.settings);
        let opened = self.stores.open_partition(name, config).await;
        if let (Ok(_), Some(existing)) = (&opened, &existing) {
            existing.retire(self);
        }
        Place::Here(opened.unwrap_or_else(|error| {
            self.metadata.incomplete.borrow_mut().insert(topic.id);
            existing.unwrap_or_else(|| {
                tracing::error!(
                    "{}-{index} is offline until its log can be created: {error}",
                    topic.name
                );
                Rc::new(Partition::new(PartitionId::new(topic.id, index), None))
            })
        }))
    }
}

async fn delete_logs(logs: Vec<Log>) {
    let delete = async |log: Log| {
        if let Err(error) = log.delete().await {
            let LogName {
                topic, partition, ..
            } = log.name();
            tracing::error!("the log of {topic}-{partition} stays until the next start: {error}");
        }
    };
    stream::iter(logs)
        .for_each_concurrent(CONCURRENT_LOGS, delete)
        .await;
}
