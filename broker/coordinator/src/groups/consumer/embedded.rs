//! The subscriptions and assignments that classic consumers embed in JoinGroup and SyncGroup.
//!
//! Later versions only add fields at the end, so one that is too new reads as the newest known.

use bytes::{BufMut, Bytes};
use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use klamm_protocol::{Reader, Writer};

use crate::Catalog;
use crate::groups::roster::{Partition, TopicSet, by_topic};

pub const PROTOCOL_TYPE: &str = "consumer";

const FIRST_VERSION_WITH_OWNED: i16 = 1;
const FIRST_VERSION_WITH_GENERATION: i16 = 2;
const FIRST_VERSION_WITH_RACK: i16 = 3;
const NEWEST_VERSION: i16 = 3;

pub struct Subscription<'a> {
    pub topics: TopicSet,
    /// What it keeps through the rebalance, which is nothing if its assignor is eager.
    pub owned: Vec<TopicPartitions>,
    pub rack_id: Option<&'a str>,
}

#[derive(Default)]
pub struct Assignment {
    pub partitions: Vec<TopicPartitions>,
    pub has_user_data: bool,
}

fn open(input: &[u8]) -> Option<(i16, Reader<'_>)> {
    let flexible = false;
    let mut reader = Reader { input, flexible };
    Some((reader.i16().filter(|version| *version >= 0)?, reader))
}

pub fn read_subscription<'a>(bytes: &'a [u8], catalog: &dyn Catalog) -> Option<Subscription<'a>> {
    let (version, mut reader) = open(bytes)?;
    let topics = (0..reader.count()?).map(|_| reader.text());
    let mut subscription = Subscription {
        topics: topics.collect::<Option<_>>()?,
        owned: Vec::new(),
        rack_id: None,
    };
    let _user_data = reader.nullable_bytes()?;
    if version >= FIRST_VERSION_WITH_OWNED {
        subscription.owned = read_partitions(&mut reader, catalog)?;
    }
    if version >= FIRST_VERSION_WITH_GENERATION {
        reader.i32()?;
    }
    if version >= FIRST_VERSION_WITH_RACK {
        subscription.rack_id = reader.nullable_text()?.filter(|rack| !rack.is_empty());
    }
    Some(subscription)
}

/// No bytes are a member that has yet to be given anything.
pub fn read_assignment(bytes: &[u8], catalog: &dyn Catalog) -> Option<Assignment> {
    if bytes.is_empty() {
        return Some(Assignment::default());
    }
    let (_, mut reader) = open(bytes)?;
    Some(Assignment {
        partitions: read_partitions(&mut reader, catalog)?,
        has_user_data: reader.nullable_bytes()?.is_some_and(|it| !it.is_empty()),
    })
}

/// Leaves out the topics that do not exist.
fn read_partitions(reader: &mut Reader<'_>, catalog: &dyn Catalog) -> Option<Vec<TopicPartitions>> {
    let mut topics = Vec::new();
    for _ in 0..reader.count()? {
        let topic = catalog.topic(reader.text()?);
        let indexes = (0..reader.count()?).map(|_| reader.i32());
        let listed = TopicPartitions::default().with_partitions(indexes.collect::<Option<_>>()?);
        topics.extend(topic.map(|topic| listed.with_topic_id(topic.id)));
    }
    Some(topics)
}

/// In the version of the member's subscription.
pub fn write_assignment(
    partitions: impl IntoIterator<Item = Partition>,
    subscription: &[u8],
    catalog: &dyn Catalog,
) -> Bytes {
    let topics = by_topic(partitions).into_iter();
    let topics = topics.filter_map(|(id, indexes)| Some((catalog.topic_by_id(id)?.name, indexes)));
    let topics: Vec<_> = topics.collect();
    let mut out = Vec::new();
    out.put_i16(open(subscription).map_or(0, |(version, _)| version.min(NEWEST_VERSION)));
    let mut writer = Writer {
        out: &mut out,
        flexible: false,
    };
    writer.length(Some(topics.len()));
    for (name, indexes) in topics {
        writer.string(Some(name));
        writer.length(Some(indexes.len()));
        (indexes.iter()).for_each(|index| writer.out.put_i32(*index));
    }
    let no_user_data = None;
    writer.length(no_user_data);
    out.into()
}
