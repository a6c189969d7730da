"""Each test here has a cluster of its own, in network namespaces. The clients run there too."""

import contextlib

import pytest

from clients import Kcat, franz_go, java_client, librdkafka
from harness import Cluster, Network
from support.traffic import Clients

SETTINGS = {
    "min.insync.replicas": 2,
    "auto.leader.rebalance.enable": "false",
    "replica.lag.time.max.ms": 3000,
}


@pytest.fixture(scope="session")
def network():
    with Network() as network:
        yield network


@pytest.fixture(scope="session")
def inside(network):
    """The clients that can reach the clusters."""
    enter = network.clients.namespace.enter
    with java_client(enter) as java, librdkafka(enter) as current, franz_go(enter) as franz, Kcat(enter) as kcat:
        yield Clients(java, current, franz, kcat)


@pytest.fixture
def plan_cluster(new_broker, network, tmp_path, request):
    """Makes a cluster without starting it. A setting of None is left to the broker's default."""
    with contextlib.ExitStack() as stack:

        def plan(settings=None, **layout):
            cluster = Cluster(new_broker, tmp_path, SETTINGS | (settings or {}), network=network, **layout)
            stack.callback(cluster.close)
            stack.callback(cluster.require_running)
            request.node.brokers = cluster.nodes.values()
            for node in cluster.nodes.values():
                node.settings = {key: value for key, value in node.settings.items() if value is not None}
            return cluster

        yield plan


@pytest.fixture
def start_cluster(plan_cluster):
    def start(settings=None, **layout):
        cluster = plan_cluster(settings, **layout)
        cluster.start()
        return cluster

    return start
