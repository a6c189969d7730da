//! The controller: commands in; writes, images and replies out.
//!
//! It keeps two images. The committed one is what everybody else sees. The leader's own also
//! reflects the entries that are not committed yet, so that a command can be decided while
//! earlier ones are being written. A reply is released only when everything that it was decided
//! on is committed, and only under the leadership that decided it.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use klamm_settings::BrokerSettings;

use crate::decide::Decision;
use crate::format::{self, v1};
use crate::quorum::{Committed, Quorum};
use crate::replay::Touched;
use crate::{Append, Command, Corrupt, Delta, Image, Outcome, Refusal, Reply, Stored};

/// For how many of the latest offsets the checksum is kept, to compare with other nodes'.
const KEPT_CHECKSUMS: usize = 1024;

/// `Caller` is whatever its user needs to deliver a reply.
pub struct Controller<Caller> {
    settings: Arc<BrokerSettings>,
    pub(crate) quorum: Quorum,
    committed: Image,
    /// By offset, ascending.
    checksums: VecDeque<(u64, u32)>,
    failure: Option<Corrupt>,
    leadership: Option<Leadership<Caller>>,
    /// Replies that wait for nothing any more.
    released: Vec<(Caller, Outcome<Reply>)>,
}

struct Leadership<Caller> {
    term: u64,
    newest: Image,
    /// In order of the offset whose commit each waits for.
    waiting: VecDeque<(u64, Caller, Outcome<Reply>)>,
}

/// A decided command that has had no effect yet. Dropping it is refusing the command.
pub struct Proposal {
    /// What it leaves, still at the offset of the image that it was decided on.
    image: Image,
    /// Empty if the command changes nothing.
    data: Vec<u8>,
    reply: Outcome<Reply>,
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
    /// Loads the stored metadata. A sole voter takes the lead, and commands at once.
    pub fn start(stored: Stored, settings: Arc<BrokerSettings>) -> Result<Self, Corrupt> {
        stored.check()?;
        let Stored(base) = stored;
        let mut committed = Image::default();
        let touched = &mut Touched::default();
        committed.replay_entry(base.snapshot.index, &base.snapshot.data, touched)?;
        let commit = base.hard_state.commit;
        for entry in (base.entries.iter()).take_while(|entry| entry.index <= commit) {
            committed.replay_entry(entry.index, &entry.data, touched)?;
        }
        let mut controller = Self {
            settings,
            quorum: Quorum::start(base),
            checksums: VecDeque::from([(committed.offset(), committed.checksum())]),
            failure: None,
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

    /// The term in which this node decides commands, if it does.
    pub fn active_term(&self) -> Option<u64> {
        let term = self.leadership.as_ref().map(|leadership| leadership.term);
        term.filter(|_| term == self.quorum.leadership() && !self.quorum.is_handing_over())
    }

    /// Why this node cannot go on: something committed does not replay.
    pub fn failure(&self) -> Option<&Corrupt> {
        self.failure.as_ref()
    }

    pub(crate) fn checksum_at(&self, offset: u64) -> Option<u32> {
        let position = self.checksums.binary_search_by_key(&offset, |(at, _)| *at);
        Some(self.checksums[position.ok()?].1)
    }

    pub(crate) fn newest(&self) -> Outcome<&Image> {
        match &self.leadership {
            Some(leadership) if self.active_term().is_some() => Ok(&leadership.newest),
            _ => {
                let message = "This node is not the active controller.";
                Err(Refusal::new(ResponseError::NotController, message))
            }
        }
    }

    /// A change of nothing, whose commit proves that no other controller has taken over.
    pub fn barrier(&self) -> Outcome<Proposal> {
        Ok(Proposal {
            image: self.newest()?.clone(),
            data: match self.quorum.voters().len() {
                1 => Vec::new(),
                _ => format::encode_records(Vec::new()),
            },
            reply: Ok(Reply::Done),
        })
    }

    /// Works out what a command would do. `random` supplies new topics' ids. It fails only if
    /// this node is not active: a refusal is a proposal too, since it may rest on stale metadata.
    pub fn decide(&self, command: Command, random: &mut dyn FnMut() -> u64) -> Outcome<Proposal> {
        let newest = self.newest()?;
        let mut decision = Decision::new(newest.clone(), &self.settings, random);
        let is_heartbeat = matches!(command, Command::Heartbeat(_));
        let (records, reply) = match decision.run(command) {
            Ok((records, reply)) => (records, Ok(reply)),
            Err(refusal) => (Vec::new(), Err(refusal)),
        };
        let (image, data) = match records.is_empty() {
            true if is_heartbeat && reply.is_ok() => (newest.clone(), Vec::new()),
            // A controller that has been replaced without knowing it would answer from the past.
            true => (newest.clone(), self.barrier()?.data),
            false => (decision.into_image(), format::encode_records(records)),
        };
        Ok(Proposal { image, data, reply })
    }

    /// Carries out the proposal that was decided last. Its reply comes in a later [`Commit`].
    pub fn propose(&mut self, proposal: Proposal, caller: Caller) {
        let leadership = (self.leadership.as_mut())
            .filter(|leadership| leadership.newest.offset() == proposal.image.offset())
            .expect("nothing happened since the proposal was decided");
        let newest = &mut leadership.newest;
        if !proposal.data.is_empty() {
            *newest = proposal.image;
            Arc::make_mut(&mut newest.0).offset = self.quorum.propose(proposal.data);
        }
        (leadership.waiting).push_back((newest.offset(), caller, proposal.reply));
    }

    /// For a reason that is true of this node, whatever the metadata says.
    pub fn refuse(&mut self, refusal: Refusal, caller: Caller) {
        match &mut self.leadership {
            Some(Leadership {
                newest, waiting, ..
            }) => {
                waiting.push_back((newest.offset(), caller, Err(refusal)));
            }
            None => self.released.push((caller, Err(refusal))),
        }
    }

    /// Proposes voters that differ from the present ones by one, unless a change is under way.
    pub(crate) fn change_voters(&mut self, voters: &Vec<v1::Identity>) -> bool {
        let offset = (self.active_term()).and_then(|_| self.quorum.propose_voters(voters));
        if let (Some(offset), Some(Leadership { newest, .. })) = (offset, &mut self.leadership) {
            (newest.replay_entry(offset, &[], &mut Touched::default())).expect("it has no records");
        }
        offset.is_some()
    }

    /// Proposes what an active controller has found out by itself, which nobody waits for.
    pub(crate) fn record(&mut self, records: Vec<v1::Record>) {
        let Leadership { newest, .. } = self.leadership.as_mut().expect("it is active");
        let data = format::encode_records(records);
        let offset = self.quorum.propose(data.clone());
        (newest.replay_entry(offset, &data, &mut Touched::default())).expect("they are sound");
    }

    /// What must be made durable next, after which [`Self::written`] is due.
    pub fn take_write(&mut self) -> Option<Append> {
        self.quorum.take_write().map(Append)
    }

    pub fn written(&mut self) {
        self.quorum.written();
    }

    /// There may be one after any other call that changes the controller.
    pub fn take_commit(&mut self) -> Option<Commit<Caller>> {
        if self.failure.is_some() {
            return None;
        }
        let before = self.committed.clone();
        let applied = self.apply_committed();
        let followed = applied.and_then(|touched| self.follow_leadership().map(|()| touched));
        let touched = followed.map_err(|why| self.failure = Some(why)).ok()?;
        let offset = self.committed.offset();
        if let Some(Leadership { waiting, .. }) = &mut self.leadership {
            let ready = waiting.drain(..waiting.partition_point(|(needed, ..)| *needed <= offset));
            (self.released).extend(ready.map(|(_, caller, outcome)| (caller, outcome)));
        }
        (offset != before.offset() || !self.released.is_empty()).then(|| Commit {
            image: self.committed.clone(),
            delta: match touched {
                Some(touched) => touched.into_delta(&before, &self.committed),
                None => Delta::between(&before, &self.committed),
            },
            replies: mem::take(&mut self.released),
        })
    }

    /// Gives what that touched, or `None` if a snapshot replaced everything.
    fn apply_committed(&mut self) -> Result<Option<Touched>, Corrupt> {
        let (mut touched, mut is_replaced) = (Touched::default(), false);
        for committed in self.quorum.take_committed() {
            let (offset, data) = match committed {
                Committed::Entry(entry) => (entry.index, entry.data),
                Committed::Snapshot(snapshot) => {
                    (self.committed, is_replaced) = (Image::default(), true);
                    (snapshot.index, snapshot.data)
                }
            };
            self.committed.replay_entry(offset, &data, &mut touched)?;
            if self.checksums.len() == KEPT_CHECKSUMS {
                self.checksums.pop_front();
            }
            (self.checksums).push_back((offset, self.committed.checksum()));
        }
        Ok((!is_replaced).then_some(touched))
    }

    /// Trims the log behind a snapshot of the committed image, and gives the equivalent of every
    /// write so far. It is due only when there is no commit and no write left to take.
    pub fn snapshot(&mut self) -> Stored {
        let data = format::encode_records(self.committed.to_records());
        Stored(self.quorum.trim(self.committed.offset(), data))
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
