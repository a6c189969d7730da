"""The Java Admin client, bound to one broker or cluster."""

import itertools
from typing import Any

from harness import Broker, Cluster, Settings, wait_for

from .driver import Driver
from .interface import Refused

_topic_numbers = itertools.count()


def topic_name() -> str:
    """A name that no other test of this run has."""
    return f"topic-{next(_topic_numbers)}"


class Admin:
    """Kafka answers before its broker has applied a change, so changes here wait until they can be seen."""

    def __init__(self, java: Driver, broker: Broker | Cluster) -> None:
        self._java = java
        self._address = broker.address

    def call(self, do: str, **fields: object) -> Any:
        return self._java.call(do, address=self._address, **fields)

    def create_topic(
        self,
        configs: Settings | None = None,
        *,
        name: str | None = None,
        partitions: int | None = 1,
        replicas: int | None = None,
    ) -> str:
        """Creates a topic, and returns its name when every partition can be used. None asks for the default."""
        topic = name or topic_name()
        self.call("create_topic", topic=topic, partitions=partitions, replicas=replicas, configs=configs or {})
        self.wait_for_partitions(topic, partitions or 1)
        return topic

    def wait_for_partitions(self, topic: str, count: int) -> None:
        wait_for(f"{count} partitions of {topic}", lambda: self._partition_count(topic) >= count)
        for partition in range(count):
            self.call("max_timestamp", topic=topic, partition=partition)

    def _partition_count(self, topic: str) -> int:
        try:
            return len(self.call("describe_topic", topic=topic)["partitions"])
        except Refused as error:
            if str(error) != "UNKNOWN_TOPIC_OR_PARTITION":
                raise
            return 0

    def delete_topic(self, topic: str) -> None:
        self.call("delete_topic", topic=topic)
        wait_for(f"{topic} to go", lambda: topic not in self.call("list_topics"))

    def config(self, kind: str, name: str, key: str) -> tuple[str | None, str]:
        """The value and the source of one setting of a TOPIC or a BROKER."""
        value, source = self.call("describe_configs", type=kind, name=name)[key]
        return value, source

    def wait_for_config(self, kind: str, name: str, key: str, value: str, source: str) -> None:
        wait_for(f"{key}={value} from {source}", lambda: self.config(kind, name, key) == (value, source))

    def alter(self, kind: str, name: str, operation: str, key: str, value: str | None = None) -> None:
        self.call("alter_configs", type=kind, name=name, changes=[(operation, key, value)])

    def set_topic_config(self, topic: str, key: str, value: str) -> None:
        self.alter("TOPIC", topic, "SET", key, value)
        self.wait_for_config("TOPIC", topic, key, value, "DYNAMIC_TOPIC_CONFIG")
