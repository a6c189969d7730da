//! Finds a log's true end after replay, and tells a torn end from damage.
//!
//! A run that skipped the journal was acknowledged before anything recorded it, so the scan goes on
//! from the recorded end, into newer segments too, for as long as the batches are sound.

use std::ops::{ControlFlow, Range};
use std::path::Path;

use bytes::Bytes;
use klamm_runtime::{File, OpenOptions};

use super::files::{Listing, finish_swap, list, settle, tidy_listed};
use crate::disk::Disk;
use crate::error::Result;
use crate::log_state::{Facts, LogState};
use crate::names::FileKind;
use crate::segment::{SavedIndex, Scanner, Source, Summary};

pub(super) async fn recover_log(disk: &Disk, mut log: LogState, crashed: bool) -> Result<LogState> {
    let directory = disk.root.join(log.name.directory_name());
    let mut listing = list(disk, &directory).await?;
    if listing.is_empty() {
        disk.create_directory(&directory).await?;
    }
    if let Some((serial, base_offset)) = log.facts.last_swap.take() {
        finish_swap(disk, &directory, serial, base_offset).await?;
        listing = list(disk, &directory).await?;
    }
    log.facts.suspect |= std::mem::take(&mut log.facts.relaxed) && crashed;
    if log.facts.damage.is_some() {
        return Ok(log);
    }
    // Retention may have removed these already.
    let passed =
        log.segments[1..].partition_point(|next| next.base_offset <= log.facts.start_offset);
    log.segments.drain(..passed);
    let recorded_active = log.segments.len() - 1;

    let mut found = log.clone();
    let damage = match check_lengths(&mut found, &listing) {
        None => scan_on(disk, &directory, &listing, &mut found).await?,
        damage => damage,
    };
    if let Some((base_offset, detail)) = damage {
        // Nothing is cut. The journal is about to be reused, so what it supplied is synced.
        let from = log.segments[recorded_active].base_offset;
        for &(offset, kind) in listing
            .keys()
            .filter(|key| key.0 >= from && key.1 == FileKind::Log)
        {
            settle(disk, &kind.path(&directory, offset), u64::MAX).await?;
        }
        disk.sync_directory(&directory).await?;
        let file = FileKind::Log.path(Path::new(""), base_offset);
        log.facts.damage = Some((file.display().to_string(), detail));
        log.facts.end_unknown = crashed;
        return Ok(log);
    }

    let mut log = found;
    let start_offset = log.facts.start_offset;
    if log.active().extent.end_offset < start_offset {
        // Unsynced records were lost, but that they were deleted is durable. Their producers are
        // further on than what is left says.
        log.facts.producers = Default::default();
        log.segments
            .push(Summary::empty(start_offset, disk.core.wall_clock_ms()));
    }
    log.facts.epochs.advance_start(start_offset);
    let first_unsynced = if crashed {
        recorded_active
    } else {
        log.segments.len()
    };
    tidy_listed(disk, &directory, &listing, &log.segments, first_unsynced).await?;
    Ok(log)
}

/// The base offset of a damaged segment, and what is wrong with it.
type Damage = Option<(i64, String)>;

/// Holds the files' lengths against the recorded ones. An index that does not fit is made again.
fn check_lengths(log: &mut LogState, listing: &Listing) -> Damage {
    for summary in &mut log.segments {
        let length = |kind| listing.get(&(summary.base_offset, kind)).copied();
        let size = summary.extent.size;
        match length(FileKind::Log) {
            None if size > 0 => return Some((summary.base_offset, "it is missing".to_owned())),
            Some(length) if length < size => {
                let detail = format!("it has {length} of the {size} bytes that were synced");
                return Some((summary.base_offset, detail));
            }
            _ => {}
        }
        let lengths = [FileKind::OffsetIndex, FileKind::TimeIndex].map(length);
        let saved = summary.index.prefixes.map(|prefix| u64::from(prefix.bytes));
        if (0..2).any(|file| lengths[file].unwrap_or(0) < saved[file]) {
            summary.index = SavedIndex::empty(summary.base_offset);
        }
        summary.index.complete &= lengths == saved.map(Some);
    }
    None
}

async fn scan_on(
    disk: &Disk,
    directory: &Path,
    listing: &Listing,
    log: &mut LogState,
) -> Result<Damage> {
    let gaps = std::mem::take(&mut log.facts.gaps);
    let may_skip = |offsets: Range<i64>| gaps.get(&offsets.start) == Some(&offsets.end);
    let mut has_skipped = false;
    loop {
        let summary = log.segments.last_mut().expect("a log has a segment");
        let length = listing
            .get(&(summary.base_offset, FileKind::Log))
            .copied()
            .unwrap_or(0);
        extend(disk, directory, summary, length, &mut log.facts, may_skip).await?;
        // A log must not end in a gap, which no reader could get past.
        let is_torn_off = has_skipped && summary.extent.size == 0;
        if is_torn_off {
            log.segments.pop();
        }
        let Summary {
            base_offset,
            extent,
            ..
        } = *log.active();
        let bases = [Some(&extent.end_offset), gaps.get(&extent.end_offset)];
        let has_file =
            |&base: &i64| base > base_offset && listing.contains_key(&(base, FileKind::Log));
        if let Some(next) = bases.into_iter().flatten().copied().find(has_file)
            && !is_torn_off
        {
            has_skipped = next > extent.end_offset;
            log.segments
                .push(Summary::empty(next, disk.core.wall_clock_ms()));
            continue;
        }
        let promised = log.facts.promised_offset;
        return Ok((extent.end_offset < promised).then(|| {
            let detail = format!(
                "the batches end at position {} and offset {}, but offsets below {promised} were \
                 acknowledged",
                extent.size, extent.end_offset
            );
            (base_offset, detail)
        }));
    }
}

struct SegmentFile<'a, F> {
    disk: &'a Disk,
    path: &'a Path,
    file: File,
    may_skip: F,
}

impl<F: Fn(Range<i64>) -> bool> Source for SegmentFile<'_, F> {
    async fn read(&self, position: u64, length: usize) -> Result<Bytes> {
        (self.disk.read(self.path, &self.file, position, length)).await
    }

    fn may_skip(&self, offsets: Range<i64>) -> bool {
        (self.may_skip)(offsets)
    }
}

/// Adds the sound batches that follow `summary` in its file, which has `length` bytes.
pub(super) async fn extend(
    disk: &Disk,
    directory: &Path,
    summary: &mut Summary,
    length: u64,
    facts: &mut Facts,
    may_skip: impl Fn(Range<i64>) -> bool,
) -> Result<()> {
    if length <= summary.extent.size {
        return Ok(());
    }
    let path = FileKind::Log.path(directory, summary.base_offset);
    let Some(file) = disk.open(&path, OpenOptions::READ).await? else {
        return Ok(());
    };
    disk.drop_cache(&path, &file).await?;
    let source = SegmentFile {
        disk,
        path: &path,
        file,
        may_skip,
    };
    let now_ms = disk.core.wall_clock_ms();
    Scanner::new(source, summary.extent.end(), length)
        .visit(&disk.core, |header, _| {
            summary.add(header, now_ms);
            facts.record(header, now_ms);
            ControlFlow::Continue(())
        })
        .await
        .map(drop)
}
