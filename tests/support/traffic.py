"""A producer of each client and a consumer, which go on while a test makes brokers fail, and the check afterwards."""

import contextlib
import random
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Self

from clients import Kcat, ProducerOptions, franz_go, java_client
from harness import Broker, Cluster, run, tool, wait_for

from .load import Load, Log, Stored, breaches


class Traffic:
    """`with` starts the clients, and kills them at the end. The producers are idempotent, with acks=all."""

    def __init__(self, brokers: Broker | Cluster, topic: str, directory: Path, seed: int) -> None:
        self._brokers = brokers
        self._topic = topic
        self._tail = directory / "tail"
        self._seed = seed
        self._loads: list[Load] = []

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            stack.enter_context(_tailing(self._brokers.address, self._topic, self._tail))
            for name, client, options, large_share in (
                ("java", stack.enter_context(java_client()), ProducerOptions(partition=None, linger_ms=1), 0.01),
                ("franz", stack.enter_context(franz_go()), ProducerOptions(partition=None, linger_ms=0), 0.01),
                ("kcat", stack.enter_context(Kcat()), ProducerOptions(partition=0, codec="lz4"), 0),
            ):
                producer = client.producer(self._brokers.address, self._topic, options)
                self._loads.append(Load(name, producer, seed=self._seed, large_share=large_share))
                stack.callback(self._loads[-1].stop)
            self._clients = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._clients.close()

    def slow_down(self) -> None:
        """Leaves most of the processors' time to others, until the next `wait_for_progress`."""
        for load in self._loads:
            load.pause_seconds = 0.2

    def wait_for_progress(self, generator: random.Random) -> None:
        """Returns when every producer, at full speed, has had some hundreds of further answers."""
        counts = [load.finished + generator.randrange(200, 1000) for load in self._loads]
        for load in self._loads:
            load.pause_seconds = 0

        def progressed() -> bool:
            self._brokers.require_running()
            return all(load.has_passed(count) for load, count in zip(self._loads, counts, strict=True))

        wait_for("every producer to make progress", progressed, interval_seconds=0.005)

    def finish_and_check(self) -> Log:
        """Requires that no send failed, and that the log and the consumer have exactly what was acknowledged."""
        for load in self._loads:
            load.stop()
        promises = [load.promises() for load in self._loads]

        log = _read_log(self._brokers.address, self._topic)
        found = breaches(promises, log)
        assert not found, "\n".join(found[:20])
        keys = [record.key for (partition, _), record in log.items() if partition == 0]
        wait_for("the consumer to reach the end", lambda: self._tail.read_text().count("\n") >= len(keys))
        assert self._tail.read_text().split() == keys, f"{self._tail} differs from partition 0"
        return log


@contextlib.contextmanager
def _tailing(address: str, topic: str, path: Path) -> Iterator[None]:
    """Kafka's console consumer follows partition 0 through all restarts, and writes each key to `path`."""
    options = {"auto.offset.reset": "none", "reconnect.backoff.max.ms": 100, "retry.backoff.max.ms": 100}
    command = tool("consumer.ConsoleConsumer", "--bootstrap-server", address, "--topic", topic)
    command += ["--partition=0", "--offset=0", "--formatter-property=print.key=true"]
    command += ["--formatter-property=print.value=false", *(f"--command-property={k}={v}" for k, v in options.items())]
    with path.open("w") as output, subprocess.Popen(command, stdout=output) as consumer:
        try:
            yield
        finally:
            consumer.kill()


def _read_log(address: str, topic: str) -> Log:
    lines = run(Kcat().consumer_command(address, topic, "-e", "-f", "%p %o %k %S\n"), timeout_seconds=900).stdout
    rows = map(str.split, lines.splitlines())
    return {(int(partition), int(offset)): Stored(key, int(size)) for partition, offset, key, size in rows}
