"""Retention by time and by size."""

import dataclasses

import pytest

from clients import EARLIEST, LATEST, Refused
from harness import wait_for
from support.samples import MIB, now_ms, numbered, written_at

HOUR_MS = 3_600_000
RECORD_BYTES = 100_000
RECORDS_PER_SEGMENT = 10  # The Java client sends a record of this size as a batch of its own.


def dated(records, timestamp):
    return [dataclasses.replace(record, timestamp=timestamp) for record in records]


def wait_for_start(broker, client, topic, offset):
    wait_for(f"the log to start at {offset}", lambda: client.offset(broker.address, topic, EARLIEST) >= offset)
    assert client.offset(broker.address, topic, EARLIEST) == offset


def test_by_size(broker, admin, java):
    topic, records = admin.create_topic({"segment.bytes": MIB}), numbered(55, size=RECORD_BYTES)
    java.produce(broker.address, topic, records)
    admin.set_topic_config(topic, "retention.bytes", str(2 * MIB))

    # Segments go while what remains is still at least the limit: 25 records are, and 15 would not be.
    wait_for_start(broker, java, topic, 3 * RECORDS_PER_SEGMENT)
    assert java.consume(broker.address, topic, offset=30) == records[30:]
    with pytest.raises(Refused, match="OFFSET_OUT_OF_RANGE"):
        java.consume(broker.address, topic, offset=29)
    directory = broker.log_directory / f"{topic}-0"
    wait_for("the files to go", lambda: min(int(path.stem) for path in directory.glob("*.log")) == 30)


def test_by_time_keeps_a_segment_with_one_recent_record(broker, admin, java):
    topic, records = admin.create_topic({"segment.bytes": MIB}), numbered(35, size=RECORD_BYTES)
    old, recent = dated(records[:29], now_ms() - 2 * HOUR_MS), dated(records[29:], now_ms())
    java.produce(broker.address, topic, old + recent)
    admin.set_topic_config(topic, "retention.ms", str(HOUR_MS))
    wait_for_start(broker, java, topic, 2 * RECORDS_PER_SEGMENT)
    assert java.consume(broker.address, topic, offset=20) == records[20:]


def test_by_time_empties_a_log_and_keeps_its_offsets(broker, admin, java, clients):
    topic = admin.create_topic({"retention.ms": HOUR_MS})
    java.produce(broker.address, topic, dated(numbered(5), now_ms() - 2 * HOUR_MS))
    wait_for_start(broker, java, topic, 5)
    for name, client in clients.items():
        assert [client.offset(broker.address, topic, time) for time in (LATEST, 1)] == [5, -1], name
    assert java.produce(broker.address, topic, numbered(2)) == written_at(5, 2)
    assert java.consume(broker.address, topic, offset=5) == numbered(2)
