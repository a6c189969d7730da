//! A leader's streams to its followers: opening them, and what has gone out and come back on each.
//!
//! Streams end with the leader epoch, and their links are not told. So each call from a link names
//! its stream, and does nothing if that is no longer the follower's present one.

use std::rc::Rc;

use klamm_storage::{Log, Records};
use smallvec::SmallVec;

use super::Partition;
use super::leader::Leader;
use super::role::Role;
use crate::replication::Mailbox;
use crate::replication::history::{Verdict, judge};
use crate::replication::wire::{Follow, ToFollower};
use crate::shard::Shard;

/// A link, and a stream's number on it.
type Stream<'a> = (&'a Rc<Mailbox>, u64);

struct Outlet {
    mailbox: Rc<Mailbox>,
    stream: u64,
    next_offset: i64,
    told_high_watermark: i64,
    told_start_offset: i64,
    told_replicated_offset: i64,
    /// Whether the link has it on a list, or is reading for it.
    has_posted_records: bool,
    has_posted_marks: bool,
}

/// By the follower's place in the [`crate::replication::isr::Isr`].
pub struct Outlets(SmallVec<[Option<Outlet>; 2]>);

/// What comes of a follower's request for a stream.
pub enum Answer {
    Opened(ToFollower),
    Refused(ToFollower),
    /// The follower has newer metadata than this shard.
    NotYet,
    /// It has older metadata, and asks again when that changes.
    Never,
}

impl Outlet {
    fn post_records(&mut self) {
        if !std::mem::replace(&mut self.has_posted_records, true) {
            self.mailbox.post_records(self.stream);
        }
    }

    fn marks(
        &mut self,
        high_watermark: i64,
        start_offset: i64,
        replicated_offset: i64,
    ) -> ToFollower {
        self.told_replicated_offset = replicated_offset;
        (self.told_high_watermark, self.told_start_offset) = (high_watermark, start_offset);
        ToFollower::Marks {
            stream: self.stream,
            high_watermark,
            start_offset,
            replicated_offset,
        }
    }
}

impl Outlets {
    pub fn new(followers: usize) -> Self {
        Self((0..followers).map(|_| None).collect())
    }

    pub fn post_records(&mut self) {
        self.0.iter_mut().flatten().for_each(Outlet::post_records);
    }

    pub fn post_marks(&mut self) {
        for outlet in self.0.iter_mut().flatten() {
            if !std::mem::replace(&mut outlet.has_posted_marks, true) {
                outlet.mailbox.post_marks(outlet.stream);
            }
        }
    }

    fn find(&mut self, (mailbox, stream): Stream<'_>) -> Option<(usize, &mut Outlet)> {
        let open = self.0.iter_mut().enumerate();
        let mut open = open.filter_map(|(place, it)| Some((place, it.as_mut()?)));
        open.find(|(_, it)| it.stream == stream && Rc::ptr_eq(&it.mailbox, mailbox))
    }
}

impl Leader {
    pub(super) fn post_start(&mut self) {
        self.outlets.post_marks();
        (self.outlets.0.iter().flatten()).for_each(|it| it.mailbox.hurry_marks());
    }
}

fn start_over(stream: u64, log: &Log) -> ToFollower {
    ToFollower::StartOver {
        stream,
        end_offset: log.end_offset(),
        origin: Box::new(log.origin()),
    }
}

impl Partition {
    fn with_leader<'a, T>(
        &'a self,
        work: impl FnOnce(&mut Leader, &'a Log) -> Option<T>,
    ) -> Option<T> {
        match &mut *self.role.borrow_mut() {
            Role::Leader(leader) => work(leader, self.log()?),
            _ => None,
        }
    }

    pub fn open_stream(
        self: &Rc<Self>,
        shard: &Shard,
        mailbox: &Rc<Mailbox>,
        follow: Follow,
    ) -> Answer {
        let Follow {
            stream, standing, ..
        } = follow;
        if (self.assignment.borrow().as_ref())
            .is_some_and(|it| it.leader_epoch > follow.leader_epoch)
        {
            return Answer::Never;
        }
        let answer = self.with_leader(|leader, log| {
            if leader.epoch != follow.leader_epoch || log.failure().is_some() {
                return None;
            }
            let Some(place) = leader.isr.place_of(mailbox.follower) else {
                return Some(Answer::Never);
            };
            if let Some(earlier) = leader.outlets.0[place].take() {
                leader.isr.detach(place);
                if !Rc::ptr_eq(&earlier.mailbox, mailbox) {
                    earlier.mailbox.replace();
                }
            }
            Some(match judge(log, standing, leader.isr.is_trusted(place)) {
                Verdict::StartOver => Answer::Refused(start_over(stream, log)),
                Verdict::Diverged { epoch, end_offset } => Answer::Refused(ToFollower::Diverged {
                    stream,
                    epoch,
                    end_offset,
                }),
                Verdict::Agrees => {
                    let (held, extent) =
                        (standing.start_offset..standing.end_offset, self.extent(log));
                    leader.isr.attach(place, mailbox.broker_epoch, held, extent);
                    // Readers in its rack can now be sent to it.
                    self.watches.fire(shard);
                    let outlet = leader.outlets.0[place].insert(Outlet {
                        mailbox: Rc::clone(mailbox),
                        stream,
                        next_offset: standing.wanted_offset,
                        told_high_watermark: 0,
                        told_start_offset: 0,
                        told_replicated_offset: 0,
                        has_posted_records: false,
                        has_posted_marks: false,
                    });
                    if outlet.next_offset < extent.end_offset {
                        outlet.post_records();
                    }
                    Answer::Opened(outlet.marks(
                        extent.high_watermark,
                        extent.start_offset,
                        self.replicated_offset.get(),
                    ))
                }
            })
        });
        self.review_followers(shard);
        answer.unwrap_or(Answer::NotYet)
    }

    /// `is_deposed` says that the follower knows of a later leader.
    pub fn close_stream(self: &Rc<Self>, shard: &Shard, stream: Stream<'_>, is_deposed: bool) {
        let epoch = self.with_leader(|leader, _| {
            let (place, _) = leader.outlets.find(stream)?;
            leader.outlets.0[place] = None;
            leader.isr.detach(place);
            Some(leader.epoch)
        });
        match epoch {
            Some(epoch) if is_deposed => self.change_role(shard, Role::Deposed { epoch }),
            Some(_) => self.review_followers(shard),
            None => {}
        }
    }

    /// Closes a stream that the log's start has passed, and gives the message that says so.
    pub fn outrun(self: &Rc<Self>, shard: &Shard, stream: Stream<'_>) -> Option<ToFollower> {
        let (log, _) = self.unsent(stream)?;
        self.close_stream(shard, stream, false);
        Some(start_over(stream.1, log))
    }

    /// The log, and the offset at which the stream goes on.
    pub fn unsent(&self, stream: Stream<'_>) -> Option<(&Log, i64)> {
        self.with_leader(|leader, log| Some((log, leader.outlets.find(stream)?.1.next_offset)))
    }

    /// Gives the message that announces `records`, if they are to be sent.
    pub fn note_sent(&self, stream: Stream<'_>, records: &Records) -> Option<ToFollower> {
        self.with_leader(|leader, log| {
            let (place, outlet) = leader.outlets.find(stream)?;
            outlet.has_posted_records = false;
            if records.length == 0 {
                return None;
            }
            outlet.next_offset = records.end_offset;
            outlet.told_high_watermark = self.high_watermark.get();
            if outlet.next_offset < log.end_offset() {
                outlet.post_records();
            }
            leader.isr.note_fetched(place, records.end_offset);
            Some(ToFollower::Records {
                stream: stream.1,
                high_watermark: self.high_watermark.get(),
                length: records.length,
            })
        })
    }

    /// The high watermark and the log's start, unless the follower knows them.
    pub fn new_marks(&self, stream: Stream<'_>) -> Option<ToFollower> {
        self.with_leader(|leader, log| {
            let (_, outlet) = leader.outlets.find(stream)?;
            outlet.has_posted_marks = false;
            let marks = (self.high_watermark.get(), log.start_offset());
            let is_news = marks != (outlet.told_high_watermark, outlet.told_start_offset)
                || self.replicated_offset.get() != outlet.told_replicated_offset;
            is_news.then(|| outlet.marks(marks.0, marks.1, self.replicated_offset.get()))
        })
    }

    pub fn follower_synced(self: &Rc<Self>, shard: &Shard, stream: Stream<'_>, offset: i64) {
        self.with_leader(|leader, log| {
            let (place, _) = leader.outlets.find(stream)?;
            leader.isr.note_durable(place, offset);
            match leader.isr.is_in_question(place) {
                true => self.review_isr(shard, leader, log, shard.core.now()),
                false => self.commit(shard, leader, log),
            }
            Some(())
        });
    }

    pub fn follower_started(self: &Rc<Self>, shard: &Shard, stream: Stream<'_>, offset: i64) {
        self.with_leader(|leader, _| {
            let (place, _) = leader.outlets.find(stream)?;
            leader.isr.note_start(place, offset);
            Some(())
        });
        self.review_followers(shard);
    }
}
