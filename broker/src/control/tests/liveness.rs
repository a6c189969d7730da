//! A broker whose controller is on another machine.

use super::*;

const VOTERS: (&str, &str) = ("controller.quorum.voters", "9@controller:9093");
const BROKER: Pairs = &[
    VOTERS,
    ("process.roles", "broker"),
    ("listeners", "PLAINTEXT://node:9092"),
];
const CONTROLLER: Pairs = &[
    VOTERS,
    ("node.id", "9"),
    ("process.roles", "controller"),
    ("listeners", "CONTROLLER://:9093"),
    ("log.dirs", "/a"),
];
const SESSION: Duration = Duration::from_secs(2);

fn start_controller(simulation: &Simulation) -> Machine {
    let controller = simulation.machine("controller");
    controller.start("control", async |core| {
        let settings = Arc::new(BrokerSettings::from_pairs(CONTROLLER.iter().copied()).unwrap());
        let directory = LogDirectory::open(&core, &settings.log_dirs[0], 1, small_store()).await;
        let opened = Quorum::open(&core, settings, &[directory.unwrap()], 1, None).await;
        panic!("{}", opened.unwrap().0.failed().await)
    });
    controller
}

fn with_controller(script: impl AsyncFnOnce(&Node, &Core, Machine) + 'static) {
    let (simulation, machine) = machine();
    let controller = start_controller(&simulation);
    let script = async move |node: &Node, core: &Core| {
        core.sleep(SESSION).await;
        script(node, core, controller).await;
    };
    run(&machine, BROKER, script).unwrap();
}

/// Whether it is unfenced, and whether it has a lease.
fn standing(node: &Node, core: &Core) -> (bool, bool) {
    let has_lease = node.client.has_lease(core.now());
    (node.quorum.image().is_active(1), has_lease)
}

#[test]
fn a_slow_broker_is_never_fenced() {
    with_controller(async |node, core, _| {
        node.disk_stalled_for.set(3 * SESSION);
        node.stalled.0.set(true);
        let change = node.quorum.submit(Command::AllocateProducerIds, SESSION);
        change.await.unwrap();
        let offset = node.quorum.image().offset();
        for _ in 0..600 {
            core.sleep(SESSION / 20).await;
            assert_eq!(standing(node, core), (true, true));
        }
        assert_eq!(node.quorum.image().offset(), offset);
    });
}

#[test]
fn a_stuck_broker_is_fenced_and_has_no_lease_until_its_shards_know() {
    with_controller(async |node, core, _| {
        node.stalled.0.set(true);
        node.disk_stalled_for.set(5 * SESSION);
        core.sleep(2 * SESSION).await;
        assert_eq!(standing(node, core), (false, false));
        node.disk_stalled_for.set(Duration::ZERO);
        core.sleep(2 * SESSION).await;
        assert_eq!(standing(node, core), (true, false));
        node.stalled.0.set(false);
        node.stalled.1.notify();
        core.sleep(SESSION / 20).await;
        assert_eq!(standing(node, core), (true, true));
    });
}

#[test]
fn without_a_controller_the_lease_ends_and_commands_time_out() {
    with_controller(async |node, core, controller| {
        controller.set_paused(true);
        let began = core.now();
        let ids = join_all((0..50).map(|_| node.client.next_producer_id())).await;
        assert!(ids.iter().all(Result::is_err) && core.now() - began < 2 * SESSION);
        assert!(!node.client.has_lease(began + SESSION));
        let refusal = node.create("t").await.unwrap_err();
        assert_eq!(refusal.error, ResponseError::RequestTimedOut);
        controller.set_paused(false);
        core.sleep(3 * SESSION).await;
        assert_eq!(standing(node, core), (true, true));
        node.client.next_producer_id().await.unwrap();
    });
}

#[test]
fn a_shard_is_stuck_for_as_many_rounds_as_it_has_not_answered() {
    let (_simulation, machine) = machine();
    let script = async |core: Core| {
        let (mut shard, roll_call) = roll_call::connect(&core);
        let silent = [(); 3].map(|()| shard.stuck_for(SESSION) / 2);
        core.spawn(roll_call.answer(Holdings::default, || Duration::ZERO));
        core.sleep(SESSION).await;
        (silent.map(|it| it.as_secs()), shard.stuck_for(SESSION))
    };
    assert_eq!(machine.run(script), Some(([1, 2, 3], Duration::ZERO)));
}

#[test]
fn a_sole_replica_does_not_lead_from_an_empty_directory_that_replaces_its_own() {
    const UNMOUNTED: Pairs = &[BROKER[0], BROKER[1], BROKER[2], ("log.dirs", "/a,/c")];
    let (simulation, machine) = machine();
    start_controller(&simulation);
    let create = async |node: &Node, _: &Core| {
        let topic = NewTopic {
            replication_factor: 1,
            ..NewTopic::with_defaults("t")
        };
        assert!(node.client.create_topics(vec![topic], false).await[0].is_ok());
    };
    run(&machine, BROKER, create).unwrap();
    let leader =
        async |node: &Node, _: &Core| node.image.borrow().topic("t").unwrap().partitions[0].leader;
    assert_eq!(run(&machine, BROKER, leader), Ok(1));
    assert_eq!(
        run(&machine, UNMOUNTED, leader),
        Ok(klamm_controller::NO_LEADER)
    );
}
