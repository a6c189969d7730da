"""The brokers that are compared, and how each is set up. Only one runs at a time."""

import contextlib
import functools
import os
import signal
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from harness import Broker, Cluster, Kafka, Klamm, Network, Settings

from .options import Options
from .rows import NODES, Stage

KLAMM = "Klamm"

_DAY_MS = 24 * 60 * 60 * 1000

COMMON_SETTINGS: Settings = {
    "log.retention.check.interval.ms": 500,
    "socket.send.buffer.bytes": -1,
    "socket.receive.buffer.bytes": -1,
}

NO_GROUP_WAITS: Settings = {"group.initial.rebalance.delay.ms": 0, "group.consumer.assignment.interval.ms": 0}

KAFKA_SETTINGS: Settings = {
    "replica.socket.receive.buffer.bytes": -1,
    # Retention frees pages at once, from the start.
    "log.initial.task.delay.ms": 0,
    "log.segment.delete.delay.ms": 0,
}

COMPACTION_SETTINGS: Settings = {"log.cleaner.backoff.ms": 50}

CLUSTER_SETTINGS: Settings = {"default.replication.factor": NODES, "min.insync.replicas": 2}

LOADING_SETTINGS: Settings = {"offsets.topic.num.partitions": 1, "offsets.topic.replication.factor": NODES}

PAUSED_CLUSTER_SETTINGS: Settings = {"broker.session.timeout.ms": _DAY_MS, "replica.lag.time.max.ms": _DAY_MS}
"""No node must be fenced, or fall out of sync, for having been paused during the others' turns."""

PAUSED_KAFKA_SETTINGS: Settings = {
    "broker.session.timeout.ms": _DAY_MS,
    # On waking it would hold an election, and its followers would back off from their leaders.
    "controller.quorum.fetch.timeout.ms": _DAY_MS,
    "replica.socket.timeout.ms": _DAY_MS,
    "request.timeout.ms": _DAY_MS,
}

KAFKA_VARIANTS: dict[str, tuple[str, Settings]] = {
    "default": ("Kafka", {}),
    "one": ("Kafka, 1+1 threads", {"num.network.threads": 1, "num.io.threads": 1}),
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

KAFKA_LOG_LEVEL = "-Dlog.level=INFO"
"""Kafka's own default, at which it logs fencing and ISR changes. Where speed is measured it is spared that work."""


@dataclass
class Contender:
    name: str
    system: Broker | Cluster
    has_had_load: bool = False

    @property
    def cluster(self) -> Cluster | None:
        return self.system if isinstance(self.system, Cluster) else None

    @property
    def nodes(self) -> list[Broker]:
        return list(self.system.nodes.values()) if isinstance(self.system, Cluster) else [self.system]

    @property
    def pids(self) -> list[int]:
        """This raises, with the end of its log, if a node has died by itself."""
        if cluster := self.cluster:
            return [cluster.nodes[node_id].pid for node_id in sorted(cluster.running)]
        return [node.pid for node in self.nodes]

    def save_logs(self, directory: Path) -> None:
        directory.mkdir(exist_ok=True)
        for node in self.nodes:
            (directory / f"{self.name}-{node.settings['node.id']}.log").write_text(node.log())

    def warm_up_share(self) -> float:
        """Kafka's compiler needs the whole warm-up once, and less for each new load. Klamm needs only full logs.

        Nodes that share a core each need their own.
        """
        if self.name == KLAMM:
            return len(self.nodes) / 10
        return len(self.nodes) / (3 if self.has_had_load else 1)

    def pause(self) -> None:
        for pid in self.pids:
            os.kill(pid, signal.SIGSTOP)

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        for pid in self.pids:
            os.kill(pid, signal.SIGCONT)
        try:
            yield
        finally:
            self.pause()


def make(
    options: Options, stage: Stage, directory: Path, klamm_binary: Path | None, stack: contextlib.ExitStack
) -> list[Contender]:
    """Not yet started. `stack` gets the networks that they need."""
    contenders: list[Contender] = []
    cpus = [options.broker_cpu]

    def add(name: str, new_node: Callable[[Path, Settings], Broker], own: Settings) -> None:
        home = directory / str(len(contenders))
        if stage in (Stage.ONE_NODE, Stage.COMPACTION):
            cleaner = COMPACTION_SETTINGS if stage == Stage.COMPACTION else {}
            waits = NO_GROUP_WAITS if options.no_group_waits else {}
            contenders.append(Contender(name, new_node(home, {**COMMON_SETTINGS, **cleaner, **waits, **own})))
            return
        settings = {**COMMON_SETTINGS, **CLUSTER_SETTINGS, **(PAUSED_CLUSTER_SETTINGS if stage.takes_turns else {})}
        if stage == Stage.LOADING:
            settings |= LOADING_SETTINGS
        network = stack.enter_context(Network()) if stage == Stage.FAILOVER else None
        contenders.append(Contender(name, Cluster(new_node, home, {**settings, **own}, network=network, brokers=NODES)))

    if options.only != "klamm":
        if stage.takes_turns:
            variants, jvm, settings = options.kafka_threads, [*KAFKA_JVM], {**KAFKA_SETTINGS, **PAUSED_KAFKA_SETTINGS}
        else:
            variants, jvm, settings = options.kafka_threads[:1], [*KAFKA_JVM, KAFKA_LOG_LEVEL], {**KAFKA_SETTINGS}
        for name, variant in map(KAFKA_VARIANTS.__getitem__, variants):
            kafka = functools.partial(Kafka, jvm_options=jvm, cpus=cpus)
            add(name, kafka, {**settings, **variant, **dict(options.kafka_settings)})
    if klamm_binary:
        add(KLAMM, functools.partial(Klamm, binary=klamm_binary, cpus=cpus), dict(options.klamm_settings))
    return contenders
