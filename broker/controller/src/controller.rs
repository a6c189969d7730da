//! The controller: commands in; writes, images and replies out.
//!
//! It keeps two images. The committed one is what everybody else sees. The leader's own also
//! reflects the entries that are not committed yet, so that a command can be decided while
//! earlier ones are being written. A reply is released only when everything that it was decided
//! on is committed, and only under the leadership that decided it.

use std::collections::VecDeque;
use std::mem;
use std::ops::RangeInclusive;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use klamm_settings::BrokerSettings;

use crate::decide::Decision;
use crate::format::{self, v1};
use crate::quorum::Quorum;
use crate::replay::Touched;
use crate::{Append, Command, Corrupt, Delta, Identity, Image, Outcome, Refusal, Reply, Stored};

/// The features that this release has, with their levels. A new cluster takes the highest.
/// Level 33 of `metadata.version` tells Kafka's tools that this is a 4.4 cluster.
pub const SUPPORTED_FEATURES: &[(&str, RangeInclusive<i16>)] = &[("metadata.version", 33..=33)];

/// `Caller` is whatever its user needs to deliver a reply.
pub struct Controller<Caller> {
    identity: Identity,
    settings: Arc<BrokerSettings>,
    quorum: Quorum,
    committed: Image,
    leadership: Option<Leadership<Caller>>,
    /// Replies that wait for nothing any more.
    released: Vec<(Caller, Outcome<Reply>)>,
}

struct Leadership<Caller> {
    term: u64,
    newest: Image,
    /// In order of the offset whose commit each waits for.
    waiting: VecDeque<(u64, Caller, Reply)>,
}

/// A decided command that has had no effect yet. Dropping it is refusing the command.
pub struct Proposal {
    /// The offset of the image that it was decided on.
    basis: u64,
    /// Empty if the command changes nothing.
    data: Vec<u8>,
    reply: Reply,
}

impl Proposal {
    /// The size of its log entry; 0 if it needs none.
    pub fn bytes(&self) -> usize {
        self.data.len()
    }
}

/// What has been committed since the last one.
pub struct Commit<Caller> {
    pub image: Image,
    pub delta: Delta,
    pub replies: Vec<(Caller, Outcome<Reply>)>,
}

impl<Caller> Controller<Caller> {
    /// Loads the stored metadata and takes the lead. Commands can be proposed at once.
    pub fn start(stored: Stored, settings: Arc<BrokerSettings>) -> Result<Self, Corrupt> {
        stored.check()?;
        let identity = stored.identity();
        let Stored(base) = stored;
        let mut committed = Image::default();
        let touched = &mut Touched::default();
        committed.replay_entry(base.snapshot.index, &base.snapshot.data, touched)?;
        let commit = base.hard_state.commit;
        for entry in (base.entries.iter()).take_while(|entry| entry.index <= commit) {
            committed.replay_entry(entry.index, &entry.data, touched)?;
        }
        let mut controller = Self {
            identity,
            settings,
            quorum: Quorum::start(identity.raft_id(), base)?,
            committed,
            leadership: None,
            released: Vec::new(),
        };
        controller.follow_leadership()?;
        Ok(controller)
    }

    /// The committed metadata.
    pub fn image(&self) -> &Image {
        &self.committed
    }

    /// Works out what a command would do. `random` supplies new topics' ids.
    pub fn decide(&self, command: Command, random: &mut dyn FnMut() -> u64) -> Outcome<Proposal> {
        let Some(Leadership { newest, .. }) = &self.leadership else {
            let message = "This node is not the active controller.";
            return Err(Refusal::new(ResponseError::NotController, message));
        };
        let decision = Decision::new(newest.clone(), &self.settings, random);
        let (records, reply) = decision.run(command)?;
        Ok(Proposal {
            basis: newest.offset(),
            data: match records.is_empty() {
                true => Vec::new(),
                false => format::encode_records(records),
            },
            reply,
        })
    }

    /// Carries out the proposal that was decided last. Its reply comes in a later [`Commit`].
    pub fn propose(&mut self, proposal: Proposal, caller: Caller) {
        let leadership = (self.leadership.as_mut())
            .filter(|leadership| leadership.newest.offset() == proposal.basis)
            .expect("nothing happened since the proposal was decided");
        let newest = &mut leadership.newest;
        if !proposal.data.is_empty() {
            let offset = self.quorum.propose(proposal.data.clone());
            (newest.replay_entry(offset, &proposal.data, &mut Touched::default()))
                .expect("records replay on the image that they were decided on");
        }
        (leadership.waiting).push_back((newest.offset(), caller, proposal.reply));
    }

    /// What must be made durable next, after which [`Self::written`] is due.
    pub fn take_write(&mut self) -> Option<Append> {
        self.quorum.take_write().map(Append)
    }

    pub fn written(&mut self) {
        self.quorum.written();
    }

    /// There may be one after each [`Self::propose`] and [`Self::written`].
    pub fn take_commit(&mut self) -> Option<Commit<Caller>> {
        const REPLAYS: &str = "every entry was replayed when this node took the lead or made it";
        self.follow_leadership().expect(REPLAYS);
        let before = self.committed.clone();
        let mut touched = Touched::default();
        for entry in self.quorum.take_committed() {
            (self
                .committed
                .replay_entry(entry.index, &entry.data, &mut touched))
            .expect(REPLAYS);
        }
        let offset = self.committed.offset();
        if let Some(Leadership { waiting, .. }) = &mut self.leadership {
            let ready = waiting.drain(..waiting.partition_point(|(needed, ..)| *needed <= offset));
            (self.released).extend(ready.map(|(_, caller, reply)| (caller, Ok(reply))));
        }
        (offset != before.offset() || !self.released.is_empty()).then(|| Commit {
            image: self.committed.clone(),
            delta: touched.into_delta(&before, &self.committed),
            replies: mem::take(&mut self.released),
        })
    }

    /// Trims the log behind a snapshot of the committed image, and gives the equivalent of all
    /// that was written so far. It is due only when there is nothing left to write.
    pub fn snapshot(&mut self) -> Stored {
        let data = format::encode_records(self.committed.to_records());
        let (snapshot, rest) = self.quorum.trim(self.committed.offset(), data);
        Stored(v1::Base {
            node_id: self.identity.node_id,
            directory_id: self.identity.directory_id.into_bytes(),
            snapshot,
            hard_state: rest.hard_state,
            entries: rest.entries,
        })
    }

    /// Drops what an ended leadership had decided, and sets up a new one.
    fn follow_leadership(&mut self) -> Result<(), Corrupt> {
        let term = self.quorum.leadership();
        if term == self.leadership.as_ref().map(|leadership| leadership.term) {
            return Ok(());
        }
        let abandoned = self.leadership.take().into_iter();
        for (_, caller, _) in abandoned.flat_map(|leadership| leadership.waiting) {
            // The next leader may yet commit the entry, so this must not read as a failure.
            let message = "The active controller changed before the outcome was known.";
            let unknown = Refusal::new(ResponseError::RequestTimedOut, message);
            self.released.push((caller, Err(unknown)));
        }
        if let Some(term) = term {
            let mut newest = self.committed.clone();
            for entry in self.quorum.entries_after(newest.offset()) {
                newest.replay_entry(entry.index, &entry.data, &mut Touched::default())?;
            }
            self.leadership = Some(Leadership {
                term,
                newest,
                waiting: VecDeque::new(),
            });
        }
        Ok(())
    }

    #[cfg(test)]
    pub(crate) fn depose(&mut self) {
        self.quorum.depose();
    }
}
