//! When this node stands for election, and when it gives the lead away.
//!
//! The library's own election timer draws from a generator that no seed controls, so only a leader
//! is ever ticked, and the timer of every other role is here. Trial ballots bind nobody and are
//! ignored by whoever hears a leader, so a node without a leader can hold them often.

use raft::prelude::MessageType;
use raft::{INVALID_ID, StateRole};

use super::Quorum;
use crate::format::peer::{Ballot, Body, RaftMessage};

/// The leader sends a heartbeat at every tick.
pub const TICKS_PER_ELECTION_TIMEOUT: usize = 10;
/// An election takes two writes, so each one that fails doubles the time for the next.
const MAX_DOUBLINGS: u32 = 4;

#[derive(Default)]
pub(super) struct Election {
    /// The ticks without news after which to campaign. It is drawn again for each situation.
    patience: Option<usize>,
    /// The role, the term and the leader.
    situation: (StateRole, u64, u64),
    /// The last term that is known to have had a leader.
    settled_term: u64,
    failures: u32,
    /// A trial ballot that came while the leader seemed alive. Its sender may have known better.
    deferred: Option<(u64, RaftMessage)>,
    is_retiring: bool,
}

impl Election {
    pub fn new(term: u64) -> Self {
        Self {
            settled_term: term,
            ..Self::default()
        }
    }
}

impl Quorum {
    pub fn tick(&mut self, random: &mut dyn FnMut() -> u64) {
        if self.leadership().is_some() {
            self.node.tick();
        } else {
            self.node.raft.election_elapsed += 1;
            if self.election.patience.is_none() {
                self.election.patience = Some(self.draw_patience(random()));
            }
            self.campaign_if_due();
        }
        self.poll();
    }

    fn draw_patience(&self, random: u64) -> usize {
        const HALF: usize = TICKS_PER_ELECTION_TIMEOUT / 2;
        let (raft, spread) = (&self.node.raft, (random % HALF as u64) as usize);
        let has_just_voted = raft.vote != INVALID_ID && raft.term > self.election.settled_term;
        match raft.state {
            StateRole::Candidate => (HALF + spread) << self.election.failures.min(MAX_DOUBLINGS),
            StateRole::Follower if raft.leader_id != INVALID_ID || has_just_voted => {
                TICKS_PER_ELECTION_TIMEOUT + spread
            }
            _ => 2 + spread / 2,
        }
    }

    pub(super) fn may_campaign(&self) -> bool {
        self.node.raft.promotable() && !self.owes_write() && !self.election.is_retiring
    }

    pub(super) fn campaign_if_due(&mut self) {
        let elapsed = self.node.raft.election_elapsed;
        let is_due = (self.election.patience).is_some_and(|patience| elapsed >= patience);
        if is_due && self.leadership().is_none() && self.may_campaign() {
            self.election.failures += u32::from(self.node.raft.state == StateRole::Candidate);
            (self.election.patience, self.node.raft.election_elapsed) = (None, 0);
            self.node.campaign().expect("a voter can campaign");
        }
    }

    pub(super) fn follow_situation(&mut self) {
        let (raft, election) = (&self.node.raft, &mut self.election);
        let situation = (raft.state, raft.term, raft.leader_id);
        if situation != election.situation {
            (election.situation, election.patience) = (situation, None);
        }
        if raft.leader_id != INVALID_ID {
            (election.settled_term, election.failures) = (raft.term, 0);
        }
    }

    /// Node `id` has no process. If it was the leader, there is no use in waiting for it.
    pub fn handle_death(&mut self, id: u64) {
        if self.node.raft.leader_id != id || id == self.node.raft.id {
            return;
        }
        self.forget_leader();
        self.poll();
        let sent = self.outbox.len();
        if let Some((from, ballot)) = self.election.deferred.take() {
            self.receive(from, ballot);
        }
        let is_grant = |(_, message): &(u64, RaftMessage)| matches!(message.body, Body::Voted { is_granted, .. } if is_granted);
        if !self.outbox[sent..].iter().any(is_grant) {
            self.election.patience = Some(0);
            self.campaign_if_due();
            self.poll();
        }
    }

    fn forget_leader(&mut self) {
        let term = self.node.raft.term;
        self.node.raft.become_follower(term, INVALID_ID);
    }

    /// Keeps a trial ballot that the library would ignore because it still trusts the leader.
    pub(super) fn defers(&mut self, from: u64, message: &RaftMessage) -> bool {
        let raft = &self.node.raft;
        let is_trial = matches!(message.body, Body::Vote { ballot, .. } if ballot == Ballot::Trial)
            && message.term > raft.term;
        if from == raft.leader_id {
            self.election.deferred = None;
            if is_trial {
                // It has restarted, or stepped down.
                self.forget_leader();
            }
            return false;
        }
        let defers = is_trial
            && raft.state == StateRole::Follower
            && raft.leader_id != INVALID_ID
            && raft.election_elapsed < TICKS_PER_ELECTION_TIMEOUT;
        if defers {
            self.election.deferred = Some((from, message.clone()));
        }
        defers
    }

    /// After backing a trial ballot, keeps out of its way. Of two nodes that back each other, the
    /// one with the higher id withdraws, so that the votes do not split.
    pub(super) fn make_way(&mut self, from: u64) {
        let raft = &self.node.raft;
        let has_backed = raft.msgs.last().is_some_and(|answer| {
            answer.get_msg_type() == MessageType::MsgRequestPreVoteResponse
                && !answer.reject
                && answer.term > raft.term
        });
        let is_in_the_way = match raft.state {
            StateRole::PreCandidate => from < raft.id,
            StateRole::Follower => raft.leader_id != INVALID_ID,
            StateRole::Candidate | StateRole::Leader => false,
        };
        if has_backed && is_in_the_way {
            self.forget_leader();
        }
    }

    /// Asks the furthest of the voters that `is_reachable` to take the lead. False if this node
    /// does not lead, or there is no such voter. It takes no proposals until that has happened or
    /// an election timeout has passed.
    pub fn hand_over(&mut self, is_reachable: impl Fn(u64) -> bool) -> bool {
        let raft = &self.node.raft;
        let others = (raft.prs().iter()).filter(|(id, _)| **id != raft.id && is_reachable(**id));
        let furthest = others.max_by_key(|(id, it)| (it.matched, it.recent_active, **id));
        let Some((&heir, _)) = furthest.filter(|_| self.leadership().is_some()) else {
            return false;
        };
        if !self.is_handing_over() {
            self.node.transfer_leader(heir);
            self.poll();
        }
        true
    }

    pub fn is_handing_over(&self) -> bool {
        self.node.raft.lead_transferee.is_some()
    }

    /// This node is stopping, and stands in no more elections.
    pub fn retire(&mut self) {
        self.election.is_retiring = true;
    }

    /// Ends this node's leadership, as hearing of a later term does.
    #[cfg(test)]
    pub fn depose(&mut self) {
        let term = self.node.raft.term + 1;
        self.node.raft.become_follower(term, INVALID_ID);
    }
}
