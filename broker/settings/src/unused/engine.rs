//! Kafka's settings for its threads, queues, files and links between nodes.

use super::Group;
use crate::definition::{optional, setting};
use crate::topic::LONG_MAX;
use crate::value::Type::{Boolean, Int, List, Long};

#[rustfmt::skip]
pub(super) const THREADS: Group = Group { why: "Shards take the place of thread pools; see `num.shards`.", settings: &[
    setting("background.threads", Int, "10").dynamic(),
    setting("num.io.threads", Int, "8").dynamic(),
    setting("num.network.threads", Int, "3").dynamic(),
    setting("num.recovery.threads.per.data.dir", Int, "2").dynamic(),
]};

#[rustfmt::skip]
pub(super) const QUEUES: Group = Group { why: "Requests are bounded by memory; see `memory.budget.bytes`.", settings: &[
    setting("delete.records.purgatory.purge.interval.requests", Int, "1"),
    setting("fetch.purgatory.purge.interval.requests", Int, "1000"),
    setting("producer.purgatory.purge.interval.requests", Int, "1000"),
    setting("queued.max.request.bytes", Long, "-1"),
    setting("queued.max.requests", Int, "500"),
]};

#[rustfmt::skip]
pub(super) const BACKLOG: Group = Group { why: "Klamm takes the largest backlog that the kernel allows.", settings: &[
    setting("socket.listen.backlog.size", Int, "50"),
]};

#[rustfmt::skip]
pub(super) const METADATA_LOG: Group = Group { why: "The metadata log is cut at each snapshot.", settings: &[
    setting("internal.metadata.delete.delay.millis", Long, "60000").hidden(),
    optional("internal.metadata.log.segment.bytes", Int).hidden(),
    setting("internal.metadata.max.batch.size.in.bytes", Int, "8388608").hidden(),
    setting("metadata.log.max.snapshot.interval.ms", Long, "3600000"),
    setting("metadata.log.segment.bytes", Int, "1073741824"),
    setting("metadata.log.segment.ms", Long, "604800000"),
    setting("metadata.max.idle.interval.ms", Int, "500"),
    setting("metadata.max.retention.bytes", Long, "104857600"),
    setting("metadata.max.retention.ms", Long, "604800000"),
]};

#[rustfmt::skip]
pub(super) const STORAGE: Group = Group { why: "Klamm's storage schedules this work itself.", settings: &[
    setting("log.dir.failure.timeout.ms", Long, "30000"),
    setting("log.flush.offset.checkpoint.interval.ms", Int, "60000"),
    setting("log.flush.start.offset.checkpoint.interval.ms", Int, "60000"),
    setting("log.initial.task.delay.ms", Long, "30000").hidden(),
    setting("producer.id.expiration.check.interval.ms", Int, "600000").hidden(),
]};

#[rustfmt::skip]
pub(super) const CLUSTER: Group = Group { why: "Nodes talk to controllers in Klamm's own protocol, whose timing follows the election and session timeouts.", settings: &[
    setting("controller.quorum.append.linger.ms", Int, "25"),
    setting("controller.quorum.auto.join.enable", Boolean, "false"),
    setting("controller.quorum.election.backoff.max.ms", Int, "1000"),
    setting("controller.quorum.fetch.max.bytes", Int, "1048576"),
    setting("controller.quorum.fetch.snapshot.max.bytes", Int, "1048576"),
    setting("controller.quorum.fetch.timeout.ms", Int, "2000"),
    setting("controller.quorum.request.timeout.ms", Int, "2000"),
    setting("controller.quorum.retry.backoff.ms", Int, "20"),
    setting("controller.socket.timeout.ms", Int, "30000"),
    optional("early.start.listeners", List),
    setting("initial.broker.registration.timeout.ms", Int, "60000"),
    setting("request.timeout.ms", Int, "30000"),
    setting("server.max.startup.time.ms", Long, LONG_MAX).hidden(),
    setting("socket.connection.setup.timeout.max.ms", Long, "30000"),
    setting("socket.connection.setup.timeout.ms", Long, "10000"),
    setting("unclean.leader.election.interval.ms", Long, "300000").hidden(),
]};

#[rustfmt::skip]
pub(super) const FETCHERS: Group = Group { why: "Each shard copies its own partitions, which their leaders stream to it.", settings: &[
    setting("num.replica.fetchers", Int, "1").dynamic(),
    setting("replica.fetch.min.bytes", Int, "1"),
    setting("replica.fetch.response.max.bytes", Int, "10485760"),
    setting("replica.fetch.wait.max.ms", Int, "500"),
    setting("replica.high.watermark.checkpoint.interval.ms", Long, "5000"),
    setting("replica.socket.receive.buffer.bytes", Int, "65536"),
    setting("replica.socket.timeout.ms", Int, "30000"),
]};

#[rustfmt::skip]
pub(super) const THROTTLES: Group = Group { why: "Klamm does not move replicas or throttle replication yet.", settings: &[
    setting("alter.log.dirs.replication.quota.window.num", Int, "11"),
    setting("alter.log.dirs.replication.quota.window.size.seconds", Int, "1"),
    setting("follower.replication.throttled.rate", Long, LONG_MAX).hidden().dynamic(),
    setting("leader.replication.throttled.rate", Long, LONG_MAX).hidden().dynamic(),
    optional("num.replica.alter.log.dirs.threads", Int),
    setting("replica.alter.log.dirs.io.max.bytes.per.second", Long, LONG_MAX).hidden().dynamic(),
    setting("replication.quota.window.num", Int, "11"),
    setting("replication.quota.window.size.seconds", Int, "1"),
]};
