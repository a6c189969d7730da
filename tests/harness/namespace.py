"""A file system or a network of the caller's own, which needs no privileges."""

import functools
import socket
import subprocess
import sys
import threading
from pathlib import Path
from typing import Self

from .process import Failure, run

# A socket stays in the network that it was made in, whoever holds it.
_SOCKET_MAKER = """
import socket
channel = socket.socket(fileno=0)
while channel.recv(1):
    with socket.socket() as made:
        socket.send_fds(channel, [b"."], [made.fileno()])
"""


class Namespace:
    """A new namespace of one `kind`, "mount" or "net", which lasts until the end of the `with` block.

    One made `beside` another shares its user namespace, so the two can be joined by a veth pair. It has no name, so
    nothing is left of it once its processes have ended.
    """

    def __init__(self, kind: str, *, beside: "Namespace | None" = None) -> None:
        unshare = [*beside.enter, "unshare"] if beside else ["unshare", "--user", "--map-root-user"]
        command = [*unshare, f"--{kind}", "sh", "-c", "echo ready && exec cat"]
        self._holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        assert self._holder.stdout is not None
        if self._holder.stdout.readline() != "ready\n":
            raise Failure("this needs user namespaces, and the machine refuses them")
        self.pid = self._holder.pid
        self.enter: list[str] = ["nsenter", f"--target={self.pid}", "--user", f"--{kind}", "--preserve-credentials"]
        """Put before a command, runs it inside, in the same process."""
        self._socket_maker: subprocess.Popen[bytes] | None = None
        self._lock = threading.Lock()

    def run(self, *command: str | Path, stdin: str = "") -> str:
        return run([*self.enter, *command], stdin=stdin).stdout

    def visible(self, path: Path) -> Path:
        """A path inside, as it is reached from outside."""
        return Path(f"/proc/{self.pid}/root{path}")

    @functools.cached_property
    def _channel(self) -> socket.socket:
        ours, theirs = socket.socketpair()
        with theirs:
            command = [*self.enter, sys.executable, "-c", _SOCKET_MAKER]
            self._socket_maker = subprocess.Popen(command, stdin=theirs.fileno())
        return ours

    def new_socket(self) -> socket.socket:
        """A TCP socket inside, for this process to use from outside."""
        with self._lock:
            self._channel.sendall(b".")
            _, (descriptor,), _, _ = socket.recv_fds(self._channel, 1, 1)
        return socket.socket(fileno=descriptor)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._socket_maker:
            self._channel.close()
            self._socket_maker.wait()
        self._holder.communicate()
