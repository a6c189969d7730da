//! Nodes as state machines, with disks and connections that a seed makes misbehave.

use std::collections::BTreeMap;
use std::mem;
use std::ops::Range;
use std::sync::Arc;

use klamm_settings::BrokerSettings;
use uuid::Uuid;

use crate::format::peer::{Hello, Holding, Message};
use crate::*;

const STEP_MS: u64 = 10;
const TICK_MS: u64 = 100;

pub struct World {
    pub random: fastrand::Rng,
    pub now_ms: u64,
    pub nodes: Vec<Node>,
    pub voters: usize,
    /// The chance that a message is lost, and that it is repeated.
    pub loss: f64,
    pub delay_ms: Range<u64>,
    pub write_ms: Range<u64>,
    /// The chance of a snapshot at a write.
    pub trimming: f64,
    /// Nothing gets from the first node to the second.
    pub cuts: Vec<(usize, usize)>,
    pub history: History,
    /// By the nodes that dialed and accepted.
    connections: BTreeMap<(usize, usize), u64>,
    /// By arrival time and serial number.
    packets: BTreeMap<(u64, u64), Packet>,
    serial: u64,
}

pub struct Node {
    settings: Arc<BrokerSettings>,
    pub disk: Option<Stored>,
    /// What `meta.properties` says.
    pub cluster_id: Option<String>,
    pub process: Option<Process>,
    /// What it claims in place of this release's.
    pub features: Option<Vec<FeatureRange>>,
    /// It has no process, and its machine refuses nothing either.
    is_silent: bool,
    phase_ms: u64,
}

pub enum Process {
    Joining(Box<Joining>, Hello),
    Member(Box<Member<()>>, Option<(u64, Stored)>),
}

#[derive(Clone)]
struct Packet {
    connection: u64,
    ends: (usize, usize),
    is_from_dialer: bool,
    message: Message,
}

/// What all nodes have ever shown.
#[derive(Default)]
pub struct History {
    pub leaders: BTreeMap<u64, usize>,
    images: BTreeMap<u64, (String, u32)>,
    /// The confirmed blocks of producer ids, by their start.
    pub blocks: BTreeMap<i64, u64>,
    pub faults: Vec<String>,
}

impl World {
    pub fn new(seed: u64, voters: usize, brokers: usize) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let listed = Vec::from_iter((0..voters).map(|id| format!("{id}@node-{id}:9093")));
        let nodes = (0..voters + brokers).map(|id| {
            let (role, listener) = match id < voters {
                true => ("controller", "CONTROLLER://:9093"),
                false => ("broker", "PLAINTEXT://:9092"),
            };
            let settings = BrokerSettings::from_pairs([
                ("node.id", id.to_string().as_str()),
                ("process.roles", role),
                ("listeners", listener),
                ("controller.quorum.voters", &listed.join(",")),
            ]);
            Node {
                settings: Arc::new(settings.unwrap()),
                disk: None,
                cluster_id: None,
                process: None,
                features: None,
                is_silent: false,
                phase_ms: random.u64(..TICK_MS / STEP_MS) * STEP_MS,
            }
        });
        Self {
            nodes: nodes.collect(),
            random,
            now_ms: 0,
            voters,
            loss: 0.0,
            delay_ms: 0..1,
            write_ms: 0..1,
            trimming: 0.0,
            cuts: Vec::new(),
            history: History::default(),
            connections: BTreeMap::new(),
            packets: BTreeMap::new(),
            serial: 0,
        }
    }

    pub fn member(&mut self, node: usize) -> Option<&mut Member<()>> {
        match &mut self.nodes[node].process {
            Some(Process::Member(member, _)) => Some(member),
            _ => None,
        }
    }

    /// The active controller of the latest term.
    pub fn leader(&mut self) -> Option<usize> {
        let voters = 0..self.voters;
        let term = |node| Some((self.member(node)?.controller.active_term()?, node));
        let latest = voters.filter_map(term).max();
        latest.map(|(_, node)| node)
    }

    pub fn start(&mut self, id: usize) {
        let directory_id = Uuid::from_u128(self.random.u128(..));
        let node = &mut self.nodes[id];
        if node.process.is_some() {
            return;
        }
        let node_id = id as i32;
        let new = || {
            Stored::empty(Identity {
                node_id,
                directory_id,
            })
        };
        let stored = node.disk.get_or_insert_with(new).clone();
        node.is_silent = false;
        node.process = Some(if stored.is_empty() {
            let cluster_id = node.cluster_id.clone();
            let holding = (cluster_id.as_ref()).map_or(Holding::Nothing, |_| Holding::Remains);
            let hello = Hello::new(&node.settings, stored.identity(), cluster_id, holding);
            let mut joining = Joining::new(hello.clone(), self.voters);
            if id < self.voters {
                joining.handle_connected(Link::Dialed(id), hello.clone());
            }
            Process::Joining(Box::new(joining), hello)
        } else {
            let member = Member::start(stored, Arc::clone(&node.settings)).unwrap();
            node.cluster_id = member.hello().cluster_id;
            Process::Member(Box::new(member), None)
        });
        // The other ends of a silent node's connections find out now.
        self.disconnect(id);
    }

    /// The write in flight reaches the disk, or does not.
    pub fn crash(&mut self, id: usize, is_silent: bool) {
        let node = &mut self.nodes[id];
        if let Some(Process::Member(_, Some((_, written)))) = node.process.take()
            && self.random.bool()
        {
            node.disk = Some(written);
        }
        node.is_silent = is_silent;
        if !is_silent {
            self.disconnect(id);
        }
    }

    pub fn disconnect(&mut self, id: usize) {
        for ((dialer, acceptor), number) in self.connections.clone() {
            if dialer == id || acceptor == id {
                self.connections.remove(&(dialer, acceptor));
                let ends = [
                    (dialer, Link::Dialed(acceptor)),
                    (acceptor, Link::Accepted(number)),
                ];
                for (node, link) in ends {
                    match &mut self.nodes[node].process {
                        Some(Process::Joining(joining, _)) => joining.handle_closed(link),
                        Some(Process::Member(member, _)) => member.handle_closed(link),
                        None => {}
                    }
                }
            }
        }
    }

    /// Has every node that believes itself active take a block of producer ids.
    pub fn propose(&mut self) {
        for node in 0..self.voters {
            if let Some(Member { controller, .. }) = self.member(node)
                && let Ok(proposal) = controller.decide(Command::AllocateProducerIds, &mut || 0)
            {
                controller.propose(proposal, ());
            }
        }
    }

    /// How long it took for `condition` to hold, if that was within `limit_ms`.
    pub fn run_until(
        &mut self,
        limit_ms: u64,
        condition: impl Fn(&mut Self) -> bool,
    ) -> Option<u64> {
        let start_ms = self.now_ms;
        while !condition(self) {
            if self.now_ms - start_ms >= limit_ms {
                return None;
            }
            self.step();
        }
        Some(self.now_ms - start_ms)
    }

    pub fn step(&mut self) {
        self.now_ms += STEP_MS;
        for dialer in 0..self.nodes.len() {
            for acceptor in (0..self.voters).filter(|acceptor| *acceptor != dialer) {
                self.dial(dialer, acceptor);
            }
        }
        let later = self.packets.split_off(&(self.now_ms + 1, 0));
        for packet in mem::replace(&mut self.packets, later).into_values() {
            self.deliver(packet);
        }
        for id in 0..self.nodes.len() {
            let node = &mut self.nodes[id];
            match &mut node.process {
                _ if self.now_ms % TICK_MS != node.phase_ms => {}
                Some(Process::Joining(joining, _)) => joining.tick(),
                Some(Process::Member(member, _)) => member.tick(&mut || self.random.u64(..)),
                None => {}
            }
            self.advance(id);
        }
    }

    fn hello(&self, node: usize) -> Option<Hello> {
        let mut hello = match self.nodes[node].process.as_ref()? {
            Process::Joining(_, hello) => hello.clone(),
            Process::Member(member, _) => member.hello(),
        };
        hello.features = self.nodes[node].features.clone().unwrap_or(hello.features);
        Some(hello)
    }

    fn dial(&mut self, dialer: usize, acceptor: usize) {
        let is_cut = |cut: &(usize, usize)| [(dialer, acceptor), (acceptor, dialer)].contains(cut);
        if self.connections.contains_key(&(dialer, acceptor))
            || self.cuts.iter().any(is_cut)
            || self.nodes[acceptor].is_silent
            || self.random.f64() < 4.0 * self.loss
        {
            return;
        }
        match (self.hello(dialer), self.hello(acceptor)) {
            (Some(own), Some(other)) if own.objection(&other).is_none() => {
                self.serial += 1;
                self.connections.insert((dialer, acceptor), self.serial);
                let (dialed, accepted) = (Link::Dialed(acceptor), Link::Accepted(self.serial));
                for (node, link, hello) in [(dialer, dialed, other), (acceptor, accepted, own)] {
                    match self.nodes[node].process.as_mut().unwrap() {
                        Process::Joining(joining, _) => joining.handle_connected(link, hello),
                        Process::Member(member, _) => member.handle_connected(link, hello),
                    }
                }
            }
            (_, None) => {
                (self.member(dialer).into_iter()).for_each(|it| it.handle_refused(acceptor))
            }
            _ => {}
        }
    }

    fn deliver(&mut self, packet: Packet) {
        let (dialer, acceptor) = packet.ends;
        let (from, to, link) = match packet.is_from_dialer {
            true => (dialer, acceptor, Link::Accepted(packet.connection)),
            false => (acceptor, dialer, Link::Dialed(acceptor)),
        };
        let is_open = self.connections.get(&packet.ends) == Some(&packet.connection);
        match &mut self.nodes[to].process {
            _ if !is_open || self.cuts.contains(&(from, to)) => {}
            Some(Process::Joining(joining, _)) => joining.handle_message(link, packet.message),
            Some(Process::Member(it, _)) => it.handle_message(link, packet.message, self.now_ms),
            None => {}
        }
    }

    fn advance(&mut self, id: usize) {
        let node = &mut self.nodes[id];
        let messages = match &mut node.process {
            None => return,
            Some(Process::Joining(joining, _)) => {
                if let Some(stored) = joining.take_outcome(&mut || self.random.u64(..)) {
                    (node.disk, node.process) = (Some(stored), None);
                    return self.start(id);
                }
                joining.take_messages()
            }
            Some(Process::Member(member, writing)) => {
                if let Some((_, written)) = writing.take_if(|(due_ms, _)| *due_ms <= self.now_ms) {
                    node.disk = Some(written);
                    member.controller.written();
                }
                self.history.note(id, member);
                let messages = member.take_messages(self.now_ms);
                if writing.is_none()
                    && member.controller.failure().is_none()
                    && let Some(append) = member.controller.take_write()
                {
                    let mut written = node.disk.clone().unwrap();
                    written.apply(append).unwrap();
                    if self.random.f64() < self.trimming {
                        written = member.controller.snapshot();
                    }
                    *writing = Some((
                        self.now_ms + self.random.u64(self.write_ms.clone()),
                        written,
                    ));
                }
                messages
            }
        };
        for (link, message) in messages {
            self.send(id, link, message);
        }
    }

    fn send(&mut self, from: usize, link: Link, message: Message) {
        let found = self.connections.iter().find(|(ends, number)| match link {
            Link::Dialed(acceptor) => **ends == (from, acceptor),
            Link::Accepted(own) => **number == own,
        });
        let Some((&ends, &connection)) = found else {
            return;
        };
        let packet = Packet {
            connection,
            ends,
            is_from_dialer: ends.0 == from,
            message,
        };
        let (is_kept, is_repeated) = (
            self.random.f64() >= self.loss,
            self.random.f64() < self.loss,
        );
        for _ in 0..u8::from(is_kept) + u8::from(is_repeated) {
            self.serial += 1;
            let arrival_ms = self.now_ms + self.random.u64(self.delay_ms.clone());
            (self.packets).insert((arrival_ms, self.serial), packet.clone());
        }
    }
}

impl History {
    fn note(&mut self, node: usize, member: &mut Member<()>) {
        let commit = member.controller.take_commit();
        if let Some(term) = member.controller.active_term()
            && *self.leaders.entry(term).or_insert(node) != node
        {
            self.faults.push(format!("two leaders in term {term}"));
        }
        (self.faults).extend(member.controller.failure().map(Corrupt::to_string));
        let Some(Commit { image, replies, .. }) = commit else {
            return;
        };
        let (offset, seen) = (
            image.offset(),
            (image.cluster_id().to_owned(), image.checksum()),
        );
        if *self.images.entry(offset).or_insert(seen.clone()) != seen {
            self.faults.push(format!("two images at offset {offset}"));
        }
        for ((), reply) in replies {
            if let Ok(Reply::ProducerIds(block)) = reply
                && self.blocks.insert(block.start, offset).is_some()
            {
                self.faults.push(format!("{block:?} was given out twice"));
            }
        }
    }
}
