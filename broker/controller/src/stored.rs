//! What a node keeps on disk for the controller: who it is, a snapshot, and Raft's log since.

use uuid::Uuid;

use crate::SUPPORTED_FEATURES;
use crate::format::{self, v1};

/// Stored metadata that cannot be trusted.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Corrupt(String);

impl Corrupt {
    pub(crate) fn new(reason: impl Into<String>) -> Self {
        Self(reason.into())
    }
}

/// The node that a metadata log belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Identity {
    pub node_id: i32,
    /// Random, so that a node which comes back empty is a new voter.
    pub directory_id: Uuid,
}

impl Identity {
    pub(crate) fn raft_id(self) -> u64 {
        let (high, low) = self.directory_id.as_u64_pair();
        (high ^ low).max(1)
    }
}

/// Everything that a [`crate::Controller`] starts from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stored(pub(crate) v1::Base);

/// One write: a change to what is [`Stored`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Append(pub(crate) v1::Append);

impl Stored {
    /// A new cluster whose only voter is this node.
    pub fn found(identity: Identity, cluster_id: &str) -> Self {
        let mut records = vec![v1::Record::ClusterId(cluster_id.to_owned())];
        records.extend(
            (SUPPORTED_FEATURES.iter()).map(|(name, levels)| v1::Record::Feature {
                name: (*name).to_owned(),
                level: *levels.end(),
            }),
        );
        Self(v1::Base {
            node_id: identity.node_id,
            directory_id: identity.directory_id.into_bytes(),
            snapshot: v1::Snapshot {
                index: 1,
                term: 1,
                voters: vec![identity.raft_id()],
                data: format::encode_records(records),
            },
            hard_state: v1::HardState {
                term: 1,
                vote: 0,
                commit: 1,
            },
            entries: Vec::new(),
        })
    }

    pub fn identity(&self) -> Identity {
        Identity {
            node_id: self.0.node_id,
            directory_id: Uuid::from_bytes(self.0.directory_id),
        }
    }

    pub(crate) fn apply(&mut self, Append(append): Append) -> Result<(), Corrupt> {
        if let Some(first) = append.entries.first() {
            if first.index <= self.0.hard_state.commit {
                return Err(Corrupt::new(format!(
                    "entry {} is replaced after it was committed",
                    first.index
                )));
            }
            let kept = (self.0.entries).partition_point(|entry| entry.index < first.index);
            self.0.entries.truncate(kept);
        }
        self.0.entries.extend(append.entries);
        self.0.hard_state = append.hard_state;
        Ok(())
    }

    /// Checks what Raft takes for granted about its log.
    pub(crate) fn check(&self) -> Result<(), Corrupt> {
        let v1::Base {
            snapshot,
            hard_state,
            entries,
            ..
        } = &self.0;
        let (mut index, mut term) = (snapshot.index, snapshot.term);
        for entry in entries {
            if entry.index != index + 1 || entry.term < term {
                return Err(Corrupt::new(format!(
                    "entry {} of term {} follows entry {index} of term {term}",
                    entry.index, entry.term
                )));
            }
            (index, term) = (entry.index, entry.term);
        }
        if hard_state.term < term || !(snapshot.index..=index).contains(&hard_state.commit) {
            return Err(Corrupt::new(format!(
                "term {} and commit index {} do not fit a log that ends at {index} in term {term}",
                hard_state.term, hard_state.commit
            )));
        }
        Ok(())
    }
}
