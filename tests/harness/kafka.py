"""Apache Kafka from Maven: its broker, and its tools by class name."""

import base64
import functools
import shutil
import socket
import uuid
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from .broker import HOST, NODE_ID, Broker, Settings
from .process import Command, cached, run

KAFKA_VERSION = "4.4.0"

QUICK_JVM = ("-Xmx512m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData")
"""Options under which a JVM starts with the least work. Not for measuring Kafka."""

_HERE = Path(__file__).resolve().parent

# One for all nodes of a run, so that any of them can form a cluster.
_CLUSTER_ID = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")


@functools.cache
def class_path() -> str:
    """Kafka's jars, fetched on first use."""
    pom = _HERE / "pom.xml"

    def fetch(directory: Path) -> None:
        goal = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies"
        options = [f"-Dkafka.version={KAFKA_VERSION}", f"-DoutputDirectory={directory}"]
        run(["mvn", "--batch-mode", "--quiet", "--file", pom, goal, *options], timeout_seconds=None)

    return f"{cached(f'kafka-{KAFKA_VERSION}', [pom], fetch)}/*"


@functools.cache
def _class_archive() -> Path:
    """The classes that a tool loads, ready to be mapped. It halves the work of starting one."""

    def record(directory: Path) -> None:
        settings = directory / "impatient.properties"
        settings.write_text("request.timeout.ms=100\ndefault.api.timeout.ms=100\n")
        options = [*QUICK_JVM, f"-XX:ArchiveClassesAtExit={directory / 'classes.jsa'}"]
        with socket.create_server((HOST, 0)) as silent:
            arguments = [
                "--list",
                f"--command-config={settings}",
                f"--bootstrap-server={HOST}:{silent.getsockname()[1]}",
            ]
            run(java("org.apache.kafka.tools.TopicCommand", *arguments, jvm_options=options), check=False)

    return _archive("classes", record)


@functools.cache
def _broker_class_archive() -> Path:
    """The same for a broker."""

    def record(directory: Path) -> None:
        options = [*QUICK_JVM, f"-XX:ArchiveClassesAtExit={directory / 'classes.jsa'}"]
        with Kafka(directory / "broker", jvm_options=options) as broker:
            broker.stop()
        shutil.rmtree(broker.directory)

    return _archive("broker-classes", record)


def _archive(name: str, record: Callable[[Path], None]) -> Path:
    inputs = [_HERE / "pom.xml", Path(shutil.which("java") or "java")]
    return cached(f"{name}-{KAFKA_VERSION}", inputs, record) / "classes.jsa"


def _quick_jvm_with(archive: Path) -> list[str]:
    # A JVM that cannot use the archive does without, and would say so on stdout.
    return [*QUICK_JVM, f"-XX:SharedArchiveFile={archive}", "-Xlog:disable"]


def java(
    main_class: str,
    *arguments: object,
    jvm_options: Sequence[str] = QUICK_JVM,
    classes: Path | None = None,
) -> list[str]:
    """The command that runs a class with Kafka's jars, and `classes`, on its class path. It logs to stderr."""
    path = f"{class_path()}:{classes}" if classes else class_path()
    logging = f"-Dlog4j2.configurationFile={_HERE / 'log4j2.properties'}"
    if jvm_options == QUICK_JVM:
        jvm_options = _quick_jvm_with(_class_archive())
    return ["java", *jvm_options, logging, "-cp", path, main_class, *map(str, arguments)]


def tool(name: str, *arguments: object) -> list[str]:
    """The command that runs one of Kafka's tools: `TopicCommand` is what kafka-topics.sh runs."""
    return java(f"org.apache.kafka.tools.{name}", *arguments)


class Kafka(Broker):
    """A Kafka node that is both broker and controller. Its storage is formatted at the first start."""

    name = "kafka"
    clean_exit_status = 143  # The JVM reports 128 + SIGTERM after running its shutdown hooks.

    def __init__(
        self,
        directory: Path,
        settings: Settings | None = None,
        *,
        jvm_options: Sequence[str] = QUICK_JVM,
        cpus: Collection[int] | None = None,
        wrapper: Sequence[str] = (),
        port: int = 0,
    ) -> None:
        super().__init__(directory, settings, cpus=cpus, wrapper=wrapper, port=port)
        is_quick = jvm_options == QUICK_JVM
        self.jvm_options = _quick_jvm_with(_broker_class_archive()) if is_quick else jvm_options
        self._format_jvm_options = self.jvm_options if is_quick else QUICK_JVM
        self.format_options: Sequence[str] = ()

    def _base_settings(self) -> Settings:
        controller = f"{HOST}:{self.reserve_port()}"
        return {
            "process.roles": "broker,controller",
            "listeners": f"PLAINTEXT://{self.address},CONTROLLER://{controller}",
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": f"{NODE_ID}@{controller}",
            "offsets.topic.replication.factor": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "share.coordinator.state.topic.replication.factor": 1,
            "share.coordinator.state.topic.min.isr": 1,
        }

    def _prepare(self) -> Command:
        if not (self.log_directory / "meta.properties").exists():
            options = [f"--cluster-id={_CLUSTER_ID}", f"--config={self.properties}", *self.format_options]
            run(java("kafka.tools.StorageTool", "format", *options, jvm_options=self._format_jvm_options))
        return java("kafka.Kafka", self.properties, jvm_options=self.jvm_options)
