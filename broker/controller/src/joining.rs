//! A node that has no metadata yet. It takes a snapshot from any controller that has one, or
//! founds a cluster.
//!
//! Its identity is durable before it starts, and what it ends with is durable before anyone hears
//! of it. Each voter tells the others its view: who is at each listed address, if all hold nothing.
//! The voter with the lowest node id founds once every view is the same as its own. A node takes a
//! snapshot only over a connection of its own making, of which it has one for each address. So by
//! its view it has also cut itself off from whatever an earlier, since wiped, node had founded.

use std::collections::BTreeMap;
use std::mem;

use klamm_protocol::id;

use crate::format::peer::{Hello, Holding, Message};
use crate::names::random_id;
use crate::{Identity, Link, Stored};

/// How long a controller has to send a snapshot before the next is asked.
const TICKS_PER_ATTEMPT: u32 = 20;

pub struct Joining {
    hello: Hello,
    listed_voters: usize,
    peers: BTreeMap<Link, Peer>,
    /// Who was last asked for a snapshot, and the ticks that it has left.
    asked: Option<(Link, u32)>,
    outbox: Vec<(Link, Message)>,
    welcome: Option<Stored>,
}

struct Peer {
    hello: Hello,
    view: Option<Vec<Identity>>,
}

impl Joining {
    pub fn new(hello: Hello, listed_voters: usize) -> Self {
        Self {
            hello,
            listed_voters,
            peers: BTreeMap::new(),
            asked: None,
            outbox: Vec::new(),
            welcome: None,
        }
    }

    /// An address that leads to this node itself is reported too, with its own hello.
    pub fn handle_connected(&mut self, link: Link, hello: Hello) {
        self.peers.insert(link, Peer { hello, view: None });
        self.tell_view();
        self.ask();
    }

    pub fn handle_closed(&mut self, link: Link) {
        self.peers.remove(&link);
        if let Some((_, ticks)) = self.asked.as_mut().filter(|(asked, _)| *asked == link) {
            *ticks = 0;
        }
    }

    pub fn handle_message(&mut self, link: Link, message: Message) {
        let (Link::Dialed(_), Some(peer)) = (link, self.peers.get_mut(&link)) else {
            return;
        };
        match message {
            Message::View(view) => peer.view = view,
            Message::Welcome(snapshot) => {
                let origin = snapshot.origin;
                let stored = Stored::from_snapshot(self.hello.identity, snapshot);
                if peer.hello.holding == (Holding::Metadata { origin }) && stored.check().is_ok() {
                    self.welcome = Some(stored);
                }
            }
            _ => {}
        }
    }

    pub fn tick(&mut self) {
        if let Some((_, ticks)) = &mut self.asked {
            *ticks = ticks.saturating_sub(1);
        }
        self.tell_view();
        self.ask();
    }

    pub fn take_messages(&mut self) -> Vec<(Link, Message)> {
        mem::take(&mut self.outbox)
    }

    /// What this node starts from, once that is known. No message may leave after it.
    pub fn take_outcome(&mut self, random: &mut dyn FnMut() -> u64) -> Option<Stored> {
        if self.welcome.is_some() {
            return self.welcome.take();
        }
        let own = self.hello.identity;
        let voters = self.view().filter(|voters| voters[0] == own)?;
        let mut others = self.dialed().filter(|(_, it)| it.hello.identity != own);
        if !others.all(|(_, peer)| peer.view.as_ref() == Some(&voters)) {
            return None;
        }
        let named = (self.dialed()).find_map(|(_, peer)| peer.hello.cluster_id.clone());
        let cluster_id = named.unwrap_or_else(|| id::to_text(random_id(random)));
        Some(Stored::found(own, voters, &cluster_id, random()))
    }

    /// The positions of the listed voters that this node has no connection to.
    pub fn unreached(&self) -> impl Iterator<Item = usize> {
        (0..self.listed_voters)
            .filter(|position| !self.peers.contains_key(&Link::Dialed(*position)))
    }

    fn dialed(&self) -> impl Iterator<Item = (Link, &Peer)> {
        let all = self.peers.iter().map(|(link, peer)| (*link, peer));
        all.filter(|(link, _)| matches!(link, Link::Dialed(_)))
    }

    fn view(&self) -> Option<Vec<Identity>> {
        let empty = (self.dialed()).filter(|(_, peer)| peer.hello.holding == Holding::Nothing);
        let mut voters: Vec<Identity> = empty.map(|(_, peer)| peer.hello.identity).collect();
        voters.sort();
        voters.dedup_by_key(|voter| voter.node_id);
        (voters.len() == self.listed_voters && voters.contains(&self.hello.identity))
            .then_some(voters)
    }

    /// It goes over every connection, which also keeps them from timing out.
    fn tell_view(&mut self) {
        let view = self.view();
        let messages = (self.peers.keys()).map(|link| (*link, Message::View(view.clone())));
        self.outbox.extend(messages);
    }

    fn ask(&mut self) {
        if self.asked.is_some_and(|(_, ticks)| ticks > 0) {
            return;
        }
        let last = self.asked.map(|(link, _)| link);
        let holders =
            (self.dialed()).filter(|(_, it)| matches!(it.hello.holding, Holding::Metadata { .. }));
        let in_turn = |link: &Link| (Some(*link) <= last, *link);
        if let Some(link) = holders.map(|(link, _)| link).min_by_key(in_turn) {
            self.asked = Some((link, TICKS_PER_ATTEMPT));
            self.outbox.push((link, Message::Join));
        }
    }
}
