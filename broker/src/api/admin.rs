//! What the handlers that change the metadata have in common.

use std::collections::BTreeMap;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;
use klamm_controller::{Command, Outcome, Refusal, Reply};

use super::RequestContext;

/// The outcomes of `count` items, or REQUEST_TIMED_OUT for each.
pub async fn within<T: Clone>(
    context: &RequestContext,
    timeout_ms: i32,
    count: usize,
    call: impl Future<Output = Vec<Outcome<T>>>,
) -> Vec<Outcome<T>> {
    let outcomes = in_time(context, timeout_ms, call).await;
    outcomes.unwrap_or_else(|refusal| vec![Err(refusal); count])
}

pub async fn call_within(
    context: &RequestContext,
    timeout_ms: i32,
    command: Command,
) -> Outcome<Reply> {
    in_time(context, timeout_ms, context.controller.call(command)).await?
}

/// REQUEST_TIMED_OUT leaves open whether the call takes effect. As in Kafka, a request that allows
/// no time at all is not attempted.
async fn in_time<T>(
    context: &RequestContext,
    timeout_ms: i32,
    call: impl Future<Output = T>,
) -> Outcome<T> {
    let result = match u64::try_from(timeout_ms) {
        Ok(ms @ 1..) => context.core.timeout(Duration::from_millis(ms), call).await,
        _ => None,
    };
    result.ok_or_else(|| {
        let message = format!("The request did not finish within its {timeout_ms} ms.");
        Refusal::new(ResponseError::RequestTimedOut, message)
    })
}

/// The items whose key is theirs alone, and once each the keys that several have.
pub fn split_repeated<T, K: Ord>(items: Vec<T>, key: impl Fn(&T) -> K) -> (Vec<T>, Vec<K>) {
    let mut is_repeated = BTreeMap::new();
    for item in &items {
        (is_repeated.entry(key(item)).and_modify(|seen| *seen = true)).or_insert(false);
    }
    let unique = items.into_iter().filter(|item| !is_repeated[&key(item)]);
    let unique = unique.collect();
    is_repeated.retain(|_, repeated| *repeated);
    (unique, is_repeated.into_keys().collect())
}

pub fn repeated_topic() -> Refusal {
    let message = "The request names this topic more than once.";
    Refusal::new(ResponseError::InvalidRequest, message)
}

/// A result's error code and error message.
pub fn error_fields<T>(outcome: &Outcome<T>) -> (i16, Option<StrBytes>) {
    match outcome {
        Ok(_) => (0, None),
        Err(refusal) => (refusal.error.code(), Some(refusal.message.clone().into())),
    }
}
