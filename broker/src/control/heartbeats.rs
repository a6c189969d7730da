//! The heartbeats of one registration, and the lease that their replies give.
//!
//! A heartbeat waits neither for a shard nor for the one before it, so a busy node is not taken for
//! a dead one. They stop only when a shard or a journal has been stuck for several sessions.

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use klamm_controller::{Command, Heartbeat, Intent, Outcome, Reply};
use klamm_runtime::Instant;
use klamm_settings::BrokerSettings;

use super::lease::Lease;
use super::link::Hub;
use super::membership::is_unregistered;
use super::roll_call::Respondent;

const FEWEST_BEATS_PER_SESSION: u32 = 4;
/// A saturated disk can take seconds over one write, and fencing its broker would not help it.
const STUCK_AFTER_SESSIONS: u32 = 4;
/// A heartbeat that fails has usually met a change of controller, and the new one is waiting.
const AGAIN_AFTER: Duration = Duration::from_millis(20);

/// When a heartbeat was sent, and what came of it.
type Answer = (Instant, Outcome<Reply>);

pub(super) struct Heartbeats<'a> {
    hub: &'a Hub,
    shards: &'a RefCell<Vec<Respondent>>,
    broker_epoch: u64,
    longest_interval: Duration,
    /// The active controller's setting, once it has answered.
    session: Duration,
    /// Each ends within a session, which bounds their number.
    in_flight: FuturesUnordered<LocalBoxFuture<'static, Answer>>,
    last_round: Instant,
    due: Instant,
    /// The offset in the last heartbeat.
    told_offset: u64,
    /// The end of the lease, which counts once the shards have applied `lease_from_offset`.
    granted: Instant,
    lease_from_offset: u64,
    is_stuck: bool,
    /// Whether the log last said that there is a lease.
    had_lease: Option<bool>,
}

impl<'a> Heartbeats<'a> {
    pub fn new(
        hub: &'a Hub,
        settings: &BrokerSettings,
        shards: &'a RefCell<Vec<Respondent>>,
        broker_epoch: u64,
    ) -> Self {
        Self {
            hub,
            shards,
            broker_epoch,
            longest_interval: Duration::from_millis(settings.broker_heartbeat_interval_ms),
            session: Duration::from_millis(settings.broker_session_timeout_ms),
            in_flight: FuturesUnordered::new(),
            last_round: hub.core.now(),
            due: hub.core.now(),
            told_offset: 0,
            granted: Lease::NONE,
            lease_from_offset: 0,
            is_stuck: false,
            had_lease: None,
        }
    }

    /// Returns when the cluster no longer has this registration.
    pub async fn run(mut self) {
        let hub = self.hub;
        let mut new_controller = pin!(hub.quorum.controller_changed());
        loop {
            let image = hub.quorum.image();
            let Some(own) = hub.own(&image).filter(|own| own.epoch == self.broker_epoch) else {
                return;
            };
            // A lone node has nobody to convince, and sleeps when it is idle.
            let is_quiet = image.is_lone_node() && !own.is_fenced;
            let applied_offset = self.applied_offset();
            if own.is_fenced {
                self.granted = Lease::NONE;
                if self.told_offset < own.epoch && applied_offset >= own.epoch && !self.is_stuck {
                    self.due = hub.core.now();
                }
            }
            hub.lease.set_end(match is_quiet {
                true => Lease::ENDLESS,
                false if applied_offset >= self.lease_from_offset => self.granted,
                false => Lease::NONE,
            });
            if !is_quiet && hub.core.now() >= self.due {
                self.begin_round();
            }

            let mut timer = (!is_quiet).then(|| hub.core.sleep_until(self.due));
            let answer = poll_fn(|context| {
                if let Poll::Ready(Some(answer)) = self.in_flight.poll_next_unpin(context) {
                    return Poll::Ready(Some(answer));
                }
                if new_controller.as_mut().poll(context).is_ready() {
                    new_controller.set(hub.quorum.controller_changed());
                    self.due = hub.core.now();
                    return Poll::Ready(None);
                }
                hub.changed.register(context.waker());
                let has_news = hub.quorum.image().offset() != image.offset()
                    || self.applied_offset() != applied_offset
                    || (timer.as_mut()).is_some_and(|timer| timer.poll_unpin(context).is_ready());
                match has_news {
                    true => Poll::Ready(None),
                    false => Poll::Pending,
                }
            });
            match answer.await {
                Some((sent, Ok(reply))) => self.take_reply(sent, &reply),
                Some((_, Err(refusal))) if is_unregistered(refusal.error) => return,
                Some((_, Err(_))) => self.due = self.due.min(hub.core.now() + AGAIN_AFTER),
                None => {}
            }
        }
    }

    fn begin_round(&mut self) {
        let interval = (self.longest_interval).min(self.session / FEWEST_BEATS_PER_SESSION);
        let (id, now) = (self.hub.node_id, self.hub.core.now());
        let round = interval.min(now - self.last_round);
        (self.last_round, self.due) = (now, now + interval);

        let mut shards = self.shards.borrow_mut();
        let stuck_for = shards.iter_mut().map(|shard| shard.stuck_for(round));
        let worst = stuck_for.zip(0..).max();
        let stuck = worst.filter(|(time, _)| *time > self.session * STUCK_AFTER_SESSIONS);
        match (stuck, self.is_stuck) {
            (Some((time, shard)), false) => tracing::error!(
                "shard {shard} or its disk has been stuck for {} s, so broker {id} stops its \
                 heartbeats and lets others take over its partitions",
                time.as_secs()
            ),
            (None, true) => tracing::info!("every shard of broker {id} makes progress again"),
            _ => {}
        }
        self.is_stuck = stuck.is_some();
        if !self.is_stuck {
            self.send();
        }

        let has_lease = self.hub.lease.holds_at(now);
        match (self.had_lease, has_lease) {
            (None, false) => return,
            (Some(true), false) => tracing::warn!(
                "broker {id} is fenced or hears from no controller; until that changes it \
                 acknowledges only what all in-sync replicas have"
            ),
            (Some(false), true) => tracing::info!("broker {id} hears from the controller again"),
            _ => {}
        }
        self.had_lease = Some(has_lease);
    }

    fn send(&mut self) {
        self.told_offset = self.applied_offset();
        let heartbeat = Command::Heartbeat(Heartbeat {
            broker: self.hub.node_id,
            broker_epoch: self.broker_epoch,
            metadata_offset: self.told_offset,
            intent: Intent::Serve,
        });
        let sent = self.hub.core.now();
        let reply = self.hub.quorum.submit(heartbeat, self.session);
        (self.in_flight).push(reply.map(move |reply| (sent, reply)).boxed_local());
    }

    fn take_reply(&mut self, sent: Instant, reply: &Reply) {
        let &Reply::Heartbeat {
            is_fenced,
            session_timeout_ms,
        } = reply
        else {
            return;
        };
        self.session = Duration::from_millis(session_timeout_ms.clamp(1, u32::MAX.into()));
        if is_fenced {
            return;
        }
        // It may have been fenced meanwhile, and the shards must first hear what it lost.
        if self.granted <= self.hub.core.now() {
            self.lease_from_offset = self.hub.quorum.image().offset();
        }
        // The controller's session began when it got the heartbeat, which was no earlier.
        self.granted = self.granted.max(sent + self.session);
    }

    fn applied_offset(&self) -> u64 {
        self.hub.applied().map_or(0, |image| image.offset())
    }
}
