"""Compacted topics, as real clients and Kafka's dump tool find them."""

import random

import pytest

from clients import CODECS, Admin, Record
from harness import wait_for
from support import dump
from support.compaction import CLEANER, compact_all, last_values, updates
from support.samples import MIB

pytestmark = pytest.mark.few_variants


def test_each_client_reads_the_last_values_and_the_dump_tool_the_files(start_broker, variant, clients):
    broker = start_broker(variant | CLEANER)
    admin, generator = Admin(clients["java"], broker), random.Random(0)
    topic = admin.create_topic({"cleanup.policy": "compact", "min.cleanable.dirty.ratio": 0})
    sent = []
    for codec in CODECS:
        for name in ("java", "franz"):
            records = updates(generator, 200)
            clients[name].produce(broker.address, topic, records, codec=codec, max_batch_bytes=4000)
            sent += records
    sent += compact_all(clients["franz"], admin, broker, topic, sent)

    expected = last_values(sent)
    for client in clients.values():
        for max_bytes in (1, MIB):
            found = client.consume(broker.address, topic, max_bytes=max_bytes)
            assert {record.offset: record for record in found} == expected
        assert client.offset(broker.address, topic, 0) == min(expected)
    gone = next(offset for offset in range(min(expected), len(sent)) if offset not in expected)
    following = clients["java"].consume(broker.address, topic, offset=gone)
    assert [record.offset for record in following] == [offset for offset in expected if offset > gone]

    broker.stop()
    directory = broker.log_directory / f"{topic}-0"
    assert dump.verify([directory], compacted=True)[directory].offsets == list(expected)


@pytest.mark.klamm_only
def test_an_idle_topic_is_compacted_to_nothing_and_read_to_its_end(start_broker, clients):
    """Kafka drops a tombstone only when further records make a pass due."""
    broker, java = start_broker(CLEANER), clients["java"]
    settings = {"cleanup.policy": "compact", "max.compaction.lag.ms": 100, "delete.retention.ms": 0}
    topic = Admin(java, broker).create_topic(settings)
    java.produce(broker.address, topic, [Record("key", "value"), Record("key", None)])
    wait_for("an empty topic", lambda: java.consume(broker.address, topic) == [])
    assert clients["kcat"].consume(broker.address, topic) == []

    # franz-go does not tell its position, so only a record shows that it has passed an empty batch.
    assert java.produce(broker.address, topic, [Record("later", "value")]) == [(0, 2)]
    for client in clients.values():
        assert client.consume(broker.address, topic) == [Record("later", "value")]
