//! The cluster's processes, and the passing of time: each fault ends when its spell is over, and a
//! process that has ended is started again, as a supervisor would.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use klamm_runtime::Instant;
use klamm_sim_machine::{Crash, Cut, Random, Resolution, Rule, Simulation};

use super::shape::Shape;
use crate::node::{Clients, Cluster, Process};
use crate::verdict::{Checked, DEADLINE, Finding, require};

/// How often the supervisor looks.
const TICK: Duration = Duration::from_millis(10);

/// Writes a line of the log with the time, as the nodes' own lines have it.
macro_rules! tell {
    ($fleet:expr, $($text:tt)+) => {
        tracing::info!("SIM at={:?}: {}", $fleet.simulation.elapsed(), format_args!($($text)+))
    };
}
pub(super) use tell;

/// What ends a fault. Numbers are node ids.
pub enum Remedy {
    Mend(Cut),
    Resume(i32),
    SpeedUp(i32, Rule),
    FreeDisk(i32),
    RestoreName(i32),
    Start(i32),
}

pub struct Fleet<'a> {
    pub simulation: &'a Simulation,
    pub cluster: &'a Cluster,
    pub clients: &'a Clients,
    pub shape: Shape,
    pub random: Random,
    pub processes: BTreeMap<i32, Process<'a>>,
    /// The nodes that are down after a clean stop.
    pub stopped_cleanly: BTreeSet<i32>,
    /// The node with a bad byte that nobody may have read yet.
    pub has_unread_damage: Option<i32>,
    /// Whether the cluster has been whole, and has lost no data from any disk since.
    pub has_all_copies: bool,
    remedies: Vec<(Instant, Remedy)>,
}

impl<'a> Fleet<'a> {
    pub fn new(
        simulation: &'a Simulation,
        cluster: &'a Cluster,
        clients: &'a Clients,
        shape: Shape,
    ) -> Self {
        Self {
            simulation,
            cluster,
            clients,
            shape,
            random: simulation.random("fleet"),
            processes: BTreeMap::new(),
            stopped_cleanly: BTreeSet::new(),
            has_unread_damage: None,
            has_all_copies: false,
            remedies: Vec::new(),
        }
    }

    pub fn ids(&self) -> Vec<i32> {
        self.cluster.nodes.iter().map(|node| node.id).collect()
    }

    /// As likely to end before anybody notices as to outlast every timeout.
    pub fn spell(&self) -> Duration {
        let (short, long) = (
            self.random.magnitude(2_000),
            self.random.between(500..=5_000),
        );
        Duration::from_millis(self.random.pick(&[short, long]))
    }

    pub fn after(&mut self, spell: Duration, remedy: Remedy) {
        self.remedies.push((self.simulation.now() + spell, remedy));
    }

    fn is_healed(&self) -> bool {
        self.cluster.healed_at.get().is_some()
    }

    fn apply(&mut self, remedy: Remedy) {
        let cluster = self.cluster;
        let machine = |id| &cluster.node(id).faults.machine;
        match remedy {
            Remedy::Mend(cut) => {
                tell!(self, "mending {cut:?}");
                self.simulation.mend(cut);
            }
            Remedy::Resume(id) => {
                tell!(self, "node{id} resumes");
                machine(id).set_paused(false);
            }
            Remedy::SpeedUp(id, rule) => {
                tell!(self, "node{id}'s disk goes on");
                rule.lift();
            }
            Remedy::FreeDisk(id) => {
                tell!(self, "node{id}'s disk has room");
                cluster.node(id).faults.free_disk();
            }
            Remedy::RestoreName(id) => {
                tell!(self, "node{id}'s name resolves");
                let address = Resolution::Address(machine(id).address());
                self.simulation.set_name(machine(id).name(), address);
            }
            Remedy::Start(id) => {
                tell!(self, "node{id} starts at {}", machine(id).address());
                let node = cluster.node(id);
                if !self.is_healed() && self.random.one_in(2) {
                    node.faults.disturb_start();
                }
                let monitor = Some(cluster.witness.monitor(id));
                let process = node.launch(&cluster.mix, self.shape.settings(node), monitor);
                self.processes.insert(id, process);
                self.stopped_cleanly.remove(&id);
            }
        }
    }

    /// Ends the node's process, if it has one, and starts another after `downtime`. The power may
    /// go even so.
    pub fn crash(&mut self, id: i32, crash: Crash, downtime: Duration) {
        let faults = &self.cluster.node(id).faults;
        if crash != Crash::Kill && !self.is_healed() {
            let cable = Cut::Cable(faults.machine.address());
            self.simulation.cut(cable);
            self.after(downtime, Remedy::Mend(cable));
        }
        self.cluster.remember_disk_trouble();
        faults.end_life_by(crash);
        if self.processes.remove(&id).is_some() {
            self.after(downtime, Remedy::Start(id));
        }
    }

    pub fn ask_to_stop(&mut self, id: i32) {
        tell!(self, "node{id} is asked to stop");
        if let Some(process) = self.processes.get_mut(&id) {
            process.ask_to_stop();
        }
    }

    /// A process that is found ended is not started again in the same call.
    fn attend(&mut self) -> Checked {
        self.cluster.witness.verdict()?;
        let now = self.simulation.now();
        let due: Vec<_> = self.remedies.extract_if(.., |it| it.0 <= now).collect();
        for (_, remedy) in due {
            self.apply(remedy);
        }
        let mut ended = Vec::new();
        for (id, process) in &self.processes {
            if process.is_ready() {
                process.node.faults.note_started();
            }
            if process.has_ended() {
                // One that is stopped while it starts may leave its recovery to the next.
                ended.push((*id, process.assess()? && process.is_ready()));
            }
        }
        for (id, is_clean) in ended {
            tell!(self, "node{id} has ended, cleanly: {is_clean}");
            self.stopped_cleanly.extend(is_clean.then_some(id));
            let downtime = match self.is_healed() {
                true => Duration::ZERO,
                false => self.random.pick(&[Duration::ZERO, self.spell()]),
            };
            self.crash(id, self.cluster.node(id).faults.any_crash(), downtime);
        }
        Ok(())
    }

    /// Runs until `done`, which gives true, or until `limit` has passed.
    pub fn pass(&mut self, limit: Duration, done: impl Fn(&Self) -> bool) -> Checked<bool> {
        let end = self.simulation.now() + limit;
        loop {
            self.attend()?;
            let (is_done, now) = (done(self), self.simulation.now());
            if is_done || now >= end {
                return Ok(is_done);
            }
            (self.cluster.judge).watch(self.simulation, TICK.min(end - now), || false)?;
        }
    }

    pub fn expect(&mut self, what: &str, done: impl Fn(&Self) -> bool) -> Checked {
        let is_done = self.pass(DEADLINE, done)?;
        require!(is_done, NoProgress, "{what} took more than {DEADLINE:?}");
        Ok(())
    }

    pub fn expect_whole(&mut self) -> Checked {
        self.pass(DEADLINE, |fleet| fleet.flaw().is_none())?;
        self.flaw().map_or(Ok(()), |flaw| {
            Err(Finding::NoProgress.because(format_args!("{DEADLINE:?} after healing, {flaw}")))
        })
    }

    /// Ends every fault, and starts every node that is down.
    pub fn heal(&mut self) {
        tell!(self, "HEALING");
        self.cluster.healed_at.set(Some(self.simulation.now()));
        for node in &self.cluster.nodes {
            node.faults.disarm();
            node.faults.free_disk();
            // A failed disk stays out of use until the next start.
            if node.faults.disk_has_failed() {
                self.crash(node.id, Crash::Kill, Duration::ZERO);
            }
        }
        for (_, remedy) in std::mem::take(&mut self.remedies) {
            self.apply(remedy);
        }
    }

    /// Stops all nodes cleanly, at once or in turn. The last ones have no quorum to help them.
    pub fn stop(&mut self) -> Checked {
        tell!(self, "STOPPING");
        let mut processes = Vec::from_iter(std::mem::take(&mut self.processes).into_values());
        if !self.random.one_in(3) {
            processes.iter_mut().for_each(Process::ask_to_stop);
        }
        while !processes.is_empty() {
            let process = processes.remove(self.random.index(processes.len()));
            process.stop_and_check_files(self.simulation)?;
        }
        self.cluster.witness.verdict()
    }
}
