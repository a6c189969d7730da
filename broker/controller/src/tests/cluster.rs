//! Brokers and a controller that commits at once, for the tests of what is decided.

use super::properties::rebuilt_from_snapshot;
use super::*;
use crate::decide::Decision;
use crate::replay::Touched;

/// The controller is a node of its own, and "t" is the topic that most tests are about.
pub(super) struct Cluster {
    pub image: Image,
    pub settings: BrokerSettings,
    random: u64,
}

/// What a restarted broker says of all its replicas.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Logs {
    Intact,
    Lost,
    Damaged,
}

impl Cluster {
    pub fn without_brokers(settings: &[(&str, &str)]) -> Self {
        let controller = [
            ("node.id", "100"),
            ("process.roles", "controller"),
            ("listeners", "CONTROLLER://:9093"),
            ("controller.quorum.voters", "100@controller:9093"),
        ];
        let mut cluster = Self {
            image: Image::default(),
            settings: BrokerSettings::from_pairs(controller.iter().chain(settings).copied())
                .unwrap(),
            random: 0,
        };
        let features = supported_features().into_iter();
        cluster.apply(Vec::from_iter(features.map(|each| {
            format::v1::Record::Feature {
                name: each.name,
                level: each.highest,
            }
        })));
        cluster
    }

    /// Brokers 1 to `count`, all active.
    pub fn of(count: i32) -> Self {
        let mut cluster = Self::without_brokers(&[]);
        (1..=count).for_each(|id| cluster.join(id, None));
        cluster
    }

    /// Three brokers, and one partition on these.
    pub fn with_partition(replicas: &[i32]) -> Self {
        let mut cluster = Self::of(3);
        cluster.must(create([assigned(&[(0, replicas)])]));
        cluster
    }

    pub fn apply(&mut self, records: Vec<format::v1::Record>) {
        let (offset, data) = (self.image.offset() + 1, format::encode_records(records));
        (self
            .image
            .replay_entry(offset, &data, &mut Touched::default()))
        .unwrap();
    }

    pub fn decide(&mut self, command: Command) -> Outcome<(Vec<format::v1::Record>, Reply)> {
        let mut random = || {
            self.random += 1;
            self.random
        };
        Decision::new(self.image.clone(), &self.settings, &mut random).run(command)
    }

    pub fn run(&mut self, command: Command) -> Outcome<Reply> {
        let (records, reply) = self.decide(command)?;
        if !records.is_empty() {
            self.apply(records);
        }
        Ok(reply)
    }

    #[track_caller]
    pub fn must(&mut self, command: Command) {
        assert_eq!(error(self.run(command)), None);
    }

    #[track_caller]
    pub fn refuses(&mut self, command: Command, expected: kafka_protocol::ResponseError) {
        let before = self.image.clone();
        let outcome = self.run(command.clone());
        assert_eq!(error(outcome), Some(expected), "{command:?}");
        assert_eq!(self.image, before);
    }

    pub fn join(&mut self, id: i32, rack: Option<&str>) {
        self.must(Command::RegisterBroker(Registration {
            rack: rack.map(str::to_owned),
            ..registration(id, 1)
        }));
        self.beat(id, Intent::Serve);
    }

    pub fn epoch(&self, broker: i32) -> u64 {
        self.image.broker(broker).unwrap().epoch
    }

    pub fn heartbeat(&self, broker: i32, intent: Intent) -> Heartbeat {
        Heartbeat {
            broker,
            broker_epoch: self.epoch(broker),
            metadata_offset: self.image.offset(),
            intent,
        }
    }

    pub fn beat(&mut self, broker: i32, intent: Intent) {
        self.must(Command::Heartbeat(self.heartbeat(broker, intent)));
    }

    pub fn fencing(&self, broker: i32) -> Command {
        Command::FenceBroker {
            broker,
            broker_epoch: self.epoch(broker),
        }
    }

    pub fn fence(&mut self, brokers: &[i32]) {
        brokers.iter().for_each(|id| self.must(self.fencing(*id)));
    }

    pub fn new_process(&self, broker: i32, logs: Logs) -> Registration {
        let health = match logs {
            Logs::Intact => LogHealth::Intact,
            Logs::Lost => LogHealth::Doubtful,
            Logs::Damaged => LogHealth::Damaged,
        };
        Registration {
            logs: Vec::from_iter(self.image.replicas_on(broker).map(|id| (id, health))),
            ..registration(broker, self.image.offset().into())
        }
    }

    pub fn restart(&mut self, broker: i32, logs: Logs) {
        self.restart_as(self.new_process(broker, logs));
    }

    pub fn restart_as(&mut self, registration: Registration) {
        let broker = registration.id;
        self.fence(&[broker]);
        self.must(Command::RegisterBroker(registration));
        self.beat(broker, Intent::Serve);
    }

    pub fn id(&self) -> PartitionId {
        PartitionId::new(self.image.topic("t").unwrap().id, 0)
    }

    pub fn partition(&self) -> &Partition {
        self.image.partition(self.id()).unwrap()
    }

    /// The leader, the ISR and the eligible replicas.
    pub fn state(&self) -> (i32, Vec<i32>, Vec<i32>) {
        let partition = self.partition().clone();
        (partition.leader, partition.isr, partition.elr)
    }

    pub fn isr_change(&self, isr: &[i32]) -> IsrChange {
        IsrChange {
            partition: self.id(),
            leader_epoch: self.partition().leader_epoch,
            partition_epoch: self.partition().partition_epoch,
            isr: isr.iter().map(|id| (*id, self.epoch(*id))).collect(),
        }
    }

    pub fn alter_isr(&self, broker: i32, change: IsrChange) -> Command {
        Command::AlterIsr {
            broker,
            broker_epoch: self.epoch(broker),
            changes: vec![change],
        }
    }

    pub fn set_isr(&mut self, isr: &[i32]) {
        self.must(self.alter_isr(self.partition().leader, self.isr_change(isr)));
    }

    pub fn report(&self, broker: i32, condition: Condition) -> Command {
        let partition = self.id();
        Command::ReportReplicas {
            broker,
            broker_epoch: self.epoch(broker),
            reports: vec![ReplicaReport {
                partition,
                condition,
            }],
        }
    }

    pub fn log_end(&self, broker: i32, last_epoch: i32, offset: i64) -> Command {
        let condition = Condition::EndsAt {
            leader_epoch: self.partition().leader_epoch,
            end: LogEnd { last_epoch, offset },
            is_damaged: false,
        };
        self.report(broker, condition)
    }

    /// The checksum and the index by broker are part of what is compared.
    pub fn assert_snapshot_is_the_same(&self) {
        assert_eq!(rebuilt_from_snapshot(&self.image), self.image);
    }
}

pub(super) fn elect(election: Election) -> Command {
    Command::ElectLeaders {
        election,
        partitions: Some(vec![("t".to_owned(), vec![0])]),
    }
}

pub(super) fn set_on_topic(name: &str, value: &str) -> Command {
    set(ConfigResource::Topic("t".to_owned()), name, value)
}
