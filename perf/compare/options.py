"""The command line."""

import argparse
import fnmatch
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from harness import REPOSITORY

from .rows import ROWS, Row


@dataclass(frozen=True)
class Options:
    rows: list[str]
    only: str | None
    kafka_threads: list[str]
    seconds: float
    warm_up_seconds: float
    rounds: int
    rate: int | None
    no_latency: bool
    read_mib: int
    members: int
    no_group_waits: bool
    offsets: int
    trials: int
    no_default_client: bool
    saturation_seconds: float
    pause_seconds: float
    steal_limit_percent: float
    klamm_settings: list[tuple[str, str]]
    kafka_settings: list[tuple[str, str]]
    topic_settings: list[tuple[str, str]]
    client_settings: list[tuple[str, str]]
    load_options: list[str]
    broker_cpu: int
    load_cpu: int
    directory: Path
    klamm_binary: Path | None
    bench_binary: Path | None
    profile: Path | None
    json: Path | None
    logs: Path | None

    def load_of(self, row: Row) -> list[str]:
        """The arguments of `klamm-bench produce`."""
        settings = {**row.topic_settings, **dict(self.topic_settings)}
        configs = [f"--config={key}={value}" for key, value in settings.items()]
        return [*row.load, f"--topic={row.name}", *configs, *self.load_options]


def _rows(text: str) -> list[str]:
    patterns, known = text.split(","), [row.name for row in ROWS]
    if unknown := [pattern for pattern in patterns if not fnmatch.filter(known, pattern)]:
        raise argparse.ArgumentTypeError(f"there is no row {unknown[0]!r}; choose from {', '.join(known)}")
    return [name for pattern in patterns for name in fnmatch.filter(known, pattern)]


def _setting(text: str) -> tuple[str, str]:
    key, separator, value = text.partition("=")
    if not separator:
        raise argparse.ArgumentTypeError("expected KEY=VALUE")
    return key, value


def _at_least(minimum: float, kind: Callable[[str], float]) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not (value := kind(text)) >= minimum:
            raise argparse.ArgumentTypeError(f"expected at least {minimum}")
        return value

    return number


def parse() -> Options:
    parser = argparse.ArgumentParser(
        prog="perf/run",
        description="Measures Klamm beside Apache Kafka, and prints Markdown tables. See docs/bench.md.",
    )
    names = [row.name for row in ROWS]
    count = _at_least(1, int)

    add = parser.add_argument_group("what to run").add_argument
    add(
        "--rows",
        type=_rows,
        default=names,
        metavar="ROW,...",
        help=f"of {', '.join(names)}; * stands for any text (default: all)",
    )
    add("--only", choices=["klamm", "kafka"], help="leave out the other broker")
    threads = ["default", "one"]
    add("--kafka-threads", choices=threads, nargs=1, default=threads, help="only this variant of Kafka (default: both)")
    add("--seconds", type=_at_least(0.1, float), default=5, help="the length of each run (default: %(default)s)")
    add("--rounds", type=count, default=2, help="how often each broker takes its turn (default: %(default)s)")
    add(
        "--warm-up-seconds",
        type=_at_least(0, float),
        default=25,
        help="for each node in Kafka's first row; its later rows get a third, Klamm's a tenth (default: %(default)s)",
    )
    add("--rate", type=count, help="requests/s at which latency is taken (default: half of Kafka's, or else Klamm's)")
    add("--no-latency", action="store_true", help="leave out the runs at a fixed rate")
    add("--read-mib", type=count, default=1024, help="read or compacted in a run (default: %(default)s)")
    add("--members", type=count, default=500, help="of a group that settles (default: %(default)s)")
    add("--no-group-waits", action="store_true", help="settle without delays, and with quick heartbeats")
    add("--offsets", type=count, default=1_000_000, help="that a coordinator loads (default: %(default)s)")
    add("--trials", type=count, default=3, help="in each settle, load and failover row (default: %(default)s)")
    add("--no-default-client", action="store_true", help="leave out the client that waits 30 s for a silent node")
    add("--saturation-seconds", type=_at_least(1, float), default=600, help="for each broker (default: %(default)s)")
    add(
        "--pause-seconds",
        type=_at_least(0, float),
        default=0,
        help="stop the active controller for this long, halfway through saturation, to see that row fail",
    )
    add(
        "--steal-limit-percent",
        type=_at_least(0, float),
        default=0,
        help="discard the latencies of a run with more steal time than this (default: %(default)s)",
    )

    add = parser.add_argument_group("settings, each of which may be repeated").add_argument
    owners = {
        "klamm": "Klamm",
        "kafka": "Kafka",
        "topic": "the topics that take a load",
        "client": "the impatient client of the failover rows",
    }
    for owner, text in owners.items():
        destination = f"{owner}_settings"
        add(f"--{owner}", dest=destination, type=_setting, action="append", default=[], metavar="KEY=VALUE", help=text)
    add(
        "--load",
        dest="load_options",
        action="append",
        default=[],
        metavar="OPTION",
        help="klamm-bench produce, as in --load=--separate-writes",
    )

    add = parser.add_argument_group("where").add_argument
    add("--broker-cpu", type=int, default=0, help="(default: %(default)s)")
    add("--load-cpu", type=int, default=1, help="(default: %(default)s)")
    add("--directory", type=Path, default=REPOSITORY / "target", help="on the disk to measure (default: target)")
    add("--klamm-binary", type=Path, help="use this in place of building one")
    add("--bench-binary", type=Path, help="use this in place of building one")

    add = parser.add_argument_group("output").add_argument
    add("--profile", type=Path, metavar="DIRECTORY", help="add a run of Klamm under perf record to each row")
    add("--json", type=Path, metavar="FILE", help="save every run's raw figures")
    add("--logs", type=Path, metavar="DIRECTORY", help="save every node's log")
    return Options(**vars(parser.parse_args()))
