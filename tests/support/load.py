"""Idempotent producers that keep sending, and remember what they were promised."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor, wait

from clients import Outcome, Producer, Record

from .history import Stored

_CHUNK = 20
_WINDOW = 100


class Load:
    """Feeds one producer from a thread, so that it always has records in flight."""

    def __init__(self, name: str, producer: Producer, *, seed: int, large_share: float) -> None:
        self.name = name
        self.finished = 0
        """How many records have an outcome."""
        self.pause_seconds = 0.0
        """A rest between sends, for a test to set while something else needs the processors."""
        self._producer = producer
        self._generator = random.Random(f"{seed} {name}")
        self._large_share = large_share
        self._sent: list[Stored] = []
        self._stopping = threading.Event()
        self._feeding = ThreadPoolExecutor(1).submit(self._feed)

    def _feed(self) -> list[Outcome]:
        while not self._stopping.wait(self.pause_seconds):
            self.finished = self._producer.send([self._next_record() for _ in range(_CHUNK)], _WINDOW)
        return self._producer.close()

    def _next_record(self) -> Record:
        large = self._generator.random() < self._large_share
        size = self._generator.randrange(100_000, 900_000) if large else self._generator.randrange(1, 1000)
        key = f"{self.name}-{len(self._sent)}"
        self._sent.append(Stored(key, size))
        return Record(key, (key * (size // len(key) + 1))[:size])

    def has_passed(self, count: int) -> bool:
        if self._feeding.done():
            self._feeding.result()
        return self.finished >= count

    def stop(self) -> None:
        self._stopping.set()

    def wait_until_ended(self) -> None:
        wait([self._feeding])

    def promises(self) -> list[tuple[Stored, Outcome]]:
        """After `stop`: every record in the order sent, with its outcome."""
        return list(zip(self._sent, self._feeding.result(), strict=True))
