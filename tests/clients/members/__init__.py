"""Members of consumer groups, each a process of its own, in every client that is tested.

A member takes one argument, a JSON object with the fields of `_Orders`. It prints each record as a line of JSON,
[partition, offset, key, value], and commits only what it has printed. It starts a new group at the earliest offsets,
and leaves the group when its input ends.
"""

import json
import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict

from harness import PATIENCE_SECONDS, Failure, cached, java, run

from ..driver import java_classes

_HERE = Path(__file__).resolve().parent

Delivery = tuple[int, int, str | None, str | None]
"""A record's partition, offset, key and value."""


class _Orders(TypedDict):
    address: str
    group: str
    topic: str
    name: str
    """The client id."""
    protocol: str
    """`eager` or `cooperative`, which are both classic, or `consumer`."""
    session_ms: int
    """Under the consumer protocol the broker decides."""


def _java() -> list[str]:
    return java("Member", classes=java_classes())


def _python(script: str) -> Callable[[], list[str]]:
    return lambda: [sys.executable, str(_HERE / script)]


def _go(client: str) -> Callable[[], list[str]]:
    module = _HERE / "go"

    def build(output: Path) -> None:
        run(["go", "build", "-o", output / "member"], cwd=module, timeout_seconds=None)

    return lambda: [str(cached("go-members", module.iterdir(), build) / "member"), client]


def node_package() -> Path:
    """A copy of kafkajs/ with its dependencies, ESLint among them."""
    package = _HERE / "kafkajs"

    def install(output: Path) -> None:
        shutil.copytree(package, output, dirs_exist_ok=True)
        run(["npm", "install", "--ignore-scripts", "--no-audit", "--no-fund"], cwd=output, timeout_seconds=None)

    return cached("kafkajs-member", package.iterdir(), install)


def _kafkajs() -> list[str]:
    return ["node", str(node_package() / "member.js")]


@dataclass(frozen=True)
class Kind:
    command: Callable[[], list[str]]
    protocol: str


KINDS = {
    "java-eager": Kind(_java, "eager"),
    "java-cooperative": Kind(_java, "cooperative"),
    "java-consumer": Kind(_java, "consumer"),
    "librdkafka-cooperative": Kind(_python("librdkafka_member.py"), "cooperative"),
    "librdkafka-consumer": Kind(_python("librdkafka_member.py"), "consumer"),
    "franz-cooperative": Kind(_go("franz"), "cooperative"),
    "franz-consumer": Kind(_go("franz"), "consumer"),
    "sarama-eager": Kind(_go("sarama"), "eager"),
    "kafka-python-eager": Kind(_python("kafka_python_member.py"), "eager"),
    "kafkajs-eager": Kind(_kafkajs, "eager"),
}


class Member:
    """Starts at once. Its output goes to files, so all that it has committed can be read at any moment."""

    def __init__(
        self, kind: Kind, directory: Path, *, address: str, group: str, topic: str, name: str, session_ms: int
    ) -> None:
        orders = _Orders(
            address=address, group=group, topic=topic, name=name, protocol=kind.protocol, session_ms=session_ms
        )
        self._output = directory / f"{group}-{name}.out"
        self._log = self._output.with_suffix(".log")
        with self._output.open("wb") as output, self._log.open("wb") as log:
            command = [*kind.command(), json.dumps(orders)]
            self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=output, stderr=log)

    def deliveries(self) -> list[Delivery]:
        *lines, _unfinished = self._output.read_text().split("\n")
        return [tuple(json.loads(line)) for line in lines]

    def require_running(self) -> None:
        if self._process.poll() is not None:
            raise self._ended()

    def leave(self) -> None:
        self._process.communicate(timeout=PATIENCE_SECONDS)
        if self._process.returncode != 0:
            raise self._ended()

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()

    def _ended(self) -> Failure:
        status = self._process.returncode
        return Failure(f"{self._output.stem} ended with status {status}:\n{self._log.read_text()[-4000:]}")
