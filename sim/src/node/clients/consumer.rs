//! A consumer of every partition, with or without a fetch session, and the checks of one reply.

use std::collections::BTreeMap;

use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic, ForgottenTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use klamm_protocol::codec::Decompressor;
use klamm_protocol::{ErrorCode, batch};
use klamm_sim_machine::Random;

use super::connection::Client;
use super::{Role, assess, audit};
use crate::node::Cluster;
use crate::node::history::{PartitionId, Placed};
use crate::verdict::{Checked, Finding, Halt, Step, require};

/// Older ones cannot be sent zstd.
const OLDEST_VERSION: i16 = 10;
const FIRST_VERSION_FOR_FOLLOWERS: i16 = 11;
pub const FIRST_VERSION_WITH_IDS: i16 = 13;
const NO_SESSION_EPOCH: i32 = -1;

type Positions = BTreeMap<PartitionId, i64>;

#[derive(Default)]
struct Session {
    id: i32,
    epoch: i32,
    /// As the node has them.
    positions: Positions,
}

pub struct Consumer {
    version: i16,
    wants_session: bool,
    partition_max_bytes: i32,
    positions: Positions,
    sessions: BTreeMap<i32, Session>,
}

impl Consumer {
    pub fn new(random: &Random) -> Self {
        Self {
            version: random.pick(&[OLDEST_VERSION, 12, FIRST_VERSION_WITH_IDS, 18, 18]),
            wants_session: !random.one_in(3),
            partition_max_bytes: random.pick(&[1, 20_000, 1 << 20]),
            positions: Positions::new(),
            sessions: BTreeMap::new(),
        }
    }

    /// Asks for what differs between the session and `wanted`.
    fn request(&self, client: &Client, session: &Session, wanted: &Positions) -> FetchRequest {
        let (random, history) = (&client.random, client.cluster.history.borrow());
        let name =
            |id| kafka_protocol::messages::TopicName(history.topics[&id].name.clone().into());
        let by_id = self.version >= FIRST_VERSION_WITH_IDS;
        let changed = wanted
            .iter()
            .filter(|(key, at)| session.positions.get(key) != Some(at));
        let changed: Vec<_> = changed.collect();
        let topics = changed
            .chunk_by(|one, other| one.0.0 == other.0.0)
            .map(|partitions| {
                let id = partitions[0].0.0;
                let partitions = partitions.iter().map(|(partition, offset)| {
                    FetchPartition::default()
                        .with_partition(partition.1)
                        .with_fetch_offset(**offset)
                        .with_partition_max_bytes(self.partition_max_bytes)
                });
                let topic = FetchTopic::default().with_partitions(partitions.collect());
                if by_id {
                    topic.with_topic_id(id)
                } else {
                    topic.with_topic(name(id))
                }
            });
        let forgotten = session
            .positions
            .keys()
            .filter(|key| !wanted.contains_key(key));
        let forgotten = forgotten.map(|&(id, index)| {
            let topic = ForgottenTopic::default().with_partitions(vec![index]);
            if by_id {
                topic.with_topic_id(id)
            } else {
                topic.with_topic(name(id))
            }
        });
        FetchRequest::default()
            .with_max_wait_ms(random.pick(&[0, 1, 5, 100]))
            .with_min_bytes(random.pick(&[0, 1, 1, 1, 5_000]))
            .with_max_bytes(random.pick(&[1, 30_000, i32::MAX, i32::MAX]))
            .with_isolation_level(random.pick(&[0, 1]))
            .with_session_id(session.id)
            .with_session_epoch(if self.wants_session {
                session.epoch
            } else {
                NO_SESSION_EPOCH
            })
            .with_topics(topics.collect())
            .with_forgotten_topics_data(forgotten.collect())
    }
}

impl Role for Consumer {
    async fn step(&mut self, client: &mut Client) -> Step {
        let (listing, cluster) = (client.listing().await?, client.cluster.clone());
        let mut partitions: Vec<_> = listing.partitions().collect();
        partitions.retain(|it| self.version >= FIRST_VERSION_WITH_IDS || !listing.needs_id(it.0));
        if partitions.is_empty() {
            return Ok(());
        }
        let chosen = client.random.pick(&partitions);
        if client.random.one_in(8) {
            let end = cluster.history.borrow().end(chosen);
            self.positions
                .insert(chosen, client.random.between(0..=end as u64) as i64);
        }
        let leader = listing.leader(chosen)?;
        let replicas = |it| listing.partition(it).map_or(&[][..], |it| &it.replicas);
        let node = match self.version >= FIRST_VERSION_FOR_FOLLOWERS && client.random.one_in(4) {
            true => client.random.pick(replicas(chosen)),
            false => leader,
        };
        partitions.retain(|&it| match node == leader {
            true => listing.leader(it).is_ok_and(|other| other == leader),
            false => replicas(it).contains(&node),
        });
        partitions.retain(|&it| it == chosen || !client.random.one_in(10));
        let position = |it| (it, self.positions.get(&it).copied().unwrap_or(0));
        let wanted: Positions = partitions.into_iter().map(position).collect();

        // A session whose last reply is lost cannot go on.
        let session = self.sessions.remove(&node).unwrap_or_default();
        let request = self.request(client, &session, &wanted);
        let (before, ends) = (
            cluster.moment(),
            cluster.history.borrow().ends_in_reigns.clone(),
        );
        let response = client.ask_at(node, self.version, &request).await?;
        let reign = |partition| cluster.reign(&before, partition, node);
        let end_before = |it| {
            reign(it)
                .and_then(|epoch| ends.get(&(it, epoch)).copied())
                .unwrap_or(0)
        };
        if session.id != 0 && response.error_code == ErrorCode::FetchSessionIdNotFound.code() {
            return Err(Halt::Excused);
        }
        assess(&cluster, "Fetch", response.error_code)?;
        cluster
            .judge
            .add("incremental fetches", (session.id != 0).into());

        let (mut got_records, mut failed, mut out_of_range) = (false, false, Vec::new());
        for topic in &response.responses {
            for data in &topic.partitions {
                let asked = wanted.iter().find(|((id, index), _)| {
                    let is_topic = *id == topic.topic_id || listing.name(*id) == topic.topic;
                    is_topic && *index == data.partition_index
                });
                require!(
                    asked.is_some(),
                    WrongAnswer,
                    "Fetch gave {topic:?}, for {wanted:?}"
                );
                let (&partition, &offset) = asked.expect("just required");
                if data.error_code == ErrorCode::OffsetOutOfRange.code() {
                    out_of_range.push((partition, offset));
                    failed = true;
                    continue;
                }
                assess(&cluster, "Fetch", data.error_code)?;
                for placed in read(&cluster, partition, offset, end_before(partition), data)? {
                    let reign = reign(partition);
                    (cluster.history.borrow_mut()).show(Placed { reign, ..placed });
                    self.positions.insert(partition, placed.offset + 1);
                    client.count(match listing.leader(partition).is_ok_and(|it| it == node) {
                        true => "records consumed",
                        false => "records consumed from followers",
                    });
                    got_records = true;
                }
            }
        }
        // A session must not sleep through records, since it is not asked for them again.
        let has_more = |(key, at): &(&PartitionId, &i64)| end_before(**key) > **at;
        if let Some(behind) = wanted.iter().find(has_more) {
            require!(
                got_records || failed,
                Unseen,
                "Fetch gave nothing for {behind:?}"
            );
        }
        if response.session_id != 0 {
            let session = Session {
                id: response.session_id,
                epoch: session.epoch + 1,
                positions: wanted,
            };
            self.sessions.insert(node, session);
        }
        for (partition, offset) in out_of_range {
            let start = audit::start_offset(client, &listing, partition).await?;
            let may_be_stale = reign(partition).is_none() || listing.leader(partition)? != node;
            let excused = offset < start
                || may_be_stale
                || cluster.has_forfeited(partition)
                || cluster.history.borrow().may_be_deleted(partition.0);
            require!(
                excused,
                Lost,
                "{offset} is out of range in {partition:?}, from {start}"
            );
            self.positions.insert(partition, start);
        }
        Ok(())
    }
}

/// The records from `offset` on in a reply to a fetch that was sent when the partition was known to
/// reach `end_before`.
pub fn read(
    cluster: &Cluster,
    partition: PartitionId,
    offset: i64,
    end_before: i64,
    data: &PartitionData,
) -> Checked<Vec<Placed>> {
    let (what, high_watermark) = (
        format!("fetching {partition:?} from {offset}"),
        data.high_watermark,
    );
    require!(
        high_watermark >= end_before,
        Lost,
        "{what}: it ends at {high_watermark}, not {end_before}"
    );
    let (history, mut decompressor) = (cluster.history.borrow(), Decompressor::default());
    let altered = |error| Finding::Altered.because(format_args!("{what}: {error}"));
    let mut found = Vec::new();
    for (_, bytes) in batch::split(data.records.as_deref().unwrap_or_default()) {
        require!(
            batch::checksum_holds(bytes),
            Altered,
            "{what}: a checksum fails"
        );
        for record in batch::records(bytes, &mut decompressor).map_err(altered)? {
            let record = record.map_err(altered)?;
            let (at, next) = (record.offset, offset + found.len() as i64);
            if at < offset && found.is_empty() {
                continue;
            }
            require!(at == next, Unseen, "{what}: {at} came in place of {next}");
            require!(
                at < high_watermark,
                WrongAnswer,
                "{what}: {at} is not committed"
            );
            let key = record.key.and_then(|key| key.try_into().ok());
            let id = key.map_or(usize::MAX, |key| u64::from_be_bytes(key) as usize);
            let checksum = record.value.map(crc32c::crc32c);
            let sent = history
                .sent
                .get(id)
                .map(|it| (it.partition, Some(it.value_checksum)));
            require!(
                sent == Some((partition, checksum)),
                Altered,
                "{what}: nobody sent {at}"
            );
            found.push(Placed {
                partition,
                offset: at,
                record: id,
                reign: None,
            });
        }
    }
    Ok(found)
}
