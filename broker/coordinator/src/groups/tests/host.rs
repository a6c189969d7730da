//! A host for the coordinator with everything in memory: topics, clock, timers and log.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use klamm_protocol::batch;
use klamm_protocol::codec::Decompressor;
use klamm_settings::GroupSettings;
use uuid::Uuid;

use crate::groups::{Command, GroupCoordinator, Reply, Request, Settings, Timer};
use crate::machine::{Driver, LoadError, Token, World};
use crate::{Allowance, Catalog, Map, TopicInfo};

/// The wall clock when a host is made.
pub const START_TIMESTAMP: i64 = 1_700_000_000_000;

pub type Record = (Vec<u8>, Option<Vec<u8>>);

pub struct Topics {
    by_name: BTreeMap<Arc<str>, (Uuid, i32)>,
    made_count: u128,
    pub group_settings: GroupSettings,
}

impl Catalog for Topics {
    fn topic(&self, name: &str) -> Option<TopicInfo<'_>> {
        self.topics_from(name)
            .next()
            .filter(|it| **it.name == *name)
    }

    fn topic_by_id(&self, id: Uuid) -> Option<TopicInfo<'_>> {
        self.topics_from("").find(|topic| topic.id == id)
    }

    fn topics_from(&self, first: &str) -> Box<dyn Iterator<Item = TopicInfo<'_>> + '_> {
        let topics = self.by_name.range(Arc::<str>::from(first)..);
        Box::new(topics.map(|(name, &(id, partition_count))| TopicInfo {
            name,
            id,
            partition_count,
        }))
    }

    fn group_settings(&self, _group_id: &str) -> GroupSettings {
        self.group_settings
    }
}

impl Topics {
    /// Creates the topic, or changes its number of partitions.
    pub fn set(&mut self, name: &str, partition_count: i32) -> Uuid {
        self.made_count += 1;
        let id = Uuid::from_u128(self.made_count);
        let topic = self.by_name.entry(name.into()).or_insert((id, 0));
        topic.1 = partition_count;
        topic.0
    }

    pub fn insert(&mut self, name: &str, id: Uuid, partition_count: i32) {
        self.by_name.insert(name.into(), (id, partition_count));
    }

    pub fn remove(&mut self, name: &str) {
        self.by_name.remove(name);
    }
}

pub struct Host {
    pub settings: Settings,
    pub allowance: Allowance,
    /// The coordinator is told of a change made here only by [`Self::topics_changed`].
    pub topics: Topics,
    pub now_ms: u64,
    pub log: Vec<Bytes>,
    pub timers: Map<Timer, u64>,
    driver: Driver<GroupCoordinator>,
    random: RefCell<fastrand::Rng>,
    sent_count: u64,
    open: BTreeSet<Token>,
    replies: BTreeMap<Token, Reply>,
}

impl Host {
    pub fn new(settings: Settings) -> Self {
        Self::with_allowance(settings, usize::MAX)
    }

    pub fn with_allowance(settings: Settings, limit_bytes: usize) -> Self {
        let allowance = Allowance::new(limit_bytes);
        let machine = GroupCoordinator::new(Arc::new(settings.clone()), allowance.clone());
        let mut host = Self {
            settings,
            allowance,
            topics: Topics {
                by_name: BTreeMap::new(),
                made_count: 0,
                group_settings: GroupSettings {
                    consumer_session_timeout_ms: 45_000,
                    consumer_heartbeat_interval_ms: 5_000,
                    consumer_assignment_interval_ms: 0,
                },
            },
            now_ms: 0,
            log: Vec::new(),
            timers: Map::default(),
            driver: Driver::new(machine),
            random: RefCell::new(fastrand::Rng::with_seed(1)),
            sent_count: 0,
            open: BTreeSet::new(),
            replies: BTreeMap::new(),
        };
        host.step(Driver::start);
        host
    }

    pub fn machine(&self) -> &GroupCoordinator {
        self.driver.machine()
    }

    pub fn send(&mut self, version: i16, request: Request) -> Token {
        self.sent_count += 1;
        let token = Token(self.sent_count);
        self.open.insert(token);
        self.step(|driver, world| driver.handle(token, &Command { version, request }, world));
        token
    }

    /// Takes the reply, if it has come.
    pub fn reply(&mut self, token: Token) -> Option<Reply> {
        self.replies.remove(&token)
    }

    pub fn take_replies(&mut self) -> BTreeMap<Token, Reply> {
        std::mem::take(&mut self.replies)
    }

    /// For a request that is answered at once.
    #[track_caller]
    pub fn ask(&mut self, version: i16, request: Request) -> Reply {
        let token = self.send(version, request);
        self.reply(token).expect("an immediate reply")
    }

    /// How many records the next millisecond writes.
    pub fn count_records_of_a_tick(&mut self) -> usize {
        let earlier_count = self.log.len();
        self.pass(1);
        self.count_records_since(earlier_count)
    }

    pub fn count_records_since(&self, batch_count: usize) -> usize {
        let headers = self.log[batch_count..]
            .iter()
            .flat_map(|it| batch::split(it));
        headers.map(|(it, _)| it.last_offset() as usize + 1).sum()
    }

    pub fn unanswered_count(&self) -> usize {
        self.open.len()
    }

    /// Lets time pass, and each deadline come at its time.
    pub fn pass(&mut self, ms: u64) {
        let end_ms = self.now_ms + ms;
        while let Some((timer, &deadline_ms)) = self.timers.iter().min_by_key(|(_, at)| **at)
            && deadline_ms <= end_ms
        {
            let timer = timer.clone();
            self.timers.swap_remove(&timer);
            self.now_ms = self.now_ms.max(deadline_ms);
            self.step(|driver, world| driver.expire(timer, world));
        }
        self.now_ms = end_ms;
    }

    pub fn set_topic(&mut self, name: &str, partition_count: i32) -> Uuid {
        let id = self.topics.set(name, partition_count);
        self.topics_changed(&[name]);
        id
    }

    pub fn delete_topic(&mut self, name: &str) {
        self.topics.remove(name);
        self.topics_changed(&[name]);
    }

    pub fn topics_changed(&mut self, names: &[&str]) {
        self.step(|driver, world| driver.topics_changed(names, world));
    }

    /// A new coordinator takes over with the present settings. Open requests are never answered.
    pub fn reload(&mut self) {
        self.driver = self.load(&self.log, &self.allowance).unwrap();
        self.timers.clear();
        self.open.clear();
        self.step(Driver::start);
    }

    /// A coordinator that has replayed `log` and has not been started.
    pub fn load(
        &self,
        log: &[Bytes],
        allowance: &Allowance,
    ) -> Result<Driver<GroupCoordinator>, LoadError> {
        let settings = Arc::new(self.settings.clone());
        let mut driver = Driver::new(GroupCoordinator::new(settings, allowance.clone()));
        let mut decompressor = Decompressor::default();
        for batch in log {
            driver.load(batch, &mut decompressor)?;
        }
        Ok(driver)
    }

    pub fn records(&self) -> Vec<Record> {
        let mut decompressor = Decompressor::default();
        let mut records = Vec::new();
        for batch in &self.log {
            for record in batch::records(batch, &mut decompressor).unwrap() {
                let record = record.unwrap();
                records.push((record.key.unwrap().to_vec(), record.value.map(Vec::from)));
            }
        }
        records
    }

    /// The log with only each key's last record, and without tombstones.
    pub fn compacted_log(&self) -> Vec<Bytes> {
        let mut keys = BTreeSet::new();
        let mut records = self.records();
        records.reverse();
        records.retain(|(key, value)| keys.insert(key.clone()) && value.is_some());
        records.iter().rev().map(batch_of).collect()
    }

    /// What a load reads if a compaction overtakes it: some records as they were, then each key's
    /// last of those that the compaction covered, and then the rest.
    pub fn partly_compacted_log(&self, rng: &mut fastrand::Rng) -> Vec<Bytes> {
        let records = self.records();
        let end = rng.usize(..=records.len());
        let first = if rng.bool() { 0 } else { rng.usize(..=end) };
        let last = BTreeMap::from_iter((0..end).map(|place| (&records[place].0, place)));
        let kept = (records.iter().enumerate())
            .filter(|(place, (key, _))| !(first..end).contains(place) || last[key] == *place);
        kept.map(|(_, record)| batch_of(record)).collect()
    }

    fn step(&mut self, step: impl FnOnce(&mut Driver<GroupCoordinator>, &World<'_>)) {
        let world = World {
            now_ms: self.now_ms,
            wall_clock_ms: START_TIMESTAMP + self.now_ms as i64,
            catalog: &self.topics,
            random: &|| self.random.borrow_mut().u64(..),
        };
        step(&mut self.driver, &world);
        self.log.extend(self.driver.batches());
        for (token, reply) in self.driver.replies() {
            assert!(self.open.remove(&token), "a second reply: {reply:?}");
            self.replies.insert(token, reply);
        }
        for (timer, deadline_ms) in self.driver.timer_changes() {
            match deadline_ms {
                Some(deadline_ms) => self.timers.insert(timer, deadline_ms),
                None => self.timers.swap_remove(&timer),
            };
        }
    }
}

pub fn batch_of((key, value): &Record) -> Bytes {
    let mut builder = batch::Builder::new();
    builder.push(0, Some(key), value.as_deref()).finish()
}
