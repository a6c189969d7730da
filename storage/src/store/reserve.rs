//! Keeps a store's reserve ahead of the records that it has taken, and says when it takes none.

use std::time::Duration;

use super::Shared;
use crate::error::{Result, StorageError};

const SPACE_CHECK_INTERVAL: Duration = Duration::from_secs(1);

impl Shared {
    /// The space that would see all records that have been taken into their segments, by way of a
    /// journal for those that are not there yet.
    fn needed_bytes(&self) -> u64 {
        let journals = self.lanes.iter().map(|lane| lane.journal.unwritten_bytes());
        let records = self.resources.behind_bytes.get()
            + 2 * self.resources.uncommitted_bytes.get()
            + journals.sum::<usize>();
        records as u64 + self.pace.checkpoint_overhead_bytes()
    }

    /// The reserve's new size, if it no longer suits.
    fn reserve_change(&self) -> Option<u64> {
        let (base, needed) = (self.options.reserve_bytes, self.needed_bytes());
        let wanted = |needed| base + needed + needed / 4;
        self.peak_needed_bytes.update(|peak| peak.max(needed));
        let suitable = base / 2 + needed..=4 * wanted(self.peak_needed_bytes.get());
        let suits = suitable.contains(&self.reserve.bytes(self.disk())) && !self.disk().is_full();
        (!suits && !self.closing.get()).then(|| wanted(needed))
    }

    /// Also how a store finds out that another has met a full disk.
    pub fn consider_reserve(&self) {
        let is_laden = self.resources.behind_bytes.get() as u64 > self.options.reserve_bytes / 4
            && self.disk().check().is_ok();
        self.reserve.set_laden(self.disk(), is_laden);
        if self.reserve_change().is_some() {
            self.disk().trouble.notify();
        }
    }

    /// Whether commits have to wait for the reserve to grow. On a full disk it cannot, and what has
    /// been taken is finished.
    pub(super) fn outruns_reserve(&self) -> bool {
        let least = self.needed_bytes() + self.options.reserve_bytes / 4;
        let outruns = self.reserve.bytes(self.disk()) < least && !self.disk().is_full();
        if outruns {
            self.consider_reserve();
        }
        outruns
    }

    /// Whether it takes records.
    pub fn check_room(&self) -> Result<()> {
        if self.disk().is_full() || self.awaits_space.get() {
            self.consider_reserve();
            return Err(StorageError::Full);
        }
        Ok(())
    }

    pub(super) async fn suit_reserve(&self) -> Result<()> {
        let (Some(bytes), disk) = (self.reserve_change(), self.disk()) else {
            return Ok(());
        };
        disk.time(self.reserve.resize(disk, bytes)).await.0
    }

    /// Holds the reserve whenever there is room for it. Ends when the disk fails.
    pub(super) async fn watch_space(&self) -> Result<()> {
        let disk = self.disk();
        loop {
            disk.wait_until(&disk.trouble, || self.reserve_change().is_some())
                .await?;
            if disk.is_full() {
                self.awaits_space.set(true);
                self.resume_commits();
                // The space that has just been given up is for this.
                self.pace
                    .demand_checkpoint(self.resources.behind_bytes.get());
                self.consider_checkpoint();
                self.core().sleep(SPACE_CHECK_INTERVAL).await;
            }
            self.suit_reserve().await?;
            self.awaits_space.set(false);
            self.resume_commits();
        }
    }
}
