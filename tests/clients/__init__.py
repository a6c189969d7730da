"""Real Kafka clients behind one interface, so that a test is written once for all of them."""

from .admin import Admin, topic_name
from .driver import Driver, franz_go, java_client, librdkafka
from .interface import CODECS, EARLIEST, LATEST, Client, Outcome, Producer, ProducerOptions, Record, Refused
from .kcat import Kcat

__all__ = [
    "CODECS",
    "EARLIEST",
    "LATEST",
    "Admin",
    "Client",
    "Driver",
    "Kcat",
    "Outcome",
    "Producer",
    "ProducerOptions",
    "Record",
    "Refused",
    "franz_go",
    "java_client",
    "librdkafka",
    "topic_name",
]
