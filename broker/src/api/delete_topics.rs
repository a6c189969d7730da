//! DeleteTopics, versions 1 to 6: by name, and in version 6 also by id.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError::{InvalidRequest, TopicDeletionDisabled};
use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;
use kafka_protocol::messages::{DeleteTopicsRequest, DeleteTopicsResponse, TopicName};
use klamm_controller::{Image, Outcome, Refusal, TopicKey};
use uuid::Uuid;

use super::{RequestContext, admin};

const FIRST_VERSION_WITH_DISABLED_ERROR: i16 = 3;

/// A topic as a request or a reply gives it. The nil id is none.
type Mention = (Option<TopicName>, Uuid);

pub async fn handle(
    context: &RequestContext,
    request: DeleteTopicsRequest,
) -> DeleteTopicsResponse {
    let names = (request.topic_names.into_iter()).map(|name| (Some(name), Uuid::nil()));
    let mentions = (request.topics.into_iter()).map(|topic| (topic.name, topic.topic_id));
    let mentions = names.chain(mentions);
    if !context.settings.delete_topic_enable {
        let error = match context.version {
            FIRST_VERSION_WITH_DISABLED_ERROR.. => TopicDeletionDisabled,
            _ => InvalidRequest,
        };
        let refusal = Refusal::new(error, "Topic deletion is disabled by delete.topic.enable.");
        let results = mentions.map(|mention| result(mention, Err(refusal.clone())));
        return DeleteTopicsResponse::default().with_responses(results.collect());
    }

    let (keys, mut results) = sort_out(&context.image, mentions);
    let call = context.controller.delete_topics(keys.clone());
    let outcomes = admin::within(context, request.timeout_ms, keys.len(), call).await;
    results.extend(keys.into_iter().zip(outcomes).map(|pair| match pair {
        (_, Ok(topic)) => result((Some(name(topic.name.to_string())), topic.id), Ok(())),
        (key, Err(refusal)) => result(mention(key), Err(refusal)),
    }));
    DeleteTopicsResponse::default().with_responses(results)
}

/// The topics to delete, and the results for those that are asked for wrongly or twice.
fn sort_out(
    image: &Image,
    mentions: impl Iterator<Item = Mention>,
) -> (Vec<TopicKey>, Vec<DeletableTopicResult>) {
    let (mut keys, mut results) = (Vec::new(), Vec::new());
    for (name, id) in mentions {
        match (name, id.is_nil()) {
            (Some(name), true) => keys.push(TopicKey::Name(name.to_string())),
            (None, false) => keys.push(TopicKey::Id(id)),
            (name, _) => {
                let message = "A topic must be given by either its name or its id.";
                let refusal = Refusal::new(InvalidRequest, message);
                results.push(result((name, id), Err(refusal)));
            }
        }
    }
    let (keys, repeated) = admin::split_repeated(keys, TopicKey::clone);
    let mut repeated: Vec<Mention> = repeated.into_iter().map(mention).collect();

    let mut given: BTreeSet<TopicKey> = keys.iter().cloned().collect();
    for key in &keys {
        if let TopicKey::Name(text) = key
            && let Some(topic) = image.topic(text)
            && given.remove(&TopicKey::Id(topic.id))
        {
            given.remove(key);
            repeated.push((Some(name(text.clone())), topic.id));
        }
    }
    let refused = |mention| result(mention, Err(admin::repeated_topic()));
    results.extend(repeated.into_iter().map(refused));
    let keys = keys.into_iter().filter(|key| given.contains(key));
    (keys.collect(), results)
}

fn mention(key: TopicKey) -> Mention {
    match key {
        TopicKey::Name(text) => (Some(name(text)), Uuid::nil()),
        TopicKey::Id(id) => (None, id),
    }
}

fn name(text: String) -> TopicName {
    TopicName(text.into())
}

fn result((name, id): Mention, outcome: Outcome<()>) -> DeletableTopicResult {
    let (code, message) = admin::error_fields(&outcome);
    DeletableTopicResult::default()
        .with_name(name)
        .with_topic_id(id)
        .with_error_code(code)
        .with_error_message(message)
}
