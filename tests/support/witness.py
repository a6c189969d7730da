"""Keeps asking every broker of a cluster about one topic, whoever leads and whatever fails, and notes the answers."""

import contextlib
import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self

from kio.schema.errors import ErrorCode

from clients import EARLIEST
from harness import Cluster

from . import batches, history
from .batches import Batch
from .wire import Topic, Wire

# The Java consumer recovers from these. Most others end its poll with an IllegalStateException.
_FETCH_ERRORS = {
    ErrorCode.fenced_leader_epoch,
    ErrorCode.inconsistent_topic_id,
    ErrorCode.kafka_storage_error,
    ErrorCode.not_leader_or_follower,
    ErrorCode.offset_not_available,
    ErrorCode.offset_out_of_range,
    ErrorCode.replica_not_available,
    ErrorCode.unknown_leader_epoch,
    ErrorCode.unknown_topic_id,
    ErrorCode.unknown_topic_or_partition,
}


class Witness:
    """It asks for as long as its `with` block lasts. It also reads each replica, followers too, as a consumer."""

    def __init__(self, cluster: Cluster, topic: Topic) -> None:
        self._cluster = cluster
        self._topic = topic
        self._ending = threading.Event()
        self.claims: set[tuple[int, int, int]] = set()
        """A partition, a leader epoch, and a node that was named as its leader or answered as that."""
        self.served: dict[int, set[tuple[int, Batch]]] = defaultdict(set)
        """For each partition, the nodes and the batches that they gave."""
        self._wrong_answers: set[str] = set()

    def __enter__(self) -> Self:
        threads = ThreadPoolExecutor(len(self._cluster.brokers))
        self._watches = [threads.submit(self._watch, node_id) for node_id in self._cluster.brokers]
        return self

    def __exit__(self, *_: object) -> None:
        self.end()

    def end(self) -> None:
        self._ending.set()
        for watch in self._watches:
            watch.result()

    def breaches(self) -> list[str]:
        return sorted(self._wrong_answers) + history.of_leaders(self.claims)

    def _watch(self, node_id: int) -> None:
        offsets = dict.fromkeys(range(self._topic.partitions), 0)
        while not self._ending.wait(0.05):
            with contextlib.suppress(OSError), Wire(self._cluster.nodes[node_id], timeout_seconds=2) as wire:
                while not self._ending.wait(0.05):
                    self._ask_for_leaders(node_id, wire)
                    for topic in wire.fetch_all(self._topic, offsets).responses:
                        for fetched in topic.partitions:
                            self._note_fetched(node_id, fetched, offsets)

    def _ask_for_leaders(self, node_id: int, wire: Wire) -> None:
        metadata = wire.metadata(self._topic)
        (topic,) = metadata.topics
        if topic.topic_id != self._topic.id:
            self._wrong_answers.add(f"topic id: node {node_id} gave {topic.topic_id} with {topic.error_code!r}")
        listed = {broker.node_id for broker in metadata.brokers}
        for partition in topic.partitions:
            number, epoch, leader = partition.partition_index, partition.leader_epoch, partition.leader_id
            if leader in listed:
                self.claims.add((number, epoch, leader))
            elif (leader, partition.error_code) != (-1, ErrorCode.leader_not_available):
                self._wrong_answers.add(f"guessed leader: node {node_id} lists {listed} and gave {partition}")
            if not wire.list_offset(self._topic, EARLIEST, partition=number, leader_epoch=epoch).error_code:
                self.claims.add((number, epoch, node_id))

    def _note_fetched(self, node_id: int, fetched: Any, offsets: dict[int, int]) -> None:
        number, hint = fetched.partition_index, fetched.current_leader
        if hint.leader_id >= 0:
            self.claims.add((number, hint.leader_epoch, hint.leader_id))
        if fetched.error_code:
            if fetched.error_code not in _FETCH_ERRORS:
                self._wrong_answers.add(f"fetch error: node {node_id} gave {fetched.error_code!r}")
            return
        marks = start, stable, high = fetched.log_start_offset, fetched.last_stable_offset, fetched.high_watermark
        may_pass_watermark = self._cluster.nodes[node_id].name == "kafka"
        if not 0 <= start <= min(stable, high) or (stable > high and not may_pass_watermark):
            self._wrong_answers.add(f"watermarks: node {node_id} gave {marks} for partition {number}")
        for batch in batches.split(fetched.records):
            self.served[number].add((node_id, batch))
            offsets[number] = batch.next_offset
