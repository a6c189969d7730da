//! When each request is due.
//!
//! At a fixed rate the schedule is set in advance and ignores the broker. A request that has to
//! wait for room keeps its due time, so a stall shows in the latency of all that it held up.

use std::time::{Duration, Instant};

use crate::poller::TICK;

const TICKS_PER_SECOND: u64 = (Duration::from_secs(1).as_nanos() / TICK.as_nanos()) as u64;

pub struct Pace {
    start: Instant,
    /// No request is due from this time on.
    end: Option<Instant>,
    max_requests: u64,
    requests_per_second: Option<u64>,
    taken: u64,
    /// At a fixed rate, requests are dealt to the senders in turn. This is each one's next.
    next_numbers: Vec<u64>,
}

impl Pace {
    /// Flat out if there is no rate.
    pub fn new(
        start: Instant,
        duration: Option<Duration>,
        max_requests: Option<u64>,
        requests_per_second: Option<u64>,
        senders: usize,
    ) -> Self {
        Self {
            start,
            end: duration.map(|duration| start + duration),
            max_requests: max_requests.unwrap_or(u64::MAX),
            requests_per_second,
            taken: 0,
            next_numbers: (0..senders as u64).collect(),
        }
    }

    /// Takes a sender's next request if it is due, and says since when.
    pub fn take(&mut self, sender: usize, now: Instant) -> Option<Instant> {
        let due = self.next_due(sender, now).filter(|&due| due <= now)?;
        self.taken += 1;
        self.next_numbers[sender] += self.next_numbers.len() as u64;
        Some(due)
    }

    /// Brings the end forward. What was due before it is still sent.
    pub fn end_by(&mut self, now: Instant) {
        self.end = Some(self.end.map_or(now, |end| end.min(now)));
    }

    pub fn is_over(&self, now: Instant) -> bool {
        (0..self.next_numbers.len()).all(|sender| self.next_due(sender, now).is_none())
    }

    fn next_due(&self, sender: usize, now: Instant) -> Option<Instant> {
        let (number, due) = match self.requests_per_second {
            None => (self.taken, now),
            Some(rate) => {
                let number = self.next_numbers[sender];
                let ticks = number * TICKS_PER_SECOND / rate;
                (
                    number,
                    self.start + Duration::from_nanos(ticks * TICK.as_nanos() as u64),
                )
            }
        };
        (number < self.max_requests && self.end.is_none_or(|end| due < end)).then_some(due)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn drain(pace: &mut Pace, sender: usize, now_ms: u64) -> Vec<u128> {
        let start = pace.start;
        let due_times =
            std::iter::from_fn(|| pace.take(sender, start + Duration::from_millis(now_ms)));
        due_times.map(|due| (due - start).as_micros()).collect()
    }

    #[test]
    fn requests_held_up_keep_their_due_times_even_past_the_end() {
        let mut pace = Pace::new(
            Instant::now(),
            Some(Duration::from_millis(4)),
            None,
            Some(2500),
            2,
        );
        assert_eq!(drain(&mut pace, 0, 0), [0, 0]);
        assert_eq!(drain(&mut pace, 0, 500), [1000, 2000, 3000]);
        assert!(!pace.is_over(pace.start + Duration::from_secs(1)));
        assert_eq!(drain(&mut pace, 1, 900), [0, 1000, 2000, 2000, 3000]);
        assert!(pace.is_over(pace.start));
    }

    #[test]
    fn an_early_end_keeps_what_was_already_due() {
        let mut pace = Pace::new(Instant::now(), None, None, Some(1000), 1);
        pace.end_by(pace.start + 2 * TICK);
        pace.end_by(pace.start + 9 * TICK);
        assert_eq!(drain(&mut pace, 0, 500), [0, 1000]);
    }

    #[test]
    fn flat_out_ends_by_count_or_by_time() {
        let mut by_count = Pace::new(Instant::now(), None, Some(3), None, 2);
        assert_eq!(drain(&mut by_count, 1, 7), [7000; 3]);
        assert!(by_count.is_over(by_count.start));

        let by_time = Pace::new(Instant::now(), Some(TICK), None, None, 2);
        assert!(!by_time.is_over(by_time.start) && by_time.is_over(by_time.start + TICK));
    }
}
