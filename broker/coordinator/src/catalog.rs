//! What a coordinator may know of the cluster's metadata.

use std::sync::Arc;

use klamm_settings::GroupSettings;
use uuid::Uuid;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TopicInfo<'a> {
    pub name: &'a Arc<str>,
    pub id: Uuid,
    pub partition_count: i32,
}

impl TopicInfo<'_> {
    pub fn has_partition(&self, index: i32) -> bool {
        (0..self.partition_count).contains(&index)
    }
}

/// The metadata as of the change that made this node the partition's leader, or later. So a topic
/// that the log names and the catalog lacks has been deleted.
pub trait Catalog {
    fn topic(&self, name: &str) -> Option<TopicInfo<'_>>;

    fn topic_by_id(&self, id: Uuid) -> Option<TopicInfo<'_>>;

    /// The topics whose names are `first` or later, in order.
    fn topics_from(&self, first: &str) -> Box<dyn Iterator<Item = TopicInfo<'_>> + '_>;

    fn group_settings(&self, group_id: &str) -> GroupSettings;
}
