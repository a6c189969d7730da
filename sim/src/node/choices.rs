//! The settings and the mix of work that a seed picks.

use std::time::Duration;

use klamm_protocol::codec::Codec;
use klamm_sim_machine::Random;

pub type Pairs = Vec<(&'static str, String)>;

/// No topic gets more.
pub const MAX_PARTITIONS: i32 = 4;

pub const UNCLEAN: &str = "unclean.leader.election.enable";

/// Of a group's members, in either protocol.
pub const SESSION_TIMEOUT: Duration = Duration::from_millis(1200);
pub const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(300);

/// What holds for a whole run.
pub struct Mix {
    /// Some topics acknowledge without a sync, which only a run without power losses can check.
    unsynced: bool,
    /// Retention may move the start of any log.
    pub expires: bool,
    /// There is a group with members too, and offsets are committed.
    pub has_groups: bool,
    pub deletes_topics: bool,
    pub deletes_records: bool,
    /// Unclean elections are asked for: by the settings of some topics, and by the operator.
    pub elects_uncleanly: bool,
    largest_value_bytes: u64,
    compresses: bool,
    /// There is a compacted topic too, with a client of its own.
    pub compacts: bool,
    pub log_dirs: &'static str,
}

pub fn pick(random: &Random, name: &'static str, values: &[&str]) -> (&'static str, String) {
    (name, random.pick(values).to_owned())
}

impl Mix {
    pub fn draw(random: &Random, loses_power: bool) -> Self {
        Self {
            unsynced: !loses_power,
            expires: random.one_in(5),
            has_groups: random.one_in(3),
            deletes_topics: random.one_in(2),
            deletes_records: random.one_in(2),
            elects_uncleanly: false,
            largest_value_bytes: random.pick(&[100, 2_000, 7_000]),
            compresses: random.one_in(8),
            log_dirs: random.pick(&["/data", "/data", "/data,/more/data"]),
            compacts: random.one_in(3),
        }
    }

    pub fn value_bytes(&self, random: &Random) -> usize {
        let most = self.largest_value_bytes;
        random.pick(&[random.magnitude(most), random.between(0..=most)]) as usize
    }

    pub fn codec(&self, random: &Random) -> Codec {
        match self.compresses {
            true => random.pick(&Codec::ALL),
            false => Codec::None,
        }
    }

    /// The settings of one process.
    pub fn broker_settings(&self, random: &Random) -> Pairs {
        let retention_check_ms = if self.expires { "20" } else { "300000" };
        let cleaner_backoff_ms = match (self.compacts, self.has_groups) {
            (true, _) => "20",
            (false, true) => "300",
            (false, false) => "15000",
        };
        vec![
            ("log.cleaner.backoff.ms", cleaner_backoff_ms.into()),
            pick(random, "log.cleaner.dedupe.buffer.size", &["0", "1000000"]),
            pick(random, "log.dirs", &[self.log_dirs]),
            pick(random, "num.partitions", &["1", "3"]),
            pick(
                random,
                "log.retention.check.interval.ms",
                &[retention_check_ms],
            ),
            pick(
                random,
                "metadata.log.max.record.bytes.between.snapshots",
                &["1", "1000", "20971520"],
            ),
            pick(
                random,
                "max.incremental.fetch.session.cache.slots",
                &["0", "1", "1000", "1000"],
            ),
            pick(random, "fetch.max.bytes", &["1024", "57671680", "57671680"]),
        ]
    }

    /// More settings of one process.
    pub fn group_settings(&self, random: &Random) -> Pairs {
        let [session, interval] = [SESSION_TIMEOUT, HEARTBEAT_INTERVAL].map(|it| it.as_millis());
        vec![
            ("group.min.session.timeout.ms", session.to_string()),
            ("group.consumer.min.session.timeout.ms", session.to_string()),
            ("group.consumer.session.timeout.ms", session.to_string()),
            (
                "group.consumer.min.heartbeat.interval.ms",
                interval.to_string(),
            ),
            ("group.consumer.heartbeat.interval.ms", interval.to_string()),
            pick(
                random,
                "group.consumer.assignment.interval.ms",
                &["0", "200"],
            ),
            pick(random, "group.consumer.assignors", &["uniform", "range"]),
            pick(random, "group.initial.rebalance.delay.ms", &["0", "50"]),
            pick(random, "offsets.commit.timeout.ms", &["400", "5000"]),
            pick(random, "offsets.topic.num.partitions", &["1", "3"]),
        ]
    }

    /// Some settings for a topic. None makes the node refuse what the producers send.
    pub fn topic_settings(&self, random: &Random) -> Pairs {
        let mut pairs = vec![
            pick(random, "internal.segment.bytes", &["24576", "65536"]),
            pick(random, "segment.ms", &["5", "1000"]),
            pick(random, "index.interval.bytes", &["1", "4096"]),
            pick(
                random,
                "message.timestamp.type",
                &["CreateTime", "LogAppendTime"],
            ),
        ];
        if self.unsynced {
            pairs.push(pick(random, "flush.messages", &["1", "7", "1000000"]));
            pairs.push(pick(random, "flush.ms", &["3", "1000000"]));
        }
        if self.expires {
            pairs.push(pick(random, "retention.bytes", &["0", "30000"]));
            pairs.push(pick(random, "retention.ms", &["10", "2000"]));
        }
        if self.elects_uncleanly {
            pairs.push((UNCLEAN, "true".to_owned()));
        }
        if self.compresses {
            pairs.push(pick(
                random,
                "compression.type",
                &["producer", "uncompressed", "lz4"],
            ));
        }
        pairs.retain(|_| random.one_in(2));
        pairs
    }
}
