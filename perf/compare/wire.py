"""The few requests with which a broker is observed and put in order. They cost it less than a tool's start would."""

import io
import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from harness import Broker, Failure

T = TypeVar("T")

_METADATA, _ELECT_LEADERS, _INCREMENTAL_ALTER_CONFIGS, _DESCRIBE_QUORUM = 3, 43, 44, 55
_NULL_ARRAY = struct.pack(">i", -1)
_METADATA_LOG = b"__cluster_metadata"
_ELECTION_TIMEOUT_MS = 5000


@dataclass(frozen=True)
class Partition:
    leader: int
    leader_epoch: int
    replicas: list[int]
    isr: list[int]


Partitions = dict[tuple[str, int], Partition]
"""By topic and index."""


@dataclass(frozen=True)
class Metadata:
    brokers: list[int]
    """Those that are not fenced."""
    partitions: Partitions


@dataclass(frozen=True)
class Quorum:
    leader: int
    epoch: int
    high_watermark: int
    voter_end_offsets: list[int]


class _Reply(io.BytesIO):
    def numbers(self, layout: str) -> tuple[int, ...]:
        return struct.unpack(f">{layout}", self.read(struct.calcsize(f">{layout}")))

    def number(self, layout: str = "i") -> int:
        return self.numbers(layout)[0]

    def text(self) -> str:
        return self.read(max(self.number("h"), 0)).decode()

    def array(self, item: Callable[[], T]) -> list[T]:
        return [item() for _ in range(self.number())]


def _ask(node: Broker, api_key: int, version: int, body: bytes) -> _Reply:
    request = struct.pack(">hhih", api_key, version, 0, -1) + body
    with node.connect() as connection, connection.makefile("rb") as replies:
        connection.sendall(struct.pack(">i", len(request)) + request)
        if not (reply := replies.read(int.from_bytes(replies.read(4)))):
            raise ConnectionError(f"{node.name} at {node.address} closed the connection")
    return _Reply(reply[4:])


def metadata(node: Broker) -> Metadata:
    """Of all topics, in version 7: the first with leader epochs."""
    reply = _ask(node, _METADATA, 7, _NULL_ARRAY + b"\0")

    def broker() -> int:
        node_id, _host, _port, _rack = reply.number(), reply.text(), reply.number(), reply.text()
        return node_id

    def partition() -> tuple[int, Partition]:
        _error, index, leader, epoch = reply.numbers("hiii")
        replicas, isr, _offline = (reply.array(reply.number) for _ in range(3))
        return index, Partition(leader, epoch, replicas, isr)

    def topic() -> list[tuple[tuple[str, int], Partition]]:
        _error, name, _is_internal = reply.number("h"), reply.text(), reply.number("b")
        return [((name, index), found) for index, found in reply.array(partition)]

    _throttle, brokers, _cluster_id, _controller = reply.number(), reply.array(broker), reply.text(), reply.number()
    return Metadata(brokers, dict(pair for pairs in reply.array(topic) for pair in pairs))


def quorum(node: Broker) -> Quorum | None:
    """None if no active controller answers. In version 0, each length is one more, in a byte, and tags are empty."""
    one_partition = b"\2" + bytes([len(_METADATA_LOG) + 1]) + _METADATA_LOG + b"\2" + struct.pack(">i", 0)
    reply = _ask(node, _DESCRIBE_QUORUM, 0, b"\0" + one_partition + b"\0\0\0")
    if reply.number("xh"):
        return None
    error, leader, epoch, high_watermark, voters = reply.numbers(f"{len(one_partition)}xhiiqB")
    if error:
        return None
    return Quorum(leader, epoch, high_watermark, [reply.number("4xqx") for _ in range(voters - 1)])


def elect_preferred_leaders(node: Broker) -> None:
    """Of all partitions that can have them. The outcome shows in `metadata`."""
    # Version 0 has no room for the error by which a Kafka broker learns that the controller has moved.
    preferred = b"\0"
    _ask(node, _ELECT_LEADERS, 1, preferred + _NULL_ARRAY + struct.pack(">i", _ELECTION_TIMEOUT_MS))


def set_topic_setting(node: Broker, topic: str, name: str, value: str) -> None:
    def text(words: str) -> bytes:
        return struct.pack(">h", len(words)) + words.encode()

    one_topic, one_change = struct.pack(">ib", 1, 2) + text(topic), struct.pack(">i", 1) + text(name) + b"\0"
    reply = _ask(node, _INCREMENTAL_ALTER_CONFIGS, 0, one_topic + one_change + text(value) + b"\0")
    if reply.number("8xh"):
        raise Failure(f"{node.name} refused {name}={value}: {reply.text()}")
