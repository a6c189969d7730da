//! Kafka's settings for groups and transactions.

use super::Group;
use crate::definition::{optional, setting};
use crate::value::Type::{Boolean, Class, Int, List, Long, Short, String as Text};

#[rustfmt::skip]
pub(super) const SHARE_GROUPS: Group = Group { why: "Klamm has no share groups yet.", settings: &[
    setting("errors.deadletterqueue.auto.create.topics.enable", Boolean, "false").dynamic(),
    setting("errors.deadletterqueue.topic.name.prefix", Text, "dlq.").dynamic(),
    setting("group.share.assignment.interval.ms", Int, "1000").dynamic(),
    setting("group.share.assignor.offload.enable", Boolean, "true").hidden(),
    setting("group.share.assignors", List, "simple"),
    setting("group.share.delivery.count.limit", Int, "5"),
    setting("group.share.dlq.manager.class.name", Text, "org.apache.kafka.server.share.dlq.DefaultShareGroupDLQManager").hidden(),
    setting("group.share.heartbeat.interval.ms", Int, "5000"),
    setting("group.share.initialize.retry.interval.ms", Int, "30000").hidden(),
    setting("group.share.max.assignment.interval.ms", Int, "15000"),
    setting("group.share.max.delivery.count.limit", Int, "10"),
    setting("group.share.max.heartbeat.interval.ms", Int, "15000"),
    setting("group.share.max.partition.max.record.locks", Int, "4000"),
    setting("group.share.max.record.lock.duration.ms", Int, "60000"),
    setting("group.share.max.session.timeout.ms", Int, "60000"),
    setting("group.share.max.share.sessions", Int, "2000"),
    setting("group.share.max.size", Int, "200"),
    setting("group.share.min.assignment.interval.ms", Int, "0"),
    setting("group.share.min.delivery.count.limit", Int, "2"),
    setting("group.share.min.heartbeat.interval.ms", Int, "5000"),
    setting("group.share.min.partition.max.record.locks", Int, "100"),
    setting("group.share.min.record.lock.duration.ms", Int, "15000"),
    setting("group.share.min.session.timeout.ms", Int, "45000"),
    setting("group.share.partition.max.record.locks", Int, "2000"),
    setting("group.share.persister.class.name", Text, "org.apache.kafka.server.share.persister.DefaultStatePersister").hidden(),
    setting("group.share.record.lock.duration.ms", Int, "30000"),
    setting("group.share.session.timeout.ms", Int, "45000"),
    setting("share.coordinator.append.linger.ms", Int, "-1"),
    setting("share.coordinator.cached.buffer.max.bytes", Int, "1048588").dynamic(),
    setting("share.coordinator.cold.partition.snapshot.interval.ms", Int, "300000").hidden(),
    setting("share.coordinator.load.buffer.size", Int, "5242880"),
    setting("share.coordinator.snapshot.update.records.per.snapshot", Int, "500"),
    setting("share.coordinator.state.topic.compression.codec", Int, "0"),
    setting("share.coordinator.state.topic.min.isr", Short, "1"),
    setting("share.coordinator.state.topic.num.partitions", Int, "50"),
    setting("share.coordinator.state.topic.prune.interval.ms", Int, "300000").hidden(),
    setting("share.coordinator.state.topic.replication.factor", Short, "1"),
    setting("share.coordinator.state.topic.segment.bytes", Int, "104857600"),
    setting("share.coordinator.threads", Int, "1"),
    setting("share.coordinator.write.timeout.ms", Int, "5000"),
    setting("share.fetch.purgatory.purge.interval.requests", Int, "1000"),
]};

#[rustfmt::skip]
pub(super) const STREAMS_GROUPS: Group = Group { why: "Klamm has no streams groups yet.", settings: &[
    setting("group.streams.acceptable.recovery.lag", Long, "10000").hidden(),
    setting("group.streams.assignment.interval.ms", Int, "1000").dynamic(),
    setting("group.streams.assignor.offload.enable", Boolean, "true").hidden(),
    setting("group.streams.assignors", List, "sticky"),
    setting("group.streams.heartbeat.interval.ms", Int, "5000"),
    setting("group.streams.initial.rebalance.delay.ms", Int, "3000"),
    setting("group.streams.max.assignment.interval.ms", Int, "15000"),
    setting("group.streams.max.heartbeat.interval.ms", Int, "15000"),
    setting("group.streams.max.session.timeout.ms", Int, "60000"),
    setting("group.streams.max.size", Int, "2147483647"),
    setting("group.streams.max.standby.replicas", Int, "2"),
    setting("group.streams.max.warmup.replicas", Int, "20").hidden(),
    setting("group.streams.min.assignment.interval.ms", Int, "0"),
    setting("group.streams.min.heartbeat.interval.ms", Int, "5000"),
    setting("group.streams.min.session.timeout.ms", Int, "45000"),
    setting("group.streams.min.task.offset.interval.ms", Int, "15000").hidden(),
    setting("group.streams.num.standby.replicas", Int, "0"),
    setting("group.streams.num.warmup.replicas", Int, "2").hidden(),
    setting("group.streams.rack.aware.assignment.tags", List, ""),
    setting("group.streams.session.timeout.ms", Int, "45000"),
    setting("group.streams.task.offset.interval.ms", Int, "60000").hidden(),
    optional("group.streams.topology.description.plugin.class", Class),
]};

#[rustfmt::skip]
pub(super) const GROUP_ENGINE: Group = Group { why: "The group coordinator runs on the shards, follows new topics at once, and writes each turn's records uncompressed and without delay.", settings: &[
    setting("group.consumer.assignor.offload.enable", Boolean, "true").hidden(),
    setting("group.consumer.regex.refresh.interval.ms", Int, "600000").hidden(),
    setting("group.coordinator.append.linger.ms", Int, "-1"),
    setting("group.coordinator.background.threads", Int, "2"),
    setting("group.coordinator.cached.buffer.max.bytes", Int, "1048588").dynamic(),
    setting("group.coordinator.threads", Int, "4"),
    setting("offsets.load.buffer.size", Int, "5242880"),
    setting("offsets.topic.compression.codec", Int, "0"),
]};

#[rustfmt::skip]
pub(super) const TRANSACTIONS: Group = Group { why: "Klamm has no transactions yet.", settings: &[
    setting("add.partitions.to.txn.retry.backoff.max.ms", Int, "100"),
    setting("add.partitions.to.txn.retry.backoff.ms", Int, "20"),
    setting("transaction.abort.timed.out.transaction.cleanup.interval.ms", Int, "10000"),
    setting("transaction.max.timeout.ms", Int, "900000"),
    setting("transaction.partition.verification.enable", Boolean, "true").dynamic(),
    setting("transaction.remove.expired.transaction.cleanup.interval.ms", Int, "3600000"),
    setting("transaction.state.log.load.buffer.size", Int, "5242880"),
    setting("transaction.state.log.min.isr", Int, "1"),
    setting("transaction.state.log.num.partitions", Int, "50"),
    setting("transaction.state.log.replication.factor", Short, "1"),
    setting("transaction.state.log.segment.bytes", Int, "104857600"),
    setting("transactional.id.expiration.ms", Int, "604800000"),
]};
