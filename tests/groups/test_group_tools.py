"""Kafka's tools for groups, its formatters of `__consumer_offsets`, and kcat's group consumer work unchanged."""

import json
import re

import pytest

from clients import LATEST
from harness import run, tool
from support.group import PARTITIONS, Feed, Group

PROTOCOLS = ["classic", "consumer"]


@pytest.fixture
def kafka_tool(broker):
    """Runs a tool against the broker, and gives its output. Its arguments are one string, split at spaces."""
    return lambda name, arguments: run(tool(name, "--bootstrap-server", broker.address, *arguments.split())).stdout


@pytest.fixture
def consumer_groups(kafka_tool):
    return lambda arguments: kafka_tool("consumer.group.ConsumerGroupCommand", arguments)


@pytest.fixture
def feed(broker, admin, java):
    feed = Feed(java, broker.address, admin.create_topic(partitions=PARTITIONS))
    feed.send_to_every_partition()
    return feed


def rows(table, first_column):
    """The rows under the heading that starts with `first_column`, each by the names of its columns."""
    heading, *lines = table[table.index(first_column) :].strip().split("\n\n")[0].splitlines()
    return [dict(zip(heading.split(), line.split(), strict=False)) for line in lines]


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_console_consumer_resumes_where_its_group_stopped(protocol, kafka_tool, feed):
    def consume(count):
        group = f"--group {feed.topic} --command-property group.protocol={protocol}"
        arguments = f"--topic {feed.topic} {group} --from-beginning --max-messages {count}"
        return kafka_tool("consumer.ConsoleConsumer", arguments).splitlines()

    values = sorted(value for *_, value in feed.records)
    assert sorted(consume(50) + consume(len(values) - 50)) == values


@pytest.mark.parametrize("kind", ["librdkafka-cooperative", "librdkafka-consumer"])
def test_consumer_groups_describes_resets_and_deletes(kind, consumer_groups, kafka_tool, feed, admin, tmp_path):
    with Group(kind, feed, admin, tmp_path) as group:
        group.join("reader")
        group_type = group.wait_until_settled()["type"]
        group.wait_until_all_is_read()

        described = rows(consumer_groups(f"--describe --group {group.id}"), "GROUP")
        assert {f"{row['TOPIC']}-{row['PARTITION']}": int(row["CURRENT-OFFSET"]) for row in described} == feed.ends()
        assert {(row["LAG"], row["HOST"], row["CLIENT-ID"]) for row in described} == {("0", "/127.0.0.1", "reader")}
        listed = rows(kafka_tool("GroupsCommand", "--list"), "GROUP")
        assert {"GROUP": group.id, "TYPE": group_type, "PROTOCOL": "consumer"} in listed
        assert "GroupNotEmptyException" in consumer_groups(f"--delete --group {group.id}")
        group.leave("reader")

    consumer_groups(f"--reset-offsets --group {group.id} --all-topics --shift-by -3 --execute")
    assert [row["LAG"] for row in rows(consumer_groups(f"--describe --group {group.id}"), "GROUP")] == [
        "3"
    ] * PARTITIONS

    consumer_groups(f"--delete-offsets --group {group.id} --topic {feed.topic}:0")
    assert admin.call("committed_offsets", group=group.id).keys() == feed.ends().keys() - {f"{feed.topic}-0"}
    assert group.id in consumer_groups("--list --state empty").split()
    assert "was successful" in consumer_groups(f"--delete --group {group.id}")
    assert admin.call("committed_offsets", group=group.id) == {}


def test_consumer_performance(kafka_tool, feed):
    output = kafka_tool(
        "ConsumerPerformance", f"--topic {feed.topic} --num-records {len(feed.records)} --timeout 100000"
    )
    heading, figures = (line.split(", ") for line in output.splitlines())
    assert int(figures[heading.index("data.consumed.in.nMsg")]) == len(feed.records)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_verifiable_consumer(protocol, kafka_tool, feed, admin):
    group = f"--group-id {feed.topic} --group-protocol {protocol} --group-instance-id static"
    output = kafka_tool("VerifiableConsumer", f"--topic {feed.topic} {group} --max-messages {len(feed.records)}")
    events = [json.loads(line) for line in output.splitlines()]
    assert sum(event["count"] for event in events if event["name"] == "records_consumed") == len(feed.records)
    assert {event["success"] for event in events if event["name"] == "offsets_committed"} == {True}
    assert admin.call("committed_offsets", group=feed.topic) == feed.ends()


def test_kcat_resumes_where_its_group_stopped(broker, kcat, feed):
    def consume():
        options = ["-G", feed.topic, "-e", "-Xauto.offset.reset=earliest", "-Xfetch.wait.max.ms=10"]
        return set(run(kcat.command(broker.address, *options, feed.topic)).stdout.splitlines())

    earlier = set(feed.records)
    assert consume() == {value for *_, value in earlier}
    feed.send_to_every_partition()
    assert consume() == {value for *_, value in feed.records - earlier}


def test_formatters_read_offsets_and_classic_groups(broker, kafka_tool, kcat, feed, admin, tmp_path):
    with Group("franz-cooperative", feed, admin, tmp_path) as group:
        group.join("reader")
        group.wait_until_all_is_read()
        group.leave("reader")
    count = kcat.offset(broker.address, "__consumer_offsets", LATEST)

    def formatted(formatter):
        source = f"--topic __consumer_offsets --partition 0 --offset 0 --max-messages {count}"
        output = kafka_tool(
            "consumer.ConsoleConsumer", f"{source} --formatter org.apache.kafka.tools.consumer.{formatter}"
        )
        records = [json.loads(text) for text in re.split(r'(?<=\})\s*(?=\{"key")', output)]
        return [(it["key"], it["value"]) for it in records if it["key"]["data"]["group"] == group.id]

    # Lag monitors decode these records themselves, so the versions matter as much as the fields.
    commits = formatted("OffsetsMessageFormatter")
    topic_id = admin.call("describe_topic", topic=feed.topic)["id"]
    assert {(key["type"], value["version"], value["data"]["topicId"]) for key, value in commits} == {(1, 4, topic_id)}
    assert {
        "{topic}-{partition}".format(**key["data"]): value["data"]["offset"] for key, value in commits
    } == feed.ends()

    generations = formatted("GroupMetadataMessageFormatter")
    assert {(key["type"], value["version"]) for key, value in generations} == {(2, 3)}
    assert [
        (it["generation"], it["protocolType"], it["protocol"], [member["clientId"] for member in it["members"]])
        for it in (value["data"] for _, value in generations)
    ] == [(0, "", None, []), (1, "consumer", "cooperative-sticky", ["reader"]), (2, "consumer", None, [])]


def test_log_compaction_tester(start_broker):
    """The tool reads after a fixed sleep, and then waits 20 s for more records."""
    broker = start_broker({"log.roll.ms": 100, "log.cleaner.backoff.ms": 100, "log.cleaner.min.cleanable.ratio": 0})
    arguments = f"--bootstrap-server {broker.address} --messages 50000 --percent-deletes 10 --sleep 5"
    output = run(tool("LogCompactionTester", *arguments.split())).stdout
    assert int(re.search(r"(\d+) rows of data consumed", output)[1]) < 50000
    assert re.search(r"Validated [1-9]\d* values, 0 mismatches", output)
