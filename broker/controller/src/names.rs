//! Kafka's rules for names and ids.

use kafka_protocol::ResponseError;
use uuid::Uuid;

use crate::{Outcome, Refusal};

const MAX_LENGTH: usize = 249;

/// Kafka keeps its metadata log under this name, so no topic may have it.
pub const METADATA_LOG: &str = "__cluster_metadata";

/// Whether this is one of the topics that hold coordinators' state.
pub fn is_internal(name: &str) -> bool {
    matches!(
        name,
        "__consumer_offsets" | "__transaction_state" | "__share_group_state"
    )
}

pub fn check(name: &str) -> Outcome<()> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    let fault = if name.is_empty() {
        "it is empty".to_owned()
    } else if name == "." || name == ".." {
        format!("'{name}' is not allowed")
    } else if name.len() > MAX_LENGTH {
        format!("it is longer than {MAX_LENGTH} characters")
    } else if !name.bytes().all(is_allowed) {
        format!("{name:?} has characters other than ASCII letters, digits, '.', '_' and '-'")
    } else {
        return Ok(());
    };
    Err(Refusal::new(
        ResponseError::InvalidTopicException,
        format!("Topic name is invalid: {fault}."),
    ))
}

/// What two names share if they differ only in '.' against '_', which metric names cannot tell
/// apart. `None` for a name that has neither.
pub(crate) fn collision_key(name: &str) -> Option<String> {
    name.contains(['.', '_']).then(|| name.replace('.', "_"))
}

/// An id for a topic, a directory or a cluster. Its version bits keep it clear of the ids that
/// Kafka reserves, and its text never starts with '-', which tools would take for an option.
pub fn random_id(random: &mut dyn FnMut() -> u64) -> Uuid {
    loop {
        let bytes = Uuid::from_u64_pair(random(), random()).into_bytes();
        let id = uuid::Builder::from_random_bytes(bytes).into_uuid();
        if !klamm_protocol::id::to_text(id).starts_with('-') {
            return id;
        }
    }
}
