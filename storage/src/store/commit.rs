//! Group commit: all that the shard took in during one journal write goes out in the next. There
//! is no timer; the write in flight is the batching.

use std::rc::Rc;
use std::time::Duration;

use super::pace::Admission;
use super::{Shared, Worklist};
use crate::error::Result;
use crate::journal::{Entry, Journal, JournalKind, LogGeneration};
use crate::log::Log;

/// How long a promise waits for a journal write to ride with.
const PROMISE_DELAY: Duration = Duration::from_millis(100);

/// A journal, and the logs whose new bytes wait to enter it.
pub(crate) struct Lane {
    pub journal: Journal<Log>,
    queued: Worklist<Log>,
}

impl Lane {
    pub(super) fn new(journal: Journal<Log>) -> Self {
        Self {
            journal,
            queued: Worklist::default(),
        }
    }

    /// As [`Journal::append`], and has the write made.
    pub fn append<'a>(
        &self,
        log: LogGeneration,
        entry: Entry,
        payload_bytes: usize,
        payload: impl IntoIterator<Item = &'a [u8]>,
        waiter: Option<Log>,
    ) -> u64 {
        self.queued.signal.notify();
        self.journal
            .append(log, entry, payload_bytes, payload, waiter)
    }

    pub(super) fn abandon(&self) {
        self.queued.abandon();
        self.journal.abandon();
    }
}

impl Shared {
    pub fn lane(&self, kind: JournalKind) -> &Lane {
        &self.lanes[kind as usize]
    }

    pub fn queue_commit(&self, log: &Log, kind: JournalKind) {
        self.enlist(&self.lane(kind).queued, &log.listed().queued, log);
    }

    pub fn queue_promise(&self, log: &Log) {
        self.enlist(&self.promises, &log.listed().promising, log);
    }

    /// Puts an entry in the journal at once, and gives the wait for it to be durable.
    pub fn record<'a>(
        &'a self,
        log: LogGeneration,
        entry: Entry,
        payload: &[u8],
    ) -> impl Future<Output = Result<()>> + use<'a> {
        let (lane, disk) = (self.lane(JournalKind::Synced), self.disk());
        let sequence = lane.append(log, entry, payload.len(), [payload], None);
        disk.wait_until(&disk.progress, move || lane.journal.has_written(sequence))
    }

    pub(super) fn start_commits(self: &Rc<Self>) {
        for kind in JournalKind::ALL {
            self.start(async move |store| store.make_commits(kind).await);
        }
        self.start(Self::send_late_promises);
    }

    /// Called when something has been written that commits may have paused for.
    pub fn resume_commits(&self) {
        for lane in self.lanes.iter().filter(|lane| lane.queued.len() > 0) {
            lane.queued.signal.notify();
        }
    }

    fn admission(&self) -> Admission {
        self.pace.admission(self.resources.behind_bytes.get())
    }

    async fn make_commits(&self, kind: JournalKind) -> Result<()> {
        let (lane, disk) = (self.lane(kind), self.disk());
        let paused = || matches!(self.admission(), Admission::Pause) || self.outruns_reserve();
        loop {
            // Entries already in the journal go out during a pause too: a checkpoint may need them.
            let ready = || lane.journal.has_queued() || (lane.queued.len() > 0 && !paused());
            disk.wait_until(&lane.queued.signal, ready).await?;
            if let Admission::Delay(delay) = self.admission() {
                self.core().sleep(delay).await;
            }
            if !paused() {
                while let Some(log) = lane.queued.pop() {
                    log.listed().queued.set(false);
                    log.commit_queued();
                }
            }
            if kind == JournalKind::Synced && lane.journal.has_queued() {
                self.send_promises();
            }

            self.consider_reserve();
            let (finished, took) = disk.time(lane.journal.write_next(disk)).await;
            if let Some(finished) = finished? {
                if kind == JournalKind::Synced {
                    self.pace.note_synchronous_write(finished.bytes, took);
                }
                self.pace.note_journaled(finished.bytes);
                finished.waiters.iter().for_each(Log::settle);
                disk.progress.notify();
            }
            self.consider_checkpoint();
        }
    }

    fn send_promises(&self) {
        while let Some(log) = self.promises.pop() {
            log.listed().promising.set(false);
            if !self.closing.get() {
                log.record_promise();
            }
        }
    }

    async fn send_late_promises(self: Rc<Self>) -> Result<()> {
        loop {
            self.promises.wait(self.disk()).await?;
            self.core().sleep(PROMISE_DELAY).await;
            self.send_promises();
        }
    }
}
