"""Klamm, built from this repository."""

import json
from collections.abc import Collection, Sequence
from pathlib import Path

from .broker import Broker, Settings
from .process import REPOSITORY, Command, Failure, run


def build(name: str = "klamm", *, profile: str = "dev") -> Path:
    """Builds one of the workspace's binaries, and returns its path."""
    command = ["cargo", "build", "--workspace", "--bin", name, "--profile", profile]
    output = run([*command, "--message-format=json-render-diagnostics"], cwd=REPOSITORY, timeout_seconds=None)
    for line in output.stdout.splitlines():
        if executable := json.loads(line).get("executable"):
            return Path(executable)
    raise Failure(f"cargo built no binary called {name}")


class Klamm(Broker):
    """A Klamm node, run by `binary`."""

    name = "klamm"
    clean_exit_status = 0

    def __init__(
        self,
        directory: Path,
        settings: Settings | None = None,
        *,
        binary: Path,
        cpus: Collection[int] | None = None,
        wrapper: Sequence[str] = (),
        port: int = 0,
    ) -> None:
        super().__init__(directory, settings, cpus=cpus, wrapper=wrapper, port=port)
        self.binary = binary.resolve()

    def _prepare(self) -> Command:
        return [self.binary, "serve", self.properties]
