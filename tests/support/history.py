"""The checker: what producers were promised, consumers saw, brokers said and replicas hold must be one history.

Each function returns its findings as lines, which start with the kind of breach.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest

from clients import Outcome

from .batches import Batch


@dataclass(frozen=True)
class Stored:
    """A record as a consumer found it."""

    key: str
    size: int


Place = tuple[int, int]
"""A partition and an offset."""

Log = Mapping[Place, Stored]
"""A topic's records, as read at the end."""


def require_none(breaches: Sequence[str]) -> None:
    assert not breaches, "\n".join(breaches[:20])


def of_producers(promises: Iterable[Sequence[tuple[Stored, Outcome]]], log: Log) -> list[str]:
    """The log has exactly the producers' records, each where it was acknowledged and in the order sent."""
    found = []
    unexplained = dict(log)
    for of_one_producer in promises:
        last_offsets: dict[int, int] = {}
        for record, outcome in of_one_producer:
            if isinstance(outcome, str):
                found.append(f"refused: {record.key} got {outcome}")
                continue
            if unexplained.pop(outcome, None) != record:
                found.append(f"lost: {record} was acknowledged at {outcome}, which holds {log.get(outcome)}")
            partition, offset = outcome
            if offset <= last_offsets.get(partition, -1):
                found.append(f"reordered: {record.key} at {outcome} precedes a record sent earlier")
            last_offsets[partition] = offset
    found += [f"doubled: {record.key} at {place} was not acknowledged there" for place, record in unexplained.items()]
    found += [f"gap: before {place}" for place in log if place[1] > 0 and (place[0], place[1] - 1) not in log]
    return found


def of_consumer(name: str, seen: Sequence[tuple[Place, Stored]], log: Log) -> list[str]:
    """A consumer got exactly the log's records, once each and in order."""
    found = []
    places: set[Place] = set()
    last_offsets: dict[int, int] = {}
    for place, record in seen:
        partition, offset = place
        if log.get(place) != record:
            found.append(f"two values: {name} saw {record} at {place}, which holds {log.get(place)}")
        if place in places:
            found.append(f"doubled: {name} saw {place} again")
        elif offset < last_offsets.get(partition, -1):
            found.append(f"reordered: {name} saw {place} after a later offset")
        places.add(place)
        last_offsets[partition] = offset
    return found + [f"unseen: {name} never saw {place}" for place in log if place not in places]


def of_replicas(
    partition: int, replicas: Mapping[int, Sequence[Batch]], served: Iterable[tuple[int, Batch]], end_offset: int
) -> list[str]:
    """All replicas hold the same batches up to the log's end, and no node has ever served another."""
    found = []
    for batches in zip_longest(*replicas.values()):
        if len(set(batches)) > 1:
            found.append(f"diverged: partition {partition} has {dict(zip(replicas, batches, strict=True))}")
            break
    for node_id, held in replicas.items():
        if (end := held[-1].next_offset if held else 0) != end_offset:
            found.append(f"diverged: partition {partition} ends at {end_offset}, but at {end} on node {node_id}")
    kept = {batch for held in replicas.values() for batch in held}
    return found + [
        f"two values: node {node_id} served {batch} of partition {partition}, which no replica holds"
        for node_id, batch in served
        if batch not in kept
    ]


def of_leaders(claims: Iterable[tuple[int, int, int]]) -> list[str]:
    """Each claim is a partition, a leader epoch, and a node that led in it or was said to."""
    leaders = defaultdict(set)
    for partition, epoch, node_id in claims:
        leaders[partition, epoch].add(node_id)
    return [
        f"two leaders: {sorted(node_ids)} of partition {partition} in epoch {epoch}"
        for (partition, epoch), node_ids in leaders.items()
        if len(node_ids) > 1
    ]
