//! DescribeConfigs, versions 1 to 4.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError::UnknownTopicOrPartition;
use kafka_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult, DescribeConfigsResult, DescribeConfigsSynonym,
};
use kafka_protocol::messages::{DescribeConfigsRequest, DescribeConfigsResponse};
use klamm_controller::{ConfigResource, Outcome, Refusal, names};
use klamm_settings::{Described, Source};

use super::{RequestContext, admin, configs};

const FIRST_VERSION_WITH_TYPES: i16 = 3;

/// How many of a request's resources may repeat an earlier one. A few bytes ask for a broker's
/// 300 settings, so without a limit a small request could fill the memory.
const MAX_REPEATS: usize = 16;

pub async fn handle(
    context: &RequestContext,
    request: DescribeConfigsRequest,
) -> DescribeConfigsResponse {
    let mut seen = BTreeSet::new();
    let mut repeats = 0;
    let mut results = Vec::new();
    for asked in &request.resources {
        let resource = configs::resource(context, asked.resource_type, &asked.resource_name);
        let outcome = resource.and_then(|resource| {
            if !seen.insert(resource.clone()) {
                repeats += 1;
                if repeats > MAX_REPEATS {
                    let message = format!("A request may repeat {MAX_REPEATS} resources at most.");
                    return Err(configs::invalid(message));
                }
            }
            describe(context, &resource)
        });
        let (code, message) = admin::error_fields(&outcome);
        let keys = asked.configuration_keys.iter().flatten();
        let keys: BTreeSet<&str> = keys.map(|key| key.as_str()).collect();
        let wanted = (outcome.into_iter().flatten())
            .filter(|config| keys.is_empty() || keys.contains(config.name))
            .map(|config| entry(context, &request, config));
        let result = DescribeConfigsResult::default()
            .with_resource_type(asked.resource_type)
            .with_resource_name(asked.resource_name.clone())
            .with_error_code(code)
            .with_error_message(message)
            .with_configs(wanted.collect());
        results.push(result);
        context.core.yield_if_needed().await;
    }
    DescribeConfigsResponse::default().with_results(results)
}

fn describe(context: &RequestContext, resource: &ConfigResource) -> Outcome<Vec<Described>> {
    let layers = context.image.layers(&context.settings);
    match resource {
        ConfigResource::Topic(name) => {
            names::check(name)?;
            let unknown = || {
                let message = format!("The topic '{name}' does not exist.");
                Refusal::new(UnknownTopicOrPartition, message)
            };
            let topic = context.image.topic(name).ok_or_else(unknown)?;
            let layers = layers.with_replicas(topic.replication_factor());
            let mut described = layers.describe_topic(&topic.overrides);
            // The controller's default is the one in force, and its file may differ from this one.
            let own = layers.election_rules(&topic.overrides).min_insync_replicas;
            let in_force = topic.partitions[0].min_isr;
            if own.min(topic.replication_factor()) != in_force {
                for config in (described.iter_mut()).filter(|it| it.name == "min.insync.replicas") {
                    config.value = Some(in_force.to_string());
                    config.source = Source::Cluster;
                    config.synonyms.clear();
                }
            }
            Ok(described)
        }
        ConfigResource::Group(id) => Ok(layers.describe_group(context.image.group_overrides(id))),
        ConfigResource::Broker(_) => Ok(layers.describe_node()),
        ConfigResource::Cluster => Ok(layers.describe_cluster()),
    }
}

fn entry(
    context: &RequestContext,
    request: &DescribeConfigsRequest,
    config: Described,
) -> DescribeConfigsResourceResult {
    let synonyms = (config.synonyms.into_iter()).filter(|_| request.include_synonyms);
    let synonyms = synonyms.map(|synonym| {
        DescribeConfigsSynonym::default()
            .with_name(synonym.name.into())
            .with_value(synonym.value.map(Into::into))
            .with_source(synonym.source as i8)
    });
    let entry = DescribeConfigsResourceResult::default()
        .with_name(config.name.into())
        .with_value(config.value.map(Into::into))
        .with_read_only(config.read_only)
        .with_config_source(config.source as i8)
        .with_is_sensitive(config.sensitive)
        .with_synonyms(synonyms.collect());
    if context.version < FIRST_VERSION_WITH_TYPES {
        return entry;
    }
    let documentation = (request.include_documentation).then(|| config.documentation.into());
    entry
        .with_config_type(config.kind as i8)
        .with_documentation(documentation)
}
