//! The log in memory, as the library reads it: the last snapshot and the entries since.

use raft::prelude::{ConfState, Entry, EntryType, HardState, Snapshot};
use raft::{GetEntriesContext, RaftState, Storage, StorageError};

use crate::Identity;
use crate::format::{self, v1};

/// What an entry counts for in a message, beyond its data.
const ENTRY_OVERHEAD_BYTES: usize = 64;

pub(super) struct Log {
    pub snapshot: v1::Snapshot,
    pub entries: Vec<v1::Entry>,
    pub at_start: RaftState,
}

impl Log {
    /// At least one entry of `low..high`, and more while they fit in `max_bytes`.
    pub fn run(&self, low: u64, high: u64, max_bytes: u64) -> Option<&[v1::Entry]> {
        let position = |index: u64| Some(index.checked_sub(self.snapshot.index + 1)? as usize);
        let entries = self.entries.get(position(low)?..position(high)?)?;
        let mut bytes = 0;
        let fitting = entries.iter().take_while(|entry| {
            let is_first = bytes == 0;
            bytes += (entry.data.len() + ENTRY_OVERHEAD_BYTES) as u64;
            is_first || bytes <= max_bytes
        });
        Some(&entries[..fitting.count()])
    }
}

impl Storage for Log {
    fn initial_state(&self) -> raft::Result<RaftState> {
        Ok(self.at_start.clone())
    }

    fn entries(
        &self,
        low: u64,
        high: u64,
        max_bytes: impl Into<Option<u64>>,
        _: GetEntriesContext,
    ) -> raft::Result<Vec<Entry>> {
        let run = self.run(low, high, max_bytes.into().unwrap_or(u64::MAX));
        let run = run.ok_or(StorageError::Compacted)?;
        Ok(run.iter().cloned().map(to_library).collect())
    }

    fn term(&self, index: u64) -> raft::Result<u64> {
        match index.checked_sub(self.snapshot.index) {
            None => Err(StorageError::Compacted.into()),
            Some(0) => Ok(self.snapshot.term),
            Some(distance) => {
                let entry = self.entries.get(distance as usize - 1);
                Ok(entry.ok_or(StorageError::Unavailable)?.term)
            }
        }
    }

    fn first_index(&self) -> raft::Result<u64> {
        Ok(self.snapshot.index + 1)
    }

    fn last_index(&self) -> raft::Result<u64> {
        Ok(self.snapshot.index + self.entries.len() as u64)
    }

    fn snapshot(&self, _: u64, to: u64) -> raft::Result<Snapshot> {
        Ok(outline(&self.snapshot, to))
    }
}

/// A snapshot without its data, which the library has no use for, as node `id` sees it.
pub(super) fn outline(snapshot: &v1::Snapshot, id: u64) -> Snapshot {
    let mut outline = Snapshot::default();
    let metadata = outline.mut_metadata();
    (metadata.index, metadata.term) = (snapshot.index, snapshot.term);
    metadata.set_conf_state(configuration(&snapshot.voters, id));
    outline
}

/// A node that is no voter is a learner in its own eyes, so that it can take snapshots.
pub(super) fn configuration(voters: &[Identity], id: u64) -> ConfState {
    let ids: Vec<u64> = voters.iter().map(|voter| voter.raft_id()).collect();
    let learner = (!ids.contains(&id)).then_some(id);
    ConfState::from((ids, learner))
}

pub(super) fn to_library_state(stored: v1::HardState) -> HardState {
    HardState {
        term: stored.term,
        vote: stored.vote,
        commit: stored.commit,
        ..HardState::default()
    }
}

/// The library goes by an entry's type alone. The new voters ride in its context.
pub(super) fn to_library(stored: v1::Entry) -> Entry {
    let mut entry = Entry {
        index: stored.index,
        term: stored.term,
        data: stored.data.into(),
        ..Entry::default()
    };
    if let Some(voters) = &stored.voters {
        entry.set_entry_type(EntryType::EntryConfChange);
        entry.context = format::encode_voters(voters).into();
    }
    entry
}

pub(super) fn to_stored(entry: &Entry) -> v1::Entry {
    let changes_voters = entry.get_entry_type() == EntryType::EntryConfChange;
    v1::Entry {
        index: entry.index,
        term: entry.term,
        data: entry.data.to_vec(),
        voters: changes_voters.then(|| format::decode_voters(&entry.context)),
    }
}
