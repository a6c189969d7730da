//! Seeded runs of requests that keep to no protocol, from clients that borrow each other's ids,
//! under tight limits and through crashes that lose the end of the log.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use fastrand::Rng;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Encodable, StrBytes};
use klamm_settings::MigrationPolicy;

use super::actors::encode;
use super::properties::{check_log, pick, seeds};
use super::*;
use crate::groups::tests::actors::commit_request;
use crate::machine::Token;

const STEPS: usize = 400;
const TOPICS: [&str; 3] = ["a", "b", "c"];
const TIMEOUTS_MS: [i32; 6] = [i32::MIN, -1, 0, 5_000, 60_000, 60_000];

struct Run {
    host: Host,
    rng: Rng,
    /// The last few member ids and epochs that replies have named.
    heard: Vec<(StrBytes, i32)>,
    versions: BTreeMap<Token, i16>,
}

impl Run {
    fn some<T>(&mut self, most: usize, mut make: impl FnMut(&mut Self) -> T) -> Vec<T> {
        (0..self.rng.usize(..=most)).map(|_| make(self)).collect()
    }

    fn text(&mut self, choices: &[&str]) -> StrBytes {
        text(pick(&mut self.rng, choices))
    }

    fn maybe(&mut self, choices: &[&str]) -> Option<StrBytes> {
        (self.rng.u8(..4) == 0).then(|| self.text(choices))
    }

    fn member(&mut self) -> (StrBytes, i32) {
        let odd_epoch = pick(&mut self.rng, &[i32::MIN, -2, -1, 0, 0, 0, 1, 2, i32::MAX]);
        match self.rng.choice(&self.heard).cloned() {
            Some(heard) if self.rng.u8(..3) > 0 => heard,
            Some((id, _)) if self.rng.bool() => (id, odd_epoch),
            _ => (self.text(&["", "", "one", "two"]), odd_epoch),
        }
    }

    fn indexes(&mut self) -> Vec<i32> {
        self.some(4, |run| pick(&mut run.rng, &[-1, 0, 1, 2, 3, i32::MAX]))
    }

    fn perhaps_cut(&mut self, bytes: Bytes) -> Bytes {
        match self.rng.u8(..20) {
            0 => bytes.slice(..self.rng.usize(..bytes.len())),
            _ => bytes,
        }
    }

    fn protocol(&mut self) -> JoinGroupRequestProtocol {
        let owned = self.some(2, |run| {
            consumer_protocol_subscription::TopicPartition::default()
                .with_topic(run.text(&TOPICS).into())
                .with_partitions(run.indexes())
        });
        let subscription = ConsumerProtocolSubscription::default()
            .with_topics(self.some(3, |run| run.text(&TOPICS)))
            .with_owned_partitions(owned);
        (JoinGroupRequestProtocol::default().with_name(self.text(&["range", "range", "other"])))
            .with_metadata(self.perhaps_cut(encode(&subscription)))
    }

    fn assignment(&mut self) -> SyncGroupRequestAssignment {
        let given = self.some(2, |run| {
            consumer_protocol_assignment::TopicPartition::default()
                .with_topic(run.text(&TOPICS).into())
                .with_partitions(run.indexes())
        });
        let given = ConsumerProtocolAssignment::default().with_assigned_partitions(given);
        (SyncGroupRequestAssignment::default().with_member_id(self.member().0))
            .with_assignment(self.perhaps_cut(encode(&given)))
    }

    fn consumer_heartbeat(&mut self, id: &str, epoch: i32) -> Heartbeat {
        let mut request = match epoch {
            0 => joining(id).with_rebalance_timeout_ms(pick(&mut self.rng, &TIMEOUTS_MS)),
            _ if self.rng.bool() => owning(id, epoch, &self.indexes()),
            _ => beat(id, epoch),
        };
        if self.rng.u8(..4) == 0 {
            request.subscribed_topic_names = Some(self.some(3, |run| run.text(&TOPICS).into()));
        }
        request
            .with_subscribed_topic_regex(self.maybe(&["", "a|c", ".*", "("]))
            .with_server_assignor(self.maybe(&["range", "uniform"]))
    }

    fn request(&mut self, consumer_share: u8) -> (i16, Request) {
        let (group, (id, epoch)) = (GroupId(text(GROUP)), self.member());
        let instance_id = self.maybe(&["first", "second"]);
        if self.rng.u8(..100) < consumer_share {
            let request = (self.consumer_heartbeat(&id, epoch)).with_instance_id(instance_id);
            let request = Request::ConsumerHeartbeat(request, Client::default());
            return (self.rng.i16(0..=1), request);
        }
        let (versions, request) = match self.rng.u8(..22) {
            0..8 => {
                let request = (JoinGroupRequest::default().with_group_id(group))
                    .with_member_id(id)
                    .with_group_instance_id(instance_id)
                    .with_session_timeout_ms(10_000)
                    .with_rebalance_timeout_ms(pick(&mut self.rng, &TIMEOUTS_MS))
                    .with_protocol_type(self.maybe(&["consumer", "x"]).unwrap_or("consumer".into()))
                    .with_protocols(self.some(3, Self::protocol));
                (0..=9, Request::Join(request, Client::default()))
            }
            8..13 => {
                let request = (SyncGroupRequest::default().with_group_id(group))
                    .with_member_id(id)
                    .with_group_instance_id(instance_id)
                    .with_generation_id(epoch)
                    .with_assignments(self.some(4, Self::assignment));
                (0..=5, Request::Sync(request))
            }
            13..15 => {
                let request = (HeartbeatRequest::default().with_group_id(group))
                    .with_member_id(id)
                    .with_group_instance_id(instance_id);
                (0..=4, Request::Heartbeat(request.with_generation_id(epoch)))
            }
            15..17 => {
                let members = self.some(3, |run| {
                    (MemberIdentity::default().with_member_id(run.member().0))
                        .with_group_instance_id(run.maybe(&["first", "second"]))
                });
                let request = LeaveGroupRequest::default().with_group_id(group);
                let request = request.with_member_id(id).with_members(members);
                (0..=5, Request::Leave(request))
            }
            17..19 => {
                let parts = self.some(3, |run| {
                    (pick(&mut run.rng, &TOPICS), run.rng.i32(-1..5), 1)
                });
                let request = (commit_request(GROUP, &parts).with_member_id(id))
                    .with_generation_id_or_member_epoch(epoch)
                    .with_retention_time_ms(pick(&mut self.rng, &[i64::MIN, -1, -1, i64::MAX]));
                (2..=9, Request::CommitOffsets(request))
            }
            19 => (0..=6, Request::Describe(group)),
            20 => (0..=1, Request::ConsumerDescribe(group)),
            _ => (0..=3, Request::Delete(group)),
        };
        (self.rng.i16(versions), request)
    }

    /// Every reply must fit the version that it was asked in.
    fn hear(&mut self) {
        for (token, reply) in self.host.take_replies() {
            let (out, version) = (&mut Vec::new(), self.versions[&token]);
            let (encoded, named) = match reply {
                Reply::Join(it) => (
                    it.encode(out, version),
                    Some((it.member_id, it.generation_id)),
                ),
                Reply::ConsumerHeartbeat(it) => (
                    it.encode(out, version),
                    it.member_id.zip(Some(it.member_epoch)),
                ),
                Reply::Sync(it) => (it.encode(out, version), None),
                Reply::Leave(it) => (it.encode(out, version), None),
                Reply::Describe(it) => (it.encode(out, version), None),
                Reply::ConsumerDescribe(it) => (it.encode(out, version), None),
                _ => continue,
            };
            encoded.unwrap();
            self.heard.extend(named.filter(|it| !it.0.is_empty()));
            self.heard.drain(..self.heard.len().saturating_sub(5));
        }
    }

    fn step(&mut self, consumer_share: u8) {
        let (host, rng) = (&mut self.host, &mut self.rng);
        match rng.u8(..100) {
            0 => host.delete_topic(pick(rng, &TOPICS)),
            1..3 => _ = host.set_topic(pick(rng, &TOPICS), 4),
            3..5 => {
                check_log(host, rng);
                (host.log).truncate(host.log.len().saturating_sub(rng.usize(..3)));
                host.reload();
            }
            5..12 => host.pass(pick(rng, &[1, 1_000, 3_000, 3_000, 20_000])),
            _ => {
                let (version, request) = self.request(consumer_share);
                (self.versions).insert(self.host.send(version, request), version);
            }
        }
        self.hear();
    }
}

/// Gives the kinds and states that the group has been in.
fn run(seed: u64) -> BTreeSet<String> {
    let mut rng = Rng::with_seed(seed);
    let settings = Settings {
        initial_rebalance_delay_ms: pick(&mut rng, &[0, 3_000]),
        max_size: pick(&mut rng, &[2, 100, 100]),
        consumer_max_size: pick(&mut rng, &[2, 100, 100]),
        consumer_migration_policy: MigrationPolicy {
            upgrade: rng.u8(..4) > 0,
            downgrade: rng.u8(..4) > 0,
        },
        offsets_retention_check_interval_ms: 30_000,
        max_write_bytes: pick(&mut rng, &[500, 100_000, 100_000]),
        ..Settings::default()
    };
    let mut host = Host::with_allowance(settings, pick(&mut rng, &[6_000, 12_000, usize::MAX]));
    host.topics.group_settings.consumer_assignment_interval_ms = pick(&mut rng, &[0, 1_000]);
    host.set_topic("a", 4);
    let consumer_share = pick(&mut rng, &[2, 10, 50]);
    let mut run = Run {
        host,
        rng,
        heard: Vec::new(),
        versions: BTreeMap::new(),
    };
    let states = BTreeSet::from_iter((0..STEPS).map(|_| {
        run.step(consumer_share);
        listed(&mut run.host)
    }));

    let host = &mut run.host;
    host.pass(600_000);
    assert_eq!(host.unanswered_count(), 0);
    host.ask(2, Request::Delete(text(GROUP).into()));
    host.pass(30_000);
    assert_eq!(host.allowance.held_bytes(), 0);
    assert!(host.compacted_log().is_empty() && host.timers.is_empty());
    states
}

#[test]
fn every_request_is_answered_the_log_gives_the_state_and_nothing_is_left() {
    let states = BTreeSet::from_iter(seeds(60).flat_map(run));
    assert_eq!(states.len(), 9, "none, and four of each kind: {states:?}");
}
