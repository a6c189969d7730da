"""What only the consumer protocol has: a change of protocol under load, group settings, and records of its own."""

import json
import re

from clients import Admin
from harness import run, tool
from support.group import PARTITIONS, SETTINGS, Feed, Group, check_that_all_read


def test_group_changes_protocol_and_kafka_decodes_its_records(start_broker, java, tmp_path):
    broker = start_broker(SETTINGS)
    admin = Admin(java, broker)
    feed = Feed(java, broker.address, admin.create_topic(partitions=PARTITIONS))
    feed.send_to_every_partition()
    with Group("java-cooperative", feed, admin, tmp_path) as group:
        group.join("old")
        check_that_all_read(feed, [group], {"old"})
        group.join("new", kind="librdkafka-consumer")
        check_that_all_read(feed, [group], {"old", "new"})
        group.leave("new")
        check_that_all_read(feed, [group], {"old"})
    broker.stop()

    files = ",".join(map(str, broker.directory.glob("**/__consumer_offsets-0/*.log")))
    dump = run(tool("DumpLogSegments", "--offsets-decoder", "--files", files)).stdout
    assert "Error" not in dump
    values = {}
    for key, value in re.findall(r"key: (\{.*\}) payload: (\{.*\})", dump):
        values.setdefault(int(json.loads(key)["type"]), []).append(json.loads(value)["data"])
    assert values.keys() == {1, 2, 3, 5, 6, 7, 8}
    assert {(it["clientId"], bool(it["classicMemberMetadata"])) for it in values[5]} == {("old", True), ("new", False)}
    assert values[6][-1]["assignmentTimestamp"] > 0
    granted = [topic for it in values[8] for topic in it["assignedPartitions"]]
    assert {(len(it["partitions"]), len(it["assignmentEpochs"])) for it in granted} == {(6, 6), (3, 3)}


def test_configs_tool_changes_a_groups_settings(broker):
    def configs(*arguments):
        entity = ["--bootstrap-server", broker.address, "--entity-type", "groups"]
        return run(tool("ConfigCommand", *entity, *arguments)).stdout

    setting = "consumer.session.timeout.ms=50000"
    configs("--entity-name", "tuned", "--alter", "--add-config", setting)
    assert f"Dynamic configs for group tuned are:\n  {setting} " in configs("--describe")
    configs("--entity-name", "tuned", "--alter", "--delete-config", setting.split("=")[0])
    assert "tuned" not in configs("--describe")
