//! ListConfigResources, versions 0 and 1.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_config_resources_response::ConfigResource;
use kafka_protocol::messages::{ListConfigResourcesRequest, ListConfigResourcesResponse};

use super::RequestContext;
use super::configs::{BROKER, BROKER_LOGGER, CLIENT_METRICS, GROUP, TOPIC};

/// Klamm has no resources of the last two.
const KNOWN: [i8; 5] = [TOPIC, BROKER, GROUP, BROKER_LOGGER, CLIENT_METRICS];

pub async fn handle(
    context: &RequestContext,
    request: ListConfigResourcesRequest,
) -> ListConfigResourcesResponse {
    let kinds: &[i8] = match (context.version, &request.resource_types[..]) {
        (0, _) => &[CLIENT_METRICS],
        (_, []) => &KNOWN,
        (_, kinds) => kinds,
    };
    let response = ListConfigResourcesResponse::default();
    if !kinds.iter().all(|kind| KNOWN.contains(kind)) {
        return response.with_error_code(ResponseError::UnsupportedVersion.code());
    }
    let resource = |kind, name: String| {
        ConfigResource::default()
            .with_resource_type(kind)
            .with_resource_name(name.into())
    };
    let mut resources = Vec::new();
    if kinds.contains(&BROKER) {
        let brokers = context.image.brokers().filter(|broker| !broker.is_fenced);
        resources.extend(brokers.map(|broker| resource(BROKER, broker.id.to_string())));
    }
    if kinds.contains(&TOPIC) {
        for topic in context.image.topics() {
            resources.push(resource(TOPIC, topic.name.to_string()));
            context.core.yield_if_needed().await;
        }
    }
    if kinds.contains(&GROUP) {
        for id in context.image.groups_with_overrides() {
            resources.push(resource(GROUP, id.to_owned()));
            context.core.yield_if_needed().await;
        }
    }
    response.with_config_resources(resources)
}
