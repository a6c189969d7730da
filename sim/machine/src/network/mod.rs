//! The network between machines: names, listeners, and the making and breaking of connections.

mod cuts;
mod link;
mod names;
mod socket;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::rc::{self, Rc};
use std::sync::{self, Arc, Mutex};
use std::time::Duration;

use klamm_runtime::backend::{ListenerBackend, Operation};
use klamm_runtime::local::Signal;
use klamm_runtime::{Connection, Instant, Listener};

pub use self::cuts::Cut;
use self::link::{Endpoint, Link, Notice};
pub use self::names::Resolution;
pub(crate) use self::socket::SimulatedSocket;
use crate::scheduler::Scheduler;
use crate::{Crash, Random, locked};

const FIRST_EPHEMERAL_PORT: u16 = 32_768;
/// A machine without power resets nothing, so its peers find out late.
const TYPICAL_SILENCE: Duration = Duration::from_millis(10);
const CONNECT_RETRANSMISSION: Duration = Duration::from_secs(1);

struct Backlog {
    address: SocketAddr,
    waiting: RefCell<VecDeque<Connection>>,
    arrived: Signal,
}

struct SimulatedListener(Rc<Backlog>);

impl ListenerBackend for SimulatedListener {
    fn local_address(&self) -> SocketAddr {
        self.0.address
    }

    fn accept(&self) -> Operation<'_, Connection> {
        let next = || self.0.waiting.borrow_mut().pop_front().map(Ok);
        Box::pin(self.0.arrived.wait_for(next))
    }
}

pub(crate) struct Network {
    scheduler: Rc<Scheduler>,
    random: Random,
    typical_delay: Duration,
    short_one_in: u64,
    names: RefCell<BTreeMap<String, Resolution>>,
    cuts: RefCell<Vec<Cut>>,
    /// By machine and port.
    listeners: RefCell<BTreeMap<(IpAddr, u16), rc::Weak<Backlog>>>,
    links: RefCell<Vec<sync::Weak<Mutex<Link>>>>,
    links_made: Cell<u64>,
    ports_given: Cell<u16>,
}

impl Network {
    pub fn new(scheduler: Rc<Scheduler>, random: Random) -> Self {
        let localhost = (
            "localhost".to_owned(),
            Resolution::Address(Ipv4Addr::LOCALHOST.into()),
        );
        Self {
            scheduler,
            typical_delay: Duration::from_micros(random.pick(&[5, 50, 300])),
            short_one_in: random.pick(&[3, 10, 1000]),
            random,
            names: RefCell::new([localhost].into()),
            cuts: RefCell::default(),
            listeners: RefCell::default(),
            links: RefCell::default(),
            links_made: Cell::default(),
            ports_given: Cell::default(),
        }
    }

    fn ephemeral_port(&self) -> u16 {
        let number = self
            .ports_given
            .replace(self.ports_given.get().wrapping_add(1));
        FIRST_EPHEMERAL_PORT | number
    }

    fn listener(&self, machine: IpAddr, port: u16) -> Option<Rc<Backlog>> {
        self.listeners.borrow().get(&(machine, port))?.upgrade()
    }

    pub fn listen(&self, machine: IpAddr, mut address: SocketAddr) -> io::Result<Listener> {
        let ip = address.ip();
        if ip != machine && !ip.is_loopback() && !ip.is_unspecified() {
            return Err(ErrorKind::AddrNotAvailable.into());
        }
        if address.port() == 0 {
            address.set_port(self.ephemeral_port());
        }
        if self.listener(machine, address.port()).is_some() {
            return Err(ErrorKind::AddrInUse.into());
        }
        let backlog = Rc::new(Backlog {
            address,
            waiting: RefCell::default(),
            arrived: Signal::default(),
        });
        let mut listeners = self.listeners.borrow_mut();
        listeners.insert((machine, address.port()), Rc::downgrade(&backlog));
        Ok(Listener::new(Box::new(SimulatedListener(backlog))))
    }

    pub fn connections(&self) -> (u64, usize) {
        let links = self.links.borrow();
        let open = links.iter().filter(|link| link.strong_count() > 0);
        (self.links_made.get(), open.count())
    }

    pub async fn connect(&self, from: IpAddr, to: SocketAddr) -> io::Result<Connection> {
        self.scheduler.sleep_until(self.arrival()).await;
        let (machine, source) = match to.ip() {
            ip if ip.is_loopback() => (from, ip),
            ip => (ip, from),
        };
        while (0..2).any(|side| self.is_cut([from, machine], to.port(), side)) {
            let again = self.scheduler.now() + CONNECT_RETRANSMISSION;
            self.scheduler.sleep_until(again).await;
        }
        let backlog = self.listener(machine, to.port()).filter(|backlog| {
            let bound = backlog.address.ip();
            bound == to.ip() || bound.is_unspecified()
        });
        let backlog = backlog.ok_or(ErrorKind::ConnectionRefused)?;
        let link = Arc::new(Mutex::new(Link {
            machines: [from, machine],
            port: to.port(),
            streams: Default::default(),
            capacity_bytes: self.random.pick(&[1500, 16 << 10, 256 << 10, 1 << 20]),
            reset: [false; 2],
            notices: [None; 2],
        }));
        self.links_made.update(|count| count + 1);
        self.links.borrow_mut().push(Arc::downgrade(&link));
        let end = |side, peer| Connection {
            peer,
            stream: Box::new(Endpoint {
                link: Arc::clone(&link),
                side,
            }),
        };
        let accepted = end(1, SocketAddr::new(source, self.ephemeral_port()));
        backlog.waiting.borrow_mut().push_back(accepted);
        backlog.arrived.notify();
        Ok(end(0, to))
    }

    /// When something sent now arrives.
    fn arrival(&self) -> Instant {
        self.scheduler.now() + self.random.latency(self.typical_delay)
    }

    /// How many bytes a call moves that could move `most`.
    fn shorten(&self, most: usize) -> usize {
        if most == 0 || !self.random.one_in(self.short_one_in) {
            return most;
        }
        self.random.magnitude(most as u64) as usize
    }

    fn open_links(&self) -> Vec<Arc<Mutex<Link>>> {
        let mut links = self.links.borrow_mut();
        links.retain(|link| link.strong_count() > 0);
        links.iter().filter_map(sync::Weak::upgrade).collect()
    }

    /// One side learns of the reset now. The other gets what was on its way until `later`.
    fn reset(&self, link: Arc<Mutex<Link>>, side: usize, later: Instant, notice: Notice) {
        locked(&link).reset(side);
        self.scheduler.call_at(later, move || {
            let mut link = locked(&link);
            link.notices[1 - side].get_or_insert(notice);
            link.deliver_resets();
        });
    }

    pub fn reset_one(&self) {
        let links = self.open_links();
        if !links.is_empty() {
            let later = self.scheduler.now() + self.random.latency(TYPICAL_SILENCE);
            let later = self.random.pick(&[self.arrival(), later]);
            self.reset(
                self.random.pick(&links),
                self.random.index(2),
                later,
                Notice::Sent,
            );
        }
    }

    pub fn crash(&self, machine: IpAddr, crash: Crash) {
        self.listeners.borrow_mut().retain(|at, _| at.0 != machine);
        let notice = match self.cuts.borrow().contains(&Cut::Cable(machine)) {
            true => Notice::WhenAsked,
            false => Notice::Sent,
        };
        for link in self.open_links() {
            let machines = locked(&link).machines;
            for side in (0..2).filter(|side| machines[*side] == machine) {
                let later = match crash {
                    Crash::Kill => self.arrival(),
                    _ => self.scheduler.now() + self.random.latency(TYPICAL_SILENCE),
                };
                self.reset(Arc::clone(&link), side, later, notice);
            }
        }
    }
}
