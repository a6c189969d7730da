"""Runs klamm-bench against one contender, and watches the machine meanwhile."""

import contextlib
import json
import shlex
import signal
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path

from harness import PATIENCE_SECONDS, Failure, run

from .contenders import Contender
from .health import ends_of_logs
from .machine import Machine, field_bytes
from .results import Disk, Latency, Work

_WATCH_INTERVAL_SECONDS = 0.25


def _parse(output: str) -> Work:
    report = json.loads(output)
    latency, end_to_end = (Latency(**report[key]) if report.get(key) else None for key in ("latency", "end_to_end"))
    return Work(report["seconds"], report["requests"], report["records"], report["bytes"], latency, end_to_end)


def measure_disk(binary: Path, directory: Path, seconds: float) -> Disk:
    def write(*arguments: str) -> str:
        return run([binary, "disk", directory, "--json", f"--seconds={seconds}", *arguments]).stdout

    large = [json.loads(write(f"--writers={writers}")) for writers in (1, 4)]
    return Disk(
        bytes_per_second=max(report["bytes"] / report["seconds"] for report in large),
        one_block_p50_ms=json.loads(write("--write-bytes=4096"))["latency"]["p50_ms"],
    )


class Bench:
    def __init__(self, binary: Path, contender: Contender, machine: Machine) -> None:
        self.binary, self.contender, self._machine = binary, contender, machine
        self.peak_resident_bytes = 0
        """Of all nodes together, while this was watching."""

    def watch(self) -> None:
        self._machine.require_room()
        resident_bytes = sum(field_bytes(f"/proc/{pid}/status", "VmRSS") for pid in self.contender.pids)
        self.peak_resident_bytes = max(self.peak_resident_bytes, resident_bytes)

    def run(self, *arguments: object) -> Work:
        with self._start(*arguments, "--quiet") as process:
            return _parse(self._finish(process))

    def delete(self, topic: str) -> None:
        with self._start("delete", f"--topic={topic}") as process:
            self._finish(process)

    @contextlib.contextmanager
    def meanwhile(self, *arguments: object) -> Iterator[list[Work]]:
        """Has `produce` under way, and past its warm-up, for the length of the block. Its result joins the list."""
        result: list[Work] = []
        with self._start("produce", *arguments, "--warm-up-seconds=1", "--seconds=3600") as process:
            assert process.stderr
            # The first line of progress comes after a second.
            if (line := process.stderr.readline()).startswith("klamm-bench:"):
                raise Failure(line)
            yield result
            process.send_signal(signal.SIGINT)
            result.append(_parse(self._finish(process)))

    @contextlib.contextmanager
    def begun(self, *arguments: object) -> Iterator[tuple[str, Callable[[], Work]]]:
        """Gives a command's first line of progress, and what waits for its result."""
        with self._start(*arguments) as process:
            assert process.stderr
            yield process.stderr.readline(), lambda: _parse(self._finish(process))

    @contextlib.contextmanager
    def _start(self, *arguments: object) -> Iterator[subprocess.Popen[str]]:
        node = self.contender.nodes[0]
        target = [f"--bootstrap-server={node.address}", f"--timeout-seconds={PATIENCE_SECONDS:.0f}"]
        command = [*node.enter, self.binary, *arguments, "--json", *target]
        words = list(map(str, command))
        with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
            try:
                yield process
            finally:
                process.kill()

    def _finish(self, process: subprocess.Popen[str]) -> str:
        while True:
            try:
                output, errors = process.communicate(timeout=_WATCH_INTERVAL_SECONDS)
                break
            except subprocess.TimeoutExpired:
                self.watch()
        self.watch()
        if process.returncode != 0:
            assert isinstance(process.args, list)
            raise Failure(f"{shlex.join(process.args)}\n{errors}\n{ends_of_logs(self.contender.nodes)}")
        return output
