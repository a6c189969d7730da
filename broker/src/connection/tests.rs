//! Frames and replies against a peer that cuts the stream anywhere.

use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use klamm_protocol::ApiKey;
use klamm_protocol::frame::DecodeError;
use klamm_runtime::FileRange;
use klamm_storage::Part;
use proptest::prelude::*;

use super::Fault;
use super::frames::{Buffers, Frames};
use super::outbox::Outbox;
use crate::shard::Budget;
use crate::testing::{ScriptedPeer, pattern, seeded};

const MAX_FRAME_BYTES: usize = 100 << 20;

fn start_of_frame(size: i32, key: i16) -> Vec<u8> {
    [&size.to_be_bytes()[..], &key.to_be_bytes()].concat()
}

/// What reading `input` ends with, and the most that the account held meanwhile.
fn read_to_end(input: Vec<u8>) -> (Result<(), Fault>, usize) {
    let (buffers, budget) = (Buffers::default(), Budget::new(1 << 30));
    let (mut frames, mut account) = (
        Frames::new(&buffers, MAX_FRAME_BYTES),
        budget.open_account(),
    );
    let (_, socket) = ScriptedPeer::connect(input, vec![usize::MAX]);
    let context = &mut Context::from_waker(Waker::noop());
    loop {
        match frames.poll_receive(context, &socket, &mut account, false) {
            Poll::Ready(Ok(1..)) => {}
            Poll::Ready(end) => return (end.map(drop), account.held_bytes()),
            Poll::Pending => panic!("the budget has room"),
        }
    }
}

#[test]
fn a_frame_is_refused_by_its_first_six_bytes() {
    let (produce, metadata) = (ApiKey::Produce as i16, ApiKey::Metadata as i16);
    for (size, key) in [(-1, produce), (i32::MAX, produce), (9 << 20, metadata)] {
        let (end, _) = read_to_end(start_of_frame(size, key));
        assert!(matches!(end, Err(Fault::FrameSize { .. })), "{end:?}");
    }
    let (end, _) = read_to_end(start_of_frame(100, 999));
    assert!(matches!(
        end,
        Err(Fault::Decode(DecodeError::UnknownApi(999)))
    ));
}

#[test]
fn announcing_a_huge_frame_takes_memory_only_as_it_arrives() {
    let mut input = start_of_frame(MAX_FRAME_BYTES as i32, ApiKey::Produce as i16);
    input.resize(200_000, 0);
    let (end, held_bytes) = read_to_end(input);
    assert!(
        end.is_ok() && (200_000..=800_000).contains(&held_bytes),
        "{held_bytes}"
    );
}

fn length() -> impl Strategy<Value = usize> {
    prop_oneof![4 => 0..600usize, 1 => 32_750..32_780usize, 1 => 0..300_000usize]
}

proptest! {
    #![proptest_config(seeded())]

    /// Two connections take turns at the buffers, and their frames live on meanwhile.
    #[test]
    fn frames_arrive_whole_and_their_memory_is_given_back(
        lengths in prop::collection::vec(length(), 1..12),
        amounts in [ScriptedPeer::amounts(), ScriptedPeer::amounts()],
        budget_bytes in prop_oneof![1..100_000usize, Just(1 << 30)],
        kept_frames in 0..4usize,
    ) {
        let (buffers, budget) = (Buffers::default(), Budget::new(budget_bytes));
        let context = &mut Context::from_waker(Waker::noop());
        let mut readers = Vec::new();
        for (reader, amounts) in amounts.into_iter().enumerate() {
            let body = |&length: &usize| [vec![0, 0], pattern(length + reader, length)].concat();
            let expected: Vec<_> = lengths.iter().map(body).collect();
            let framed = |body: &Vec<u8>| [&(body.len() as i32).to_be_bytes()[..], body].concat();
            let input = expected.iter().map(framed).collect::<Vec<_>>().concat();
            let (_, socket) = ScriptedPeer::connect(input, amounts);
            let frames = Frames::new(&buffers, MAX_FRAME_BYTES);
            readers.push((frames, budget.open_account(), socket, expected.into_iter()));
        }
        let mut kept = Vec::new();
        while !readers.is_empty() {
            let (mut frames, mut account, socket, mut expected) = readers.remove(0);
            let received = frames.poll_receive(context, &socket, &mut account, false);
            while let Some(length) = frames.peek().unwrap().map(<[u8]>::len) {
                let frame = frames.pop(length);
                prop_assert!(frame.charge_bytes >= length);
                account.release(frame.charge_bytes);
                account.settle();
                kept.push((frame.bytes, expected.next().unwrap()));
            }
            for (bytes, expected) in kept.drain(..kept.len().saturating_sub(kept_frames)) {
                prop_assert!(bytes == expected);
            }
            if let Poll::Ready(Ok(0)) = received {
                prop_assert_eq!((expected.len(), account.held_bytes()), (0, 0));
            } else {
                readers.push((frames, account, socket, expected));
            }
        }
        prop_assert!(kept.iter().all(|(bytes, expected)| bytes == expected));
        prop_assert_eq!(budget.free_bytes(), budget_bytes);
    }

    #[test]
    fn replies_leave_in_order_from_buffer_memory_and_files(
        pieces in prop::collection::vec((0..3u8, length(), any::<bool>()), 0..20),
        amounts in ScriptedPeer::amounts(),
    ) {
        let (peer, socket) = ScriptedPeer::connect(Vec::new(), amounts);
        let context = &mut Context::from_waker(Waker::noop());
        let (mut outbox, mut expected) = (Outbox::default(), Vec::new());
        for (kind, length, sends) in pieces {
            let bytes = pattern(expected.len(), length);
            expected.extend_from_slice(&bytes);
            match kind {
                0 => outbox.buffer().extend_from_slice(&bytes),
                1 => outbox.push(Part::Memory(bytes.into())),
                _ => {
                    let descriptor = Arc::new([vec![0; 7], bytes].concat());
                    outbox.push(Part::File(FileRange { descriptor, position: 7, length }));
                }
            }
            if sends {
                let flushed = outbox.poll_flush(context, &socket).is_ready();
                prop_assert_eq!(flushed, outbox.is_empty());
            }
            prop_assert_eq!(peer.sent.borrow().len() + outbox.unsent_bytes(), expected.len());
        }
        while outbox.poll_flush(context, &socket).is_pending() {}
        prop_assert!(*peer.sent.borrow() == expected);
        prop_assert_eq!((outbox.sent_bytes(), outbox.memory_bytes()), (expected.len() as u64, 0));
    }
}
