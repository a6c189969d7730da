//! IncrementalAlterConfigs, versions 0 and 1.

use kafka_protocol::messages::incremental_alter_configs_request::AlterableConfig;
use kafka_protocol::messages::incremental_alter_configs_response::AlterConfigsResourceResponse;
use kafka_protocol::messages::{IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse};
use klamm_controller::Outcome;
use klamm_settings::{Alteration, Edit};

use super::{RequestContext, admin, configs};

const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

pub async fn handle(
    context: &RequestContext,
    request: IncrementalAlterConfigsRequest,
) -> IncrementalAlterConfigsResponse {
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
    IncrementalAlterConfigsResponse::default().with_responses(responses.collect())
}

fn alteration(asked: &[AlterableConfig]) -> Outcome<Alteration> {
    configs::check_distinct(asked.iter().map(|config| config.name.as_str()))?;
    let edits = (asked.iter()).map(|config| Ok((config.name.to_string(), edit(config)?)));
    edits.collect::<Outcome<_>>().map(Alteration::Edit)
}

fn edit(config: &AlterableConfig) -> Outcome<Edit> {
    let value = || configs::required(&config.name, config.value.as_deref());
    match config.config_operation {
        SET => value().map(Edit::Set),
        DELETE => Ok(Edit::Delete),
        APPEND => value().map(Edit::Append),
        SUBTRACT => value().map(Edit::Subtract),
        other => Err(configs::invalid(format!(
            "Unknown config operation {other}"
        ))),
    }
}
