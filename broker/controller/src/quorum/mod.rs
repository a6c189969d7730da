//! Raft, behind the few operations that the controller needs. Only this module names the library.
//!
//! Every node runs it. One that is no voter takes what it is sent and never campaigns. One write
//! is in flight at a time while Raft goes on, and a message that makes a promise is held until the
//! write that keeps it is done. A sole voter elects itself when it starts, and needs no ticks.

mod election;
mod log;
mod messages;

use std::mem;

use raft::prelude::{ConfChange, ConfChangeType};
use raft::{Config, RaftState, RawNode, SnapshotStatus, StateRole};

use self::election::Election;
pub use self::election::TICKS_PER_ELECTION_TIMEOUT;
use self::log::{Log, configuration, to_library_state, to_stored};
use crate::Identity;
use crate::format::peer::RaftMessage;
use crate::format::{self, v1};
use crate::stored::overwrite;

/// The appends to one voter that may be unanswered.
const MAX_APPENDS_IN_FLIGHT: usize = 32;
/// The messages that wait for one write. More are dropped, as if the network had lost them.
const MAX_HELD_MESSAGES: usize = 1024;

pub(crate) struct Quorum {
    node: RawNode<Log>,
    identity: Identity,
    /// As of the last committed entry.
    voters: Vec<Identity>,
    election: Election,
    /// What the disk will hold once the write in flight is done.
    hard_state: v1::HardState,
    writing: Option<Write>,
    /// What no write has taken yet.
    next: Next,
    /// The file's last frame holds a promise, where damage would pass for an unfinished write.
    needs_seal: bool,
    /// The snapshot of the message that the library is looking at.
    offered: Option<v1::Snapshot>,
    committed: Vec<Committed>,
    /// By the receiver's Raft id.
    outbox: Vec<(u64, RaftMessage)>,
}

pub(crate) enum Committed {
    Entry(v1::Entry),
    /// Replaces everything before it.
    Snapshot(v1::Snapshot),
}

#[derive(Default)]
struct Next {
    /// The library's number for its latest output.
    number: u64,
    snapshot: Option<v1::Snapshot>,
    entries: Vec<v1::Entry>,
    held: Vec<(u64, RaftMessage)>,
}

struct Write {
    number: u64,
    /// Whether it has more than a commit index.
    is_promise: bool,
    changes_vote: bool,
    snapshot_index: Option<u64>,
    held: Vec<(u64, RaftMessage)>,
}

impl Quorum {
    /// Starts from a log that was checked, and whose entries up to its commit index are applied.
    pub fn start(base: v1::Base) -> Self {
        let (id, hard_state) = (base.identity.raft_id(), base.hard_state);
        let applied = (base.entries.iter()).take_while(|entry| entry.index <= hard_state.commit);
        let changed = applied.filter_map(|entry| entry.voters.as_ref()).last();
        let voters = changed.unwrap_or(&base.snapshot.voters).clone();
        let log = Log {
            snapshot: base.snapshot,
            entries: base.entries,
            at_start: RaftState::new(to_library_state(hard_state), configuration(&voters, id)),
        };
        let config = Config {
            applied: hard_state.commit,
            election_tick: TICKS_PER_ELECTION_TIMEOUT,
            heartbeat_tick: 1,
            max_size_per_msg: messages::MAX_APPEND_BYTES,
            max_inflight_msgs: MAX_APPENDS_IN_FLIGHT,
            pre_vote: true,
            check_quorum: true,
            ..Config::new(id)
        };
        let logger = slog::Logger::root(slog::Discard, slog::o!());
        let mut node = RawNode::new(&config, log, &logger).expect("the settings are valid");
        if voters == [base.identity] {
            node.campaign().expect("a sole voter can campaign");
        }
        let mut quorum = Self {
            node,
            identity: base.identity,
            voters,
            election: Election::new(hard_state.term),
            hard_state,
            writing: None,
            next: Next::default(),
            needs_seal: false,
            offered: None,
            committed: Vec::new(),
            outbox: Vec::new(),
        };
        quorum.poll();
        quorum
    }

    pub fn identity(&self) -> Identity {
        self.identity
    }

    pub fn voters(&self) -> &[Identity] {
        &self.voters
    }

    pub fn last_snapshot(&self) -> &v1::Snapshot {
        &self.node.store().snapshot
    }

    pub fn origin(&self) -> u64 {
        self.last_snapshot().origin
    }

    pub fn term(&self) -> u64 {
        self.node.raft.term
    }

    pub fn commit(&self) -> u64 {
        self.node.raft.raft_log.committed
    }

    /// The term in which this node leads, if it does.
    pub fn leadership(&self) -> Option<u64> {
        (self.node.raft.state == StateRole::Leader).then_some(self.node.raft.term)
    }

    /// How far a leader knows a voter's log to be durable.
    pub fn durable_end_of(&self, voter: Identity) -> Option<u64> {
        let progress = self.node.raft.prs().get(voter.raft_id());
        progress.map(|progress| progress.matched)
    }

    /// The entries beyond `index`, whether committed or not.
    pub fn entries_after(&self, index: u64) -> &[v1::Entry] {
        let entries = &self.node.store().entries;
        &entries[entries.partition_point(|entry| entry.index <= index)..]
    }

    /// Adds an entry to a leader's log, and gives its index.
    pub fn propose(&mut self, data: Vec<u8>) -> u64 {
        (self.node.propose(Vec::new(), data)).expect("a leader takes proposals");
        self.poll();
        self.node.raft.raft_log.last_index()
    }

    /// As [`Self::propose`], unless an earlier change may still be uncommitted.
    pub fn propose_voters(&mut self, voters: &Vec<Identity>) -> Option<u64> {
        if self.node.raft.has_pending_conf() || !self.node.raft.apply_to_current_term() {
            return None;
        }
        let context = format::encode_voters(voters);
        let proposed = self
            .node
            .propose_conf_change(context, ConfChange::default());
        proposed.expect("a leader takes proposals");
        self.poll();
        Some(self.node.raft.raft_log.last_index())
    }

    /// What must be durable before [`Self::written`] is called, if anything.
    pub fn take_write(&mut self) -> Option<v1::Append> {
        assert!(self.writing.is_none(), "one write is in flight at a time");
        let hard_state = v1::HardState {
            term: self.term(),
            vote: self.node.raft.vote,
            commit: self.commit(),
        };
        let (is_promise, changes_vote) = (self.has_untaken_promise(), self.has_untaken_vote());
        if !is_promise && hard_state == self.hard_state && !self.needs_seal {
            return None;
        }
        let next = mem::take(&mut self.next);
        (self.hard_state, self.needs_seal) = (hard_state, is_promise);
        self.writing = Some(Write {
            number: next.number,
            is_promise,
            changes_vote,
            snapshot_index: next.snapshot.as_ref().map(|snapshot| snapshot.index),
            held: next.held,
        });
        Some(v1::Append {
            snapshot: next.snapshot,
            hard_state,
            entries: next.entries,
        })
    }

    pub fn written(&mut self) {
        let write = self.writing.take().expect("a write was in flight");
        self.node.on_persist_ready(write.number);
        if let Some(index) = write.snapshot_index {
            self.node.advance_apply_to(index);
        }
        if write.changes_vote && self.leadership().is_none() {
            // The time that this node's own disk took says nothing of the election.
            self.node.raft.election_elapsed = 0;
        }
        self.outbox.extend(write.held);
        self.poll();
        self.campaign_if_due();
        self.poll();
    }

    /// What was committed since the last call. The caller applies it at once.
    pub fn take_committed(&mut self) -> Vec<Committed> {
        mem::take(&mut self.committed)
    }

    pub fn take_messages(&mut self) -> Vec<(u64, RaftMessage)> {
        mem::take(&mut self.outbox)
    }

    fn has_untaken_vote(&self) -> bool {
        (self.term(), self.node.raft.vote) != (self.hard_state.term, self.hard_state.vote)
    }

    fn has_untaken_promise(&self) -> bool {
        self.has_untaken_vote() || self.next.snapshot.is_some() || !self.next.entries.is_empty()
    }

    /// Whether the disk lacks a term, a vote, an entry or a snapshot.
    fn owes_write(&self) -> bool {
        self.has_untaken_promise() || self.writing.as_ref().is_some_and(|it| it.is_promise)
    }

    fn is_installing(&self) -> bool {
        self.next.snapshot.is_some()
            || (self.writing.as_ref()).is_some_and(|it| it.snapshot_index.is_some())
    }

    /// Collects the library's output. Every call into the library is followed by this.
    fn poll(&mut self) {
        loop {
            self.collect();
            if !self.node.has_ready() {
                break;
            }
        }
        if self.writing.is_none() && !self.has_untaken_promise() {
            self.node.on_persist_ready(self.next.number);
        }
        self.follow_situation();
    }

    fn collect(&mut self) {
        let mut ready = self.node.ready();
        if !ready.snapshot().is_empty() {
            let snapshot = self.offered.take().expect("only a message brings one");
            self.voters.clone_from(&snapshot.voters);
            self.committed.push(Committed::Snapshot(snapshot.clone()));
            (self.next.snapshot, self.next.entries) = (Some(snapshot.clone()), Vec::new());
            let log = self.node.mut_store();
            (log.snapshot, log.entries) = (snapshot, Vec::new());
        }
        let entries: Vec<_> = ready.entries().iter().map(to_stored).collect();
        overwrite(&mut self.node.mut_store().entries, entries.clone());
        overwrite(&mut self.next.entries, entries);
        self.next.number = ready.number();
        let committed = ready.take_committed_entries();
        let (free, bound) = (ready.take_messages(), ready.take_persisted_messages());
        self.node.advance_append_async(ready);

        for message in free {
            let (to, message) = self.to_peer(message);
            if message.is_snapshot() {
                // If it is lost, the voter refuses the next append and is sent another.
                self.node.report_snapshot(to, SnapshotStatus::Finish);
            }
            self.outbox.push((to, message));
        }
        for message in bound {
            self.send_when_durable(self.to_peer(message));
        }
        for entry in committed.iter().map(to_stored) {
            if let Some(voters) = &entry.voters {
                self.install_voters(voters);
            }
            self.node.advance_apply_to(entry.index);
            self.committed.push(Committed::Entry(entry));
        }
    }

    fn send_when_durable(&mut self, message: (u64, RaftMessage)) {
        if message.1.promises_nothing() || !self.owes_write() {
            return self.outbox.push(message);
        }
        let waits_for_next = self.has_untaken_promise();
        let held = match &mut self.writing {
            Some(write) if !waits_for_next => &mut write.held,
            _ => &mut self.next.held,
        };
        if held.len() < MAX_HELD_MESSAGES {
            held.push(message);
        }
    }

    fn install_voters(&mut self, voters: &[Identity]) {
        let before = mem::replace(&mut self.voters, voters.to_vec());
        let ids = |all: &[Identity]| all.iter().map(|it| it.raft_id()).collect::<Vec<_>>();
        let (before, after, own) = (ids(&before), ids(voters), self.node.raft.id);
        let added = after.iter().filter(|id| !before.contains(id));
        let removed = before.iter().filter(|id| !after.contains(id));
        let removal = |id: &u64| match *id == own {
            true => (*id, ConfChangeType::AddLearnerNode),
            false => (*id, ConfChangeType::RemoveNode),
        };
        let additions = added.map(|id| (*id, ConfChangeType::AddNode));
        for (node_id, change_type) in additions.chain(removed.map(removal)) {
            let change = ConfChange {
                node_id,
                change_type,
                ..ConfChange::default()
            };
            (self.node.apply_conf_change(&change)).expect("each step leaves a voter");
        }
        if !after.contains(&own) && self.node.raft.state != StateRole::Follower {
            self.node
                .raft
                .become_follower(self.term(), raft::INVALID_ID);
        }
    }

    /// Forgets the entries up to `index`, which is the last one applied, and gives what replaces
    /// the log on disk, with `data` as the snapshot.
    pub fn trim(&mut self, index: u64, data: Vec<u8>) -> v1::Base {
        assert!(
            self.committed.is_empty() && !self.has_untaken_promise(),
            "the log is trimmed only when all of it is taken"
        );
        let term = self.node.raft.raft_log.term(index);
        let snapshot = v1::Snapshot {
            index,
            term: term.expect("the log holds its applied entry"),
            origin: self.origin(),
            voters: self.voters.clone(),
            data,
        };
        let entries = self.entries_after(index).to_vec();
        let log = self.node.mut_store();
        (log.snapshot, log.entries) = (snapshot.clone(), entries.clone());
        v1::Base {
            identity: self.identity,
            snapshot,
            hard_state: self.hard_state,
            entries,
        }
    }
}
