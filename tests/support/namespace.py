"""A file system or a network of the test's own, which needs no privileges."""

import subprocess
from pathlib import Path
from typing import Self

from harness import Failure, run


class Namespace:
    """A new namespace of one `kind`, "mount" or "net", which lasts until the end of the `with` block.

    One made `beside` another shares its user namespace, so the two can be joined by a veth pair.
    """

    def __init__(self, kind: str, *, beside: "Namespace | None" = None) -> None:
        unshare = [*beside.enter, "unshare"] if beside else ["unshare", "--user", "--map-root-user"]
        command = [*unshare, f"--{kind}", "sh", "-c", "echo ready && exec cat"]
        self._holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        assert self._holder.stdout is not None
        if self._holder.stdout.readline() != "ready\n":
            raise Failure("this test needs user namespaces, and the machine refuses them")
        self.pid = self._holder.pid
        self.enter: list[str] = ["nsenter", f"--target={self.pid}", "--user", f"--{kind}", "--preserve-credentials"]
        """Put before a command, runs it inside."""

    def run(self, *command: str | Path) -> None:
        run([*self.enter, *command])

    def visible(self, path: Path) -> Path:
        """A path inside, as it is reached from outside."""
        return Path(f"/proc/{self.pid}/root{path}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._holder.communicate()
