//! The cluster scenario. The seed picks a [`shape`], and a run of [`troubles`] that overlap while
//! the clients work. Then everything is healed: within a deadline the clients must finish and the
//! cluster be whole again. An audit reads all records back, and after a clean stop the
//! [`replicas`] are compared.

mod bookkeeping;
mod fleet;
mod health;
mod partitions;
mod replicas;
mod shape;
mod troubles;
mod wounds;

use std::rc::Rc;

use klamm_sim_machine::Simulation;

use self::fleet::Fleet;
use self::shape::Shape;
use crate::SyncClass;
use crate::node::{Clients, Cluster, Mix, Node};
use crate::verdict::{Checked, Judge};

pub fn run(simulation: &Simulation, judge: &Rc<Judge>, without_sync: Option<SyncClass>) -> Checked {
    let random = simulation.random("plan");
    let (shape, loses_power) = (Shape::draw(&random, judge), !random.one_in(5));
    let nodes = (1..).zip(&shape.roles).map(|(id, roles)| {
        let mut node = Node::new(simulation, judge, id, *roles, without_sync);
        node.faults.loses_power = loses_power;
        node
    });
    let mut mix = Mix::draw(&random, loses_power);
    mix.elects_uncleanly = random.one_in(6);
    let cluster = Cluster::new(judge, nodes.collect(), mix);
    let clients = Clients::start(simulation, &cluster);
    let mut fleet = Fleet::new(simulation, &cluster, &clients, shape);

    fleet.suffer()?;
    fleet.heal();
    fleet.expect_whole()?;
    clients.allow(2);
    fleet.expect("the clients' work after healing", |_| clients.are_done())?;
    fleet.expect_whole()?;
    let logs = clients.audit(simulation)?;
    fleet.expect_whole()?;
    fleet.stop()?;
    replicas::compare(&cluster, &logs, fleet.has_unread_damage)?;
    judge.merge(&cluster.witness.tally());
    Ok(())
}
