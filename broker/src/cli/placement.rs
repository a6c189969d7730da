//! How many shards a node has, and which CPU each core is pinned to.

use std::fmt;

use klamm_runtime::process::Cpus;
use klamm_settings::MAX_SHARDS;

pub const DEDICATED: &str = "control.core.dedicated";

/// From this many CPUs up, the control core gets one to itself unless a setting says otherwise.
const DEDICATED_FROM_CPUS: usize = 4;

/// `None` leaves a thread to the kernel.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placement {
    pub control_cpu: Option<usize>,
    /// One for each shard.
    pub shard_cpus: Vec<Option<usize>>,
}

impl Placement {
    /// `None` if the control core is to have a CPU of its own, and there is only one.
    pub fn new(cpus: &Cpus, shards: Option<usize>, dedicated: Option<bool>) -> Option<Self> {
        let dedicated = dedicated.unwrap_or(cpus.usable >= DEDICATED_FROM_CPUS);
        let reserved = usize::from(dedicated);
        if cpus.usable <= reserved {
            return None;
        }
        let shards = shards.unwrap_or((cpus.usable - reserved).min(MAX_SHARDS));
        // The first CPU tends to take the system's own work, which disturbs the control core least.
        let (control, rest) = cpus.allowed.split_at(reserved);
        // The kernel evens out shards that must share CPUs, but would not keep them off the control
        // core's.
        let pins = cpus.may_pin && (dedicated || shards <= rest.len());
        let shard_cpus = rest.iter().cycle().take(shards);
        Some(Self {
            control_cpu: control.first().copied().filter(|_| pins),
            shard_cpus: shard_cpus.map(|cpu| pins.then_some(*cpu)).collect(),
        })
    }
}

impl fmt::Display for Placement {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cpus: Vec<String> = (self.shard_cpus.iter().flatten())
            .map(usize::to_string)
            .collect();
        match (self.shard_cpus.len(), cpus.join(",")) {
            (1, cpus) if cpus.is_empty() => write!(out, "1 shard on any CPU"),
            (1, cpu) => write!(out, "1 shard on CPU {cpu}"),
            (shards, cpus) if cpus.is_empty() => write!(out, "{shards} shards on any CPU"),
            (shards, cpus) => write!(out, "{shards} shards on CPUs {cpus}"),
        }?;
        match self.control_cpu {
            Some(cpu) => write!(out, ", the controller on CPU {cpu}"),
            None => write!(out, ", the controller on any CPU"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The process may run on the first `allowed` even CPUs, with a quota of `usable`.
    fn placed(
        allowed: usize,
        usable: usize,
        shards: Option<usize>,
        dedicated: Option<bool>,
    ) -> Option<Placement> {
        let cpus = Cpus {
            allowed: (0..allowed).map(|index| 2 * index).collect(),
            usable,
            may_pin: usable == allowed,
        };
        Placement::new(&cpus, shards, dedicated)
    }

    #[test]
    fn cores_are_placed_by_affinity_quota_and_settings() {
        #[rustfmt::skip]
        let table = [
            (1, 1, None, None, "1 shard on CPU 0, the controller on any CPU"),
            (3, 3, None, None, "3 shards on CPUs 0,2,4, the controller on any CPU"),
            (4, 4, None, None, "3 shards on CPUs 2,4,6, the controller on CPU 0"),
            (4, 4, None, Some(false), "4 shards on CPUs 0,2,4,6, the controller on any CPU"),
            (2, 2, None, Some(true), "1 shard on CPU 2, the controller on CPU 0"),
            (8, 8, Some(2), None, "2 shards on CPUs 2,4, the controller on CPU 0"),
            (2, 2, Some(3), None, "3 shards on any CPU, the controller on any CPU"),
            (4, 4, Some(4), None, "4 shards on CPUs 2,4,6,2, the controller on CPU 0"),
            (64, 1, None, None, "1 shard on any CPU, the controller on any CPU"),
            (64, 3, None, None, "3 shards on any CPU, the controller on any CPU"),
            (64, 6, None, None, "5 shards on any CPU, the controller on any CPU"),
        ];
        for (allowed, usable, shards, dedicated, expected) in table {
            let placement = placed(allowed, usable, shards, dedicated).unwrap();
            assert_eq!(placement.to_string(), expected);
        }
    }

    #[test]
    fn one_cpu_cannot_be_the_control_cores_alone() {
        assert_eq!(placed(1, 1, None, Some(true)), None);
        assert_eq!(placed(64, 1, Some(2), Some(true)), None);
    }

    #[test]
    fn the_default_keeps_to_the_most_shards() {
        let placement = placed(2048, 2048, None, None).unwrap();
        assert_eq!(placement.shard_cpus.len(), MAX_SHARDS);
    }
}
