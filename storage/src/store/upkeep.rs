//! The store's standing tasks besides commits and checkpoints: the logs' upkeep, the sweep of idle
//! logs, and the watch on a full or failed disk.

use std::rc::Rc;
use std::time::Duration;

use klamm_runtime::release_spare_buffers;

use super::Shared;
use crate::error::Result;
use crate::log::Log;
use crate::options::MIB;

/// Logs that write behind at once. Few, so that the journal's writes do not queue behind theirs.
const UPKEEP_TASKS: usize = 4;
/// A log is idle after one to two of these without use.
const SWEEP_INTERVAL: Duration = Duration::from_secs(5);
/// Enough for a light load to come back to blocks that have been written before.
const IDLE_SPARE_JOURNAL_BYTES: u64 = 64 * MIB;

impl Shared {
    pub fn queue_upkeep(&self, log: &Log) {
        self.enlist(&self.upkeep, &log.listed().upkeep, log);
    }

    pub fn keep_warm(&self, log: &Log) {
        self.enlist(&self.warm, &log.listed().warm, log);
    }

    /// By how much the tails hold more written bytes than the cache may.
    pub fn cache_excess_bytes(&self) -> u64 {
        let allowed = self
            .resources
            .behind_bytes
            .get()
            .saturating_add(self.options.cache_bytes);
        self.resources.held_bytes.get().saturating_sub(allowed) as u64
    }

    pub(super) fn start_upkeep(self: &Rc<Self>) {
        for _ in 0..UPKEEP_TASKS {
            self.start(Self::tend_logs);
        }
        self.start(Self::sweep_logs);
        self.start(async |store| {
            let result = store.watch_space().await;
            store.abandon_work();
            for log in store.logs() {
                store.changed.push(log);
            }
            result
        });
    }

    async fn tend_logs(self: Rc<Self>) -> Result<()> {
        loop {
            self.upkeep.wait(self.disk()).await?;
            let log = self.upkeep.pop().expect("the wait saw a log");
            // The log stays listed meanwhile, so that no second task waits on its files.
            let unfinished = log.upkeep().await;
            log.listed().upkeep.set(false);
            self.resume_commits();
            if unfinished {
                self.queue_upkeep(&log);
            }
            self.core().yield_if_needed().await;
        }
    }

    async fn sweep_logs(self: Rc<Self>) -> Result<()> {
        loop {
            self.warm.wait(self.disk()).await?;
            self.core().sleep(SWEEP_INTERVAL).await;
            for _ in 0..self.warm.len() {
                let Some(log) = self.warm.pop() else { break };
                log.listed().warm.set(false);
                if log.sweep() {
                    self.keep_warm(&log);
                }
                self.core().yield_if_needed().await;
            }
            self.peak_needed_bytes.set(0);
            self.consider_reserve();
            let is_idle = self.warm.len() == 0;
            release_spare_buffers(is_idle);
            for lane in self.lanes.iter().filter(|_| is_idle) {
                lane.journal
                    .trim(self.disk(), IDLE_SPARE_JOURNAL_BYTES)
                    .await?;
            }
        }
    }
}
