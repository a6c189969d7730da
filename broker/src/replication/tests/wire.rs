use bytes::BytesMut;
use klamm_controller::PartitionId;
use klamm_storage::Origin;
use proptest::prelude::*;
use uuid::Uuid;

use crate::replication::link::next_message;
use crate::replication::wire::{Follow, Greeting, Standing, ToFollower, ToLeader, WireError};
use crate::testing::seeded;

/// Every message comes back, and no part of one is taken for a message.
fn check<T: Clone + PartialEq + std::fmt::Debug>(
    messages: &[T],
    encode: fn(T, &mut BytesMut),
    decode: fn(&mut &[u8]) -> Result<T, WireError>,
) {
    for message in messages.iter().cloned() {
        let mut bytes = BytesMut::new();
        encode(message.clone(), &mut bytes);
        for length in 0..bytes.len() {
            let mut input = &bytes[..length];
            assert_eq!(next_message(&mut input, decode), Ok(None));
            assert_eq!(input.len(), length);
        }
        let mut input = &bytes[..];
        assert_eq!(next_message(&mut input, decode), Ok(Some(message)));
        assert!(input.is_empty());
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn messages_survive_the_wire(stream: u64, topic: u128, epoch in 0..i32::MAX, offsets in [0..i64::MAX, 0..i64::MAX, 0..i64::MAX], flag: bool) {
        let [offset, start_offset, end_offset] = offsets;
        let last_epoch = flag.then_some(epoch / 2);
        let standing = Standing { start_offset, end_offset, wanted_offset: offset, purged_offset: offset / 2, last_epoch, is_damaged: !flag };
        let partition = PartitionId::new(Uuid::from_u128(topic), epoch / 3);
        let upward = [
            ToLeader::Pulse,
            ToLeader::Credit(stream),
            ToLeader::Follow(Follow { stream, partition, leader_epoch: epoch, standing }),
            ToLeader::Synced { stream, offset },
            ToLeader::Started { stream, offset },
            ToLeader::Leave { stream, is_deposed: flag },
        ];
        check(&upward, ToLeader::encode, ToLeader::decode);
        let mut origin = Origin::at(start_offset);
        (origin.epoch_before, origin.purged_offset) = (last_epoch, offset);
        let downward = [
            ToFollower::Pulse,
            ToFollower::Welcome { shards: epoch as u16 },
            ToFollower::Marks { stream, high_watermark: offset, start_offset, replicated_offset: end_offset },
            ToFollower::Records { stream, high_watermark: offset, length: epoch as usize },
            ToFollower::Diverged { stream, epoch, end_offset },
            ToFollower::StartOver { stream, end_offset, origin: Box::new(origin) },
        ];
        check(&downward, ToFollower::encode, ToFollower::decode);
    }
}

#[test]
fn what_no_peer_would_send_is_refused() {
    let mut bytes = BytesMut::new();
    ToLeader::Synced {
        stream: 1,
        offset: -1,
    }
    .encode(&mut bytes);
    assert_eq!(ToLeader::decode(&mut &bytes[..]), Err(WireError::Negative));
    assert_eq!(ToLeader::decode(&mut &[6][..]), Err(WireError::Tag(6)));
    assert_eq!(ToFollower::decode(&mut &[6][..]), Err(WireError::Tag(6)));
}

#[test]
fn a_greeting_of_another_version_is_refused() {
    let greeting = Greeting {
        follower: 2,
        broker_epoch: 17,
        leader: 1,
        shards: 4,
        shard: 3,
        cluster_id: b"cluster".into(),
    };
    let mut frame = BytesMut::new();
    greeting.encode(&mut frame);
    assert_eq!(Greeting::decode(&frame[4..]), Ok(greeting));
    assert_eq!(Greeting::decode(&frame[4..12]), Err(WireError::Incomplete));
    frame[7] = 99;
    assert_eq!(Greeting::decode(&frame[4..]), Err(WireError::Version(99)));
}
