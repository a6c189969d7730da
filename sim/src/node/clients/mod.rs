//! Simulated Kafka clients, on a machine of their own that never fails.
//!
//! A client works in steps, and tries a step again until it succeeds. It gives up on a reply only
//! where a fault may have swallowed it, so a request that a node forgets shows as a lack of progress.

mod admin;
mod audit;
mod connection;
mod consumer;
mod groups;
mod keyed;
mod listing;
mod operator;
mod producer;

use std::cell::Cell;
use std::net::IpAddr;
use std::rc::Rc;
use std::time::Duration;

use klamm_protocol::ErrorCode;
use klamm_runtime::Core;
use klamm_runtime::local::Signal;
use klamm_sim_machine::{Machine, Random, Simulation};

use self::admin::Admin;
use self::connection::Client;
use self::consumer::Consumer;
pub use self::groups::OFFSETS_TOPIC;
use self::producer::Producer;
use super::history::FinalLogs;
use super::{Cluster, checks};
use crate::verdict::{Checked, Halt, Step, require};

const FIRST_BACKOFF: Duration = Duration::from_micros(500);
const LONGEST_BACKOFF: Duration = Duration::from_millis(300);
const TYPICAL_PAUSE: Duration = Duration::from_micros(200);

trait Role {
    /// [`Halt::Excused`] has the step tried again, on new connections.
    async fn step(&mut self, client: &mut Client) -> Step;
}

/// The steps that a client has yet to take.
#[derive(Default)]
struct Allowance {
    steps: Cell<u64>,
    granted: Signal,
}

pub struct Clients {
    cluster: Rc<Cluster>,
    machine: Machine,
    random: Random,
    allowances: Vec<Rc<Allowance>>,
    groups: groups::SharedLedger,
}

impl Clients {
    pub fn start(simulation: &Simulation, cluster: &Rc<Cluster>) -> Self {
        let random = simulation.random("clients");
        let mut clients = Self {
            cluster: Rc::clone(cluster),
            machine: simulation.machine("clients"),
            random: random.fork(),
            allowances: Vec::new(),
            groups: Rc::default(),
        };
        clients.add("admin", Admin::default());
        if cluster.is_replicated() {
            let client = clients.client();
            (clients.machine).start("operator", async |core| operator::run(client(core)).await);
        }
        for number in 0..random.between(1..=3) {
            let idempotent = number == 0 || !random.one_in(3);
            clients.add(&format!("producer{number}"), Producer::new(idempotent));
        }
        for number in 0..random.between(0..=2) {
            clients.add(&format!("consumer{number}"), Consumer::new(&random));
        }
        if cluster.mix.compacts {
            clients.add("keyed", keyed::Keyed::default());
        }
        if cluster.mix.has_groups {
            clients.start_groups();
        }
        clients
    }

    fn new_allowance(&mut self) -> Rc<Allowance> {
        let allowance = Rc::new(Allowance::default());
        self.allowances.push(Rc::clone(&allowance));
        allowance
    }

    fn add(&mut self, name: &str, role: impl Role + 'static) {
        let (allowance, client) = (self.new_allowance(), self.client());
        (self.machine).start(name, async move |core| {
            work(client(core), role, &allowance).await
        });
    }

    fn client(&self) -> impl FnOnce(Core) -> Client + use<> {
        let (cluster, random) = (Rc::clone(&self.cluster), self.random.fork());
        |core| Client::new(core, cluster, random)
    }

    /// Has each client take `steps` more, counting one that it has begun.
    pub fn allow(&self, steps: u64) {
        for allowance in &self.allowances {
            allowance.steps.update(|left| left.min(1).max(steps));
            allowance.granted.notify();
        }
    }

    pub fn address(&self) -> IpAddr {
        self.machine.address()
    }

    pub fn are_done(&self) -> bool {
        self.allowances.iter().all(|it| it.steps.get() == 0)
    }

    /// Checks the metadata of a healed cluster, reads all of its logs, and judges the history.
    pub fn audit(&self, simulation: &Simulation) -> Checked<FinalLogs> {
        if self.cluster.mix.has_groups {
            self.audit_groups(simulation)?;
        }
        let (client, judge) = (self.client(), &self.cluster.judge);
        let task = self.machine.start("audit", async |core| {
            let mut client = client(core);
            loop {
                let audited = audit::run(&mut client).await;
                match client.cluster.judge.hear(audited) {
                    Some(logs) => break logs,
                    None => client.start_over(LONGEST_BACKOFF).await,
                }
            }
        });
        judge.expect(simulation, "the audit", || task.has_ended())?;
        let logs = (task.take_output()).expect("the clients' machine never fails");
        let history = &mut self.cluster.history.borrow_mut();
        history.give_up(|partition| self.cluster.witness.forfeit(partition));
        checks::records(history, &logs)?;
        Ok(logs)
    }
}

async fn work(mut client: Client, mut role: impl Role, allowance: &Allowance) {
    let mut backoff = FIRST_BACKOFF;
    loop {
        allowance
            .granted
            .wait_until(|| allowance.steps.get() > 0)
            .await;
        client.roam();
        let step = role.step(&mut client).await;
        if client.cluster.judge.hear(step).is_some() {
            allowance.steps.update(|left| left - 1);
            backoff = FIRST_BACKOFF;
            client.pause(TYPICAL_PAUSE).await;
        } else {
            client.start_over(backoff).await;
            backoff = LONGEST_BACKOFF.min(backoff * 3 / 2);
        }
    }
}

/// Passes no error, excuses one that a client would retry, and reports any other.
fn assess(cluster: &Cluster, what: &str, code: i16) -> Step {
    let Some(error) = ErrorCode::try_from_code(code) else {
        return Ok(());
    };
    let excused = match error {
        ErrorCode::KafkaStorageError => cluster.excuses_storage_errors(),
        ErrorCode::UnknownTopicOrPartition
        | ErrorCode::UnknownTopicId
        | ErrorCode::NotLeaderOrFollower
        | ErrorCode::LeaderNotAvailable
        | ErrorCode::NotController
        | ErrorCode::CoordinatorLoadInProgress
        | ErrorCode::CoordinatorNotAvailable
        | ErrorCode::NotCoordinator
        | ErrorCode::RequestTimedOut => true,
        ErrorCode::NotEnoughReplicas
        | ErrorCode::NotEnoughReplicasAfterAppend
        | ErrorCode::OffsetNotAvailable
        | ErrorCode::ReplicaNotAvailable
        | ErrorCode::InvalidReplicationFactor => cluster.is_replicated(),
        _ => false,
    };
    require!(excused, WrongAnswer, "{what}: {error:?}");
    tracing::debug!("{what}: {error:?}");
    Err(Halt::Excused)
}
