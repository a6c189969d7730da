//! What holds over any sequence of commands, snapshots and crashes.

use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;
use crate::replay::Touched;

#[derive(Clone, Debug)]
enum Step {
    Propose(Command),
    Flush,
    Snapshot,
    Restart,
}

fn step() -> impl Strategy<Value = Step> {
    let name = || prop::sample::select(&["a", "b", "c.d", "c_d"]);
    let value = || prop::sample::select(&["1", "20", "bad"]);
    let broker = prop::sample::select(vec![ConfigResource::Broker(1), ConfigResource::Cluster]);
    let command = prop_oneof![
        (name(), -1..4).prop_map(|(name, count)| create([topic(name, count)])),
        (name(), 0..100).prop_map(|(name, count)| grow(name, count, None)),
        name().prop_map(delete),
        (name(), value()).prop_map(|(name, value)| {
            set(
                ConfigResource::Topic(name.to_owned()),
                "retention.ms",
                value,
            )
        }),
        (broker, value()).prop_map(|(resource, value)| set(resource, "log.retention.ms", value)),
        (name(), value(), any::<bool>()).prop_map(|(name, value, clears)| {
            let resource = ConfigResource::Group(name.to_owned());
            match clears {
                false => set(resource, "consumer.assignment.interval.ms", value),
                true => Command::AlterConfigs {
                    changes: vec![ConfigChange {
                        resource,
                        alteration: klamm_settings::Alteration::Replace(Overrides::new()),
                    }],
                    validate_only: false,
                },
            }
        }),
        (1..3, 0..3_u128).prop_map(|(id, run)| Command::RegisterBroker(registration(id, run))),
        Just(Command::AllocateProducerIds),
    ];
    prop_oneof![
        8 => command.prop_map(Step::Propose),
        3 => Just(Step::Flush),
        1 => Just(Step::Snapshot),
        1 => Just(Step::Restart),
    ]
}

/// Knows only what commits tell it, as a shard does.
#[derive(Default)]
struct Follower {
    topics: BTreeMap<Arc<str>, Arc<Topic>>,
    broker_overrides: [Overrides; 2],
    next_producer_id: i64,
}

impl Follower {
    fn follow(&mut self, commit: Commit<u32>) {
        let image = &commit.image;
        for topic in commit.delta.deleted {
            assert_eq!(self.topics.remove(&topic.name), Some(topic));
        }
        for topic in commit.delta.changed {
            let id = topic.id;
            let old = self.topics.insert(Arc::clone(&topic.name), topic);
            assert!(old.is_none_or(|old| old.id == id));
        }
        assert!(self.topics.values().eq(image.topics()));

        let overrides = [image.cluster_overrides(), image.broker_overrides(1)].map(Clone::clone);
        assert!(commit.delta.broker_overrides_changed || overrides == self.broker_overrides);
        self.broker_overrides = overrides;

        for (_, reply) in commit.replies {
            if let Reply::ProducerIds(block) = reply.unwrap() {
                assert!(block.start >= self.next_producer_id && !block.is_empty());
                self.next_producer_id = block.end;
            }
        }
    }
}

pub(super) fn rebuilt_from_snapshot(image: &Image) -> Image {
    let mut rebuilt = Image::default();
    let data = format::encode_records(image.to_records());
    (rebuilt.replay_entry(image.offset(), &data, &mut Touched::default())).unwrap();
    rebuilt
}

proptest! {
    #![proptest_config(Config {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        cases: 128,
        ..Config::default()
    })]

    #[test]
    fn log_snapshot_and_deltas_all_give_the_same_image(
        steps in prop::collection::vec(step(), 0..60),
    ) {
        let (mut node, mut follower) = (Node::new(), Follower::default());
        for step in steps.into_iter().chain([Step::Flush]) {
            match step {
                Step::Propose(command) => node.propose(command, 0).unwrap(),
                Step::Restart => {
                    let before = node.image().to_records();
                    node.restart();
                    prop_assert_eq!(node.image().to_records(), before);
                }
                Step::Flush | Step::Snapshot => {
                    node.flush().into_iter().for_each(|commit| follower.follow(commit));
                    if matches!(step, Step::Snapshot) {
                        node.snapshot();
                    }
                    let replayed = Node::from_file(&node.file, 0).unwrap();
                    prop_assert_eq!(replayed.image(), node.image());
                    prop_assert_eq!(&rebuilt_from_snapshot(node.image()), node.image());
                }
            }
        }
    }

    #[test]
    fn altered_records_never_panic(at in any::<prop::sample::Index>(), byte in any::<u8>()) {
        let mut node = Node::new();
        node.run(create([topic("a.topic", 3)])).unwrap();
        let original = format::encode_records(node.image().to_records());
        let mut data = original.clone();
        *at.get_mut(&mut data) = byte;
        let replayed = Image::default().replay_entry(1, &data, &mut Touched::default());
        prop_assert!(replayed.is_ok() || data != original);
    }
}
