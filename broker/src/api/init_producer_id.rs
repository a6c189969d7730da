//! InitProducerId, versions 0 to 5, for idempotent producers. Each call gets a new id at epoch 0,
//! whatever id it had.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse, ProducerId};

use super::RequestContext;

pub async fn handle(
    context: &RequestContext,
    request: InitProducerIdRequest,
) -> InitProducerIdResponse {
    let (code, id, epoch) = match new_id(context, &request).await {
        Ok(id) => (0, id, 0),
        Err(error) => (error.code(), -1, -1),
    };
    InitProducerIdResponse::default()
        .with_error_code(code)
        .with_producer_id(ProducerId(id))
        .with_producer_epoch(epoch)
}

async fn new_id(
    context: &RequestContext,
    request: &InitProducerIdRequest,
) -> Result<i64, ResponseError> {
    if (request.producer_id.0 == -1) != (request.producer_epoch == -1) {
        return Err(ResponseError::InvalidRequest);
    }
    match &request.transactional_id {
        Some(id) if id.is_empty() => Err(ResponseError::InvalidRequest),
        // There are no transactions, and clients give up at once on this code.
        Some(_) => Err(ResponseError::UnsupportedVersion),
        // Kafka's code for having no ids at hand, which every client retries.
        None => (context.controller.next_producer_id().await)
            .map_err(|_| ResponseError::CoordinatorLoadInProgress),
    }
}
