//! The scenario of one node. Each round starts it, gives the clients some work, disturbs it, and
//! ends its process. The last round has no faults; an audit then reads everything back.

use std::rc::Rc;
use std::time::Duration;

use klamm_sim_machine::{Random, Simulation};

use super::{Clients, Cluster, Mix, Node, Process, Roles};
use crate::SyncClass;
use crate::verdict::{Checked, Judge};

pub fn run(simulation: &Simulation, judge: &Rc<Judge>, without_sync: Option<SyncClass>) -> Checked {
    let random = simulation.random("plan");
    let node = Node::new(simulation, judge, 1, Roles::COMBINED, without_sync);
    let mix = Mix::draw(&random, node.faults.loses_power);
    let cluster = Cluster::new(judge, vec![node], mix);
    cluster.healed_at.set(Some(simulation.now()));
    let clients = Clients::start(simulation, &cluster);
    let node = &cluster.nodes[0];
    for _ in 0..random.between(2..=5) {
        node.faults.disturb_start();
        if let Some(process) = node.start(simulation, &cluster.mix)? {
            disturb(simulation, &clients, process, &random)?;
        }
        cluster.remember_disk_trouble();
        node.faults.end_life();
    }

    let process = node.start(simulation, &cluster.mix)?;
    let process = process.expect("only a fault excuses a failed start");
    clients.allow(2);
    judge.expect(simulation, "the clients' work after healing", || {
        clients.are_done()
    })?;
    clients.audit(simulation)?;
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
