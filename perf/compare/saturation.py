"""The saturation row: a cluster at its default timeouts, flat out, beside programs that take both CPUs and the disk."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import PATIENCE_SECONDS, Failure, wait_for

from . import health, hog
from .bench import Bench
from .contenders import Contender
from .machine import Machine
from .options import Options
from .progress import say
from .results import Phase, Strain
from .rows import MIB, SATURATING_ROWS, Row

_BURNERS_PER_CPU = 2
_DIRECT_WRITES = ["--writers=16", f"--write-bytes={4 * MIB}"]
_URGENT = ["chrt", "--rr", "1"] if os.geteuid() == 0 else []
"""A fast disk idles while its writers wait for a CPU. Only root may put them first."""
_SLICE_SECONDS = 30
"""klamm-bench ends at the first error, so the load is sent in slices, and one that fails costs no more than itself."""


def strain(row: Row, contender: Contender, bench: Bench, machine: Machine, options: Options) -> Strain:
    name, cluster = contender.name, contender.cluster
    assert cluster
    seconds = options.saturation_seconds
    loads = [["produce", *options.load_of(source), "--no-check"] for source in SATURATING_ROWS]
    health.make_whole(cluster)
    warm_up_seconds = options.warm_up_seconds * contender.warm_up_share()
    say(f"{row.name}: warming up {name} for {warm_up_seconds:.1f} s")
    for load in loads:
        bench.run(*load, f"--seconds={warm_up_seconds / len(loads)}")
    before = health.make_whole(cluster)
    say(f"{row.name}: {name}, for {seconds:g} s")
    abandoned = threading.Event()

    def send(load: Sequence[str]) -> tuple[int, int]:
        """Gives the bytes that were acknowledged, and how often an error ended the load."""
        acknowledged_bytes = errors = 0
        while (left := deadline - time.monotonic()) > 0 and not abandoned.is_set():
            try:
                acknowledged_bytes += bench.run(*load, f"--seconds={min(left, _SLICE_SECONDS)}").bytes
            except Failure as failure:
                machine.require_room()
                cluster.require_running()
                say(f"{row.name}: {name}: {str(failure).splitlines()[1]}")
                errors += 1
        return acknowledged_bytes, errors

    with ThreadPoolExecutor() as threads, _hogs(bench.binary, machine, seconds + 5 * PATIENCE_SECONDS):
        started, deadline = machine.activity(), time.monotonic() + seconds
        senders = [threads.submit(send, load) for load in loads]
        try:
            if options.pause_seconds:
                time.sleep(seconds / 2)
                _pause(cluster.nodes[before.quorum.leader].pid, options.pause_seconds)
            sent = [sender.result() for sender in senders]
        finally:
            abandoned.set()
        saturation = machine.activity().since(started)
    events = health.observe(cluster).events_since(before)
    acknowledged_bytes, errors = map(sum, zip(*sent, strict=True))
    return Strain(row.name, Phase.SATURATED, name, events, saturation, acknowledged_bytes, errors)


def _pause(pid: int, seconds: float) -> None:
    os.kill(pid, signal.SIGSTOP)
    time.sleep(seconds)
    os.kill(pid, signal.SIGCONT)


@contextlib.contextmanager
def _hogs(bench_binary: Path, machine: Machine, at_most_seconds: float) -> Iterator[None]:
    """They end by themselves if this process is killed. Their files have no names, and take about 1 GiB."""
    program = [sys.executable, hog.__file__, str(at_most_seconds)]
    direct = ["disk", str(machine.directory), *_DIRECT_WRITES, f"--seconds={at_most_seconds}"]
    with contextlib.ExitStack() as stack:

        def start(cpus: Sequence[int], *command: str | Path) -> subprocess.Popen[bytes]:
            affinity = ["taskset", "--cpu-list", ",".join(map(str, cpus))]
            process = stack.enter_context(subprocess.Popen([*affinity, *command], stdout=subprocess.DEVNULL))
            stack.callback(process.kill)
            return process

        writers = start(machine.cpus, *_URGENT, bench_binary, *direct)
        # Its threads start when it has prepared its file.
        tasks = Path(f"/proc/{writers.pid}/task")
        wait_for("the direct writers", lambda: writers.poll() is not None or len(list(tasks.iterdir())) > 1)
        processes = [writers, start(machine.cpus, *program, machine.directory)]
        processes += [start([cpu], *program) for cpu in machine.cpus for _ in range(_BURNERS_PER_CPU)]
        yield
        if ended := [process for process in processes if process.poll() is not None]:
            raise Failure(f"{ended[0].args!r} ended early, with status {ended[0].returncode}")
