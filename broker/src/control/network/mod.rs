//! The connections between this node and the controllers, and on a controller those of every
//! other node. They run inside the task that polls the [`Network`], and close when it is dropped.

mod connection;
mod dialing;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use klamm_controller::format::peer::{Address, Hello, Message};
use klamm_controller::{Link, Probe};
use klamm_runtime::local::Signal;
use klamm_runtime::{Connection, Core, Instant, Listener};
use klamm_settings::{BrokerSettings, Voter};

use self::connection::{Outbox, Peer, Trouble};
pub use self::dialing::is_own;
use crate::dial;

/// With this many events untaken, no socket is read.
const MAX_EVENTS: usize = 256;
/// Beyond this many connections and probes, a new connection is closed at once.
const MAX_TASKS: usize = 4096;
const ACCEPT_AGAIN_AFTER: Duration = Duration::from_millis(100);
const WARNING_INTERVAL: Duration = Duration::from_secs(10);

pub enum Event {
    /// With this node's own hello, it says that a listed address is this node's.
    Connected(Link, Hello),
    Message(Link, Message),
    Closed(Link),
    /// Nothing listens at the listed address at this position.
    Refused(usize),
    /// With whether it was refused.
    Probed(Probe, bool),
}

pub struct Network {
    shared: Rc<Shared>,
    listener: Option<Rc<Listener>>,
    /// The one that accepts ends with a connection.
    tasks: FuturesUnordered<LocalBoxFuture<'static, Option<Connection>>>,
    /// Of the connections that the taken events leave open.
    outboxes: BTreeMap<Link, Rc<Outbox>>,
    accepted: u64,
}

struct Shared {
    core: Core,
    hello: Hello,
    /// By position: the controllers in the settings, and then those that were learned of.
    voters: RefCell<Vec<Voter>>,
    /// How many are in the settings.
    listed: usize,
    events: RefCell<VecDeque<(Event, Option<Rc<Outbox>>)>>,
    events_taken: Signal,
    quiet_until: Cell<Instant>,
    /// The id of the node that each listed address last led to.
    found: RefCell<BTreeMap<usize, i32>>,
    /// The listed addresses that are connected.
    open: RefCell<BTreeSet<usize>>,
    /// For both.
    found_changed: Signal,
}

impl Network {
    pub fn start(
        core: &Core,
        settings: &BrokerSettings,
        hello: Hello,
        listener: Option<Rc<Listener>>,
    ) -> Self {
        let shared = Rc::new(Shared {
            core: core.clone(),
            hello,
            voters: RefCell::new(settings.voters.clone()),
            listed: settings.voters.len(),
            events: RefCell::default(),
            events_taken: Signal::default(),
            quiet_until: Cell::default(),
            found: RefCell::default(),
            open: RefCell::default(),
            found_changed: Signal::default(),
        });
        let network = Self {
            shared: Rc::clone(&shared),
            listener,
            tasks: FuturesUnordered::new(),
            outboxes: BTreeMap::new(),
            accepted: 0,
        };
        for (position, voter) in settings.voters.iter().enumerate() {
            if is_own(settings, voter) {
                shared.tell_own(position);
            } else {
                let is_only = settings.voters.len() == 1;
                network.run(dialing::keep_dialed(Rc::clone(&shared), position, is_only));
            }
        }
        network.accept_next();
        network
    }

    /// What has happened, in order.
    pub fn poll_events(&mut self, context: &mut Context<'_>) -> Poll<Vec<Event>> {
        while let Poll::Ready(Some(ended)) = self.tasks.poll_next_unpin(context) {
            if let Some(connection) = ended {
                self.serve(connection);
                self.accept_next();
            }
        }
        let mut events = Vec::new();
        for (event, outbox) in self.shared.events.take() {
            match (&event, outbox) {
                (Event::Connected(link, _), Some(outbox)) => self.outboxes.insert(*link, outbox),
                (Event::Closed(link), _) => self.outboxes.remove(link),
                _ => None,
            };
            events.push(event);
        }
        if events.is_empty() {
            return Poll::Pending;
        }
        self.shared.events_taken.notify();
        Poll::Ready(events)
    }

    /// It leaves when the network is next polled. One for a closed connection is dropped.
    pub fn send(&self, link: Link, message: &Message) {
        if let Some(outbox) = self.outboxes.get(&link) {
            outbox.push(message.encode());
        }
    }

    /// Keeps a connection to each of these too, for as long as no listed address leads to it.
    pub fn learn(&self, addresses: Vec<Address>) {
        let mut voters = self.shared.voters.borrow_mut();
        for address in addresses {
            let learned = Voter {
                id: Some(address.node_id),
                host: address.host,
                port: address.port,
            };
            let (listed, others) = voters.split_at_mut(self.shared.listed);
            let is_same = |it: &Voter| match it.id {
                Some(_) => it.id == learned.id,
                None => it.host == learned.host && it.port == learned.port,
            };
            if let Some(known) = others.iter_mut().find(|it| is_same(it)) {
                *known = learned;
            } else if !listed.iter().any(is_same) {
                self.run(dialing::keep_dialed(
                    Rc::clone(&self.shared),
                    voters.len(),
                    false,
                ));
                voters.push(learned);
            }
        }
    }

    pub fn probe(&self, probe: Probe) {
        let shared = Rc::clone(&self.shared);
        self.run(async move {
            let connected = dial::connect(&shared.core, &probe.host, probe.port).await;
            let is_refused = connected.is_err_and(|error| dial::is_refusal(&error));
            shared.tell(Event::Probed(probe, is_refused));
        });
    }

    fn run(&self, task: impl Future<Output = ()> + 'static) {
        self.tasks.push(task.map(|()| None).boxed_local());
    }

    fn accept_next(&self) {
        let Some(listener) = self.listener.clone() else {
            return;
        };
        let shared = Rc::clone(&self.shared);
        self.tasks.push(Box::pin(async move {
            loop {
                match listener.accept().await {
                    Ok(connection) => return Some(connection),
                    Err(error) => shared.warn(format_args!("cannot accept a connection: {error}")),
                }
                shared.core.sleep(ACCEPT_AGAIN_AFTER).await;
            }
        }));
    }

    fn serve(&mut self, connection: Connection) {
        let (shared, address) = (Rc::clone(&self.shared), connection.peer);
        if self.tasks.len() >= MAX_TASKS {
            return shared.warn(format_args!("closed {address}: it has {MAX_TASKS} others"));
        }
        self.accepted += 1;
        let link = Link::Accepted(self.accepted);
        self.run(async move {
            let served = async {
                let peer = Peer::greet(&shared, shared.core.adopt(connection)?).await?;
                match peer.hello.identity == shared.hello.identity {
                    true => Ok(()),
                    false => Err(peer.converse(&shared, link).await),
                }
            };
            if let Err(Trouble::Unwelcome(reason)) = served.await {
                shared.warn(format_args!("turned {address} away: {reason}"));
            }
        });
    }
}

impl Shared {
    fn tell(&self, event: Event) {
        self.events.borrow_mut().push_back((event, None));
    }

    fn tell_own(&self, position: usize) {
        self.tell(Event::Connected(Link::Dialed(position), self.hello.clone()));
    }

    fn is_at_listed_address(&self, node: i32) -> bool {
        let found = self.found.borrow();
        (self.open.borrow().iter()).any(|position| found[position] == node)
    }

    async fn room_for_events(&self) {
        let has_room = || self.events.borrow().len() < MAX_EVENTS;
        self.events_taken.wait_until(has_room).await;
    }

    fn warn(&self, message: std::fmt::Arguments<'_>) {
        let now = self.core.now();
        if now >= self.quiet_until.get() {
            self.quiet_until.set(now + WARNING_INTERVAL);
            tracing::warn!("the controller listener {message}");
        }
    }
}
