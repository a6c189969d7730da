//! UnregisterBroker, version 0.

use kafka_protocol::messages::{UnregisterBrokerRequest, UnregisterBrokerResponse};
use klamm_controller::Command;

use super::{RequestContext, admin};

pub async fn handle(
    context: &RequestContext,
    request: UnregisterBrokerRequest,
) -> UnregisterBrokerResponse {
    let command = Command::UnregisterBroker(request.broker_id.0);
    let (code, message) = admin::error_fields(&context.controller.call(command).await);
    UnregisterBrokerResponse::default()
        .with_error_code(code)
        .with_error_message(message)
}
