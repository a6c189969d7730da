"""Fetching and looking up offsets, with each of the three clients."""

import dataclasses
import subprocess

import pytest

from clients import EARLIEST, LATEST, ProducerOptions, Refused
from harness import wait_for
from support.samples import MIB, now_ms, numbered, written_at


def test_a_new_topic_is_empty_and_ends_at_zero(broker, admin, client):
    topic = admin.create_topic()
    assert [client.offset(broker.address, topic, time) for time in (EARLIEST, LATEST, 1)] == [0, 0, -1]
    assert client.consume(broker.address, topic) == []


@pytest.mark.parametrize("codec", ["none", "gzip"])
def test_an_offset_inside_a_batch(broker, admin, client, franz, codec):
    topic, records = admin.create_topic(), numbered(4)
    for batch in (records[:2], records[2:]):
        franz.produce(broker.address, topic, batch, codec=codec, linger_ms=1000)
    for offset in (1, 3):
        assert client.consume(broker.address, topic, offset=offset) == records[offset:]


def test_batches_larger_than_the_fetch_limit(broker, admin, client, java):
    topic, records = admin.create_topic(), numbered(5, size=100_000)
    java.produce(broker.address, topic, records)
    assert client.consume(broker.address, topic, max_bytes=1024) == records


def test_an_offset_outside_the_log(broker, admin, client, franz):
    topic, records = admin.create_topic(), numbered(10)
    franz.produce(broker.address, topic, records)
    admin.call("delete_records", topic=topic, partition=0, offset=4)
    for offset in (3, 11):
        with pytest.raises(Refused, match="OFFSET_OUT_OF_RANGE"):
            client.consume(broker.address, topic, offset=offset)
    assert client.consume(broker.address, topic, offset=4) == records[4:]


@pytest.mark.parametrize("codec", ["none", "zstd"])
def test_seeking_by_time_across_segments(broker, admin, clients, java, codec):
    topic, start = admin.create_topic({"segment.bytes": MIB}), now_ms() - 3_600_000
    times = [start + 10 * n - 25 * (n % 7 == 3) for n in range(3000)]  # Every seventh record is out of order.
    records = [dataclasses.replace(r, timestamp=t) for r, t in zip(numbered(3000, size=2000), times, strict=True)]
    assert java.produce(broker.address, topic, records, codec=codec) == written_at(0, 3000)
    for name, client in clients.items():
        for wanted in (1, times[703], times[1500] + 1, times[2345], max(times), max(times) + 1):
            expected = next((offset for offset, time in enumerate(times) if time >= wanted), -1)
            assert client.offset(broker.address, topic, wanted) == expected, (name, wanted - start)
        assert client.consume(broker.address, topic, offset=703) == records[703:], name
    assert admin.call("max_timestamp", topic=topic, partition=0) == [times.index(max(times)), max(times)]


def test_a_parked_fetch_is_answered_when_a_record_arrives(broker, admin, kcat, franz, tmp_path):
    """The fetch would otherwise wait for longer than the test does."""
    topic, output = admin.create_topic(), tmp_path / "keys"
    patient = ["-Xfetch.wait.max.ms=290000", "-Xsocket.timeout.ms=300000"]
    command = kcat.consumer_command(broker.address, topic, "-p0", "-o0", "-u", "-f", "%k\n", *patient)
    producer = franz.producer(broker.address, topic, ProducerOptions())
    with output.open("w") as file, subprocess.Popen(command, stdout=file) as consumer:
        try:
            for record in numbered(5):
                producer.send([record], window=0)
                wait_for(record.key, lambda key=record.key: output.read_text().endswith(f"{key}\n"))
        finally:
            consumer.kill()
    assert producer.close() == written_at(0, 5)
    assert output.read_text().split() == [record.key for record in numbered(5)]
