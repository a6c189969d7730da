"""Every client consumes in a group, through changes of members and of the coordinator, and misses no record."""

import os
import signal
import time

import pytest

from clients import Admin, Record
from clients.members import KINDS
from harness import wait_for
from support.group import (
    PARTITIONS,
    SETTINGS,
    SHORT_SESSION_MS,
    Feed,
    Group,
    check_that_all_read,
    check_that_groups_outlive,
    groups_of_every_kind,
)


@pytest.mark.parametrize("kind", KINDS)
def test_members_join_leave_and_die(kind, broker, admin, java, tmp_path):
    feed = Feed(java, broker.address, admin.create_topic(partitions=PARTITIONS))
    with Group(kind, feed, admin, tmp_path) as group:
        feed.send_to_every_partition()
        group.join("stays")
        group.wait_until_all_is_read()

        group.join("leaves")
        group.join("dies", SHORT_SESSION_MS)
        feed.send_to_every_partition()
        check_that_all_read(feed, [group], {"stays", "leaves", "dies"})

        feed.send_to_every_partition()
        group.leave("leaves")
        check_that_all_read(feed, [group], {"stays", "dies"})

        feed.send_to_every_partition()
        group.kill("dies")
        feed.send_to_every_partition()
        check_that_all_read(feed, [group], {"stays"})


def test_a_lone_coordinator_is_killed_and_restarted(start_broker, java, tmp_path):
    def restart(_coordinator):
        broker.kill()
        broker.start()

    broker = start_broker(SETTINGS)
    admin = Admin(java, broker)
    feed = Feed(java, broker.address, admin.create_topic(partitions=PARTITIONS))
    check_that_groups_outlive(restart, feed, admin, tmp_path)


def test_a_rebalance_of_the_consumer_protocol_outlasts_pauses_of_the_broker(start_broker, java, tmp_path):
    """librdkafka gives up on a heartbeat after its interval, so here it misses replies that carry assignments."""
    broker = start_broker({"offsets.topic.num.partitions": 1, "broker.session.timeout.ms": 9000})
    admin = Admin(java, broker)
    feed = Feed(java, broker.address, admin.create_topic(partitions=PARTITIONS))
    feed.send_to_every_partition()
    kinds = [name for name, kind in KINDS.items() if kind.protocol == "consumer"]
    with groups_of_every_kind(feed, admin, tmp_path, kinds) as groups:

        def member_counts():
            return {len(admin.call("describe_group", group=group.id)["members"]) for group in groups}

        for group in groups:
            group.join("first")
        check_that_all_read(feed, groups, {"first"})
        for group in groups:
            group.join("second")
        wait_for("the second members", lambda: member_counts() == {2})
        for _ in range(3):
            os.kill(broker.pid, signal.SIGSTOP)
            time.sleep(2.5)
            os.kill(broker.pid, signal.SIGCONT)
            assert member_counts() == {2}
        check_that_all_read(feed, groups, {"first", "second"})


def test_every_client_reads_a_compacted_topic_to_its_end(broker, admin, java, tmp_path):
    settings = {"cleanup.policy": "compact", "segment.ms": 1, "min.cleanable.dirty.ratio": 0}
    feed = Feed(java, broker.address, admin.create_topic(settings))
    # Each call is another idempotent producer, whose last batch stays even when it has no record left.
    feed.send([Record("overwritten", "0")])
    feed.send([Record(key, "1") for key in ("overwritten", "kept-1", "deleted", "kept-2", "overwritten")])
    feed.send([Record(key, "2") for key in ("overwritten", "kept-3", "overwritten")], codec="gzip")
    feed.send([Record("overwritten", "3"), Record("deleted", "3")], codec="gzip")
    feed.send([Record("overwritten", "4"), Record("deleted", None)])
    last_values = {key: (partition, offset, key, value) for partition, offset, key, value in sorted(feed.records)}
    feed.send([Record("end", "5")])
    feed.records = {*last_values.values(), max(feed.records)}

    offsets = sorted(offset for _, offset, *_ in feed.records)
    wait_for("compaction", lambda: [record.offset for record in java.consume(broker.address, feed.topic)] == offsets)
    with groups_of_every_kind(feed, admin, tmp_path) as groups:
        for group in groups:
            group.join("reader")
        for group in groups:
            assert group.wait_until_all_is_read() == {"reader"}
