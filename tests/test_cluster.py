"""Three nodes under load from real clients, while nodes are killed, restarted and wiped; and the tools for clusters."""

import json
import random
import re
import shutil

import pytest

from clients import Admin, Kcat
from harness import Cluster, run, tool, wait_for
from support.samples import MIB
from support.traffic import Traffic

PARTITIONS = 3
SETTINGS = {"min.insync.replicas": 2, "auto.leader.rebalance.enable": "false"}


@pytest.fixture(scope="module")
def shared_cluster(new_broker, tmp_path_factory):
    with Cluster(new_broker, tmp_path_factory.mktemp("cluster"), SETTINGS) as cluster:
        yield cluster


@pytest.fixture
def cluster(shared_cluster, request):
    request.node.brokers = shared_cluster.nodes.values()
    shared_cluster.start()
    yield shared_cluster
    shared_cluster.require_running()


@pytest.fixture
def topic(cluster, java):
    topic = Admin(java, cluster).create_topic({"segment.bytes": 2 * MIB}, partitions=PARTITIONS, replicas=3)
    wait_until_settled(cluster, topic)
    return topic


@pytest.fixture
def traffic(cluster, topic, tmp_path, pytestconfig):
    with Traffic(cluster, topic, tmp_path, pytestconfig.getoption("seed")) as traffic:
        yield traffic


@pytest.fixture
def generator(pytestconfig):
    return random.Random(pytestconfig.getoption("seed"))


@pytest.fixture
def rounds(pytestconfig):
    return range(pytestconfig.getoption("rounds"))


def kafka_tool(cluster, name, arguments):
    return run(tool(name, "--bootstrap-server", cluster.address, *arguments.split())).stdout


def quorum_status(cluster):
    lines = kafka_tool(cluster, "MetadataQuorumCommand", "describe --status").splitlines()
    return {name: value.strip() for name, value in (line.split(":", 1) for line in lines)}


def partitions_seen_by(node, topic):
    """In the order of their numbers. A node that does not answer in time has none."""
    result = run(Kcat().command(node.address, "-L", "-J", "-t", topic), check=False)
    partitions = json.loads(result.stdout)["topics"][0]["partitions"] if result.returncode == 0 else []
    return sorted(partitions, key=lambda partition: partition["partition"])


def wait_until_settled(cluster, topic):
    """Waits until the running nodes agree that they, and no others, are in sync. Returns each partition's leader."""

    def agreed_leaders():
        cluster.require_running()
        first, *others = (partitions_seen_by(cluster.nodes[node_id], topic) for node_id in cluster.running)
        in_sync = [{replica["id"] for replica in partition["isrs"]} for partition in first]
        leaders = [partition["leader"] for partition in first]
        settled = in_sync == [cluster.running] * PARTITIONS and set(leaders) <= cluster.running
        return leaders if settled and all(other == first for other in others) else None

    return wait_for(f"exactly {cluster.running} to be in sync", agreed_leaders, interval_seconds=0.2)


def bring_back(cluster, topic, traffic):
    traffic.slow_down()
    cluster.start()
    wait_until_settled(cluster, topic)


def test_kills_of_a_leader_the_active_controller_and_all_nodes_lose_nothing(cluster, topic, traffic, generator, rounds):
    def leader():
        return wait_until_settled(cluster, topic)[0]

    def active_controller():
        return int(quorum_status(cluster)["LeaderId"])

    for _ in rounds:
        for choose in (leader, active_controller):
            victim = choose()
            traffic.wait_for_progress(generator)
            cluster.kill(victim)
            wait_until_settled(cluster, topic)
            traffic.wait_for_progress(generator)
            bring_back(cluster, topic, traffic)
        traffic.wait_for_progress(generator)
        cluster.kill(*cluster.nodes)
        bring_back(cluster, topic, traffic)
    traffic.wait_for_progress(generator)
    traffic.finish_and_check()


def test_no_send_fails_in_a_rolling_restart(cluster, topic, traffic, generator, rounds):
    for _ in rounds:
        for node_id in cluster.nodes:
            traffic.wait_for_progress(generator)
            cluster.stop(node_id)
            traffic.wait_for_progress(generator)
            bring_back(cluster, topic, traffic)
    traffic.finish_and_check()


@pytest.mark.klamm_only
def test_wiping_every_disk_in_turn_loses_nothing(cluster, topic, traffic, generator, rounds):
    def is_voter(node):
        directory_id = re.search(r"directory\.id=(\S+)", (node.log_directory / "meta.properties").read_text())[1]
        return directory_id in quorum_status(cluster)["CurrentVoters"]

    for _ in rounds:
        for node_id, node in cluster.nodes.items():
            traffic.wait_for_progress(generator)
            cluster.kill(node_id)
            shutil.rmtree(node.log_directory)
            bring_back(cluster, topic, traffic)
            wait_for(f"node {node_id} to vote with its new disk", lambda node=node: is_voter(node))
    traffic.wait_for_progress(generator)
    traffic.finish_and_check()


def test_metadata_quorum_describes_three_voters(cluster):
    status = quorum_status(cluster)
    assert int(status["LeaderId"]) in cluster.nodes
    assert int(status["HighWatermark"]) > 0
    assert sorted(voter["id"] for voter in json.loads(status["CurrentVoters"])) == [1, 2, 3]
    assert status["CurrentObservers"] == "[]"

    _, *rows = map(str.split, kafka_tool(cluster, "MetadataQuorumCommand", "describe --replication").splitlines())
    assert sorted(int(row[0]) for row in rows) == [1, 2, 3]
    assert [row[-1] for row in rows] == ["Leader", "Follower", "Follower"]


def test_topics_shows_a_missing_replica_and_leader_election_restores_its_lead(cluster, topic):
    def describe(options=""):
        """The leader, the replicas and the set of in-sync replicas of each partition."""
        text = kafka_tool(cluster, "TopicCommand", f"--describe --topic {topic} {options}")
        rows = re.findall(r"Leader: (\d)\tReplicas: (\S+)\tIsr: (\S+)", text)
        return [
            (int(leader), json.loads(f"[{replicas}]"), set(json.loads(f"[{isr}]"))) for leader, replicas, isr in rows
        ]

    before = describe()
    preferred = [replicas[0] for _, replicas, _ in before]
    assert sorted(preferred) == [1, 2, 3]
    for leader, replicas, in_sync in before:
        assert leader == replicas[0]
        assert set(replicas) == in_sync == {1, 2, 3}

    cluster.stop(preferred[0])
    leaders = wait_until_settled(cluster, topic)
    assert describe("--under-replicated-partitions") == [
        (leader, replicas, cluster.running) for leader, (_, replicas, _) in zip(leaders, before, strict=True)
    ]

    cluster.start()
    assert wait_until_settled(cluster, topic) == leaders
    elected = kafka_tool(cluster, "LeaderElectionCommand", f"--election-type preferred --topic {topic} --partition 0")
    assert f"Successfully completed leader election (PREFERRED) for partitions {topic}-0" in elected
    wait_for("the preferred replicas to lead", lambda: wait_until_settled(cluster, topic) == preferred)
