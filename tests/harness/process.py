"""Running commands, waiting for conditions, and keeping what is costly to fetch or build."""

import hashlib
import os
import shlex
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TypeVar

REPOSITORY = Path(__file__).resolve().parents[2]

PATIENCE_SECONDS = 120.0
"""How long anything may take before it is called a hang."""

Command = Sequence[str | Path]
T = TypeVar("T")


class Failure(Exception):
    """A process failed, or something that was waited for did not happen."""


def run(
    command: Command,
    *,
    stdin: str = "",
    check: bool = True,
    cwd: Path | None = None,
    timeout_seconds: float | None = PATIENCE_SECONDS,
) -> subprocess.CompletedProcess[str]:
    """Runs a command to its end and captures its output. With `check`, a non-zero status raises."""
    words = [str(word) for word in command]
    result = subprocess.run(
        words, input=stdin, capture_output=True, text=True, cwd=cwd, timeout=timeout_seconds, check=False
    )
    if check and result.returncode != 0:
        raise Failure(
            f"{shlex.join(words)} ended with status {result.returncode}\n"
            f"{result.stdout[-4000:]}\n{result.stderr[-4000:]}"
        )
    return result


def wait_for(
    what: str,
    attempt: Callable[[], T | None],
    *,
    interval_seconds: float = 0.05,
    timeout_seconds: float = PATIENCE_SECONDS,
) -> T:
    """Polls until `attempt` gives a true value, and returns it."""
    deadline = time.monotonic() + timeout_seconds
    while not (value := attempt()):
        if time.monotonic() > deadline:
            raise Failure(f"gave up waiting for {what}")
        time.sleep(interval_seconds)
    return value


def cached(name: str, inputs: Iterable[Path], fill: Callable[[Path], object]) -> Path:
    """A directory in the user's cache, which `fill` fills once for each content of `inputs`."""
    digest = hashlib.sha256(b"\0".join(path.read_bytes() for path in sorted(inputs))).hexdigest()
    root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "klamm"
    directory = root / f"{name}-{digest[:12]}"
    if not directory.exists():
        root.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=root) as scratch:
            staged = Path(scratch) / name
            staged.mkdir()
            fill(staged)
            # Another run may have filled it meanwhile, with the same content.
            if not directory.exists():
                staged.rename(directory)
    return directory
