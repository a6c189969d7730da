//! Between our messages and the library's. The library trusts its peers and asserts on what they
//! say, so whatever it takes for granted is checked here first.

use raft::prelude::{Message, MessageType};
use raft::{CAMPAIGN_TRANSFER, StateRole};

use super::Quorum;
use super::log::{outline, to_library, to_stored};
use crate::format::peer::{Ballot, Body, RaftMessage};
use crate::stored::{are_sound, end_of_run};

/// How much of the log goes in one message, though an entry is never split.
pub(super) const MAX_APPEND_BYTES: u64 = 1 << 20;

impl Quorum {
    /// Takes in what the node with Raft id `from` sent. To drop a message is always safe.
    pub fn receive(&mut self, from: u64, message: RaftMessage) {
        if from == self.node.raft.id || !self.can_take(&message) {
            tracing::debug!(term = message.term, "dropped a Raft message");
            return;
        }
        if self.defers(from, &message) {
            return;
        }
        let message = self.translate(from, message);
        // The only error is an answer from a node that is no voter.
        drop(self.node.step(message));
        self.make_way(from);
        self.poll();
        self.offered = None;
    }

    fn can_take(&self, RaftMessage { term, body }: &RaftMessage) -> bool {
        let (raft, log) = (&self.node.raft, &self.node.raft.raft_log);
        let fits = |start, entries| end_of_run(start, entries).is_ok_and(|(_, end)| end <= *term);
        if end_of_run((1, *term), &[]).is_err() {
            return false;
        }
        match body {
            Body::Append { after, entries, .. } => fits(*after, entries),
            Body::Appended { index, .. } => *term != raft.term || *index <= log.last_index(),
            Body::Snapshot(snapshot) => {
                fits((snapshot.index, snapshot.term), &[])
                    && are_sound(&snapshot.voters)
                    && snapshot.origin == self.origin()
                    && (snapshot.index != log.committed
                        || log.match_term(snapshot.index, snapshot.term))
                    && !self.is_installing()
            }
            Body::Heartbeat { commit } => *commit <= log.last_index(),
            // Each of these can make a leader, who must have nothing left to write. In the
            // ordinary run of things the request that they answer left after that write.
            Body::Voted { is_granted, .. } => {
                !is_granted || raft.state == StateRole::Follower || !self.owes_write()
            }
            Body::TakeOver => self.may_campaign(),
            Body::HeartbeatSeen | Body::Vote { .. } => true,
        }
    }

    fn translate(&mut self, from: u64, RaftMessage { term, body }: RaftMessage) -> Message {
        let mut message = Message {
            from,
            to: self.node.raft.id,
            term,
            ..Message::default()
        };
        let kind = match body {
            Body::Append {
                after,
                entries,
                commit,
            } => {
                ((message.index, message.log_term), message.commit) = (after, commit);
                message.entries = entries.into_iter().map(to_library).collect();
                MessageType::MsgAppend
            }
            Body::Appended { index, hint } => {
                (message.index, message.reject) = (index, hint.is_some());
                (message.reject_hint, message.log_term) = hint.unwrap_or_default();
                message.reject_hint = message.reject_hint.min(index);
                MessageType::MsgAppendResponse
            }
            Body::Snapshot(snapshot) => {
                message.set_snapshot(outline(&snapshot, message.to));
                self.offered = Some(snapshot);
                MessageType::MsgSnapshot
            }
            Body::Heartbeat { commit } => {
                message.commit = commit;
                MessageType::MsgHeartbeat
            }
            Body::HeartbeatSeen => MessageType::MsgHeartbeatResponse,
            Body::Vote {
                ballot,
                last,
                commit,
            } => {
                (message.index, message.log_term) = last;
                (message.commit, message.commit_term) = commit;
                if ballot == Ballot::HandOver {
                    message.context = CAMPAIGN_TRANSFER.into();
                }
                match ballot {
                    Ballot::Trial => MessageType::MsgRequestPreVote,
                    Ballot::Election | Ballot::HandOver => MessageType::MsgRequestVote,
                }
            }
            Body::Voted {
                is_trial,
                is_granted,
                commit,
            } => {
                (message.reject, (message.commit, message.commit_term)) = (!is_granted, commit);
                match is_trial {
                    true => MessageType::MsgRequestPreVoteResponse,
                    false => MessageType::MsgRequestVoteResponse,
                }
            }
            Body::TakeOver => MessageType::MsgTimeoutNow,
        };
        message.set_msg_type(kind);
        message
    }

    pub(super) fn to_peer(&self, message: Message) -> (u64, RaftMessage) {
        let position = (message.index, message.log_term);
        let commit = (message.commit, message.commit_term);
        let vote = |ballot| Body::Vote {
            ballot,
            last: position,
            commit,
        };
        let voted = |is_trial| Body::Voted {
            is_trial,
            is_granted: !message.reject,
            commit,
        };
        let body = match message.get_msg_type() {
            MessageType::MsgAppend => Body::Append {
                after: position,
                entries: message.entries.iter().map(to_stored).collect(),
                commit: message.commit,
            },
            MessageType::MsgAppendResponse => Body::Appended {
                index: message.index,
                hint: (message.reject).then_some((message.reject_hint, message.log_term)),
            },
            MessageType::MsgSnapshot => Body::Snapshot(self.last_snapshot().clone()),
            MessageType::MsgHeartbeat => Body::Heartbeat {
                commit: message.commit,
            },
            MessageType::MsgHeartbeatResponse => Body::HeartbeatSeen,
            MessageType::MsgRequestPreVote => vote(Ballot::Trial),
            MessageType::MsgRequestVote if message.context.is_empty() => vote(Ballot::Election),
            MessageType::MsgRequestVote => vote(Ballot::HandOver),
            MessageType::MsgRequestPreVoteResponse => voted(true),
            MessageType::MsgRequestVoteResponse => voted(false),
            MessageType::MsgTimeoutNow => Body::TakeOver,
            other => unreachable!("nothing that leads to a {other:?} is given to the library"),
        };
        let term = message.term;
        (message.to, RaftMessage { term, body })
    }

    /// What the leader sends an observer that has everything up to `commit`, and where that ends.
    /// Only committed entries go this way, so that an observer never has to drop one.
    pub fn catch_up(&self, commit: u64) -> Option<(RaftMessage, u64)> {
        let term = self.leadership()?;
        let log = &self.node.raft.raft_log;
        if commit >= log.applied {
            return None;
        }
        let run = log.store.run(commit + 1, log.applied + 1, MAX_APPEND_BYTES);
        let (body, end) = match run.zip(log.term(commit).ok()) {
            Some((entries, term)) => {
                let end = commit + entries.len() as u64;
                let body = Body::Append {
                    after: (commit, term),
                    entries: entries.to_vec(),
                    commit: end,
                };
                (body, end)
            }
            None => {
                let snapshot = self.last_snapshot();
                (Body::Snapshot(snapshot.clone()), snapshot.index)
            }
        };
        Some((RaftMessage { term, body }, end))
    }
}

impl RaftMessage {
    /// Whether it holds even if the sender crashes before its next write. Those that do leave at
    /// once, so that a slow disk does not look like a dead node.
    pub(super) fn promises_nothing(&self) -> bool {
        matches!(
            self.body,
            Body::HeartbeatSeen
                | Body::Voted { is_trial: true, .. }
                | Body::Vote {
                    ballot: Ballot::Trial,
                    ..
                }
        )
    }

    pub(crate) fn is_snapshot(&self) -> bool {
        matches!(self.body, Body::Snapshot(_))
    }
}
