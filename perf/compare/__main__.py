"""Builds, starts the brokers, runs the rows and prints the tables."""

import contextlib
import dataclasses
import itertools
import json
import os
import platform
import re
import shlex
import shutil
import signal
import sys
import tempfile
import time
from operator import attrgetter
from pathlib import Path

import harness
from harness import Failure

from . import contenders, report, rows
from .machine import Machine, field_bytes
from .options import Options, parse
from .progress import say
from .results import Results
from .session import Session


def describe(options: Options) -> dict[str, str]:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory_gib = field_bytes("/proc/meminfo", "MemTotal") / 1024**3
    file_system = harness.run(["df", "--output=fstype", options.directory]).stdout.split()[-1]
    setup = {
        "Command": f"`{shlex.join(['perf/run', *sys.argv[1:]])}`",
        "Machine": f"{os.cpu_count()} CPUs ({model[1] if model else platform.machine()}), {memory_gib:.0f} GiB, "
        f"Linux {platform.release()}, {file_system}",
    }
    if options.only != "klamm":
        setup["Kafka"] = f"{harness.KAFKA_VERSION} on {harness.run(['java', '--version']).stdout.splitlines()[0]}"
    return setup


def check(options: Options) -> None:
    """Refuses now what would otherwise fail minutes into the run."""
    allowed = os.sched_getaffinity(0)
    if len({options.broker_cpu, options.load_cpu} & allowed) != 2:
        raise Failure(f"--broker-cpu and --load-cpu must be two of the CPUs {sorted(allowed)}")
    if options.profile and not shutil.which("perf"):
        raise Failure("--profile needs perf, which is not on the PATH")
    if options.json:
        options.json.touch()
    if options.logs:
        options.logs.mkdir(parents=True, exist_ok=True)


def binary(given: Path | None, name: str) -> Path:
    if given:
        return given.resolve(strict=True)
    say(f"building {name}")
    return harness.build(name, profile="release")


def run_stage(stage: rows.Stage, staged: list[rows.Row], session: Session) -> None:
    with contextlib.ExitStack() as stack:
        for contender in session.contenders:
            say(f"starting {contender.name}")
            # What a build left dirty must not slow a start that syncs.
            os.sync()
            stack.enter_context(contender.system)
            if session.options.logs:
                stack.callback(contender.save_logs, session.options.logs / stage.name.lower())
            if stage.takes_turns:
                contender.pause()
        for row in staged:
            session.run(row)


def compare(options: Options) -> None:
    check(options)
    options.directory.mkdir(parents=True, exist_ok=True)
    machine = Machine([options.broker_cpu, options.load_cpu], options.directory)
    bench_binary = binary(options.bench_binary, "klamm-bench")
    klamm_binary = binary(options.klamm_binary, "klamm") if options.only != "kafka" else None
    results = Results(describe(options), options.steal_limit_percent)
    chosen = rows.choose(options.rows)

    began = time.monotonic()
    # Every klamm-bench inherits this.
    os.sched_setaffinity(0, [options.load_cpu])
    try:
        for stage, grouped in itertools.groupby(chosen, attrgetter("stage")):
            staged = list(grouped)
            with contextlib.ExitStack() as stack:
                directory = stack.enter_context(tempfile.TemporaryDirectory(prefix="perf-", dir=options.directory))
                rivals = contenders.make(options, stage, Path(directory), klamm_binary, stack)
                for together in [rivals] if stage.takes_turns else [[rival] for rival in rivals]:
                    run_stage(stage, staged, Session(options, machine, bench_binary, together, results))
    finally:
        # A failure or an interruption keeps the runs that came before it.
        results.setup["Took"] = f"{(time.monotonic() - began) / 60:.1f} minutes"
        if results.outcomes():
            print(report.render(results, chosen), flush=True)
        if options.json:
            options.json.write_text(json.dumps(dataclasses.asdict(results), indent=2) + "\n")


def main() -> None:
    # Paused brokers must not be left behind.
    for ending in signal.SIGTERM, signal.SIGHUP:
        signal.signal(ending, signal.default_int_handler)
    try:
        compare(parse())
    except (Failure, OSError) as error:
        sys.exit(f"perf/run: {error}")
    except KeyboardInterrupt:
        sys.exit("perf/run: interrupted")


main()
