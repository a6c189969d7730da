//! The operator's last resort for a store with damage and no other replica: check every batch, and
//! give up what cannot be read.
//!
//! A segment loses what follows its first bad batch; the segments after it stay, with a gap in the
//! offsets. The file as it was is kept beside it. No known offset is given out a second time.

use std::collections::BTreeMap;
use std::path::Path;

use klamm_protocol::id;
use klamm_runtime::{Durability, OpenOptions};

use super::files::{list, tidy_listed};
use super::recover_from;
use super::scan_on::extend;
use crate::checkpoint_file::Checkpoint;
use crate::disk::Disk;
use crate::error::{Result, StorageError};
use crate::log_state::LogState;
use crate::names::{
    FileKind, LogName, StoreFiles, TOPIC_ID_FILE, TOPIC_ID_PREFIX, parse_directory_name, shard_of,
};
use crate::options::MIB;
use crate::segment::Summary;

const COPY_BYTES: usize = MIB as usize;

/// Repairs one store of `shards`, and adds a line to `report` for each thing given up.
pub(crate) async fn repair(
    disk: &Disk,
    files: StoreFiles,
    shards: usize,
    report: &mut Vec<String>,
) -> Result<()> {
    let mut give_up_journal = |error| match error {
        StorageError::Damaged { path, detail } => {
            report.push(format!(
                "{}: {detail}; records that only the journal held from there on are lost",
                path.display()
            ));
            Ok(())
        }
        error => Err(error),
    };
    let mut logs = match Checkpoint::read(disk, files).await {
        Ok(checkpoint) => recover_from(disk, files, checkpoint, give_up_journal).await?,
        Err(error) => {
            give_up_journal(error)?;
            Vec::new()
        }
    };
    if !report.is_empty() {
        adopt_directories(disk, files.shard, shards, &mut logs).await?;
    }
    for log in &mut logs {
        rebuild(disk, log, report).await?;
    }
    Checkpoint { replay: None, logs }.write(disk, files).await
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
        // A directory without an id is left as it is, to be set aside if its name is needed.
        if let Some(topic_id) = text.strip_prefix(TOPIC_ID_PREFIX).and_then(id::from_text) {
            last_id += 1;
            let name = LogName {
                topic: topic.to_owned(),
                partition,
                topic_id,
            };
            logs.push(LogState::empty(last_id, name, disk.core.wall_clock_ms()));
        }
    }
    Ok(())
}

/// Reads all of a log's segments again, and keeps what is sound.
async fn rebuild(disk: &Disk, log: &mut LogState, report: &mut Vec<String>) -> Result<()> {
    let directory = disk.root.join(log.name.directory_name());
    let listing = list(disk, &directory).await?;
    let now_ms = disk.core.wall_clock_ms();
    let mut rebuilt = LogState::empty(log.id, log.name.clone(), now_ms);
    rebuilt.segments.clear();
    // How far the log is known to have reached, and how far it is known to be whole.
    let mut known_end = log
        .active()
        .extent
        .end_offset
        .max(log.facts.promised_offset);
    let mut sound_end = None;
    let mut losses = Vec::new();
    let mut note_gap = |from: i64, to: i64| {
        let recorded = log
            .segments
            .iter()
            .map(|summary| summary.base_offset..summary.extent.end_offset);
        // A gap that an earlier repair left is in no recorded segment.
        let known_gap = recorded.clone().any(|range| range.end == from)
            && recorded
                .clone()
                .find(|range| range.start >= from)
                .is_some_and(|next| next.start == to);
        if from.max(log.facts.start_offset) < to && !known_gap {
            losses.push(format!(
                "offsets {} to {} are lost",
                from.max(log.facts.start_offset),
                to - 1
            ));
        }
    };

    for (&(base_offset, kind), &length) in listing.iter().filter(|(key, _)| key.1 == FileKind::Log)
    {
        let mut summary = Summary::empty(base_offset, now_ms);
        extend(disk, &directory, &mut summary, length, &mut rebuilt.facts).await?;
        let path = kind.path(&directory, base_offset);
        if summary.extent.size < length {
            let kept = path.with_extension(format!("log.{now_ms}.damaged"));
            copy(disk, &path, &kept).await?;
            report.push(format!(
                "{}: cut at position {}; the whole file is kept as {}",
                path.display(),
                summary.extent.size,
                kept.display()
            ));
        }
        let first_recorded = log.segments[0].base_offset;
        let first = if known_end == 0 {
            base_offset
        } else {
            first_recorded
        };
        note_gap(sound_end.unwrap_or(first), base_offset);
        sound_end = Some(summary.extent.end_offset);
        known_end = known_end.max(summary.extent.end_offset);
        rebuilt.segments.push(summary);
    }
    known_end = known_end.max(log.facts.start_offset);
    if sound_end.is_none_or(|end| end < known_end) {
        note_gap(sound_end.unwrap_or(0), known_end);
        rebuilt.segments.push(Summary::empty(known_end, now_ms));
    }
    let sound = losses.is_empty()
        && log.facts.damage.is_none()
        && log.active().extent.end_offset == known_end;
    report.extend(
        losses
            .into_iter()
            .map(|loss| format!("{}: {loss}", directory.display())),
    );
    tidy_listed(disk, &directory, &listing, &rebuilt.segments, 0).await?;
    if !sound {
        rebuilt.facts.start_offset = log.facts.start_offset.max(rebuilt.segments[0].base_offset);
        rebuilt
            .facts
            .epochs
            .advance_start(rebuilt.facts.start_offset);
        *log = rebuilt;
    }
    Ok(())
}

async fn copy(disk: &Disk, from: &Path, to: &Path) -> Result<()> {
    let Some(source) = disk.open(from, OpenOptions::READ).await? else {
        return Ok(());
    };
    let target = disk.create(to, false).await?;
    let mut position = 0;
    loop {
        let bytes = disk.read(from, &source, position, COPY_BYTES).await?;
        let length = bytes.len() as u64;
        if length == 0 {
            disk.sync(to, &target).await?;
            return disk.sync_directory(to.parent().unwrap_or(&disk.root)).await;
        }
        disk.write(to, &target, position, vec![bytes], Durability::Unsynced)
            .await?;
        position += length;
    }
}
