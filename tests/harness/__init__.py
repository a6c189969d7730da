"""Runs Klamm, Apache Kafka and Kafka's tools as real processes, for the tests and the measurements."""

from .broker import Broker, Settings
from .cluster import Cluster, Party
from .kafka import KAFKA_VERSION, QUICK_JVM, Kafka, class_path, java, tool
from .klamm import Klamm, build
from .namespace import Namespace
from .network import Network
from .process import PATIENCE_SECONDS, REPOSITORY, Failure, cached, run, wait_for

__all__ = [
    "KAFKA_VERSION",
    "PATIENCE_SECONDS",
    "QUICK_JVM",
    "REPOSITORY",
    "Broker",
    "Cluster",
    "Failure",
    "Kafka",
    "Klamm",
    "Namespace",
    "Network",
    "Party",
    "Settings",
    "build",
    "cached",
    "class_path",
    "java",
    "run",
    "tool",
    "wait_for",
]
