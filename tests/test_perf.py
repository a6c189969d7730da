"""perf/run: how runs become figures and verdicts, and that every row can be run. No test here judges a speed."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import harness
from compare import report, rows
from compare.machine import process_cpu_seconds
from compare.results import Events, Latency, Phase, Results, Run, Saturation, Strain, Trial, Usage, Work

pytestmark = pytest.mark.klamm_only

FLAT_OUT, FIXED_RATE = Phase.FLAT_OUT, Phase.FIXED_RATE


def small_run(contender, phase, *, requests=1000, kernel_seconds=0.0, p99_ms=1.0, steal_seconds=0.0):
    work = Work(1, requests, requests, 170 * requests, Latency(1, 1, 1, p99_ms, p99_ms, p99_ms))
    return Run("small", phase, contender, work, Usage(1, 1, 0, kernel_seconds, 0, 0, steal_seconds, 0, 0), 1)


def cells(tables, row, label):
    """Of a figure's line: Klamm's, Kafka's, the ratio, the goal and the result."""
    (found,) = (line for line in tables.splitlines() if line.startswith(f"| {row} | {label} |"))
    return [cell.strip() for cell in found.split("|")[3:-1]]


def line(label, *runs):
    return cells(report.render(Results({}, 0, list(runs)), rows.choose(["small"])), "small", label)


def test_kafka_gets_its_better_variant_for_each_figure():
    runs = [
        small_run("Kafka", FLAT_OUT, requests=1000),
        small_run("Kafka, 1+1 threads", FLAT_OUT, requests=1500),
        small_run("Klamm", FLAT_OUT, requests=2400),
        small_run("Kafka", FIXED_RATE, p99_ms=4),
        small_run("Kafka, 1+1 threads", FIXED_RATE, p99_ms=9),
        small_run("Klamm", FIXED_RATE, p99_ms=1),
    ]
    assert line("requests per CPU-second", *runs) == ["2,400", "1,500", "1.60x", "≥ 2x", "**missed**"]
    assert line("p99, ms", *runs) == ["1.00", "4.00", "0.250x", "≤ 0.5x", "met"]


def test_kernel_workers_are_charged_to_the_broker_over_all_its_runs():
    runs = [small_run("Klamm", FLAT_OUT), small_run("Klamm", FLAT_OUT, kernel_seconds=2)]
    assert line("requests per CPU-second", *runs) == ["500", "", "", "≥ 2x", ""]


def test_latencies_with_steal_time_are_never_judged():
    klamm, disturbed = small_run("Klamm", FIXED_RATE), small_run("Kafka", FIXED_RATE, p99_ms=50, steal_seconds=0.01)
    assert line("p99, ms", klamm, disturbed) == ["1.00", "50.0†", "0.020x", "≤ 0.5x", "not judged"]
    assert line("p99, ms", klamm, disturbed, small_run("Kafka", FIXED_RATE))[1:] == [
        "1.00",
        "1.00x",
        "≤ 0.5x",
        "**missed**",
    ]


def test_a_silent_failover_is_judged_by_the_impatient_client_and_by_its_worst_trial_too():
    row = "failover-silence"
    waits = {
        (Phase.IMPATIENT_CLIENT, "Klamm"): [2, 4, 2.5],
        (Phase.IMPATIENT_CLIENT, "Kafka"): [10, 9, 8],
        (Phase.DEFAULT_CLIENT, "Klamm"): [30],
        (Phase.DEFAULT_CLIENT, "Kafka"): [30],
    }
    trials = [Trial(row, *key, 1, 1, seconds) for key, each in waits.items() for seconds in each]
    tables = report.render(Results({}, 0, trials=trials), rows.choose([row]))
    assert cells(tables, row, "longest wait, impatient client, median, s")[2:] == ["0.278x", "≤ 0.333x", "met"]
    assert cells(tables, row, "longest wait, impatient client, worst, s")[2:] == ["0.400x", "≤ 0.333x", "**missed**"]
    assert cells(tables, row, "longest wait, default client, s")[2:] == ["1.00x", "", ""]


def test_a_machine_that_was_not_saturated_misses_the_row():
    strain = Strain("saturation", Phase.SATURATED, "Klamm", Events(), Saturation(600, 1, 0.5, 1, 0, 0), 0, 0)
    tables = report.render(Results({}, 0, strains=[strain]), rows.choose(["saturation"]))
    assert cells(tables, "saturation", "nodes fenced")[-1] == "met"
    assert cells(tables, "saturation", "the less busy CPU, % busy")[-1] == "met"
    assert cells(tables, "saturation", "disk, % busy")[-1] == "**missed**"


def test_the_cpu_time_of_threads_that_have_ended_is_counted():
    program = """
import threading, time
def work():
    while time.thread_time() < 0.2: pass
thread = threading.Thread(target=work)
thread.start(); thread.join(); print(flush=True); input()
"""
    with subprocess.Popen([sys.executable, "-c", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        seconds = process_cpu_seconds(process.pid)
        process.communicate(b"\n")
    assert seconds >= 0.2


@pytest.fixture
def directory():
    """On a real disk, which /tmp often is not."""
    with tempfile.TemporaryDirectory(dir=harness.REPOSITORY / "target") as name:
        yield Path(name)


def test_every_row_runs_on_klamm(pytestconfig, directory):
    broker_cpu, load_cpu, *_ = sorted(os.sched_getaffinity(0))
    options = {
        "only": "klamm",
        "seconds": 0.1,
        "rounds": 1,
        "warm-up-seconds": 0,
        "read-mib": 4,
        "members": 5,
        "offsets": 300,
        "trials": 1,
        "saturation-seconds": 1,
        "pause-seconds": 4,
        "load": "--partitions=16",
        "broker-cpu": broker_cpu,
        "load-cpu": load_cpu,
        "klamm-binary": pytestconfig.getoption("binary") or harness.build(),
        "bench-binary": harness.build("klamm-bench"),
        "directory": directory,
        "json": directory / "runs.json",
    }
    command = [harness.REPOSITORY / "perf/run", *(f"--{key}={value}" for key, value in options.items())]
    command += ["--no-default-client", "--no-group-waits"]
    tables = harness.run(command, timeout_seconds=5 * harness.PATIENCE_SECONDS).stdout

    for row in rows.ROWS:
        for figure in row.figures:
            is_left_out = figure.phase == Phase.DEFAULT_CLIENT and row.fault.is_silent
            assert (f"| {row.name} | {figure.label} |" in tables) != is_left_out
    # The pause is longer than a session and an election timeout.
    for label in "nodes fenced", "controller elections", "leader changes":
        assert cells(tables, "saturation", label)[-1] == "**missed**"
    runs = json.loads(options["json"].read_text())["runs"]
    assert all(run["work"]["records"] > 0 for run in runs if run["phase"] != Phase.IDLE)
    assert list(directory.iterdir()) == [options["json"]]
