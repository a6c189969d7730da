"""Kafka's own command-line tools, and kcat, work unchanged."""

import json
import re

import pytest

from clients import EARLIEST, LATEST, Record, topic_name
from harness import run, tool, wait_for
from support.samples import now_ms, numbered

pytestmark = pytest.mark.few_variants


@pytest.fixture
def kafka_tool(broker):
    """Runs a tool against the broker. Its arguments are one string, split at spaces."""

    def run_tool(name, arguments, **options):
        return run(tool(name, *arguments.split(), "--bootstrap-server", broker.address), **options)

    return run_tool


def test_topics(kafka_tool, admin):
    topic = topic_name()
    create = f"--create --topic {topic} --partitions 3 --config retention.ms=123456"
    assert f"Created topic {topic}." in kafka_tool("TopicCommand", create).stdout
    admin.wait_for_partitions(topic, 3)

    again = kafka_tool("TopicCommand", create, check=False)
    assert again.returncode == 1
    assert f"Topic '{topic}' already exists" in again.stdout

    kafka_tool("TopicCommand", f"--alter --topic {topic} --partitions 5")
    admin.wait_for_partitions(topic, 5)
    summary, *partitions = kafka_tool("TopicCommand", f"--describe --topic {topic}").stdout.splitlines()
    assert re.fullmatch(rf"Topic: {topic}\tTopicId: \S{{22}}\tPartitionCount: 5\tReplicationFactor: 1\t.*", summary)
    assert "retention.ms=123456" in summary
    assert partitions == [
        f"\tTopic: {topic}\tPartition: {partition}\tLeader: 1\tReplicas: 1\tIsr: 1\tElr: \tLastKnownElr: "
        for partition in range(5)
    ]

    assert topic in kafka_tool("TopicCommand", "--list").stdout.split()
    kafka_tool("TopicCommand", f"--delete --topic {topic}")
    wait_for("the topic to go", lambda: topic not in admin.call("list_topics"))


def test_configs_of_a_topic(kafka_tool, admin):
    topic = admin.create_topic({"retention.ms": 123456})
    entity = f"--entity-type topics --entity-name {topic}"
    kafka_tool("ConfigCommand", f"{entity} --alter --add-config max.message.bytes=4096 --delete-config retention.ms")
    admin.wait_for_config("TOPIC", topic, "max.message.bytes", "4096", "DYNAMIC_TOPIC_CONFIG")
    assert kafka_tool("ConfigCommand", f"{entity} --describe").stdout.splitlines() == [
        f"Dynamic configs for topic {topic} are:",
        "  max.message.bytes=4096 sensitive=false"
        " synonyms={DYNAMIC_TOPIC_CONFIG:max.message.bytes=4096, DEFAULT_CONFIG:message.max.bytes=1048588}",
    ]

    refused = kafka_tool("ConfigCommand", f"{entity} --alter --add-config retention.ms=soon", check=False)
    assert refused.returncode == 1
    assert re.search(r"InvalidConfigurationException.*retention\.ms", refused.stderr)


def test_configs_of_brokers(kafka_tool, admin):
    topic = admin.create_topic()
    every_broker, this_broker = "--entity-type brokers --entity-default", "--entity-type brokers --entity-name 1"
    key = "log.index.interval.bytes"
    kafka_tool("ConfigCommand", f"{every_broker} --alter --add-config {key}=5000")
    admin.wait_for_config("TOPIC", topic, "index.interval.bytes", "5000", "DYNAMIC_DEFAULT_BROKER_CONFIG")
    assert f"  {key}=5000 " in kafka_tool("ConfigCommand", f"{every_broker} --describe").stdout

    kafka_tool("ConfigCommand", f"{this_broker} --alter --add-config {key}=6000")
    admin.wait_for_config("TOPIC", topic, "index.interval.bytes", "6000", "DYNAMIC_BROKER_CONFIG")
    described = kafka_tool("ConfigCommand", f"{this_broker} --describe --all").stdout.splitlines()
    synonyms = f"DYNAMIC_BROKER_CONFIG:{key}=6000, DYNAMIC_DEFAULT_BROKER_CONFIG:{key}=5000, DEFAULT_CONFIG:{key}=4096"
    assert f"  {key}=6000 sensitive=false synonyms={{{synonyms}}}" in described
    assert "  num.partitions=1 sensitive=false synonyms={DEFAULT_CONFIG:num.partitions=1}" in described

    kafka_tool("ConfigCommand", f"{this_broker} --alter --delete-config {key}")
    admin.alter("BROKER", "", "DELETE", key)
    admin.wait_for_config("TOPIC", topic, "index.interval.bytes", "4096", "DEFAULT_CONFIG")


def test_console_producer_and_consumer(kafka_tool):
    topic = topic_name()
    lines = "".join(f"key-{n}\tvalue {n} ünïcödé\n" for n in range(1000))
    kafka_tool("ConsoleProducer", f"--topic {topic} --reader-property parse.key=true", stdin=lines)
    consume = f"--topic {topic} --partition 0 --formatter-property print.key=true"
    assert kafka_tool("consumer.ConsoleConsumer", f"{consume} --offset earliest --max-messages 1000").stdout == lines


def test_producer_perf_test_and_get_offsets(kafka_tool, admin):
    topic = admin.create_topic(partitions=8)
    load = f"--topic {topic} --num-records 20000 --record-size 200 --throughput -1"
    assert "20000 records sent" in kafka_tool("ProducerPerformance", load).stdout
    ends = [line.split(":") for line in kafka_tool("GetOffsetShell", f"--topic {topic}").stdout.split()]
    assert [(name, int(partition)) for name, partition, _ in ends] == [(topic, n) for n in range(8)]
    assert sum(int(end) for _, _, end in ends) == 20000


def test_get_offsets_by_time(kafka_tool, admin, broker, java):
    topic, start = admin.create_topic(), now_ms()
    java.produce(broker.address, topic, [Record("k", "v", timestamp=start + delay) for delay in (0, 10, 30, 20)])
    for time, offset in {"earliest": 0, start + 5: 1, "max-timestamp": 2}.items():
        assert kafka_tool("GetOffsetShell", f"--topic {topic} --time {time}").stdout == f"{topic}:0:{offset}\n"


def test_delete_records(kafka_tool, admin, broker, franz, tmp_path):
    topic = admin.create_topic()
    franz.produce(broker.address, topic, numbered(10))
    request = tmp_path / "offsets.json"
    request.write_text(json.dumps({"version": 1, "partitions": [{"topic": topic, "partition": 0, "offset": 4}]}))
    output = kafka_tool("DeleteRecordsCommand", f"--offset-json-file {request}").stdout
    assert f"partition: {topic}-0\tlow_watermark: 4" in output
    assert [franz.offset(broker.address, topic, which) for which in (EARLIEST, LATEST)] == [4, 10]


def test_cluster(kafka_tool, broker):
    stored = re.search(r"^cluster\.id=(.*)$", (broker.log_directory / "meta.properties").read_text(), re.MULTILINE)
    assert kafka_tool("ClusterTool", "cluster-id").stdout == f"Cluster ID: {stored[1]}\n"
    _, endpoint = kafka_tool("ClusterTool", "list-endpoints").stdout.splitlines()
    assert endpoint.split() == ["1", "127.0.0.1", str(broker.port), "null", "unfenced", "broker"]


def test_quorum_features_and_elections(broker, kafka_tool, admin):
    def with_subcommand(name, arguments):
        return run(tool(name, "--bootstrap-server", broker.address, *arguments.split())).stdout

    status = with_subcommand("MetadataQuorumCommand", "describe --status")
    assert re.search(r"^LeaderId:\s+1$", status, re.MULTILINE)
    assert re.search(r'^CurrentVoters:\s+\[\{"id": 1,', status, re.MULTILINE)
    features = with_subcommand("FeatureCommand", "describe")
    assert re.search(r"Feature: metadata\.version\s.*FinalizedVersionLevel: 4\.4-IV2", features)

    topic = admin.create_topic()
    elected = kafka_tool("LeaderElectionCommand", f"--election-type preferred --topic {topic} --partition 0").stdout
    assert f"Valid replica already elected for partitions {topic}-0" in elected


def test_broker_api_versions(kafka_tool, broker):
    output = kafka_tool("BrokerApiVersionsCommand", "").stdout
    assert f"{broker.address} (id: 1 rack: null" in output
    for api in ("Produce(0): 0 to 13", "Fetch(1): 4 to 18", "ListOffsets(2): 1 to 11", "Metadata(3): 0 to 13"):
        assert api in output


def test_kcat_lists_metadata(kcat, admin, broker):
    topic = admin.create_topic(partitions=2)
    metadata = json.loads(run(kcat.command(broker.address, "-L", "-J", "-t", topic)).stdout)
    assert metadata["brokers"] == [{"id": 1, "name": broker.address}]
    assert metadata["controllerid"] == 1
    (listed,) = metadata["topics"]
    assert sorted(listed["partitions"], key=lambda entry: entry["partition"]) == [
        {"partition": n, "leader": 1, "replicas": [{"id": 1}], "isrs": [{"id": 1}]} for n in range(2)
    ]


def test_kcat_with_its_default_settings(admin, broker):
    topic = admin.create_topic(partitions=8)
    lines = [f"key-{n}:value-{n}" for n in range(1000)]
    run(["kcat", "-b", broker.address, "-t", topic, "-P", "-K:", "-H", "from=kcat"], stdin="\n".join(lines))
    output = run(["kcat", "-b", broker.address, "-t", topic, "-C", "-e", "-f", "%k:%s %h\n"]).stdout
    assert sorted(output.splitlines()) == sorted(f"{line} from=kcat" for line in lines)
