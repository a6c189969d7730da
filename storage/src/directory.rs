//! A log directory as a whole: its lock, and the layout that says how many stores share it.
//!
//! To change the number of shards, every store of the old layout is recovered and its logs are
//! dealt out to checkpoints of the new one. Replacing the layout file is the one step that decides.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::{Buf, BufMut};
use futures_util::future::try_join_all;
use klamm_runtime::{Core, FileLock, OpenOptions};

use crate::checkpoint_file::Checkpoint;
use crate::codec::Envelope;
use crate::disk::Disk;
use crate::draft::Draft;
use crate::error::{Result, StorageError};
use crate::names::{StoreFiles, is_deleted_name, parse_directory_name, shard_of};
use crate::options::StoreOptions;
use crate::recovery::{recover, repair};
use crate::space::Space;

const LOCK_FILE: &str = ".lock";
const LAYOUT_FILE: &str = "klamm.layout";
const PROBE_FILE: &str = "klamm-probe";
const KAFKA_IDENTITY_FILE: &str = "meta.properties";
const METADATA_TOPIC: &str = "__cluster_metadata";

const ENVELOPE: Envelope = Envelope {
    magic: *b"KLAMMDIR",
    version: 1,
};

#[derive(Clone, Copy, Debug, Default)]
struct Layout {
    number: u64,
    shards: usize,
}

impl Layout {
    fn files(self, shard: usize) -> StoreFiles {
        StoreFiles {
            layout: self.number,
            shard,
        }
    }

    fn space(self, root: &Path) -> Arc<Space> {
        let reserves = (0..self.shards).map(|shard| root.join(self.files(shard).reserve()));
        Arc::new(Space::new(reserves.collect()))
    }

    async fn read(disk: &Disk) -> Result<Option<Self>> {
        let path = disk.root.join(LAYOUT_FILE);
        let decode = |input: &mut &[u8]| {
            Ok(Self {
                number: input.try_get_u64()?,
                shards: input.try_get_u32()? as usize,
            })
        };
        let contents = disk.read_file(&path).await?;
        contents
            .map(|contents| ENVELOPE.open(&path, &contents, decode))
            .transpose()
    }

    async fn write(self, disk: &Disk) -> Result<()> {
        let mut draft = Draft::new(disk, LAYOUT_FILE, &ENVELOPE);
        draft.body.put_u64(self.number);
        draft.body.put_u32(self.shards as u32);
        draft.finish().await.map(drop)
    }
}

struct Inner {
    path: PathBuf,
    options: StoreOptions,
    layout: Layout,
    space: Arc<Space>,
    holds_logs: bool,
    _lock: FileLock,
}

/// A locked log directory, ready for each shard to open its [`crate::Store`].
#[derive(Clone)]
pub struct LogDirectory(Arc<Inner>);

impl LogDirectory {
    /// Creates the directory if need be. One that Kafka wrote is refused and left untouched.
    pub async fn open(
        core: &Core,
        path: &Path,
        shards: usize,
        mut options: StoreOptions,
    ) -> Result<Self> {
        let mut disk = Disk::new(core, path, false, Arc::default());
        create_all(&disk, path).await?;
        let (lock, found) = claim(&disk).await?;
        options.direct = options.direct && accepts_direct(&disk, found.is_some()).await?;
        disk.direct = options.direct;

        let mut layout = found.unwrap_or_default();
        disk.space = layout.space(path);
        if layout.shards != shards {
            layout = change_layout(&disk, layout, shards, &options).await?;
        }
        let mut holds_logs = false;
        for entry in disk.list(path).await? {
            let (name, entry_path) = (&entry.name, path.join(&entry.name));
            if !entry.is_directory {
                let is_outdated = StoreFiles::layout_of(name).is_some_and(|it| it != layout.number);
                if is_outdated || name == PROBE_FILE {
                    disk.remove_file(&entry_path).await?;
                }
            } else if is_deleted_name(name) {
                disk.remove_directory(&entry_path).await?;
            } else if let Some((topic, _)) = parse_directory_name(name) {
                holds_logs |= topic != METADATA_TOPIC;
            }
        }
        let path = path.to_owned();
        Ok(Self(Arc::new(Inner {
            space: layout.space(&path),
            path,
            options,
            layout,
            holds_logs,
            _lock: lock,
        })))
    }

    /// Checks every batch of a directory that is not in use, and gives up what is damaged. Adds
    /// a line to `report` for each thing given up, also if it fails later.
    pub async fn repair(core: &Core, path: &Path, report: &mut Vec<String>) -> Result<()> {
        // Through the page cache, which every file system takes.
        let mut disk = Disk::new(core, path, false, Arc::default());
        if Layout::read(&disk).await?.is_none() {
            return Err(StorageError::refused(path, "it holds no data of Klamm's"));
        }
        let (_lock, layout) = claim(&disk).await?;
        let layout = layout.unwrap_or_default();
        disk.space = layout.space(path);
        for shard in 0..layout.shards {
            repair(&disk, layout.files(shard), layout.shards, report).await?;
        }
        Ok(())
    }

    pub fn path(&self) -> &Path {
        &self.0.path
    }

    /// Whether it had any partition's directory when it was opened.
    pub fn holds_logs(&self) -> bool {
        self.0.holds_logs
    }

    pub(crate) fn space(&self) -> Arc<Space> {
        Arc::clone(&self.0.space)
    }

    pub(crate) fn options(&self) -> &StoreOptions {
        &self.0.options
    }

    pub(crate) fn shards(&self) -> usize {
        self.0.layout.shards
    }

    pub(crate) fn files(&self, shard: usize) -> StoreFiles {
        assert!(shard < self.0.layout.shards);
        self.0.layout.files(shard)
    }
}

/// Makes a directory and its missing parents. Each entry is synced even if it exists, until the
/// directory is in use: a process that was killed may have made it.
async fn create_all(disk: &Disk, path: &Path) -> Result<()> {
    if disk
        .open(&path.join(LAYOUT_FILE), OpenOptions::READ)
        .await?
        .is_some()
    {
        return Ok(());
    }
    let levels: Vec<_> = path
        .ancestors()
        .filter(|level| level.file_name().is_some())
        .collect();
    for level in levels.into_iter().rev() {
        let created = disk.create_directory(level).await?;
        let parent = level
            .parent()
            .filter(|parent| !parent.as_os_str().is_empty());
        let parent = parent.unwrap_or(Path::new("."));
        if created {
            disk.sync_directory(parent).await?;
        } else {
            // A parent that was there before may well be unreadable or read-only.
            let _ = disk.core.sync_directory(parent).await;
        }
    }
    Ok(())
}

/// Locks a directory that is Klamm's or nobody's, and reads its layout.
async fn claim(disk: &Disk) -> Result<(FileLock, Option<Layout>)> {
    let entries = disk.list(&disk.root).await?;
    let foreign = entries.iter().find(|entry| match entry.is_directory {
        true => parse_directory_name(&entry.name).is_some(),
        false => entry.name == KAFKA_IDENTITY_FILE,
    });
    if let Some(entry) = foreign
        && Layout::read(disk).await?.is_none()
    {
        let reason = format!(
            "it holds {:?} but no {LAYOUT_FILE}, so Apache Kafka wrote it or that file is lost. It \
             has not been changed; give Klamm an empty directory",
            entry.name
        );
        return Err(StorageError::refused(&disk.root, reason));
    }
    let path = disk.root.join(LOCK_FILE);
    let lock = async || disk.core.lock(&path).await;
    let lock = disk.run_unless(ErrorKind::WouldBlock, &path, lock).await?;
    let lock = lock.ok_or_else(|| {
        StorageError::refused(&disk.root, "another process is using it and holds its lock")
    })?;
    // What follows relies on the names that it sees, which a killed process may have left unsynced.
    disk.sync_directory(&disk.root).await?;
    Ok((lock, Layout::read(disk).await?))
}

async fn accepts_direct(disk: &Disk, has_layout: bool) -> Result<bool> {
    // A restart must not need a new file, which a full disk would refuse. Nor can it use the lock
    // file: closing a descriptor of that would release some kinds of lock.
    let (name, options) = match has_layout {
        true => (LAYOUT_FILE, OpenOptions::READ),
        false => (PROBE_FILE, OpenOptions::CREATE),
    };
    let path = disk.root.join(name);
    let open = async || disk.core.open(&path, options.direct(true)).await;
    let accepted = disk
        .run_unless(ErrorKind::Unsupported, &path, open)
        .await?
        .is_some();
    if !accepted {
        tracing::info!(
            "{:?} refuses direct I/O: writing through the page cache",
            disk.root
        );
    }
    Ok(accepted)
}

async fn change_layout(
    disk: &Disk,
    old: Layout,
    shards: usize,
    options: &StoreOptions,
) -> Result<Layout> {
    let new = Layout {
        number: old.number + 1,
        shards,
    };
    let mut checkpoints: Vec<_> = (0..shards)
        .map(|_| Checkpoint {
            replay: None,
            logs: Vec::new(),
        })
        .collect();
    for shard in 0..old.shards {
        for mut log in recover(disk, old.files(shard), old.shards, options).await? {
            let logs = &mut checkpoints[shard_of(&log.name.topic, log.name.partition, shards)].logs;
            log.id = logs.len() as u64 + 1;
            logs.push(log);
        }
    }
    let writes = checkpoints.iter().enumerate();
    try_join_all(writes.map(|(shard, checkpoint)| checkpoint.write(disk, new.files(shard))))
        .await?;
    new.write(disk).await?;
    Ok(new)
}
