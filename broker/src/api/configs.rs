//! What the handlers of the config APIs have in common.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError::InvalidRequest;
use klamm_controller::{ConfigChange, ConfigResource, Outcome, Refusal};
use klamm_settings::{Alteration, Quoted};

use super::{RequestContext, admin};

// Kafka's types of resource.
pub const TOPIC: i8 = 2;
pub const BROKER: i8 = 4;
pub const BROKER_LOGGER: i8 = 8;
pub const CLIENT_METRICS: i8 = 16;
pub const GROUP: i8 = 32;

/// What the older versions of these APIs, and the keys of a group's records, can carry.
const MAX_GROUP_ID_BYTES: usize = i16::MAX as usize;

pub fn invalid(message: impl Into<String>) -> Refusal {
    Refusal::new(InvalidRequest, message)
}

/// As in Kafka, a broker answers only for itself and for the default of all brokers.
pub fn resource(context: &RequestContext, kind: i8, name: &str) -> Outcome<ConfigResource> {
    let node_id = context.settings.node_id;
    match kind {
        TOPIC => Ok(ConfigResource::Topic(name.to_owned())),
        BROKER if name.is_empty() => Ok(ConfigResource::Cluster),
        BROKER if name.parse() == Ok(node_id) => Ok(ConfigResource::Broker(node_id)),
        BROKER => Err(invalid(format!(
            "Unexpected broker id, expected {node_id} or empty string, but received {}",
            Quoted(name)
        ))),
        BROKER_LOGGER => Err(invalid(
            "Klamm has no loggers to configure; start it with --log-level.",
        )),
        CLIENT_METRICS => Err(invalid("Klamm has no client telemetry.")),
        GROUP if name.is_empty() => Err(invalid("Group name must not be empty")),
        GROUP if name.len() > MAX_GROUP_ID_BYTES => Err(invalid(format!(
            "A group's name may have {MAX_GROUP_ID_BYTES} bytes at most."
        ))),
        GROUP => Ok(ConfigResource::Group(name.to_owned())),
        _ => Err(invalid(format!("Unknown resource type {kind}"))),
    }
}

pub fn check_distinct<'a>(mut names: impl Iterator<Item = &'a str>) -> Outcome<()> {
    let mut seen = BTreeSet::new();
    match names.find(|name| !seen.insert(*name)) {
        Some(name) => Err(invalid(format!(
            "The config {} is given twice.",
            Quoted(name)
        ))),
        None => Ok(()),
    }
}

pub fn required(name: &str, value: Option<&str>) -> Outcome<String> {
    let null = || invalid(format!("Null value not supported for {}", Quoted(name)));
    value.map(str::to_owned).ok_or_else(null)
}

/// Alters each resource, given as its type and name, and gives their outcomes in the same order.
pub async fn alter<'a>(
    context: &RequestContext,
    asked: impl Iterator<Item = (i8, &'a str, Outcome<Alteration>)>,
    validate_only: bool,
) -> Vec<Outcome<()>> {
    let mut parsed = Vec::new();
    for (kind, name, alteration) in asked {
        parsed.push((resource(context, kind, name), alteration));
        context.core.yield_if_needed().await;
    }
    let resources = parsed
        .iter()
        .filter_map(|(resource, _)| resource.as_ref().ok());
    let (_, repeated) = admin::split_repeated(resources.collect(), |resource| *resource);
    let repeated: BTreeSet<ConfigResource> = repeated.into_iter().cloned().collect();

    let mut changes = Vec::new();
    let accept = |(resource, alteration): (Outcome<ConfigResource>, Outcome<Alteration>)| {
        let (resource, alteration) = (resource?, alteration?);
        if repeated.contains(&resource) {
            return Err(invalid("Each resource must appear at most once."));
        }
        changes.push(ConfigChange {
            resource,
            alteration,
        });
        Ok(())
    };
    let mut outcomes: Vec<Outcome<()>> = parsed.into_iter().map(accept).collect();
    let decided = context
        .controller
        .alter_configs(changes, validate_only)
        .await;
    let pending = outcomes.iter_mut().filter(|outcome| outcome.is_ok());
    for (outcome, decision) in pending.zip(decided) {
        *outcome = decision;
    }
    outcomes
}
