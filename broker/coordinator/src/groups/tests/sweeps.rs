//! Deletions too large for one turn.

use klamm_protocol::ErrorCode::*;

use super::actors::*;
use super::host::Host;
use crate::groups::{Request, Settings, text};

const RETENTION_MS: u64 = 100_000;
/// More than a turn should write.
const MANY_RECORDS: usize = 2_500;
const OFFSETS: usize = 6_000;

/// The offsets are in one topic, in many topics, or in many groups. Gives the topics too.
fn hosts() -> [(Host, Vec<String>); 3] {
    [(1, 1), (1, 600), (600, 1)].map(|(group_count, topic_count)| {
        let mut host = with_topics(Host::new(Settings {
            offsets_retention_ms: RETENTION_MS as i64,
            offsets_retention_check_interval_ms: RETENTION_MS as i64,
            ..Settings::default()
        }));
        let topics = Vec::from_iter((0..topic_count).map(|it| format!("topic{it}")));
        let partition_count = (OFFSETS / group_count / topic_count) as i32;
        for topic in &topics {
            host.set_topic(topic, partition_count);
            let parts = Vec::from_iter((0..partition_count).map(|it| (&**topic, it, 1)));
            (0..group_count).for_each(|it| store(&mut host, &it.to_string(), &parts));
        }
        (host, topics)
    })
}

/// Lets a sweep finish, which `begin` or the next millisecond starts.
#[track_caller]
fn check_steps(host: &mut Host, begin: impl FnOnce(&mut Host)) {
    let batch_count = host.log.len();
    begin(host);
    let mut counts = vec![host.count_records_since(batch_count)];
    counts.extend((0..20).map(|_| host.count_records_of_a_tick()));
    assert!(counts.iter().all(|&it| it < MANY_RECORDS), "{counts:?}");
}

#[test]
fn offsets_expire_in_steps() {
    for (mut host, _) in hosts() {
        check_steps(&mut host, |host| host.pass(RETENTION_MS));
        assert!(host.compacted_log().is_empty() && host.timers.is_empty());
    }
}

#[test]
fn the_offsets_of_deleted_topics_go_in_steps_and_are_not_shown_meanwhile() {
    for reloads in [false, true] {
        for (mut host, topics) in hosts() {
            store(&mut host, "0", &[("a", 0, 1)]);
            check_steps(&mut host, |host| {
                for topic in &topics {
                    host.topics.remove(topic);
                    host.topics.set(topic, 1);
                }
                match reloads {
                    true => host.reload(),
                    false => host.topics_changed(&Vec::from_iter(topics.iter().map(|it| &**it))),
                }
                store(host, "0", &[("topic0", 0, 2)]);
                assert_eq!(offsets(host, "0"), "a-0=1 topic0-0=2");
            });
            assert_eq!(host.compacted_log().len(), 2);
        }
    }
}

#[test]
fn a_topic_that_is_deleted_behind_a_sweep_gets_one_of_its_own() {
    for (mut host, _) in hosts() {
        let request = commit_request("0", &[("a", 0, 1)]);
        commit(&mut host, 2, request.with_retention_time_ms(i64::MAX));
        host.delete_topic("topic0");
        host.delete_topic("a");
        host.set_topic("a", 1);
        assert!(!offsets(&mut host, "0").contains("a-0"));
        host.pass(20);
        host.reload();
        assert!(!offsets(&mut host, "0").contains("a-0"));
    }
}

#[test]
fn a_large_group_is_deleted_in_steps_and_meanwhile_only_its_own_clients_wait() {
    for (mut host, _) in hosts().into_iter().take(2) {
        let host = &mut host;
        store(host, "small", &[("a", 0, 1)]);
        let mut tokens = Vec::new();
        check_steps(host, |host| {
            tokens.extend(["0", "small"].map(|it| host.send(2, Request::Delete(text(it).into()))));
            assert_eq!(host.unanswered_count(), 2);
            let outcomes = commit(host, 9, commit_request("0", &[("a", 0, 1)]));
            assert_eq!(outcomes, [Err(CoordinatorLoadInProgress)]);
            assert_eq!(delete(host, "0"), Err(CoordinatorLoadInProgress));
            store(host, "other", &[("a", 0, 1)]);
        });
        for token in tokens {
            assert_eq!(
                unwrap_reply!(Delete, host.reply(token).unwrap()).error_code,
                0
            );
        }
        assert_eq!(host.compacted_log().len(), 1);
        store(host, "0", &[("a", 0, 1)]);
    }
}

#[test]
fn a_long_group_id_makes_the_steps_shorter() {
    let (host, group) = (&mut host(), "g".repeat(30_000));
    host.set_topic("wide", 30);
    store(
        host,
        &group,
        &Vec::from_iter((0..30).map(|it| ("wide", it, 1))),
    );
    host.delete_topic("wide");
    assert!((1..10).contains(&host.count_records_of_a_tick()));
}
