//! Kafka's settings for plug-ins and optional features.

use super::Group;
use crate::definition::{Definition, optional, setting};
use crate::value::Type::{Boolean, Class, Double, Int, List, Long, String as Text};

const NO_CLASSES: &str =
    "Klamm cannot run Java classes, and doing without this one could be unsafe.";

#[rustfmt::skip]
pub(crate) const REFUSED: &[Definition] = &[
    optional("alter.config.policy.class.name", Class).refused(NO_CLASSES),
    setting("authorizer.class.name", Text, "").refused("Klamm has no authorizer yet, so everyone could do everything."),
    optional("client.quota.callback.class", Class).refused(NO_CLASSES),
    setting("cordoned.log.dirs", List, "").refused("Klamm puts new partitions in every log directory."),
    optional("create.topic.policy.class.name", Class).refused(NO_CLASSES),
    setting("max.connections.per.ip.overrides", Text, "").refused("Klamm has no limits for single addresses yet."),
    setting("principal.builder.class", Class, "org.apache.kafka.common.security.authenticator.DefaultKafkaPrincipalBuilder").refused(NO_CLASSES),
    setting("remote.log.storage.system.enable", Boolean, "false").refused("Klamm has no tiered storage."),
    optional("sasl.client.callback.handler.class", Class).refused(NO_CLASSES),
    optional("sasl.login.callback.handler.class", Class).refused(NO_CLASSES),
    optional("sasl.login.class", Class).refused(NO_CLASSES),
    optional("sasl.server.callback.handler.class", Class).refused(NO_CLASSES),
    setting("security.inter.broker.protocol", Text, "PLAINTEXT").refused("Klamm has no TLS or SASL yet."),
    setting("transaction.two.phase.commit.enable", Boolean, "false").refused("Klamm has no transactions yet."),
];

#[rustfmt::skip]
pub(super) const TIERED_STORAGE: Group = Group { why: "Klamm has no tiered storage.", settings: &[
    setting("follower.fetch.last.tiered.offset.enable", Boolean, "false").dynamic(),
    setting("remote.fetch.max.wait.ms", Int, "500").dynamic(),
    setting("remote.list.offsets.request.timeout.ms", Long, "30000").dynamic(),
    setting("remote.log.index.file.cache.total.size.bytes", Long, "1073741824").dynamic(),
    setting("remote.log.index.file.cache.ttl.ms", Long, "900000").hidden(),
    setting("remote.log.manager.copier.thread.pool.size", Int, "10").dynamic(),
    setting("remote.log.manager.copy.max.bytes.per.second", Long, "9223372036854775807").dynamic(),
    setting("remote.log.manager.copy.quota.window.num", Int, "11"),
    setting("remote.log.manager.copy.quota.window.size.seconds", Int, "1"),
    setting("remote.log.manager.expiration.thread.pool.size", Int, "10").dynamic(),
    setting("remote.log.manager.fetch.max.bytes.per.second", Long, "9223372036854775807").dynamic(),
    setting("remote.log.manager.fetch.quota.window.num", Int, "11"),
    setting("remote.log.manager.fetch.quota.window.size.seconds", Int, "1"),
    setting("remote.log.manager.follower.thread.pool.size", Int, "2").dynamic(),
    setting("remote.log.manager.task.interval.ms", Long, "30000"),
    setting("remote.log.manager.task.retry.backoff.max.ms", Long, "30000").hidden(),
    setting("remote.log.manager.task.retry.backoff.ms", Long, "500").hidden(),
    setting("remote.log.manager.task.retry.jitter", Double, "0.2").hidden(),
    setting("remote.log.manager.thread.pool.size", Int, "2"),
    setting("remote.log.metadata.custom.metadata.max.bytes", Int, "128"),
    setting("remote.log.metadata.manager.class.name", Text, "org.apache.kafka.server.log.remote.metadata.storage.TopicBasedRemoteLogMetadataManager"),
    optional("remote.log.metadata.manager.class.path", Text),
    setting("remote.log.metadata.manager.impl.prefix", Text, "rlmm.config."),
    optional("remote.log.metadata.manager.listener.name", Text),
    setting("remote.log.reader.max.pending.tasks", Int, "100"),
    setting("remote.log.reader.threads", Int, "10").dynamic(),
    optional("remote.log.storage.manager.class.name", Text),
    optional("remote.log.storage.manager.class.path", Text),
    setting("remote.log.storage.manager.impl.prefix", Text, "rsm.config."),
]};

#[rustfmt::skip]
pub(super) const COMPACTION: Group = Group { why: "Each shard compacts its own partitions, and sizes its buffers itself.", settings: &[
    setting("log.cleaner.io.buffer.load.factor", Double, "0.9").dynamic(),
    setting("log.cleaner.io.buffer.size", Int, "524288").dynamic(),
    setting("log.cleaner.threads", Int, "1").dynamic(),
]};

#[rustfmt::skip]
pub(super) const METRICS: Group = Group { why: "Klamm has no JMX, metric reporters or client telemetry.", settings: &[
    setting("controller.performance.always.log.threshold.ms", Long, "2000").hidden(),
    setting("controller.performance.sample.period.ms", Long, "60000").hidden(),
    setting("kafka.metrics.polling.interval.secs", Int, "10"),
    setting("kafka.metrics.reporters", List, ""),
    setting("metric.reporters", List, "").dynamic(),
    setting("metrics.num.samples", Int, "2"),
    setting("metrics.recording.level", Text, "INFO"),
    setting("metrics.sample.window.ms", Long, "30000"),
    setting("telemetry.max.bytes", Int, "1048576"),
]};

#[rustfmt::skip]
pub(super) const UNSTABLE: Group = Group { why: "Klamm has none of Kafka's unreleased features.", settings: &[
    setting("unstable.api.versions.enable", Boolean, "false").hidden(),
    setting("unstable.feature.versions.enable", Boolean, "false").hidden(),
]};
