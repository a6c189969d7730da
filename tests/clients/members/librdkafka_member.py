"""A member of a consumer group in the current librdkafka, as __init__.py describes."""

import contextlib
import json
import select
import sys

from confluent_kafka import Consumer, KafkaException

orders = json.loads(sys.argv[1])
settings = {
    "bootstrap.servers": orders["address"],
    "group.id": orders["group"],
    "client.id": orders["name"],
    "auto.offset.reset": "earliest",
    "auto.commit.interval.ms": 200,
    "enable.auto.offset.store": False,
    "reconnect.backoff.max.ms": 100,
}
if orders["protocol"] == "consumer":
    settings["group.protocol"] = "consumer"
else:
    settings["partition.assignment.strategy"] = "range" if orders["protocol"] == "eager" else "cooperative-sticky"
    settings["session.timeout.ms"] = orders["session_ms"]
    settings["heartbeat.interval.ms"] = 200

consumer = Consumer(settings)
consumer.subscribe([orders["topic"]])
while not select.select([sys.stdin], [], [], 0)[0]:
    if (message := consumer.poll(0.1)) is None:
        continue
    if error := message.error():
        raise KafkaException(error)
    key, value = (None if field is None else field.decode() for field in (message.key(), message.value()))
    print(json.dumps([message.partition(), message.offset(), key, value]), flush=True)
    # The partition may have been taken away meanwhile.
    with contextlib.suppress(KafkaException):
        consumer.store_offsets(message)
consumer.close()
