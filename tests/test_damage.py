"""A bit that flips in a stopped node's segment."""

from dataclasses import dataclass
from pathlib import Path

import pytest

from clients import LATEST, Admin
from harness import Broker, run
from support import dump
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


@pytest.fixture(params=[(10, 13), (20, 23)], ids=["rolled-segment", "last-segment"])
def damage(request, start_broker, java):
    """A running broker that was stopped cleanly, and started again with one bit changed."""
    base_offset, offset = request.param
    broker = start_broker({})
    admin = Admin(java, broker)
    topics = [admin.create_topic({"segment.bytes": MIB}) for _ in range(2)]
    for topic in topics:
        java.produce(broker.address, topic, RECORDS)
    broker.stop()
    segment = broker.log_directory / f"{topics[0]}-0" / f"{base_offset:020}.log"
    content = bytearray(segment.read_bytes())
    content[content.index(RECORDS[offset].value.encode()) + 5000] ^= 1
    segment.write_bytes(content)
    broker.start()
    assert java.consume(broker.address, topics[1]) == RECORDS
    return Damage(broker, *topics, segment, offset)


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
def test_repair_brings_the_partition_back(damage, java):
    broker, topic = damage.broker, damage.topic
    assert Fetch(broker, topic, damage.offset, MIB).response() == (KAFKA_STORAGE_ERROR, b"")
    repair = [broker.binary, "repair", broker.properties]
    assert run(repair, check=False).returncode != 0, "a running node must not be repaired"
    broker.stop()

    report = run(repair).stdout
    assert f"{topic}-0" in report
    assert f"{damage.sound_topic}-0" not in report
    broker.start()
    assert java.offset(broker.address, topic, LATEST) == damage.offset
    assert java.produce(broker.address, topic, numbered(3)) == written_at(damage.offset, 3)
    assert java.consume(broker.address, topic) == RECORDS[: damage.offset] + numbered(3)
    assert java.consume(broker.address, damage.sound_topic) == RECORDS
    broker.stop()
    (found,) = dump.verify([damage.segment.parent]).values()
    assert found.offsets == list(range(damage.offset + 3))
