"""A current librdkafka, which unlike kcat's knows leader epochs, as a program that takes the commands of driver.py."""

import json
import queue
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, Producer, TopicPartition

Command = dict[str, Any]


def _settings(command: Command) -> dict[str, Any]:
    return {
        "bootstrap.servers": command["address"],
        "reconnect.backoff.ms": 20,
        "reconnect.backoff.max.ms": 100,
        "retry.backoff.ms": 20,
        "retry.backoff.max.ms": 100,
        "socket.timeout.ms": command["timeout_ms"],
        "socket.connection.setup.timeout.ms": command["timeout_ms"],
        "log_level": 2,
    }


class Producing:
    """One producer, and the outcome of each record that it has sent."""

    def __init__(self, command: Command) -> None:
        settings = {
            "acks": command["acks"],
            "compression.codec": command["codec"],
            "enable.idempotence": command["idempotent"],
            "linger.ms": command["linger_ms"],
            "message.max.bytes": command["max_batch_bytes"],
            "request.timeout.ms": command["timeout_ms"],
        }
        self._producer = Producer(_settings(command) | settings)
        self._topic = command["topic"]
        self._partition = -1 if command["partition"] is None else command["partition"]
        self._sent = 0
        self._outcomes: dict[int, object] = {}

    def _reporter(self, number: int) -> Callable[[KafkaError | None, Message], None]:
        def report(error: KafkaError | None, message: Message) -> None:
            self._outcomes[number] = error.name() if error else (message.partition(), message.offset())

        return report

    def send(self, records: list[Command], window: int) -> int:
        for record in records:
            self._producer.produce(
                self._topic,
                key=record["key"],
                value=record["value"],
                headers=[tuple(header) for header in record["headers"]],
                timestamp=record["timestamp"] or 0,
                partition=self._partition,
                on_delivery=self._reporter(self._sent),
            )
            self._sent += 1
        self._producer.poll(0)
        while self._sent - len(self._outcomes) > window:
            self._producer.poll(0.005)
        return len(self._outcomes)

    def close(self) -> list[object]:
        self._producer.flush()
        return [self._outcomes[number] for number in range(self._sent)]


class Tailing:
    """A consumer that follows every partition of a topic from offset 0. It never uses the group that it must name."""

    def __init__(self, command: Command) -> None:
        self._seen: queue.SimpleQueue[object] = queue.SimpleQueue()
        self._ending = threading.Event()
        self._following = ThreadPoolExecutor(1).submit(self._follow, command)

    def _follow(self, command: Command) -> None:
        settings = {
            "group.id": "unused",
            "enable.auto.commit": False,
            "auto.offset.reset": "error",
            "check.crcs": True,
            "client.rack": command["rack"],
        }
        consumer = Consumer(_settings(command) | settings)
        consumer.assign([TopicPartition(command["topic"], number, 0) for number in range(command["partitions"])])
        while not self._ending.is_set():
            for message in consumer.consume(1000, 0.1):
                if message.error():
                    raise KafkaException(message.error())
                self._seen.put((message.partition(), message.offset(), (message.key() or b"").decode(), len(message)))
        consumer.close()

    def take(self) -> list[object]:
        if self._following.done():
            self._following.result()
        return [self._seen.get() for _ in range(self._seen.qsize())]

    def end(self) -> None:
        self._ending.set()


class Driver:
    _producing: Producing
    _tailing: Tailing

    def execute(self, command: Command) -> object:
        match command["do"]:
            case "open":
                self._producing = Producing(command)
            case "send":
                return self._producing.send(command["records"], command["window"])
            case "close":
                outcomes = self._producing.close()
                del self._producing
                return outcomes
            case "tail":
                self._tailing = Tailing(command)
            case "tailed":
                return self._tailing.take()
            case "end_tail":
                self._tailing.end()
            case _:
                raise ValueError(f"unknown command: {command}")
        return None


if __name__ == "__main__":
    driver = Driver()
    for line in sys.stdin:
        try:
            reply = {"result": driver.execute(json.loads(line))}
        except KafkaException as error:
            reply = {"error": str(error)}
        print(json.dumps(reply), flush=True)
