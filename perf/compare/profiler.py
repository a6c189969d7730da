"""Samples running processes with Linux's perf."""

import contextlib
import subprocess
from collections.abc import Collection, Iterator
from pathlib import Path

from harness import Failure


@contextlib.contextmanager
def record(pids: Collection[int], path: Path) -> Iterator[None]:
    """Records call stacks for the length of the block."""
    path.parent.mkdir(parents=True, exist_ok=True)
    targets = ",".join(map(str, pids))
    options = ["-g", "--no-buildid-cache", "--control=fd:0,1", "--delay=-1", f"--pid={targets}", f"--output={path}"]
    pipe = subprocess.PIPE
    with subprocess.Popen(["perf", "record", *options], stdin=pipe, stdout=pipe, stderr=pipe, text=True) as perf:
        assert perf.stdin
        assert perf.stdout
        assert perf.stderr
        try:
            # It answers once it is sampling.
            print("enable", file=perf.stdin, flush=True)
            perf.stdout.readline()
            yield
        finally:
            # Closing its control pipe before it has ended would leave the file unfinished.
            print("stop", file=perf.stdin, flush=True)
            errors = perf.stderr.read()
    if perf.returncode != 0:
        raise Failure(f"perf record failed:\n{errors}")
