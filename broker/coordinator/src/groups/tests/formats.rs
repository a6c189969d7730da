//! The bytes of the records, at every version, and what a load does with those it cannot read.

use proptest::prelude::*;

use super::actors::*;
use super::host::{Host, Record, START_TIMESTAMP, batch_of};
use super::properties::seeded;
use crate::Allowance;
use crate::groups::records::classic::{GroupValue, MemberValue};
use crate::groups::records::offset::OffsetValue;
use crate::machine::{LoadError, Unreadable};

const OFFSET_KEY: &[u8] = b"\0\x01\0\x05group\0\x01a\0\0\0\x02";
const GROUP_KEY: &[u8] = b"\0\x02\0\x05group";
const SEVEN: &[u8] = &7i64.to_be_bytes();
const NOW: &[u8] = &START_TIMESTAMP.to_be_bytes();

fn load(host: &Host, records: &[Record]) -> Result<(), LoadError> {
    let log: Vec<_> = records.iter().map(batch_of).collect();
    host.load(&log, &Allowance::new(0)).map(drop)
}

#[test]
fn an_offset_is_written_at_version_4_or_with_its_own_retention_at_version_1() {
    let host = &mut host();
    let topic_id = host.set_topic("a", 4);
    let mut request = commit_request(GROUP, &[("a", 2, 7)]);
    request.topics[0].partitions[0].committed_leader_epoch = 3;
    request.topics[0].partitions[0].committed_metadata = Some("hi".into());
    commit(host, 9, request.clone());
    commit(host, 2, request.with_retention_time_ms(0));
    delete(host, GROUP).unwrap();

    let latest = [
        b"\0\x04",
        SEVEN,
        b"\0\0\0\x03\x03hi",
        NOW,
        b"\x01\0\x10",
        topic_id.as_bytes(),
    ];
    let expiring = [b"\0\x01", SEVEN, b"\0\x02hi", NOW, NOW];
    let expected = [
        (OFFSET_KEY.to_vec(), Some(latest.concat())),
        (OFFSET_KEY.to_vec(), Some(expiring.concat())),
        (OFFSET_KEY.to_vec(), None),
        (GROUP_KEY.to_vec(), None),
    ];
    assert_eq!(host.records(), expected);
}

#[test]
fn older_offsets_and_unknown_tagged_fields_are_read() {
    let values: [(&[&[u8]], _); 4] = [
        (&[b"\0\0", SEVEN, b"\0\x02hi", NOW], -1),
        (&[b"\0\x02", SEVEN, b"\0\x02hi", NOW], -1),
        (&[b"\0\x03", SEVEN, b"\0\0\0\x03\0\x02hi", NOW], 3),
        (
            &[b"\0\x04", SEVEN, b"\0\0\0\x03\x03hi", NOW, b"\x01\x09\x01?"],
            3,
        ),
    ];
    for (value, leader_epoch) in values {
        let expected = OffsetValue {
            offset: 7,
            leader_epoch,
            metadata: "hi",
            commit_timestamp: START_TIMESTAMP,
            expire_timestamp: None,
            topic_id: uuid::Uuid::nil(),
        };
        assert_eq!(OffsetValue::read(&value.concat()), Ok(expected));
    }
}

#[test]
fn a_classic_group_is_written_at_version_3_and_read_at_all() {
    let group = |state_timestamp, instance_id, rebalance_timeout_ms| GroupValue {
        protocol_type: "t",
        generation: 5,
        protocol: Some("p"),
        leader: Some("m"),
        state_timestamp,
        members: vec![MemberValue {
            id: "m",
            instance_id,
            client_id: "c",
            client_host: "h",
            rebalance_timeout_ms,
            session_timeout_ms: 9,
            subscription: b"S",
            assignment: b"A",
        }],
    };
    let head: &[u8] = b"\0\x01t\0\0\0\x05\0\x01p\0\x01m";
    let member: &[u8] = b"\0\0\0\x01\0\x01m";
    let client: &[u8] = b"\0\x01c\0\x01h";
    let eight: &[u8] = b"\0\0\0\x08";
    let tail: &[u8] = b"\0\0\0\x09\0\0\0\x01S\0\0\0\x01A";
    let values: [(&[&[u8]], _); 5] = [
        (&[b"\0\0", head, member, client, tail], group(-1, None, 9)),
        (
            &[b"\0\x01", head, member, client, eight, tail],
            group(-1, None, 8),
        ),
        (
            &[b"\0\x02", head, SEVEN, member, client, eight, tail],
            group(7, None, 8),
        ),
        (
            &[
                b"\0\x03", head, SEVEN, member, b"\0\x01i", client, eight, tail,
            ],
            group(7, Some("i"), 8),
        ),
        (
            &[
                b"\0\x04\x02t\0\0\0\x05\x02p\x02m",
                SEVEN,
                b"\x02\x02m\x02i\x02c\x02h",
                eight,
                b"\0\0\0\x09\x02S\x02A\0\0",
            ],
            group(7, Some("i"), 8),
        ),
    ];
    for (value, expected) in &values {
        assert_eq!(GroupValue::read(&value.concat()).as_ref(), Ok(expected));
    }
    assert_eq!(values[3].1.to_bytes(), values[3].0.concat());
}

#[test]
fn a_load_skips_an_unknown_type_and_stops_at_anything_else_that_it_cannot_read() {
    let host = &mut host();
    let legacy_key = [b"\0\0", &OFFSET_KEY[2..]].concat();
    let records = [
        (b"\x7f\x00new".to_vec(), Some(b"\0\0".to_vec())),
        (legacy_key, Some([b"\0\0", SEVEN, b"\0\0", NOW].concat())),
    ];
    host.log = records.iter().map(batch_of).collect();
    host.reload();
    assert_eq!(offsets(host, GROUP), "a-2=7");

    let unknown_version = Unreadable::UnknownVersion {
        record_type: 1,
        version: 5,
    };
    let unreadable: [(&[u8], &[u8], _); 3] = [
        (OFFSET_KEY, b"\0\x05", unknown_version),
        (OFFSET_KEY, b"\0\x04cut", Unreadable::Malformed),
        (b"\0", b"\0\0", Unreadable::Malformed),
    ];
    for (key, value, why) in unreadable {
        let result = load(host, &[(key.to_vec(), Some(value.to_vec()))]);
        assert_eq!(result, Err(LoadError::Record(0, why)));
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_cut_record_stops_the_load_and_a_changed_one_causes_no_panic(
        which: prop::sample::Index,
        place: prop::sample::Index,
        byte: u8,
    ) {
        let host = &mut host();
        let (ann, _) = pair(host, Member::fixed("ann"), Member::new("bob"));
        ann.commit(host, "a", 0, 1).unwrap();
        let mut records = host.records();
        let value = which.get_mut(&mut records).1.as_mut().unwrap();
        let place = place.index(value.len());
        let mut changed = value.clone();
        changed[place] = byte;
        value.truncate(place);
        prop_assert!(load(host, &records).is_err());

        which.get_mut(&mut records).1 = Some(changed);
        if load(host, &records).is_ok() {
            host.log = records.iter().map(batch_of).collect();
            host.reload();
            Member::new("cat").knock(host);
            host.pass(REBALANCE_MS);
        }
    }
}
