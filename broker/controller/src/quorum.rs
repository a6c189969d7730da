//! Raft, behind the few operations that the controller needs. Only this file names the library.
//!
//! The quorum is this node alone. It elects itself when it starts and has nobody to send
//! heartbeats to, so it is never ticked: it needs no timer, and the election timeout that the
//! library draws at random has no effect.

use std::mem;

use raft::prelude::{ConfState, Entry, HardState, Snapshot};
use raft::storage::MemStorage;
use raft::{Config, RawNode, StateRole};

use crate::Corrupt;
use crate::format::v1;

pub(crate) struct Quorum {
    node: RawNode<MemStorage>,
    voters: Vec<u64>,
    /// What the disk will hold once the write in flight is done.
    hard_state: v1::HardState,
    /// The library's number for the write in flight.
    writing: Option<u64>,
    unwritten: Vec<v1::Entry>,
    committed: Vec<v1::Entry>,
}

impl Quorum {
    /// Starts from a log that was checked, and whose entries up to its commit index are applied.
    pub fn start(id: u64, base: v1::Base) -> Result<Self, Corrupt> {
        let voters = base.snapshot.voters;
        if voters != [id] {
            return Err(Corrupt::new("its quorum is not this node alone"));
        }
        let storage = MemStorage::new();
        let start = (base.snapshot.index, base.snapshot.term);
        fill(&storage, &voters, start, base.hard_state, base.entries);
        let config = Config {
            applied: base.hard_state.commit,
            pre_vote: true,
            check_quorum: true,
            ..Config::new(id)
        };
        let logger = slog::Logger::root(slog::Discard, slog::o!());
        let mut node = RawNode::new(&config, storage, &logger).expect("the settings are valid");
        node.campaign().expect("a sole voter can campaign");
        Ok(Self {
            node,
            voters,
            hard_state: base.hard_state,
            writing: None,
            unwritten: Vec::new(),
            committed: Vec::new(),
        })
    }

    /// The term in which this node leads, if it does.
    pub fn leadership(&self) -> Option<u64> {
        (self.node.raft.state == StateRole::Leader).then_some(self.node.raft.term)
    }

    /// The entries beyond `index`, whether committed or not.
    pub fn entries_after(&self, index: u64) -> Vec<v1::Entry> {
        let context = raft::GetEntriesContext::empty(false);
        let entries = self.node.raft.raft_log.entries(index + 1, None, context);
        let entries = entries.expect("only applied entries are trimmed");
        entries.iter().map(to_stored).collect()
    }

    /// Adds an entry to a leader's log, and gives its index.
    pub fn propose(&mut self, data: Vec<u8>) -> u64 {
        (self.node.propose(Vec::new(), data)).expect("a leader takes proposals");
        self.node.raft.raft_log.last_index()
    }

    /// What must be durable before [`Self::written`] is called, if anything.
    pub fn take_write(&mut self) -> Option<v1::Append> {
        assert!(self.writing.is_none(), "one write is in flight at a time");
        let (number, entries) = self.poll();
        let HardState {
            term, vote, commit, ..
        } = self.node.raft.hard_state();
        let hard_state = v1::HardState { term, vote, commit };
        if entries.is_empty() && hard_state == self.hard_state {
            self.node.on_persist_ready(number);
            return None;
        }
        self.hard_state = hard_state;
        self.writing = Some(number);
        Some(v1::Append {
            hard_state,
            entries,
        })
    }

    pub fn written(&mut self) {
        let number = self.writing.take().expect("a write was in flight");
        self.node.on_persist_ready(number);
        let (_, proposed_meanwhile) = self.poll();
        self.unwritten = proposed_meanwhile;
    }

    /// The entries committed since the last call. The caller applies them at once.
    pub fn take_committed(&mut self) -> Vec<v1::Entry> {
        self.node.advance_apply();
        mem::take(&mut self.committed)
    }

    /// Collects the library's output. Gives the entries that no write has taken yet, and the
    /// number by which to report them written.
    fn poll(&mut self) -> (u64, Vec<v1::Entry>) {
        let ready = self.node.ready();
        (self.committed).extend(ready.committed_entries().iter().map(to_stored));
        (self.node.store().wl().append(ready.entries())).expect("memory takes entries");
        let mut entries = mem::take(&mut self.unwritten);
        entries.extend(ready.entries().iter().map(to_stored));
        let number = ready.number();
        self.node.advance_append_async(ready);
        (number, entries)
    }

    /// Forgets the entries up to `index`, which is applied, and gives what replaces the log on
    /// disk, with `data` as the snapshot.
    pub fn trim(&mut self, index: u64, data: Vec<u8>) -> (v1::Snapshot, v1::Append) {
        let log = &self.node.raft.raft_log;
        assert!(
            self.writing.is_none()
                && self.unwritten.is_empty()
                && log.unstable_entries().is_empty(),
            "the log is trimmed only when all of it is written"
        );
        let term = log.term(index).expect("the log holds its applied entry");
        let entries = self.entries_after(index);
        let storage = self.node.store();
        *storage.wl() = Default::default();
        let (voters, hard_state) = (self.voters.clone(), self.hard_state);
        fill(storage, &voters, (index, term), hard_state, entries.clone());
        let snapshot = v1::Snapshot {
            index,
            term,
            voters,
            data,
        };
        let rest = v1::Append {
            hard_state,
            entries,
        };
        (snapshot, rest)
    }

    /// Ends this node's leadership, as hearing of a later term does.
    #[cfg(test)]
    pub fn depose(&mut self) {
        let term = self.node.raft.term + 1;
        self.node.raft.become_follower(term, raft::INVALID_ID);
    }
}

/// Puts a log into empty storage, after a snapshot at `(index, term)`.
fn fill(
    storage: &MemStorage,
    voters: &[u64],
    (index, term): (u64, u64),
    hard_state: v1::HardState,
    entries: Vec<v1::Entry>,
) {
    let mut snapshot = Snapshot::default();
    let metadata = snapshot.mut_metadata();
    (metadata.index, metadata.term) = (index, term);
    metadata.set_conf_state(ConfState::from((voters.to_vec(), [])));
    let entries: Vec<Entry> = (entries.into_iter())
        .map(|entry| Entry {
            index: entry.index,
            term: entry.term,
            data: entry.data.into(),
            ..Entry::default()
        })
        .collect();
    let mut storage = storage.wl();
    (storage.apply_snapshot(snapshot)).expect("empty storage takes any snapshot");
    storage.append(&entries).expect("memory takes entries");
    storage.set_hardstate(HardState {
        term: hard_state.term,
        vote: hard_state.vote,
        commit: hard_state.commit,
        ..HardState::default()
    });
}

fn to_stored(entry: &Entry) -> v1::Entry {
    v1::Entry {
        index: entry.index,
        term: entry.term,
        data: entry.data.to_vec(),
    }
}
