"""Both columns of "Running a cluster" in docs/compatibility.md: each test asserts what each broker does."""

import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from kio.schema.errors import ErrorCode

from clients import Admin
from harness import Failure, Party, wait_for
from harness.cluster import CONTROLLER_PORT
from support import batches
from support.replicas import (
    ask,
    create_topic,
    elect_preferred,
    new_producer_id,
    settle,
    until,
    wait_for_partition,
    wait_for_values,
    wait_until_unlisted,
    write,
)
from support.wire import Wire

PATIENT_LEADERS = {"replica.lag.time.max.ms": 600_000}


@pytest.fixture
def on_kafka(pytestconfig):
    return pytestconfig.getoption("broker") == "kafka"


def test_defaults(start_cluster, inside, on_kafka):
    timing = ("broker.heartbeat.interval.ms", "broker.session.timeout.ms")
    cluster = start_cluster(dict.fromkeys(("min.insync.replicas", *timing)))
    topic, admin = create_topic(cluster), Admin(inside.java, cluster)
    assert len(ask(cluster, 1).partitions(topic)[0].replica_nodes) == (1 if on_kafka else 3)
    replicated = create_topic(cluster, [1, 2, 3])
    assert admin.config("TOPIC", replicated.name, "min.insync.replicas")[0] == ("1" if on_kafka else "2")
    assert [admin.config("BROKER", "1", key)[0] for key in timing] == (
        ["2000", "9000"] if on_kafka else ["500", "2000"]
    )


def test_when_a_dead_process_is_fenced(start_cluster, on_kafka):
    session_seconds = 10 if on_kafka else 600
    cluster = start_cluster({"broker.session.timeout.ms": session_seconds * 1000}, brokers=2, separate_controllers=1)
    create_topic(cluster, [1, 2])
    killed = time.monotonic()
    cluster.kill(2)
    wait_until_unlisted(cluster, 2, asking=1)
    assert (time.monotonic() - killed > session_seconds / 2) == on_kafka


def test_answers_of_new_leaders_and_followers(start_cluster, on_kafka):
    cluster = start_cluster(brokers=2, separate_controllers=1)
    producer_id = new_producer_id(cluster)
    topic = create_topic(cluster, [1, 2])
    second = batches.of("second", producer_id=producer_id, sequence=1)
    overtaking = ask(cluster, 1).produce(topic, second)
    assert overtaking.error_code == (ErrorCode.none if on_kafka else ErrorCode.not_enough_replicas)
    if not on_kafka:
        assert ask(cluster, 1).produce(topic, second).base_offset == 0

    wait_for_values(cluster, topic, 2, ["second"])
    beyond = ask(cluster, 2).fetch(topic, 1000)
    assert beyond.error_code == (ErrorCode.offset_out_of_range if on_kafka else ErrorCode.not_leader_or_follower)


def test_what_followers_send(start_cluster, on_kafka):
    """Only Kafka's leader takes a Fetch for a follower's, and gives it records that are not committed yet."""
    cluster = start_cluster(PATIENT_LEADERS, brokers=2, separate_controllers=1)
    topic = create_topic(cluster, [1, 2])
    cluster.cut(2, Party.BROKERS)
    assert ask(cluster, 1).produce(topic, batches.of("uncommitted"), acks=1).base_offset == 0
    fetched = ask(cluster, 1).fetch(topic, 0, replica_state={"replica_id": 2})
    assert batches.values(fetched.records) == (["uncommitted"] if on_kafka else [])
    assert fetched.error_code == (ErrorCode.none if on_kafka else ErrorCode.not_leader_or_follower)


def test_the_controller_listener(start_cluster, on_kafka):
    cluster = start_cluster(brokers=1)
    wire = Wire(cluster.nodes[1], port=CONTROLLER_PORT, timeout_seconds=10)
    if on_kafka:
        assert wire.quorum().leader_id == 1
    else:
        with pytest.raises(ConnectionError):
            wire.quorum()


def test_unregistering_the_only_broker(start_cluster, on_kafka):
    answer = ask(start_cluster(brokers=1), 1).call("unregister_broker", 0, broker_id=1)
    assert answer.error_code == (ErrorCode.none if on_kafka else ErrorCode.invalid_request)


def test_unregistering_a_running_broker(start_cluster, on_kafka):
    cluster = start_cluster(brokers=2, separate_controllers=1)
    topic = create_topic(cluster, [2, 1])
    assert not ask(cluster, 1).call("unregister_broker", 0, broker_id=2).error_code
    if on_kafka:
        until(cluster, "heartbeats to be refused", lambda: cluster.nodes[2].log().count("STALE_BROKER_EPOCH") >= 5)
        assert ask(cluster, 1).brokers() == {1}
        cluster.kill(2)
        cluster.start()
    until(cluster, "the lead to move", lambda: settle(cluster, topic) == [1])


def test_a_start_without_a_quorum(plan_cluster, on_kafka):
    node = plan_cluster({"initial.broker.registration.timeout.ms": 1000}, brokers=1, separate_controllers=1).nodes[1]
    node.launch()
    if on_kafka:
        with pytest.raises(Failure, match="ended with status"):
            wait_for("it to give up", node.require_running)
        assert "unable to register with the controller quorum" in node.log()
    else:
        wait_for("it to say why it waits", lambda: "is waiting for a quorum" in node.log())
        node.stop()


def kill_in_turn(cluster, topic):
    """Leaves broker 4 running, 1 and 2 as the eligible leader replicas, and 1 as the last known leader."""
    write(cluster, topic, 1, "kept")
    for victim, leader, in_sync in ((3, 1, [1, 2]), (2, 1, [1]), (1, -1, [])):
        cluster.kill(victim)
        wait_for_partition(cluster, topic, 4, leader, in_sync)


def test_an_eligible_replica_that_returns_from_a_kill(start_cluster, on_kafka):
    cluster = start_cluster(brokers=4, separate_controllers=1)
    topic = create_topic(cluster, [1, 2, 3])
    kill_in_turn(cluster, topic)
    cluster.start(2)
    until(cluster, "it to be unfenced", lambda: 2 in ask(cluster, 4).brokers())
    assert ask(cluster, 4).partitions(topic)[0].leader_id == (-1 if on_kafka else 2)


def test_who_leads_when_no_replica_is_eligible(start_cluster, on_kafka):
    cluster = start_cluster(brokers=4, separate_controllers=1)
    topic = create_topic(cluster, [1, 2, 3])
    kill_in_turn(cluster, topic)
    for node_id in (1, 2):
        # On a wholly new disk Kafka's last known leader is not elected, and nor is any other replica.
        disk = cluster.nodes[node_id].log_directory
        shutil.rmtree(disk / f"{topic.name}-0" if on_kafka else disk)
    cluster.start(2, 3)
    until(cluster, "both to be unfenced", lambda: ask(cluster, 4).brokers() == {2, 3, 4})
    assert ask(cluster, 4).partitions(topic)[0].leader_id == -1
    cluster.start(1)
    (leader,) = settle(cluster, topic)
    held = batches.values(ask(cluster, leader).fetch(topic, 0).records)
    assert (leader, held) == ((1, []) if on_kafka else (3, ["kept"]))


def test_acks_1_on_a_broker_that_hears_from_no_controller(start_cluster, on_kafka):
    cluster = start_cluster(PATIENT_LEADERS, separate_controllers=1)
    topic = create_topic(cluster, [1, 2, 3])
    write(cluster, topic, 1, "before")
    cluster.cut(1, Party.CONTROLLERS)
    assert settle(cluster, topic, {2, 3}) == [2]
    write(cluster, topic, 2, "after")

    stale = ask(cluster, 1).produce(topic, batches.of("lost"), acks=1, timeout_ms=500)
    refusals = [ErrorCode.request_timed_out, ErrorCode.not_leader_or_follower]
    assert stale.error_code in ([ErrorCode.none] if on_kafka else refusals)
    cluster.heal()
    wait_for_values(cluster, topic, 1, ["before", "after"])


def test_acks_1_while_there_is_no_controller(start_cluster, on_kafka):
    cluster = start_cluster(PATIENT_LEADERS, separate_controllers=1)
    topic = create_topic(cluster, [1, 2, 3])
    cluster.kill(101)
    complaint = "could not be established" if on_kafka else "hears from no controller"
    until(cluster, "the leader to notice", lambda: complaint in cluster.nodes[1].log())
    assert ask(cluster, 1).produce(topic, batches.of("copied"), acks=1).base_offset == 0
    cluster.cut(3, Party.BROKERS)
    alone = ask(cluster, 1).produce(topic, batches.of("not copied"), acks=1, timeout_ms=500)
    assert alone.error_code == (ErrorCode.none if on_kafka else ErrorCode.request_timed_out)


def test_a_waiting_produce_whose_broker_stops_leading(start_cluster, on_kafka):
    cluster = start_cluster(PATIENT_LEADERS, separate_controllers=1)
    topic = create_topic(cluster, [1, 2, 3])
    cluster.stop(1)
    cluster.start()
    assert settle(cluster, topic) == [2]
    cluster.cut(2, Party.BROKERS)
    waiting = ThreadPoolExecutor(1).submit(ask(cluster, 2).produce, topic, batches.of("waits"), timeout_ms=600_000)
    until(cluster, "the append", lambda: not ask(cluster, 2).fetch(topic, 1).error_code)
    assert not waiting.done()
    elect_preferred(cluster, topic)
    expected = ErrorCode.not_leader_or_follower if on_kafka else ErrorCode.request_timed_out
    assert waiting.result().error_code == expected
