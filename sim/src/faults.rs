//! The faults that befall one machine, and which errors they excuse.

use std::cell::{Cell, RefCell};
use std::io::ErrorKind;
use std::rc::Rc;
use std::time::Duration;

use klamm_sim_machine::{Crash, Effect, Kind, Machine, Random, Request, Rule, Simulation};

use crate::operations::{self, SyncClass};
use crate::verdict::{Checked, Judge};

/// The operations around which the order of steps matters most.
const TURNING_POINTS: [Kind; 10] = [
    Kind::Write,
    Kind::SynchronousWrite,
    Kind::Create,
    Kind::Allocate,
    Kind::SetLength,
    Kind::Sync,
    Kind::SyncDirectory,
    Kind::Rename,
    Kind::RemoveFile,
    Kind::CreateDirectory,
];

#[derive(Clone, Copy, Debug)]
enum Trouble {
    None,
    SlowDisk,
    FullDisk,
    DiskError,
    ClockJump,
}

/// A life lasts from one [`Self::end_life`] to the next, and so do the faults and their excuses.
pub struct Faults {
    pub machine: Machine,
    judge: Rc<Judge>,
    random: Random,
    /// A seed without power losses can check the promises of logs that do not sync.
    pub loses_power: bool,
    /// [`Machine::crashes`] when this life began.
    born: Cell<u64>,
    /// The disk's count when this life began.
    torn_writes: Cell<u64>,
    starting: Rc<Cell<bool>>,
    was_full: Cell<bool>,
    errors: RefCell<Vec<Rule>>,
    crashes: RefCell<Vec<Rule>>,
}

impl Faults {
    pub fn new(
        machine: Machine,
        judge: &Rc<Judge>,
        random: Random,
        without_sync: Option<SyncClass>,
    ) -> Self {
        let starting = Rc::new(Cell::new(true));
        if let Some(class) = without_sync {
            let starting = Rc::clone(&starting);
            let chosen = move |request: &Request| class.includes(request, starting.get());
            machine.disk().rule(Effect::SkipSync, chosen);
        }
        operations::count(machine.disk(), judge, &starting);
        let refuses_direct = random.one_in(6);
        machine.disk().refuse_direct(refuses_direct);
        judge.add("disks that refuse direct I/O", refuses_direct.into());
        Self {
            machine,
            judge: Rc::clone(judge),
            loses_power: !random.one_in(5),
            random,
            starting,
            born: Cell::default(),
            torn_writes: Cell::default(),
            was_full: Cell::default(),
            errors: RefCell::default(),
            crashes: RefCell::default(),
        }
    }

    /// Recovery is over in this life.
    pub fn note_started(&self) {
        self.starting.set(false);
    }

    pub fn has_crashed(&self) -> bool {
        self.machine.crashes() > self.born.get()
    }

    pub fn disk_was_full(&self) -> bool {
        self.was_full.get()
    }

    pub fn disk_has_failed(&self) -> bool {
        self.errors.borrow().iter().any(|rule| rule.hits() > 0)
    }

    /// Whether a storage error in this life has an excuse.
    pub fn disk_had_trouble(&self) -> bool {
        self.disk_was_full() || self.disk_has_failed()
    }

    /// Chooses an operation a little after some turning point, or among the next `within`.
    fn aim(&self, within: u64) -> impl FnMut(&Request) -> bool + use<> {
        let (kind, mut skipped, mut later) = if self.random.one_in(3) {
            (Kind::Write, 0, self.random.between(0..=within))
        } else {
            let skipped = self.random.magnitude(within / 8 + 1);
            let later = self.random.pick(&[0, 0, 0, 1, 1, 2, 3, 5, 8]);
            (self.random.pick(&TURNING_POINTS), skipped, later)
        };
        let mut struck = false;
        move |request| {
            skipped = skipped.saturating_sub((request.kind == kind).into());
            if struck || skipped > 0 || !request.kind.changes_disk() {
                return false;
            }
            struck = later == 0;
            later = later.saturating_sub(1);
            struck
        }
    }

    /// Has the process killed in the middle of some operation, if it gets that far.
    pub fn arm_crash(&self, within: u64) {
        let rule = (self.machine.disk()).rule(Effect::Crash(Crash::Kill), self.aim(within));
        self.crashes.borrow_mut().push(rule);
    }

    /// Withdraws the crashes and errors that have not struck yet.
    pub fn disarm(&self) {
        self.crashes.take().iter().for_each(Rule::lift);
        self.errors.borrow().iter().for_each(Rule::lift);
    }

    /// Holds up some or all operations of one kind, until the rule is lifted.
    pub fn slow_disk(&self) -> Rule {
        let kind = (self.random).pick(&[&TURNING_POINTS[..], &[Kind::Read]].concat());
        let (random, one_in) = (self.random.fork(), self.random.pick(&[1, 3]));
        let held = move |next: &Request| next.kind == kind && random.one_in(one_in);
        self.machine.disk().rule(Effect::Hold, held)
    }

    pub fn arm_error(&self, within: u64) {
        let failure = Effect::Fail(ErrorKind::Other);
        // A failed sync loses unsynced bytes, as a power loss does.
        let (mut aimed, may_lose) = (self.aim(within), self.loses_power);
        let chosen = move |next: &Request| aimed(next) && (may_lose || next.kind != Kind::Sync);
        let rule = self.machine.disk().rule(failure, chosen);
        self.errors.borrow_mut().push(rule);
    }

    pub fn fill_disk(&self) {
        let free = self.random.pick(&[0, self.random.magnitude(256 << 10)]);
        self.machine.disk().set_free_bytes(Some(free));
        self.was_full.set(true);
        self.judge.count("full disks");
    }

    pub fn free_disk(&self) {
        self.machine.disk().set_free_bytes(None);
    }

    /// Now and then, arms a fault for the start that follows.
    pub fn disturb_start(&self) {
        match self.random.between(1..=20) {
            1..=4 => self.arm_crash(60),
            5 => self.arm_error(60),
            6 => self.fill_disk(),
            _ => {}
        }
    }

    /// Runs through a few spells of trouble, or until `over`. The disk may be left full.
    pub fn disturb(&self, simulation: &Simulation, over: impl Fn() -> bool) -> Checked {
        let over = || self.has_crashed() || over();
        let spell = |most_micros| {
            let span = Duration::from_micros(self.random.between(0..=most_micros));
            self.judge.watch(simulation, span, over)
        };
        for _ in 0..self.random.between(1..=4) {
            if spell(self.random.pick(&[1_000, 10_000]))? {
                break;
            }
            let trouble = self.random.weighted(&[
                (8, Trouble::None),
                (8, Trouble::SlowDisk),
                (2, Trouble::FullDisk),
                (1, Trouble::DiskError),
                (2, Trouble::ClockJump),
            ]);
            tracing::info!(at = ?simulation.now(), "trouble: {trouble:?}");
            match trouble {
                Trouble::None => {}
                Trouble::SlowDisk => {
                    let rule = self.slow_disk();
                    spell(20_000)?;
                    rule.lift();
                }
                Trouble::FullDisk => {
                    self.fill_disk();
                    spell(self.random.pick(&[20_000, 500_000]))?;
                    if !self.random.one_in(4) {
                        self.free_disk();
                    }
                }
                Trouble::DiskError => self.arm_error(40),
                Trouble::ClockJump => {
                    (self.machine).jump_wall_clock(self.random.magnitude(10_000) as i64);
                }
            }
        }
        Ok(())
    }

    /// Kills the process if it still runs, perhaps cuts the power, and mends the disk. Says
    /// whether unsynced bytes may be lost.
    pub fn end_life(&self) -> bool {
        self.end_life_by(self.any_crash())
    }

    pub fn any_crash(&self) -> Crash {
        self.random.weighted(&[
            (3, Crash::Kill),
            (4 * u64::from(self.loses_power), Crash::PowerLoss),
            (u64::from(self.loses_power), Crash::WorstPowerLoss),
        ])
    }

    pub fn end_life_by(&self, crash: Crash) -> bool {
        self.machine.crash(crash);
        let cut = crash != Crash::Kill;
        self.judge.count(if cut { "power losses" } else { "kills" });
        let has_failed = self.disk_has_failed();
        self.judge.add("disk errors", has_failed.into());
        let cut_short = self.starting.replace(true);
        self.judge.add("starts cut short", cut_short.into());
        let torn = self.machine.disk().torn_writes();
        self.judge
            .add("torn writes", torn - self.torn_writes.replace(torn));
        self.disarm();
        self.errors.take();
        self.free_disk();
        self.was_full.set(false);
        self.born.set(self.machine.crashes());
        cut || has_failed && self.loses_power
    }
}
