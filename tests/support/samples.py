"""Records to send, and what to expect of them."""

import random
import time

from clients import Outcome, Record

MIB = 1 << 20
"""Also the smallest segment size that Kafka allows."""


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def numbered(count: int, *, size: int = 100, first: int = 0) -> list[Record]:
    """Records that all differ, with values of `size` bytes that every codec can shrink."""
    return [Record(f"key-{n}", _value(random.Random(n), size)) for n in range(first, first + count)]


def _value(generator: random.Random, size: int) -> str:
    return "".join(generator.randbytes(24).hex() + "." * 16 for _ in range(0, size, 64))[:size]


def written_at(first_offset: int, count: int, *, partition: int = 0) -> list[Outcome]:
    return [(partition, offset) for offset in range(first_offset, first_offset + count)]
