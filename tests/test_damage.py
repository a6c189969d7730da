"""A bit that flips in a stopped node's files, and `klamm repair`."""

from dataclasses import dataclass
from pathlib import Path

import pytest

from clients import LATEST, Admin, ProducerOptions
from harness import Broker, Failure, run
from support import dump
from support.batches import flip_bit
from support.fetch import KAFKA_STORAGE_ERROR, Fetch
from support.samples import MIB, numbered, written_at

RECORDS = numbered(25, size=100_000)  # One to a batch, and ten to a segment.


@dataclass
class Damage:
    broker: Broker
    topic: str
    sound_topic: str
    segment: Path
    offset: int
    """Of the record whose value was damaged."""
    segment_end: int
    """The first offset after that record's segment."""


def flip_a_bit(path, record):
    flip_bit(path, path.read_bytes().index(record.value.encode()) + 50)


@pytest.fixture(params=[(10, 13, 20), (20, 23, 25)], ids=["rolled-segment", "last-segment"])
def damage(request, start_broker, java):
    """A running broker that was stopped cleanly, and started again with one bit changed."""
    base_offset, offset, segment_end = request.param
    broker = start_broker({})
    admin = Admin(java, broker)
    topics = [admin.create_topic({"segment.bytes": MIB}) for _ in range(2)]
    for topic in topics:
        java.produce(broker.address, topic, RECORDS)
    broker.stop()
    segment = broker.log_directory / f"{topics[0]}-0" / f"{base_offset:020}.log"
    flip_a_bit(segment, RECORDS[offset])
    broker.start()
    assert java.consume(broker.address, topics[1]) == RECORDS
    return Damage(broker, *topics, segment, offset, segment_end)


@pytest.mark.differs_from_kafka("Kafka serves a damaged batch")
def test_damage_is_never_served(damage, java):
    damaged_key = RECORDS[damage.offset].key.encode()
    for offset in (damage.offset - 2, damage.offset):
        for max_bytes in (MIB, 1):
            error, records = Fetch(damage.broker, damage.topic, offset, max_bytes).response()
            assert damaged_key not in records
    assert error == KAFKA_STORAGE_ERROR
    assert any(str(damage.segment) in line and "klamm repair" in line for line in damage.broker.log().splitlines())
    assert java.produce(damage.broker.address, damage.sound_topic, numbered(1)) == written_at(25, 1)


@pytest.mark.klamm_only
def test_repair_gives_up_the_rest_of_one_segment_and_reuses_no_offset(damage, java, clients):
    broker, topic = damage.broker, damage.topic
    assert Fetch(broker, topic, damage.offset, MIB).response() == (KAFKA_STORAGE_ERROR, b"")
    repair = [broker.binary, "repair", broker.properties]
    assert run(repair, check=False).returncode != 0, "a running node must not be repaired"
    broker.stop()
    damaged = damage.segment.read_bytes()

    report = run(repair).stdout
    assert f"{topic}-0: offsets {damage.offset} to {damage.segment_end - 1} are lost" in report
    assert f"{damage.sound_topic}-0" not in report
    assert [kept.read_bytes() for kept in damage.segment.parent.glob("*.damaged")] == [damaged]
    assert "nothing is damaged" in run(repair).stdout

    broker.start()
    assert java.offset(broker.address, topic, LATEST) == len(RECORDS)
    assert java.produce(broker.address, topic, numbered(3)) == written_at(len(RECORDS), 3)
    lost = range(damage.offset, damage.segment_end)
    expected = [(offset, record) for offset, record in enumerate(RECORDS + numbered(3)) if offset not in lost]
    for name, client in clients.items():
        assert [(record.offset, record) for record in client.consume(broker.address, topic)] == expected, name
    assert java.consume(broker.address, damage.sound_topic) == RECORDS
    broker.stop()
    (found,) = dump.verify([damage.segment.parent]).values()
    assert found.offsets == [offset for offset, _ in expected]


@pytest.mark.klamm_only
def test_a_damaged_journal_stops_the_start_until_it_is_repaired(start_broker, java):
    broker = start_broker({"num.shards": 1})
    topic, records = Admin(java, broker).create_topic(), numbered(10)
    producer = java.producer(broker.address, topic, ProducerOptions())
    for record in records:
        producer.send([record], window=0)
    assert producer.close() == written_at(0, 10)
    broker.kill()
    (journal,) = (p for p in broker.log_directory.glob("*.journal") if records[4].value.encode() in p.read_bytes())
    flip_a_bit(journal, records[4])

    with pytest.raises(Failure, match=f"{journal.name}.*klamm repair"):
        broker.start()
    assert str(journal) in run([broker.binary, "repair", broker.properties]).stdout
    broker.start()
    kept = java.consume(broker.address, topic)
    assert len(kept) >= 4
    assert kept == records[: len(kept)]
    assert java.produce(broker.address, topic, numbered(1)) == written_at(len(kept), 1)


@pytest.mark.klamm_only
def test_damaged_and_missing_indexes_are_rebuilt(start_broker, java):
    broker = start_broker({})
    topic = Admin(java, broker).create_topic({"segment.bytes": MIB})
    java.produce(broker.address, topic, RECORDS)
    broker.stop()
    directory = broker.log_directory / f"{topic}-0"
    missing, damaged, _ = sorted(directory.glob("*.index"))
    missing.unlink()
    content = bytearray(damaged.read_bytes())
    content[15] ^= 1
    damaged.write_bytes(content)
    broker.start()
    for offset in (5, 12, 13):
        assert java.consume(broker.address, topic, offset=offset) == RECORDS[offset:]
