"""The rows of the comparison: what each one runs, which figures it shows, and their goals."""

import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from operator import attrgetter
from typing import Any

from .results import Phase, Run, Strain, Trial

MIB = 1024 * 1024
RETAINED_BYTES = 1024 * MIB
NODES = 3
"""In a cluster. Each has a replica of every partition."""

Formula = Callable[[Sequence[Any]], float]


@dataclass(frozen=True)
class Figure:
    label: str
    phase: Phase
    formula: Formula
    """Over all of one contender's outcomes in that phase."""
    lower_is_better: bool = False
    is_latency: bool = False
    goal: float | None = None
    """For Klamm's figure divided by Kafka's."""
    limit: float | None = None
    """What Klamm's figure itself must stay under."""
    floor: float | None = None
    """What Klamm's figure must reach for the row to show anything."""
    source: str | None = None
    """The row whose runs are used, if not the figure's own."""

    def aim(self, goal: float) -> "Figure":
        return replace(self, goal=goal)


def _quotient(label: str, above: str, below: str, scale: float = 1) -> Figure:
    """Of sums, so that a roll or a checkpoint that falls into only one run counts in full."""

    def formula(runs: Sequence[Run]) -> float:
        return float(scale * sum(map(attrgetter(above), runs)) / sum(map(attrgetter(below), runs)))

    return Figure(label, Phase.FLAT_OUT, formula)


def _median(path: str, scale: float = 1) -> Formula:
    return lambda runs: float(scale * statistics.median(map(attrgetter(path), runs)))


def _latency(label: str, path: str, phase: Phase = Phase.FIXED_RATE) -> Figure:
    return Figure(f"{label}, ms", phase, _median(f"work.{path}_ms"), lower_is_better=True, is_latency=True)


def _slowdown(runs: Sequence[Run]) -> float:
    return _median("work.latency.p99_ms")(runs) / _median("work.latency_alone.p99_ms")(runs)


def _peak_resident_mib(runs: Sequence[Run]) -> float:
    return max(run.usage.peak_resident_bytes for run in runs) / MIB


REQUEST_RATE = _quotient("requests/s", "work.requests", "work.seconds")
RECORD_RATE = _quotient("records/s", "work.records", "work.seconds")
BYTE_RATE = _quotient("MB/s", "work.bytes", "work.seconds", 1e-6)
REQUESTS_PER_CPU = _quotient("requests per CPU-second", "work.requests", "usage.cpu_seconds")
RECORDS_PER_CPU = _quotient("records per CPU-second", "work.records", "usage.cpu_seconds")
BYTES_PER_CPU = _quotient("MB per CPU-second", "work.bytes", "usage.cpu_seconds", 1e-6)
WRITTEN = _quotient("bytes written per byte acknowledged", "usage.written_bytes", "work.bytes")
P50 = _latency("p50", "latency.p50")
P99 = _latency("p99", "latency.p99")
ROUND_TRIP_P50 = _latency("round trip p50", "latency.p50", Phase.FLAT_OUT)
ROUND_TRIP_P99 = _latency("round trip p99", "latency.p99", Phase.FLAT_OUT)
IDLE_CPU = _quotient("idle CPU, % of a core", "usage.broker_cpu_seconds", "usage.seconds", 100)
RESIDENT = Figure("resident memory when idle, MiB", Phase.IDLE, _peak_resident_mib, lower_is_better=True, goal=0.1)


class Stage(Enum):
    """How the contenders are set up. They are started anew for each stage."""

    ONE_NODE = auto()
    COMPACTION = auto()
    CLUSTER = auto()
    LOADING = auto()
    FAILOVER = auto()
    SATURATION = auto()

    @property
    def takes_turns(self) -> bool:
        """Otherwise the contenders keep their default timeouts, and so can't be paused: each ends before the next."""
        return self in (Stage.ONE_NODE, Stage.COMPACTION, Stage.CLUSTER)


class Kind(Enum):
    FOOTPRINT = auto()
    PRODUCE = auto()
    SECOND_READ = auto()
    FIRST_READ = auto()
    COMPACTION = auto()
    COMMITS = auto()
    SETTLE = auto()
    LOADING = auto()
    FAILOVER = auto()
    SATURATION = auto()


@dataclass(frozen=True)
class Fault:
    is_silent: bool
    """The node's packets are dropped. Otherwise it is killed."""
    hits_controller: bool


@dataclass(frozen=True)
class Row:
    name: str
    kind: Kind
    figures: Sequence[Figure]
    load: Sequence[str] = ()
    """The arguments of `klamm-bench produce`, or of the row's own command."""
    topic_settings: Mapping[str, str | int] = field(default_factory=dict)
    disk_share_goal: float | None = None
    """The share of the disk's own rate that Klamm must reach, where the disk keeps it from a rate's goal."""
    stage: Stage = Stage.ONE_NODE
    fault: Fault | None = None

    def shows(self, phase: Phase) -> bool:
        return any(figure.phase == phase for figure in self.figures)

    def has_goal(self, phase: Phase) -> bool:
        return any(figure.phase == phase and figure.goal for figure in self.figures)


def _retention(partitions: int, segment_mib: int, replicas: int = 1) -> dict[str, str | int]:
    """Segments are sized to the load's rate, so that they roll within seconds."""
    return {"retention.bytes": RETAINED_BYTES // partitions // replicas, "segment.bytes": segment_mib * MIB}


def _duration(label: str) -> Figure:
    return Figure(f"{label}, ms", Phase.FLAT_OUT, _median("work.seconds", 1000), lower_is_better=True, goal=0.5)


def _commits(name: str, *load: str) -> Row:
    return Row(name, Kind.COMMITS, [REQUEST_RATE, REQUESTS_PER_CPU.aim(3), ROUND_TRIP_P50, ROUND_TRIP_P99], load)


def _settle(protocol: str) -> Row:
    cpu = Figure("CPU to connect, settle and leave, ms", Phase.FLAT_OUT, _median("usage.cpu_seconds", 1000), True)
    return Row(f"settle-{protocol}", Kind.SETTLE, [_duration("settled after"), cpu], [protocol])


def _failover(name: str, fault: Fault) -> Row:
    def worst(trials: Sequence[Trial]) -> float:
        return max(trial.wait_seconds for trial in trials)

    client, goal = (Phase.IMPATIENT_CLIENT, 1 / 3) if fault.is_silent else (Phase.DEFAULT_CLIENT, 1 / 10)
    figures = [
        Figure(f"longest wait, {client}, median, s", client, _median("wait_seconds"), goal=goal),
        Figure(f"longest wait, {client}, worst, s", client, worst, goal=goal),
        Figure("new leaders listed after, median, s", client, _median("moved_seconds")),
    ]
    if fault.is_silent:
        figures.append(Figure(f"longest wait, {Phase.DEFAULT_CLIENT}, s", Phase.DEFAULT_CLIENT, worst))
    figures = [replace(figure, lower_is_better=True) for figure in figures]
    return Row(name, Kind.FAILOVER, figures, stage=Stage.FAILOVER, fault=fault)


def _saturated(label: str, path: str, scale: float = 1, floor: float | None = None) -> Figure:
    return Figure(label, Phase.SATURATED, _median(path, scale), floor=floor)


def _never(label: str, path: str) -> Figure:
    return Figure(label, Phase.SATURATED, lambda each: sum(map(attrgetter(path), each)), lower_is_better=True, limit=1)


def _saturated_rate(label: str, path: str) -> Figure:
    def formula(strains: Sequence[Strain]) -> float:
        return float(sum(map(attrgetter(path), strains)) / sum(each.saturation.seconds for each in strains) / 1e6)

    return Figure(f"{label}, MB/s", Phase.SATURATED, formula)


ROWS = [
    # The first two come first: the brokers have done nothing else by then, so their memory is these rows' own.
    Row(
        "footprint",
        Kind.FOOTPRINT,
        [
            RESIDENT,
            replace(RESIDENT, label="resident memory under small, MiB", phase=Phase.FLAT_OUT, source="small"),
            Figure("ready after, ms", Phase.IDLE, _median("ready_seconds", 1000), lower_is_better=True, goal=0.05),
            replace(IDLE_CPU, phase=Phase.IDLE, lower_is_better=True, limit=0.5),
        ],
    ),
    Row(
        "small",
        Kind.PRODUCE,
        [REQUEST_RATE, REQUESTS_PER_CPU.aim(2), P50, P99.aim(0.5)],
        ["small"],
        _retention(16, segment_mib=8),
    ),
    Row(
        "tail",
        Kind.PRODUCE,
        [
            RECORD_RATE,
            RECORDS_PER_CPU.aim(2),
            _latency("end-to-end p50", "end_to_end.p50"),
            _latency("end-to-end p99", "end_to_end.p99").aim(0.5),
        ],
        ["small", "--tail"],
        _retention(16, segment_mib=8),
    ),
    Row(
        "keyed",
        Kind.PRODUCE,
        [RECORD_RATE.aim(4), RECORDS_PER_CPU, P50, P99.aim(0.2)],
        ["keyed"],
        _retention(1000, segment_mib=4),
        disk_share_goal=0.35,
    ),
    Row(
        "batched",
        Kind.PRODUCE,
        [BYTE_RATE.aim(2), BYTES_PER_CPU.aim(3), P50, P99],
        ["batched"],
        _retention(16, segment_mib=64),
        disk_share_goal=0.75,
    ),
    Row(
        "lz4",
        Kind.PRODUCE,
        [RECORD_RATE, RECORDS_PER_CPU.aim(2), P50, P99],
        ["lz4"],
        _retention(16, segment_mib=32),
    ),
    Row(
        "bulk",
        Kind.PRODUCE,
        [BYTE_RATE.aim(1.5), BYTES_PER_CPU.aim(2), P50, P99],
        ["bulk"],
        _retention(4, segment_mib=128),
        disk_share_goal=0.75,
    ),
    Row(
        "single",
        Kind.PRODUCE,
        [ROUND_TRIP_P50.aim(1), ROUND_TRIP_P99],
        ["single"],
        _retention(1, segment_mib=16) | {"flush.messages": 1},
    ),
    Row("single-default", Kind.PRODUCE, [ROUND_TRIP_P50, ROUND_TRIP_P99], ["single"], _retention(1, segment_mib=16)),
    Row("second-read", Kind.SECOND_READ, [BYTE_RATE, BYTES_PER_CPU.aim(1)]),
    Row(
        "first-read",
        Kind.FIRST_READ,
        [BYTE_RATE, _latency("produce p99 meanwhile", "latency.p99", Phase.FLAT_OUT)],
        ["batched"],
        _retention(16, segment_mib=64),
    ),
    _commits("commits"),
    _commits("commits-sync", "--in-flight=1"),
    _commits("commits-wide", "--in-flight=1", "--partitions=100"),
    # They come last on one node, since their 5,000 partitions stay.
    _settle("classic"),
    _settle("consumer"),
    Row(
        "compaction",
        Kind.COMPACTION,
        [
            BYTE_RATE,
            BYTES_PER_CPU.aim(2),
            _latency("produce p99 meanwhile", "latency.p99"),
            _latency("produce p99 without", "latency_alone.p99"),
            Figure("produce p99 meanwhile / without", Phase.FIXED_RATE, _slowdown, True, is_latency=True, limit=2),
        ],
        ["small"],
        stage=Stage.COMPACTION,
    ),
    Row(
        "cluster-small",
        Kind.PRODUCE,
        [REQUEST_RATE, REQUESTS_PER_CPU.aim(2), P50, P99.aim(1 / 2)],
        ["small"],
        _retention(16, segment_mib=4, replicas=NODES),
        stage=Stage.CLUSTER,
    ),
    Row(
        "cluster-batched",
        Kind.PRODUCE,
        [BYTE_RATE, BYTES_PER_CPU.aim(2), P50, P99],
        ["batched"],
        _retention(16, segment_mib=32, replicas=NODES),
        stage=Stage.CLUSTER,
    ),
    # It comes last, since Kafka goes on deleting its 3,000 replicas long after it has answered.
    Row(
        "cluster-keyed",
        Kind.PRODUCE,
        [RECORD_RATE.aim(4), RECORDS_PER_CPU, P50, P99.aim(1 / 3)],
        ["keyed"],
        _retention(1000, segment_mib=2, replicas=NODES),
        stage=Stage.CLUSTER,
    ),
    Row("offsets-load", Kind.LOADING, [_duration("loaded after")], stage=Stage.LOADING),
    _failover("failover-kill", Fault(is_silent=False, hits_controller=False)),
    _failover("failover-kill-controller", Fault(is_silent=False, hits_controller=True)),
    _failover("failover-silence", Fault(is_silent=True, hits_controller=False)),
    _failover("failover-silence-controller", Fault(is_silent=True, hits_controller=True)),
    Row(
        "saturation",
        Kind.SATURATION,
        [
            _never("nodes fenced", "events.fencings"),
            _never("controller elections", "events.elections"),
            _never("leader changes", "events.leader_changes"),
            _never("ISR shrinks", "events.isr_shrinks"),
            _never("replicas out of sync at the end", "events.out_of_sync_replicas"),
            _never("errors that ended a load", "load_errors"),
            _saturated("length, s", "saturation.seconds"),
            _saturated("the less busy CPU, % busy", "saturation.cpu_busy_share", 100, floor=99),
            _saturated("disk, % busy", "saturation.disk_busy_share", 100, floor=95),
            _saturated("disk, mean queue", "saturation.disk_queue_length"),
            _saturated_rate("disk, written", "saturation.written_bytes"),
            _saturated_rate("acknowledged", "acknowledged_bytes"),
        ],
        stage=Stage.SATURATION,
    ),
]

SATURATING_ROWS = [row for row in ROWS if row.name in ("cluster-small", "cluster-batched")]
"""Their loads run together in the saturation row."""


def choose(names: Sequence[str]) -> list[Row]:
    """The rows named, and those that their figures draw on, in the order in which they must run."""
    sources = {figure.source for row in ROWS if row.name in names for figure in row.figures}
    return [row for row in ROWS if row.name in names or row.name in sources]
