"""One Fetch on a bare socket, for tests that must see what a client library would hide or retry."""

import fcntl
import socket
import struct
import termios

from harness import PATIENCE_SECONDS, Broker

KAFKA_STORAGE_ERROR = 56


class Fetch:
    """Sends a Fetch (version 6) for partition 0. The response stays in the socket until `response` is called."""

    def __init__(self, broker: Broker, topic: str, offset: int, max_bytes: int) -> None:
        self._name = struct.pack(">h", len(topic)) + topic.encode()
        header = struct.pack(">hhih", 1, 6, 0, -1)
        limits = struct.pack(">iiiib", -1, 0, 0, max_bytes, 0)
        partition = struct.pack(">iqqi", 0, offset, -1, max_bytes)
        one = struct.pack(">i", 1)
        request = header + limits + one + self._name + one + partition
        self._connection = socket.create_connection(("127.0.0.1", broker.port), PATIENCE_SECONDS)
        self._connection.sendall(struct.pack(">i", len(request)) + request)

    def bytes_arrived(self) -> int:
        return int(struct.unpack("i", fcntl.ioctl(self._connection, termios.FIONREAD, bytes(4)))[0])

    def response(self) -> tuple[int, bytes]:
        """The partition's error code and records."""
        with self._connection, self._connection.makefile("rb") as stream:
            frame = stream.read(int.from_bytes(stream.read(4)))
        # Correlation id, throttle time, topic count, name and partition count come first.
        partition = frame[4 + 4 + 4 + len(self._name) + 4 :]
        fields = struct.Struct(">ihqqqii")
        _index, error, _high_watermark, _stable, _start, _aborted, _length = fields.unpack_from(partition)
        return error, partition[fields.size :]
