"""The kernel's counters: who used the CPUs, what reached the disk, and how much room is left."""

import contextlib
import ctypes
import os
import resource
import shutil
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path

from harness import Failure

from .results import Saturation, Usage

_SECTOR_BYTES = 512
_RESERVE_BYTES = 2 * 1024**3
_KERNEL_THREAD_FLAG = 0x0020_0000

_QUIET_INTERVAL_SECONDS = 0.1
_QUIET_CPU_SHARE = 0.1
"""For each node. An idle Kafka's timers take several percent."""
_QUIET_WRITTEN_BYTES = 256 * 1024
_MAX_SETTLE_SECONDS = 2


def process_cpu_seconds(pid: int) -> float:
    """Of all its threads, ended ones and io_uring's workers too, as the scheduler counted it."""
    clock = ctypes.c_int()
    if error := ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)):
        raise OSError(error, os.strerror(error))
    return time.clock_gettime(clock.value)


def _compiler_threads(pid: int) -> list[Path]:
    """A JVM that starts on one CPU has two, which never end."""
    threads = []
    for path in Path(f"/proc/{pid}/task").iterdir():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            if (path / "comm").read_bytes().startswith((b"C1 Compiler", b"C2 Compiler")):
                threads.append(path)
    return threads


def _compiler_cpu_seconds(pid: int) -> float:
    return sum(int((path / "schedstat").read_text().split()[0]) for path in _compiler_threads(pid)) / 1e9


def move_compilers(pid: int, cpu: int) -> None:
    """Gives a JVM's compiler the idle time of another CPU. Beside a busy broker it would take minutes."""
    for path in _compiler_threads(pid):
        os.sched_setaffinity(int(path.name), {cpu})
        os.sched_setscheduler(int(path.name), os.SCHED_IDLE, os.sched_param(0))


def broker_cpu_seconds(pid: int) -> float:
    return process_cpu_seconds(pid) - _compiler_cpu_seconds(pid)


def field_bytes(path: str, name: str) -> int:
    """A line such as `VmRSS: 12 kB`."""
    fields = dict(line.split(":", 1) for line in Path(path).read_text().splitlines())
    return int(fields[name].split()[0]) * 1024


def _kernel_threads_cpu_seconds() -> dict[int, float]:
    seconds = {}
    for path in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            flags = int((path / "stat").read_bytes().rpartition(b")")[2].split()[6])
            if flags & _KERNEL_THREAD_FLAG:
                seconds[int(path.name)] = process_cpu_seconds(int(path.name))
    return seconds


@dataclass(frozen=True)
class Activity:
    """The counters of the CPUs and the disk themselves."""

    at_seconds: float
    idle_seconds: list[float]
    """Of each CPU. Waiting for the disk is idle too."""
    steal_seconds: float
    written_bytes: int
    disk_busy_seconds: float
    disk_request_seconds: float
    """The time that all requests took, added up."""

    def since(self, before: "Activity") -> Saturation:
        seconds = self.at_seconds - before.at_seconds
        idle_seconds = max(now - then for now, then in zip(self.idle_seconds, before.idle_seconds, strict=True))
        return Saturation(
            seconds=seconds,
            cpu_busy_share=1 - idle_seconds / seconds,
            disk_busy_share=(self.disk_busy_seconds - before.disk_busy_seconds) / seconds,
            disk_queue_length=(self.disk_request_seconds - before.disk_request_seconds) / seconds,
            written_bytes=self.written_bytes - before.written_bytes,
            steal_seconds=self.steal_seconds - before.steal_seconds,
        )


@dataclass(frozen=True)
class Counters:
    broker_cpu_seconds: float
    compiler_cpu_seconds: float
    kernel_threads_cpu_seconds: dict[int, float]
    load_cpu_seconds: float
    """Of this process and of its children that have ended."""
    activity: Activity


class Machine:
    """The CPUs that a comparison uses, and the disk under `directory`."""

    def __init__(self, cpus: Collection[int], directory: Path) -> None:
        self.directory = directory
        self.cpus = list(cpus)
        device = directory.stat().st_dev
        self._disk_counters = Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}/stat")
        if not self._disk_counters.exists():
            raise Failure(f"{directory} is not on a block device whose writes can be counted: give --directory")
        if not _kernel_threads_cpu_seconds():
            raise Failure("the kernel's threads are hidden, as in a container, so their CPU time can't be counted")

    def require_room(self) -> None:
        if field_bytes("/proc/meminfo", "MemAvailable") < _RESERVE_BYTES:
            raise Failure("stopped, because less than 2 GiB of memory is left")
        if shutil.disk_usage(self.directory).free < _RESERVE_BYTES:
            raise Failure(f"stopped, because less than 2 GiB is left on the disk of {self.directory}")

    def settle(self, pids: Collection[int], cpu_seconds: Callable[[int], float] = broker_cpu_seconds) -> float:
        """Lets a broker finish what it put off, then has the kernel write all that is dirty.

        Gives the CPU time that the kernel spent on that in this process.
        """
        deadline = time.monotonic() + _MAX_SETTLE_SECONDS
        while time.monotonic() < deadline:
            spent, written = sum(map(cpu_seconds, pids)), self.activity().written_bytes
            time.sleep(_QUIET_INTERVAL_SECONDS)
            cpu_share = (sum(map(cpu_seconds, pids)) - spent) / _QUIET_INTERVAL_SECONDS / len(pids)
            if cpu_share < _QUIET_CPU_SHARE and self.activity().written_bytes - written < _QUIET_WRITTEN_BYTES:
                break
        before = time.process_time()
        os.sync()
        return time.process_time() - before

    def activity(self) -> Activity:
        lines = {name: fields for name, *fields in map(str.split, Path("/proc/stat").read_text().splitlines())}
        cpus = [[int(ticks) / os.sysconf("SC_CLK_TCK") for ticks in lines[f"cpu{cpu}"]] for cpu in self.cpus]
        disk = map(int, self._disk_counters.read_text().split())
        _, _, _, _, _, _, written_sectors, _, _, busy_ms, request_ms, *_ = disk
        return Activity(
            at_seconds=time.monotonic(),
            idle_seconds=[idle + waiting for _, _, _, idle, waiting, *_ in cpus],
            steal_seconds=sum(steal for _, _, _, _, _, _, _, steal, *_ in cpus),
            written_bytes=written_sectors * _SECTOR_BYTES,
            disk_busy_seconds=busy_ms / 1000,
            disk_request_seconds=request_ms / 1000,
        )

    def read(self, pids: Collection[int]) -> Counters:
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        return Counters(
            activity=self.activity(),
            broker_cpu_seconds=sum(map(broker_cpu_seconds, pids)),
            compiler_cpu_seconds=sum(map(_compiler_cpu_seconds, pids)),
            kernel_threads_cpu_seconds=_kernel_threads_cpu_seconds(),
            load_cpu_seconds=time.process_time() + children.ru_utime + children.ru_stime,
        )

    def usage_since(self, before: Counters, pids: Collection[int], peak_resident_bytes: int) -> Usage:
        """To be called as the load ends. Counts on until all that it left to do is done."""
        steal_under_load = self.activity().since(before.activity).steal_seconds
        sync_cpu_seconds = self.settle(pids)
        after = self.read(pids)
        whole = after.activity.since(before.activity)
        broker = after.broker_cpu_seconds - before.broker_cpu_seconds
        compiler = after.compiler_cpu_seconds - before.compiler_cpu_seconds
        # A worker that has ended meanwhile is left out: the kernel ends only those that were idle for minutes.
        kernel = sync_cpu_seconds + sum(
            spent - before.kernel_threads_cpu_seconds.get(pid, 0)
            for pid, spent in after.kernel_threads_cpu_seconds.items()
        )
        load = after.load_cpu_seconds - before.load_cpu_seconds - sync_cpu_seconds
        idle = sum(after.activity.idle_seconds) - sum(before.activity.idle_seconds)
        busy = whole.seconds * len(self.cpus) - idle - whole.steal_seconds
        return Usage(
            seconds=whole.seconds,
            broker_cpu_seconds=broker,
            compiler_cpu_seconds=compiler,
            kernel_cpu_seconds=kernel,
            load_cpu_seconds=load,
            other_cpu_seconds=max(0, busy - broker - compiler - kernel - load),
            steal_seconds=steal_under_load,
            written_bytes=whole.written_bytes,
            peak_resident_bytes=peak_resident_bytes,
        )
