//! The control plane on a simulated machine.

mod liveness;

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{Either, join, join_all, select};
use kafka_protocol::ResponseError;
use klamm_controller::{Command, Image, NewTopic, Outcome, TopicKey};
use klamm_runtime::Core;
use klamm_runtime::local::Signal;
use klamm_settings::BrokerSettings;
use klamm_sim_machine::{Crash, Effect, Kind, Machine, Request, Simulation};
use klamm_storage::{LogConfig, LogDirectory, LogName, Store, StoreOptions};

use super::*;

const METADATA: &str = "/a/metadata.wal";

type Pairs = &'static [(&'static str, &'static str)];

/// A control plane with two shards that apply nothing.
struct Node {
    quorum: Quorum,
    client: ControllerClient,
    /// What the first shard has been given.
    image: Rc<RefCell<Image>>,
    /// While it is set, the second shard confirms nothing.
    stalled: Rc<(Cell<bool>, Signal)>,
    /// What the shards say of their journals.
    disk_stalled_for: Rc<Cell<Duration>>,
    directories: Vec<LogDirectory>,
}

impl Node {
    async fn start(core: &Core, pairs: Pairs) -> Result<Self, ControlError> {
        let mut given = std::collections::BTreeMap::from([("log.dirs", "/a,/b")]);
        given.extend(pairs.iter().copied());
        let settings = Arc::new(BrokerSettings::from_pairs(given).unwrap());
        let mut directories = Vec::new();
        for path in &settings.log_dirs {
            directories.push(LogDirectory::open(core, path, 2, small_store()).await?);
        }
        let (quorum, commits) =
            Quorum::open(core, Arc::clone(&settings), &directories, 2, None).await?;
        let (membership, links) = Membership::new(core, &settings, (quorum.clone(), commits), 2);
        let disk_stalled_for = Rc::new(Cell::default());
        let mut links = links.into_iter().map(|link| {
            let (client, feed, roll_call) = link.attach(core);
            let stalled_for = Rc::clone(&disk_stalled_for);
            core.spawn(roll_call.answer(Vec::new, move || stalled_for.get()));
            (client, feed)
        });
        let ((client, mut first), (_, mut second)) = (links.next().unwrap(), links.next().unwrap());
        let node = Self {
            quorum,
            client,
            image: Rc::default(),
            stalled: Rc::default(),
            disk_stalled_for,
            directories,
        };
        let (image, stalled) = (Rc::clone(&node.image), Rc::clone(&node.stalled));
        core.spawn(async move {
            while let Some((next, _)) = first.next().await {
                image.replace(next);
                first.applied();
            }
        });
        core.spawn(async move {
            while second.next().await.is_some() {
                stalled.1.wait_until(|| !stalled.0.get()).await;
                second.applied();
            }
        });
        let membership = Rc::new(membership);
        let kept = Rc::clone(&membership);
        core.spawn(async move { panic!("{}", kept.keep(&[([127, 0, 0, 1], 1).into()]).await) });
        let (serving, quorum) = (Box::pin(membership.serving()), node.quorum.clone());
        match select(serving, Box::pin(quorum.failed())).await {
            Either::Left(_) => Ok(node),
            Either::Right((error, _)) => Err(error),
        }
    }

    async fn create(&self, name: &str) -> Outcome<()> {
        let topic = NewTopic {
            partitions: 40,
            ..NewTopic::with_defaults(name)
        };
        let mut outcomes = self.client.create_topics(vec![topic], false).await;
        outcomes.remove(0).map(drop)
    }

    fn topics(&self) -> BTreeSet<String> {
        let image = self.image.borrow();
        image.topics().map(|topic| topic.name.to_string()).collect()
    }
}

fn small_store() -> StoreOptions {
    StoreOptions {
        journal_file_bytes: 64 << 10,
        reserve_bytes: 4096,
        ..StoreOptions::default()
    }
}

fn machine() -> (Simulation, Machine) {
    let simulation = Simulation::new(1);
    let machine = simulation.machine("node");
    (simulation, machine)
}

/// Starts a node, runs `script` and stops it. The error is why it did not start.
fn run<T: 'static>(
    machine: &Machine,
    pairs: Pairs,
    script: impl AsyncFnOnce(&Node, &Core) -> T + 'static,
) -> Result<T, String> {
    let ran = machine.run(async move |core| {
        let node = Node::start(&core, pairs).await;
        let node = node.map_err(|error| error.to_string())?;
        let output = script(&node, &core).await;
        node.quorum.stop().await;
        Ok(output)
    });
    machine.crash(Crash::WorstPowerLoss);
    ran.expect("nothing crashes")
}

fn topics_after_restart(machine: &Machine, pairs: Pairs) -> Result<Vec<String>, String> {
    run(machine, pairs, async |node, _| {
        Vec::from_iter(node.topics())
    })
}

/// A node that has topic "t", with a log in each directory.
fn used_machine() -> (Simulation, Machine) {
    let (simulation, machine) = machine();
    let script = async |node: &Node, core: &Core| {
        node.create("t").await.unwrap();
        let topic_id = node.image.borrow().topic("t").unwrap().id;
        for (partition, directory) in (0..).zip(&node.directories) {
            let shard = klamm_storage::shard_of("t", partition, 2);
            let store = Store::open(core, directory, shard).await.unwrap();
            let name = LogName {
                topic: "t".to_owned(),
                partition,
                topic_id,
            };
            store.create(name, LogConfig::default()).await.unwrap();
            store.close().await.unwrap();
        }
    };
    run(&machine, &[], script).unwrap();
    (simulation, machine)
}

#[track_caller]
fn assert_refused(machine: &Machine, pairs: Pairs, expected: &[&str]) {
    let before = machine.disk().read(METADATA);
    let message = topics_after_restart(machine, pairs).unwrap_err();
    assert!(
        expected.iter().all(|part| message.contains(part)),
        "{message}"
    );
    assert!(machine.disk().read(METADATA) == before, "the file changed");
}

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

#[test]
fn a_reply_waits_for_every_shard() {
    let (_simulation, machine) = machine();
    let script = async |node: &Node, core: &Core| {
        node.stalled.0.set(true);
        let mut reply = Box::pin(node.create("t"));
        assert_eq!(
            core.timeout(Duration::from_secs(60), &mut reply).await,
            None
        );
        node.stalled.0.set(false);
        node.stalled.1.notify();
        assert_eq!(reply.await, Ok(()));
        node.topics()
    };
    assert_eq!(run(&machine, &[], script), Ok(["t".to_owned()].into()));
}

#[test]
fn a_slow_shard_holds_up_no_commit() {
    let (_simulation, machine) = machine();
    let script = async |node: &Node, _: &Core| {
        node.stalled.0.set(true);
        for number in 0..100 {
            let command = Command::CreateTopics {
                topics: vec![NewTopic::with_defaults(format!("t{number}"))],
                validate_only: false,
            };
            node.quorum.submit(command, Duration::MAX).await.unwrap();
        }
        node.stalled.0.set(false);
        node.stalled.1.notify();
        node.create("last").await.unwrap();
        node.topics().len()
    };
    assert_eq!(run(&machine, &[], script), Ok(101));
}

#[test]
fn producer_ids_are_distinct_across_blocks_and_tasks() {
    let (_simulation, machine) = machine();
    let script = async |node: &Node, _: &Core| {
        let mut ids = BTreeSet::new();
        for _ in 0..250 {
            let taken = join_all((0..9).map(|_| node.client.next_producer_id())).await;
            ids.extend(taken.into_iter().map(Result::unwrap));
        }
        ids
    };
    assert_eq!(run(&machine, &[], script), Ok((0..2250).collect()));
}

#[test]
fn snapshots_keep_the_file_small() {
    let (_simulation, machine) = machine();
    let settings = &[("metadata.log.max.record.bytes.between.snapshots", "30000")];
    let script = async |node: &Node, _: &Core| {
        for _ in 0..100 {
            node.create("t").await.unwrap();
            let key = TopicKey::Name("t".to_owned());
            assert!(node.client.delete_topics(vec![key]).await[0].is_ok());
        }
    };
    run(&machine, settings, script).unwrap();
    assert!(machine.disk().read(METADATA).unwrap().len() < 400_000);
}

#[test]
fn a_full_disk_refuses_new_topics_but_not_restarts_or_deletions() {
    let (_simulation, machine) = used_machine();
    machine.disk().set_free_bytes(Some(0));
    let disk = machine.clone();
    let script = async move |node: &Node, _: &Core| {
        // The last reservation has room for a few more.
        let mut expected = Vec::new();
        let refusal = loop {
            let name = format!("u{}", expected.len());
            match node.create(&name).await {
                Ok(()) => expected.push(name),
                Err(refusal) => break refusal,
            }
            assert!(expected.len() < 10);
        };
        assert_eq!(refusal.error, ResponseError::KafkaStorageError);
        let key = TopicKey::Name("t".to_owned());
        assert!(node.client.delete_topics(vec![key]).await[0].is_ok());
        disk.disk().set_free_bytes(None);
        node.create("v").await.unwrap();
        expected.push("v".to_owned());
        expected
    };
    let snapshot_always = &[("metadata.log.max.record.bytes.between.snapshots", "1")];
    let expected = run(&machine, snapshot_always, script).unwrap();
    assert_eq!(topics_after_restart(&machine, &[]).unwrap(), expected);
}

#[test]
fn a_failed_write_stops_the_control_plane_and_confirms_nothing() {
    let (_simulation, machine) = used_machine();
    let disk = machine.clone();
    let script = async move |node: &Node, _: &Core| {
        let broken = Effect::Fail(ErrorKind::Other);
        let is_write = |request: &Request| request.kind == Kind::SynchronousWrite;
        let rule = disk.disk().rule(broken, is_write);
        let (outcome, failure) = join(node.create("u"), node.quorum.failed()).await;
        rule.lift();
        assert_eq!(outcome.unwrap_err().error, ResponseError::RequestTimedOut);
        failure.to_string()
    };
    let message = run(&machine, &[], script).unwrap();
    assert!(message.contains(METADATA), "{message}");
    assert_eq!(topics_after_restart(&machine, &[]).unwrap()[0], "t");
}

#[test]
fn a_torn_end_is_cut() {
    let (_simulation, machine) = used_machine();
    let length = machine.disk().read(METADATA).unwrap().len();
    machine.disk().patch(METADATA, length as u64 - 9, b"torn");
    assert_eq!(topics_after_restart(&machine, &[]).unwrap(), ["t"]);
    let file = machine.disk().read(METADATA).unwrap();
    assert!(!klamm_controller::format::recover(&file).unwrap().is_torn);
}

#[test]
fn damage_to_the_latest_change_stops_the_start() {
    let (_simulation, machine) = used_machine();
    let file = machine.disk().read(METADATA).unwrap();
    let end = klamm_controller::format::recover(&file).unwrap().end;
    machine.disk().patch(METADATA, end - 2 * 4096, &[0; 4096]);
    assert_refused(&machine, &[], &[METADATA, "is damaged"]);
}

#[test]
fn missing_metadata_stops_the_start() {
    let (_simulation, used) = used_machine();
    let reordered = &[("log.dirs", "/b,/a")];
    assert_refused(&used, reordered, &["/b/metadata.wal", "is missing"]);
    for path in [METADATA, "/a/meta.properties", "/b/meta.properties"] {
        used.disk().remove(path);
        assert_refused(&used, &[], &[METADATA, "holds partitions"]);
    }

    let (_simulation, without_logs) = machine();
    topics_after_restart(&without_logs, &[]).unwrap();
    without_logs.disk().remove(METADATA);
    assert_refused(&without_logs, &[], &[METADATA, "has run before"]);
}

#[test]
fn other_ids_in_the_settings_stop_the_start() {
    let (_simulation, machine) = machine();
    let named = &[("cluster.id", "mine")];
    let cluster_id = async |node: &Node, _: &Core| node.image.borrow().cluster_id().to_owned();
    assert_eq!(run(&machine, named, cluster_id).unwrap(), "mine");
    assert_eq!(run(&machine, &[], cluster_id).unwrap(), "mine");
    assert_refused(&machine, &[("cluster.id", "other")], &["mine", "other"]);
    assert_refused(&machine, &[("node.id", "7")], &[METADATA, "node.id"]);
}

#[test]
fn a_directory_that_is_not_this_nodes_stops_the_start() {
    const PATH: &str = "/b/meta.properties";
    let (_simulation, machine) = used_machine();
    let disk = machine.disk();
    let (own, twin) = (disk.read(PATH).unwrap(), disk.read("/a/meta.properties"));
    for key in ["cluster.id", "node.id", "directory.id", "version"] {
        disk.write(PATH, &[&own, format!("{key}=9\n").as_bytes()].concat());
        assert_refused(&machine, &[], &[PATH, key]);
    }
    disk.write(PATH, &twin.unwrap());
    assert_refused(&machine, &[], &[PATH, "the same directory.id"]);
    disk.remove(PATH);
    assert_refused(&machine, &[], &["\"/b\"", "no meta.properties"]);
    disk.write(PATH, &own);
    assert_eq!(topics_after_restart(&machine, &[]).unwrap(), ["t"]);
}

#[test]
fn the_metadata_can_have_a_directory_of_its_own() {
    let (_simulation, machine) = machine();
    let apart = &[("metadata.log.dir", "/m")];
    run(&machine, apart, async |node, _| {
        node.create("t").await.unwrap()
    })
    .unwrap();
    assert!(machine.disk().exists("/m/metadata.wal"));
    assert_eq!(topics_after_restart(&machine, apart).unwrap(), ["t"]);
    assert_refused(&machine, &[], &[METADATA, "is missing"]);
}
