"""The Java client, franz-go and librdkafka, each as a long-lived process that takes commands.

A command is one line of JSON, named by its field "do". The reply is one line, {"result": ...} or {"error": NAME}.
"open", "send", "close", "consume" and "offset" mirror the methods of Client and Producer. The Java driver also takes
the Admin calls in java/Administering.java. librdkafka takes neither "consume" nor "offset".

The Java client and librdkafka can also follow a topic meanwhile: "tail" starts that, "tailed" gives the partition,
offset, key and size of each record since the last time, and "end_tail" stops it.

`enter` is put before a client's command, to run it in a cluster's network.
"""

import json
import select
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from harness import PATIENCE_SECONDS, Failure, cached, class_path, java, run

from .interface import Client, Outcome, Producer, ProducerOptions, Record, Refused

_HERE = Path(__file__).resolve().parent


class Driver(Client, Producer):
    """The process starts with the first command, and again after a command that hung."""

    def __init__(self, command: Sequence[str]) -> None:
        self._command = command
        self._process: subprocess.Popen[str] | None = None
        self._is_producing = False

    def call(self, do: str, **fields: object) -> Any:
        if self._process is None:
            self._process = subprocess.Popen(self._command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        commands, replies = self._process.stdin, self._process.stdout
        assert commands is not None
        assert replies is not None
        print(json.dumps({"do": do, **fields}), file=commands, flush=True)
        readable, _, _ = select.select([replies], [], [], PATIENCE_SECONDS)
        if not readable or not (line := replies.readline()):
            self.end()
            raise Failure(f"{self._command[-1]} gave no answer to {do}")
        reply = json.loads(line)
        if "error" in reply:
            raise Refused(reply["error"])
        return reply["result"]

    def end(self) -> None:
        if process := self._process:
            self._process = None
            process.kill()
            process.wait()

    def producer(self, address: str, topic: str, options: ProducerOptions) -> Producer:
        if self._is_producing:
            self.end()  # A failed test left its producer retrying.
        self.call("open", address=address, topic=topic, **vars(options))
        self._is_producing = True
        return self

    def send(self, records: Sequence[Record], window: int) -> int:
        return int(self.call("send", records=[vars(record) for record in records], window=window))

    def close(self) -> list[Outcome]:
        self._is_producing = False
        return [outcome if isinstance(outcome, str) else tuple(outcome) for outcome in self.call("close")]

    def consume(
        self, address: str, topic: str, *, partition: int = 0, offset: int = 0, max_bytes: int = 1 << 20
    ) -> list[Record]:
        found = self.call(
            "consume", address=address, topic=topic, partition=partition, offset=offset, max_bytes=max_bytes
        )
        return [Record(**fields | {"headers": tuple(map(tuple, fields["headers"]))}) for fields in found]

    def offset(self, address: str, topic: str, timestamp: int, *, partition: int = 0) -> int:
        return int(self.call("offset", address=address, topic=topic, partition=partition, timestamp=timestamp))


def java_classes() -> Path:
    sources = list((_HERE / "java").glob("*.java"))
    compiler = ["javac", "-Xlint:all", "-Werror", "-proc:none", "-cp", class_path()]
    return cached("java-driver", sources, lambda output: run([*compiler, "-d", output, *sources]))


def java_client(enter: Sequence[str] = ()) -> Driver:
    return Driver([*enter, *java("Driver", classes=java_classes())])


def franz_go(enter: Sequence[str] = ()) -> Driver:
    module = _HERE / "franz"
    built = cached(
        "franz-driver",
        module.iterdir(),
        lambda output: run(["go", "build", "-o", output / "franz"], cwd=module, timeout_seconds=None),
    )
    return Driver([*enter, str(built / "franz")])


def librdkafka(enter: Sequence[str] = ()) -> Driver:
    return Driver([*enter, sys.executable, str(_HERE / "librdkafka_driver.py")])
