"""The brokers that are compared, and how each is set up. All stay up throughout, but only one runs at a time."""

import contextlib
import os
import signal
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from harness import Broker, Kafka, Klamm, Settings

from .options import Options

KLAMM = "Klamm"

COMMON_SETTINGS: Settings = {
    "log.retention.check.interval.ms": 500,
    "socket.send.buffer.bytes": -1,
    "socket.receive.buffer.bytes": -1,
}

KAFKA_SETTINGS: Settings = {
    "replica.socket.receive.buffer.bytes": -1,
    # Retention frees pages at once, from the start.
    "log.initial.task.delay.ms": 0,
    "log.segment.delete.delay.ms": 0,
    # It must not fence itself for having been paused during the others' turns.
    "broker.session.timeout.ms": 24 * 60 * 60 * 1000,
}

KAFKA_VARIANTS: dict[str, Settings] = {
    "Kafka": {},
    "Kafka, 1+1 threads": {"num.network.threads": 1, "num.io.threads": 1},
}

KAFKA_JVM = (
    "-Xms1g",
    "-Xmx1g",
    "-XX:+UseG1GC",
    "-XX:MaxGCPauseMillis=20",
    "-XX:InitiatingHeapOccupancyPercent=35",
    "-XX:+ExplicitGCInvokesConcurrent",
    "-XX:MaxInlineLevel=15",
)
"""The heap and the collector that Kafka's own start script gives it."""


@dataclass
class Contender:
    name: str
    broker: Broker
    has_had_load: bool = False

    def warm_up_share(self) -> float:
        """Kafka's compiler needs the whole warm-up once, and less for each new load. Klamm needs only full logs."""
        if self.name == KLAMM:
            return 1 / 10
        return 1 / 3 if self.has_had_load else 1

    def pause(self) -> None:
        os.kill(self.broker.pid, signal.SIGSTOP)

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        os.kill(self.broker.pid, signal.SIGCONT)
        try:
            yield
        finally:
            # This raises, with the end of its log, if the broker has died.
            self.pause()


def make(options: Options, directory: Path, klamm_binary: Path | None) -> list[Contender]:
    """Not yet started."""
    contenders, cpus = [], [options.broker_cpu]
    if options.only != "klamm":
        for number, (name, variant) in enumerate(KAFKA_VARIANTS.items()):
            settings = {**COMMON_SETTINGS, **KAFKA_SETTINGS, **variant, **dict(options.kafka_settings)}
            kafka = Kafka(directory / f"kafka-{number}", settings, jvm_options=KAFKA_JVM, cpus=cpus)
            contenders.append(Contender(name, kafka))
    if klamm_binary:
        settings = {**COMMON_SETTINGS, **dict(options.klamm_settings)}
        contenders.append(Contender(KLAMM, Klamm(directory / "klamm", settings, binary=klamm_binary, cpus=cpus)))
    return contenders
