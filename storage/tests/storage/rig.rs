//! One simulated machine with one log directory, and the steps that the tests are made of.

use std::path::{Path, PathBuf};
use std::time::Duration;

use klamm_protocol::batch::{Builder, CheckedBatch, Header, records, split};
use klamm_protocol::codec::Decompressor;
use klamm_runtime::Core;
use klamm_sim_machine::{Crash, Effect, Kind, Machine, Rule, Simulation};
use klamm_storage::{
    Log, LogConfig, LogDirectory, LogName, Part, ReadError, ReadRequest, StorageError, Store,
    StoreOptions, shard_of,
};
use uuid::Uuid;

pub const ROOT: &str = "/data";
pub const TOPIC: &str = "topic";
/// A value of this size goes through the journal, and one of the next size skips it.
pub const SMALL: usize = 1000;
pub const LARGE: usize = 20_000;
/// Longer than the wait for any timed step of storage's.
pub const A_WHILE: Duration = Duration::from_secs(100);

pub struct Rig {
    pub machine: Machine,
    pub options: StoreOptions,
    pub shards: usize,
    _simulation: Simulation,
}

/// One life of the process, with all shards' stores on one core.
pub struct Life {
    pub core: Core,
    pub machine: Machine,
    stores: Vec<Store>,
}

/// Runs `test` with several seeds, with direct I/O and without.
pub fn each_rig(test: impl Fn(&mut Rig)) {
    (0..8).for_each(|seed| test(&mut Rig::new(seed)));
}

/// Runs `test` with 0, 1, 2... as the number of disk operations after which it is to crash, until
/// it says that no crash came.
pub fn each_crash_point(test: impl Fn(&mut Rig, u64, Crash) -> bool) {
    for crash in [Crash::Kill, Crash::PowerLoss, Crash::WorstPowerLoss] {
        let points = (0..).take_while(|&point| test(&mut Rig::new(point), point, crash));
        assert!(points.count() > 3, "the work has too few steps to crash in");
    }
}

impl Rig {
    pub fn new(seed: u64) -> Self {
        let simulation = Simulation::new(seed);
        let machine = simulation.machine("node");
        machine.disk().refuse_direct(seed % 4 == 3);
        let options = StoreOptions {
            bypass_bytes: Some(16 * 1024),
            journal_file_bytes: 32 * 1024,
            reserve_bytes: 256 * 1024,
            ..StoreOptions::default()
        };
        Self {
            machine,
            options,
            shards: 1,
            _simulation: simulation,
        }
    }

    /// Starts, and runs `work`. `None` if the machine crashes first.
    pub fn try_run<T: 'static>(
        &self,
        work: impl AsyncFnOnce(&Life) -> T + 'static,
    ) -> Option<Result<T, StorageError>> {
        let (machine, options, shards) = (self.machine.clone(), self.options.clone(), self.shards);
        self.machine.run(async move |core| {
            let directory = LogDirectory::open(&core, ROOT.as_ref(), shards, options).await?;
            let mut stores = Vec::new();
            for shard in 0..shards {
                stores.push(Store::open(&core, &directory, shard).await?);
            }
            let life = Life {
                core,
                machine,
                stores,
            };
            Ok(work(&life).await)
        })
    }

    /// Starts, runs `work`, and crashes the moment that it ends.
    #[track_caller]
    pub fn run<T: 'static>(&self, crash: Crash, work: impl AsyncFnOnce(&Life) -> T + 'static) -> T {
        let output = self.try_run(work).expect("no crash").expect("it starts");
        self.machine.crash(crash);
        output
    }

    /// Starts, runs `work`, and stops cleanly; then the power goes.
    #[track_caller]
    pub fn run_and_stop(&self, work: impl AsyncFnOnce(&Life) + 'static) {
        self.run(Crash::WorstPowerLoss, async |life| {
            work(life).await;
            life.stop().await;
        });
    }

    /// The records that a start finds in a partition.
    #[track_caller]
    pub fn recovered(&self, partition: i32) -> String {
        self.run(Crash::WorstPowerLoss, async move |life| {
            life.read(&life.log(partition)).await.unwrap()
        })
    }

    #[track_caller]
    pub fn refusal(&self) -> String {
        let outcome = self.try_run(async |_| ()).expect("no crash");
        self.machine.crash(Crash::Kill);
        outcome.expect_err("the start is refused").to_string()
    }

    pub fn repair(&self) -> Result<Vec<String>, StorageError> {
        let repair = async |core| {
            let mut report = Vec::new();
            LogDirectory::repair(&core, ROOT.as_ref(), &mut report).await?;
            Ok(report)
        };
        let report = self.machine.run(repair).expect("no crash");
        self.machine.crash(Crash::WorstPowerLoss);
        report
    }

    /// The paths in `directory` that end so.
    pub fn files(&self, directory: impl AsRef<Path>, ending: &str) -> Vec<PathBuf> {
        let names = self.machine.disk().list(&directory).into_iter();
        let names = names.filter(|name| name.ends_with(ending));
        names.map(|name| directory.as_ref().join(name)).collect()
    }

    pub fn flip(&self, path: &Path, position: usize) {
        let byte = self.machine.disk().read(path).unwrap()[position];
        let disk = self.machine.disk();
        disk.patch(path, position as u64, &[byte ^ 0x10]);
    }

    /// Counts the synchronous writes to segments, which are the runs that skip the journal.
    pub fn count_bypasses(&self) -> std::rc::Rc<std::cell::Cell<usize>> {
        let count = std::rc::Rc::new(std::cell::Cell::new(0));
        let counter = count.clone();
        self.machine.disk().rule(Effect::Hold, move |request| {
            let bypass = request.kind == Kind::SynchronousWrite && request.has_extension("log");
            counter.update(|count| count + usize::from(bypass));
            false
        });
        count
    }
}

pub fn directory(partition: i32) -> PathBuf {
    Path::new(ROOT).join(format!("{TOPIC}-{partition}"))
}

pub fn segment(base_offset: i64) -> PathBuf {
    directory(0).join(format!("{base_offset:020}.log"))
}

pub fn with_segment_bytes(segment_bytes: usize) -> LogConfig {
    LogConfig {
        segment_bytes: segment_bytes as u64,
        ..LogConfig::default()
    }
}

pub fn checked(builder: &mut Builder) -> CheckedBatch {
    let bytes = builder.clone().finish();
    let header = Header::parse(&bytes).unwrap();
    CheckedBatch { header, bytes }
}

impl Life {
    pub fn store(&self, partition: i32) -> &Store {
        &self.stores[shard_of(TOPIC, partition, self.stores.len())]
    }

    pub async fn create_with_id(&self, partition: i32, id: u128, config: LogConfig) -> Log {
        self.try_create(partition, id, config).await.unwrap()
    }

    pub async fn try_create(
        &self,
        partition: i32,
        id: u128,
        config: LogConfig,
    ) -> Result<Log, StorageError> {
        let name = LogName {
            topic: TOPIC.to_owned(),
            partition,
            topic_id: Uuid::from_u128(id),
        };
        self.store(partition).create(name, config).await
    }

    pub async fn create(&self, partition: i32, config: LogConfig) -> Log {
        self.create_with_id(partition, 1, config).await
    }

    pub fn find(&self, partition: i32) -> Option<Log> {
        let mut logs = self.store(partition).logs();
        logs.retain(|log| log.name().partition == partition);
        assert!(logs.len() <= 1);
        logs.pop()
    }

    pub fn log(&self, partition: i32) -> Log {
        self.find(partition).expect("the log exists")
    }

    pub async fn stop(&self) {
        for store in &self.stores {
            store.close().await.unwrap();
        }
    }

    /// One record, whose value is `size` times `letter`.
    pub fn batch(&self, letter: char, size: usize) -> CheckedBatch {
        let value = vec![letter as u8; size];
        checked(Builder::new().push(self.core.wall_clock_ms(), None, Some(&value)))
    }

    /// Waits until all that was appended may be acknowledged.
    pub async fn acknowledged(&self, log: &Log) -> Result<(), StorageError> {
        while log.durable_offset() < log.end_offset() {
            log.failure().map_or(Ok(()), Err)?;
            let store = self.store(log.name().partition);
            store.changed(&mut Vec::new()).await;
        }
        Ok(())
    }

    /// Writes a record for each letter, each after the last one's acknowledgement.
    pub async fn write(&self, log: &Log, letters: &str, size: usize) {
        for letter in letters.chars() {
            let batch = self.batch(letter, size);
            log.append(&batch, self.core.wall_clock_ms()).unwrap();
            self.acknowledged(log).await.unwrap();
        }
    }

    pub async fn fetch(&self, log: &Log, request: ReadRequest) -> Result<Vec<u8>, ReadError> {
        let records = log.read(request).await?;
        let parts = records.parts.into_iter().map(|part| match part {
            Part::Memory(bytes) => bytes.to_vec(),
            Part::File(range) => self.machine.disk().read_range(&range),
        });
        let bytes = parts.collect::<Vec<_>>().concat();
        assert_eq!(bytes.len(), records.length);
        let last = split(&bytes).last();
        assert!(last.is_none_or(|(header, _)| header.last_offset() < records.end_offset));
        Ok(bytes)
    }

    /// A letter for each offset up to the durable one: its record's, or a dot if it has none.
    pub async fn read(&self, log: &Log) -> Result<String, ReadError> {
        let mut letters = ".".repeat(log.start_offset() as usize);
        loop {
            let request = ReadRequest {
                offset: letters.len() as i64,
                below: log.durable_offset(),
                max_bytes: 50_000,
                at_least_one: true,
            };
            let bytes = self.fetch(log, request).await?;
            if bytes.is_empty() {
                return Ok(format!("{letters:.<0$}", request.below as usize));
            }
            for (header, batch) in split(&bytes) {
                let mut decompressor = Decompressor::default();
                let mut records = records(batch, &mut decompressor).unwrap();
                let value = records.next().unwrap().unwrap().value.unwrap();
                assert!(value.iter().all(|&byte| byte == value[0]));
                assert!(header.base_offset as usize >= letters.len());
                let width = header.base_offset as usize;
                letters = format!("{letters:.<width$}{}", char::from(value[0]));
            }
        }
    }

    /// Runs `work` while such operations are held up for as long as hundreds of others take.
    pub async fn slowly<T>(
        &self,
        kind: Kind,
        extension: &'static str,
        work: impl Future<Output = T>,
    ) -> T {
        let mut work = std::pin::pin!(work);
        loop {
            let rule = self.hold(kind, extension);
            let output = self.core.timeout(Duration::from_secs(1), &mut work).await;
            rule.lift();
            if let Some(output) = output {
                return output;
            }
        }
    }

    pub fn hold(&self, kind: Kind, extension: &'static str) -> Rule {
        self.machine.disk().rule(Effect::Hold, move |request| {
            request.kind == kind && request.has_extension(extension)
        })
    }
}
