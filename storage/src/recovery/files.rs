//! Brings a partition's directory in line with its log.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use klamm_runtime::OpenOptions;
use uuid::Uuid;

use crate::disk::Disk;
use crate::error::Result;
use crate::names::{FileKind, LogName};
use crate::producers::Producers;
use crate::segment::Summary;

/// The lengths of the files in a partition's directory that are named after offsets.
pub(super) type Listing = BTreeMap<(i64, FileKind), u64>;

pub(super) async fn list(disk: &Disk, directory: &Path) -> Result<Listing> {
    let entries = disk.list(directory).await?.into_iter();
    Ok(entries
        .filter_map(|entry| Some((FileKind::parse(&entry.name)?, entry.length)))
        .collect())
}

/// Durably frees a partition's directory name, and says where the directory is now.
pub(crate) async fn set_aside(disk: &Disk, name: &LogName, suffix: &str) -> Result<PathBuf> {
    let unique = Uuid::from_u64_pair(disk.core.random(), disk.core.random());
    let retired = disk.root.join(name.retired_name(unique, suffix));
    // Gives the rename something to move, whatever a crash or an operator has left.
    let directory = disk.root.join(name.directory_name());
    disk.create_directory(&directory).await?;
    disk.rename(&directory, &retired).await?;
    disk.sync_directory(&disk.root).await?;
    Ok(retired)
}

/// Durably gives a compacted segment that the journal has committed its name, unless it has it.
pub(crate) async fn finish_swap(
    disk: &Disk,
    directory: &Path,
    serial: u64,
    base_offset: i64,
) -> Result<()> {
    let cleaned = FileKind::Cleaned.path(directory, serial as i64);
    disk.rename(&cleaned, &FileKind::Log.path(directory, base_offset))
        .await?;
    disk.sync_directory(directory).await
}

/// Durably cuts the last of `segments` to its length, and removes every file beyond it. Whatever
/// stayed there could be taken for a continuation of the log after the next crash.
pub(crate) async fn tidy(disk: &Disk, directory: &Path, segments: &[Summary]) -> Result<()> {
    let listing = list(disk, directory).await?;
    tidy_listed(disk, directory, &listing, segments, segments.len() - 1).await
}

/// Cuts segments to their lengths and removes the files of no segment. The segments from
/// `first_unsynced` on are synced even if nothing has to be done to them, and the directory with
/// them: a process that was killed may have done it without syncing.
pub(super) async fn tidy_listed(
    disk: &Disk,
    directory: &Path,
    listing: &Listing,
    segments: &[Summary],
    first_unsynced: usize,
) -> Result<()> {
    let end_offset = segments[segments.len() - 1].extent.end_offset;
    let mut removed = false;
    for (&(offset, kind), &length) in listing.iter().rev() {
        let path = kind.path(directory, offset);
        let found = segments.binary_search_by_key(&offset, |summary| summary.base_offset);
        let is_needed = found.is_ok() || offset == end_offset;
        match found {
            Ok(index) if kind == FileKind::Log => {
                let size = segments[index].extent.size;
                if length > size || index >= first_unsynced {
                    settle(disk, &path, size).await?;
                }
            }
            Ok(index) | Err(index) if kind == FileKind::Snapshot && is_needed => {
                // They are not synced, so a crash can leave a recent one torn, or any one empty.
                let is_recent = first_unsynced < segments.len() && index >= first_unsynced;
                if length == 0 || is_recent && !is_sound_snapshot(disk, &path).await? {
                    disk.remove_file(&path).await?;
                }
            }
            Ok(_) if FileKind::COMPANIONS.contains(&kind) => {}
            _ => {
                disk.remove_file(&path).await?;
                // A snapshot from the last clean stop does no harm if it comes back.
                removed |= kind != FileKind::Snapshot || offset > end_offset;
            }
        }
    }
    if removed || first_unsynced < segments.len() {
        disk.sync_directory(directory).await?;
    }
    Ok(())
}

async fn is_sound_snapshot(disk: &Disk, path: &Path) -> Result<bool> {
    let contents = disk.read_file(path).await?.unwrap_or_default();
    Ok(Producers::from_snapshot(&contents, disk.core.wall_clock_ms()).is_ok())
}

/// Cuts a segment file, syncs it, and leaves nothing of it in the page cache.
pub(super) async fn settle(disk: &Disk, path: &Path, size: u64) -> Result<()> {
    let options = OpenOptions {
        create: false,
        ..OpenOptions::CREATE
    };
    let Some(file) = disk.open(path, options).await? else {
        return Ok(());
    };
    disk.cut(path, &file, size).await?;
    disk.sync(path, &file).await?;
    if disk.direct {
        disk.drop_cache(path, &file).await?;
    }
    Ok(())
}
