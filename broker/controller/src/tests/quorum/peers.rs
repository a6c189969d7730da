//! What a faulty peer can send.

use bytes::BytesMut;

use super::*;
use crate::format::peer::{Ballot, Body, Hello, MAX_MESSAGE_BYTES, Message, RaftMessage};
use crate::format::v1;

/// A message whose numbers are near enough to the truth to get past the first checks.
fn nonsense(random: &mut fastrand::Rng, member: &Member<()>, known: &[Identity]) -> RaftMessage {
    let (own_term, commit) = (member.term(), member.controller.quorum.commit());
    let mut numbers = random.fork();
    let mut near = |truth: u64| match numbers.u8(..40) {
        0 => 0,
        1 => u64::MAX,
        2..20 => truth,
        _ => truth.saturating_add_signed(numbers.i64(-2..4)),
    };
    let voters = Vec::from_iter((0..random.u8(..4)).map(|_| *random.choice(known).unwrap()));
    let (position, term) = ((near(commit), near(own_term)), near(own_term));
    let body = match random.u8(..9) {
        0 | 1 => Body::Append {
            after: position,
            entries: Vec::from_iter((1..random.u64(1..4)).map(|step| v1::Entry {
                index: near(position.0.wrapping_add(step)),
                term: near(term),
                data: Vec::new(),
                voters: (random.u8(..4) == 0).then(|| voters.clone()),
            })),
            commit: near(commit + 1),
        },
        2 => Body::Appended {
            index: near(commit),
            hint: random.bool().then_some(position),
        },
        3 => Body::Snapshot(v1::Snapshot {
            index: position.0,
            term: position.1,
            voters,
            ..member.controller.quorum.last_snapshot().clone()
        }),
        4 => Body::Heartbeat { commit: position.0 },
        5 => Body::HeartbeatSeen,
        6 => Body::Vote {
            ballot: [Ballot::Trial, Ballot::Election, Ballot::HandOver][random.usize(..3)],
            last: position,
            commit: (near(commit), near(own_term)),
        },
        7 => Body::Voted {
            is_trial: random.bool(),
            is_granted: random.u8(..4) > 0,
            commit: position,
        },
        _ => Body::TakeOver,
    };
    RaftMessage { term, body }
}

#[test]
fn no_raft_message_panics_or_leaves_a_log_that_cannot_be_loaded() {
    for seed in 0..200 {
        let mut world = World::settled(seed, 3, 1);
        let mut random = world.random.fork();
        (world.write_ms, world.trimming) = (0..50, 0.2);
        let known = Vec::from_iter((0..4).map(|node| world.member(node).unwrap().identity()));
        for _ in 0..100 {
            let node = random.usize(..4);
            let member = world.member(node).unwrap();
            for _ in 0..random.u8(..8) {
                let message = nonsense(&mut random, member, &known);
                let from = random.choice(&known).unwrap().raft_id();
                member.controller.quorum.receive(from, message);
            }
            world.step();
            world.propose();
            assert_eq!(world.nodes[node].disk.as_ref().unwrap().check(), Ok(()));
        }
    }
}

#[test]
fn a_frame_is_taken_whole_and_a_damaged_one_never() {
    let hello = World::settled(1, 1, 0).member(0).unwrap().hello();
    let message = Message::View(Some(vec![hello.identity]));
    let sent = [hello.encode(), message.encode()].concat();
    let take = |bytes: &[u8]| {
        let received = &mut BytesMut::from(bytes);
        let hello = Hello::take(received)?;
        let message = hello
            .as_ref()
            .map(|_| Message::take(received))
            .transpose()?;
        Ok::<_, Corrupt>(hello.zip(message.flatten()))
    };
    assert_eq!(take(&sent), Ok(Some((hello, message))));
    for at in 0..sent.len() {
        assert_eq!(take(&sent[..at]), Ok(None));
        let mut flipped = sent.clone();
        flipped[at] ^= 1;
        assert!(!matches!(take(&flipped), Ok(Some(_))), "byte {at}");
    }
}

#[test]
fn other_protocols_versions_and_sizes_are_refused_from_their_first_bytes() {
    let reason = |bytes: &[u8]| Hello::take(&mut bytes.into()).unwrap_err().to_string();
    assert!(reason(b"\0\0\0\x20\0\x12\0\x03").contains("does not speak"));
    assert!(reason(b"KLMP\x02\0\0\0").contains("version 2"));
    assert!(reason(b"KLMP\x01\0\0\0\0\0\x10\0\0\0\0\0").contains("limit"));
    let header = (MAX_MESSAGE_BYTES as u64 + 1).to_le_bytes();
    assert!(Message::take(&mut header.as_slice().into()).is_err());
}
