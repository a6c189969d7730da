//! A member of a classic group.

use std::sync::Arc;

use bytes::Bytes;
use kafka_protocol::messages::JoinGroupRequest;

use crate::Set;
use crate::groups::Client;
use crate::groups::records::classic::MemberValue;
use crate::machine::Token;

/// What a member costs besides its strings and bytes, its timer and waiting request included.
pub(super) const MEMBER_BYTES: usize = 512;
const PROTOCOL_BYTES: usize = 160;

/// A JoinGroup that has not been answered.
#[derive(Clone, Copy, Debug)]
pub(in crate::groups) struct Waiter {
    pub token: Token,
    pub version: i16,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(in crate::groups) struct Protocol {
    pub name: Arc<str>,
    /// Only the members need to understand it.
    pub metadata: Bytes,
}

#[derive(Debug)]
pub(in crate::groups) struct Member {
    pub id: Arc<str>,
    /// Set for a static member.
    pub instance_id: Option<Arc<str>>,
    pub client: Client,
    pub session_timeout_ms: i32,
    pub rebalance_timeout_ms: i32,
    /// The preferred one first. No name comes twice.
    pub protocols: Vec<Protocol>,
    pub assignment: Bytes,
    pub(super) progress: Progress,
}

/// How far a member is in a rebalance. None of it is stored.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Progress {
    pub join: Option<Waiter>,
    pub sync: Option<Token>,
    /// It has not been in a generation yet.
    pub is_new: bool,
    /// It has not asked for its assignment in this generation.
    pub owes_sync: bool,
}

impl Member {
    /// Copies what it keeps, since a request's fields hold on to its whole frame.
    pub fn joining(id: Arc<str>, request: &JoinGroupRequest, client: &Client) -> Self {
        let mut names = Set::default();
        let protocols = (request.protocols.iter())
            .filter(|protocol| names.insert(&protocol.name))
            .map(|protocol| Protocol {
                name: protocol.name.as_str().into(),
                metadata: Bytes::copy_from_slice(&protocol.metadata),
            });
        Self {
            id,
            instance_id: request.group_instance_id.as_deref().map(Arc::from),
            client: client.clone(),
            session_timeout_ms: request.session_timeout_ms,
            rebalance_timeout_ms: match request.rebalance_timeout_ms {
                // Version 0 has no such field.
                -1 => request.session_timeout_ms,
                timeout_ms => timeout_ms,
            },
            protocols: protocols.collect(),
            assignment: Bytes::new(),
            progress: Progress::default(),
        }
    }

    /// The record has only the protocol that the group chose.
    pub(super) fn stored(value: &MemberValue<'_>, protocol: &Arc<str>) -> Self {
        Self {
            id: value.id.into(),
            instance_id: value.instance_id.map(Arc::from),
            client: Client {
                id: value.client_id.into(),
                host: value.client_host.into(),
            },
            session_timeout_ms: value.session_timeout_ms,
            rebalance_timeout_ms: value.rebalance_timeout_ms,
            protocols: vec![Protocol {
                name: Arc::clone(protocol),
                metadata: Bytes::copy_from_slice(value.subscription),
            }],
            assignment: Bytes::copy_from_slice(value.assignment),
            progress: Progress::default(),
        }
    }

    pub(super) fn value(&self, protocol: Option<&str>) -> MemberValue<'_> {
        MemberValue {
            id: &self.id,
            instance_id: self.instance_id.as_deref(),
            client_id: &self.client.id,
            client_host: &self.client.host,
            rebalance_timeout_ms: self.rebalance_timeout_ms,
            session_timeout_ms: self.session_timeout_ms,
            subscription: self.metadata(protocol).map_or(&[], |metadata| metadata),
            assignment: &self.assignment,
        }
    }

    pub fn metadata(&self, protocol: Option<&str>) -> Option<&Bytes> {
        let mut protocols = self.protocols.iter();
        Some(&protocols.find(|it| Some(&*it.name) == protocol)?.metadata)
    }

    pub(super) fn size_bytes(&self) -> usize {
        MEMBER_BYTES + self.protocols.len() * PROTOCOL_BYTES + self.content_bytes()
    }

    /// Of its strings and bytes.
    pub fn content_bytes(&self) -> usize {
        let protocols = (self.protocols.iter()).map(|it| it.name.len() + it.metadata.len());
        self.id.len()
            + self.instance_id.as_deref().map_or(0, str::len)
            + self.client.id.len()
            + self.client.host.len()
            + protocols.sum::<usize>()
            + self.assignment.len()
    }
}
