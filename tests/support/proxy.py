"""A proxy in front of a broker that loses acknowledgements."""

import contextlib
import itertools
import socket
import socketserver
import threading
from collections.abc import Iterator

_PRODUCE = b"\0\0"


class AcknowledgementLosingProxy(socketserver.ThreadingTCPServer):
    """Closes a client's connection in place of passing on every `period`th Produce response."""

    daemon_threads = True

    def __init__(self, period: int) -> None:
        super().__init__(("127.0.0.1", 0), _Connection)
        self.address = f"127.0.0.1:{self.server_address[1]}"
        self.period = period
        self.broker_port = 0
        self.responses = itertools.count(1)
        self.lost = 0

    @contextlib.contextmanager
    def forwarding_to(self, broker_port: int) -> Iterator[None]:
        self.broker_port = broker_port
        threading.Thread(target=self.serve_forever).start()
        try:
            yield
        finally:
            self.shutdown()


class _Connection(socketserver.BaseRequestHandler):
    server: AcknowledgementLosingProxy

    def handle(self) -> None:
        produce_ids: set[bytes] = set()
        with socket.create_connection(("127.0.0.1", self.server.broker_port)) as broker:
            requests = threading.Thread(target=self._pass_requests, args=(broker, produce_ids), daemon=True)
            requests.start()
            with contextlib.suppress(OSError):
                for frame in _frames(broker):
                    if frame[4:8] in produce_ids and next(self.server.responses) % self.server.period == 0:
                        self.server.lost += 1
                        break
                    self.request.sendall(frame)
                self.request.shutdown(socket.SHUT_RDWR)
            requests.join()

    def _pass_requests(self, broker: socket.socket, produce_ids: set[bytes]) -> None:
        with contextlib.suppress(OSError):
            for frame in _frames(self.request):
                if frame[4:6] == _PRODUCE:
                    produce_ids.add(frame[8:12])
                broker.sendall(frame)
            broker.shutdown(socket.SHUT_WR)


def _frames(connection: socket.socket) -> Iterator[bytes]:
    """Each frame, with its size."""
    with connection.makefile("rb") as stream:
        while size := stream.read(4):
            yield size + stream.read(int.from_bytes(size))
