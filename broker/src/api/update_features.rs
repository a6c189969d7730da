//! UpdateFeatures, versions 0 to 2. All of a request's updates take effect, or none.

use kafka_protocol::ResponseError::InvalidUpdateVersion;
use kafka_protocol::messages::update_features_request::FeatureUpdateKey;
use kafka_protocol::messages::update_features_response::UpdatableFeatureResult;
use kafka_protocol::messages::{UpdateFeaturesRequest, UpdateFeaturesResponse};
use klamm_controller::{Command, FeatureUpdate, Outcome, Refusal};

use super::{RequestContext, admin};

const UPGRADE: i8 = 1;
const SAFE_DOWNGRADE: i8 = 2;
const UNSAFE_DOWNGRADE: i8 = 3;
const LAST_VERSION_WITH_RESULTS: i16 = 1;

pub async fn handle(
    context: &RequestContext,
    request: UpdateFeaturesRequest,
) -> UpdateFeaturesResponse {
    let outcome = async {
        let updates = request.feature_updates.iter().map(update);
        let command = Command::UpdateFeatures {
            updates: updates.collect::<Outcome<_>>()?,
            validate_only: request.validate_only,
        };
        admin::call_within(context, request.timeout_ms, command).await
    };
    let (code, message) = admin::error_fields(&outcome.await);
    let response = UpdateFeaturesResponse::default()
        .with_error_code(code)
        .with_error_message(message);
    if code != 0 || context.version > LAST_VERSION_WITH_RESULTS {
        return response;
    }
    let results = request.feature_updates.into_iter().map(|update| {
        UpdatableFeatureResult::default()
            .with_feature(update.feature)
            .with_error_message(None)
    });
    response.with_results(results.collect())
}

fn update(key: &FeatureUpdateKey) -> Outcome<FeatureUpdate> {
    let may_downgrade = match key.upgrade_type {
        // Version 0 has no type, and reads as this one.
        UPGRADE => key.allow_downgrade,
        SAFE_DOWNGRADE | UNSAFE_DOWNGRADE => true,
        other => {
            let message = format!("There is no upgrade of type {other}.");
            return Err(Refusal::new(InvalidUpdateVersion, message));
        }
    };
    Ok(FeatureUpdate {
        name: key.feature.to_string(),
        level: key.max_version_level,
        may_downgrade,
    })
}
