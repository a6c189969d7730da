//! The control plane on a simulated machine, and the steps that its tests are made of.

mod crashes;
mod disks;
mod liveness;
mod replies;
mod starts;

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
            core.spawn(roll_call.answer(Holdings::default, move || stalled_for.get()));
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
