//! Partitions, pauses and names behave as a real network's do.

use std::cell::RefCell;
use std::io::{ErrorKind, IoSlice};
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use bytes::BytesMut;
use klamm_runtime::{Socket, SocketOptions};
use klamm_sim_machine::{Crash, Cut, Machine, Resolution, Simulation};

const PORT: u16 = 9092;
const A_WHILE: Duration = Duration::from_secs(3);

/// One side of a connection, which notes all that it hears.
#[derive(Clone, Default)]
struct Side {
    socket: Rc<RefCell<Option<Socket>>>,
    heard: Rc<RefCell<String>>,
}

impl Side {
    async fn listen_to(self, socket: Socket) {
        self.socket.replace(Some(socket.clone()));
        loop {
            let mut buffer = BytesMut::new();
            let text = match socket.receive(&mut buffer, 100).await {
                Ok(0) => return self.heard.borrow_mut().push_str("<end>"),
                Err(_) => return self.heard.borrow_mut().push_str("<reset>"),
                Ok(_) => str::from_utf8(&buffer).unwrap(),
            };
            self.heard.borrow_mut().push_str(text);
        }
    }

    fn socket(&self) -> Socket {
        self.socket.borrow().clone().expect("it is connected")
    }

    fn say(&self, machine: &Machine, text: &'static str) {
        let socket = self.socket();
        let send = async move |_| socket.send(&mut [IoSlice::new(text.as_ref())], false).await;
        machine.run(send).unwrap().unwrap();
    }
}

struct Pair {
    simulation: Simulation,
    machines: [Machine; 2],
    sides: [Side; 2],
}

impl Pair {
    /// The first machine connects to the second as soon as the simulation runs.
    fn new(seed: u64) -> Self {
        let simulation = Simulation::new(seed);
        let machines = ["client", "server"].map(|name| simulation.machine(name));
        let sides = [Side::default(), Side::default()];
        let [client, server] = sides.clone();
        let address = SocketAddr::new(machines[1].address(), PORT);
        machines[1].start("server", async move |core| {
            let listener = core.listen(address, SocketOptions::default()).unwrap();
            let socket = core.adopt(listener.accept().await.unwrap());
            server.listen_to(socket.unwrap()).await;
        });
        machines[0].start("client", async move |core| {
            core.sleep(Duration::from_millis(100)).await;
            let socket = core.connect(address, SocketOptions::default()).await;
            client.listen_to(socket.unwrap()).await;
        });
        Self {
            simulation,
            machines,
            sides,
        }
    }

    fn exchange(&self, question: &'static str, answer: &'static str) {
        self.sides[0].say(&self.machines[0], question);
        self.sides[1].say(&self.machines[1], answer);
    }

    /// What the client and the server have heard after a while.
    fn heard(&self) -> [String; 2] {
        self.simulation.run_for(A_WHILE);
        self.sides.each_ref().map(|side| side.heard.take())
    }
}

fn with_connections(check: impl Fn(&Pair)) {
    for pair in (0..20).map(Pair::new) {
        assert_eq!(pair.heard(), ["", ""]);
        check(&pair);
    }
}

#[test]
fn a_one_way_cut_holds_bytes_and_the_end_until_it_is_mended() {
    with_connections(|pair| {
        let [from, to] = pair.machines.each_ref().map(Machine::address);
        pair.simulation.cut(Cut::Packets { from, to });
        pair.exchange("ping", "pong");
        assert_eq!(pair.heard(), ["pong", ""]);
        pair.sides[0].socket().shutdown();
        assert_eq!(pair.heard()[1], "");
        pair.simulation.mend(Cut::Packets { from, to });
        assert_eq!(pair.heard()[1], "ping<end>");
    });
}

#[test]
fn a_cut_of_connections_spares_other_ports_and_the_other_direction() {
    with_connections(|pair| {
        let [client, server] = pair.machines.each_ref().map(Machine::address);
        let cut = |from, to, port| pair.simulation.cut(Cut::Connections { from, to, port });
        cut(server, client, PORT);
        cut(client, server, PORT + 1);
        pair.exchange("ping", "pong");
        assert_eq!(pair.heard(), ["pong", "ping"]);
        cut(client, server, PORT);
        pair.exchange("ping", "pong");
        assert_eq!(pair.heard(), ["", ""]);
    });
}

#[test]
fn a_connect_waits_for_the_end_of_a_cut() {
    let pair = Pair::new(0);
    let cut = Cut::Cable(pair.machines[1].address());
    pair.simulation.cut(cut);
    pair.simulation.run_for(A_WHILE);
    assert!(pair.sides[0].socket.borrow().is_none());
    pair.simulation.mend(cut);
    pair.simulation.run_for(A_WHILE);
    pair.exchange("ping", "pong");
    assert_eq!(pair.heard(), ["pong", "ping"]);
}

#[test]
fn only_a_peer_that_sends_learns_of_a_crash_without_a_cable() {
    with_connections(|pair| {
        let cut = Cut::Cable(pair.machines[1].address());
        pair.simulation.cut(cut);
        pair.machines[1].crash(Crash::PowerLoss);
        pair.simulation.mend(cut);
        assert_eq!(pair.heard()[0], "");
        pair.sides[0].say(&pair.machines[0], "ping");
        assert_eq!(pair.heard()[0], "<reset>");
    });
}

#[test]
fn a_paused_process_hears_later() {
    with_connections(|pair| {
        pair.machines[1].set_paused(true);
        pair.sides[0].say(&pair.machines[0], "ping");
        assert_eq!(pair.heard()[1], "");
        pair.machines[1].set_paused(false);
        assert_eq!(pair.heard()[1], "ping");
    });
}

#[test]
fn a_name_follows_a_new_address_only_when_told() {
    let simulation = Simulation::new(0);
    let [asker, mover] = ["asker", "mover"].map(|name| simulation.machine(name));
    let look_up = || {
        let found = asker.run(async |core| core.resolve("mover", PORT).await);
        (found.unwrap().map(|all| all[0].ip())).map_err(|error| error.kind())
    };
    let old = mover.address();
    mover.change_address();
    assert_ne!(mover.address(), old);
    assert_eq!(look_up(), Ok(old));
    simulation.set_name("mover", Resolution::Silence);
    assert_eq!(look_up(), Err(ErrorKind::TimedOut));
    simulation.set_name("mover", Resolution::Address(mover.address()));
    assert_eq!(look_up(), Ok(mover.address()));
}
