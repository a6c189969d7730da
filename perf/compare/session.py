"""What is done for each kind of row. The contenders take turns, so a host that drifts affects them alike."""

import contextlib
import functools
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from . import compaction, failover, health, loading, profiler, saturation
from .bench import Bench, measure_disk
from .contenders import KLAMM, Contender
from .machine import Machine, move_compilers, process_cpu_seconds
from .options import Options
from .progress import say
from .results import Phase, Results, Run, Work
from .rows import REQUEST_RATE, Kind, Row

CHECKED_REQUESTS = 200
BACKLOG = "backlog"
BACKLOG_REQUESTS_PER_MIB = 2
"""Of the bulk load."""
RATE_DURING_FIRST_READ = 1600
"""About 100 MB/s of the batched load."""
PARTITIONS_EACH = 10
"""For each member of a group that settles."""
QUICK_HEARTBEAT_MS = {"classic": 2, "consumer": 20}
"""All members of a consumer group keep sending them, so a shorter interval would swamp Kafka."""

Job = Callable[[Bench], Work]


@dataclass
class Session:
    options: Options
    machine: Machine
    bench_binary: Path
    contenders: list[Contender]
    results: Results

    def run(self, row: Row) -> None:
        match row.kind:
            case Kind.FOOTPRINT:
                self._idle(row)
            case Kind.PRODUCE:
                self._produce(row)
            case Kind.SECOND_READ:
                self._second_read(row)
            case Kind.FIRST_READ:
                self._first_read(row)
            case Kind.COMPACTION:
                self._compaction(row)
            case Kind.COMMITS:
                self._commits(row)
            case Kind.SETTLE:
                self._settle(row)
            case Kind.LOADING:
                for run in loading.runs(row, *self._alone(), self.machine, self.options):
                    self.results.runs.append(run)
            case Kind.FAILOVER:
                for trial in failover.trials(row, *self._alone(), self.options):
                    self.results.trials.append(trial)
            case Kind.SATURATION:
                self.results.strains.append(saturation.strain(row, *self._alone(), self.machine, self.options))

    def _alone(self) -> tuple[Contender, Bench]:
        """The one contender of a stage that has no turns."""
        (contender,) = self.contenders
        return contender, Bench(self.bench_binary, contender, self.machine)

    def _idle(self, row: Row) -> None:
        def rest(_: Bench) -> Work:
            time.sleep(self.options.seconds)
            return Work(self.options.seconds)

        # The first rest lets the work that follows a start die down.
        self._each(rest)
        self._rounds(row, Phase.IDLE, rest, rounds=1)

    def _produce(self, row: Row) -> None:
        # Retention deletes records before they could be read back, so only a tail or a short run can check them.
        load = ["produce", *self.options.load_of(row), *([] if "--tail" in row.load else ["--no-check"])]
        length = f"--seconds={self.options.seconds}"
        self._each(lambda bench: bench.run("produce", *self.options.load_of(row), f"--requests={CHECKED_REQUESTS}"))
        self._warm_up(row, lambda bench, seconds: bench.run(*load, f"--seconds={seconds}"))
        self._rounds(row, Phase.FLAT_OUT, lambda bench: bench.run(*load, length), self.options.rounds)
        self.results.disks[row.name] = measure_disk(self.bench_binary, self.machine.directory, self.options.seconds / 8)
        if row.shows(Phase.FIXED_RATE) and not self.options.no_latency:
            rate = self.options.rate or math.ceil(self._highest_rate(row) / 2)
            # The lead-in keeps new connections and new producers out of the percentiles.
            paced = [*load, length, f"--rate={rate}", f"--warm-up-seconds={self.options.seconds / 10}"]
            rounds = self.options.rounds if row.has_goal(Phase.FIXED_RATE) else 1
            self._rounds(row, Phase.FIXED_RATE, lambda bench: bench.run(*paced), rounds)
        self._each(lambda bench: bench.delete(row.name))

    def _second_read(self, row: Row) -> None:
        self._each(self._fill_backlog)
        self._warm_up(row, _read_for)
        self._rounds(row, Phase.FLAT_OUT, lambda bench: _read_for(bench, self.options.seconds / 2), self.options.rounds)
        self._each(lambda bench: bench.delete(BACKLOG))

    def _first_read(self, row: Row) -> None:
        load = [*self.options.load_of(row), "--no-check", f"--rate={RATE_DURING_FIRST_READ}"]

        def read(bench: Bench, seconds: float = 0) -> Work:
            with bench.meanwhile(*load) as produced:
                work = _read_for(bench, seconds)
            return replace(work, latency=produced[0].latency)

        def fill_anew(bench: Bench) -> None:
            bench.delete(BACKLOG)
            self._fill_backlog(bench)

        self._each(self._fill_backlog)
        self._warm_up(row, read)
        self._rounds(row, Phase.FLAT_OUT, read, self.options.rounds, prepare=fill_anew)
        self._each(lambda bench: bench.delete(BACKLOG))
        self._each(lambda bench: bench.delete(row.name))

    def _compaction(self, row: Row) -> None:
        table = compaction.Table(self.options)
        load = self.options.load_of(row)

        def fill_anew(bench: Bench) -> None:
            bench.delete(compaction.TOPIC)
            table.fill(bench)

        def compact_for(bench: Bench, seconds: float) -> None:
            deadline = time.monotonic() + seconds
            while time.monotonic() < deadline:
                fill_anew(bench)
                table.compact_under_load(bench, load)

        self._each(table.fill)
        self._warm_up(row, compact_for)
        self._rounds(row, Phase.FLAT_OUT, table.compact, self.options.rounds, fill_anew)
        if not self.options.no_latency:
            loaded = functools.partial(table.compact_under_load, load=load)
            self._rounds(row, Phase.FIXED_RATE, loaded, self.options.rounds, fill_anew)

    def _commits(self, row: Row) -> None:
        def commit(bench: Bench, seconds: float = self.options.seconds) -> Work:
            return bench.run("commit", *row.load, f"--topic={row.name}", f"--seconds={seconds}")

        self._warm_up(row, commit)
        self._rounds(row, Phase.FLAT_OUT, commit, self.options.rounds)

    def _settle(self, row: Row) -> None:
        members = self.options.members
        shape = [f"--members={members}", f"--partitions={PARTITIONS_EACH * members}"]
        if self.options.no_group_waits:
            shape.append(f"--heartbeat-ms={QUICK_HEARTBEAT_MS[row.load[0]]}")

        def settle(bench: Bench) -> Work:
            return bench.run("settle", *row.load, *shape)

        def settle_for(bench: Bench, seconds: float) -> None:
            deadline = time.monotonic() + seconds
            while time.monotonic() < deadline:
                settle(bench)

        self._each(settle)
        self._warm_up(row, settle_for)
        self._rounds(row, Phase.FLAT_OUT, settle, self.options.trials)

    def _fill_backlog(self, bench: Bench) -> None:
        requests = self.options.read_mib * BACKLOG_REQUESTS_PER_MIB
        bench.run("produce", "bulk", f"--topic={BACKLOG}", f"--requests={requests}", "--no-check")

    def _highest_rate(self, row: Row) -> float:
        """Kafka's, if it takes part."""
        rates = {
            name: REQUEST_RATE.formula(runs) for name, runs in self.results.select(row.name, Phase.FLAT_OUT).items()
        }
        return max([rate for name, rate in rates.items() if name != KLAMM] or rates.values())

    @contextlib.contextmanager
    def _turn(self, contender: Contender) -> Iterator[Bench]:
        with contender.turn():
            if contender.cluster:
                health.make_whole(contender.cluster)
            yield Bench(self.bench_binary, contender, self.machine)

    def _each(self, step: Callable[[Bench], object]) -> None:
        for contender in self.contenders:
            with self._turn(contender) as bench:
                step(bench)
                self.machine.settle(contender.pids)

    def _warm_up(self, row: Row, load_for: Callable[[Bench, float], object]) -> None:
        for contender in self.contenders:
            seconds = self.options.warm_up_seconds * contender.warm_up_share()
            say(f"{row.name}: warming up {contender.name} for {seconds:.1f} s")
            for pid in contender.pids:
                move_compilers(pid, self.options.load_cpu)
            with self._turn(contender) as bench:
                load_for(bench, seconds)
            contender.has_had_load = True

    def _rounds(
        self, row: Row, phase: Phase, job: Job, rounds: int, prepare: Callable[[Bench], None] = lambda _: None
    ) -> None:
        for _ in range(rounds):
            for contender in self.contenders:
                with self._turn(contender) as bench:
                    prepare(bench)
                    self._measure(row, phase, contender, bench, job)
        # A profiler slows what it watches, so it gets a run of its own.
        for contender in self.contenders:
            if self.options.profile and contender.name == KLAMM:
                with self._turn(contender) as bench:
                    prepare(bench)
                    path = self.options.profile / f"{row.name}-{phase.replace(' ', '-')}.data"
                    with profiler.record(contender.pids, path):
                        job(bench)
                    say(f"{row.name}: perf report --input {path}")

    def _measure(self, row: Row, phase: Phase, contender: Contender, bench: Bench, job: Job) -> None:
        pids, machine = contender.pids, self.machine
        with _undisturbed(contender):
            # This waits for the compiler too, which would otherwise take from the run.
            machine.settle(pids, process_cpu_seconds)
            before = machine.read(pids)
            work = job(bench)
            bench.watch()
            usage = machine.usage_since(before, pids, bench.peak_resident_bytes)
        self.results.runs.append(Run(row.name, phase, contender.name, work, usage, contender.nodes[0].ready_seconds))
        rates = f"{work.requests / work.seconds:.0f} requests/s, {work.bytes / work.seconds / 1e6:.1f} MB/s"
        say(f"{row.name}: {contender.name}, {phase}: {rates}, {usage.cpu_seconds:.2f} CPU-seconds")


@contextlib.contextmanager
def _undisturbed(contender: Contender) -> Iterator[None]:
    """A cluster that copied to fewer replicas, or moved a leader, did other work than the row says."""
    if not (cluster := contender.cluster):
        yield
        return
    before = health.make_whole(cluster)
    yield
    health.require_unchanged(cluster, before)


def _read_for(bench: Bench, seconds: float) -> Work:
    """Reads the whole backlog once, and again until the time is up."""
    deadline = time.monotonic() + seconds
    reads: list[Work] = []
    while not reads or time.monotonic() < deadline:
        reads.append(bench.run("consume", f"--topic={BACKLOG}", "--consumers=4"))
    return Work(
        seconds=sum(read.seconds for read in reads),
        requests=sum(read.requests for read in reads),
        records=sum(read.records for read in reads),
        bytes=sum(read.bytes for read in reads),
    )
