//! Committing, fetching, deleting and expiring offsets.

use kafka_protocol::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopics,
};
use kafka_protocol::messages::offset_fetch_response::OffsetFetchResponsePartitions;
use klamm_protocol::ErrorCode::*;
use uuid::Uuid;

use super::actors::*;
use super::host::Host;
use crate::groups::{Request, Settings, text};

const RETENTION_MS: u64 = 100_000;
const CHECK_MS: u64 = 1_000;

fn forgetful_host() -> Host {
    with_topics(Host::new(Settings {
        offsets_retention_ms: RETENTION_MS as i64,
        offsets_retention_check_interval_ms: CHECK_MS as i64,
        ..Settings::default()
    }))
}

/// By id unless that is nil.
fn fetch(
    host: &mut Host,
    name: &str,
    id: Uuid,
    partitions: &[i32],
) -> Vec<OffsetFetchResponsePartitions> {
    let topic = OffsetFetchRequestTopics::default()
        .with_name(text(name).into())
        .with_topic_id(id)
        .with_partition_indexes(partitions.to_vec());
    let request = OffsetFetchRequestGroup::default()
        .with_group_id(text(GROUP).into())
        .with_topics(Some(vec![topic]));
    let reply = host.ask(
        if id.is_nil() { 9 } else { 10 },
        Request::FetchOffsets(request),
    );
    unwrap_reply!(FetchOffsets, reply)
        .topics
        .remove(0)
        .partitions
}

#[test]
fn every_partition_asked_for_is_answered_and_one_without_a_commit_has_no_error() {
    let host = &mut host();
    let mut request = commit_request(GROUP, &[("a", 1, 7)]);
    request.topics[0].partitions[0].committed_leader_epoch = 3;
    request.topics[0].partitions[0].committed_metadata = Some("note".into());
    assert_eq!(commit(host, 9, request), [Ok(())]);
    host.reload();

    let mut found = fetch(host, "a", Uuid::nil(), &[0, 1, 99]);
    found.extend(fetch(host, "missing", Uuid::nil(), &[0]));
    let found: Vec<_> = (found.iter())
        .map(|it| {
            (
                it.committed_offset,
                it.committed_leader_epoch,
                it.metadata.as_deref(),
                it.error_code,
            )
        })
        .collect();
    let none = (-1, -1, Some(""), 0);
    assert_eq!(found, [none, (7, 3, Some("note"), 0), none, none]);
}

#[test]
fn the_valid_parts_of_a_commit_are_kept() {
    let host = &mut host();
    let parts = [
        ("a", 0, 1),
        ("a", 4, 1),
        ("a", -1, 1),
        ("c", 0, 1),
        ("b", 0, 1),
        ("b", 1, 1),
    ];
    let mut request = commit_request(GROUP, &parts);
    request.topics[4].partitions[0].committed_metadata = Some("x".repeat(4_097).into());
    request.topics[5].partitions[0].committed_metadata = Some("é".repeat(4_096).into());
    let unknown = Err(UnknownTopicOrPartition);
    assert_eq!(
        commit(host, 9, request),
        [
            Ok(()),
            unknown,
            unknown,
            unknown,
            Err(OffsetMetadataTooLarge),
            Ok(())
        ]
    );
    assert_eq!(offsets(host, GROUP), "a-0=1 b-1=1");
    assert_eq!(host.log.len(), 1);
}

#[test]
fn version_10_names_topics_by_id() {
    let host = &mut host();
    let (id, stranger) = (host.set_topic("c", 1), Uuid::max());
    let mut request = commit_request(GROUP, &[("", 0, 5), ("", 0, 6)]);
    (request.topics[0].topic_id, request.topics[1].topic_id) = (id, stranger);
    assert_eq!(commit(host, 10, request), [Ok(()), Err(UnknownTopicId)]);
    assert_eq!(offsets(host, GROUP), "c-0=5");
    assert_eq!(fetch(host, "", id, &[0])[0].committed_offset, 5);
    assert_eq!(
        outcome(fetch(host, "", stranger, &[0])[0].error_code),
        Err(UnknownTopicId)
    );
}

#[test]
fn outsiders_commit_only_while_the_group_is_empty() {
    let host = &mut host();
    let plain = || commit_request(GROUP, &[("a", 0, 1)]);
    let of_generation = || plain().with_generation_id_or_member_epoch(1);
    assert_eq!(commit(host, 8, of_generation()), [Err(IllegalGeneration)]);
    assert_eq!(commit(host, 9, of_generation()), [Err(GroupIdNotFound)]);
    assert_eq!(commit(host, 9, plain()), [Ok(())]);
    assert_eq!(commit(host, 9, of_generation()), [Err(UnknownMemberId)]);

    let mut ann = Member::new("ann");
    settle(host, &mut [&mut ann]);
    assert_eq!(commit(host, 9, plain()), [Err(UnknownMemberId)]);
    ann.leave(host).unwrap();
    assert_eq!(commit(host, 9, plain()), [Ok(())]);
}

#[test]
fn a_commit_counts_as_a_heartbeat() {
    let host = &mut host();
    let mut ann = Member::new("ann");
    settle(host, &mut [&mut ann]);
    for offset in 0..3 {
        host.pass(SESSION_MS - 1);
        assert_eq!(ann.commit(host, "a", 0, offset), Ok(()));
    }
}

#[test]
fn offsets_can_be_deleted_unless_members_may_be_reading_the_topic() {
    let host = &mut host();
    assert_eq!(delete_offset(host, GROUP, "a", 0), Err(GroupIdNotFound));
    store(host, GROUP, &[("a", 0, 1), ("b", 0, 1), ("b", 1, 1)]);
    let mut ann = Member::new("ann");
    settle(host, &mut [&mut ann]);
    assert_eq!(
        delete_offset(host, GROUP, "a", 0),
        Ok(Err(GroupSubscribedToTopic))
    );
    assert_eq!(
        delete_offset(host, GROUP, "b", 9),
        Ok(Err(UnknownTopicOrPartition))
    );
    assert_eq!(delete_offset(host, GROUP, "b", 0), Ok(Ok(())));

    ann = ann.offering(&["range"], "unreadable".into());
    settle(host, &mut [&mut ann]);
    assert_eq!(
        delete_offset(host, GROUP, "b", 1),
        Ok(Err(GroupSubscribedToTopic))
    );
    ann.leave(host).unwrap();

    let mut worker = Member::new("worker");
    worker.request.protocol_type = "connect".into();
    settle(host, &mut [&mut worker]);
    assert_eq!(delete_offset(host, GROUP, "b", 1), Err(NonEmptyGroup));
    assert_eq!(offsets(host, GROUP), "a-0=1 b-1=1");
}

#[test]
fn without_members_each_offset_expires_by_its_commit_and_the_group_with_the_last() {
    let host = &mut forgetful_host();
    store(host, GROUP, &[("a", 0, 1)]);
    host.pass(RETENTION_MS - CHECK_MS);
    store(host, GROUP, &[("a", 1, 1)]);
    assert_eq!(offsets(host, GROUP), "a-0=1 a-1=1");
    host.pass(CHECK_MS);
    assert_eq!(offsets(host, GROUP), "a-1=1");
    host.pass(RETENTION_MS);
    assert_eq!(summary(host), "Dead");
    assert!(host.timers.is_empty() && host.compacted_log().is_empty());
}

#[test]
fn a_subscribed_topic_expires_from_when_the_group_emptied_or_from_a_later_commit() {
    let host = &mut forgetful_host();
    store(host, GROUP, &[("a", 0, 1), ("b", 0, 1)]);
    let mut ann = Member::new("ann");
    settle(host, &mut [&mut ann]);
    ann.linger(host, 2 * RETENTION_MS);
    assert_eq!(offsets(host, GROUP), "a-0=1");

    ann.leave(host).unwrap();
    host.reload();
    host.pass(RETENTION_MS - CHECK_MS);
    store(host, GROUP, &[("a", 1, 1)]);
    assert_eq!(offsets(host, GROUP), "a-0=1 a-1=1");
    host.pass(CHECK_MS);
    assert_eq!(offsets(host, GROUP), "a-1=1");
}

#[test]
fn nothing_expires_during_a_rebalance() {
    let host = &mut forgetful_host();
    store(host, GROUP, &[("a", 0, 1), ("b", 0, 1)]);
    let mut ann = Member::new("ann");
    ann.request.rebalance_timeout_ms = i32::MAX;
    let (mut ann, bob) = pair(host, ann, Member::new("bob"));
    bob.leave(host).unwrap();
    ann.linger(host, 2 * RETENTION_MS);
    ann.join(host);
    ann.admitted(host);
    ann.linger(host, 2 * RETENTION_MS);
    assert_eq!(offsets(host, GROUP), "a-0=1 b-0=1");
    ann.sync(host, &[]);
    host.pass(CHECK_MS);
    assert_eq!(offsets(host, GROUP), "a-0=1");
}

#[test]
fn an_old_client_may_choose_its_retention() {
    let host = &mut forgetful_host();
    for (partition, retention_ms) in [(0, CHECK_MS as i64), (1, i64::MAX)] {
        let request = commit_request(GROUP, &[("a", partition, 1)]);
        commit(host, 2, request.with_retention_time_ms(retention_ms));
    }
    host.reload();
    host.pass(CHECK_MS);
    assert_eq!(offsets(host, GROUP), "a-1=1");
    host.pass(2 * RETENTION_MS);
    assert_eq!(offsets(host, GROUP), "a-1=1");
}

#[test]
fn a_member_on_its_way_in_gets_no_offsets_expired() {
    let host = &mut forgetful_host();
    store(host, GROUP, &[("a", 0, 1)]);
    host.pass(RETENTION_MS - 1);
    Member::new("ann").knock(host);
    host.pass(CHECK_MS);
    assert_eq!(offsets(host, GROUP), "a-0=1");
}

#[test]
fn a_topic_that_is_created_again_has_no_offsets_however_the_coordinator_learns_of_it() {
    let ways: [fn(&mut Host); 3] = [
        |host| {
            host.delete_topic("a");
            host.set_topic("a", 4);
        },
        |host| {
            host.topics.remove("a");
            host.set_topic("a", 4);
        },
        |host| {
            host.topics.remove("a");
            host.topics.set("a", 4);
            host.reload();
        },
    ];
    for create_again in ways {
        let host = &mut host();
        store(host, GROUP, &[("a", 0, 1), ("b", 0, 1)]);
        host.set_topic("b", 8);
        create_again(host);
        assert_eq!(offsets(host, GROUP), "b-0=1");
        assert_eq!(host.compacted_log().len(), 1);
    }
}

#[test]
fn an_offset_stored_without_a_topic_id_goes_with_its_topic_and_only_then() {
    for reloads in [false, true] {
        let host = &mut host();
        let request = commit_request(GROUP, &[("a", 0, 1)]);
        commit(host, 2, request.with_retention_time_ms(1_000_000));
        if reloads {
            host.reload();
        }
        host.set_topic("a", 8);
        assert_eq!(offsets(host, GROUP), "a-0=1");
        host.topics.remove("a");
        host.set_topic("a", 4);
        assert_eq!(offsets(host, GROUP), "");
    }
}
