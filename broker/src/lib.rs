//! A Kafka-compatible broker that syncs every record before it acknowledges.
