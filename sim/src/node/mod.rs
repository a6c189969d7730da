//! The node scenario: whole nodes, and clients that reach them only through sockets.
//!
//! Clients outlive the nodes' processes, find leaders by asking, and write what they are told into
//! the [`history`]. Each round starts a node, gives the clients some work, disturbs it, and ends its
//! process. The last round has no faults; an audit then reads everything back for the [`checks`].

mod checks;
mod choices;
mod clients;
mod history;
mod process;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use klamm_sim_machine::{Random, Simulation};

use self::choices::Mix;
use self::clients::Clients;
use self::history::History;
use self::process::{Node, Process};
use crate::SyncClass;
use crate::verdict::{Checked, Judge};

/// What nodes and clients share in a run.
struct Cluster {
    judge: Rc<Judge>,
    nodes: Vec<Node>,
    mix: Mix,
    history: RefCell<History>,
    /// Whether an earlier process met a full or failing disk.
    had_disk_trouble: Cell<bool>,
}

impl Cluster {
    fn excuses_storage_errors(&self) -> bool {
        self.had_disk_trouble.get() || self.nodes.iter().any(|it| it.faults.disk_had_trouble())
    }
}

pub fn run(simulation: &Simulation, judge: &Rc<Judge>, without_sync: Option<SyncClass>) -> Checked {
    let random = simulation.random("plan");
    let nodes = vec![Node::new(simulation, judge, 1, without_sync)];
    let cluster = Rc::new(Cluster {
        judge: Rc::clone(judge),
        mix: Mix::draw(&random, nodes.iter().any(|node| node.faults.loses_power)),
        nodes,
        history: RefCell::default(),
        had_disk_trouble: Cell::default(),
    });
    let clients = Clients::start(simulation, &cluster);
    let node = &cluster.nodes[0];
    for _ in 0..random.between(2..=5) {
        node.faults.disturb_start();
        if let Some(process) = node.start(simulation, &cluster.mix)? {
            disturb(simulation, &clients, process, &random)?;
        }
        (cluster.had_disk_trouble).set(cluster.excuses_storage_errors());
        node.faults.end_life();
    }

    let process = node.start(simulation, &cluster.mix)?;
    let process = process.expect("only a fault excuses a failed start");
    clients.allow(2);
    judge.expect(simulation, "the clients' work after healing", || {
        clients.are_done()
    })?;
    let logs = clients.audit(simulation)?;
    checks::records(&cluster.history.borrow(), &logs)?;
    process.stop_when_idle(simulation)
}

fn disturb(
    simulation: &Simulation,
    clients: &Clients,
    process: Process,
    random: &Random,
) -> Checked {
    let Node { faults, judge, .. } = process.node;
    let (steps, stops_cleanly) = (random.pick(&[0, 3, 8, 16]), random.one_in(4));
    clients.allow(steps);
    if !stops_cleanly || random.one_in(4) {
        faults.arm_crash(steps * 12 + 8);
    }
    let over = || clients.are_done() || process.has_ended();
    for _ in 0..random.pick(&[0, 0, 1, 3]) {
        let calm = Duration::from_micros(random.magnitude(10_000));
        if !judge.watch(simulation, calm, over)? {
            simulation.reset_a_connection();
            judge.count("connections reset");
        }
    }
    faults.disturb(simulation, over)?;
    if !random.one_in(3) {
        faults.free_disk();
        // A failed disk stays out of use until the next start.
        let over = || over() || faults.disk_has_failed();
        judge.expect(simulation, "the clients' work on a healed disk", over)?;
    }
    if stops_cleanly || process.has_ended() {
        faults.free_disk();
        process.stop(simulation)?;
    }
    Ok(())
}
