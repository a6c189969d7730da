"""The row in which a broker compacts a log that it has just been sent."""

import contextlib
import time
from dataclasses import dataclass, replace
from pathlib import Path

from harness import wait_for

from . import wire
from .bench import Bench
from .options import Options
from .results import Work
from .rows import MIB

TOPIC = "table"
SEGMENTS = 8
BATCH_BYTES = 16_384
RECORDS_PER_BATCH = 130
"""Of a 16-byte key and a 100-byte value, which make a batch of about that size."""
KEYS_PER_MIB = 500
RATE_MEANWHILE = 5000


@dataclass(frozen=True)
class Table:
    """A log that is not compacted until it is told to be."""

    options: Options

    def fill(self, bench: Bench) -> None:
        mib = self.options.read_mib
        shape = ["--producers=1", "--partitions=1", "--key-bytes=16", "--value-bytes=100"]
        shape += [f"--records-per-batch={RECORDS_PER_BATCH}", f"--keys={KEYS_PER_MIB * mib}"]
        settings = [f"--config=segment.bytes={max(mib // SEGMENTS, 1) * MIB}", "--config=min.cleanable.dirty.ratio=0"]
        requests = f"--requests={max(mib, 3) * MIB // BATCH_BYTES}"
        bench.run("produce", "batched", f"--topic={TOPIC}", *shape, *settings, requests, "--no-check")

    def compact(self, bench: Bench) -> Work:
        """Every rolled segment loses records, so the pass is over when none is left as it was."""
        (node,) = bench.contender.nodes
        *rolled, active = sorted((node.log_directory / f"{TOPIC}-0").glob("*.log"))
        sizes = {path: path.stat().st_size for path in rolled}
        began = time.monotonic()
        wire.set_topic_setting(node, TOPIC, "cleanup.policy", "compact")
        wait_for("compaction", lambda: all(_size(path) != size for path, size in sizes.items()), interval_seconds=0.01)
        return Work(time.monotonic() - began, records=int(active.stem), bytes=sum(sizes.values()))

    def compact_under_load(self, bench: Bench, load: list[str]) -> Work:
        paced = [*load, "--no-check", f"--rate={self.options.rate or RATE_MEANWHILE}"]
        alone = bench.run("produce", *paced, "--warm-up-seconds=1", f"--seconds={self.options.seconds}")
        with bench.meanwhile(*paced) as produced:
            work = self.compact(bench)
        return replace(work, latency=produced[0].latency, latency_alone=alone.latency)


def _size(path: Path) -> int | None:
    with contextlib.suppress(FileNotFoundError):
        return path.stat().st_size
    return None
