"""kill -9 under load. The page cache outlives a killed process, so power cuts are the simulator's to test."""

import random
import time

import pytest

from clients import Admin
from support import dump
from support.samples import MIB
from support.traffic import Traffic

PARTITIONS = 6


def kill_repeatedly(broker, traffic, kills, generator):
    """Each kill comes when all producers are getting acknowledgements. Every third is followed by one in recovery."""
    for kill in range(kills):
        traffic.wait_for_progress()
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
def test_nothing_acknowledged_is_lost_doubled_or_reordered(start_broker, all_clients, pytestconfig, flush_messages):
    seed = pytestconfig.getoption("seed")
    broker = start_broker({"num.shards": 3, "log.journal.checkpoint.bytes": MIB})
    configs = {"segment.bytes": 2 * MIB, "flush.messages": flush_messages}
    topic = Admin(all_clients.java, broker).create_topic(configs, partitions=PARTITIONS)

    with Traffic(broker, topic, PARTITIONS, all_clients, seed) as traffic:
        kill_repeatedly(broker, traffic, pytestconfig.getoption("kills"), random.Random(seed))
        log = traffic.finish_and_check()

    broker.stop()
    found = dump.verify(broker.log_directory / f"{topic}-{n}" for n in range(PARTITIONS)).values()
    assert [(n, offset) for n, partition in enumerate(found) for offset in partition.offsets] == sorted(log)
    print(f"{len(log)} records, {sum(record.size for record in log.values()) // MIB} MiB")
