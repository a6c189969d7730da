"""Samples a running process with Linux's perf."""

import contextlib
import signal
import subprocess
from collections.abc import Iterator
from pathlib import Path

from harness import Failure


@contextlib.contextmanager
def record(pid: int, path: Path) -> Iterator[None]:
    """Records call stacks for the length of the block."""
    path.parent.mkdir(parents=True, exist_ok=True)
    options = ["-g", "--no-buildid-cache", "--control=fd:0,1", "--delay=-1", f"--pid={pid}", f"--output={path}"]
    pipe = subprocess.PIPE
    with subprocess.Popen(["perf", "record", *options], stdin=pipe, stdout=pipe, stderr=pipe, text=True) as perf:
        assert perf.stdin
        assert perf.stdout
        try:
            # It answers once it is sampling.
            print("enable", file=perf.stdin, flush=True)
            perf.stdout.readline()
            yield
        finally:
            perf.send_signal(signal.SIGINT)
            _, errors = perf.communicate()
    if perf.returncode not in (0, -signal.SIGINT):
        raise Failure(f"perf record failed:\n{errors}")
