//! CreatePartitions, versions 0 to 3.

use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use kafka_protocol::messages::{CreatePartitionsRequest, CreatePartitionsResponse};
use klamm_controller::NewPartitions;

use super::{RequestContext, admin};

pub async fn handle(
    context: &RequestContext,
    request: CreatePartitionsRequest,
) -> CreatePartitionsResponse {
    let (topics, repeated) = admin::split_repeated(request.topics, |topic| topic.name.clone());
    let asked = topics.iter().map(new_partitions).collect();
    let call = (context.controller).create_partitions(asked, request.validate_only);
    let outcomes = admin::within(context, request.timeout_ms, topics.len(), call).await;

    let refused = (repeated.into_iter()).map(|name| (name, Err(admin::repeated_topic())));
    let decided = topics.into_iter().map(|topic| topic.name).zip(outcomes);
    let results = refused.chain(decided).map(|(name, outcome)| {
        let (code, message) = admin::error_fields(&outcome);
        CreatePartitionsTopicResult::default()
            .with_name(name)
            .with_error_code(code)
            .with_error_message(message)
    });
    CreatePartitionsResponse::default().with_results(results.collect())
}

fn new_partitions(topic: &CreatePartitionsTopic) -> NewPartitions {
    let assignments = topic.assignments.as_ref().map(|assignments| {
        let lists = assignments.iter().map(|assignment| &assignment.broker_ids);
        (lists.map(|brokers| brokers.iter().map(|id| id.0).collect())).collect()
    });
    NewPartitions {
        topic: topic.name.to_string(),
        count: topic.count,
        assignments,
    }
}
