"""Kafka's tools for the quorum, features, brokers and elections."""

import json
import re

from harness import run, tool
from support.replicas import create_topic, quorum, settle, until, wait_for_partition


def kafka_tool(cluster, name, arguments, status=0):
    """SERVER stands for the option that names the running brokers."""
    servers = ",".join(cluster.nodes[node_id].address for node_id in cluster.brokers & cluster.running)
    words = arguments.replace("SERVER", f"--bootstrap-server={servers}").split()
    result = run([*cluster.enter, *tool(name, *words)], check=False)
    assert result.returncode == status, result.stdout + result.stderr
    return result.stdout


def test_metadata_quorum_and_features(start_cluster):
    cluster = start_cluster()
    lines = kafka_tool(cluster, "MetadataQuorumCommand", "SERVER describe --status").splitlines()
    status = {name: value.strip() for name, value in (line.split(":", 1) for line in lines)}
    assert int(status["LeaderId"]) == quorum(cluster).leader_id
    assert int(status["HighWatermark"]) > 0
    assert sorted(voter["id"] for voter in json.loads(status["CurrentVoters"])) == [1, 2, 3]
    assert status["CurrentObservers"] == "[]"

    _, *rows = map(
        str.split, kafka_tool(cluster, "MetadataQuorumCommand", "SERVER describe --replication").splitlines()
    )
    assert sorted(int(row[0]) for row in rows) == [1, 2, 3]
    assert [row[-1] for row in rows] == ["Leader", "Follower", "Follower"]

    features = kafka_tool(cluster, "FeatureCommand", "SERVER describe")
    assert re.search(r"Feature: metadata\.version\s.*FinalizedVersionLevel: 4\.4-IV2", features)
    assert re.search(r"Feature: eligible\.leader\.replicas\.version\s.*FinalizedVersionLevel: 1", features)
    upgraded = kafka_tool(cluster, "FeatureCommand", "SERVER upgrade --feature eligible.leader.replicas.version=1")
    assert "eligible.leader.replicas.version was upgraded to 1" in upgraded
    refused = kafka_tool(
        cluster, "FeatureCommand", "SERVER upgrade --feature eligible.leader.replicas.version=9", status=1
    )
    assert "Could not upgrade eligible.leader.replicas.version to 9" in refused


def test_topics_shows_a_missing_replica_and_leader_election_restores_its_lead(start_cluster):
    cluster = start_cluster()
    topic = create_topic(cluster, [1, 2, 3], [2, 3, 1])
    cluster.stop(1)
    assert settle(cluster, topic) == [2, 2]
    text = kafka_tool(cluster, "TopicCommand", "SERVER --describe --under-replicated-partitions")
    assert re.findall(r"Leader: (\d)\tReplicas: (\S+)\tIsr: (\S+)", text) == [
        ("2", "1,2,3", "2,3"),
        ("2", "2,3,1", "2,3"),
    ]

    cluster.start()
    assert settle(cluster, topic) == [2, 2]
    elected = kafka_tool(cluster, "LeaderElectionCommand", "SERVER --election-type preferred --all-topic-partitions")
    assert f"Successfully completed leader election (PREFERRED) for partitions {topic.name}-0" in elected
    until(cluster, "the preferred replicas to lead", lambda: settle(cluster, topic) == [1, 2])


def test_leader_election_forces_a_leader_and_cluster_unregisters_a_broker(start_cluster):
    cluster = start_cluster({"min.insync.replicas": 1}, brokers=2, separate_controllers=1)
    topic = create_topic(cluster, [1, 2])
    cluster.stop(2)
    cluster.stop(1)
    cluster.start(2)
    wait_for_partition(cluster, topic, 2, leader=-1, in_sync=[])
    election = f"SERVER --election-type unclean --topic {topic.name} --partition 0"
    assert "Successfully completed leader election (UNCLEAN)" in kafka_tool(cluster, "LeaderElectionCommand", election)
    assert settle(cluster, topic) == [2]

    def registered():
        _, *rows = kafka_tool(cluster, "ClusterTool", "list-endpoints SERVER --include-fenced-brokers").splitlines()
        return sorted((row.split()[0], row.split()[-2]) for row in rows)

    assert registered() == [("1", "fenced"), ("2", "unfenced")]
    assert "Broker 1 is no longer registered" in kafka_tool(cluster, "ClusterTool", "unregister SERVER --id 1")
    until(cluster, "it to be forgotten", lambda: registered() == [("2", "unfenced")])
    cluster.start(1)
    assert settle(cluster, topic) == [2]
