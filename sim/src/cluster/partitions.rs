//! The ways in which the network is cut around a node.

use std::net::IpAddr;
use std::time::Duration;

use klamm_sim_machine::Cut;

use super::fleet::{Fleet, Remedy, tell};
use super::shape::CONTROLLER_PORT;
use crate::node::BROKER_PORT;

#[derive(Clone, Copy, Debug)]
enum Reach {
    /// Clients too.
    Everyone,
    AllNodes,
    OneNode,
    /// The victim keeps some nodes on its side.
    Split,
    Brokers,
    Controllers,
}

impl Fleet<'_> {
    pub fn partition(&mut self, victim: i32, spell: Duration) {
        let (reach, counted_as) = self.random.pick(&[
            (Reach::Everyone, "partitions from everyone"),
            (Reach::AllNodes, "partitions from all nodes"),
            (Reach::OneNode, "partitions from one node"),
            (Reach::Split, "partitions in two"),
            (Reach::Brokers, "partitions from the brokers"),
            (Reach::Controllers, "partitions from the controllers"),
        ]);
        let (outward, inward) =
            (self.random).pick(&[(true, true), (true, true), (true, false), (false, true)]);
        self.cluster.judge.count(counted_as);
        (self.cluster.judge).add("one-way partitions", (outward != inward).into());

        let (mut near, mut far) = (vec![victim], self.ids());
        far.retain(|id| *id != victim);
        match reach {
            Reach::OneNode => far = vec![self.random.pick(&far)],
            Reach::Split => {
                for _ in 0..self.random.between(1..=far.len() as u64 / 2) {
                    near.push(far.remove(self.random.index(far.len())));
                }
            }
            _ => {}
        }
        tell!(
            self,
            "cutting {near:?} from {far:?}: {reach:?}, out: {outward}, in: {inward}"
        );
        let (near, mut far) = (self.addresses(&near), self.addresses(&far));
        far.extend(matches!(reach, Reach::Everyone).then(|| self.clients.address()));
        let cut = |from, to| match reach {
            Reach::Brokers => Cut::Connections {
                from,
                to,
                port: BROKER_PORT,
            },
            Reach::Controllers => Cut::Connections {
                from,
                to,
                port: CONTROLLER_PORT,
            },
            _ => Cut::Packets { from, to },
        };
        for &near in &near {
            for &far in &far {
                let cuts = [
                    outward.then(|| cut(near, far)),
                    inward.then(|| cut(far, near)),
                ];
                for cut in cuts.into_iter().flatten() {
                    self.simulation.cut(cut);
                    self.after(spell, Remedy::Mend(cut));
                }
            }
        }
    }

    fn addresses(&self, ids: &[i32]) -> Vec<IpAddr> {
        let nodes = ids.iter().map(|id| self.cluster.node(*id));
        nodes.map(|node| node.address().ip()).collect()
    }
}
