//! A node with metadata, among its peers: which connection each message takes, and where the
//! active controller is.
//!
//! Every node keeps one connection to each controller. Raft's messages go out over the sender's
//! own. Over those that it has accepted, a controller says whether it is active, and the leader
//! sends observers what they pull.

mod replicas;
mod seats;

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;

use klamm_settings::BrokerSettings;

use self::replicas::Replica;
pub use self::replicas::{QuorumStatus, ReplicaStatus};
use crate::format::peer::{Address, Hello, Holding, Message};
use crate::stored::FOUNDING_INDEX;
use crate::{Controller, Corrupt, Identity, Stored};

/// How often a node repeats where it stands. That also keeps its connections from timing out.
const TICKS_PER_REPORT: u64 = 3;

/// One end of a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Link {
    /// Made by this node, to the listed voter at this position. Later positions are those of
    /// controllers that a broker has learned of.
    Dialed(usize),
    /// Each has a number of its own.
    Accepted(u64),
}

/// The way to the active controller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    Local,
    Through(Link),
}

pub struct Member<Caller> {
    pub controller: Controller<Caller>,
    settings: Arc<BrokerSettings>,
    peers: BTreeMap<Link, Peer>,
    /// Who was last found at each listed address, this node included.
    listed: BTreeMap<usize, Identity>,
    /// The latest that any controller has said of them all, with its offset.
    told_controllers: (u64, Vec<Address>),
    /// The other node that was last known to be active, and when it was last heard.
    predecessor: Option<(Identity, u64)>,
    /// The term and whether this node is active, as its peers were last told.
    announced: (u64, bool),
    /// The route and the applied offset of the last pull.
    pulled: (Option<Route>, u64),
    ticks: u64,
    outbox: Vec<(Link, Message)>,
}

struct Peer {
    hello: Hello,
    /// What a controller has announced.
    standing: (u64, bool),
    /// What it has pulled.
    replica: Option<Replica>,
    wants_welcome: bool,
}

impl<Caller> Member<Caller> {
    pub fn start(stored: Stored, settings: Arc<BrokerSettings>) -> Result<Self, Corrupt> {
        Ok(Self {
            controller: Controller::start(stored, Arc::clone(&settings))?,
            settings,
            peers: BTreeMap::new(),
            listed: BTreeMap::new(),
            told_controllers: (0, Vec::new()),
            predecessor: None,
            announced: (0, false),
            pulled: (None, 0),
            ticks: 0,
            outbox: Vec::new(),
        })
    }

    pub fn identity(&self) -> Identity {
        self.controller.quorum.identity()
    }

    /// As of the last entry that this node knows to be committed.
    pub fn voters(&self) -> &[Identity] {
        self.controller.quorum.voters()
    }

    pub fn term(&self) -> u64 {
        self.controller.quorum.term()
    }

    pub fn hello(&self) -> Hello {
        let cluster_id = self.controller.image().cluster_id().to_owned();
        let origin = self.controller.quorum.origin();
        let holding = Holding::Metadata { origin };
        Hello::new(&self.settings, self.identity(), Some(cluster_id), holding)
    }

    /// A sole voter that nobody is connected to has no use for the time.
    pub fn needs_ticks(&self) -> bool {
        !self.peers.is_empty() || self.voters().len() > 1 || self.route() != Some(Route::Local)
    }

    pub fn route(&self) -> Option<Route> {
        if self.controller.active_term().is_some() {
            return Some(Route::Local);
        }
        let latest = self.dialed().max_by_key(|(_, peer)| peer.standing);
        let (link, peer) = latest?;
        let (term, is_active) = peer.standing;
        (is_active && term >= self.term()).then_some(Route::Through(link))
    }

    /// The node id at the end of a route.
    pub fn node_at(&self, route: Route) -> Option<i32> {
        match route {
            Route::Local => Some(self.identity().node_id),
            Route::Through(link) => Some(self.peers.get(&link)?.hello.identity.node_id),
        }
    }

    /// The node that was active before this one, and when it was last heard.
    pub fn take_predecessor(&mut self) -> Option<(i32, u64)> {
        let predecessor = self.predecessor.take();
        predecessor.map(|(identity, heard_ms)| (identity.node_id, heard_ms))
    }

    /// An address that leads to this node itself is reported too, with its own hello.
    pub fn handle_connected(&mut self, link: Link, hello: Hello) {
        if let Link::Dialed(position) = link {
            self.listed.insert(position, hello.identity);
        }
        if hello.identity != self.identity() {
            let peer = Peer {
                hello,
                standing: (0, false),
                replica: None,
                wants_welcome: false,
            };
            self.peers.insert(link, peer);
            self.report(link);
        }
    }

    pub fn handle_closed(&mut self, link: Link) {
        self.peers.remove(&link);
    }

    /// The listed voter at this position refused a connection.
    pub fn handle_refused(&mut self, position: usize) {
        if let Some(voter) = self.listed.get(&position) {
            self.controller.quorum.handle_death(voter.raft_id());
        }
    }

    /// Requests and responses are for the caller to handle.
    pub fn handle_message(&mut self, link: Link, message: Message, now_ms: u64) {
        let Some(peer) = self.peers.get_mut(&link) else {
            return;
        };
        let (sender, quorum) = (peer.hello.identity, &mut self.controller.quorum);
        let is_member = matches!(peer.hello.holding, Holding::Metadata { .. });
        match message {
            Message::Join => peer.wants_welcome = true,
            Message::Raft(message) if is_member => quorum.receive(sender.raft_id(), message),
            Message::Standing {
                term,
                is_active,
                controllers,
            } if is_member => {
                peer.standing = (term, is_active);
                if controllers.0 > self.told_controllers.0 {
                    self.told_controllers = controllers;
                }
                if self.route() == Some(Route::Through(link)) {
                    self.predecessor = Some((sender, now_ms));
                }
            }
            Message::Pull {
                commit,
                applied,
                checksum,
            } if is_member => self.handle_pull(link, commit, (applied, checksum), now_ms),
            _ => {}
        }
        if let Some((_, heard_ms)) = self.predecessor.as_mut().filter(|(it, _)| *it == sender) {
            *heard_ms = now_ms;
        }
    }

    /// The node at `link` turned a request away, so it is not active until it says so again.
    pub fn handle_turned_away(&mut self, link: Link) {
        if let Some(peer) = self.peers.get_mut(&link) {
            peer.standing.1 = false;
        }
    }

    pub fn tick(&mut self, random: &mut dyn FnMut() -> u64) {
        self.controller.quorum.tick(random);
        self.ticks += 1;
        if self.ticks.is_multiple_of(TICKS_PER_REPORT) {
            for link in Vec::from_iter(self.peers.keys().copied()) {
                self.report(link);
            }
        }
    }

    /// Asks another voter to take the lead. False if this node does not lead or has nobody to ask.
    pub fn hand_over(&mut self) -> bool {
        let peers = &self.peers;
        let quorum = &mut self.controller.quorum;
        quorum.hand_over(|id| link_to(peers, id).is_some())
    }

    /// This node is stopping, and stands in no more elections.
    pub fn retire(&mut self) {
        self.controller.quorum.retire();
    }

    /// It is due after every commit has been taken, and before the next write is.
    pub fn take_messages(&mut self, now_ms: u64) -> Vec<(Link, Message)> {
        self.replace_voters();
        self.record_seats();
        let standing = (self.term(), self.controller.active_term().is_some());
        if mem::replace(&mut self.announced, standing) != standing {
            let accepted = self.peers.range(Link::Accepted(0)..);
            for link in Vec::from_iter(accepted.map(|(link, _)| *link)) {
                self.report(link);
            }
        }
        let pull = (self.route(), self.controller.image().offset());
        if mem::replace(&mut self.pulled, pull) != pull
            && let Some(Route::Through(link)) = pull.0
        {
            self.report(link);
        }
        self.welcome();
        self.feed_observers(now_ms);
        for (to, message) in self.controller.quorum.take_messages() {
            if let Some(link) = link_to(&self.peers, to).filter(|_| self.settings.is_controller) {
                self.outbox.push((link, Message::Raft(message)));
            }
        }
        mem::take(&mut self.outbox)
    }

    /// Until a majority has it, a founding can still be lost with its disks. So only the founding
    /// voters get it before then: anyone else would be a stranger to the next.
    fn welcome(&mut self) {
        let quorum = &self.controller.quorum;
        let is_established = quorum.commit() > FOUNDING_INDEX;
        for (link, peer) in self.peers.iter_mut().filter(|(_, it)| it.wants_welcome) {
            if is_established || quorum.voters().contains(&peer.hello.identity) {
                peer.wants_welcome = false;
                let welcome = Message::Welcome(quorum.last_snapshot().clone());
                self.outbox.push((*link, welcome));
            }
        }
    }

    fn report(&mut self, link: Link) {
        let image = self.controller.image();
        let message = match link {
            Link::Accepted(_) => Message::Standing {
                term: self.term(),
                is_active: self.controller.active_term().is_some(),
                controllers: (image.offset(), self.controller_addresses()),
            },
            Link::Dialed(_) => Message::Pull {
                commit: self.controller.quorum.commit(),
                applied: image.offset(),
                checksum: image.checksum(),
            },
        };
        self.outbox.push((link, message));
    }

    fn dialed(&self) -> impl Iterator<Item = (Link, &Peer)> {
        (self.peers.range(..Link::Accepted(0))).map(|(link, peer)| (*link, peer))
    }
}

fn link_to(peers: &BTreeMap<Link, Peer>, raft_id: u64) -> Option<Link> {
    let mut dialed = peers.range(..Link::Accepted(0));
    let found = dialed.find(|(_, peer)| peer.hello.identity.raft_id() == raft_id);
    found.map(|(link, _)| *link)
}
