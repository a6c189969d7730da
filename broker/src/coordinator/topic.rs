//! Creates a coordinator's topic when a client first needs it.

use std::cell::RefCell;

use klamm_protocol::ErrorCode;
use klamm_runtime::local::Turn;

use super::Hosted;
use crate::shard::Shard;

#[derive(Default)]
pub struct Creation {
    trying: Turn,
    /// Clients ask many times a second, and the log says each reason once.
    last_refusal: RefCell<String>,
}

/// Returns when the shard's image has the topic, or an attempt has failed. Those who come during an
/// attempt share it.
pub async fn create_topic<M: Hosted>(shard: &Shard) {
    let creation = &M::coordinators(shard).creation;
    let is_shared = creation.trying.is_taken();
    let _turn = creation.trying.take().await;
    if is_shared || shard.image().topic(M::TOPIC).is_some() {
        return;
    }
    let topic = M::topic(shard.image().layers(&shard.settings));
    let outcomes = shard.controller.create_topics_in_passing(vec![topic]).await;
    for refusal in outcomes.into_iter().filter_map(Result::err) {
        if refusal.error != ErrorCode::TopicAlreadyExists
            && creation.last_refusal.replace(refusal.message.clone()) != refusal.message
        {
            tracing::warn!("{} cannot be created yet: {}", M::TOPIC, refusal.message);
        }
    }
}
