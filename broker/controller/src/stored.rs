//! What a node keeps on disk for the controller: who it is, a snapshot, and Raft's log since.

use std::collections::BTreeSet;

use crate::SUPPORTED_FEATURES;
pub use crate::format::v1::Identity;
use crate::format::{self, v1};

/// The index of a cluster's first snapshot.
pub(crate) const FOUNDING_INDEX: u64 = 1;

/// Stored or received metadata that cannot be trusted.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{reason}")]
pub struct Corrupt {
    reason: String,
    is_other_version: bool,
}

impl Corrupt {
    pub(crate) fn new(reason: impl Into<String>) -> Self {
        Self {
            reason: reason.into(),
            is_other_version: false,
        }
    }

    pub(crate) fn other_version(reason: String) -> Self {
        Self {
            reason,
            is_other_version: true,
        }
    }

    /// Whether it may be sound, for another release.
    pub fn is_other_version(&self) -> bool {
        self.is_other_version
    }
}

impl Identity {
    pub(crate) fn raft_id(self) -> u64 {
        let (high, low) = self.directory_id.as_u64_pair();
        (high ^ low).max(1)
    }
}

/// Whether Raft can take these as its voters.
pub(crate) fn are_sound(voters: &[Identity]) -> bool {
    let ids: BTreeSet<u64> = voters.iter().map(|voter| voter.raft_id()).collect();
    !voters.is_empty() && ids.len() == voters.len()
}

/// Everything that a [`crate::Controller`] starts from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stored(pub(crate) v1::Base);

/// One write: a change to what is [`Stored`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Append(pub(crate) v1::Append);

impl Stored {
    /// A node that has an identity and no cluster.
    pub fn empty(identity: Identity) -> Self {
        let snapshot = v1::Snapshot {
            index: 0,
            term: 0,
            origin: 0,
            voters: Vec::new(),
            data: Vec::new(),
        };
        Self::from_snapshot(identity, snapshot)
    }

    /// A new cluster. `origin` is random.
    pub fn found(identity: Identity, voters: Vec<Identity>, cluster_id: &str, origin: u64) -> Self {
        let mut records = vec![v1::Record::ClusterId(cluster_id.to_owned())];
        records.extend(
            (SUPPORTED_FEATURES.iter()).map(|(name, levels)| v1::Record::Feature {
                name: (*name).to_owned(),
                level: *levels.end(),
            }),
        );
        let snapshot = v1::Snapshot {
            index: FOUNDING_INDEX,
            term: 1,
            origin,
            voters,
            data: format::encode_records(records),
        };
        Self::from_snapshot(identity, snapshot)
    }

    pub(crate) fn from_snapshot(identity: Identity, snapshot: v1::Snapshot) -> Self {
        Self(v1::Base {
            identity,
            hard_state: v1::HardState {
                term: snapshot.term,
                vote: 0,
                commit: snapshot.index,
            },
            snapshot,
            entries: Vec::new(),
        })
    }

    pub fn identity(&self) -> Identity {
        self.0.identity
    }

    pub fn is_empty(&self) -> bool {
        self.0.snapshot.index == 0
    }

    pub(crate) fn apply(&mut self, Append(append): Append) -> Result<(), Corrupt> {
        if let Some(snapshot) = append.snapshot {
            self.0.snapshot = snapshot;
            self.0.entries.clear();
        }
        if let Some(first) = append.entries.first()
            && first.index <= self.0.hard_state.commit
        {
            return Err(Corrupt::new(format!(
                "entry {} is replaced after it was committed",
                first.index
            )));
        }
        overwrite(&mut self.0.entries, append.entries);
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
        if !are_sound(&snapshot.voters) {
            return Err(Corrupt::new("its snapshot has no voters, or one twice"));
        }
        let (index, term) = end_of_run((snapshot.index, snapshot.term), entries)?;
        if hard_state.term < term || !(snapshot.index..=index).contains(&hard_state.commit) {
            return Err(Corrupt::new(format!(
                "term {} and commit index {} do not fit a log that ends at {index} in term {term}",
                hard_state.term, hard_state.commit
            )));
        }
        Ok(())
    }
}

/// The index and term at which `entries` end, if they can follow the entry at `start`.
pub(crate) fn end_of_run(start: (u64, u64), entries: &[v1::Entry]) -> Result<(u64, u64), Corrupt> {
    /// Far beyond any real index or term, and far from overflow.
    const LIMIT: u64 = 1 << 62;
    let (mut index, mut term) = start;
    if !(1..LIMIT).contains(&index) || !(1..LIMIT).contains(&term) {
        let reason = format!("there is no entry {index} of term {term}");
        return Err(Corrupt::new(reason));
    }
    for entry in entries {
        if entry.index != index + 1 || !(term..LIMIT).contains(&entry.term) {
            return Err(Corrupt::new(format!(
                "entry {} of term {} follows entry {index} of term {term}",
                entry.index, entry.term
            )));
        }
        (index, term) = (entry.index, entry.term);
        if entry.voters.as_ref().is_some_and(|all| !are_sound(all)) {
            let reason = format!("entry {index} has no voters, or one twice");
            return Err(Corrupt::new(reason));
        }
    }
    Ok((index, term))
}

/// Puts `entries` in the place of whatever `log` holds from their first index on.
pub(crate) fn overwrite(log: &mut Vec<v1::Entry>, entries: Vec<v1::Entry>) {
    if let Some(first) = entries.first() {
        log.truncate(log.partition_point(|entry| entry.index < first.index));
    }
    log.extend(entries);
}
