//! Finds what is left of a store whose checkpoint or journal is damaged.

use std::collections::BTreeMap;
use std::path::PathBuf;

use klamm_protocol::id;

use super::{recover_from, set_aside};
use crate::checkpoint_file::Checkpoint;
use crate::disk::Disk;
use crate::error::{Result, StorageError};
use crate::log_state::LogState;
use crate::names::{
    INCOMPLETE_FILE, LogName, STRAY_SUFFIX, StoreFiles, TOPIC_ID_FILE, TOPIC_ID_PREFIX,
    parse_directory_name, shard_of,
};

/// Recovers one store of `shards` as far as it goes. If it is damaged, gives the file and what is
/// wrong with it; any of its logs may then have lost records, and some may not be found at all.
pub(super) async fn salvage(
    disk: &Disk,
    files: StoreFiles,
    shards: usize,
) -> Result<(Vec<LogState>, Option<(PathBuf, String)>)> {
    let mut damage = None;
    let mut note = |error| match error {
        StorageError::Damaged { path, detail } => {
            damage = Some((path, detail));
            Ok(())
        }
        error => Err(error),
    };
    let mut logs = match Checkpoint::read(disk, files).await {
        Ok(checkpoint) => recover_from(disk, files, checkpoint, note).await?,
        Err(error) => note(error).map(|()| Vec::new())?,
    };
    if damage.is_some() {
        disk.create(&disk.root.join(INCOMPLETE_FILE), false).await?;
        disk.sync_directory(&disk.root).await?;
        adopt_directories(disk, files.shard, shards, &mut logs).await?;
        logs.iter_mut().for_each(|log| log.facts.suspect = true);
    }
    Ok((logs, damage))
}

/// Adds a log for each of the shard's partition directories that no record mentions any more.
async fn adopt_directories(
    disk: &Disk,
    shard: usize,
    shards: usize,
    logs: &mut Vec<LogState>,
) -> Result<()> {
    let known: BTreeMap<_, _> = logs
        .iter()
        .map(|log| (log.name.directory_name(), log.id))
        .collect();
    let mut last_id = known.values().copied().max().unwrap_or(0);
    for entry in disk.list(&disk.root).await? {
        let Some((topic, partition)) = parse_directory_name(&entry.name) else {
            continue;
        };
        if !entry.is_directory
            || shard_of(topic, partition, shards) != shard
            || known.contains_key(&entry.name)
        {
            continue;
        }
        let contents = disk
            .read_file(&disk.root.join(&entry.name).join(TOPIC_ID_FILE))
            .await?;
        let text = String::from_utf8_lossy(contents.as_deref().unwrap_or_default());
        let topic_id = text.strip_prefix(TOPIC_ID_PREFIX).and_then(id::from_text);
        let name = LogName {
            topic: topic.to_owned(),
            partition,
            topic_id: topic_id.unwrap_or_default(),
        };
        if topic_id.is_some() {
            last_id += 1;
            logs.push(LogState::empty(last_id, name, disk.core.wall_clock_ms()));
        } else {
            let stray = set_aside(disk, &name, STRAY_SUFFIX).await?;
            tracing::warn!(
                "{} does not say which topic it is of; it is now {stray:?}",
                entry.name
            );
        }
    }
    Ok(())
}
