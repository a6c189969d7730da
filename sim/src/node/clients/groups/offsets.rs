//! Commits of offsets, and fetches that check them.

use std::rc::Rc;

use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use kafka_protocol::messages::{
    IncrementalAlterConfigsRequest, OffsetCommitRequest, OffsetCommitResponse, OffsetFetchRequest,
    TopicName,
};
use klamm_protocol::ErrorCode;

use super::super::audit::TOPIC_RESOURCE;
use super::super::connection::Client;
use super::super::{Role, assess};
use super::ledger::OffsetKey;
use super::{
    LONERS_GROUP, MEMBERS_GROUP, OFFSETS_TOPIC, SharedLedger, group_id, shared_partitions,
};
use crate::node::history::PartitionId;
use crate::verdict::Step;

const FIRST_COMMIT_VERSION_WITH_EPOCHS: i16 = 9;
const FIRST_FETCH_VERSION_WITH_IDS: i16 = 10;

/// Commits from outside any group, and checks the offsets of both groups.
pub struct Committer(SharedLedger);

impl Committer {
    pub fn new(ledger: &SharedLedger) -> Self {
        Self(Rc::clone(ledger))
    }
}

impl Role for Committer {
    async fn step(&mut self, client: &mut Client) -> Step {
        if client.random.one_in(4) {
            return check_group(client, &self.0, MEMBERS_GROUP).await;
        }
        // First, since the next commit would hide a loss.
        check_group(client, &self.0, LONERS_GROUP).await?;
        if client.random.one_in(5) {
            configure_offsets_topic(client).await?;
        }
        let (connection, mut in_flight) = (client.connect(client.home).await?, Vec::new());
        for _ in 0..client.random.pick(&[1, 2, 4]) {
            let partitions = shared_partitions(&client.cluster);
            let commit = Commit::new(client, &self.0, (LONERS_GROUP, "", -1), partitions);
            connection.send(commit.version, &commit.request).await?;
            in_flight.push(commit);
        }
        client
            .cluster
            .judge
            .add("commits pipelined", in_flight.len() as u64 - 1);
        for commit in in_flight {
            let response = connection
                .receive::<OffsetCommitRequest>(commit.version)
                .await?;
            commit.hear(client, &self.0, &response)?;
            // They take effect in the order of their connection, and this group has no other.
            self.0.borrow_mut().put_before_later_ones(commit.offset);
        }
        Ok(())
    }
}

/// Has the offsets topic roll often, so that coordinators load compacted logs, and asks it not to
/// sync, which it must ignore.
async fn configure_offsets_topic(client: &mut Client) -> Step {
    let configs = [
        ("segment.ms", "5"),
        ("min.cleanable.dirty.ratio", "0"),
        ("flush.messages", "1000000"),
    ];
    let configs = configs.map(|(name, value)| {
        (AlterableConfig::default().with_name(name.into())).with_value(Some(value.into()))
    });
    let resource = AlterConfigsResource::default()
        .with_resource_type(TOPIC_RESOURCE)
        .with_resource_name(OFFSETS_TOPIC.into())
        .with_configs(configs.into());
    let request = IncrementalAlterConfigsRequest::default().with_resources(vec![resource]);
    let code = client.ask(0, &request).await?.responses[0].error_code;
    assess(&client.cluster, "IncrementalAlterConfigs", code)
}

/// A group, a member's id and its epoch.
type Sender<'a> = (&'static str, &'a str, i32);

/// Commits some of the partitions at the client's home.
pub async fn commit(
    client: &mut Client,
    ledger: &SharedLedger,
    sender: Sender<'_>,
    partitions: Vec<PartitionId>,
) -> Step {
    let commit = Commit::new(client, ledger, sender, partitions);
    let response = (client.ask_at(client.home, commit.version, &commit.request)).await?;
    commit.hear(client, ledger, &response)
}

struct Commit {
    offset: usize,
    keys: Vec<OffsetKey>,
    version: i16,
    request: OffsetCommitRequest,
}

impl Commit {
    fn new(
        client: &Client,
        ledger: &SharedLedger,
        (group, member_id, epoch): Sender<'_>,
        mut partitions: Vec<PartitionId>,
    ) -> Self {
        let cluster = &client.cluster;
        partitions.retain(|it| {
            cluster.history.borrow().topics.contains_key(&it.0) && !client.random.one_in(3)
        });
        let keys = Vec::from_iter(partitions.iter().map(|partition| (group, *partition)));
        let offset = ledger.borrow_mut().begin_commit(keys.clone());
        let topics = partitions.chunk_by(|one, next| one.0 == next.0).map(|run| {
            let committed = run.iter().map(|(_, index)| {
                (OffsetCommitRequestPartition::default().with_partition_index(*index))
                    .with_committed_offset(offset as i64)
            });
            let name = cluster.history.borrow().topics[&run[0].0].name.clone();
            (OffsetCommitRequestTopic::default().with_name(TopicName(name.into())))
                .with_topic_id(run[0].0)
                .with_partitions(committed.collect())
        });
        let request = (OffsetCommitRequest::default().with_group_id(group_id(group)))
            .with_member_id(member_id.to_owned().into())
            .with_generation_id_or_member_epoch(epoch)
            .with_topics(topics.collect());
        let least_version = if epoch < 0 {
            0
        } else {
            FIRST_COMMIT_VERSION_WITH_EPOCHS
        };
        let version = client.version::<OffsetCommitRequest>(least_version);
        Self {
            offset,
            keys,
            version,
            request,
        }
    }

    fn hear(
        &self,
        client: &Client,
        ledger: &SharedLedger,
        response: &OffsetCommitResponse,
    ) -> Step {
        let (offset, epoch) = (self.offset, self.request.generation_id_or_member_epoch);
        let answers = response.topics.iter().flat_map(|topic| &topic.partitions);
        for (&key, answer) in self.keys.iter().zip(answers) {
            match ErrorCode::try_from_code(answer.error_code) {
                None => {
                    client.count("offsets committed");
                    ledger.borrow_mut().acknowledge(offset, key);
                }
                Some(ErrorCode::UnknownTopicOrPartition | ErrorCode::UnknownTopicId) => {}
                Some(
                    ErrorCode::StaleMemberEpoch
                    | ErrorCode::IllegalGeneration
                    | ErrorCode::UnknownMemberId
                    | ErrorCode::RebalanceInProgress
                    | ErrorCode::GroupIdNotFound,
                ) if epoch >= 0 => {
                    client.count("commits fenced");
                    ledger.borrow_mut().refuse(offset);
                }
                Some(_) => assess(&client.cluster, "OffsetCommit", answer.error_code)?,
            }
        }
        Ok(())
    }
}

pub async fn audit(client: &mut Client, ledger: &SharedLedger) -> Step {
    check_group(client, ledger, MEMBERS_GROUP).await?;
    check_group(client, ledger, LONERS_GROUP).await
}

async fn check_group(client: &mut Client, ledger: &SharedLedger, group: &'static str) -> Step {
    client.find_coordinator(group).await?;
    check_at_home(client, ledger, group).await
}

pub async fn check_at_home(
    client: &mut Client,
    ledger: &SharedLedger,
    group: &'static str,
) -> Step {
    let asked = OffsetFetchRequestGroup::default().with_group_id(group_id(group));
    let request = OffsetFetchRequest::default().with_groups(vec![asked.with_topics(None)]);
    let (before, floors) = (client.cluster.moment(), ledger.borrow().floors.clone());
    let response = &client
        .ask(FIRST_FETCH_VERSION_WITH_IDS, &request)
        .await?
        .groups[0];
    assess(&client.cluster, "OffsetFetch", response.error_code)?;
    if !client.can_trust_home(group, &before) {
        return Ok(());
    }
    for (id, index) in shared_partitions(&client.cluster) {
        let topics = response.topics.iter().filter(|topic| topic.topic_id == id);
        let mut fetched = topics.flat_map(|topic| &topic.partitions);
        let fetched = fetched.find(|partition| partition.partition_index == index);
        let (key, offset) = (
            (group, (id, index)),
            fetched.map_or(-1, |it| it.committed_offset),
        );
        (ledger.borrow()).check_fetched(key, floors.get(&key).copied(), offset)?;
        client
            .cluster
            .judge
            .add("offsets checked", (offset >= 0).into());
    }
    Ok(())
}
