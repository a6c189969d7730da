//! What a run can find, and where its parts report it.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::time::Duration;

use klamm_sim_machine::Simulation;

/// The virtual time in which anything must finish once no fault stands in its way.
pub const DEADLINE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Finding {
    /// An acknowledged record is gone.
    Lost,
    /// A consumer passed over an acknowledged record.
    Unseen,
    /// One record is at two offsets.
    Doubled,
    /// A producer's records are not in the order in which it sent them.
    Reordered,
    TwoValuesAtOneOffset,
    /// A record that a consumer was given is gone.
    ShownThenLost,
    /// Bytes came back that nobody sent to that partition.
    Altered,
    /// Something truncated or deleted is back.
    Resurrected,
    /// Two members of a group were each entitled to one partition.
    TwoOwners,
    /// A committed offset is gone, or an older one is back.
    OffsetLost,
    /// A healed group does not come to rest with an owner for each partition.
    Unsettled,
    AdminChangeLost,
    ProducerIdGivenTwice,
    /// After a clean stop, the replicas of a partition do not hold the same batches.
    DivergingReplicas,
    /// Two nodes committed different metadata at one offset.
    DivergingMetadata,
    /// Of a partition, or of the quorum.
    TwoLeadersInOneEpoch,
    /// Storage reported damage, that no fault caused.
    FalseDamage,
    /// An error that no fault explains, or a reply that breaks the interface's rules.
    WrongAnswer,
    NoProgress,
    /// Memory or a descriptor is still held when nothing needs it.
    Leaked,
    Panic,
}

impl Finding {
    pub(crate) fn because(self, detail: impl Display) -> Violation {
        Violation {
            finding: self,
            detail: detail.to_string(),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Violation {
    pub finding: Finding,
    pub detail: String,
}

impl Display for Violation {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:?}: {}", self.finding, self.detail)
    }
}

pub(crate) type Checked<T = ()> = Result<T, Violation>;

/// Returns a violation unless the condition holds.
macro_rules! require {
    ($condition:expr, $finding:ident, $($detail:tt)+) => {
        if !$condition {
            let finding = $crate::verdict::Finding::$finding;
            return Err(finding.because(format_args!($($detail)+)).into());
        }
    };
}
pub(crate) use require;

/// Why a piece of the workload ends early.
pub(crate) enum Halt {
    Violation(Violation),
    /// An injected fault explains it.
    Excused,
}

impl From<Violation> for Halt {
    fn from(violation: Violation) -> Self {
        Self::Violation(violation)
    }
}

pub(crate) type Step<T = ()> = Result<T, Halt>;

/// How often each thing of interest happened, which shows that a run was not empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tally(BTreeMap<&'static str, u64>);

impl Tally {
    pub fn get(&self, what: &str) -> u64 {
        self.0.get(what).copied().unwrap_or(0)
    }

    pub(crate) fn add(&mut self, what: &'static str, count: u64) {
        *self.0.entry(what).or_default() += count;
    }

    pub fn merge(&mut self, other: &Self) {
        for (what, count) in &other.0 {
            self.add(what, *count);
        }
    }
}

impl Display for Tally {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        (self.0.iter()).try_for_each(|(what, count)| writeln!(out, "{count:>12} {what}"))
    }
}

/// Keeps a run's first violation, and its tally.
#[derive(Default)]
pub(crate) struct Judge {
    violation: RefCell<Option<Violation>>,
    tally: RefCell<Tally>,
}

impl Judge {
    /// The step's value, if it has one.
    pub fn hear<T>(&self, step: Step<T>) -> Option<T> {
        if let Err(Halt::Violation(violation)) = &step {
            tracing::error!("{violation}");
            let mut first = self.violation.borrow_mut();
            first.get_or_insert_with(|| violation.clone());
        }
        step.ok()
    }

    pub fn verdict(&self) -> Checked {
        self.violation.borrow().clone().map_or(Ok(()), Err)
    }

    pub fn count(&self, what: &'static str) {
        self.add(what, 1);
    }

    pub fn add(&self, what: &'static str, count: u64) {
        self.tally.borrow_mut().add(what, count);
    }

    pub fn merge(&self, tally: &Tally) {
        self.tally.borrow_mut().merge(tally);
    }

    pub fn tally(&self) -> Tally {
        self.tally.borrow().clone()
    }

    /// Runs until `done`, which gives true, or until `limit` has passed or a violation is heard.
    pub fn watch(
        &self,
        simulation: &Simulation,
        limit: Duration,
        done: impl Fn() -> bool,
    ) -> Checked<bool> {
        let done = simulation.run_until(limit, || self.violation.borrow().is_some() || done());
        self.verdict().map(|()| done)
    }

    /// Runs until `done`, which must come within [`DEADLINE`].
    pub fn expect(&self, simulation: &Simulation, what: &str, done: impl Fn() -> bool) -> Checked {
        let done = self.watch(simulation, DEADLINE, done)?;
        require!(done, NoProgress, "{what} took more than {DEADLINE:?}");
        Ok(())
    }
}
