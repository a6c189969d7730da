"""What one run yields. Everything in the tables is worked out from a list of these."""

from dataclasses import dataclass
from enum import StrEnum


class Phase(StrEnum):
    IDLE = "idle"
    FLAT_OUT = "flat out"
    FIXED_RATE = "fixed rate"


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
class Run:
    row: str
    phase: Phase
    contender: str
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
    runs: list[Run]
    disks: dict[str, Disk]

    def select(self, row: str, phase: Phase) -> dict[str, list[Run]]:
        """By contender."""
        selected: dict[str, list[Run]] = {}
        for run in self.runs:
            if (run.row, run.phase) == (row, phase):
                selected.setdefault(run.contender, []).append(run)
        return selected

    def is_disturbed(self, run: Run) -> bool:
        """Whether the host paused the machine for so long that the run's latencies say nothing of the broker."""
        return 100 * run.usage.steal_seconds > self.steal_limit_percent * run.work.seconds
