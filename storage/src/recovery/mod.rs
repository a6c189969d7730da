//! Brings a store's logs back from its checkpoint, its journals and its segments.
//!
//! Every step can be repeated, and none changes the checkpoint or the journals, so a crash during
//! recovery only means another recovery. `docs/storage.md` has the table of cases.

mod files;
mod repair;
mod replay;
mod salvage;
mod scan_on;

use std::collections::BTreeSet;
use std::path::Path;

use futures_util::{StreamExt, TryStreamExt, stream};

pub(crate) use self::files::{finish_swap, set_aside, tidy};
pub(crate) use self::repair::repair;

use crate::checkpoint_file::Checkpoint;
use crate::disk::Disk;
use crate::error::{Result, StorageError};
use crate::log_state::LogState;
use crate::names::{DELETED_SUFFIX, StoreFiles};
use crate::options::StoreOptions;

/// How many logs are opened or closed at once.
pub(crate) const CONCURRENT_LOGS: usize = 32;

/// The store's logs, with all that their states describe synced in their segments.
pub(crate) async fn recover(
    disk: &Disk,
    files: StoreFiles,
    shards: usize,
    options: &StoreOptions,
) -> Result<Vec<LogState>> {
    if !options.outlives_damage {
        return recover_from(disk, files, Checkpoint::read(disk, files).await?, Err).await;
    }
    let (mut logs, damage) = salvage::salvage(disk, files, shards).await?;
    if let Some((path, detail)) = damage {
        tracing::error!("{path:?} is damaged, and with it every log of its shard: {detail}");
        let file = Path::new("..").join(path.file_name().unwrap_or_default());
        for log in &mut logs {
            log.facts.damage = Some((file.display().to_string(), detail.clone()));
            log.facts.end_unknown = true;
        }
    }
    Ok(logs)
}

/// `on_damage` decides whether to go on with the part of a journal before its damage.
async fn recover_from(
    disk: &Disk,
    files: StoreFiles,
    checkpoint: Checkpoint,
    on_damage: impl FnMut(StorageError) -> Result<()>,
) -> Result<Vec<LogState>> {
    let crashed = checkpoint.replay.is_some();
    let mut logs = checkpoint.logs;
    if let Some(start) = checkpoint.replay {
        logs = replay::replay(disk, files, start, logs, on_damage).await?;
    }

    let (deleted, logs): (Vec<_>, Vec<_>) = logs.into_iter().partition(|log| log.facts.deleted);
    let in_use: BTreeSet<_> = logs.iter().map(|log| log.name.directory_name()).collect();
    // A partition is created again only after its old directory has durably gone.
    for log in deleted
        .iter()
        .filter(|log| !in_use.contains(&log.name.directory_name()))
    {
        if !disk
            .list(&disk.root.join(log.name.directory_name()))
            .await?
            .is_empty()
        {
            disk.remove_directory(&set_aside(disk, &log.name, DELETED_SUFFIX).await?)
                .await?;
        }
    }

    let logs = stream::iter(logs)
        .map(|log| scan_on::recover_log(disk, log, crashed))
        .buffered(CONCURRENT_LOGS)
        .try_collect()
        .await?;
    disk.sync_directory(&disk.root).await?;
    Ok(logs)
}
