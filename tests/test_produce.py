"""Producing, with each of the three clients."""

import pytest

from clients import CODECS, LATEST, Admin, ProducerOptions, Record, topic_name
from harness import wait_for
from support.proxy import AcknowledgementLosingProxy
from support.samples import MIB, now_ms, numbered, written_at


@pytest.mark.parametrize("codec", CODECS)
def test_a_codec_from_each_client_is_read_by_every_client(broker, admin, clients, codec):
    topic, records = admin.create_topic(), numbered(200, size=1000)
    for index, producer in enumerate(clients.values()):
        assert producer.produce(broker.address, topic, records, codec=codec) == written_at(index * 200, 200)
    for name, consumer in clients.items():
        assert consumer.consume(broker.address, topic) == records * 3, name

    # A client falls back to no compression when it dislikes the advertised versions, and says little about it.
    stored = clients["franz"].consume(broker.address, topic)
    for index, name in enumerate(clients):
        assert codec in {record.codec for record in stored[index * 200 :][:200]}, name


@pytest.mark.parametrize("codec", CODECS)
def test_a_codec_from_the_broker_is_read_by_every_client(broker, admin, clients, franz, codec):
    topic = admin.create_topic({"compression.type": "uncompressed" if codec == "none" else codec})
    records = numbered(300, size=1000)  # Several blocks of each codec in one batch.
    for index, sent_as in enumerate(CODECS):
        assert franz.produce(broker.address, topic, records, codec=sent_as) == written_at(index * 300, 300)
    for name, consumer in clients.items():
        assert consumer.consume(broker.address, topic) == records * len(CODECS), name
    assert {record.codec for record in franz.consume(broker.address, topic)} == {codec}


@pytest.mark.parametrize("acks", [1, -1])
def test_without_idempotence(broker, admin, client, acks):
    topic, records = admin.create_topic(), numbered(500)
    assert client.produce(broker.address, topic, records, acks=acks, idempotent=False) == written_at(0, 500)
    assert client.consume(broker.address, topic) == records


def test_without_acknowledgements(broker, admin, client):
    topic, records = admin.create_topic(), numbered(500)
    assert len(client.produce(broker.address, topic, records, acks=0, idempotent=False)) == 500
    wait_for("the records to arrive", lambda: client.offset(broker.address, topic, LATEST) >= 500)
    assert client.consume(broker.address, topic) == records


def test_producing_creates_the_topic(broker, client):
    topic, records = topic_name(), numbered(3)
    assert client.produce(broker.address, topic, records) == written_at(0, 3)
    assert client.consume(broker.address, topic) == records


@pytest.mark.parametrize("producer", ["java", "franz"])
@pytest.mark.parametrize("topic_codec", ["producer", "zstd"])
def test_every_field_comes_back(broker, admin, clients, producer, topic_codec):
    topic, start = admin.create_topic({"compression.type": topic_codec}), now_ms()
    records = [
        Record(None, "no key", timestamp=start),
        Record("no value", None, timestamp=start - 1000),
        Record("", "", timestamp=start + 1000),
        Record("ключ", "値", headers=(("same", "1"), ("same", "2"), ("null", None), ("empty", "")), timestamp=start),
    ]
    assert clients[producer].produce(broker.address, topic, records) == written_at(0, 4)
    for name, consumer in clients.items():
        read = consumer.consume(broker.address, topic)
        assert read == records, name
        assert [record.timestamp for record in read] == [record.timestamp for record in records], name
        assert not any(record.append_time for record in read), name


@pytest.mark.parametrize("producer", ["java", "franz"])
def test_one_request_for_partitions_on_all_shards(broker, admin, clients, franz, producer):
    topic, records = admin.create_topic(partitions=12), numbered(3000)
    outcomes = clients[producer].produce(broker.address, topic, records, partition=None)
    for partition in range(12):
        expected = [(at[1], record) for record, at in zip(records, outcomes, strict=True) if at[0] == partition]
        assert expected
        assert [(read.offset, read) for read in franz.consume(broker.address, topic, partition=partition)] == expected


@pytest.mark.parametrize("codec", ["none", "lz4"])
def test_log_append_time_keeps_the_checksum_valid(broker, admin, clients, java, codec):
    topic, before = admin.create_topic({"message.timestamp.type": "LogAppendTime"}), now_ms()
    records = [Record("key", f"value-{n}", timestamp=1000 + n) for n in range(20)]
    assert java.produce(broker.address, topic, records, codec=codec) == written_at(0, 20)
    for name, consumer in clients.items():
        read = consumer.consume(broker.address, topic)
        assert read == records, name
        assert all(record.append_time and before <= record.timestamp <= now_ms() for record in read), name


def test_a_record_over_the_topics_limit_is_refused(broker, admin, client):
    topic = admin.create_topic({"max.message.bytes": 50 * 1024})
    outcomes = client.produce(broker.address, topic, numbered(1, size=10 * MIB), max_batch_bytes=12 * MIB)
    assert outcomes == ["MESSAGE_TOO_LARGE"]
    assert client.produce(broker.address, topic, numbered(1)) == written_at(0, 1)


def test_a_record_under_a_raised_limit_is_kept(broker, admin, client):
    topic, records = admin.create_topic({"max.message.bytes": 6 * MIB}), numbered(1, size=5 * MIB)
    assert client.produce(broker.address, topic, records, max_batch_bytes=6 * MIB) == written_at(0, 1)
    assert client.consume(broker.address, topic) == records


def test_a_compacted_topic_refuses_a_record_without_a_key(broker, admin, client):
    topic = admin.create_topic({"cleanup.policy": "compact"})
    assert client.produce(broker.address, topic, [Record(None, "value")]) == ["INVALID_RECORD"]
    assert client.produce(broker.address, topic, [Record("key", "value")]) == written_at(0, 1)


def test_a_timestamp_far_ahead_is_refused(broker, admin, java):
    topic = admin.create_topic()
    record = Record("key", "value", timestamp=now_ms() + 2 * 3600 * 1000)
    assert java.produce(broker.address, topic, [record]) == ["INVALID_TIMESTAMP"]


def test_a_producer_outlives_the_deletion_of_its_records(broker, admin, franz):
    topic = admin.create_topic()
    producer = franz.producer(broker.address, topic, ProducerOptions())
    producer.send(numbered(10), window=0)
    assert admin.call("delete_records", topic=topic, partition=0, offset=10) == 10
    producer.send(numbered(10), window=0)
    assert producer.close() == written_at(0, 20)


def test_a_batch_sent_again_after_a_lost_acknowledgement_is_written_once(start_broker, java, clients):
    with AcknowledgementLosingProxy(period=3) as proxy:
        broker = start_broker({"advertised.listeners": f"PLAINTEXT://{proxy.address}"})
        with proxy.forwarding_to(broker.port):
            for name, client in clients.items():
                topic, records, lost_before = Admin(java, broker).create_topic(), numbered(100, size=4000), proxy.lost
                outcomes = client.produce(proxy.address, topic, records, max_batch_bytes=20_000)
                assert outcomes == written_at(0, 100), name
                assert proxy.lost > lost_before, name
                assert client.consume(proxy.address, topic) == records, name
