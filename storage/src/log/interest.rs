//! Which of a log's records its readers are still going to ask for.

use std::time::Duration;

use klamm_runtime::Instant;

/// Longer than the usual wait of a fetch, so that a reader at the end is not forgotten.
const PATIENCE: Duration = Duration::from_millis(750);
const MAX_READERS: usize = 16;

/// Where and when each recent reader last read, in order of offset. Readers have no names here:
/// a read is taken to come from the nearest one at or before it.
#[derive(Debug, Default)]
pub(super) struct Interest(Vec<(i64, Instant)>);

impl Interest {
    pub fn note_read(&mut self, offset: i64, now: Instant) {
        self.0.retain(|&(_, at)| now - at < PATIENCE);
        match self.0.partition_point(|&(other, _)| other <= offset) {
            0 => {
                self.0.truncate(MAX_READERS - 1);
                self.0.insert(0, (offset, now));
            }
            after => self.0[after - 1] = (offset, now),
        }
    }

    pub fn wanted_from(&self, now: Instant) -> Option<i64> {
        let reader = self.0.iter().find(|&&(_, at)| now - at < PATIENCE);
        reader.map(|&(offset, _)| offset)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_slowest_live_reader_decides() {
        let (mut interest, start) = (Interest::default(), Instant::default());
        for offset in [500, 100, 600, 200, 700] {
            interest.note_read(offset, start);
        }
        assert_eq!(interest.wanted_from(start), Some(200));
        interest.note_read(800, start + PATIENCE / 2);
        assert_eq!(interest.wanted_from(start + PATIENCE), Some(800));
        assert_eq!(interest.wanted_from(start + 2 * PATIENCE), None);
    }
}
