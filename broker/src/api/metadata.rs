//! Metadata, versions 0 to 13: the brokers and topics, creating those that are missing.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{BrokerId, MetadataRequest, MetadataResponse, TopicName};
use klamm_controller::{
    MAX_PARTITIONS_PER_COMMAND, NO_LEADER, NewTopic, Partition, PartitionId, Topic, names,
};
use uuid::Uuid;

use super::RequestContext;
use super::listing::{self, CLUSTER_OPERATIONS, TOPIC_OPERATIONS, broker_ids, operations_if};
use crate::coordinator::groups::GroupCoordinator;
use crate::coordinator::{Hosted, create_topic};

const FIRST_VERSION_WITH_LISTENER_ERROR: i16 = 6;
const FIRST_VERSION_WITH_LOOKUP_BY_ID: i16 = 12;

pub async fn handle(context: &RequestContext, request: MetadataRequest) -> MetadataResponse {
    let operations = operations_if(
        request.include_topic_authorized_operations,
        TOPIC_OPERATIONS,
    );
    // Version 0 has no null, and asks for everything with an empty list.
    let asked = (request.topics).filter(|topics| context.version > 0 || !topics.is_empty());
    let mut topics = match asked {
        None => describe_all(context, context.image.topics(), operations).await,
        Some(asked) if !is_valid(&asked, context.version) => return invalid(asked),
        // As in Kafka, names are ignored once any topic is asked for by id.
        Some(asked) if asked.iter().any(has_id) => by_id(context, &asked, operations).await,
        Some(asked) => {
            let names = asked.into_iter().filter_map(|topic| topic.name).collect();
            if request.allow_auto_topic_creation && context.settings.auto_create_topics_enable {
                create_missing(context, &names).await;
            }
            by_name(context, names, operations).await
        }
    };
    if !context.controller.has_lease(context.core.now()) {
        disown_abandoned(context, &mut topics).await;
    }
    let brokers = listing::reachable_brokers(context).map(|(broker, endpoint)| {
        MetadataResponseBroker::default()
            .with_node_id(BrokerId(broker.id))
            .with_host(endpoint.host.clone().into())
            .with_port(endpoint.port.into())
            .with_rack(broker.rack.clone().map(Into::into))
    });
    MetadataResponse::default()
        .with_brokers(brokers.collect())
        .with_cluster_id(Some(context.image.cluster_id().to_owned().into()))
        .with_controller_id(listing::controller_id(context))
        .with_topics(topics)
        .with_cluster_authorized_operations(operations_if(
            request.include_cluster_authorized_operations,
            CLUSTER_OPERATIONS,
        ))
}

async fn disown_abandoned(context: &RequestContext, topics: &mut [MetadataResponseTopic]) {
    let all = topics.iter_mut().flat_map(|topic| {
        let id = topic.topic_id;
        topic.partitions.iter_mut().map(move |each| (id, each))
    });
    let own = Vec::from_iter(all.filter(|(_, each)| each.leader_id == context.settings.node_id));
    let ids = (own.iter()).map(|(id, each)| PartitionId::new(*id, each.partition_index));
    let abandoned = listing::find_abandoned(context, ids).await;
    for (id, partition) in own {
        if abandoned.contains(&PartitionId::new(id, partition.partition_index)) {
            partition.leader_id = BrokerId(NO_LEADER);
            partition.error_code = ResponseError::LeaderNotAvailable.code();
        }
    }
}

fn has_id(topic: &MetadataRequestTopic) -> bool {
    !topic.topic_id.is_nil()
}

fn is_valid(asked: &[MetadataRequestTopic], version: i16) -> bool {
    let has_names = asked.iter().all(|topic| topic.name.is_some());
    match asked.iter().any(has_id) {
        true => version >= FIRST_VERSION_WITH_LOOKUP_BY_ID,
        false => has_names,
    }
}

fn invalid(asked: Vec<MetadataRequestTopic>) -> MetadataResponse {
    let code = ResponseError::InvalidRequest.code();
    let topics = asked.into_iter().map(|topic| {
        MetadataResponseTopic::default()
            .with_error_code(code)
            .with_name(Some(topic.name.unwrap_or_default()))
            .with_topic_id(topic.topic_id)
    });
    MetadataResponse::default()
        .with_error_code(code)
        .with_topics(topics.collect())
}

/// As in Kafka, this request is still told that they are unknown, whatever comes of it; the next
/// one finds them. Internal topics are left to their coordinators, which know what they need.
async fn create_missing(context: &RequestContext, asked: &BTreeSet<TopicName>) {
    if asked.contains(&TopicName(GroupCoordinator::TOPIC.into())) {
        create_topic::<GroupCoordinator>(context).await;
    }
    let missing = asked.iter().filter(|name| {
        context.image.topic(name).is_none()
            && !names::is_internal(name)
            && names::check(name).is_ok()
    });
    let most = MAX_PARTITIONS_PER_COMMAND / context.settings.num_partitions as usize;
    let (partitions, replicas) = context.settings.automatic_topic_shape();
    let topics: Vec<_> = (missing.take(most.max(1)))
        .map(|name| NewTopic {
            partitions: partitions.unwrap_or(-1),
            replication_factor: replicas.unwrap_or(-1),
            ..NewTopic::with_defaults(name.as_str())
        })
        .collect();
    if topics.is_empty() {
        return;
    }
    let outcomes = context.controller.create_topics_in_passing(topics).await;
    let mut refusals = outcomes.into_iter().filter_map(Result::err);
    if let Some(refusal) = refusals.find(|why| why.error != ResponseError::TopicAlreadyExists) {
        tracing::warn!(reason = ?refusal.message, "a topic could not be created automatically");
    }
}

async fn by_name(
    context: &RequestContext,
    names: BTreeSet<TopicName>,
    operations: i32,
) -> Vec<MetadataResponseTopic> {
    let image = &context.image;
    let known = names.iter().filter_map(|name| image.topic(name));
    let mut topics = describe_all(context, known, operations).await;
    let unknown = names.into_iter().filter(|name| image.topic(name).is_none());
    topics.extend(unknown.map(|name| {
        MetadataResponseTopic::default()
            .with_error_code(listing::missing_topic_code(&name))
            .with_is_internal(names::is_internal(&name))
            .with_name(Some(name))
            .with_topic_authorized_operations(operations)
    }));
    topics
}

async fn by_id(
    context: &RequestContext,
    asked: &[MetadataRequestTopic],
    operations: i32,
) -> Vec<MetadataResponseTopic> {
    let image = &context.image;
    let ids = asked.iter().filter(|topic| has_id(topic));
    let ids: BTreeSet<Uuid> = ids.map(|topic| topic.topic_id).collect();
    let known = ids.iter().filter_map(|id| image.topic_by_id(*id));
    let mut topics = describe_all(context, known, operations).await;
    let unknown = (ids.into_iter()).filter(|id| image.topic_by_id(*id).is_none());
    topics.extend(unknown.map(|id| {
        MetadataResponseTopic::default()
            .with_error_code(ResponseError::UnknownTopicId.code())
            .with_name(None)
            .with_topic_id(id)
    }));
    topics
}

async fn describe_all(
    context: &RequestContext,
    topics: impl Iterator<Item = impl AsRef<Topic>>,
    operations: i32,
) -> Vec<MetadataResponseTopic> {
    let mut described = Vec::new();
    for topic in topics {
        described
            .push(describe(context, topic.as_ref()).with_topic_authorized_operations(operations));
        context.core.yield_if_needed().await;
    }
    described
}

fn describe(context: &RequestContext, topic: &Topic) -> MetadataResponseTopic {
    let partitions = (topic.indexed_partitions())
        .map(|(index, each)| describe_partition(context, each).with_partition_index(index));
    MetadataResponseTopic::default()
        .with_name(Some(listing::name_of(topic)))
        .with_topic_id(topic.id)
        .with_is_internal(names::is_internal(&topic.name))
        .with_partitions(partitions.collect())
}

fn describe_partition(
    context: &RequestContext,
    partition: &Partition,
) -> MetadataResponsePartition {
    let leader = listing::leader_id(context, partition);
    let mut replicas = broker_ids(&partition.replicas);
    let mut isr = broker_ids(&partition.isr);
    // Clients of version 0 fail on a replica that is not among the brokers.
    if context.version == 0 {
        replicas.retain(|id| listing::is_reachable(context, id.0));
        isr.retain(|id| listing::is_reachable(context, id.0));
    }
    let lacks_listener = partition.leader != leader.0;
    let code = match leader.0 {
        NO_LEADER if lacks_listener && context.version >= FIRST_VERSION_WITH_LISTENER_ERROR => {
            ResponseError::ListenerNotFound.code()
        }
        NO_LEADER => ResponseError::LeaderNotAvailable.code(),
        _ if replicas.len() < partition.replicas.len() => ResponseError::ReplicaNotAvailable.code(),
        _ => 0,
    };
    MetadataResponsePartition::default()
        .with_error_code(code)
        .with_leader_id(leader)
        .with_leader_epoch(partition.leader_epoch)
        .with_replica_nodes(replicas)
        .with_isr_nodes(isr)
        .with_offline_replicas(listing::offline_replicas(context, partition))
}
