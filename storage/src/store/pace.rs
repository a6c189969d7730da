//! The store's decisions about sizes and moments, from the load and the disk that it sees.

use std::cell::Cell;
use std::time::Duration;

use klamm_runtime::{BLOCK_BYTES, Instant};

use crate::options::{KIB, MIB, StoreOptions};

const MIN_BYPASS_BYTES: u64 = 32 * KIB;
const MAX_BYPASS_BYTES: u64 = 256 * KIB;
/// A journal write of this size measures the disk's bandwidth rather than its latency.
const LARGE_WRITE_BYTES: u64 = 256 * KIB;
/// The measure of bandwidth reflects about this much of the latest large writes.
const MEASURED_BYTES: f64 = (256 * MIB) as f64;
/// Over this many bytes that skip the journal, the disk is supposed to have become much faster.
const DOUBT_BYTES: f64 = (4096 * MIB) as f64;

const MIN_RUN_BYTES: u64 = 4 * BLOCK_BYTES as u64;
const MAX_RUN_BYTES: u64 = MIB;

/// A checkpoint costs a sync for each active log, so the journal may grow with their number.
const CHECKPOINT_BYTES_PER_LOG: u64 = 2 * MIB;
const MIN_CHECKPOINT_BYTES: u64 = 64 * MIB;
const MAX_CHECKPOINT_BYTES: u64 = 1024 * MIB;
/// Keeps checkpoint files, which describe idle logs too, a small part of all writes.
const JOURNAL_BYTES_PER_CHECKPOINT_BYTE: u64 = 16;
/// Recovery only reads bytes that skipped the journal, so they count for less.
const BYPASSED_BYTES_PER_JOURNAL_BYTE: u64 = 4;
/// A block for each of a log's files.
const OVERHEAD_BYTES_PER_LOG: u64 = 6 * BLOCK_BYTES as u64;
const LOGS_PER_INTERVAL: u64 = 1000;
/// How much sooner a checkpoint comes when segments wait for it to be removed.
const HASTE: u32 = 15;
/// The delay of a commit just short of the point where commits pause.
const MAX_COMMIT_DELAY: Duration = Duration::from_millis(20);

/// What a commit has to do before it takes more bytes.
pub(super) enum Admission {
    Go,
    Delay(Duration),
    Pause,
}

pub(crate) struct Pace {
    options: StoreOptions,
    /// The fastest recent journal write, in seconds, and the pace of large ones.
    latency: Cell<f64>,
    seconds_per_byte: Cell<f64>,
    bypass_bytes: Cell<u64>,
    run_bytes: Cell<u64>,
    /// Counts checkpoints, from 1.
    round: Cell<u64>,
    /// Logs that took records in this round and in the one before.
    active_logs: Cell<[u64; 2]>,
    /// What recovery would have to go through, and the part of that which came in this round.
    unrecorded_bytes: Cell<u64>,
    round_bytes: Cell<u64>,
    round_started: Cell<Option<Instant>>,
    hasty: Cell<bool>,
    demanded: Cell<bool>,
    checkpoint_file_bytes: Cell<u64>,
}

impl Pace {
    pub(super) fn new(options: &StoreOptions) -> Self {
        let pace = Self {
            options: options.clone(),
            latency: Cell::new(f64::INFINITY),
            seconds_per_byte: Cell::new(0.5e-9),
            bypass_bytes: Cell::new(options.bypass_bytes.unwrap_or(MAX_BYPASS_BYTES).max(1)),
            run_bytes: Cell::new(0),
            round: Cell::new(1),
            active_logs: Cell::new([0; 2]),
            unrecorded_bytes: Cell::new(0),
            round_bytes: Cell::new(0),
            round_started: Cell::new(None),
            hasty: Cell::new(false),
            demanded: Cell::new(false),
            checkpoint_file_bytes: Cell::new(0),
        };
        pace.set_active_logs([0; 2]);
        pace
    }

    /// A log with this much queued skips the journal.
    pub fn bypass_bytes(&self) -> u64 {
        self.bypass_bytes.get()
    }

    /// The longest run that a log gathers before it is written behind.
    pub fn run_bytes(&self) -> u64 {
        self.run_bytes.get()
    }

    /// The largest piece in which tails are allocated.
    pub fn chunk_bytes(&self) -> usize {
        1 << (self.run_bytes() / 4).ilog2()
    }

    fn active_logs(&self) -> u64 {
        let [current, previous] = self.active_logs.get();
        current.max(previous).max(1)
    }

    fn set_active_logs(&self, active_logs: [u64; 2]) {
        self.active_logs.set(active_logs);
        let share = self.options.tail_bytes as u64 / self.active_logs();
        self.run_bytes
            .set(share.clamp(MIN_RUN_BYTES, MAX_RUN_BYTES));
    }

    pub(super) fn note_active_log(&self, last_round: &Cell<u64>) {
        if last_round.replace(self.round.get()) != self.round.get() {
            let [current, previous] = self.active_logs.get();
            self.set_active_logs([current + 1, previous]);
        }
    }

    /// Skipping the journal costs a write of its own and saves writing the bytes twice, so it pays
    /// from the bytes that the disk moves in the time of a small write.
    pub(super) fn note_synchronous_write(&self, bytes: u64, took: Duration) {
        let seconds = took.as_secs_f64().max(1e-6);
        // Rising slowly lets it follow a disk that has become slower.
        self.latency
            .update(|latency| (latency * 1.0001).min(seconds));
        if bytes >= LARGE_WRITE_BYTES {
            // Write-behind takes as much of the disk meanwhile as the journal does. Times are
            // averaged and not rates, since a throttled disk does most writes fast and stalls a few.
            let seen = seconds / (2 * bytes) as f64;
            let weight = (bytes as f64 / MEASURED_BYTES).min(1.0);
            self.seconds_per_byte
                .update(|mean| mean + weight * (seen - mean));
        }
        self.set_bypass_bytes();
    }

    fn set_bypass_bytes(&self) {
        if self.options.bypass_bytes.is_none() {
            let level = (self.latency.get() / self.seconds_per_byte.get()) as u64;
            self.bypass_bytes
                .set(level.clamp(MIN_BYPASS_BYTES, MAX_BYPASS_BYTES));
        }
    }

    pub(super) fn note_journaled(&self, bytes: u64) {
        self.unrecorded_bytes.update(|total| total + bytes);
        self.round_bytes.update(|total| total + bytes);
    }

    pub fn note_bypassed(&self, bytes: u64) {
        self.note_journaled(bytes.div_ceil(BYPASSED_BYTES_PER_JOURNAL_BYTE));
        // Only the journal measures the disk, so after a slow spell it has to be tried again.
        if self.bypass_bytes() < MAX_BYPASS_BYTES && self.options.bypass_bytes.is_none() {
            self.seconds_per_byte
                .update(|mean| mean * (1.0 - bytes as f64 / DOUBT_BYTES).max(0.5));
            self.set_bypass_bytes();
        }
    }

    pub(super) fn checkpoint_bytes(&self) -> u64 {
        self.options
            .checkpoint_bytes
            .map(|bytes| bytes.max(1))
            .unwrap_or_else(|| {
                (self.active_logs() * CHECKPOINT_BYTES_PER_LOG)
                    .max(self.checkpoint_file_bytes.get() * JOURNAL_BYTES_PER_CHECKPOINT_BYTE)
                    .clamp(MIN_CHECKPOINT_BYTES, MAX_CHECKPOINT_BYTES)
            })
    }

    pub(super) fn hasten(&self) {
        self.hasty.set(true);
    }

    /// Has the next checkpoint start at once, if there are bytes for it to write.
    pub(super) fn demand_checkpoint(&self, behind_bytes: usize) {
        self.demanded.set(behind_bytes > 0);
    }

    /// The disk space that a checkpoint needs besides the records.
    pub(super) fn checkpoint_overhead_bytes(&self) -> u64 {
        self.checkpoint_file_bytes.get() + self.active_logs() * OVERHEAD_BYTES_PER_LOG
    }

    /// When the next checkpoint should start, if there is anything to record.
    pub(super) fn checkpoint_due(&self, behind_bytes: usize, now: Instant) -> Option<Instant> {
        if self.round_bytes.get() == 0 && !self.hasty.get() && behind_bytes == 0 {
            return None;
        }
        let started = self.round_started.get().unwrap_or(now);
        self.round_started.set(Some(started));
        if self.unrecorded_bytes.get() >= self.checkpoint_bytes()
            || behind_bytes > self.options.tail_bytes
            || self.demanded.get()
        {
            return Some(started);
        }
        let thousands = self.active_logs() as f64 / LOGS_PER_INTERVAL as f64;
        let interval = self.options.checkpoint_interval;
        Some(match self.hasty.get() {
            true => started + interval.mul_f64(thousands) / HASTE,
            false => started + interval.mul_f64(thousands.max(1.0)),
        })
    }

    pub(super) fn begin_checkpoint(&self) {
        self.round.update(|round| round + 1);
        self.set_active_logs([0, self.active_logs.get()[0]]);
        self.round_bytes.set(0);
        self.round_started.set(None);
        self.hasty.set(false);
        self.demanded.set(false);
    }

    pub(super) fn finish_checkpoint(&self, file_bytes: u64) {
        self.unrecorded_bytes.set(self.round_bytes.get());
        self.checkpoint_file_bytes.set(file_bytes);
    }

    pub(super) fn admission(&self, behind_bytes: usize) -> Admission {
        let fill = self.unrecorded_bytes.get() as f64 / self.checkpoint_bytes() as f64;
        if fill >= 3.0 || behind_bytes > self.options.tail_bytes.saturating_mul(2) {
            Admission::Pause
        } else if fill > 2.0 {
            Admission::Delay(MAX_COMMIT_DELAY.mul_f64(fill - 2.0))
        } else {
            Admission::Go
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two gigabytes in writes of 1 MiB, of which every twentieth also stalls.
    fn write(pace: &Pace, stall: Duration) {
        for index in 0..2000 {
            pace.note_synchronous_write(4 * KIB, Duration::from_micros(150));
            let stall = stall * u32::from(index % 20 == 0);
            pace.note_synchronous_write(MIB, Duration::from_micros(800) + stall);
        }
    }

    #[test]
    fn the_bypass_follows_the_sustained_rate_and_recovers_after_a_slow_spell() {
        let pace = Pace::new(&StoreOptions::default());
        write(&pace, Duration::ZERO);
        assert_eq!(pace.bypass_bytes(), MAX_BYPASS_BYTES);
        write(&pace, Duration::from_millis(90));
        assert!(pace.bypass_bytes() < 64 * KIB);
        (0..8192).for_each(|_| pace.note_bypassed(MIB));
        assert_eq!(pace.bypass_bytes(), MAX_BYPASS_BYTES);
    }
}
