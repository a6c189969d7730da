"""Records for compacted topics, and what compaction leaves of them."""

import random
from collections.abc import Sequence

from clients import Admin, Client, Record
from harness import Broker, Settings, wait_for

CLEANER: Settings = {"log.cleaner.backoff.ms": 50}


def updates(generator: random.Random, count: int) -> list[Record]:
    """Some keys come often and others seldom. A fifth of the records are tombstones."""

    def update() -> Record:
        key = f"key-{generator.randrange(generator.choice([5, 1000]))}"
        value = generator.randbytes(20).hex() if generator.randrange(5) else None
        return Record(key, value, headers=(("kind", "update"),))

    return [update() for _ in range(count)]


def last_values(sent: Sequence[Record]) -> dict[int, Record]:
    """The last record of each key, by offset. Tombstones are among them."""
    offsets = {record.key: offset for offset, record in enumerate(sent)}
    return {offset: sent[offset] for offset in sorted(offsets.values())}


def compact_all(client: Client, admin: Admin, broker: Broker, topic: str, sent: Sequence[Record]) -> list[Record]:
    """Closes the active segment with records of new keys, which it returns, and waits until each key is there once."""
    admin.set_topic_config(topic, "segment.ms", "1")
    closing = [Record("closing", "")]
    client.produce(broker.address, topic, closing)
    expected = len(last_values([*sent, *closing]))
    wait_for("compaction", lambda: len(client.consume(broker.address, topic)) == expected)
    return closing
