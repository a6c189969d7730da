//! Which brokers the active controller takes for dead, and when leadership goes back to preferred
//! replicas. None of this is stored, and safety never depends on it.
//!
//! Sessions run on a clock of their own, which stands still while the controller does. So one that
//! was paused, and could not hear heartbeats, blames nobody for that time.

use std::collections::BTreeMap;

use klamm_settings::BrokerSettings;

use crate::{Command, Election, Heartbeat, Image};

/// How often in a session the machine asks to be polled, to tell whether it is running itself.
const TICKS_PER_SESSION: u64 = 8;
/// A dying process may close its connections a moment before its listener, so a probe that is not
/// refused is repeated, after this and then after twice as long each time.
const FIRST_PROBE_DELAY_MS: u64 = 10;
/// So that one round of elections does not hold up the controller or the shards.
const MAX_PREFERRED_ELECTIONS: usize = 1000;
const NEXT_ELECTIONS_DELAY_MS: u64 = 1000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// Connect to this address, and tell [`Liveness::handle_probe`] whether that was refused.
    Probe(Probe),
    /// Its reply does not matter: what fails is asked for again.
    Submit(Command),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Probe {
    pub broker: i32,
    pub broker_epoch: u64,
    pub host: String,
    pub port: u16,
}

/// Lasts for one leadership. Times are milliseconds of any monotonic clock.
pub struct Liveness {
    session_timeout_ms: u64,
    rebalance_interval_ms: u64,
    image: Image,
    /// The caller's time at the last call.
    called_at_ms: u64,
    /// How long the controller has been running. All deadlines are by this.
    clock_ms: u64,
    /// One for each registered broker, and none on a lone node.
    sessions: BTreeMap<i32, Session>,
    /// Nothing is due before this, so most polls look at no session.
    next_due_ms: u64,
    rebalance_at_ms: u64,
}

struct Session {
    broker_epoch: u64,
    is_fenced: bool,
    expires_at_ms: u64,
    contact: Contact,
    /// A probe has ended it.
    has_refused: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Contact {
    /// There is no reason for a probe.
    None,
    /// Its last heartbeat came on this connection, which is open.
    Connected(u64),
    Lost {
        probe_at_ms: u64,
        next_delay_ms: u64,
    },
    Probing {
        next_delay_ms: u64,
    },
}

impl Liveness {
    /// Every broker that is not fenced gets a probe and a full session.
    pub fn new(settings: &BrokerSettings, image: &Image, now_ms: u64) -> Self {
        let rebalance_interval_ms = match settings.auto_leader_rebalance_enable {
            true => (settings.leader_imbalance_check_interval_seconds).saturating_mul(1000),
            false => u64::MAX,
        };
        let mut liveness = Self {
            session_timeout_ms: settings.broker_session_timeout_ms,
            rebalance_interval_ms,
            image: Image::default(),
            called_at_ms: now_ms,
            clock_ms: 0,
            sessions: BTreeMap::new(),
            next_due_ms: 0,
            rebalance_at_ms: rebalance_interval_ms,
        };
        liveness.handle_image(image, now_ms);
        // Brokers must be able to reach each other, but may keep a mere controller out. Those that
        // live are heard before it probes them.
        let delay_ms = match settings.is_broker {
            true => 0,
            false => liveness.tick_ms(),
        };
        liveness.probe_where(delay_ms, |_| true);
        liveness
    }

    /// The node that was the active controller has been silent since `last_heard_ms`, which is why
    /// this one took over. Its broker's session counts from then, but leaves it time to call.
    pub fn handle_predecessor(&mut self, broker: i32, last_heard_ms: u64, now_ms: u64) {
        self.advance(now_ms);
        let silent_ms = now_ms.saturating_sub(last_heard_ms);
        let left_ms = self.session_timeout_ms.saturating_sub(silent_ms);
        let session = self.sessions.get_mut(&broker);
        if let Some(session) = session.filter(|it| !matches!(it.contact, Contact::Connected(_))) {
            session.expires_at_ms = self.clock_ms + left_ms.max(self.session_timeout_ms / 3);
            self.next_due_ms = self.clock_ms;
        }
    }

    pub fn handle_image(&mut self, image: &Image, now_ms: u64) {
        self.advance(now_ms);
        let are_brokers_the_same = self.image.0.brokers.ptr_eq(&image.0.brokers);
        self.image = image.clone();
        if are_brokers_the_same {
            return;
        }
        let watched = image.brokers().filter(|_| !image.is_lone_node());
        let sessions = watched.map(|broker| {
            let old = self.sessions.remove(&broker.id);
            let is_fenced = broker.is_fenced;
            let session = match old {
                Some(old) if old.broker_epoch == broker.epoch => Session { is_fenced, ..old },
                _ => Session {
                    broker_epoch: broker.epoch,
                    is_fenced,
                    expires_at_ms: self.clock_ms + self.session_timeout_ms,
                    contact: Contact::None,
                    has_refused: false,
                },
            };
            (broker.id, session)
        });
        self.sessions = sessions.collect();
        self.next_due_ms = self.clock_ms;
    }

    /// `connection` is any number that tells the controller's open connections apart.
    pub fn handle_heartbeat(&mut self, heartbeat: &Heartbeat, connection: u64, now_ms: u64) {
        self.advance(now_ms);
        let session = self.sessions.get_mut(&heartbeat.broker);
        if let Some(session) = session.filter(|it| it.broker_epoch == heartbeat.broker_epoch) {
            session.expires_at_ms = self.clock_ms + self.session_timeout_ms;
            session.contact = Contact::Connected(connection);
            session.has_refused = false;
        }
    }

    pub fn handle_closed(&mut self, connection: u64, now_ms: u64) {
        self.advance(now_ms);
        self.probe_where(0, |contact| contact == Contact::Connected(connection));
    }

    /// A probe counts for nothing if a heartbeat has come since.
    pub fn handle_probe(&mut self, probe: &Probe, is_refused: bool, now_ms: u64) {
        self.advance(now_ms);
        let session = self.sessions.get_mut(&probe.broker);
        if let Some(session) = session.filter(|it| it.broker_epoch == probe.broker_epoch)
            && let Contact::Probing { next_delay_ms } = session.contact
        {
            session.contact = Contact::Lost {
                probe_at_ms: self.clock_ms + next_delay_ms,
                next_delay_ms: (2 * next_delay_ms).min(self.session_timeout_ms),
            };
            if is_refused {
                (session.expires_at_ms, session.has_refused) = (self.clock_ms, true);
            }
            self.next_due_ms = self.clock_ms;
        }
    }

    /// Due until it gives `None`: after any other call, and at [`Self::deadline_ms`].
    pub fn poll(&mut self, now_ms: u64) -> Option<Action> {
        self.advance(now_ms);
        if self.clock_ms < self.next_due_ms || self.sessions.is_empty() {
            return None;
        }
        let action = self.poll_sessions().or_else(|| self.poll_rebalance());
        if action.is_none() {
            let watched = self.sessions.values().filter(|session| !session.is_fenced);
            self.next_due_ms = (watched.map(Session::due_ms)).fold(self.rebalance_at_ms, u64::min);
        }
        action
    }

    pub fn deadline_ms(&self) -> Option<u64> {
        let wait_ms = (self.next_due_ms.saturating_sub(self.clock_ms)).min(self.tick_ms());
        (!self.sessions.is_empty()).then_some(self.called_at_ms + wait_ms)
    }

    fn poll_sessions(&mut self) -> Option<Action> {
        let is_due = |session: &Session| !session.is_fenced && session.due_ms() <= self.clock_ms;
        let (&broker, session) = self.sessions.iter_mut().find(|(_, it)| is_due(it))?;
        let broker_epoch = session.broker_epoch;
        match session.contact {
            Contact::Lost { next_delay_ms, .. } if session.expires_at_ms > self.clock_ms => {
                session.contact = Contact::Probing { next_delay_ms };
                let endpoint = self.image.broker(broker)?.endpoints.first()?;
                Some(Action::Probe(Probe {
                    broker,
                    broker_epoch,
                    host: endpoint.host.clone(),
                    port: endpoint.port,
                }))
            }
            contact => {
                let reason = match session.has_refused {
                    true => "its port refuses connections",
                    false => "it has sent no heartbeat for broker.session.timeout.ms",
                };
                tracing::warn!("fencing broker {broker}: {reason}");
                session.expires_at_ms = self.clock_ms + self.session_timeout_ms;
                if !matches!(contact, Contact::Connected(_)) {
                    session.contact = Contact::None;
                }
                Some(Action::Submit(Command::FenceBroker {
                    broker,
                    broker_epoch,
                }))
            }
        }
    }

    fn poll_rebalance(&mut self) -> Option<Action> {
        if self.clock_ms < self.rebalance_at_ms {
            return None;
        }
        let mut room = MAX_PREFERRED_ELECTIONS;
        let mut partitions = Vec::new();
        for topic in self.image.topics() {
            let due = (topic.indexed_partitions()).filter(|(_, it)| it.awaits_preferred_leader());
            let indexes: Vec<i32> = due.map(|(index, _)| index).take(room).collect();
            if !indexes.is_empty() {
                room -= indexes.len();
                partitions.push((topic.name.to_string(), indexes));
            }
        }
        let wait_ms = match room {
            0 => NEXT_ELECTIONS_DELAY_MS,
            _ => self.rebalance_interval_ms,
        };
        self.rebalance_at_ms = self.clock_ms.saturating_add(wait_ms);
        (!partitions.is_empty()).then_some(Action::Submit(Command::ElectLeaders {
            election: Election::Preferred,
            partitions: Some(partitions),
        }))
    }

    fn probe_where(&mut self, delay_ms: u64, is_lost: impl Fn(Contact) -> bool) {
        for session in self.sessions.values_mut().filter(|it| is_lost(it.contact)) {
            session.contact = Contact::Lost {
                probe_at_ms: self.clock_ms + delay_ms,
                next_delay_ms: FIRST_PROBE_DELAY_MS,
            };
            self.next_due_ms = self.clock_ms;
        }
    }

    fn tick_ms(&self) -> u64 {
        self.session_timeout_ms.div_ceil(TICKS_PER_SESSION)
    }

    fn advance(&mut self, now_ms: u64) {
        let passed_ms = now_ms.saturating_sub(self.called_at_ms);
        self.called_at_ms += passed_ms;
        self.clock_ms += passed_ms.min(2 * self.tick_ms());
    }
}

impl Session {
    fn due_ms(&self) -> u64 {
        match self.contact {
            Contact::Lost { probe_at_ms, .. } => probe_at_ms.min(self.expires_at_ms),
            _ => self.expires_at_ms,
        }
    }
}
