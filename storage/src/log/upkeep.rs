//! The work on a log that no acknowledgement waits for: writing behind, sealing rolled segments,
//! saving indexes, and giving memory and descriptors back.

use std::rc::Rc;

use super::{Log, State};
use crate::error::Result;
use crate::segment::Segment;

impl State {
    /// Segments are sealed in order, so these are the active one and those that await it.
    fn unsealed(&self) -> impl Iterator<Item = &Rc<Segment>> {
        self.newest_while(|segment| !segment.is_sealed())
    }
}

impl Log {
    /// Runs differ in length at random, so that logs that fill in step do not write in step.
    fn run_is_due(&self, state: &State) -> bool {
        let longest = self.0.store.pace.run_bytes();
        let run = longest - longest * u64::from(state.run_jitter) / 400;
        self.0.direct_writes.get() == 0 && state.active().behind_bytes() >= run
    }

    pub(super) fn needs_upkeep(&self, state: &State) -> bool {
        state.damage.is_none()
            && (self.run_is_due(state)
                || state.active().index_needs_work()
                || state.unsealed().any(|segment| segment.awaits_sealing()))
    }

    /// Says whether more work has come up meanwhile.
    pub(crate) async fn upkeep(&self) -> bool {
        // The store or `note` reports a failure, and a removed segment needs no work.
        let worked = self
            .try_upkeep()
            .await
            .map_err(|error| self.note(error))
            .is_ok();
        self.0.store.keep_warm(self);
        let state = self.0.state.borrow();
        self.trim_tails(&state);
        worked && self.needs_upkeep(&state)
    }

    async fn try_upkeep(&self) -> Result<()> {
        let (segments, interval_bytes) = {
            let state = self.0.state.borrow();
            self.check_open(&state)?;
            (
                state.unsealed().cloned().collect::<Vec<_>>(),
                state.config.index_interval_bytes,
            )
        };
        let Some((active, rolled)) = segments.split_last() else {
            return Ok(());
        };
        for segment in rolled.iter().take_while(|segment| segment.awaits_sealing()) {
            segment.seal(interval_bytes).await?;
        }
        if self.run_is_due(&self.0.state.borrow()) {
            self.0.state.borrow_mut().run_jitter = self.0.store.core().random() as u8;
            active.write_behind().await?;
        }
        if active.has_unwritten_snapshot() {
            active.write_snapshot().await?;
        }
        if active.has_idle_allocation() {
            active.free_idle_allocation().await?;
        }
        if active.index_needs_work() {
            active.tend_index(interval_bytes).await?;
        }
        Ok(())
    }

    /// Frees the written bytes that no reader wants, or that the cache has no room for.
    pub(super) fn trim_tails(&self, state: &State) {
        let store = &self.0.store;
        let wanted = state.interest.wanted_from(store.core().now());
        for segment in state.newest_while(|segment| segment.has_tail() || !segment.is_sealed()) {
            segment.trim_tail(wanted, store.cache_excess_bytes());
        }
    }

    /// Lets go of what has not been used since the last sweep, and says whether anything is left.
    pub(crate) fn sweep(&self) -> bool {
        let state = self.0.state.borrow();
        self.trim_tails(&state);
        let busy = state
            .segments
            .iter()
            .filter(|segment| segment.sweep())
            .count()
            > 0;
        if state.active().has_idle_allocation() && self.check_open(&state).is_ok() {
            self.0.store.queue_upkeep(self);
        }
        busy
    }
}
