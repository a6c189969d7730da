"""Making topics on a cluster, and waiting for what its brokers say of them."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeVar

from clients import EARLIEST, topic_name
from harness import Cluster, Settings, wait_for

from . import batches
from .wire import Topic, Wire

T = TypeVar("T")


def ask(cluster: Cluster, node_id: int) -> Wire:
    return Wire(cluster.nodes[node_id])


def until(cluster: Cluster, what: str, attempt: Callable[[], T | None], interval_seconds: float = 0.05) -> T:
    """Like `wait_for`, but gives up as soon as a node has ended by itself."""

    def checked() -> T | None:
        cluster.require_running()
        return attempt()

    return wait_for(what, checked, interval_seconds=interval_seconds)


def request_topic(
    wire: Wire, assignments: Sequence[Sequence[int]] = (), configs: Settings | None = None, name: str = ""
) -> Any:
    """Without assignments, the numbers of partitions and replicas are the defaults."""
    topic = {
        "name": name or topic_name(),
        "num_partitions": -1,
        "replication_factor": -1,
        "assignments": [{"partition_index": n, "broker_ids": list(ids)} for n, ids in enumerate(assignments)],
        "configs": [{"name": key, "value": str(value)} for key, value in (configs or {}).items()],
    }
    return wire.call("create_topics", 7, topics=[topic]).topics[0]


def create_topic(
    cluster: Cluster, *assignments: Sequence[int], configs: Settings | None = None, name: str = ""
) -> Topic:
    """Takes each partition's replicas, and returns when those that run are in sync."""
    wire = ask(cluster, min(cluster.brokers & cluster.running))
    until(cluster, "all brokers to be listed", lambda: wire.brokers() == cluster.brokers & cluster.running)
    created = request_topic(wire, assignments, configs, name)
    assert not created.error_code, created
    topic = Topic(created.name, created.topic_id, created.num_partitions)
    settle(cluster, topic)
    return topic


def settle(cluster: Cluster, topic: Topic, among: Collection[int] | None = None) -> list[int]:
    """Waits until these brokers, or else all that run, agree that they and no others are in sync.

    Returns each partition's leader, once that answers as such.
    """
    node_ids = set(among or cluster.brokers & cluster.running)

    def agreed_leaders() -> list[int] | None:
        first, *others = (ask(cluster, node_id).partitions(topic) for node_id in node_ids)
        settled = (
            len(first) == topic.partitions
            and all(other == first for other in others)
            and all(
                set(partition.isr_nodes) == node_ids & set(partition.replica_nodes)
                and partition.leader_id in node_ids
                and not ask(cluster, partition.leader_id).list_offset(topic, EARLIEST, partition=number).error_code
                for number, partition in enumerate(first)
            )
        )
        return [partition.leader_id for partition in first] if settled else None

    return until(cluster, f"exactly {node_ids} to be in sync", agreed_leaders)


def wait_for_partition(cluster: Cluster, topic: Topic, asking: int, leader: int, in_sync: Collection[int]) -> None:
    """Until one broker says this of partition 0."""

    def matches() -> bool:
        partition = ask(cluster, asking).partitions(topic)[0]
        return (partition.leader_id, set(partition.isr_nodes)) == (leader, set(in_sync))

    until(cluster, f"leader {leader} with {in_sync} in sync", matches)


def wait_until_unlisted(cluster: Cluster, node_id: int, asking: int) -> None:
    until(cluster, f"node {node_id} to be fenced", lambda: node_id not in ask(cluster, asking).brokers())


def quorum(cluster: Cluster, asking: int | None = None) -> Any:
    """The active controller's account of the metadata log."""
    wire = ask(cluster, asking or min(cluster.brokers & cluster.running))
    return until(cluster, "an active controller", wire.quorum)


def elect_preferred(cluster: Cluster, topic: Topic) -> None:
    """For partition 0."""
    partitions = [{"topic": topic.name, "partitions": [0]}]
    ask(cluster, min(cluster.brokers & cluster.running)).call(
        "elect_leaders", 2, election_type=0, topic_partitions=partitions
    )


def lead(cluster: Cluster, topic: Topic, preferred: int) -> None:
    """Waits until all replicas of partition 0 are in sync, and makes the first one lead."""

    def leads() -> bool:
        elect_preferred(cluster, topic)
        return settle(cluster, topic)[0] == preferred

    until(cluster, f"node {preferred} to lead", leads)


def new_producer_id(cluster: Cluster) -> int:
    return int(until(cluster, "a producer id", ask(cluster, 1).init_producer_id).producer_id)


def write(cluster: Cluster, topic: Topic, leader: int, *values: str) -> int:
    """Has one batch acknowledged by all in-sync replicas of partition 0, and returns its offset."""
    written = ask(cluster, leader).produce(topic, batches.of(*values))
    assert not written.error_code, written
    return int(written.base_offset)


def wait_for_values(
    cluster: Cluster, topic: Topic, node_id: int, values: Sequence[str], offset: int = 0, interval_seconds: float = 0.05
) -> None:
    """Until this replica of partition 0 serves exactly `values`. Meanwhile it must serve nothing else."""

    def has_all() -> bool:
        served = batches.values(ask(cluster, node_id).fetch(topic, offset).records or b"")
        assert served == list(values[: len(served)]), f"node {node_id} served {served}"
        return len(served) == len(values)

    until(cluster, f"node {node_id} to serve all records", has_all, interval_seconds)
