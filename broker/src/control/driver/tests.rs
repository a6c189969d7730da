//! Three controllers and an observer, with their files and sockets, on simulated machines.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError::BrokerIdNotRegistered;
use klamm_controller::{Command, Identity, QuorumStatus, Reply};
use klamm_runtime::Core;
use klamm_settings::BrokerSettings;
use klamm_sim_machine::{Crash, Effect, Kind, Machine, Resolution, Simulation};
use klamm_storage::{LogDirectory, StoreOptions};

use crate::control::{ControlError, Quorum};

const METADATA: &str = "/data/metadata.wal";
const SERVERS: &str = "controller.quorum.bootstrap.servers";
const OBSERVER: usize = 3;
const SECOND: Duration = Duration::from_secs(1);

struct Cluster {
    simulation: Simulation,
    machines: Vec<Machine>,
    seen: Vec<Rc<RefCell<Seen>>>,
    /// The starts of all the blocks of producer ids that were confirmed.
    blocks: Rc<RefCell<BTreeSet<i64>>>,
}

/// What a node's present process has seen.
#[derive(Default)]
struct Seen {
    identity: Option<Identity>,
    status: Option<QuorumStatus>,
    confirmed: usize,
    failure: Option<String>,
    /// Set by a test: what the node asks for instead.
    command: Option<Command>,
}

impl Cluster {
    fn new(seed: u64) -> Self {
        let simulation = Simulation::new(seed);
        let cluster = Self {
            machines: Vec::from_iter((0..4).map(|id| simulation.machine(&format!("n{id}")))),
            seen: Vec::from_iter((0..4).map(|_| Rc::default())),
            blocks: Rc::default(),
            simulation,
        };
        (0..4).for_each(|node| cluster.start(node, &[]));
        cluster.wait_until_whole();
        cluster
    }

    fn start(&self, node: usize, more: &[(&str, &str)]) {
        let (id, (role, listener)) = match node {
            OBSERVER => (node.to_string(), ("broker", "PLAINTEXT://:9092")),
            _ => (node.to_string(), ("controller", "CONTROLLER://:9093")),
        };
        let servers = "n0:9093,n1:9093,n2:9093";
        let mut pairs = std::collections::BTreeMap::from([
            ("node.id", id.as_str()),
            ("process.roles", role),
            ("listeners", listener),
            ("log.dirs", "/data"),
            (SERVERS, servers),
        ]);
        pairs.extend(more.iter().copied());
        let settings = Arc::new(BrokerSettings::from_pairs(pairs).unwrap());
        let (seen, blocks) = (Rc::clone(&self.seen[node]), Rc::clone(&self.blocks));
        seen.take();
        self.machines[node].start("control", async move |core| {
            let Err(error) = take_blocks(&core, settings, &seen, &blocks).await;
            seen.borrow_mut().failure = Some(error.to_string());
        });
    }

    fn restart(&self, node: usize, more: &[(&str, &str)]) {
        self.machines[node].crash(Crash::PowerLoss);
        self.start(node, more);
    }

    fn leader(&self) -> usize {
        let seen = self.seen[OBSERVER].borrow();
        seen.status.as_ref().unwrap().leader_id as usize
    }

    fn identity(&self, node: usize) -> Option<Identity> {
        self.seen[node].borrow().identity
    }

    fn confirms_within(&self, node: usize, limit: Duration) -> bool {
        // The first may have been on its way.
        let wanted = self.seen[node].borrow().confirmed + 2;
        let has_confirmed = || self.seen[node].borrow().confirmed >= wanted;
        self.simulation.run_until(limit, has_confirmed)
    }

    /// Until every node's commands go through, and each controller's present self has a vote.
    #[track_caller]
    fn wait_until_whole(&self) {
        assert!((0..4).all(|node| self.confirms_within(node, 5 * SECOND)));
        let have_votes = || {
            let seen = self.seen[OBSERVER].borrow();
            let voters = seen.status.iter().flat_map(|status| &status.voters);
            let present = (0..3).map(|node| self.identity(node).unwrap().directory_id);
            voters.map(|voter| voter.directory_id).eq(present)
        };
        assert!(self.simulation.run_until(5 * SECOND, have_votes));
    }
}

async fn take_blocks(
    core: &Core,
    settings: Arc<BrokerSettings>,
    seen: &RefCell<Seen>,
    blocks: &RefCell<BTreeSet<i64>>,
) -> Result<std::convert::Infallible, ControlError> {
    let options = StoreOptions {
        journal_file_bytes: 64 << 10,
        reserve_bytes: 4096,
        ..StoreOptions::default()
    };
    let directory = [LogDirectory::open(core, &settings.log_dirs[0], 1, options).await?];
    let (quorum, _) = Quorum::open(core, settings, &directory, 1, None).await?;
    seen.borrow_mut().identity = Some(quorum.identity());
    loop {
        let command = (seen.borrow().command.clone()).unwrap_or(Command::AllocateProducerIds);
        let outcome = quorum.submit(command, 5 * SECOND).await;
        if let Ok(Reply::ProducerIds(block)) = &outcome {
            assert!(blocks.borrow_mut().insert(block.start), "{block:?} twice");
        }
        if outcome
            .err()
            .is_none_or(|it| it.error == BrokerIdNotRegistered)
        {
            seen.borrow_mut().confirmed += 1;
        }
        if let Ok(status) = quorum.describe(SECOND).await {
            seen.borrow_mut().status = Some(status);
        }
        core.sleep(SECOND / 10).await;
    }
}

#[test]
fn commands_go_on_soon_after_the_active_controller_dies_or_goes_silent() {
    for seed in 0..5 {
        for (is_silent, limit) in [(false, SECOND / 2), (true, 2 * SECOND)] {
            let cluster = Cluster::new(seed);
            let leader = &cluster.machines[cluster.leader()];
            match is_silent {
                true => leader.set_paused(true),
                false => leader.crash(Crash::Kill),
            }
            assert!(cluster.confirms_within(OBSERVER, limit), "seed {seed}");
        }
    }
}

#[test]
fn a_node_whose_metadata_is_damaged_or_gone_comes_back_as_a_new_one() {
    let cluster = Cluster::new(1);
    for node in 0..4 {
        let (machine, before) = (&cluster.machines[node], cluster.identity(node));
        machine.crash(Crash::PowerLoss);
        match node {
            1 => machine.disk().remove(METADATA),
            _ => machine.disk().patch(METADATA, 4096 + 40, b"damage"),
        }
        cluster.start(node, &[]);
        cluster.wait_until_whole();
        assert_ne!(cluster.identity(node), before);
        assert_eq!(
            machine.disk().exists("/data/metadata.wal.damaged"),
            node != 1
        );

        let copied = cluster.identity(node);
        machine.crash(Crash::PowerLoss);
        cluster.start(node, &[]);
        cluster.wait_until_whole();
        assert_eq!(cluster.identity(node), copied);
    }
}

#[test]
fn a_controller_without_its_majority_answers_nothing_from_its_own_image() {
    let (changes_nothing, is_refused) = (
        Command::DeleteTopics(Vec::new()),
        Command::UnregisterBroker(9),
    );
    for command in [changes_nothing, is_refused] {
        let cluster = Cluster::new(1);
        let leader = cluster.leader();
        cluster.seen[leader].borrow_mut().command = Some(command);
        assert!(cluster.confirms_within(leader, SECOND));
        for other in (0..3).filter(|&node| node != leader) {
            cluster.machines[other].set_paused(true);
        }
        assert!(!cluster.confirms_within(leader, 5 * SECOND));
    }
}

#[test]
fn a_node_with_another_cluster_id_stays_out() {
    let cluster = Cluster::new(1);
    cluster.machines[OBSERVER].crash(Crash::Kill);
    let stranger = [("log.dirs", "/other"), ("cluster.id", "another")];
    cluster.start(OBSERVER, &stranger);
    cluster.simulation.run_for(5 * SECOND);
    assert_eq!(cluster.identity(OBSERVER), None);
    let seen = cluster.seen[0].borrow();
    assert_eq!(seen.status.as_ref().unwrap().observers, []);
}

#[test]
fn one_name_for_several_controllers_makes_no_second_cluster() {
    let cluster = Cluster::new(1);
    let addresses = [0, 1].map(|node| cluster.machines[node].address());
    (cluster.simulation).set_name("all", Resolution::Addresses(addresses));
    let settings = [("log.dirs", "/other"), (SERVERS, "all:9093")];
    cluster.machines[0].crash(Crash::Kill);
    cluster.start(0, &settings);
    cluster.seen[0].borrow_mut().command = Some(Command::DeleteTopics(Vec::new()));
    assert!(!cluster.confirms_within(0, 5 * SECOND));
    cluster.machines[1].crash(Crash::Kill);
    assert!(cluster.confirms_within(0, 5 * SECOND));
}

#[test]
fn a_voter_does_not_start_under_settings_that_leave_the_others_out() {
    let cluster = Cluster::new(1);
    cluster.machines[0].crash(Crash::Kill);
    cluster.start(0, &[("controller.quorum.voters", "0@n0:9093")]);
    cluster.simulation.run_for(SECOND);
    let failure = cluster.seen[0].take().failure.unwrap();
    assert!(failure.contains("nodes [0, 1, 2]"), "{failure}");
}

#[test]
fn an_active_controller_outlasts_a_slow_write_and_hands_over_when_it_hangs() {
    let cluster = Cluster::new(1);
    let leader = cluster.leader();
    let disk = cluster.machines[leader].disk();
    let rule = disk.rule(Effect::Hold, |it| it.kind == Kind::SynchronousWrite);
    assert!(!cluster.confirms_within(OBSERVER, 8 * SECOND));
    assert_eq!(cluster.leader(), leader);
    assert!(cluster.confirms_within(OBSERVER, 4 * SECOND));
    assert_ne!(cluster.leader(), leader);
    rule.lift();
    cluster.wait_until_whole();
}

#[test]
fn a_full_disk_costs_the_quorum_one_node_until_it_has_space() {
    let cluster = Cluster::new(1);
    let leader = cluster.leader();
    cluster.machines[leader].disk().set_free_bytes(Some(0));
    assert!((cluster.simulation).run_until(20 * SECOND, || cluster.leader() != leader));
    assert!(cluster.confirms_within(OBSERVER, SECOND));
    cluster.simulation.run_for(SECOND);
    assert!(!cluster.confirms_within(leader, 2 * SECOND));
    cluster.machines[leader].disk().set_free_bytes(None);
    cluster.wait_until_whole();
}

#[test]
fn a_broker_that_lists_one_controller_finds_the_rest_and_remembers_them() {
    for listed in 0..3 {
        let cluster = Cluster::new(1);
        let address = format!("n{listed}:9093");
        let settings = [("log.dirs", "/other"), (SERVERS, &address)];
        cluster.restart(OBSERVER, &settings);
        assert!(cluster.confirms_within(OBSERVER, 2 * SECOND));
        cluster.machines[listed].crash(Crash::Kill);
        assert!(cluster.confirms_within(OBSERVER, 2 * SECOND));
        cluster.restart(OBSERVER, &settings);
        assert!(cluster.confirms_within(OBSERVER, 2 * SECOND));
    }
}

#[test]
fn a_broker_follows_the_controllers_to_new_addresses() {
    let cluster = Cluster::new(1);
    cluster.restart(OBSERVER, &[(SERVERS, "n0:9093")]);
    cluster.wait_until_whole();
    for (node, port) in [9093, 9094, 9094].into_iter().enumerate() {
        let listener = format!("CONTROLLER://:{port}");
        let settings = [
            (SERVERS, "n0:9093,n1:9094,n2:9094"),
            ("listeners", &listener),
        ];
        cluster.restart(node, &settings);
    }
    cluster.wait_until_whole();
    cluster.simulation.run_for(SECOND);
    cluster.machines[0].crash(Crash::Kill);
    assert!(cluster.confirms_within(OBSERVER, 2 * SECOND));
}

#[test]
fn a_broker_keeps_one_connection_to_a_controller_that_it_knows_by_another_name() {
    let cluster = Cluster::new(1);
    let leader = cluster.machines[cluster.leader()].address();
    (cluster.simulation).set_name("alias", Resolution::Address(leader));
    cluster.restart(OBSERVER, &[(SERVERS, "alias:9093")]);
    cluster.wait_until_whole();
    cluster.simulation.run_for(SECOND);
    // Two from each controller, and three from the broker.
    assert_eq!(cluster.simulation.connections().1, 9);
    (cluster.simulation).set_name("alias", Resolution::NotFound);
    cluster.restart(cluster.leader(), &[]);
    cluster.wait_until_whole();
    assert_eq!(cluster.simulation.connections().1, 9);
    (cluster.simulation).set_name("alias", Resolution::Address(leader));
    cluster.simulation.run_for(SECOND);
    assert_eq!(cluster.simulation.connections().1, 9);
}

#[test]
fn a_controller_that_lists_only_some_gets_no_further_and_founds_nothing() {
    for servers in ["n1:9093", "n0:9093,n1:9093"] {
        let cluster = Cluster::new(1);
        cluster.restart(0, &[("log.dirs", "/other"), (SERVERS, servers)]);
        cluster.simulation.run_for(2 * SECOND);
        let failure = cluster.seen[0].take().failure.unwrap();
        assert!(failure.contains("on a controller, "), "{failure}");
    }
}

#[test]
fn links_stay_up_between_nodes_whose_election_timeouts_differ() {
    const TIMEOUT: &str = "controller.quorum.election.timeout.ms";
    for (of_controllers, of_broker) in [("12000", "1000"), ("1000", "12000")] {
        let cluster = Cluster::new(1);
        let voters = ("controller.quorum.voters", "0@n0:9093,1@n1:9093,2@n2:9093");
        (0..3).for_each(|node| cluster.restart(node, &[voters, (TIMEOUT, of_controllers)]));
        cluster.restart(OBSERVER, &[(TIMEOUT, of_broker)]);
        assert!(cluster.confirms_within(OBSERVER, 60 * SECOND));
        cluster.simulation.run_for(SECOND);
        let before = cluster.simulation.connections();
        cluster.simulation.run_for(20 * SECOND);
        assert_eq!(cluster.simulation.connections(), before);
    }
}
