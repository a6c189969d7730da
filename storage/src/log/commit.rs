//! Sends a log's new bytes on their way to the disk, and moves the durable offset as they arrive.

use std::rc::Rc;
use std::time::Duration;

use super::{Log, Progress, State};
use crate::error::{Result, StorageError};
use crate::journal::{Entry, JournalKind};
use crate::segment::Segment;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Route {
    /// In this write of this journal.
    Journal(JournalKind, u64),
    /// Straight to the segments.
    Direct { synced: bool, done: bool },
}

pub(super) struct Pending {
    end: Progress,
    route: Route,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum DirectWrite {
    Unsynced,
    /// Only the new bytes have to be synced; the journal has the earlier ones.
    Synchronous,
    /// Earlier bytes were acknowledged unsynced, and are synced now too.
    Flush,
}

impl Log {
    /// The commit of a log that the store has queued. Behind a write that skips the journal new
    /// bytes could not be acknowledged anyway, so they gather for the next one.
    pub(crate) fn commit_queued(&self) {
        if self.0.direct_writes.get() == 0 {
            self.commit(false);
        }
    }

    /// Commits everything appended so far, with a flush if `flush` is set or one is due.
    pub(super) fn commit(&self, flush: bool) {
        let store = &self.0.store;
        let state = &mut *self.0.state.borrow_mut();
        if state.facts.deleted || store.disk().check().is_err() {
            return;
        }
        let bytes = state.appended.bytes - state.committed.bytes;
        let kind = state.journal_kind();
        if kind == JournalKind::Unsynced && bytes > 0 {
            if !std::mem::replace(&mut state.facts.relaxed, true) {
                self.record_first(state, Entry::Relaxed, &[]);
            }
            state.unsynced_records += state.appended.offset - state.committed.offset;
        }
        state.committed = state.appended;

        let unsynced = state.unsynced_records;
        if unsynced > 0 && (flush || unsynced >= state.config.flush_messages) {
            state.unsynced_records = 0;
            self.write_directly(state, bytes, DirectWrite::Flush);
        } else if bytes >= store.pace.bypass_bytes() {
            let write = match kind {
                JournalKind::Synced => DirectWrite::Synchronous,
                JournalKind::Unsynced => DirectWrite::Unsynced,
            };
            self.write_directly(state, bytes, write);
        } else if bytes > 0 {
            self.write_to_journal(state, kind);
        }
        self.set_flush_timer(state);
        if bytes > 0 {
            self.0.changed_since_open.set(true);
            store.note_activity(self);
            if self.needs_upkeep(state) {
                store.queue_upkeep(self);
            }
        }
    }

    /// Tells recovery something that it must know before any later record is acknowledged.
    pub(super) fn record_first(&self, state: &mut State, entry: Entry, payload: &[u8]) {
        let (lane, log) = (
            self.0.store.lane(JournalKind::Synced),
            self.generation(state),
        );
        let sequence = lane.append(log, entry, payload.len(), [payload], Some(self.clone()));
        state.pending.push_back(Pending {
            end: state.committed,
            route: Route::Journal(JournalKind::Synced, sequence),
        });
    }

    fn write_to_journal(&self, state: &mut State, kind: JournalKind) {
        let lane = self.0.store.lane(kind);
        let log = self.generation(state);
        let mut sequence = 0;
        for segment in state
            .newest_while(has_new_bytes)
            .filter(|segment| segment.size() > 0)
        {
            sequence = segment.commit(|rope, range| {
                let entry = Entry::Data {
                    base_offset: segment.base_offset,
                    position: range.start as u32,
                };
                let length = (range.end - range.start) as usize;
                lane.append(log, entry, length, rope.slices(range), Some(self.clone()))
            });
        }
        state.pending.push_back(Pending {
            end: state.committed,
            route: Route::Journal(kind, sequence),
        });
    }

    fn write_directly(&self, state: &mut State, bytes: u64, write: DirectWrite) {
        let mut targets = Vec::new();
        if write == DirectWrite::Flush {
            targets.extend(
                state
                    .segments
                    .iter()
                    .filter(|segment| !segment.is_durable())
                    .cloned(),
            );
        }
        for segment in state
            .newest_while(has_new_bytes)
            .filter(|segment| segment.size() > 0)
        {
            segment.commit(|_, _| ());
            if write == DirectWrite::Synchronous {
                segment.demand_synchronous_write();
            }
            if write != DirectWrite::Flush {
                targets.push(Rc::clone(segment));
            }
        }
        let targets: Vec<_> = targets
            .into_iter()
            .map(|segment| (segment.size(), segment))
            .collect();
        let route = Route::Direct {
            synced: write != DirectWrite::Unsynced,
            done: false,
        };
        let end = state.committed;
        state.pending.push_back(Pending { end, route });
        self.0.direct_writes.update(|count| count + 1);
        self.0.store.pace.note_bypassed(bytes);

        let log = self.clone();
        self.0.store.core().spawn(async move {
            // After a failure, which the store reports, the commit stays pending for good.
            let writing = log.write_targets(&targets, write);
            if log.0.store.disk().time(writing).await.0.is_ok() {
                log.finish_direct_write(end, route);
            }
        });
    }

    async fn write_targets(
        &self,
        targets: &[(u64, Rc<Segment>)],
        write: DirectWrite,
    ) -> Result<()> {
        for (end, segment) in targets {
            let result = match write {
                DirectWrite::Flush => self.make_durable(segment, *end).await,
                DirectWrite::Unsynced => segment.write_until(*end).await,
                DirectWrite::Synchronous => match segment.write_until(*end).await {
                    Ok(()) => self.link(segment).await,
                    failed => failed,
                },
            };
            match result {
                // A segment that retention or deletion has removed meanwhile needs nothing more.
                Err(StorageError::Gone) => self.0.store.disk().check()?,
                result => result?,
            }
        }
        Ok(())
    }

    fn finish_direct_write(&self, end: Progress, route: Route) {
        self.0.direct_writes.update(|count| count - 1);
        let state = &mut *self.0.state.borrow_mut();
        // Two flushes with nothing between them are alike, so either may stand for the other.
        let mut commits = state.pending.iter_mut();
        let commit = commits.find(|commit| commit.end.bytes == end.bytes && commit.route == route);
        if let Some(Pending {
            route: Route::Direct { done, .. },
            ..
        }) = commit
        {
            *done = true;
        }
        self.advance_durable(state);
        self.trim_tails(state);
        if state.committed.bytes < state.appended.bytes {
            self.0.store.queue_commit(self, state.journal_kind());
        }
        self.0.store.disk().progress.notify();
        self.0.store.consider_checkpoint();
        self.0.store.resume_commits();
    }

    /// Called after each journal write that holds bytes of this log.
    pub(crate) fn settle(&self) {
        self.advance_durable(&mut self.0.state.borrow_mut());
    }

    fn advance_durable(&self, state: &mut State) {
        let store = &self.0.store;
        while let Some(commit) = state.pending.front() {
            match commit.route {
                Route::Journal(kind, sequence)
                    if store.lane(kind).journal.has_written(sequence) => {}
                Route::Direct {
                    synced: false,
                    done: true,
                } => {}
                Route::Direct {
                    synced: true,
                    done: true,
                } => {
                    state.facts.promised_offset = commit.end.offset;
                    store.queue_promise(self);
                }
                _ => break,
            }
            state.durable = commit.end;
            state.pending.pop_front();
            store.report_change(self);
        }
    }

    /// Tells the journal how far writes that skipped it have come, so that recovery does not take
    /// damage to them for a torn end.
    pub(crate) fn record_promise(&self) {
        let state = self.0.state.borrow();
        let entry = Entry::Promise(state.facts.promised_offset);
        self.0
            .store
            .lane(JournalKind::Synced)
            .append(self.generation(&state), entry, 0, [], None);
    }

    fn set_flush_timer(&self, state: &State) {
        let Some(flush_ms) = state.config.flush_ms.filter(|_| state.unsynced_records > 0) else {
            return;
        };
        if self.0.flush_timer_ms.replace(Some(flush_ms)) == Some(flush_ms) {
            return;
        }
        let core = self.0.store.core();
        let (log, timer) = (
            Rc::downgrade(&self.0),
            core.sleep(Duration::from_millis(flush_ms)),
        );
        core.spawn(async move {
            timer.await;
            let log = log.upgrade().map(Log);
            if let Some(log) = log.filter(|log| log.0.flush_timer_ms.get() == Some(flush_ms)) {
                log.0.flush_timer_ms.set(None);
                log.commit(true);
            }
        });
    }

    /// Makes a segment's committed bytes below `end` durable, with the way to its file.
    pub(super) async fn make_durable(&self, segment: &Segment, end: u64) -> Result<()> {
        segment.sync_until(end).await?;
        self.0.store.keep_warm(self);
        self.link(segment).await
    }

    async fn link(&self, segment: &Segment) -> Result<()> {
        self.0.store.link_directory(self.0.directory_serial).await?;
        segment.link().await
    }
}

/// An empty segment may follow those with new bytes, after a roll for retention.
fn has_new_bytes(segment: &Segment) -> bool {
    segment.has_uncommitted() || segment.size() == 0
}
