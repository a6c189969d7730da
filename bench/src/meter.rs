//! Counts and latencies, the progress line, and the watch for a stall.

use std::fmt;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use hdrhistogram::Histogram;
use rustix::time::{ClockId, clock_gettime};
use serde::Serialize;

const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Amount {
    pub requests: u64,
    pub records: u64,
    /// Of whole batches, as they are sent and stored.
    pub bytes: u64,
}

impl Amount {
    fn add(&mut self, other: Self) {
        self.requests += other.requests;
        self.records += other.records;
        self.bytes += other.bytes;
    }
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Throughput {
    #[serde(flatten)]
    amount: Amount,
    seconds: f64,
}

impl fmt::Display for Throughput {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let per_second = |count: u64| {
            if count == 0 {
                0.0
            } else {
                count as f64 / self.seconds
            }
        };
        let Amount {
            requests,
            records,
            bytes,
        } = self.amount;
        write!(
            f,
            "{records} records in {:.2} s: {:.0} requests/s, {:.0} records/s, {:.1} MB/s",
            self.seconds,
            per_second(requests),
            per_second(records),
            per_second(bytes) / 1e6
        )
    }
}

/// Measures one phase of a run.
pub struct Meter {
    /// What the progress line starts with. `None` keeps quiet.
    label: Option<&'static str>,
    timeout: Duration,
    /// Work that was due before this is a warm-up: it shows as progress, but not in the result.
    from: Instant,
    total: Amount,
    last_record: Instant,
    last_progress: Instant,
    recent: Amount,
    recent_from: Instant,
    created: Instant,
    cpu_seconds_at_creation: f64,
}

impl Meter {
    pub fn new(label: Option<&'static str>, timeout: Duration, from: Instant) -> Self {
        let now = Instant::now();
        Self {
            label,
            timeout,
            from,
            total: Amount::default(),
            last_record: now,
            last_progress: now,
            recent: Amount::default(),
            recent_from: now,
            created: now,
            cpu_seconds_at_creation: cpu_seconds(),
        }
    }

    pub fn count(&mut self, amount: Amount, now: Instant) {
        self.count_due(amount, now, now);
    }

    pub fn count_due(&mut self, amount: Amount, due: Instant, now: Instant) {
        if amount.records > 0 {
            (self.last_record, self.last_progress) = (now, now);
        }
        self.recent.add(amount);
        if due >= self.from {
            self.total.add(amount);
        }
    }

    /// Notes progress in work that is not counted here.
    pub fn extend_patience(&mut self, now: Instant) {
        self.last_progress = now;
    }

    /// Shows progress when that is due, and fails if no record has moved for too long.
    pub fn watch(&mut self, now: Instant) -> Result<()> {
        let interval = now - self.recent_from;
        if interval >= PROGRESS_INTERVAL {
            let recent = Throughput {
                amount: std::mem::take(&mut self.recent),
                seconds: interval.as_secs_f64(),
            };
            self.recent_from = now;
            if let Some(label) = self.label {
                eprintln!("{:>4} s  {label} {recent}", (now - self.created).as_secs());
            }
        }
        ensure!(
            now - self.last_progress <= self.timeout,
            "the broker made no progress for {} s",
            self.timeout.as_secs()
        );
        Ok(())
    }

    /// Up to the last record counted.
    pub fn throughput(&self) -> Throughput {
        Throughput {
            amount: self.total,
            seconds: (self.last_record - self.from).as_secs_f64(),
        }
    }

    /// How much of one core this process has used. Near 1, the load is the limit, not the broker.
    pub fn own_cpu_share(&self) -> f64 {
        (cpu_seconds() - self.cpu_seconds_at_creation) / self.created.elapsed().as_secs_f64()
    }
}

fn cpu_seconds() -> f64 {
    let time = clock_gettime(ClockId::ProcessCPUTime);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

/// Latencies in nanoseconds, to three digits, up to a day.
pub struct Latencies(Histogram<u64>);

impl Latencies {
    pub fn new() -> Self {
        let day = Duration::from_secs(24 * 60 * 60).as_nanos() as u64;
        Self(Histogram::new_with_max(day, 3).expect("the bounds are valid"))
    }

    pub fn record(&mut self, latency: Duration, count: u64) {
        self.0.saturating_record_n(latency.as_nanos() as u64, count);
    }

    pub fn merge(&mut self, other: &Self) {
        self.0.add(&other.0).expect("the bounds are the same");
    }

    pub fn count(&self) -> u64 {
        self.0.len()
    }

    /// `None` if nothing was recorded.
    pub fn percentiles(&self) -> Option<Percentiles> {
        let at = |quantile| self.0.value_at_quantile(quantile) as f64 / 1e6;
        (!self.0.is_empty()).then(|| Percentiles {
            mean_ms: self.0.mean() / 1e6,
            p50_ms: at(0.5),
            p90_ms: at(0.9),
            p99_ms: at(0.99),
            p999_ms: at(0.999),
            max_ms: at(1.0),
        })
    }
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Percentiles {
    mean_ms: f64,
    p50_ms: f64,
    p90_ms: f64,
    p99_ms: f64,
    p999_ms: f64,
    max_ms: f64,
}

impl fmt::Display for Percentiles {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            mean_ms,
            p50_ms,
            p90_ms,
            p99_ms,
            p999_ms,
            max_ms,
        } = self;
        write!(
            f,
            "mean {mean_ms:.3}, p50 {p50_ms:.3}, p90 {p90_ms:.3}, p99 {p99_ms:.3}, p99.9 {p999_ms:.3}, max {max_ms:.3} ms"
        )
    }
}
