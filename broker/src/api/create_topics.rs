//! CreateTopics, versions 2 to 7.

use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::create_topics_response::{
    CreatableTopicConfigs, CreatableTopicResult,
};
use kafka_protocol::messages::{CreateTopicsRequest, CreateTopicsResponse, TopicName};
use klamm_controller::{CreatedTopic, NewTopic, Outcome};

use super::{RequestContext, admin};

const FIRST_VERSION_WITH_CONFIGS: i16 = 5;

pub async fn handle(
    context: &RequestContext,
    request: CreateTopicsRequest,
) -> CreateTopicsResponse {
    let (topics, repeated) = admin::split_repeated(request.topics, |topic| topic.name.clone());
    let asked = topics.iter().map(new_topic).collect();
    let call = (context.controller).create_topics(asked, request.validate_only);
    let outcomes = admin::within(context, request.timeout_ms, topics.len(), call).await;

    let mut results = Vec::new();
    for (topic, outcome) in topics.into_iter().zip(outcomes) {
        results.push(result(context, topic.name, outcome));
        context.core.yield_if_needed().await;
    }
    let refused = |name| result(context, name, Err(admin::repeated_topic()));
    results.extend(repeated.into_iter().map(refused));
    CreateTopicsResponse::default().with_topics(results)
}

fn new_topic(topic: &CreatableTopic) -> NewTopic {
    let assignments = topic.assignments.iter().map(|assignment| {
        let brokers = assignment.broker_ids.iter().map(|id| id.0);
        (assignment.partition_index, brokers.collect())
    });
    let overrides = topic.configs.iter().map(|config| {
        let value = config.value.as_deref().map(str::to_owned);
        (config.name.to_string(), value)
    });
    NewTopic {
        name: topic.name.to_string(),
        partitions: topic.num_partitions,
        replication_factor: topic.replication_factor,
        assignments: assignments.collect(),
        overrides: overrides.collect(),
    }
}

fn result(
    context: &RequestContext,
    name: TopicName,
    outcome: Outcome<CreatedTopic>,
) -> CreatableTopicResult {
    let (code, message) = admin::error_fields(&outcome);
    let result = CreatableTopicResult::default()
        .with_name(name)
        .with_error_code(code)
        .with_error_message(message);
    let created = match outcome {
        Ok(created) if context.version >= FIRST_VERSION_WITH_CONFIGS => created,
        _ => return result,
    };
    let layers = context.image.layers(&context.settings);
    let layers = layers.with_replicas(created.replication_factor as usize);
    let configs = layers.describe_topic(&created.overrides).into_iter();
    let configs = configs.map(|config| {
        CreatableTopicConfigs::default()
            .with_name(config.name.into())
            .with_value(config.value.map(Into::into))
            .with_read_only(config.read_only)
            .with_config_source(config.source as i8)
            .with_is_sensitive(config.sensitive)
    });
    result
        .with_topic_id(created.id)
        .with_num_partitions(created.partitions)
        .with_replication_factor(created.replication_factor)
        .with_configs(Some(configs.collect()))
}
