"""klamm-bench against a real broker: it counts what the broker holds, and hides neither a loss nor a stall."""

import contextlib
import json
import os
import signal
import subprocess

import pytest

import harness


@pytest.fixture(scope="module")
def bench():
    return harness.build("klamm-bench")


@pytest.fixture(scope="module")
def node(new_broker, tmp_path_factory):
    """One broker for all tests, which outlasts being paused."""
    with new_broker(tmp_path_factory.mktemp("broker"), {"broker.session.timeout.ms": 600_000}) as broker:
        yield broker
        broker.stop()


@pytest.fixture
def broker(node, request):
    request.node.brokers = [node]
    return node


@pytest.fixture
def command(bench, broker):
    return lambda words: [bench, *words.split(), "--json", "--bootstrap-server", broker.address]


@pytest.fixture
def report(command):
    return lambda words: json.loads(harness.run(command(words)).stdout)


@contextlib.contextmanager
def under_way(command):
    """A run that has shown records acknowledged, and goes on until it is interrupted."""
    words = [*command, "--seconds", str(harness.PATIENCE_SECONDS)]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert any("acknowledged" in line and " 0 records in" not in line for line in process.stderr)
            yield process
        finally:
            process.kill()


def interrupt(process):
    process.send_signal(signal.SIGINT)
    return process.communicate(timeout=harness.PATIENCE_SECONDS)


@pytest.mark.parametrize(
    ("load", "records_per_request"),
    [("small", 1), ("keyed --partitions 40", 20), ("batched", 60), ("lz4", 800), ("bulk", 512), ("single", 1)],
)
def test_each_load_is_checked_and_read_again(report, load, records_per_request):
    produced = report(f"produce {load} --requests 30")
    assert produced["requests"] == 30
    assert produced["records"] == produced["checked_records"] == 30 * records_per_request

    consumed = report(f"consume --topic bench-{load.split()[0]} --consumers 3")
    assert (consumed["records"], consumed["bytes"]) == (produced["records"], produced["bytes"])


def test_a_fixed_rate_is_kept_and_a_tail_reads_it_all(report):
    result = report("produce small --topic tailed --rate 400 --seconds 0.5 --warm-up-seconds 0.25 --tail")
    assert (result["requests"], result["checked_records"]) == (200, 300)
    assert 0 < result["end_to_end"]["p50_ms"] <= result["end_to_end"]["max_ms"]


def test_the_check_allows_for_earlier_records_and_a_broker_that_recompresses(report):
    for _ in range(2):
        result = report("produce lz4 --topic recompressed --config compression.type=gzip --requests 3")
        assert result["checked_records"] == 2400


def test_the_check_fails_when_acknowledged_records_are_gone(command, admin):
    with under_way(command("produce single --topic losing --rate 100")) as process:
        admin.call("delete_records", topic="losing", partition=0, offset=1)
        output, errors = interrupt(process)
    assert (process.returncode, output) == (1, "")
    assert "the check failed" in errors


def test_a_stall_counts_against_every_request_that_was_due(command, broker):
    with under_way(command("produce single --topic stalled --rate 100")) as process:
        os.kill(broker.pid, signal.SIGSTOP)
        try:
            assert any(" 0 records in" in line for line in process.stderr)
        finally:
            os.kill(broker.pid, signal.SIGCONT)
        result = json.loads(interrupt(process)[0])
    # One request was in flight during a stall of at least a second, but 100 were due, and waited 0.5 s on average.
    assert result["latency"]["mean_ms"] * result["requests"] > 0.9 * 100 * 500
    assert result["checked_records"] == result["requests"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("consume --topic absent", 'topic "absent"'),
        ("produce single --topic refused --config retention.ms=soon", 'creating topic "refused"'),
        ("produce bulk --topic limited --config max.message.bytes=1000", "producing to partition"),
    ],
)
def test_a_refusal_ends_the_run_with_its_cause(command, words, message):
    result = harness.run(command(words), check=False)
    assert (result.returncode, result.stdout) == (1, "")
    assert message in result.stderr


def test_each_group_commits_at_least_once_and_is_checked(report):
    result = report("commit --groups 100 --partitions 3 --seconds 0")
    assert (result["requests"], result["records"]) == (100, 300)


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_a_group_settles(report, protocol):
    assert report(f"settle {protocol} --members 4 --partitions 10 --heartbeat-ms 20")["records"] >= 10


def test_a_deleted_topic_is_gone_at_once(command, report):
    report("produce single --topic deleted --requests 1")
    harness.run(command("delete --topic deleted"))
    assert "UnknownTopicOrPartition" in harness.run(command("consume --topic deleted"), check=False).stderr


def test_the_disk_is_measured_and_left_clean(bench, tmp_path):
    result = json.loads(harness.run([bench, "disk", tmp_path, "--json", "--seconds", "0.1"]).stdout)
    assert result["bytes"] >= 2**20
    assert list(tmp_path.iterdir()) == []
