"""kill -9 under load. The page cache outlives a killed process, so power cuts are the simulator's to test."""

import contextlib
import random
import subprocess
import time

import pytest

from clients import Admin, Kcat, ProducerOptions, franz_go, java_client
from harness import run, tool, wait_for
from support import dump
from support.load import Load, Stored, breaches
from support.samples import MIB

PARTITIONS = 6


@contextlib.contextmanager
def tailing(broker, topic, path):
    """Kafka's console consumer follows partition 0 through all restarts, and writes each key to `path`."""
    options = {"auto.offset.reset": "none", "reconnect.backoff.max.ms": 100, "retry.backoff.max.ms": 100}
    command = tool("consumer.ConsoleConsumer", "--bootstrap-server", broker.address, "--topic", topic)
    command += ["--partition=0", "--offset=0", "--formatter-property=print.key=true"]
    command += ["--formatter-property=print.value=false", *(f"--command-property={k}={v}" for k, v in options.items())]
    with path.open("w") as output, subprocess.Popen(command, stdout=output) as consumer:
        try:
            yield
        finally:
            consumer.kill()


def read_log(kcat, broker, topic):
    lines = run(kcat.consumer_command(broker.address, topic, "-e", "-f", "%p %o %k %S\n"), timeout_seconds=900).stdout
    rows = map(str.split, lines.splitlines())
    return {(int(partition), int(offset)): Stored(key, int(size)) for partition, offset, key, size in rows}


def wait_for_progress(broker, loads, counts):
    def progressed():
        broker.require_running()
        return all(load.has_passed(count) for load, count in zip(loads, counts, strict=True))

    wait_for("every producer to make progress", progressed, interval_seconds=0.005)


def kill_repeatedly(broker, loads, kills, generator):
    """Each kill comes when all producers are getting acknowledgements. Every third is followed by one in recovery."""
    for kill in range(kills):
        wait_for_progress(broker, loads, [load.finished + generator.randrange(200, 1000) for load in loads])
        broker.kill()
        if broker.name == "klamm":
            shards = generator.choice([n for n in range(1, 6) if n != broker.settings["num.shards"]])
            broker.settings |= {"num.shards": shards, "io.backend": generator.choice(["io_uring", "portable"])}
        if kill % 3 == 2:
            broker.launch()
            time.sleep(generator.uniform(0, broker.ready_seconds))
            broker.kill()
        broker.start()


@pytest.mark.parametrize("flush_messages", [1, 1_000_000], ids=["synced", "unsynced"])
def test_nothing_acknowledged_is_lost_doubled_or_reordered(
    start_broker, java, kcat, pytestconfig, tmp_path, flush_messages
):
    seed = pytestconfig.getoption("seed")
    broker = start_broker({"num.shards": 3, "log.journal.checkpoint.bytes": MIB})
    configs = {"segment.bytes": 2 * MIB, "flush.messages": flush_messages}
    topic = Admin(java, broker).create_topic(configs, partitions=PARTITIONS)

    with contextlib.ExitStack() as stack:
        stack.enter_context(tailing(broker, topic, tmp_path / "tail"))
        loads = []
        for name, client, options, large_share in (
            ("java", stack.enter_context(java_client()), ProducerOptions(partition=None, linger_ms=1), 0.01),
            ("franz", stack.enter_context(franz_go()), ProducerOptions(partition=None, linger_ms=0), 0.01),
            ("kcat", stack.enter_context(Kcat()), ProducerOptions(partition=0, codec="lz4"), 0),
        ):
            producer = client.producer(broker.address, topic, options)
            loads.append(Load(name, producer, seed=seed, large_share=large_share))
            stack.callback(loads[-1].stop)
        kill_repeatedly(broker, loads, pytestconfig.getoption("kills"), random.Random(seed))
        for load in loads:
            load.stop()
        promises = [load.promises() for load in loads]

        log = read_log(kcat, broker, topic)
        assert breaches(promises, log)[:20] == []
        keys = [record.key for (partition, _), record in log.items() if partition == 0]
        wait_for("the consumer to reach the end", lambda: (tmp_path / "tail").read_text().count("\n") >= len(keys))
        assert (tmp_path / "tail").read_text().split() == keys

    broker.stop()
    found = dump.verify(broker.log_directory / f"{topic}-{n}" for n in range(PARTITIONS)).values()
    assert [(n, offset) for n, partition in enumerate(found) for offset in partition.offsets] == sorted(log)
    print(f"{len(log)} records, {sum(record.size for record in log.values()) // MIB} MiB")


def test_the_check_notices_each_kind_of_breach():
    a, b = Stored("a", 1), Stored("b", 1)

    def kinds(outcomes, log):
        return [breach.split(":")[0] for breach in breaches([list(zip([a, b], outcomes, strict=True))], log)]

    assert kinds([(0, 0), (0, 1)], {(0, 0): a, (0, 1): b}) == []
    assert kinds([(0, 0), (0, 1)], {(0, 0): a}) == ["lost"]
    assert kinds([(0, 0), (0, 2)], {(0, 0): a, (0, 1): b, (0, 2): b}) == ["doubled"]
    assert kinds([(0, 1), (0, 0)], {(0, 0): b, (0, 1): a}) == ["reordered"]
    assert kinds([(0, 0), (0, 2)], {(0, 0): a, (0, 2): b}) == ["gap"]
    assert kinds([(0, 0), "OUT_OF_ORDER_SEQUENCE_NUMBER"], {(0, 0): a}) == ["refused"]
