"""A member of a consumer group in kafka-python, as __init__.py describes."""

import json
import select
import sys

from kafka import KafkaConsumer  # type: ignore[import-untyped]

orders = json.loads(sys.argv[1])
consumer = KafkaConsumer(
    orders["topic"],
    bootstrap_servers=orders["address"].split(","),
    group_id=orders["group"],
    client_id=orders["name"],
    auto_offset_reset="earliest",
    auto_commit_interval_ms=200,
    session_timeout_ms=orders["session_ms"],
    heartbeat_interval_ms=200,
    request_timeout_ms=orders["session_ms"] + 30_000,
    reconnect_backoff_max_ms=100,
)
# If it joins before it knows the partitions it joins again, and hangs for good should a poll end during that.
consumer.partitions_for_topic(orders["topic"])
while not select.select([sys.stdin], [], [], 0)[0]:
    for records in consumer.poll(timeout_ms=100).values():
        for record in records:
            key, value = (None if field is None else field.decode() for field in (record.key, record.value))
            print(json.dumps([record.partition, record.offset, key, value]), flush=True)
consumer.close()
