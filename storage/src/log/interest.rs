//! Which of a log's records its readers are still going to ask for.

use std::time::Duration;

use klamm_runtime::Instant;

/// Longer than the usual wait of a fetch, so that each reader is heard from in every window.
const WINDOW: Duration = Duration::from_millis(600);

/// The lowest offsets read in the current window and in the one before.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Interest {
    window_start: Instant,
    lowest: [Option<i64>; 2],
}

impl Interest {
    fn at(self, now: Instant) -> Self {
        let lowest = match now - self.window_start {
            age if age < WINDOW => return self,
            age if age < 2 * WINDOW => [None, self.lowest[0]],
            _ => [None, None],
        };
        Self {
            window_start: now,
            lowest,
        }
    }

    pub fn note_read(&mut self, offset: i64, now: Instant) {
        *self = self.at(now);
        self.lowest[0] = Some(self.lowest[0].map_or(offset, |lowest| lowest.min(offset)));
    }

    pub fn wanted_from(&self, now: Instant) -> Option<i64> {
        self.at(now).lowest.into_iter().flatten().min()
    }
}
