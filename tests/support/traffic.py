"""Producers and consumers that go on while a test makes brokers fail, and the check afterwards."""

import contextlib
import dataclasses
import functools
import random
from types import TracebackType
from typing import Self

from clients import Driver, Kcat, ProducerOptions
from harness import Broker, Cluster, run, wait_for

from . import history
from .history import Log, Place, Stored
from .load import Load

TIMEOUT_MS = 3000
"""How long these clients wait for a silent broker. By default they would wait for 30 or 60 s."""


@dataclasses.dataclass(frozen=True)
class Clients:
    java: Driver
    librdkafka: Driver
    franz: Driver
    kcat: Kcat


class Tail:
    """A consumer that follows every partition from its start, for as long as its `with` block lasts."""

    def __init__(self, client: Driver, address: str, topic: str, partitions: int, rack: str = "") -> None:
        self._client = client
        self._seen: list[tuple[Place, Stored]] = []
        client.call("tail", address=address, topic=topic, partitions=partitions, rack=rack, timeout_ms=TIMEOUT_MS)

    def seen(self) -> list[tuple[Place, Stored]]:
        """Raises if the consumer has met an error, such as a log that was cut below what it had read."""
        self._seen += [((number, offset), Stored(*record)) for number, offset, *record in self._client.call("tailed")]
        return self._seen

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        if failure:
            self._client.end()
        else:
            self._client.call("end_tail")


class Traffic:
    """Each client produces, idempotently with acks=all, and the Java client and librdkafka also consume."""

    def __init__(self, brokers: Broker | Cluster, topic: str, partitions: int, clients: Clients, seed: int) -> None:
        self._brokers = brokers
        self._topic = topic
        self._partitions = partitions
        self._clients = clients
        self._seed = seed
        self._generator = random.Random(seed)
        self._loads: list[Load] = []

    def __enter__(self) -> Self:
        clients, address = self._clients, self._brokers.address
        spread = ProducerOptions(partition=None, linger_ms=1, timeout_ms=TIMEOUT_MS)
        with contextlib.ExitStack() as stack:
            self._tails = {
                name: stack.enter_context(Tail(client, address, self._topic, self._partitions))
                for name, client in (("java", clients.java), ("librdkafka", clients.librdkafka))
            }
            stack.push(self._abandon)
            for name, client, options, large_share in (
                ("java", clients.java, spread, 0.005),
                ("librdkafka", clients.librdkafka, spread, 0.005),
                ("franz", clients.franz, dataclasses.replace(spread, linger_ms=0), 0.005),
                ("kcat", clients.kcat, dataclasses.replace(spread, partition=0, codec="lz4"), 0),
            ):
                producer = client.producer(address, self._topic, options)
                self._loads.append(Load(name, producer, seed=self._seed, large_share=large_share))
            self._running = stack.pop_all()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, failure: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._running.__exit__(kind, failure, traceback)

    def _abandon(self, failure: object, *_: object) -> None:
        """After a failure the clients may retry for ever."""
        if failure:
            for load in self._loads:
                load.stop()
            for client in vars(self._clients).values():
                client.end()
            for load in self._loads:
                load.wait_until_ended()

    def slow_down(self) -> None:
        """Leaves most of the processors' time to others, until the next `wait_for_progress`."""
        for load in self._loads:
            load.pause_seconds = 0.2

    def wait_for_progress(self) -> None:
        """Returns when every producer, at full speed, has had more answers than it could have had under way."""
        counts = {load: load.finished + self._generator.randrange(500, 1000) for load in self._loads}
        for load in self._loads:
            load.pause_seconds = 0

        def has_passed(load: Load) -> bool:
            self._brokers.require_running()
            for other, count in counts.items():
                if other.has_passed(count + 2000):
                    other.pause_seconds = 0.2  # A producer that is held up should not make the others fill the disk.
            return load.has_passed(counts[load])

        for load in self._loads:
            wait_for(f"{load.name} to make progress", functools.partial(has_passed, load), interval_seconds=0.005)
        for load in self._loads:
            load.pause_seconds = 0

    def finish_and_check(self) -> Log:
        """Requires that no send failed, and that the log and the consumers have exactly what was acknowledged."""
        for load in self._loads:
            load.stop()
        promises = [load.promises() for load in self._loads]
        log = self._read_log()
        history.require_none(history.of_producers(promises, log))
        for name, tail in self._tails.items():
            history.require_none(history.of_consumer(name, _read_to_end(tail, log), log))
        return log

    def _read_log(self) -> Log:
        command = self._clients.kcat.consumer_command(self._brokers.address, self._topic, "-e", "-f", "%p %o %k %S\n")
        rows = map(str.split, run(command, timeout_seconds=900).stdout.splitlines())
        return {(int(partition), int(offset)): Stored(key, int(size)) for partition, offset, key, size in rows}


def _read_to_end(tail: Tail, log: Log) -> list[tuple[Place, Stored]]:
    last_places = {(partition, offset) for partition, offset in log if (partition, offset + 1) not in log}
    wait_for("a consumer to reach the end", lambda: last_places <= dict(tail.seen()).keys(), interval_seconds=0.1)
    return tail.seen()
