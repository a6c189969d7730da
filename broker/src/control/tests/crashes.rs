//! A node that keeps crashing, at any point.

use super::*;

/// What shards and clients have been told, over all of a machine's crashes.
#[derive(Default)]
struct Told {
    cluster_id: Option<String>,
    topics: BTreeSet<String>,
    producer_id: Option<i64>,
    broken: bool,
}

/// Whether a node that keeps crashing at any point ever goes back on something it has told.
fn breaks_its_word(seed: u64, skipped_syncs: fn(&Request) -> bool) -> bool {
    const SETTINGS: Pairs = &[("metadata.log.max.record.bytes.between.snapshots", "20000")];
    let simulation = Simulation::new(seed);
    let (machine, random) = (simulation.machine("node"), simulation.random("crashes"));
    machine.disk().rule(Effect::SkipSync, skipped_syncs);
    let told = Rc::new(RefCell::new(Told::default()));
    for life in 0..8 {
        let crash = random.pick(&[Crash::Kill, Crash::PowerLoss, Crash::WorstPowerLoss]);
        machine.crash_after(random.between(0..=50), crash);
        let told = Rc::clone(&told);
        machine.run(async move |core| {
            let Ok(node) = Node::start(&core, SETTINGS).await else {
                told.borrow_mut().broken = true;
                return;
            };
            for round in 0.. {
                let id = node.client.next_producer_id().await.ok();
                {
                    let (told, topics) = (&mut *told.borrow_mut(), node.topics());
                    let cluster_id = node.image.borrow().cluster_id().to_owned();
                    told.broken |= *told.cluster_id.get_or_insert(cluster_id.clone()) != cluster_id
                        || !topics.is_superset(&told.topics)
                        || id <= told.producer_id;
                    (told.topics, told.producer_id) = (topics, id);
                }
                let names = ["x", "y"].map(|suffix| format!("{life}-{round}-{suffix}"));
                let outcomes = join_all(names.iter().map(|name| node.create(name))).await;
                assert_eq!(outcomes, [Ok(()), Ok(())]);
                told.borrow_mut().topics.extend(names);
            }
        });
    }
    told.take().broken
}

#[test]
fn crashes_take_back_no_topic_and_repeat_no_producer_id() {
    for seed in 0..100 {
        assert!(!breaks_its_word(seed, |_| false), "seed {seed}");
    }
}

#[test]
fn crashes_do_harm_without_the_syncs() {
    let skips: [fn(&Request) -> bool; 3] = [
        |request| request.kind == Kind::SynchronousWrite && request.has_extension("wal"),
        |request| request.path.ends_with("metadata.wal.tmp"),
        |request| request.kind == Kind::SyncDirectory && request.path.ends_with("a"),
    ];
    for (index, skip) in skips.into_iter().enumerate() {
        assert!((0..100).any(|seed| breaks_its_word(seed, skip)), "{index}");
    }
}
