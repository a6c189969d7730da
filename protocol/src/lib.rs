//! Kafka's frames, versions, record batches and codecs, without I/O.
