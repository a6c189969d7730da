//! Lists of partitions, which are kept in order, and their form in the record of a target.

use bytes::BufMut;
use klamm_protocol::{Reader, Writer};
use uuid::Uuid;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Partition {
    pub topic: Uuid,
    pub index: i32,
}

/// Each topic with its indexes.
pub fn by_topic(partitions: impl IntoIterator<Item = Partition>) -> Vec<(Uuid, Vec<i32>)> {
    let mut topics: Vec<(Uuid, Vec<i32>)> = Vec::new();
    for Partition { topic, index } in partitions {
        match topics.last_mut() {
            Some((last, indexes)) if *last == topic => indexes.push(index),
            _ => topics.push((topic, vec![index])),
        }
    }
    topics
}

pub fn write_partitions(writer: &mut Writer<'_, Vec<u8>>, partitions: &[Partition]) {
    let topics = || partitions.chunk_by(|one, next| one.topic == next.topic);
    writer.length(Some(topics().count()));
    for topic in topics() {
        writer.out.put_slice(topic[0].topic.as_bytes());
        writer.length(Some(topic.len()));
        (topic.iter()).for_each(|partition| writer.out.put_i32(partition.index));
        writer.tags(0);
    }
}

pub fn read_partitions(reader: &mut Reader<'_>) -> Option<Vec<Partition>> {
    let mut partitions = Vec::new();
    for _ in 0..reader.count()? {
        let topic = reader.uuid()?;
        for _ in 0..reader.count()? {
            let index = reader.i32()?;
            partitions.push(Partition { topic, index });
        }
        reader.skip_tags()?;
    }
    partitions.sort_unstable();
    partitions.shrink_to_fit();
    Some(partitions)
}
