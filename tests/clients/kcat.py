"""librdkafka, through the kcat command."""

import json
import re
import subprocess
import threading
from collections.abc import Sequence

from harness import PATIENCE_SECONDS, Failure, run

from .interface import Client, Outcome, Producer, ProducerOptions, Record, Refused

_ERROR_NAMES = {
    "Broker: Broker failed to validate record": "INVALID_RECORD",
    "Broker: Message size too large": "MESSAGE_TOO_LARGE",
    "Broker: Offset out of range": "OFFSET_OUT_OF_RANGE",
}


def _error_name(message: str) -> str:
    return next((name for text, name in _ERROR_NAMES.items() if text in message), message)


def _settings(settings: dict[str, object]) -> list[str]:
    return [f"-X{key}={value}" for key, value in settings.items()]


class Kcat(Client):
    def __init__(self, enter: Sequence[str] = ()) -> None:
        self._enter = enter
        self._producer: _Producer | None = None

    def end(self) -> None:
        if self._producer:
            self._producer.kill()

    def command(self, address: str, *arguments: object) -> list[str]:
        settings: dict[str, object] = {"reconnect.backoff.ms": 20, "reconnect.backoff.max.ms": 100}
        return [*self._enter, "kcat", "-b", address, *_settings(settings), *map(str, arguments)]

    def consumer_command(self, address: str, topic: str, *arguments: object) -> list[str]:
        settings: dict[str, object] = {"check.crcs": "true", "fetch.wait.max.ms": 10, "auto.offset.reset": "error"}
        return self.command(address, "-C", "-t", topic, *_settings(settings), *arguments)

    def producer(self, address: str, topic: str, options: ProducerOptions) -> Producer:
        """kcat cannot give a record its own headers or timestamp, and reports in order only within a partition."""
        assert options.partition is not None
        settings: dict[str, object] = {
            "acks": options.acks,
            "compression.codec": options.codec,
            "enable.idempotence": str(options.idempotent).lower(),
            "linger.ms": options.linger_ms,
            "message.max.bytes": options.max_batch_bytes,
            "message.timeout.ms": 0,
            "queue.buffering.max.messages": 200,
            "request.timeout.ms": options.timeout_ms,
            "socket.timeout.ms": options.timeout_ms,
            "socket.connection.setup.timeout.ms": options.timeout_ms,
            "max.in.flight": 5 if options.idempotent else 1,
        }
        flags = ["-P", "-E", "-Z", "-K\t", "-vv", "-t", topic, "-p", options.partition]
        self.end()
        self._producer = _Producer(self.command(address, *flags, *_settings(settings)))
        return self._producer

    def consume(
        self, address: str, topic: str, *, partition: int = 0, offset: int = 0, max_bytes: int = 1 << 20
    ) -> list[Record]:
        limits: dict[str, object] = {"max.partition.fetch.bytes": max_bytes}
        flags = ["-p", partition, "-o", offset, "-e", "-J", *_settings(limits)]
        result = run(self.consumer_command(address, topic, *flags), check=False)
        if result.returncode != 0:
            raise Refused(_error_name(result.stderr))
        return [_parse_record(line) for line in result.stdout.splitlines()]

    def offset(self, address: str, topic: str, timestamp: int, *, partition: int = 0) -> int:
        return int(run(self.command(address, "-Q", "-t", f"{topic}:{partition}:{timestamp}")).stdout.split()[-1])


def _parse_record(line: str) -> Record:
    fields = json.loads(line)
    headers = fields.get("headers", [])
    return Record(
        key=fields["key"],
        value=fields["payload"],
        headers=tuple(zip(headers[::2], headers[1::2], strict=True)),
        timestamp=fields["ts"],
        offset=fields["offset"],
        append_time=fields["tstype"] == "logappend",
    )


class _Producer(Producer):
    """kcat reads its input in blocks and reports only between records, so its queue stands in for the window."""

    def __init__(self, command: Sequence[str]) -> None:
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        self._outcomes: list[Outcome] = []
        self._reader = threading.Thread(target=self._read_reports, daemon=True)
        self._reader.start()

    def _read_reports(self) -> None:
        assert self._process.stderr is not None
        for line in self._process.stderr:
            if delivered := re.search(r"delivered to partition (\d+) \(offset (-?\d+)\)", line):
                self._outcomes.append((int(delivered[1]), int(delivered[2])))
            elif "Delivery failed" in line or "FATAL" in line:
                self._outcomes.append(_error_name(line))

    def send(self, records: Sequence[Record], window: int) -> int:
        assert not any(record.headers or record.timestamp for record in records)
        lines = "".join(f"{record.key or ''}\t{record.value or ''}\n" for record in records)
        print(lines, end="", file=self._process.stdin, flush=True)
        return len(self._outcomes)

    def close(self) -> list[Outcome]:
        assert self._process.stdin is not None
        self._process.stdin.close()
        self._reader.join(PATIENCE_SECONDS)
        hung = self._reader.is_alive()
        self.kill()
        if hung:
            raise Failure("kcat did not finish producing")
        return self._outcomes

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()
