"""Measures Klamm beside Apache Kafka, on one core each. The method is in docs/bench.md."""
