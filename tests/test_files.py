"""What is on disk after a stop or a kill: clients read it back, and so does Kafka's dump tool."""

import pytest

from clients import CODECS, EARLIEST, Admin, ProducerOptions
from harness import Failure, Namespace, wait_for
from support import dump
from support.samples import MIB, numbered, written_at

SMALL_SEGMENTS = {"segment.bytes": MIB}


def fill(broker, topic, clients, partition):
    """Writes small and large batches in every codec, over several segments. Returns them and each producer's end."""
    records, last_offsets = [], []
    for codec in CODECS:
        for name, count, size in (("java", 300, 300), ("kcat", 20, 50), ("franz", 3, 300_000)):
            sent = numbered(count, size=size, first=len(records))
            outcomes = clients[name].produce(broker.address, topic, sent, partition=partition, codec=codec)
            assert outcomes == written_at(len(records), count, partition=partition)
            records += sent
            last_offsets.append(len(records) - 1)
    return records, last_offsets


def check_files_across_a_restart(broker, clients, interrupt, visible=lambda path: path):
    """Partitions 0 and 1 get records before and after the interruption, and partition 2 stays empty."""
    admin, franz = Admin(clients["java"], broker), clients["franz"]
    topic = admin.create_topic(SMALL_SEGMENTS, partitions=3)
    filled = [fill(broker, topic, clients, partition) for partition in range(2)]
    interrupt(broker)
    broker.start()

    for partition, (records, last_offsets) in enumerate(filled):
        more = numbered(10)
        outcomes = franz.produce(broker.address, topic, more, partition=partition)
        assert outcomes == written_at(len(records), 10, partition=partition)
        records += more
        last_offsets.append(len(records) - 1)
        assert franz.consume(broker.address, topic, partition=partition) == records
    broker.stop()

    *used, empty = dump.verify(visible(broker.log_directory / f"{topic}-{n}") for n in range(3)).values()
    assert empty.offsets == []
    for found, (records, last_offsets) in zip(used, filled, strict=True):
        assert found.offsets == list(range(len(records)))
        assert found.segments >= 3
        assert found.index_entries >= found.segments - 1
        assert found.time_index_entries >= found.segments - 1
        assert found.last_offsets_of_producers == last_offsets


def test_files_after_a_clean_stop(start_broker, variant, clients):
    check_files_across_a_restart(start_broker(variant), clients, lambda broker: broker.stop())


def test_files_after_a_kill_and_then_a_clean_stop(start_broker, variant, clients):
    check_files_across_a_restart(start_broker(variant), clients, lambda broker: broker.kill())


@pytest.fixture
def mounts():
    with Namespace("mount") as namespace:
        yield namespace


def mount(namespace, path, kind, options="rw"):
    path.mkdir()
    namespace.run("mount", "-t", kind, "-o", options, kind, path)
    return path


@pytest.mark.klamm_only
@pytest.mark.parametrize("flush_messages", [1, 2**63 - 1], ids=["synced", "unsynced"])
@pytest.mark.parametrize("backend", ["io_uring", "portable"])
def test_a_file_system_that_refuses_direct_io(mounts, start_broker, clients, tmp_path, backend, flush_messages):
    data = mount(mounts, tmp_path / "disk", "ramfs") / "data"
    settings = {"log.dirs": data, "io.backend": backend, "num.shards": 2, "log.flush.interval.messages": flush_messages}
    broker = start_broker(settings, wrapper=mounts.enter)
    assert "refuses direct I/O" in broker.log()
    check_files_across_a_restart(broker, clients, lambda broker: broker.kill(), visible=mounts.visible)


@pytest.mark.klamm_only
@pytest.mark.parametrize("interrupt", ["none", "stop", "kill"])
def test_a_full_disk_holds_producers_back_and_loses_nothing(mounts, start_broker, java, kcat, tmp_path, interrupt):
    disk = mount(mounts, tmp_path / "disk", "tmpfs", "size=128m")
    broker = start_broker({"log.dirs": disk / "data", "num.shards": 1}, wrapper=mounts.enter)
    topic, records = Admin(java, broker).create_topic(SMALL_SEGMENTS), numbered(300, size=20_000)
    producer = java.producer(broker.address, topic, ProducerOptions())
    producer.send(records[:10], window=0)

    filler = mounts.visible(disk / "filler")
    with pytest.raises(OSError, match="No space left"):
        filler.write_bytes(bytes(128 * MIB))
    producer.send(records[10:], window=len(records))
    wait_for("the disk to be found full", lambda: "is full" in broker.log())
    if interrupt != "none":
        getattr(broker, interrupt)()
        broker.start()
    readable = kcat.consume(broker.address, topic)
    assert 10 <= len(readable) < len(records)
    assert readable == records[: len(readable)]

    filler.unlink()
    assert producer.close() == written_at(0, len(records))
    assert kcat.consume(broker.address, topic) == records


def test_the_check_of_files_notices_damage(start_broker, java):
    broker = start_broker({})
    topic = Admin(java, broker).create_topic()
    java.produce(broker.address, topic, numbered(20, size=20_000))
    broker.stop()
    directory = broker.log_directory / f"{topic}-0"
    for suffix, position in ((".log", 1000), (".index", 3), (".timeindex", 7), (".snapshot", 20)):
        path = max(directory.glob(f"*{suffix}"))
        sound = path.read_bytes()
        path.write_bytes(sound[:position] + bytes([sound[position] ^ 1]) + sound[position + 1 :])
        with pytest.raises(Failure):
            dump.verify([directory])
        path.write_bytes(sound)
    assert dump.verify([directory])[directory].offsets == list(range(20))


@pytest.mark.klamm_only
@pytest.mark.parametrize("length", [0, 20])
def test_a_snapshot_that_a_crash_left_unfinished_does_not_stay(start_broker, java, length):
    broker = start_broker({})
    topic = Admin(java, broker).create_topic(SMALL_SEGMENTS)
    java.produce(broker.address, topic, numbered(15, size=100_000))
    snapshot = broker.log_directory / f"{topic}-0" / f"{10:020}.snapshot"
    wait_for("the new segment's snapshot", lambda: snapshot.exists() and snapshot.read_bytes())
    broker.kill()
    snapshot.write_bytes(snapshot.read_bytes()[:length])
    broker.start()
    broker.stop()
    assert dump.verify([snapshot.parent])[snapshot.parent].offsets == list(range(15))


def test_topics_and_settings_survive_a_kill(start_broker, java):
    broker = start_broker({})
    admin = Admin(java, broker)
    kept, deleted = admin.create_topic({"retention.ms": 123456}, partitions=3), admin.create_topic()
    description = admin.call("describe_topic", topic=kept)
    admin.delete_topic(deleted)
    admin.alter("BROKER", "1", "SET", "message.max.bytes", "54321")
    broker.kill()
    broker.start()
    admin.wait_for_partitions(kept, 3)
    assert admin.call("list_topics") == [kept]
    assert admin.call("describe_topic", topic=kept) == description
    assert admin.config("TOPIC", kept, "retention.ms") == ("123456", "DYNAMIC_TOPIC_CONFIG")
    assert admin.config("TOPIC", kept, "max.message.bytes") == ("54321", "DYNAMIC_BROKER_CONFIG")


def test_the_durability_setting_can_change_under_a_producer(start_broker, java, franz):
    broker = start_broker({})
    admin = Admin(java, broker)
    topic, records = admin.create_topic(), numbered(400)
    producer = franz.producer(broker.address, topic, ProducerOptions())
    for step, flush_messages in enumerate(["1", "1000000", "1", "1000000"]):
        admin.set_topic_config(topic, "flush.messages", flush_messages)
        producer.send(records[100 * step :][:100], window=0)
    assert producer.close() == written_at(0, 400)
    broker.kill()
    broker.start()
    assert java.consume(broker.address, topic) == records


@pytest.mark.differs_from_kafka("Kafka acknowledges DeleteRecords before the new start is on disk")
def test_deleted_records_stay_deleted_after_a_kill(start_broker, java):
    broker = start_broker({})
    admin = Admin(java, broker)
    topic = admin.create_topic()
    java.produce(broker.address, topic, numbered(10))
    admin.call("delete_records", topic=topic, partition=0, offset=6)
    broker.kill()
    broker.start()
    assert java.offset(broker.address, topic, EARLIEST) == 6
