//! Partition logs in Kafka's format, made durable by one journal per shard.
