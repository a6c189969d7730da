"""What one run yields. Everything in the tables is worked out from lists of these."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any


class Phase(StrEnum):
    IDLE = "idle"
    FLAT_OUT = "flat out"
    FIXED_RATE = "fixed rate"
    DEFAULT_CLIENT = "default client"
    IMPATIENT_CLIENT = "impatient client"
    SATURATED = "saturated"


@dataclass(frozen=True)
class Latency:
    mean_ms: float
    p50_ms: float
    p90_ms: float
    p99_ms: float
    p999_ms: float
    max_ms: float


@dataclass(frozen=True)
class Work:
    """What klamm-bench saw."""

    seconds: float
    requests: int = 0
    records: int = 0
    bytes: int = 0
    latency: Latency | None = None
    end_to_end: Latency | None = None
    latency_alone: Latency | None = None
    """Of the same load just before, without the work that is measured."""


@dataclass(frozen=True)
class Usage:
    """What the machine spent on a run, and on the writes that the broker had put off when the run ended."""

    seconds: float
    broker_cpu_seconds: float
    compiler_cpu_seconds: float
    """The JVM's, which is left out of the broker's: in a long life it falls to nothing."""
    kernel_cpu_seconds: float
    load_cpu_seconds: float
    other_cpu_seconds: float
    steal_seconds: float
    """Of both CPUs, while the load ran."""
    written_bytes: int
    peak_resident_bytes: int

    @property
    def cpu_seconds(self) -> float:
        """All that is charged to the broker."""
        return self.broker_cpu_seconds + self.kernel_cpu_seconds


@dataclass(frozen=True)
class Events:
    """What happened to a cluster that was whole."""

    fencings: int = 0
    elections: int = 0
    """Of the active controller, counted by its epoch."""
    leader_changes: int = 0
    """Counted by the partitions' leader epochs."""
    isr_shrinks: int = 0
    """That a leader asked for. A fencing shrinks ISRs without being asked."""
    out_of_sync_replicas: int = 0
    """At the end."""


@dataclass(frozen=True)
class Saturation:
    """How busy the machine was, whoever kept it so."""

    seconds: float
    cpu_busy_share: float
    """Of the CPU that was less busy."""
    disk_busy_share: float
    """Of the time, during which it had a request."""
    disk_queue_length: float
    """On average."""
    written_bytes: int
    steal_seconds: float


@dataclass(frozen=True)
class Outcome:
    row: str
    phase: Phase
    contender: str


@dataclass(frozen=True)
class Trial(Outcome):
    """One client's view of one failure."""

    node_id: int
    moved_seconds: float
    """Until another node listed new leaders."""
    wait_seconds: float
    """The longest for an acknowledgement."""


@dataclass(frozen=True)
class Strain(Outcome):
    events: Events
    saturation: Saturation
    acknowledged_bytes: int
    load_errors: int


@dataclass(frozen=True)
class Run(Outcome):
    work: Work
    usage: Usage
    ready_seconds: float
    """How long the broker took to start."""


@dataclass(frozen=True)
class Disk:
    """The disk's own synchronous writes, measured between a row's runs."""

    bytes_per_second: float
    one_block_p50_ms: float


@dataclass
class Results:
    setup: dict[str, str]
    steal_limit_percent: float
    runs: list[Run] = field(default_factory=list)
    disks: dict[str, Disk] = field(default_factory=dict)
    trials: list[Trial] = field(default_factory=list)
    strains: list[Strain] = field(default_factory=list)

    def outcomes(self) -> list[Outcome]:
        return [*self.runs, *self.trials, *self.strains]

    def select(self, row: str, phase: Phase) -> dict[str, list[Any]]:
        """By contender. The phase tells which kind of outcome they are."""
        selected: dict[str, list[Outcome]] = {}
        for outcome in self.outcomes():
            if (outcome.row, outcome.phase) == (row, phase):
                selected.setdefault(outcome.contender, []).append(outcome)
        return selected

    def is_disturbed(self, run: Run) -> bool:
        """Whether the host paused the machine for so long that the run's latencies say nothing of the broker."""
        return 100 * run.usage.steal_seconds > self.steal_limit_percent * run.work.seconds
