//! The operator's last resort for a store with damage and no other replica: check every batch, and
//! give up what cannot be read.
//!
//! A segment loses what follows its first bad batch; the segments after it stay, with a gap in the
//! offsets. The file as it was is kept beside it. No known offset is given out a second time.

use std::ops::Range;
use std::path::Path;

use klamm_runtime::OpenOptions;

use super::files::{list, tidy_listed};
use super::salvage::salvage;
use super::scan_on::extend;
use crate::checkpoint_file::Checkpoint;
use crate::disk::{COPY_BYTES, Disk};
use crate::error::Result;
use crate::log_state::LogState;
use crate::names::{FileKind, StoreFiles};
use crate::segment::Summary;

/// Repairs one store of `shards`, and adds a line to `report` for each thing given up.
pub(crate) async fn repair(
    disk: &Disk,
    files: StoreFiles,
    shards: usize,
    report: &mut Vec<String>,
) -> Result<()> {
    let (mut logs, damage) = salvage(disk, files, shards).await?;
    let has_lost_states = damage.is_some();
    if let Some((path, detail)) = damage {
        report.push(format!(
            "{}: {detail}; records that only the journal held from there on are lost",
            path.display()
        ));
    }
    for log in &mut logs {
        rebuild(disk, log, has_lost_states, report).await?;
    }
    Checkpoint { replay: None, logs }.write(disk, files).await
}

/// Reads all of a log's segments again, and keeps what is sound.
async fn rebuild(
    disk: &Disk,
    log: &mut LogState,
    has_lost_states: bool,
    report: &mut Vec<String>,
) -> Result<()> {
    let directory = disk.root.join(log.name.directory_name());
    let listing = list(disk, &directory).await?;
    let now_ms = disk.core.wall_clock_ms();
    let mut rebuilt = LogState::empty(log.id, log.name.clone(), now_ms);
    rebuilt.segments.clear();
    let files = listing.iter().filter(|(key, _)| key.1 == FileKind::Log);
    for (&(base_offset, kind), &length) in files {
        // A source that compaction had not removed yet.
        if (rebuilt.segments.last()).is_some_and(|last| base_offset < last.extent.end_offset) {
            continue;
        }
        let recorded = (log.segments).binary_search_by_key(&base_offset, |it| it.base_offset);
        let last_gap_end = match recorded {
            _ if has_lost_states => base_offset.saturating_add(i32::MAX.into()),
            Ok(index) => log.segments[index].extent.last_gap_end,
            Err(_) => base_offset,
        };
        let may_skip = |offsets: Range<i64>| offsets.end <= last_gap_end;
        let mut summary = Summary::empty(base_offset, now_ms);
        extend(
            disk,
            &directory,
            &mut summary,
            length,
            &mut rebuilt.facts,
            may_skip,
        )
        .await?;
        let (path, size) = (kind.path(&directory, base_offset), summary.extent.size);
        if size < length {
            let kept = path.with_extension(format!("log.{now_ms}.damaged"));
            if keep_copy(disk, &path, size, &kept).await? {
                report.push(format!(
                    "{}: cut at position {size}; the whole file is kept as {}",
                    path.display(),
                    kept.display()
                ));
            }
        }
        rebuilt.segments.push(summary);
    }

    let recorded_end = log.active().extent.end_offset;
    let known_end = recorded_end
        .max(log.facts.promised_offset)
        .max(log.facts.start_offset);
    let found_end = rebuilt.segments.last().map(|last| last.extent.end_offset);
    if found_end.is_none_or(|end| end < known_end) {
        rebuilt.segments.push(Summary::empty(known_end, now_ms));
        if let Some(epoch) = log.facts.epochs.at(known_end - 1) {
            rebuilt.facts.epochs.begin(epoch, known_end - 1);
        }
    }
    // Where a log starts that no record mentions, only its first file says.
    let start_offset = match known_end {
        0 => rebuilt.segments[0].base_offset,
        _ => log.facts.start_offset,
    };
    let earlier = gaps(&log.segments, start_offset);
    for gap in gaps(&rebuilt.segments, start_offset) {
        if !earlier.contains(&gap) {
            let (first, last) = (gap.start, gap.end - 1);
            let directory = directory.display();
            report.push(format!("{directory}: offsets {first} to {last} are lost"));
        }
    }
    if log.facts.end_unknown {
        let (directory, end) = (directory.display(), rebuilt.active().extent.end_offset);
        report.push(format!(
            "{directory}: any records from offset {end} on are lost, and their offsets are used again"
        ));
    }

    tidy_listed(disk, &directory, &listing, &rebuilt.segments, 0).await?;
    let extents = |log: &LogState| Vec::from_iter(log.segments.iter().map(|each| each.extent));
    if log.facts.damage.is_some() || extents(log) != extents(&rebuilt) {
        let facts = &mut rebuilt.facts;
        (facts.suspect, facts.repaired) = (true, true);
        facts.cleaning.purged_offset = log.facts.cleaning.purged_offset;
        facts.start_offset = start_offset.max(rebuilt.segments[0].base_offset);
        facts.epochs.advance_start(facts.start_offset);
        *log = rebuilt;
    }
    Ok(())
}

/// The offsets from `start_offset` on that lie before or between `segments`.
fn gaps(segments: &[Summary], start_offset: i64) -> Vec<Range<i64>> {
    let mut end = start_offset;
    let mut gaps: Vec<Range<i64>> = Vec::new();
    for summary in segments {
        match gaps.last_mut() {
            Some(gap) if gap.end == end => gap.end = summary.base_offset,
            _ if end < summary.base_offset => gaps.push(end..summary.base_offset),
            _ => {}
        }
        end = end.max(summary.extent.end_offset);
    }
    gaps
}

/// Copies a file, unless it has only preallocated zeros from `size` on. Says whether it did.
async fn keep_copy(disk: &Disk, from: &Path, size: u64, to: &Path) -> Result<bool> {
    let Some(source) = disk.open(from, OpenOptions::READ).await? else {
        return Ok(false);
    };
    let mut position = size;
    loop {
        let bytes = disk.read(from, &source, position, COPY_BYTES).await?;
        if bytes.is_empty() {
            return Ok(false);
        } else if bytes.iter().any(|&byte| byte != 0) {
            break;
        }
        position += bytes.len() as u64;
    }
    disk.copy(from, u64::MAX, to).await?;
    disk.sync_directory(to.parent().unwrap_or(&disk.root))
        .await?;
    Ok(true)
}
