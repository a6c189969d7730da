//! Checkpoints: put what the journals hold in the segments, record that, and free the journals.
//!
//! The journals' cursors are taken first and each log's state later, at a moment of its own. So
//! replay may meet entries that a state already includes, and passes over them.

use std::rc::Rc;

use futures_util::lock::Mutex;
use futures_util::{StreamExt, TryStreamExt, stream};
use klamm_runtime::Instant;

use super::Shared;
use crate::checkpoint_file::Checkpoint;
use crate::error::Result;
use crate::journal::ReplayStart;
use crate::log::{Log, Recorded};

/// More syncs in flight finish little sooner, and hold up the journal's writes.
const CONCURRENT_SYNCS: usize = 2;

impl Shared {
    pub fn note_activity(&self, log: &Log) {
        self.pace.note_active_log(&log.listed().active_round);
        self.keep_warm(log);
    }

    pub fn hasten_checkpoint(&self) {
        self.pace.hasten();
        self.consider_checkpoint();
    }

    fn checkpoint_due(&self) -> Option<Instant> {
        self.pace
            .checkpoint_due(self.resources.behind_bytes.get(), self.core().now())
    }

    /// Wakes the checkpoint task if the next checkpoint is due before it would look again.
    pub fn consider_checkpoint(&self) {
        let planned = self.checkpoint_planned.get();
        if self
            .checkpoint_due()
            .is_some_and(|due| planned.is_none_or(|planned| due < planned))
        {
            self.checkpoint_wanted.notify();
        }
    }

    async fn wait_for_checkpoint(&self) -> Result<()> {
        loop {
            let (due, now) = (self.checkpoint_due(), self.core().now());
            self.checkpoint_planned.set(due);
            let changed = || self.checkpoint_due() != due;
            let change = self.disk().wait_until(&self.checkpoint_wanted, changed);
            match due {
                Some(due) if due <= now => return Ok(()),
                Some(due) => self
                    .core()
                    .timeout(due - now, change)
                    .await
                    .unwrap_or(Ok(()))?,
                None => change.await?,
            }
        }
    }

    pub(super) async fn make_checkpoints(self: Rc<Self>) -> Result<()> {
        loop {
            self.wait_for_checkpoint().await?;
            let _turn = self.checkpoint_turn.take().await;
            self.check_open()?;
            let cursors = self.lanes.each_ref().map(|lane| lane.journal.cursor());
            let replay = ReplayStart {
                nonce: self.nonce,
                cursors,
            };
            self.checkpoint(Some(replay), CONCURRENT_SYNCS).await?;
        }
    }

    /// The caller has the checkpoint turn, and has taken the cursors without waiting since.
    pub(super) async fn checkpoint(
        &self,
        replay: Option<ReplayStart>,
        concurrency: usize,
    ) -> Result<()> {
        self.pace.begin_checkpoint();
        let draft = Mutex::new(Checkpoint::begin(self.disk(), self.files, replay));
        let record = async |log: Log| {
            self.core().yield_if_needed().await;
            let Some(mut state) = log.checkpoint().await? else {
                return Ok(None);
            };
            self.resume_commits();
            let mut draft = draft.lock().await;
            draft.body.extend(std::mem::take(&mut state.encoded));
            draft.spill().await?;
            Ok(Some((log, state)))
        };
        let states = stream::iter(self.logs())
            .map(record)
            .buffer_unordered(concurrency);
        let recorded: Result<Vec<Option<(Log, Recorded)>>> = states.try_collect().await;
        let recorded = recorded?;
        let file_bytes = draft.into_inner().finish().await?;

        self.pace.finish_checkpoint(file_bytes);
        self.resume_commits();
        self.consider_reserve();
        let spare_bytes = match self.disk().is_full() {
            true => 0,
            false => self.pace.checkpoint_bytes().saturating_mul(2),
        };
        let cursors = replay.into_iter().flat_map(|replay| replay.cursors);
        for (lane, cursor) in self.lanes.iter().zip(cursors) {
            lane.journal.release(cursor);
            lane.journal.trim(self.disk(), spare_bytes).await?;
        }
        for (log, state) in recorded.into_iter().flatten() {
            log.checkpoint_finished(&state).await?;
        }
        self.disk().progress.notify();
        Ok(())
    }
}
