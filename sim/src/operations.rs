//! What a disk operation means, told from its kind and its file's name. So the product needs no
//! switch to have a sync removed, and no counter to show what a seed reached.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::rc::Rc;

use clap::ValueEnum;
use klamm_sim_machine::{Disk, Effect, Kind, Request};

use crate::node::OFFSETS_TOPIC;
use crate::verdict::Judge;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum SyncClass {
    /// Synchronous writes to a journal.
    Journal,
    /// Synchronous writes to a segment, by which large runs skip the journal.
    Bypass,
    /// Syncs of the segments that a checkpoint covers.
    CheckpointSegments,
    /// Syncs of the checkpoint file.
    CheckpointFile,
    /// Syncs of a log directory.
    LogDirectory,
    /// Syncs of a partition's directory.
    PartitionDirectory,
    /// The sync after a truncation has cut a segment.
    Truncation,
    /// Syncs of the segments that recovery has written or cut.
    Recovery,
    /// The sync of a compacted segment.
    Compaction,
    /// Appends to the metadata log.
    MetadataLog,
    /// The sync of the snapshot that starts a new metadata log.
    MetadataSnapshot,
}

fn is_named(request: &Request, part: &str) -> bool {
    let name = request.path.file_name().unwrap_or_default();
    name.to_string_lossy().contains(part)
}

impl SyncClass {
    /// `starting` says that recovery is not over.
    fn of(request: &Request, starting: bool) -> Option<Self> {
        let segment = request.has_extension("log");
        let metadata = || is_named(request, "metadata.wal");
        Some(match request.kind {
            Kind::SynchronousWrite if request.has_extension("journal") => Self::Journal,
            Kind::SynchronousWrite if segment => Self::Bypass,
            Kind::SynchronousWrite if metadata() => Self::MetadataLog,
            Kind::Sync if metadata() && request.has_extension("tmp") => Self::MetadataSnapshot,
            Kind::Sync if request.has_extension("cleaned") => Self::Compaction,
            Kind::Sync if segment && starting => Self::Recovery,
            Kind::Sync if segment && request.follows_cut => Self::Truncation,
            Kind::Sync if segment => Self::CheckpointSegments,
            Kind::Sync if is_named(request, ".checkpoint") => Self::CheckpointFile,
            Kind::SyncDirectory if is_named(request, "data") && !is_named(request, "-") => {
                Self::LogDirectory
            }
            Kind::SyncDirectory if is_named(request, "-") && !is_named(request, "metadata") => {
                Self::PartitionDirectory
            }
            _ => return None,
        })
    }

    pub(crate) fn includes(self, request: &Request, starting: bool) -> bool {
        Self::of(request, starting) == Some(self)
    }
}

/// Adds the operations that show a path of the product to the judge's tally.
pub(crate) fn count(disk: &Disk, judge: &Rc<Judge>, starting: &Rc<Cell<bool>>) {
    let (judge, starting) = (Rc::clone(judge), Rc::clone(starting));
    let (mut begun_journals, mut layouts) = (BTreeSet::new(), BTreeSet::new());
    disk.rule(Effect::None, move |request| {
        let (starting, path) = (starting.get(), || request.path.clone());
        let (segment, journal) = (
            request.has_extension("log"),
            request.has_extension("journal"),
        );
        let what = match request.kind {
            Kind::Create if journal => {
                begun_journals.remove(&request.path);
                return false;
            }
            Kind::SynchronousWrite if journal && request.range.start == 0 => {
                match begun_journals.insert(path()) {
                    true => return false,
                    false => "journal files reused",
                }
            }
            Kind::Write if journal => "unsynced journal writes",
            Kind::SynchronousWrite if segment => "bypasses",
            Kind::Write if segment && starting => "replayed runs",
            Kind::Sync if segment && starting && request.follows_cut => "torn ends cut",
            Kind::Sync if segment && request.follows_cut => "replicas truncated",
            Kind::Sync if request.has_extension("cleaned") => {
                let is_of_offsets = request.path.to_string_lossy().contains(OFFSETS_TOPIC);
                judge.add("segments of offsets compacted", is_of_offsets.into());
                "segments compacted"
            }
            Kind::RemoveFile if segment && !starting => "segments removed",
            Kind::Rename if request.has_extension("checkpoint") && !starting => "checkpoints",
            Kind::Rename if request.has_extension("wal") && !starting => "metadata snapshots",
            Kind::Rename if request.has_extension("layout") && !layouts.insert(path()) => {
                "changes of the shard count"
            }
            _ => return false,
        };
        judge.count(what);
        false
    });
}
