"""A consumer group under test: its members, what was sent to its topic, and the checks on what they got."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self

from clients import Admin, Client, Record, Refused
from clients.members import KINDS, Delivery, Kind, Member
from harness import PATIENCE_SECONDS, Settings, wait_for

PARTITIONS = 6
SHORT_SESSION_MS = 4000
ENDLESS_SESSION_MS = int(PATIENCE_SECONDS * 1500)
"""Longer than a test waits, so that only its own LeaveGroup can take a member of a classic group out in time."""

SETTINGS: Settings = {
    "offsets.topic.num.partitions": 1,
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": SHORT_SESSION_MS,
    "group.consumer.min.session.timeout.ms": SHORT_SESSION_MS,
    "group.consumer.session.timeout.ms": SHORT_SESSION_MS,
    # librdkafka also gives up on a heartbeat after this long, and may then miss an assignment.
    "group.consumer.min.heartbeat.interval.ms": 1000,
    "group.consumer.heartbeat.interval.ms": 1000,
    "group.consumer.assignment.interval.ms": 0,
    "log.cleaner.backoff.ms": 100,
}
"""For a broker on which groups change quickly, and all have one coordinator."""


class Feed:
    """A topic, and every record in it."""

    def __init__(self, producer: Client, address: str, topic: str) -> None:
        self.address = address
        self.topic = topic
        self.records: set[Delivery] = set()
        self._producer = producer

    def send(self, records: Sequence[Record], **options: Any) -> None:
        outcomes = self._producer.produce(self.address, self.topic, records, partition=None, **options)
        for record, outcome in zip(records, outcomes, strict=True):
            assert not isinstance(outcome, str), outcome
            self.records.add((*outcome, record.key, record.value))

    def send_to_every_partition(self) -> None:
        first = len(self.records)
        ends = self.ends()
        self.send([Record(f"key-{n}", f"value-{n}") for n in range(first, first + 20 * PARTITIONS)])
        assert len(self.ends().items() - ends.items()) == PARTITIONS

    def ends(self) -> dict[str, int]:
        return {f"{self.topic}-{partition}": offset + 1 for partition, offset, *_ in sorted(self.records)}


class Group:
    """Leaving its `with` block kills its members."""

    def __init__(self, kind: str, feed: Feed, admin: Admin, directory: Path) -> None:
        self.id = f"{kind}-{feed.topic}"
        self._kind = KINDS[kind]
        self._feed = feed
        self._admin = admin
        self._directory = directory
        self._members: dict[str, Member] = {}
        self._kinds: dict[str, Kind] = {}
        self._running: set[str] = set()
        self._checked_counts: dict[str, int] = {}
        self._committed: set[Delivery] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for member in self._members.values():
            member.kill()

    def join(self, name: str, session_ms: int = ENDLESS_SESSION_MS, kind: str | None = None) -> None:
        """The member is of the group's kind, unless it is given another."""
        self._kinds[name] = KINDS[kind] if kind else self._kind
        where = {"address": self._feed.address, "group": self.id, "topic": self._feed.topic}
        self._members[name] = Member(self._kinds[name], self._directory, **where, name=name, session_ms=session_ms)
        self._running.add(name)

    def leave(self, name: str) -> None:
        self._running.remove(name)
        self._members[name].leave()

    def kill(self, name: str) -> None:
        self._running.remove(name)
        self._members[name].kill()

    def wait_until_settled(self) -> dict[str, Any]:
        """Waits until the running members, and no others, share all the partitions. Returns the description."""

        def settled() -> dict[str, Any] | None:
            group = self._ask("describe_group")
            if not group or group["state"] != "Stable":
                return None
            shares = dict(group["members"])
            owned = sorted(partition for _, share in group["members"] for partition in share)
            is_shared = shares.keys() == self._running and all(shares.values())
            return dict(group) if is_shared and owned == list(range(PARTITIONS)) else None

        group = wait_for(f"{self.id} to settle with {sorted(self._running)}", settled, interval_seconds=0.2)
        protocols = {self._kinds[name].protocol for name in self._running}
        assert group["type"] == ("Consumer" if "consumer" in protocols else "Classic")
        return group

    def wait_until_all_is_read(self) -> set[str]:
        """Waits until the group has committed the topic's end, and checks what was delivered since the last call.

        That must be every record since then, maybe more than once, and none that had been committed. Returns the
        members that got any.
        """
        ends = self._feed.ends()
        wait_for(f"{self.id} to commit {ends}", lambda: self._ask("committed_offsets") == ends, interval_seconds=0.2)
        news = {}
        for name, member in self._members.items():
            deliveries = member.deliveries()
            news[name] = deliveries[self._checked_counts.get(name, 0) :]
            self._checked_counts[name] = len(deliveries)
        delivered: set[Delivery] = set().union(*news.values())
        due = self._feed.records - self._committed
        assert delivered == due, f"{self.id} missed {due - delivered}, and should not have got {delivered - due}"
        self._committed = set(self._feed.records)
        return {name for name, deliveries in news.items() if deliveries}

    def _ask(self, question: str) -> Any:
        for name in self._running:
            self._members[name].require_running()
        try:
            return self._admin.call(question, group=self.id)
        except Refused as error:
            if str(error) != "GROUP_ID_NOT_FOUND":
                raise
            return None


@contextlib.contextmanager
def groups_of_every_kind(
    feed: Feed, admin: Admin, directory: Path, kinds: Iterable[str] = KINDS
) -> Iterator[list[Group]]:
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(Group(kind, feed, admin, directory)) for kind in kinds]


def check_that_all_read(feed: Feed, groups: Sequence[Group], names: set[str]) -> None:
    """Once the groups have settled, each of these members reads its share of new records."""
    for group in groups:
        group.wait_until_settled()
        group.wait_until_all_is_read()
    feed.send_to_every_partition()
    for group in groups:
        readers = group.wait_until_all_is_read()
        assert readers == names, f"in {group.id} {readers} got records"


def check_that_groups_outlive(kill: Callable[[int], None], feed: Feed, admin: Admin, directory: Path) -> None:
    """`kill` is given the coordinator's node. Its successor has every committed offset, and can rebalance."""
    with groups_of_every_kind(feed, admin, directory) as groups:
        feed.send_to_every_partition()
        for group in groups:
            group.join("first", 3 * SHORT_SESSION_MS)
        check_that_all_read(feed, groups, {"first"})

        coordinator = groups[0].wait_until_settled()["coordinator"]
        feed.send_to_every_partition()
        kill(coordinator)
        feed.send_to_every_partition()
        for group in groups:
            group.join("second", 3 * SHORT_SESSION_MS)
        check_that_all_read(feed, groups, {"first", "second"})
