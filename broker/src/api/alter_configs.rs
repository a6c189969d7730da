//! AlterConfigs, versions 0 to 2. It replaces all of a resource's overrides.

use kafka_protocol::messages::alter_configs_request::AlterableConfig;
use kafka_protocol::messages::alter_configs_response::AlterConfigsResourceResponse;
use kafka_protocol::messages::{AlterConfigsRequest, AlterConfigsResponse};
use klamm_controller::Outcome;
use klamm_settings::Alteration;

use super::{RequestContext, admin, configs};

pub async fn handle(
    context: &RequestContext,
    request: AlterConfigsRequest,
) -> AlterConfigsResponse {
    let asked = request.resources.iter().map(|resource| {
        let name = resource.resource_name.as_str();
        (resource.resource_type, name, alteration(&resource.configs))
    });
    let outcomes = configs::alter(context, asked, request.validate_only).await;
    let responses = request.resources.into_iter().zip(outcomes);
    let responses = responses.map(|(resource, outcome)| {
        let (code, message) = admin::error_fields(&outcome);
        AlterConfigsResourceResponse::default()
            .with_resource_type(resource.resource_type)
            .with_resource_name(resource.resource_name)
            .with_error_code(code)
            .with_error_message(message)
    });
    AlterConfigsResponse::default().with_responses(responses.collect())
}

fn alteration(asked: &[AlterableConfig]) -> Outcome<Alteration> {
    configs::check_distinct(asked.iter().map(|config| config.name.as_str()))?;
    let pairs = asked.iter().map(|config| {
        let value = configs::required(&config.name, config.value.as_deref())?;
        Ok((config.name.to_string(), value))
    });
    pairs.collect::<Outcome<_>>().map(Alteration::Replace)
}
