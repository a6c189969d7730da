//! How a log is created, checkpointed, closed and deleted.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use bytes::Bytes;
use klamm_protocol::id;
use klamm_runtime::{Durability, OpenOptions};
use uuid::Uuid;

use super::{Log, State};
use crate::error::{Result, StorageError};
use crate::journal::{Entry, JournalKind};
use crate::log_state::LogState;
use crate::names::{
    DELETED_SUFFIX, EPOCHS_FILE, FileKind, LogName, STRAY_SUFFIX, TOPIC_ID_FILE, TOPIC_ID_PREFIX,
};
use crate::options::LogConfig;
use crate::recovery::set_aside;
use crate::store::Shared;

/// A log as a checkpoint holds it.
pub(crate) struct Recorded {
    pub encoded: Vec<u8>,
    generation: u32,
    base_offset: i64,
}

impl Log {
    pub(crate) async fn create(
        store: &Rc<Shared>,
        name: LogName,
        config: LogConfig,
    ) -> Result<Self> {
        let disk = store.disk();
        let directory = disk.root.join(name.directory_name());
        if !name.fits_file_system() {
            return Err(StorageError::refused(&directory, "its name is too long"));
        }
        // Waiting for space here would hold up later metadata, such as the deletion that frees some.
        let make = async || match disk.core.create_directory(&directory).await {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
            made => made.map(|()| true),
        };
        if !disk.run_if_room(&directory, make).await? {
            // Recovery would take whatever segments are there for this log's.
            let entries = disk.list(&directory).await?;
            if entries
                .iter()
                .any(|entry| FileKind::parse(&entry.name).is_some() && entry.length > 0)
            {
                let stray = set_aside(disk, &name, STRAY_SUFFIX).await?;
                tracing::warn!(
                    "{directory:?} held segments of no known log; they are in {stray:?}"
                );
                disk.create_directory(&directory).await?;
            }
        }
        let serial = store.note_new_directory();
        let (path, contents) = topic_id_file(&directory, name.topic_id);
        let write = async || {
            let file = disk.core.open(&path, OpenOptions::CREATE).await?;
            (file.write_at(0, vec![contents.clone()], Durability::Unsynced)).await
        };
        disk.run_if_room(&path, write).await?;

        store.check_open()?;
        let state = LogState::empty(store.next_log_id(), name, store.core().wall_clock_ms());
        let log = Self::new(store, state, serial);
        log.configure(config);
        store.insert(&log);
        log.record_state().await?;
        Ok(log)
    }

    pub(super) fn encode(&self, state: &State) -> Vec<u8> {
        let mut out = Vec::new();
        let segments = state.segments.iter().map(|segment| segment.summary());
        LogState::encode_parts(&mut out, self.0.id, &self.0.name, &state.facts, segments);
        out
    }

    fn record_state(&self) -> impl Future<Output = Result<()>> {
        let state = self.0.state.borrow();
        self.0
            .store
            .record(self.generation(&state), Entry::State, &self.encode(&state))
    }

    /// Makes everything appended before the first poll durable in its segments.
    pub(super) async fn make_all_durable(&self) -> Result<()> {
        self.commit(false);
        let targets: Vec<_> = {
            let state = self.0.state.borrow();
            let unsettled = state
                .segments
                .iter()
                .filter(|segment| !segment.is_durable());
            unsettled
                .map(|segment| (segment.size(), Rc::clone(segment)))
                .collect()
        };
        for (end, segment) in targets {
            self.make_durable(&segment, end).await?;
        }
        Ok(())
    }

    /// The log's state, once its segments hold all of it durably. `None` for a deleted log.
    pub(crate) async fn checkpoint(&self) -> Result<Option<Recorded>> {
        let _turn = self.0.maintenance.take().await;
        self.0.store.disk().check()?;
        let recorded = {
            let state = &mut *self.0.state.borrow_mut();
            if state.facts.deleted {
                return Ok(None);
            }
            state.facts.relaxed &= state.journal_kind() == JournalKind::Unsynced;
            Recorded {
                encoded: self.encode(state),
                generation: state.facts.generation,
                base_offset: state.active().base_offset,
            }
        };
        self.make_all_durable().await?;
        self.trim_tails(&self.0.state.borrow());
        Ok(Some(recorded))
    }

    /// Called once the checkpoint that holds `recorded` is durable.
    pub(crate) async fn checkpoint_finished(&self, recorded: &Recorded) -> Result<()> {
        {
            let mut state = self.0.state.borrow_mut();
            if state.facts.generation == recorded.generation {
                state.recorded_base_offset = recorded.base_offset;
            }
        }
        if self.0.store.check_open().is_err() {
            return self.remove_passed_segments().await;
        }
        self.start_removals();
        Ok(())
    }

    /// Leaves the directory as Kafka leaves one at a clean stop.
    pub(crate) async fn close(&self) -> Result<()> {
        let _turn = self.0.maintenance.take().await;
        if self.failure().is_some() {
            return self.0.store.disk().check();
        }
        self.commit(false);
        let (segments, interval_bytes) = {
            let state = self.0.state.borrow();
            (state.segments.clone(), state.config.index_interval_bytes)
        };
        let changed = self.0.changed_since_open.get()
            || segments
                .iter()
                .any(|segment| !segment.summary().is_indexed());
        if !changed {
            return Ok(());
        }
        for segment in &segments {
            if let Err(error) = segment.seal(interval_bytes).await {
                self.note(error);
                return self.0.store.disk().check();
            }
        }
        let (disk, directory) = (self.0.store.disk(), &self.0.directory);
        let (epochs, snapshot, end_offset) = {
            let State {
                facts, appended, ..
            } = &*self.0.state.borrow();
            (
                facts.epochs.to_kafka_file(),
                facts.producers.to_snapshot(),
                appended.offset,
            )
        };
        disk.write_file(&directory.join(EPOCHS_FILE), epochs.into())
            .await?;
        let (path, contents) = topic_id_file(directory, self.0.name.topic_id);
        disk.write_file(&path, contents).await?;
        if end_offset > 0 {
            disk.write_file(&FileKind::Snapshot.path(directory, end_offset), snapshot)
                .await?;
        }
        Ok(())
    }

    /// Once this returns the deletion is durable, and the partition can be created again.
    pub async fn delete(&self) -> Result<()> {
        let store = &self.0.store;
        let _turn = self.0.maintenance.take().await;
        store.check_open()?;
        let segments = {
            let state = &mut *self.0.state.borrow_mut();
            if state.facts.deleted {
                return Ok(());
            }
            state.facts.deleted = true;
            state.facts.generation += 1;
            state.pending.clear();
            state.segments.clone()
        };
        let recorded = self.record_state();
        for segment in segments {
            segment.retire().await;
        }
        recorded.await?;
        let retired = set_aside(store.disk(), &self.0.name, DELETED_SUFFIX).await?;
        store.remove(self, retired);
        Ok(())
    }
}

/// The file's path, and its contents, which always have one length.
fn topic_id_file(directory: &Path, topic_id: Uuid) -> (PathBuf, Bytes) {
    let contents = format!("{TOPIC_ID_PREFIX}{}", id::to_text(topic_id));
    (directory.join(TOPIC_ID_FILE), contents.into())
}
