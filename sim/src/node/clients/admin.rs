//! The one client that changes topics. It notes each request before it sends it, and each
//! confirmation when it comes.

use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{
    CreatePartitionsRequest, CreateTopicsRequest, DeleteRecordsRequest, DeleteTopicsRequest,
    IncrementalAlterConfigsRequest, MetadataRequest, TopicName,
};
use klamm_protocol::ErrorCode;
use uuid::Uuid;

use super::audit::{self, MARKER, TOPIC_RESOURCE};
use super::connection::Client;
use super::listing::REUSED_NAME;
use super::{Role, assess};
use crate::node::choices::MAX_PARTITIONS;
use crate::node::history::{Deletion, Topic};
use crate::verdict::{Halt, Step, require};

const MAX_TOPICS: usize = 3;
const TIMEOUT_MS: i32 = 30_000;
const FIRST_CREATE_VERSION_WITH_IDS: i16 = 7;
const FIRST_DELETE_VERSION_WITH_IDS: i16 = 6;
/// Markers are limits on a batch's size, so they are larger than any batch.
const FIRST_MARKER: u64 = 2_000_000;

#[derive(Clone, Copy, Debug)]
enum Action {
    Create,
    Delete,
    Grow,
    Configure,
    DeleteRecords,
    Verify,
}

#[derive(Default)]
pub struct Admin {
    /// Makes names and markers unique.
    steps: u64,
}

impl Role for Admin {
    async fn step(&mut self, client: &mut Client) -> Step {
        self.steps += 1;
        client.list().await?;
        let (cluster, random) = (client.cluster.clone(), &client.random);
        let mut topics = Vec::from_iter(cluster.history.borrow().topics.clone());
        if let Some((id, _)) = topics.iter().find(|it| it.1.deletion == Deletion::Asked) {
            return delete(client, *id).await;
        }
        topics.retain(|(_, topic)| topic.deletion == Deletion::NotAsked);
        if topics.is_empty() {
            return self.create(client).await;
        }
        let (id, topic) = random.pick(&topics);
        let may_delete = cluster.mix.deletes_topics && topics.len() > 1;
        // A broker that is out of date may take a name for the topic that had it before.
        let may_cut =
            cluster.mix.deletes_records && !(cluster.is_replicated() && topic.name == REUSED_NAME);
        let action = random.weighted(&[
            (4 * u64::from(topics.len() < MAX_TOPICS), Action::Create),
            (3 * u64::from(may_delete), Action::Delete),
            (u64::from(topic.partitions < MAX_PARTITIONS), Action::Grow),
            (3, Action::Configure),
            (3 * u64::from(may_cut), Action::DeleteRecords),
            (2 * u64::from(!cluster.is_replicated()), Action::Verify),
        ]);
        tracing::debug!("{action:?}, having picked {id} {topic:?}");
        match action {
            Action::Create => self.create(client).await,
            Action::Delete => delete(client, id).await,
            Action::Grow => grow(client, id, topic).await,
            Action::Configure => self.configure(client, id, topic).await,
            Action::DeleteRecords => delete_records(client, id, topic).await,
            Action::Verify => audit::metadata(client).await.map(drop),
        }
    }
}

fn topic_name(name: &str) -> TopicName {
    TopicName(name.to_owned().into())
}

impl Admin {
    async fn create(&self, client: &mut Client) -> Step {
        let (cluster, random) = (client.cluster.clone(), &client.random);
        let name = random.pick(&[REUSED_NAME.to_owned(), format!("topic{}", self.steps)]);
        if random.one_in(6) {
            let topic = MetadataRequestTopic::default().with_name(Some(topic_name(&name)));
            let request = MetadataRequest::default().with_topics(Some(vec![topic]));
            let response = client.ask(0, &request).await?;
            return assess(&cluster, "auto-creation", response.topics[0].error_code);
        }
        let configs = cluster
            .mix
            .topic_settings(random)
            .into_iter()
            .map(|(name, value)| {
                CreatableTopicConfig::default()
                    .with_name(name.into())
                    .with_value(Some(value.into()))
            });
        let partitions = random.between(1..=3) as i32;
        let topic = CreatableTopic::default()
            .with_name(topic_name(&name))
            .with_num_partitions(partitions)
            .with_replication_factor(-1)
            .with_configs(configs.collect());
        let request = CreateTopicsRequest::default()
            .with_topics(vec![topic])
            .with_timeout_ms(TIMEOUT_MS);
        let result = &client
            .ask(FIRST_CREATE_VERSION_WITH_IDS, &request)
            .await?
            .topics[0];
        if name == REUSED_NAME && result.error_code == ErrorCode::TopicAlreadyExists.code() {
            return Ok(());
        }
        assess(&cluster, "CreateTopics", result.error_code)?;
        let is_again = (cluster.history.borrow().topics.iter())
            .any(|(id, it)| it.name == name && *id != result.topic_id);
        client.count(if is_again {
            "topics created again"
        } else {
            "topics created"
        });
        (cluster.history.borrow_mut()).see_topic(result.topic_id, &name, partitions);
        let shows = client.list().await?.topics.contains_key(&result.topic_id);
        require!(
            shows,
            AdminChangeLost,
            "node{} confirmed {name}, and does not list it",
            client.home
        );
        Ok(())
    }

    async fn configure(&self, client: &mut Client, id: Uuid, topic: Topic) -> Step {
        let (cluster, marker) = (
            client.cluster.clone(),
            (FIRST_MARKER + self.steps).to_string(),
        );
        let mut pairs = cluster.mix.topic_settings(&client.random);
        pairs.push((MARKER, marker.clone()));
        let configs = pairs.into_iter().map(|(name, value)| {
            AlterableConfig::default()
                .with_name(name.into())
                .with_value(Some(value.into()))
        });
        let resource = AlterConfigsResource::default()
            .with_resource_type(TOPIC_RESOURCE)
            .with_resource_name(topic.name.clone().into())
            .with_configs(configs.collect());
        let request = IncrementalAlterConfigsRequest::default().with_resources(vec![resource]);
        (cluster.history.borrow_mut().doubted_markers).insert(marker.clone());
        let response = client.ask(0, &request).await?;
        assess(
            &cluster,
            "IncrementalAlterConfigs",
            response.responses[0].error_code,
        )?;
        (cluster.history.borrow_mut().doubted_markers).remove(&marker);
        (cluster.history.borrow_mut().see_topic(id, &topic.name, 0)).marker = Some(marker.clone());
        client.count("changes of settings");
        audit::check_marker(client, &topic.name, &marker).await
    }
}

async fn delete(client: &mut Client, id: Uuid) -> Step {
    let cluster = client.cluster.clone();
    let note = |deletion| {
        let mut history = cluster.history.borrow_mut();
        std::mem::replace(
            &mut history.topics.get_mut(&id).expect("a known topic").deletion,
            deletion,
        )
    };
    let is_retry = note(Deletion::Asked) == Deletion::Asked;
    let topic = DeleteTopicState::default()
        .with_name(None)
        .with_topic_id(id);
    let request = DeleteTopicsRequest::default()
        .with_topics(vec![topic])
        .with_timeout_ms(TIMEOUT_MS);
    let code = client
        .ask(FIRST_DELETE_VERSION_WITH_IDS, &request)
        .await?
        .responses[0]
        .error_code;
    if code == ErrorCode::UnknownTopicId.code() {
        require!(
            is_retry,
            AdminChangeLost,
            "{id} was gone before its deletion"
        );
    } else {
        assess(&cluster, "DeleteTopics", code)?;
    }
    note(Deletion::Confirmed);
    client.count("topics deleted");
    Ok(())
}

async fn grow(client: &mut Client, id: Uuid, topic: Topic) -> Step {
    let count = topic.partitions + 1;
    let grown = CreatePartitionsTopic::default()
        .with_name(topic_name(&topic.name))
        .with_count(count)
        .with_assignments(None);
    let request = CreatePartitionsRequest::default()
        .with_topics(vec![grown])
        .with_timeout_ms(TIMEOUT_MS);
    let code = client.ask(0, &request).await?.results[0].error_code;
    // An earlier request that got no answer may have done it.
    if code != ErrorCode::InvalidPartitions.code() {
        assess(&client.cluster, "CreatePartitions", code)?;
    }
    client
        .cluster
        .history
        .borrow_mut()
        .see_topic(id, &topic.name, count);
    client.count("topics grown");
    Ok(())
}

async fn delete_records(client: &mut Client, id: Uuid, topic: Topic) -> Step {
    let cluster = client.cluster.clone();
    let partition = (id, client.random.index(topic.partitions as usize) as i32);
    let leader = client.listing().await?.leader(partition)?;
    let offset = {
        let mut history = cluster.history.borrow_mut();
        let end = history.end(partition);
        let offset = client
            .random
            .pick(&[end, client.random.between(0..=end as u64) as i64]);
        let greatest = history
            .greatest_starts
            .entry((topic.name.clone(), partition.1))
            .or_default();
        *greatest = offset.max(*greatest);
        offset
    };
    let cut = DeleteRecordsPartition::default()
        .with_partition_index(partition.1)
        .with_offset(offset);
    let cut = DeleteRecordsTopic::default()
        .with_name(topic_name(&topic.name))
        .with_partitions(vec![cut]);
    let request = DeleteRecordsRequest::default()
        .with_topics(vec![cut])
        .with_timeout_ms(TIMEOUT_MS);
    let version = client.version::<DeleteRecordsRequest>(0);
    let result = &client.ask_at(leader, version, &request).await?.topics[0].partitions[0];
    let what = format!("deleting below {offset} in {partition:?}");
    if result.error_code == ErrorCode::OffsetOutOfRange.code() && cluster.is_replicated() {
        // This leader's high watermark has not come so far.
        return Err(Halt::Excused);
    }
    assess(&cluster, &what, result.error_code)?;
    let start = result.low_watermark;
    require!(start >= offset, WrongAnswer, "{what}: it starts at {start}");
    let mut history = cluster.history.borrow_mut();
    let least = history.least_starts.entry(partition).or_default();
    *least = start.max(*least);
    client.count("deletions of records");
    Ok(())
}
