"""What every client can do."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

CODECS = ("none", "gzip", "snappy", "lz4", "zstd")
EARLIEST = -2
LATEST = -1

Outcome = tuple[int, int] | str
"""Where a record was written, as (partition, offset), or the protocol's name of the error that refused it."""


class Refused(Exception):
    """The client reported an error. The message is the protocol's name for it, where it has one."""


@dataclass(frozen=True)
class Record:
    """Records are equal when their key, value and headers are. The other fields are checked on their own."""

    key: str | None
    value: str | None
    headers: tuple[tuple[str, str | None], ...] = ()
    timestamp: int | None = field(default=None, compare=False)
    offset: int = field(default=-1, compare=False)
    append_time: bool = field(default=False, compare=False)
    codec: str | None = field(default=None, compare=False)
    """The codec of the batch that held it. Only franz-go tells."""


@dataclass(frozen=True)
class ProducerOptions:
    partition: int | None = 0
    """None leaves the choice to the client's partitioner."""
    codec: str = "none"
    acks: int = -1
    idempotent: bool = True
    linger_ms: int = 5
    max_batch_bytes: int = 1_000_000
    timeout_ms: int = 30_000
    """How long one attempt to connect or to send may take."""


class Producer(ABC):
    """A producer for one topic. It retries for as long as the errors allow."""

    @abstractmethod
    def send(self, records: Sequence[Record], window: int) -> int:
        """Sends records, waits until at most `window` have no outcome yet, and returns how many have one."""

    @abstractmethod
    def close(self) -> list[Outcome]:
        """Waits for every record, and returns their outcomes in the order sent."""


class Client(ABC):
    """Leaving its `with` block ends the client's processes."""

    @abstractmethod
    def end(self) -> None:
        """Kills whatever still runs."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.end()

    @abstractmethod
    def producer(self, address: str, topic: str, options: ProducerOptions) -> Producer:
        """A client has one open producer at a time."""

    @abstractmethod
    def consume(
        self, address: str, topic: str, *, partition: int = 0, offset: int = 0, max_bytes: int = 1 << 20
    ) -> list[Record]:
        """Reads a partition from `offset` to its end, checking CRCs, in fetches of `max_bytes`."""

    @abstractmethod
    def offset(self, address: str, topic: str, timestamp: int, *, partition: int = 0) -> int:
        """The first offset at or after a time (-1 if there is none), or the EARLIEST or LATEST offset."""

    def produce(self, address: str, topic: str, records: Sequence[Record], **options: Any) -> list[Outcome]:
        """Sends records through a new producer with the given ProducerOptions."""
        producer = self.producer(address, topic, ProducerOptions(**options))
        producer.send(records, window=len(records))
        return producer.close()
