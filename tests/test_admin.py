"""The Java Admin client."""

import pytest

from clients import LATEST, Refused, topic_name
from support.samples import numbered, written_at

pytestmark = pytest.mark.few_variants


def test_the_cluster_is_described(broker, admin):
    assert admin.call("describe_brokers") == [f"1@{broker.address}"]


def test_a_topic_takes_the_brokers_defaults(admin):
    topic = admin.create_topic(partitions=None, replicas=None)
    assert admin.call("describe_topic", topic=topic)["partitions"] == [{"leader": 1, "replicas": [1], "isr": [1]}]


def test_the_settings_that_other_software_reads_have_usable_values(admin):
    for key, value in {
        "default.replication.factor": "1",
        "num.partitions": "1",
        "min.insync.replicas": "1",
        "message.max.bytes": "1048588",
        "auto.create.topics.enable": "true",
    }.items():
        assert admin.config("BROKER", "1", key)[0] == value, key


@pytest.mark.parametrize(
    ("request_fields", "error"),
    [
        ({"name": "not a name"}, "INVALID_TOPIC_EXCEPTION"),
        ({"partitions": 0}, "INVALID_PARTITIONS"),
        ({"replicas": 2}, "INVALID_REPLICATION_FACTOR"),
        ({"configs": {"no.such.setting": "1"}}, "INVALID_CONFIG"),
        ({"configs": {"segment.bytes": "1000"}}, "INVALID_CONFIG"),
    ],
    ids=["name", "partitions", "replicas", "unknown-setting", "wrong-setting"],
)
def test_a_wrong_topic_is_refused(admin, request_fields, error):
    fields = {"name": topic_name()} | request_fields
    with pytest.raises(Refused, match=error):
        admin.create_topic(**fields)
    assert fields["name"] not in admin.call("list_topics")


def test_partitions_can_be_added_but_not_removed(broker, admin, java):
    topic = admin.create_topic(partitions=2)
    admin.call("create_partitions", topic=topic, count=4)
    admin.wait_for_partitions(topic, 4)
    assert java.produce(broker.address, topic, numbered(5), partition=3) == written_at(0, 5, partition=3)
    with pytest.raises(Refused, match="INVALID_PARTITIONS"):
        admin.call("create_partitions", topic=topic, count=3)


def test_a_topic_created_again_is_a_new_topic(broker, admin, java):
    topic = admin.create_topic({"retention.ms": 123456})
    first_id = admin.call("describe_topic", topic=topic)["id"]
    java.produce(broker.address, topic, numbered(10))
    admin.delete_topic(topic)
    admin.create_topic(name=topic)
    assert admin.call("describe_topic", topic=topic)["id"] != first_id
    assert admin.config("TOPIC", topic, "retention.ms") == ("604800000", "DEFAULT_CONFIG")
    assert java.offset(broker.address, topic, LATEST) == 0
    assert java.produce(broker.address, topic, numbered(3, first=10)) == written_at(0, 3)
    assert java.consume(broker.address, topic) == numbered(3, first=10)


def test_a_list_setting_can_be_appended_to_and_subtracted_from(admin):
    topic = admin.create_topic()
    admin.alter("TOPIC", topic, "APPEND", "cleanup.policy", "compact")
    admin.wait_for_config("TOPIC", topic, "cleanup.policy", "delete,compact", "DYNAMIC_TOPIC_CONFIG")
    admin.alter("TOPIC", topic, "SUBTRACT", "cleanup.policy", "delete")
    admin.wait_for_config("TOPIC", topic, "cleanup.policy", "compact", "DYNAMIC_TOPIC_CONFIG")


def test_records_beyond_the_end_cannot_be_deleted(broker, admin, java):
    topic = admin.create_topic()
    java.produce(broker.address, topic, numbered(5))
    with pytest.raises(Refused, match="OFFSET_OUT_OF_RANGE"):
        admin.call("delete_records", topic=topic, partition=0, offset=6)
    assert java.consume(broker.address, topic) == numbered(5)
