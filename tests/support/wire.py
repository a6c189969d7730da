"""Single requests to one node, for tests that must see what a client library would hide, retry or send elsewhere.

Requests and responses are kio's, whose fields have Kafka's names.
"""

import dataclasses
import io
import socket
import typing
import uuid
from collections.abc import Mapping
from datetime import timedelta
from typing import Any, Self

from kio import index
from kio.serial import entity_reader, entity_writer
from kio.static.constants import EntityType

from harness import PATIENCE_SECONDS, Broker


@dataclasses.dataclass(frozen=True)
class Topic:
    name: str
    id: uuid.UUID
    partitions: int


def _build(schema: Any, value: Any) -> Any:
    """Turns dictionaries and lists into the structures and tuples of `schema`."""
    if not isinstance(value, dict | list):
        return value
    if isinstance(value, list):
        return tuple(_build(schema, element) for element in value)
    while not dataclasses.is_dataclass(schema):
        schema = typing.get_args(schema)[0]
    types = {field.name: field.type for field in dataclasses.fields(schema)}
    return typing.cast(Any, schema)(**{name: _build(types[name], field) for name, field in value.items()})


class Wire:
    """Each request has a connection of its own, except inside a `with` block."""

    def __init__(self, node: Broker, timeout_seconds: float = PATIENCE_SECONDS, port: int | None = None) -> None:
        self._node = node
        self._timeout_seconds = timeout_seconds
        self._port = port
        self._connection: socket.socket | None = None

    def __enter__(self) -> Self:
        self._connection = self._node.connect(self._timeout_seconds, self._port)
        return self

    def __exit__(self, *_: object) -> None:
        assert self._connection is not None
        self._connection.close()
        self._connection = None

    def call(self, api: str, version: int, **fields: object) -> Any:
        if self._connection is None:
            with self:
                return self.call(api, version, **fields)
        schema: Any = index.load_entity_schema(api, version, EntityType.request)
        header = {"request_api_key": schema.__api_key__, "request_api_version": version, "correlation_id": 0}
        request = io.BytesIO()
        for part in (_build(schema.__header_schema__, header | {"client_id": "wire"}), _build(schema, fields)):
            entity_writer(type(part))(request, part)
        self._connection.sendall(request.tell().to_bytes(4) + request.getvalue())

        frame = self._receive(int.from_bytes(self._receive(4)))
        response: Any = index.load_response_from_request(schema)
        _, header_size = entity_reader(response.__header_schema__)(frame, 0)
        return entity_reader(response)(frame, header_size)[0]

    def _receive(self, size: int) -> bytes:
        assert self._connection is not None
        received = bytearray()
        while len(received) < size:
            if not (part := self._connection.recv(size - len(received))):
                raise ConnectionError("the broker closed the connection")
            received += part
        return bytes(received)

    def metadata(self, *topics: Topic) -> Any:
        named = [{"name": topic.name, "topic_id": None} for topic in topics]
        return self.call(
            "metadata", 12, topics=named, allow_auto_topic_creation=False, include_topic_authorized_operations=False
        )

    def partitions(self, topic: Topic) -> list[Any]:
        """From Metadata, in the order of their numbers."""
        found = self.metadata(topic).topics[0].partitions
        return sorted(found, key=lambda partition: partition.partition_index)

    def brokers(self) -> set[int]:
        return {broker.node_id for broker in self.metadata().brokers}

    def quorum(self) -> Any:
        topics = [{"topic_name": "__cluster_metadata", "partitions": [{"partition_index": 0}]}]
        found = self.call("describe_quorum", 2, topics=topics).topics
        return found[0].partitions[0] if found and not found[0].partitions[0].error_code else None

    def init_producer_id(self) -> Any:
        response = self.call("init_producer_id", 4, transactional_id=None, transaction_timeout=timedelta(minutes=1))
        return None if response.error_code else response

    def produce(self, topic: Topic, batch: bytes, *, acks: int = -1, timeout_ms: int = 60_000) -> Any:
        """To partition 0."""
        data = [{"name": topic.name, "partition_data": [{"index": 0, "records": batch}]}]
        response = self.call("produce", 11, acks=acks, timeout=timedelta(milliseconds=timeout_ms), topic_data=data)
        return response.responses[0].partition_responses[0]

    def fetch(self, topic: Topic, offset: int, **fields: object) -> Any:
        """From partition 0."""
        return self.fetch_all(topic, {0: offset}, **fields).responses[0].partitions[0]

    def fetch_all(self, topic: Topic, offsets: Mapping[int, int], **fields: object) -> Any:
        """The whole response, which does not wait for records."""
        partitions = [
            {"partition": partition, "fetch_offset": offset, "partition_max_bytes": 4 << 20}
            for partition, offset in offsets.items()
        ]
        topics = [{"topic_id": topic.id, "partitions": partitions}] if partitions else []
        return self.call(
            "fetch", 16, max_wait=timedelta(), min_bytes=0, topics=topics, forgotten_topics_data=[], **fields
        )

    def list_offset(self, topic: Topic, timestamp: int, *, partition: int = 0, leader_epoch: int = -1) -> Any:
        asked = {"partition_index": partition, "current_leader_epoch": leader_epoch, "timestamp": timestamp}
        topics = [{"name": topic.name, "partitions": [asked]}]
        return self.call("list_offsets", 7, replica_id=-1, isolation_level=0, topics=topics).topics[0].partitions[0]

    def commit(self, group: str, topic: Topic, offset: int) -> Any:
        """For partition 0, from outside the group. Gives the error code."""
        partitions = [{"partition_index": 0, "committed_offset": offset, "committed_metadata": ""}]
        topics = [{"name": topic.name, "partitions": partitions}]
        response = self.call("offset_commit", 8, group_id=group, member_id="", topics=topics)
        return response.topics[0].partitions[0].error_code

    def committed(self, group: str, topic: Topic) -> int | None:
        """For partition 0, unless this node cannot say."""
        topics = [{"name": topic.name, "partition_indexes": [0]}]
        found = self.call("offset_fetch", 8, groups=[{"group_id": group, "topics": topics}]).groups[0]
        return None if found.error_code else int(found.topics[0].partitions[0].committed_offset)

    def delete_records(self, topic: Topic, offset: int) -> Any:
        """From partition 0."""
        topics = [{"name": topic.name, "partitions": [{"partition_index": 0, "offset": offset}]}]
        return self.call("delete_records", 2, topics=topics, timeout=timedelta(minutes=1)).topics[0].partitions[0]
