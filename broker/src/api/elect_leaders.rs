//! ElectLeaders, versions 0 to 2.

use kafka_protocol::ResponseError::InvalidRequest;
use kafka_protocol::messages::elect_leaders_response::{PartitionResult, ReplicaElectionResult};
use kafka_protocol::messages::{ElectLeadersRequest, ElectLeadersResponse, TopicName};
use klamm_controller::{Command, Elected, Election, Outcome, Refusal, Reply};

use super::{RequestContext, admin};

const FIRST_VERSION_WITH_ERROR_CODE: i16 = 1;

/// Four bytes ask for an outcome with a message, so the size of the request is too loose a limit.
const MAX_PARTITIONS: usize = 200_000;

type Asked = Vec<(String, Vec<i32>)>;

pub async fn handle(
    context: &RequestContext,
    request: ElectLeadersRequest,
) -> ElectLeadersResponse {
    let asked: Option<Asked> = request.topic_partitions.map(|topics| {
        let topics = topics.into_iter();
        (topics.map(|each| (each.topic.to_string(), each.partitions))).collect()
    });
    let outcome = match command(request.election_type, &asked) {
        Ok(command) => admin::call_within(context, request.timeout_ms, command).await,
        Err(refusal) => Err(refusal),
    };
    match outcome {
        Ok(Reply::Elected(topics)) => ElectLeadersResponse::default()
            .with_replica_election_results(topics.into_iter().map(result).collect()),
        other => refused(context, asked, crate::control::refusal(other)),
    }
}

fn command(election_type: i8, asked: &Option<Asked>) -> Outcome<Command> {
    let election = match election_type {
        0 => Election::Preferred,
        1 => Election::Unclean,
        other => {
            let message = format!("There is no election of type {other}.");
            return Err(Refusal::new(InvalidRequest, message));
        }
    };
    if count(asked) > MAX_PARTITIONS {
        let message = format!("A request may name {MAX_PARTITIONS} partitions at most.");
        return Err(Refusal::new(InvalidRequest, message));
    }
    Ok(Command::ElectLeaders {
        election,
        partitions: asked.clone(),
    })
}

fn count(asked: &Option<Asked>) -> usize {
    let topics = asked.iter().flatten();
    topics.map(|(_, indexes)| indexes.len().max(1)).sum()
}

fn result(elected: Elected) -> ReplicaElectionResult {
    let partitions = elected.partitions.iter().map(|(index, outcome)| {
        let (code, message) = admin::error_fields(outcome);
        PartitionResult::default()
            .with_partition_id(*index)
            .with_error_code(code)
            .with_error_message(message)
    });
    ReplicaElectionResult::default()
        .with_partition_result(partitions.collect())
        .with_topic(TopicName(elected.topic.into()))
}

/// The error goes with each partition too, since version 0 has no other place for it.
fn refused(context: &RequestContext, asked: Option<Asked>, why: Refusal) -> ElectLeadersResponse {
    let topics = (asked.into_iter().flatten()).scan(MAX_PARTITIONS, |room, (topic, indexes)| {
        let shown = indexes.len().min(*room);
        *room = room.checked_sub(shown.max(1))?;
        let partitions = (indexes.into_iter().take(shown)).map(|index| (index, Err(why.clone())));
        Some(result(Elected {
            topic,
            partitions: partitions.collect(),
        }))
    });
    let response = ElectLeadersResponse::default().with_replica_election_results(topics.collect());
    match context.version >= FIRST_VERSION_WITH_ERROR_CODE {
        true => response.with_error_code(why.error.code()),
        false => response,
    }
}
