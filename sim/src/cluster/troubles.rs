//! The faults of a cluster, and when and whom they strike.

use std::time::Duration;

use klamm_controller::NO_LEADER;
use klamm_sim_machine::{Crash, Cut, Effect, Kind, Request, Resolution};

use super::fleet::{Fleet, Remedy, tell};
use crate::verdict::Checked;

/// Less than the age at which a broker forgets a producer or refuses a timestamp, however many
/// jumps add up.
const LONGEST_CLOCK_JUMP_MS: u64 = 120_000;
/// How long a trouble waits for a step of its own, which other troubles may hold up.
pub const STEP_LIMIT: Duration = Duration::from_secs(4);

#[derive(Clone, Copy, Debug)]
enum Trouble {
    Crash,
    AimedCrash,
    CrashOfAll,
    CleanRestart,
    RollingRestart,
    Pause,
    SlowDisk,
    HungDisk,
    FullDisk,
    DiskError,
    ClockJump,
    Resets,
    Partition,
    BadName,
    NewAddress,
    Wound,
}

const WEIGHTS: [(u64, Trouble); 16] = [
    (8, Trouble::Crash),
    (4, Trouble::AimedCrash),
    (4, Trouble::CrashOfAll),
    (3, Trouble::CleanRestart),
    (1, Trouble::RollingRestart),
    (4, Trouble::Pause),
    (2, Trouble::SlowDisk),
    (4, Trouble::HungDisk),
    (2, Trouble::FullDisk),
    (1, Trouble::DiskError),
    (1, Trouble::ClockJump),
    (3, Trouble::Resets),
    (14, Trouble::Partition),
    (2, Trouble::BadName),
    (1, Trouble::NewAddress),
    (6, Trouble::Wound),
];

impl Fleet<'_> {
    /// Starts the nodes, and has troubles begin one after another. Some are not over on return.
    pub fn suffer(&mut self) -> Checked {
        self.found()?;
        // Each seed leaves some kinds out, so that the others go deeper.
        let mut weights = WEIGHTS.to_vec();
        for _ in 0..self.random.between(0..=12) {
            weights.remove(self.random.index(weights.len()));
        }
        for _ in 0..self.random.between(2..=9) {
            self.clients.allow(self.random.pick(&[2, 4, 8]));
            let busy = Duration::from_micros(self.random.magnitude(30_000));
            self.pass(busy, |_| false)?;
            self.strike(self.random.weighted(&weights), self.victim())?;
            for _ in 0..self.random.pick(&[0, 1, 1, 2, 3]) {
                self.pass(self.spell() / 2, |_| false)?;
                self.clients.allow(2);
            }
        }
        Ok(())
    }

    fn found(&mut self) -> Checked {
        let is_rough = self.random.one_in(4);
        for id in self.ids() {
            let delay = match is_rough {
                true => self.spell() / 2,
                false => Duration::ZERO,
            };
            self.after(delay, Remedy::Start(id));
            if is_rough && self.random.one_in(3) {
                self.strike(Trouble::BadName, id)?;
            }
        }
        if !self.random.one_in(8) {
            self.pass(3 * STEP_LIMIT, |fleet| fleet.flaw().is_none())?;
            self.clients.allow(2);
            self.pass(STEP_LIMIT, |fleet| fleet.clients.are_done())?;
        }
        Ok(())
    }

    /// Any node, the active controller, or a leader or a follower of some partition.
    fn victim(&self) -> i32 {
        let witness = &self.cluster.witness;
        let mut choices = vec![self.random.pick(&self.ids())];
        choices.extend(witness.quorum().map(|status| status.leader_id));
        let image = witness.newest();
        let topics = image.iter().flat_map(|image| image.topics());
        let partitions = Vec::from_iter(topics.flat_map(|topic| &topic.partitions));
        if !partitions.is_empty() {
            let partition = self.random.pick(&partitions);
            choices.push(self.random.pick(&partition.replicas));
            choices.extend([partition.leader; 2].iter().filter(|id| **id != NO_LEADER));
        }
        self.random.pick(&choices)
    }

    fn strike(&mut self, trouble: Trouble, id: i32) -> Checked {
        self.has_all_copies |= self.flaw().is_none();
        let (cluster, spell) = (self.cluster, self.spell());
        let (faults, judge) = (&cluster.node(id).faults, &cluster.judge);
        let machine = &faults.machine;
        tell!(self, "TROUBLE: {trouble:?} for node{id}, lasting {spell:?}");
        match trouble {
            Trouble::Crash => self.crash(id, faults.any_crash(), spell),
            Trouble::AimedCrash => faults.arm_crash(40),
            Trouble::CrashOfAll => {
                let crash = faults.any_crash();
                judge.add("power losses on all nodes", (crash != Crash::Kill).into());
                for id in self.ids() {
                    self.crash(id, crash, self.random.pick(&[spell / 8, self.spell()]));
                }
            }
            Trouble::CleanRestart => self.ask_to_stop(id),
            Trouble::RollingRestart => self.roll()?,
            Trouble::Pause => {
                judge.count("pauses");
                machine.set_paused(true);
                self.after(spell, Remedy::Resume(id));
            }
            Trouble::SlowDisk => self.after(spell, Remedy::SpeedUp(id, faults.slow_disk())),
            Trouble::HungDisk => {
                judge.count("hung disks");
                let spares_metadata = self.random.one_in(2);
                let rule = machine.disk().rule(Effect::Hold, move |next: &Request| {
                    (next.kind.is_write() || next.kind == Kind::Sync)
                        && !(spares_metadata && next.has_extension("wal"))
                });
                self.after(spell, Remedy::SpeedUp(id, rule));
            }
            Trouble::FullDisk => {
                faults.fill_disk();
                self.after(spell, Remedy::FreeDisk(id));
            }
            Trouble::DiskError => faults.arm_error(40),
            Trouble::ClockJump => {
                judge.count("clock jumps");
                let by_ms = self.random.magnitude(LONGEST_CLOCK_JUMP_MS) as i64;
                machine.jump_wall_clock(self.random.pick(&[by_ms, -by_ms]));
            }
            Trouble::Resets => {
                for _ in 0..self.random.magnitude(20) {
                    judge.count("connections reset");
                    self.simulation.reset_a_connection();
                    self.pass(Duration::from_micros(self.random.magnitude(5_000)), |_| {
                        false
                    })?;
                }
            }
            Trouble::Partition => self.partition(id, spell),
            Trouble::BadName => {
                judge.count("bad names");
                let other = cluster.node(self.random.pick(&self.ids())).address().ip();
                let wrong = [
                    Resolution::NotFound,
                    Resolution::Silence,
                    Resolution::Address(other),
                ];
                let wrong = self.random.pick(&wrong);
                tell!(self, "node{id}'s name gives {wrong:?}");
                self.simulation.set_name(machine.name(), wrong);
                self.after(spell, Remedy::RestoreName(id));
            }
            Trouble::NewAddress => {
                judge.count("new addresses");
                if self.random.one_in(2) {
                    // Nothing answers at the old one ever again.
                    self.simulation.cut(Cut::Cable(machine.address()));
                }
                self.crash(id, faults.any_crash(), spell / 4);
                machine.change_address();
                self.after(self.spell(), Remedy::RestoreName(id));
            }
            Trouble::Wound => self.wound(id, spell)?,
        }
        Ok(())
    }

    fn roll(&mut self) -> Checked {
        for id in self.ids() {
            self.clients.allow(4);
            self.ask_to_stop(id);
            if !self.pass(2 * STEP_LIMIT, |fleet| fleet.flaw().is_none())? {
                return Ok(());
            }
        }
        self.cluster.judge.count("rolling restarts");
        Ok(())
    }
}
