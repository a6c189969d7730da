"""Groups of every client carry on when another node takes over as their coordinator."""

from clients import Admin
from harness import Cluster
from support.group import PARTITIONS, SETTINGS, Feed, check_that_groups_outlive


def test_groups_outlive_their_coordinator(new_broker, java, tmp_path, request):
    with Cluster(new_broker, tmp_path, {**SETTINGS, "offsets.topic.replication.factor": 3}) as cluster:
        request.node.brokers = cluster.nodes.values()
        admin = Admin(java, cluster)
        feed = Feed(java, cluster.address, admin.create_topic(partitions=PARTITIONS, replicas=3))
        check_that_groups_outlive(cluster.kill, feed, admin, tmp_path)
        cluster.require_running()
