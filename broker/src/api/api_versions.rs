//! ApiVersions, versions 0 to 5: the APIs served, and from version 3 the cluster's features.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::api_versions_response::{FinalizedFeatureKey, SupportedFeatureKey};
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, ApiVersionsResponse};
use klamm_controller::SUPPORTED_FEATURES;
use klamm_protocol::versions::{APIS, Api};

use super::RequestContext;

pub async fn handle(context: &RequestContext, request: ApiVersionsRequest) -> ApiVersionsResponse {
    if let Err(error) = check(context, &request) {
        return ApiVersionsResponse::default().with_error_code(error.code());
    }
    let apis = APIS.iter().map(Api::advertised);
    let response = ApiVersionsResponse::default().with_api_keys(apis.collect());
    if context.version < 3 {
        return response;
    }
    // Older clients fail on a range that starts at 0.
    let is_shown = |levels: &RangeInclusive<i16>| context.version >= 4 || *levels.start() > 0;
    let supported = SUPPORTED_FEATURES
        .iter()
        .filter(|(_, levels)| is_shown(levels));
    let supported = supported.map(|(name, levels)| {
        SupportedFeatureKey::default()
            .with_name((*name).into())
            .with_min_version(*levels.start())
            .with_max_version(*levels.end())
    });
    let finalized = context.image.features().map(|(name, level)| {
        FinalizedFeatureKey::default()
            .with_name(name.to_owned().into())
            .with_min_version_level(level)
            .with_max_version_level(level)
    });
    response
        .with_supported_features(supported.collect())
        .with_finalized_features(finalized.collect())
        .with_finalized_features_epoch(context.image.offset() as i64)
}

/// The answer to a version that is too new, to be encoded as version 0. The client tries again
/// with one from this range.
pub fn unsupported_version() -> ApiVersionsResponse {
    let own = APIS.iter().filter(|api| api.key == ApiKey::ApiVersions);
    ApiVersionsResponse::default()
        .with_error_code(ResponseError::UnsupportedVersion.code())
        .with_api_keys(own.map(Api::advertised).collect())
}

fn check(context: &RequestContext, request: &ApiVersionsRequest) -> Result<(), ResponseError> {
    let software = [
        &request.client_software_name,
        &request.client_software_version,
    ];
    if context.version >= 3 && !software.iter().all(|label| is_label(label.as_bytes())) {
        return Err(ResponseError::InvalidRequest);
    }
    let this_node = (context.image.cluster_id(), context.settings.node_id);
    match (request.cluster_id.as_deref(), request.node_id) {
        (None, -1) => Ok(()),
        (None, _) | (_, -1) => Err(ResponseError::InvalidRequest),
        (Some(cluster), node) if (cluster, node) == this_node => Ok(()),
        _ => Err(ResponseError::RebootstrapRequired),
    }
}

/// Letters and digits, with '-' and '.' allowed between them.
fn is_label(text: &[u8]) -> bool {
    let ends = [text.first(), text.last()];
    (ends.iter()).all(|end| end.is_some_and(u8::is_ascii_alphanumeric))
        && (text.iter()).all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(byte))
}
