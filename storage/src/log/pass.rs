//! One pass of compaction.
//!
//! It takes in the keys of the dirty segments until its memory is spent. It then goes over all
//! segments up to there, and copies what is left of each run of them into one. It holds no turn
//! meanwhile: whatever else changes those segments ends the pass.

use std::rc::Rc;
use std::time::Duration;

use klamm_runtime::Instant;

use super::Log;
use super::compact::Plan;
use crate::compaction::{Compacted, Keys, Rules, Seeded, Sieve, Verdict};
use crate::error::Result;
use crate::options::{CleanerOptions, KIB};
use crate::segment::{CleanedSegment, Segment};

/// The throttle is looked at each time that this much has been read or written.
const THROTTLE_STEP_BYTES: u64 = 64 * KIB;
/// The most time that a pass which was held up may make up for.
const THROTTLE_CREDIT: Duration = Duration::from_millis(100);
/// A pass sleeps no longer than this without looking whether it should end.
const THROTTLE_NAP: Duration = Duration::from_secs(1);

pub(super) struct Pass<'a> {
    log: &'a Log,
    generation: u32,
    options: CleanerOptions<'a>,
    unpaid_bytes: u64,
    /// When the throttle allows all but the unpaid bytes to have been moved.
    paid_until: Instant,
}

impl<'a> Pass<'a> {
    pub fn new(log: &'a Log, options: CleanerOptions<'a>) -> Self {
        Self {
            log,
            generation: log.0.state.borrow().facts.generation,
            options,
            unpaid_bytes: 0,
            paid_until: log.0.store.core().now(),
        }
    }

    fn check(&self) -> Result<()> {
        (self.log).check_pass(&self.log.0.state.borrow(), self.generation)
    }

    pub async fn run(&mut self, plan: Plan) -> Result<Compacted> {
        let log = self.log;
        self.await_record(plan.boundary.base_offset).await?;
        let mut sieve = self.sieve(&plan).await?;
        self.take_in(&mut sieve, &plan).await?;
        let end_offset = sieve.end_offset();
        let mut sources = &plan.sources[..];
        while let [earlier @ .., last] = sources
            && last.base_offset >= end_offset
        {
            sources = earlier;
        }

        let bytes_before = sources.iter().map(|source| source.size()).sum();
        let mut bytes_after = 0;
        while !sources.is_empty() {
            let (count, bytes) = self.merge(&mut sieve, sources).await?;
            sources = &sources[count..];
            bytes_after += bytes;
        }
        let _turn = log.0.maintenance.take().await;
        self.check()?;
        log.0.state.borrow_mut().facts.cleaning.clean_offset = end_offset;
        log.record_step(None).await?;
        Ok(Compacted {
            clean_offset: end_offset,
            bytes_before,
            bytes_after,
        })
    }

    /// Waits until recovery would neither replay into nor scan any segment below `base_offset`.
    async fn await_record(&self, base_offset: i64) -> Result<()> {
        let store = &self.log.0.store;
        let is_recorded = || self.log.0.state.borrow().recorded_base_offset >= base_offset;
        if !is_recorded() {
            store.hasten_checkpoint();
        }
        let (disk, is_over) = (store.disk(), || is_recorded() || self.check().is_err());
        disk.wait_until(&disk.progress, is_over).await?;
        self.check()
    }

    async fn sieve(&self, plan: &Plan) -> Result<Sieve> {
        let (log, core) = (self.log, self.log.0.store.core());
        // A replica that copies this log learns of leader epochs and producers from its batches
        // alone. The producers as of the boundary count too, since a truncation may go back there.
        let earlier = log.producers_before(&plan.boundary, core.wall_clock_ms());
        let mut anchors = Vec::from_iter(earlier.await?.base_offsets());
        let facts = &log.0.state.borrow().facts;
        anchors.extend(facts.epochs.start_offsets());
        anchors.extend(facts.producers.base_offsets());
        // The last batch takes a reader to the end, if nothing that follows is committed.
        let last = plan.sources.iter().rfind(|source| source.size() > 0);
        anchors.extend(last.map(|source| source.end_offset() - 1));
        anchors.retain(|&offset| offset < plan.boundary.base_offset);
        anchors.sort_unstable();
        let rules = Rules {
            now_ms: core.wall_clock_ms(),
            delete_retention_ms: plan.config.delete_retention_ms,
            droppable_offset: plan.droppable_offset.min(facts.cleaning.purged_offset),
            anchors,
        };
        let dirty_offsets = plan.boundary.base_offset - plan.first_dirty_offset;
        let keys = Keys::new(
            Seeded::new([core.random(), core.random()]),
            self.options.key_bytes,
            dirty_offsets.max(0) as usize,
        );
        Ok(Sieve::new(rules, keys, plan.first_dirty_offset))
    }

    async fn take_in(&mut self, sieve: &mut Sieve, plan: &Plan) -> Result<()> {
        let sources = plan.sources.iter();
        for source in sources.filter(|it| it.end_offset() > plan.first_dirty_offset) {
            let mut batches = source.read_through().await?;
            while let Some((header, batch)) = batches.next().await? {
                let taken = sieve.take_in(&header, batch);
                if !taken.map_err(|_| source.unreadable(&header))? {
                    return Ok(());
                }
                self.pause(batch.len()).await?;
            }
        }
        Ok(())
    }

    /// Makes one segment of as many of `sources` as fit. Gives their number, and its size.
    async fn merge(&mut self, sieve: &mut Sieve, sources: &[Rc<Segment>]) -> Result<(usize, u64)> {
        let config = self.log.0.state.borrow().config;
        let first = &sources[0];
        let can_merge = |next: &Rc<Segment>| first.summary().can_merge(&next.summary(), &config);
        let mut unchanged_below = first.base_offset;
        if !sources.get(1).is_some_and(can_merge) {
            match self.first_change(sieve, first).await? {
                Some(offset) => unchanged_below = offset,
                None => return Ok((1, first.size())),
            }
        }
        let mut cleaned = self.log.begin_cleaned(first, self.generation).await?;
        let mut count = 0;
        while let Some(source) = sources.get(count)
            && (count == 0 || cleaned.has_room_for(source, &config))
        {
            self.copy(sieve, source, unchanged_below, &mut cleaned)
                .await?;
            count += 1;
        }
        let size = cleaned.summary().extent.size;
        (self
            .log
            .swap_in(cleaned, &sources[..count], self.generation))
        .await?;
        Ok((count, size))
    }

    /// The base offset of the first batch of `source` that does not stay as it is. If there is one,
    /// the sieve is left at the start of the segment.
    async fn first_change(&mut self, sieve: &mut Sieve, source: &Segment) -> Result<Option<i64>> {
        if !sieve.may_change(source.summary().extent.delete_horizon_ms()) {
            return Ok(None);
        }
        let (start, mut batches) = (sieve.place(), source.read_through().await?);
        while let Some((header, batch)) = batches.next().await? {
            let verdict = sieve.judge(&header, batch);
            if !matches!(verdict, Ok(Verdict::Keep)) {
                sieve.rewind(start);
                return Ok(Some(header.base_offset));
            }
            self.pause(batch.len()).await?;
        }
        Ok(None)
    }

    async fn copy(
        &mut self,
        sieve: &mut Sieve,
        source: &Segment,
        unchanged_below: i64,
        cleaned: &mut CleanedSegment,
    ) -> Result<()> {
        let modified_ms = source.summary().modified_ms;
        let mut batches = source.read_through().await?;
        while let Some((header, batch)) = batches.next().await? {
            let verdict = if header.base_offset < unchanged_below {
                sieve.skip(&header);
                Ok(Verdict::Keep)
            } else {
                sieve.judge(&header, batch)
            };
            let left = match verdict.map_err(|_| source.unreadable(&header))? {
                Verdict::Keep => Some((header, batch)),
                Verdict::Replace(header, batch) => Some((header, batch)),
                Verdict::Drop => None,
            };
            let mut moved_bytes = batch.len();
            if let Some((header, batch)) = left {
                cleaned.append(&header, batch, modified_ms).await?;
                moved_bytes += batch.len();
            }
            self.pause(moved_bytes).await?;
        }
        Ok(())
    }

    /// Comes after each batch: lets other work run, and obeys the throttle.
    async fn pause(&mut self, moved_bytes: usize) -> Result<()> {
        let core = self.log.0.store.core();
        core.yield_if_needed().await;
        self.unpaid_bytes += moved_bytes as u64;
        if self.unpaid_bytes < THROTTLE_STEP_BYTES {
            return Ok(());
        }
        let rate = (self.options.bytes_per_second)();
        let seconds = std::mem::take(&mut self.unpaid_bytes) as f64 / rate;
        let cost = Duration::from_secs_f64(seconds.clamp(0.0, u32::MAX.into()));
        let idle = core.now() - self.paid_until;
        self.paid_until = self.paid_until + idle.saturating_sub(THROTTLE_CREDIT) + cost;
        while core.now() < self.paid_until {
            self.check()?;
            let nap = THROTTLE_NAP.min(self.paid_until - core.now());
            core.sleep(nap).await;
            if (self.options.bytes_per_second)() != rate {
                self.paid_until = core.now();
            }
        }
        self.check()
    }
}
