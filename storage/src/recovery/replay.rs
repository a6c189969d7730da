//! Replays the journals: first what happened to the logs, then their bytes.
//!
//! It takes two passes because a later truncation or deletion voids earlier bytes, whose place in
//! the file may since have been taken by a write that skipped the journal.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use bytes::Buf;
use futures_util::{StreamExt, TryStreamExt, stream};
use klamm_runtime::Durability;

use super::CONCURRENT_LOGS;
use crate::codec::Decoded;
use crate::compaction::Step;
use crate::disk::Disk;
use crate::error::{Result, StorageError};
use crate::journal::{Entry, JournalKind, LogGeneration, Reader, ReplayStart};
use crate::log_state::LogState;
use crate::names::{FileKind, StoreFiles};
use crate::options::MIB;

/// Replayed bytes are gathered up to this, so that segments are written in runs.
const GATHERED_BYTES: usize = 64 * MIB as usize;

type Logs = BTreeMap<u64, LogState>;

/// Leaves the replayed bytes unsynced in the segments, beyond what the states describe.
pub(super) async fn replay(
    disk: &Disk,
    files: StoreFiles,
    start: ReplayStart,
    logs: Vec<LogState>,
    mut on_damage: impl FnMut(StorageError) -> Result<()>,
) -> Result<Vec<LogState>> {
    let mut logs: Logs = logs.into_iter().map(|log| (log.id, log)).collect();
    let mut synced = Reader::open(disk, files, JournalKind::Synced, start).await?;
    while synced
        .next(|log, entry, payload| apply(&mut logs, log, entry, payload))
        .await?
    {}
    match synced.check_end().await {
        Err(damage @ StorageError::Damaged { .. }) => on_damage(damage)?,
        result => result?,
    }
    synced.rewind();

    let unsynced = Reader::open(disk, files, JournalKind::Unsynced, start).await?;
    let mut runs = Runs::default();
    for mut reader in [synced, unsynced] {
        let mut more = true;
        while more {
            more = reader
                .next(|log, entry, payload| {
                    runs.gather(&logs, log, entry, payload);
                    Ok(())
                })
                .await?;
            if runs.bytes >= GATHERED_BYTES || !more {
                runs.write(disk, &logs).await?;
            }
        }
    }
    Ok(logs.into_values().collect())
}

fn apply(logs: &mut Logs, log: LogGeneration, entry: Entry, mut payload: &[u8]) -> Decoded<()> {
    let facts = logs.get_mut(&log.id).map(|state| &mut state.facts);
    match (entry, facts) {
        (Entry::State, Some(facts)) if facts.generation >= log.generation => {}
        (Entry::State, _) => drop(logs.insert(log.id, LogState::decode(&mut payload)?)),
        (_, Some(facts)) if facts.generation != log.generation => {}
        (Entry::Start(offset), Some(facts)) => facts.start_offset = facts.start_offset.max(offset),
        (Entry::Promise(offset), Some(facts)) => {
            facts.promised_offset = facts.promised_offset.max(offset);
        }
        (Entry::Relaxed, Some(facts)) => facts.relaxed = true,
        (Entry::Gaps, Some(facts)) => {
            while !payload.is_empty() {
                let (from, to) = (payload.try_get_i64()?, payload.try_get_i64()?);
                facts.gaps.insert(from, to);
            }
        }
        (Entry::Compaction, Some(_)) => {
            let step = Step::decode(&mut payload)?;
            logs.entry(log.id).and_modify(|state| step.replay(state));
        }
        (Entry::Data { .. }, _) | (_, None) => {}
    }
    Ok(())
}

/// A position, and the bytes from there.
type Run = (u64, Vec<u8>);

/// Bytes on their way to the segments.
#[derive(Default)]
struct Runs {
    /// By log and base offset.
    segments: BTreeMap<(u64, i64), Vec<Run>>,
    bytes: usize,
    /// Logs whose directories are known to exist.
    prepared: BTreeSet<u64>,
}

impl Runs {
    fn gather(&mut self, logs: &Logs, log: LogGeneration, entry: Entry, payload: &[u8]) {
        let state = logs
            .get(&log.id)
            .filter(|state| state.facts.generation == log.generation);
        let recorded = state.and_then(|state| state.segments.last());
        let (
            Entry::Data {
                base_offset,
                position,
            },
            Some(recorded),
        ) = (entry, recorded)
        else {
            return;
        };
        let position = u64::from(position);
        // A state is taken between commits, so it holds an entry wholly or not at all.
        if (base_offset, position) < (recorded.base_offset, recorded.extent.size) {
            return;
        }
        self.bytes += payload.len();
        let runs = self.segments.entry((log.id, base_offset)).or_default();
        match runs.last_mut() {
            Some((start, bytes)) if *start + bytes.len() as u64 == position => {
                bytes.extend_from_slice(payload);
            }
            _ => runs.push((position, payload.to_vec())),
        }
    }

    async fn write(&mut self, disk: &Disk, logs: &Logs) -> Result<()> {
        let directory = |id: u64| -> PathBuf { disk.root.join(logs[&id].name.directory_name()) };
        for &(id, _) in self.segments.keys() {
            if self.prepared.insert(id) {
                disk.create_directory(&directory(id)).await?;
            }
        }
        self.bytes = 0;
        stream::iter(std::mem::take(&mut self.segments))
            .map(async |((id, base_offset), runs)| {
                let path = FileKind::Log.path(&directory(id), base_offset);
                let file = disk.create(&path, false).await?;
                for (position, bytes) in runs {
                    let parts = vec![bytes.into()];
                    disk.write(&path, &file, position, parts, Durability::Unsynced)
                        .await?;
                }
                Ok(())
            })
            .buffer_unordered(CONCURRENT_LOGS)
            .try_collect()
            .await
    }
}
