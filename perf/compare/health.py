"""Whether a cluster is whole, and what has happened to it since it was.

Epochs only rise and logs only grow, so an event is counted however short it was.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from harness import Broker, Cluster, Failure, wait_for

from . import wire
from .results import Events

_POLL_SECONDS = 0.2

_FENCING = {"klamm": "fencing broker", "kafka": "Fencing broker"}
_SHRINKING = {"klamm": "shrinking the ISR", "kafka": "Shrinking ISR"}


@dataclass(frozen=True)
class State:
    quorum: wire.Quorum
    partitions: wire.Partitions
    fencings: int
    isr_shrinks: int

    def events_since(self, before: "State") -> Events:
        return Events(
            fencings=self.fencings - before.fencings,
            elections=self.quorum.epoch - before.quorum.epoch,
            leader_changes=sum(
                self.partitions[name].leader_epoch - partition.leader_epoch
                for name, partition in before.partitions.items()
            ),
            isr_shrinks=self.isr_shrinks - before.isr_shrinks,
            out_of_sync_replicas=sum(len(each.replicas) - len(each.isr) for each in self.partitions.values()),
        )


def observe(cluster: Cluster) -> State:
    nodes = list(cluster.nodes.values())
    quorum = wait_for("an active controller", lambda: wire.quorum(nodes[0]), interval_seconds=_POLL_SECONDS)
    # A node that has been fenced may be the last to know.
    partitions = wire.metadata(cluster.nodes[quorum.leader]).partitions
    fencings, isr_shrinks = (
        sum(node.log().count(f" {phrases[node.name]}") for node in nodes) for phrases in (_FENCING, _SHRINKING)
    )
    return State(quorum, partitions, fencings, isr_shrinks)


def require_unchanged(cluster: Cluster, before: State) -> None:
    if (events := observe(cluster).events_since(before)) != Events():
        raise Failure(f"the cluster did not stay whole: {events}\n{ends_of_logs(cluster.nodes.values())}")


def ends_of_logs(nodes: Iterable[Broker]) -> str:
    return "\n".join(f"The log of {node.name} at {node.address} ends:\n{node.log()[-2000:]}" for node in nodes)


def make_whole(cluster: Cluster) -> State:
    """Waits until every node sees every broker, full ISRs and preferred leaders, and every voter has caught up."""
    nodes = list(cluster.nodes.values())

    def is_whole() -> bool:
        cluster.require_running()
        view, *others = map(wire.metadata, nodes)
        partitions = view.partitions.values()
        if any(other.partitions != view.partitions for other in others):
            return False
        if any(len(each.brokers) < len(nodes) for each in (view, *others)):
            return False
        if any(len(partition.isr) < len(partition.replicas) for partition in partitions):
            return False
        if any(partition.leader != partition.replicas[0] for partition in partitions):
            wire.elect_preferred_leaders(nodes[0])
            return False
        quorum = wire.quorum(nodes[0])
        return quorum is not None and min(quorum.voter_end_offsets) >= quorum.high_watermark

    wait_for("the cluster to be whole", is_whole, interval_seconds=_POLL_SECONDS)
    return observe(cluster)
