"""Ways in which Kafka, or brokers that imitate it, have broken clients or lost records."""

import itertools
import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
from kio.schema.errors import ErrorCode

from clients import EARLIEST, Admin, ProducerOptions
from harness import Failure, Party, wait_for
from support import batches
from support.compaction import CLEANER
from support.replicas import (
    ask,
    create_topic,
    elect_preferred,
    lead,
    new_producer_id,
    quorum,
    settle,
    until,
    wait_for_partition,
    wait_for_values,
    wait_until_unlisted,
    write,
)
from support.samples import MIB, numbered, written_at
from support.traffic import TIMEOUT_MS, Tail

PATIENT_LEADERS = {"replica.lag.time.max.ms": 600_000}


@pytest.fixture
def cluster(start_cluster):
    return start_cluster(separate_controllers=1)


def test_a_paused_broker_is_neither_listed_nor_in_sync(cluster, inside):
    topic = create_topic(cluster, [3, 1, 2])
    os.kill(cluster.nodes[3].pid, signal.SIGSTOP)
    assert settle(cluster, topic, {1, 2}) == [1]
    for node_id in (1, 2):
        wait_until_unlisted(cluster, 3, asking=node_id)
        assert ask(cluster, node_id).partitions(topic)[0].offline_replicas == (3,)
        admin = Admin(inside.java, cluster.nodes[node_id])
        assert sorted(admin.call("describe_brokers")) == [f"{n}@{cluster.nodes[n].address}" for n in (1, 2)]
        assert sorted(admin.call("describe_topic", topic=topic.name)["partitions"][0]["isr"]) == [1, 2]

    os.kill(cluster.nodes[3].pid, signal.SIGCONT)
    assert settle(cluster, topic) == [1]


def test_no_leader_is_guessed_and_clients_wait_for_one(cluster, inside):
    topic = create_topic(cluster, [3])
    epoch = ask(cluster, 3).partitions(topic)[0].leader_epoch
    cluster.stop(3)
    for node_id in (1, 2):
        wait_for_partition(cluster, topic, node_id, leader=-1, in_sync=[])
        assert ask(cluster, node_id).partitions(topic)[0].error_code == ErrorCode.leader_not_available
        assert ask(cluster, node_id).fetch(topic, 0).current_leader.leader_id == -1

    records, options = numbered(10), ProducerOptions(timeout_ms=TIMEOUT_MS)
    clients = inside.java, inside.librdkafka
    java, librdkafka = (Tail(client, cluster.address, topic.name, 1) for client in clients)
    with java, librdkafka:
        producers = [client.producer(cluster.address, topic.name, options) for client in clients]
        assert [producer.send(records, window=len(records)) for producer in producers] == [0, 0]
        cluster.start()
        assert sorted(outcome for producer in producers for outcome in producer.close()) == written_at(0, 20)
        wait_for("both consumers", lambda: len(java.seen()) == len(librdkafka.seen()) == 20)
    assert ask(cluster, 3).partitions(topic)[0].leader_epoch > epoch


def test_a_node_that_missed_a_topics_replacement_has_its_new_id_and_records(cluster, inside):
    old = create_topic(cluster, [1, 2, 3])
    write(cluster, old, 1, "old")
    cluster.stop(3)
    Admin(inside.java, cluster.nodes[1]).delete_topic(old.name)
    new = create_topic(cluster, [1, 2, 3], name=old.name)
    write(cluster, new, 1, "new")
    cluster.start()
    assert new.id != old.id
    for node_id in cluster.brokers:
        assert ask(cluster, node_id).metadata(new).topics[0].topic_id == new.id
        wait_for_values(cluster, new, node_id, ["new"])
        assert ask(cluster, node_id).fetch(old, 0).error_code == ErrorCode.unknown_topic_id


def test_a_new_leader_knows_the_last_five_batches_as_duplicates(cluster):
    topic = create_topic(cluster, [1, 2, 3])
    producer_id = new_producer_id(cluster)
    values = [f"value-{n}" for n in range(6)]
    sent = [batches.of(value, producer_id=producer_id, sequence=n) for n, value in enumerate(values)]

    def offsets(node_id, count):
        answers = [ask(cluster, node_id).produce(topic, batch) for batch in sent[:count]]
        return [answer.error_code or answer.base_offset for answer in answers]

    assert offsets(1, 5) == [0, 1, 2, 3, 4]
    cluster.kill(1)
    (leader,) = settle(cluster, topic)
    assert offsets(leader, 6) == [0, 1, 2, 3, 4, 5]
    wait_for_values(cluster, topic, leader, values)


def test_a_replication_factor_of_minus_one_is_the_default(start_cluster):
    cluster = start_cluster({"default.replication.factor": 2, "num.partitions": 3})
    topic = create_topic(cluster)
    replicas = [partition.replica_nodes for partition in ask(cluster, 1).partitions(topic)]
    assert [len(set(node_ids)) for node_ids in replicas] == [2, 2, 2]
    assert {node_ids[0] for node_ids in replicas} == cluster.brokers


@pytest.fixture
def racks(plan_cluster):
    """Each broker is in a rack of its own, and sends consumers to the replica in theirs."""
    selector = "org.apache.kafka.common.replica.RackAwareReplicaSelector"
    cluster = plan_cluster({"replica.selector.class": selector}, separate_controllers=1)
    for node_id in cluster.brokers:
        cluster.nodes[node_id].settings["broker.rack"] = f"rack-{node_id}"
    cluster.start()
    return cluster


def test_a_fetch_session_does_not_hide_a_redirect(racks):
    topic = create_topic(racks, [1, 2, 3])
    write(racks, topic, 1, "only")
    racks.stop(3)
    settle(racks, topic)
    with ask(racks, 1) as leader:
        opened = leader.fetch_all(topic, {0: 1}, rack_id="rack-3", session_epoch=0)
        assert opened.responses[0].partitions[0].preferred_read_replica == -1
        epochs = itertools.count(1)

        def news():
            response = leader.fetch_all(
                topic, {}, rack_id="rack-3", session_id=opened.session_id, session_epoch=next(epochs)
            )
            assert not response.error_code
            return response.responses

        assert not news()
        racks.start()
        assert until(racks, "the redirect", news)[0].partitions[0].preferred_read_replica == 3


@pytest.mark.parametrize("client", ["java", "librdkafka"])
def test_a_consumer_reads_from_the_follower_in_its_rack(racks, network, inside, client):
    topic = create_topic(racks, [1, 2, 3])
    write(racks, topic, 1, "x" * 900_000)
    wait_for("a redirect", lambda: ask(racks, 1).fetch(topic, 0, rack_id="rack-3").preferred_read_replica == 3)
    sent_before = network.host(3).sent_bytes()
    with Tail(getattr(inside, client), racks.address, topic.name, 1, rack="rack-3") as tail:
        wait_for("the record", tail.seen)
        assert network.host(3).sent_bytes() - sent_before > 900_000

        racks.kill(3)
        write(racks, topic, 1, "after")
        wait_for("the consumer to return to the leader", lambda: len(tail.seen()) == 2)


@pytest.mark.parametrize("loss", ["everything", "what was not synced"])
def test_the_last_replica_standing_does_not_lead_after_losing_records(cluster, tmp_path, loss):
    topic = create_topic(cluster, [1, 2, 3], configs={"flush.messages": 2**63 - 1})
    last, earlier = cluster.nodes[1], tmp_path / "earlier"
    write(cluster, topic, 1, "first")
    os.kill(last.pid, signal.SIGSTOP)
    shutil.copytree(last.log_directory, earlier)
    os.kill(last.pid, signal.SIGCONT)
    lead(cluster, topic, 1)

    cluster.stop(3)
    write(cluster, topic, 1, "second")
    cluster.stop(2)
    wait_for_partition(cluster, topic, 1, leader=1, in_sync=[1])
    assert ask(cluster, 1).produce(topic, batches.of("refused")).error_code == ErrorCode.not_enough_replicas
    cluster.kill(1)
    shutil.rmtree(last.log_directory)
    if loss == "what was not synced":
        earlier.rename(last.log_directory)

    cluster.start(1, 3)
    until(cluster, "both to be unfenced", lambda: ask(cluster, 1).brokers() == {1, 3})
    assert ask(cluster, 1).partitions(topic)[0].leader_id == -1
    cluster.start(2)
    assert settle(cluster, topic) == [2]
    for node_id in cluster.brokers:
        wait_for_values(cluster, topic, node_id, ["first", "second"])


def test_a_former_leader_never_serves_what_only_it_had(start_cluster):
    cluster = start_cluster(PATIENT_LEADERS, separate_controllers=1)
    topic = create_topic(cluster, [1, 2, 3])
    write(cluster, topic, 1, "shared")
    cluster.cut(1, Party.BROKERS)
    assert ask(cluster, 1).produce(topic, batches.of("lone"), acks=1).base_offset == 1
    cluster.cut(1, Party.CONTROLLERS)
    assert settle(cluster, topic, {2, 3}) == [2]
    write(cluster, topic, 2, "second")
    write(cluster, topic, 2, "third")
    cluster.heal()
    wait_for_values(cluster, topic, 1, ["shared", "second", "third"], interval_seconds=0)


def test_a_commit_that_was_truncated_and_overwritten_is_not_confirmed(start_cluster):
    settings = {"offsets.topic.num.partitions": 1, "offsets.commit.timeout.ms": 600_000}
    cluster = start_cluster(PATIENT_LEADERS | settings, separate_controllers=1)
    topic = create_topic(cluster, [3])
    log = create_topic(cluster, [1, 2, 3], name="__consumer_offsets", configs={"cleanup.policy": "compact"})

    def wait_for_offset(node_id, offset):
        until(cluster, "the group to load", lambda: ask(cluster, node_id).committed("group", topic) == offset)

    cluster.stop(1)
    cluster.start()
    assert settle(cluster, log) == [2]
    wait_for_offset(2, -1)
    cluster.cut(2, Party.BROKERS)
    lost = ThreadPoolExecutor(1).submit(ask(cluster, 2).commit, "group", topic, 100)
    until(cluster, "the append", lambda: not ask(cluster, 2).fetch(log, 1).error_code)
    assert not lost.done()

    elect_preferred(cluster, log)
    wait_for_offset(1, -1)
    cluster.heal()
    assert [ask(cluster, 1).commit("group", topic, offset) for offset in range(5)] == [ErrorCode.none] * 5
    assert lost.result() in (ErrorCode.not_coordinator, ErrorCode.coordinator_not_available)
    cluster.stop(1)
    assert settle(cluster, log) == [2]
    wait_for_offset(2, 4)


@pytest.mark.parametrize("policy", ["delete", "compact,delete"])
def test_retention_does_not_pass_the_high_watermark(start_cluster, policy):
    """Kafka's did, on a compacted topic (KAFKA-5634)."""
    cluster = start_cluster(PATIENT_LEADERS | CLEANER, separate_controllers=1)
    configs = {"cleanup.policy": policy, "min.cleanable.dirty.ratio": 0, "retention.ms": 1000, "segment.bytes": MIB}
    topic, clock = (create_topic(cluster, replicas, configs=configs) for replicas in ([1, 2, 3], [1]))
    leader = ask(cluster, 1)
    expired = batches.of("x" * 600_000, time=datetime.now(UTC) - timedelta(days=1))

    def wait_for_retention():
        end = leader.produce(clock, expired).base_offset + 1
        until(cluster, "retention to run", lambda: leader.list_offset(clock, EARLIEST).offset == end)

    def marks(node_id, offset):
        fetched = ask(cluster, node_id).fetch(topic, offset)
        assert fetched.log_start_offset <= fetched.high_watermark
        return fetched.log_start_offset, fetched.high_watermark

    for offset in range(20):
        assert leader.produce(topic, expired).base_offset == offset
        for node_id in cluster.brokers:
            marks(node_id, offset + 1)

    cluster.cut(3, Party.BROKERS)
    assert [leader.produce(topic, expired, acks=1).base_offset for _ in range(5)] == [20, 21, 22, 23, 24]
    wait_for_retention()
    wait_for_retention()
    assert marks(1, 25) == (20, 20)

    cluster.heal()
    until(cluster, "every replica to drop all", lambda: all(marks(n, 25) == (25, 25) for n in cluster.brokers))
    assert settle(cluster, topic) == [1]


@pytest.mark.parametrize(
    "victims",
    [[1], pytest.param([1, 2, 3], marks=pytest.mark.differs_from_kafka("Kafka's log start is not durable at once"))],
    ids=["the leader", "all"],
)
def test_deleted_records_stay_deleted_after_a_kill_of(cluster, victims):
    topic = create_topic(cluster, [1, 2, 3])
    write(cluster, topic, 1, "deleted")
    write(cluster, topic, 1, "kept")
    assert ask(cluster, 1).delete_records(topic, 1).low_watermark == 1
    cluster.kill(*victims)
    if len(victims) == 3:
        cluster.start()
    (leader,) = settle(cluster, topic)
    assert ask(cluster, leader).list_offset(topic, EARLIEST).offset == 1
    assert ask(cluster, leader).fetch(topic, 0).error_code == ErrorCode.offset_out_of_range

    cluster.start()
    lead(cluster, topic, 1)
    assert ask(cluster, 1).list_offset(topic, EARLIEST).offset == 1


@pytest.mark.differs_from_kafka("Kafka serves a damaged batch")
def test_a_damaged_replica_that_leads_serves_no_bad_byte_and_is_repaired(cluster, inside):
    topic = create_topic(cluster, [1, 2, 3], configs={"segment.bytes": MIB})
    values = [str(n) * 400_000 for n in range(5)]
    for value in values:
        write(cluster, topic, 1, value)
    cluster.stop(1)
    directory = cluster.nodes[1].log_directory / f"{topic.name}-0"
    sound = batches.stored(directory)
    batches.flip_bit(directory / f"{0:020}.log", 1000)
    cluster.start()
    lead(cluster, topic, 1)

    assert set(batches.split(ask(cluster, 1).fetch(topic, 0).records)) <= set(sound)
    assert [record.value for record in inside.java.consume(cluster.address, topic.name)] == values
    wait_for_values(cluster, topic, 1, values[4:], offset=4)
    lead(cluster, topic, 1)
    cluster.stop(1)
    assert batches.stored(directory) == sound


def test_a_controller_loads_a_log_that_it_has_never_cut(cluster):
    topic = create_topic(cluster, [1, 2, 3])
    cluster.kill(*cluster.nodes)
    for node_id in cluster.brokers:
        shutil.rmtree(cluster.nodes[node_id].log_directory)
    cluster.start()
    assert ask(cluster, 1).metadata(topic).topics[0].topic_id == topic.id


def lose_snapshot(node):
    with (node.log_directory / "metadata.wal").open("r+b") as file:
        file.write(bytes(4096))


@pytest.mark.klamm_only
def test_a_sole_controller_without_its_snapshot_does_not_start(cluster):
    create_topic(cluster, [1, 2, 3])
    cluster.stop(101)
    controller = cluster.nodes[101]
    lose_snapshot(controller)
    controller.launch()
    with pytest.raises(Failure, match=r"(?s)ended with status 1.*metadata\.wal"):
        wait_for("the refusal", controller.require_running)


@pytest.mark.klamm_only
def test_one_of_three_controllers_without_its_snapshot_copies_the_metadata(start_cluster):
    cluster = start_cluster()
    topic = create_topic(cluster, [3, 1, 2])
    write(cluster, topic, 3, "kept")
    before = {voter.replica_directory_id for voter in quorum(cluster).current_voters}
    cluster.stop(3)
    lose_snapshot(cluster.nodes[3])
    cluster.start()
    wait_for_values(cluster, topic, 3, ["kept"])

    def votes_as_a_new_node():
        now = {voter.replica_directory_id for voter in quorum(cluster).current_voters}
        return len(now) == 3 and len(now - before) == 1

    until(cluster, "node 3 to vote", votes_as_a_new_node)
