//! The task that runs this node's part in the quorum, on the control core.
//!
//! It waits for nothing but the next event. The disk works beside it, so Raft's heartbeats and the
//! brokers' go on during a slow write. A sole voter without peers sets no timer.

mod active;
mod calls;
mod disk;
mod start;
#[cfg(test)]
mod tests;

use std::future::poll_fn;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use klamm_controller::format::peer::{Answer, Message};
use klamm_controller::{Link, Route, Stored, TICKS_PER_ELECTION_TIMEOUT};
use klamm_runtime::{Core, Instant, Listener};
use klamm_settings::BrokerSettings;

use self::active::{Active, Caller};
use self::calls::Calls;
use self::disk::{Disk, Done};
pub use self::start::{listen, load};
use super::metadata_file::MetadataFile;
use super::network::{Event, Network};
use super::quorum::Shared;
use super::{ControlError, directories};

/// Space kept in the file, so that on a full disk the node can still restart, delete topics and
/// shorten their retention. A restart writes about 100 bytes for each partition.
const SPARE_BYTES: u64 = 256 << 10;
const SPARE_BYTES_PER_PARTITION: u64 = 256;
/// A leader whose disk has been at one job for this many election timeouts hands over.
const STALLED_ELECTION_TIMEOUTS: u32 = 10;

type Member = klamm_controller::Member<Caller>;

pub struct Driver {
    core: Core,
    settings: Arc<BrokerSettings>,
    shared: Rc<Shared>,
    member: Member,
    /// `None` in the last part of a stop.
    network: Option<Network>,
    path: PathBuf,
    disk: Disk,
    /// What replaces the file once the write in flight is done.
    snapshot: Option<Stored>,
    calls: Calls,
    active: Active,
    /// The last active controller that was found, and the term then.
    controller: Option<(Route, u64)>,
    next_tick: Option<Instant>,
    timer: Option<(Instant, LocalBoxFuture<'static, ()>)>,
    /// Set at a stop: until when to wait for another node to take the lead.
    leaves_at: Option<Instant>,
}

fn election_timeout(settings: &BrokerSettings) -> Duration {
    Duration::from_millis(settings.controller_quorum_election_timeout_ms)
}

fn tick_interval(settings: &BrokerSettings) -> Duration {
    election_timeout(settings) / TICKS_PER_ELECTION_TIMEOUT as u32
}

impl Driver {
    pub(super) fn new(
        core: &Core,
        settings: Arc<BrokerSettings>,
        member: Member,
        file: MetadataFile,
        listener: Option<Rc<Listener>>,
        shared: &Rc<Shared>,
    ) -> Self {
        Self {
            core: core.clone(),
            network: Some(Network::start(core, &settings, member.hello(), listener)),
            settings,
            shared: Rc::clone(shared),
            member,
            path: file.path().to_owned(),
            disk: Disk::new(core, file),
            snapshot: None,
            calls: Calls::default(),
            active: Active::default(),
            controller: None,
            next_tick: None,
            timer: None,
            leaves_at: None,
        }
    }

    /// Ends when it is told to, or when the metadata cannot be kept.
    pub async fn run(mut self) -> Result<(), ControlError> {
        loop {
            self.advance()?;
            if self.network.is_none() && self.disk.idle().is_some() {
                return Ok(());
            }
            self.set_timer();
            self.core.yield_if_needed().await;
            poll_fn(|context| self.poll_inputs(context)).await?;
        }
    }

    /// Takes in whatever has happened. What peers have sent counts before the time that passed.
    fn poll_inputs(&mut self, context: &mut Context<'_>) -> Poll<Result<(), ControlError>> {
        let mut has_news = self.shared.is_stopping.get() && self.leaves_at.is_none();
        if let Poll::Ready(done) = self.disk.poll_done(context) {
            has_news = true;
            match done? {
                Done::Written => self.member.controller.written(),
                Done::Reserved(had_space) => self.active.is_short_of_space = !had_space,
                Done::Replaced => {}
            }
            if let Some(stored) = self.snapshot.take() {
                self.disk.replace(stored, self.spare_bytes());
            }
        }
        if let Some(Poll::Ready(events)) = self.network.as_mut().map(|it| it.poll_events(context)) {
            has_news = true;
            events.into_iter().for_each(|event| self.handle(event));
        }
        for submission in self.shared.submitted.take() {
            has_news = true;
            self.calls.add(submission);
        }
        if (self.timer.as_mut()).is_some_and(|(_, timer)| timer.poll_unpin(context).is_ready()) {
            (has_news, self.timer) = (true, None);
            self.tick_if_due();
        }
        if has_news {
            return Poll::Ready(Ok(()));
        }
        self.shared.for_driver.register(context.waker());
        Poll::Pending
    }

    fn handle(&mut self, event: Event) {
        let now_ms = self.now_ms();
        match event {
            Event::Connected(link, hello) => self.member.handle_connected(link, hello),
            Event::Message(link @ Link::Accepted(_), Message::Request { id, call }) => {
                self.take_call(call, Some((Route::Through(link), id)));
            }
            Event::Message(link, Message::Response { id, answer }) => {
                if answer.is_none() {
                    self.member.handle_turned_away(link);
                }
                self.calls.handle_answer(Route::Through(link), id, answer);
            }
            Event::Message(link, message) => self.member.handle_message(link, message, now_ms),
            Event::Closed(link) => {
                self.member.handle_closed(link);
                self.calls.abandon(|route| route == Route::Through(link));
                (self.controller).take_if(|(route, _)| *route == Route::Through(link));
                if let (Link::Accepted(number), Some(liveness)) = (link, self.active.liveness()) {
                    liveness.handle_closed(number, now_ms);
                }
            }
            Event::Refused(position) => self.member.handle_refused(position),
            Event::Probed(probe, is_refused) => {
                if let Some(liveness) = self.active.liveness() {
                    liveness.handle_probe(&probe, is_refused, now_ms);
                }
            }
        }
    }

    /// Ticks that were missed are not made up: a node that was held up has heard nobody.
    fn tick_if_due(&mut self) {
        let now = self.core.now();
        if self.next_tick.take_if(|due| *due <= now).is_none() {
            return;
        }
        self.member.tick(&mut || self.core.random());
        self.calls.expire(now);
        if self.disk.busy_for() > STALLED_ELECTION_TIMEOUTS * election_timeout(&self.settings)
            && self.member.route() == Some(Route::Local)
            && self.member.hand_over()
        {
            tracing::warn!(path = ?self.path, "handing over as the active controller: the disk hangs");
        }
    }

    /// Does all that follows from what has come in.
    fn advance(&mut self) -> Result<(), ControlError> {
        self.publish()?;
        self.follow_stop();
        self.follow_leadership();
        self.send_calls();
        self.watch_brokers();
        if self.leaves_at.is_none() {
            self.decide_queued();
        }
        self.publish()?;
        for (link, message) in self.member.take_messages(self.now_ms()) {
            self.send(link, &message);
        }
        if let (Some(network), false) = (&self.network, self.settings.is_controller) {
            network.learn(self.member.controller_addresses());
        }
        self.write();
        Ok(())
    }

    fn publish(&mut self) -> Result<(), ControlError> {
        if let Some(commit) = self.member.controller.take_commit() {
            let (offset, now_ms) = (commit.image.offset(), self.now_ms());
            if let Some(monitor) = &self.shared.monitor {
                monitor.committed(&commit.image);
                (self.member.status(now_ms)).inspect(|status| monitor.leads(status));
            }
            self.shared.publish(&commit.image, commit.delta);
            if let Some(liveness) = self.active.liveness() {
                liveness.handle_image(&commit.image, now_ms);
            }
            for (caller, outcome) in commit.replies {
                self.answer(caller, Some(Answer::Reply { offset, outcome }));
            }
        }
        if let Some(reason) = self.member.controller.failure() {
            return Err(ControlError::corrupt(&self.path, reason.clone()));
        }
        self.calls.release(self.member.controller.image().offset());
        Ok(())
    }

    fn send_calls(&mut self) {
        let Some(route) = self.member.route() else {
            return;
        };
        let found = Some((route, self.member.term()));
        let before = std::mem::replace(&mut self.controller, found);
        if before != found {
            self.shared.note_new_controller();
            self.calls.abandon(|other| other != route);
        }
        if before.is_none_or(|(before, _)| before != route) && self.member.voters().len() > 1 {
            let node = self.member.node_at(route).expect("a route leads to a node");
            tracing::info!("node {node} is the active controller");
        }
        for (id, call) in self.calls.take_for(route, self.core.now()) {
            match route {
                Route::Local => self.take_call(call, Some((route, id))),
                Route::Through(link) => self.send(link, &Message::Request { id, call }),
            }
        }
    }

    fn write(&mut self) {
        let Some(file) = self.disk.idle() else {
            return;
        };
        let between = self
            .settings
            .metadata_log_max_record_bytes_between_snapshots;
        let (wants_snapshot, spare_bytes) = (file.wants_snapshot(between), self.spare_bytes());
        self.active.unwritten_bytes = 0;
        let append = self.member.controller.take_write();
        let snapshot = wants_snapshot.then(|| self.member.controller.snapshot());
        if let Some(append) = append {
            let waits = directories::has_other_copies(&self.settings);
            (self.disk).write(append, spare_bytes, waits.then(|| Rc::clone(&self.shared)));
            self.snapshot = snapshot;
        } else if let Some(stored) = snapshot {
            self.disk.replace(stored, spare_bytes);
        }
    }

    /// A leader stays until another node is active, so that it can cast its vote.
    fn follow_stop(&mut self) {
        if !self.shared.is_stopping.get() {
            return;
        }
        let now = self.core.now();
        let leaves_at = *self.leaves_at.get_or_insert_with(|| {
            self.member.retire();
            match self.member.hand_over() {
                true => now + election_timeout(&self.settings),
                false => now,
            }
        });
        if now >= leaves_at || matches!(self.member.route(), Some(Route::Through(_))) {
            self.network = None;
        }
    }

    fn set_timer(&mut self) {
        let next = self.core.now() + tick_interval(&self.settings);
        self.next_tick = (self.member.needs_ticks()).then(|| self.next_tick.unwrap_or(next));
        let watch_ms = self.active.liveness().and_then(|it| it.deadline_ms());
        let watch = watch_ms.map(|at_ms| Instant::default() + Duration::from_millis(at_ms));
        if let Some(due) = self.next_tick.into_iter().chain(watch).min()
            && self.timer.as_ref().is_none_or(|(set, _)| due < *set)
        {
            self.timer = Some((due, self.core.sleep_until(due)));
        }
    }

    fn send(&self, link: Link, message: &Message) {
        if let Some(network) = &self.network {
            network.send(link, message);
        }
    }

    fn now_ms(&self) -> u64 {
        self.core.now().as_nanos() / 1_000_000
    }

    fn spare_bytes(&self) -> u64 {
        let partitions = self.member.controller.image().partition_count() as u64;
        SPARE_BYTES + SPARE_BYTES_PER_PARTITION * partitions
    }
}
