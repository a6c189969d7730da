"""What running Klamm and running Kafka have in common: one node, in a directory of its own."""

import os
import socket
import struct
import subprocess
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Self

from .network import Host
from .process import PATIENCE_SECONDS, Command, Failure, wait_for

HOST = "127.0.0.1"
NODE_ID = 1

Settings = Mapping[str, str | int | Path]


class Broker(ABC):
    """One node, on loopback unless it is moved. `with` starts it, and kills it if it still runs at the end.

    `directory` gets server.properties, broker.log and data/. `settings`, `cpus` and `wrapper` (a command that runs
    the broker's command in the same process) may be changed between starts. The port stays the same.
    """

    name: str
    clean_exit_status: int

    def __init__(
        self,
        directory: Path,
        settings: Settings | None = None,
        *,
        cpus: Collection[int] | None = None,
        wrapper: Sequence[str] = (),
        port: int = 0,
    ) -> None:
        self.directory = directory.resolve()
        self.cpus = cpus
        self.wrapper = wrapper
        self.ready_seconds = 0.0
        """How long the latest start took, from launching the process to its first useful answer."""
        self._process: subprocess.Popen[bytes] | None = None
        self._reservations: list[socket.socket] = []
        self.port = self.reserve_port(port)
        self.ip = HOST
        self.enter: list[str] = []
        """Put before a client's command, runs it where it can reach this node."""
        self._enter_host: list[str] = []
        self._new_socket: Callable[[], socket.socket] = socket.socket
        self.settings: dict[str, str | int | Path] = {
            "node.id": NODE_ID,
            "listeners": f"PLAINTEXT://{self.address}",
            "log.dirs": str(self.directory / "data"),
            **self._base_settings(),
            **(settings or {}),
        }

    def _base_settings(self) -> Settings:
        """What this kind of broker needs in order to run alone."""
        return {}

    @abstractmethod
    def _prepare(self) -> Command:
        """Does whatever must precede a start, and returns the command that serves."""

    def move_to(self, host: Host, port: int, clients: Host) -> None:
        """From its next start it runs on `host`, and is reached from `clients`. The caller sets its listeners."""
        self.ip, self.port = host.ip, port
        self._enter_host = host.namespace.enter
        self.enter = clients.namespace.enter
        self._new_socket = clients.namespace.new_socket

    def connect(self, timeout_seconds: float = PATIENCE_SECONDS, port: int | None = None) -> socket.socket:
        """To its port for clients, unless another is given."""
        connection = self._new_socket()
        try:
            connection.settimeout(timeout_seconds)
            connection.connect((self.ip, port or self.port))
        except OSError:
            connection.close()
            raise
        return connection

    @property
    def address(self) -> str:
        return f"{self.ip}:{self.port}"

    @property
    def log_directory(self) -> Path:
        return Path(str(self.settings["log.dirs"]))

    @property
    def properties(self) -> Path:
        return self.directory / "server.properties"

    @property
    def pid(self) -> int:
        return self._running().pid

    def require_running(self) -> None:
        """Raises, with the end of the log, if the process has ended."""
        self._running()

    def log(self) -> str:
        """All that the broker has printed, over all its starts."""
        return (self.directory / "broker.log").read_text(errors="replace")

    def start(self) -> None:
        """Starts the process, and returns when it serves clients."""
        launched = self.launch()
        self.wait_until_serving()
        self.ready_seconds = time.monotonic() - launched

    def wait_until_serving(self) -> None:
        """Follows `launch`. A process that does not get there is killed."""
        try:
            wait_for(f"{self.name} to serve clients", self._serves, interval_seconds=0.005)
        except BaseException:
            self.discard_process()
            raise

    def launch(self) -> float:
        """Starts the process without waiting for it, and returns the monotonic time of that."""
        if self._process is not None:
            raise Failure(f"{self.name} is already running")
        self.directory.mkdir(parents=True, exist_ok=True)
        self.properties.write_text("".join(f"{key}={value}\n" for key, value in self.settings.items()))
        affinity = ["taskset", "--cpu-list", ",".join(map(str, self.cpus))] if self.cpus else []
        command = [*affinity, *self._enter_host, *self.wrapper, *self._prepare()]
        environment = {key: value for key, value in os.environ.items() if not key.startswith("KAFKA_")}
        with (self.directory / "broker.log").open("ab") as log:
            launched = time.monotonic()
            self._process = subprocess.Popen(
                command, cwd=self.directory, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        return launched

    def stop(self) -> None:
        """Sends SIGTERM, and requires a clean exit."""
        process = self._running()
        process.terminate()
        status = process.wait(PATIENCE_SECONDS)
        self._process = None
        if status != self.clean_exit_status:
            raise self._ended(status)

    def kill(self) -> None:
        """Sends SIGKILL. A process that had already ended by itself is a failure."""
        self.require_running()
        self.discard_process()

    def discard_process(self) -> None:
        """Kills the process if there is one, whether or not it has ended by itself."""
        if self._process is not None:
            self._process.kill()
            self._process.wait()
            self._process = None

    def restart(self, changes: Settings | None = None) -> None:
        """Stops cleanly if running, and starts on the same data with `changes` to the settings."""
        if self._process is not None:
            self.stop()
        self.settings.update(changes or {})
        self.start()

    def close(self) -> None:
        """Kills the process if there is one, and gives up the ports."""
        self.discard_process()
        for reservation in self._reservations:
            reservation.close()

    def reserve_port(self, port: int = 0) -> int:
        """Keeps a port bound without listening, so that nobody else is given it while the broker is down."""
        reservation = socket.socket()
        self._reservations.append(reservation)
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reservation.bind((HOST, port))
        return int(reservation.getsockname()[1])

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _running(self) -> subprocess.Popen[bytes]:
        if self._process is None:
            raise Failure(f"{self.name} is not running")
        if (status := self._process.poll()) is not None:
            raise self._ended(status)
        return self._process

    def _ended(self, status: int) -> Failure:
        return Failure(f"{self.name} ended with status {status}. Its log ends:\n{self.log()[-4000:]}")

    def _serves(self) -> bool:
        """Whether a Metadata request (version 1, no topics) is answered with at least one broker."""
        self.require_running()
        request = struct.pack(">hhihi", 3, 1, 0, -1, 0)
        try:
            with self.connect() as connection:
                connection.sendall(struct.pack(">i", len(request)) + request)
                with connection.makefile("rb") as reply:
                    start = reply.read(12)
        except ConnectionError:
            return False
        return int.from_bytes(start[8:]) > 0
