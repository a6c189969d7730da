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
    command = ["perf", "record", "-g", "--no-buildid-cache", f"--pid={pid}", f"--output={path}"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as perf:
        try:
            yield
        finally:
            perf.send_signal(signal.SIGINT)
            _, errors = perf.communicate()
    if perf.returncode not in (0, -signal.SIGINT):
        raise Failure(f"perf record failed:\n{errors}")
