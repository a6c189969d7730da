//! The offset at which each leader epoch of a log began.

use std::fmt::Write;

use bytes::{Buf, BufMut};

use crate::codec::{Decoded, get_list, put_list};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Entry {
    epoch: i32,
    start_offset: i64,
}

/// Stands for the last batch below the log's start, in the stored list.
const BEFORE_START: i64 = -1;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Epochs {
    /// Both the epochs and their start offsets rise strictly.
    entries: Vec<Entry>,
    /// Of the last batch that was deleted. It says how recent a log without records is.
    pub before_start: Option<i32>,
}

impl Epochs {
    pub fn after(before_start: Option<i32>) -> Self {
        Self {
            entries: Vec::new(),
            before_start,
        }
    }

    pub fn latest(&self) -> Option<i32> {
        self.entries.last().map(|entry| entry.epoch)
    }

    /// Ignores an epoch that is not new. An epoch that got no records is forgotten.
    pub fn begin(&mut self, epoch: i32, start_offset: i64) {
        if epoch > self.latest().unwrap_or(-1) {
            self.truncate_to(start_offset);
            self.entries.push(Entry {
                epoch,
                start_offset,
            });
        }
    }

    /// Notes a batch at the end of the log. A later epoch in which this replica led, but wrote
    /// nothing, gives way to it.
    pub fn record(&mut self, epoch: i32, base_offset: i64) {
        if self.latest() != Some(epoch) {
            self.truncate_to(base_offset);
            self.begin(epoch, base_offset);
        }
    }

    /// The nearest epoch at or below `epoch`, and the offset at which the next one began.
    pub fn end_of(&self, epoch: i32, log_end_offset: i64) -> Option<(i32, i64)> {
        if self.latest() == Some(epoch) {
            return Some((epoch, log_end_offset));
        }
        let next = self.entries.partition_point(|entry| entry.epoch <= epoch);
        let nearest = next
            .checked_sub(1)
            .map_or(epoch, |index| self.entries[index].epoch);
        Some((
            nearest,
            self.entries.get(next).filter(|_| epoch >= 0)?.start_offset,
        ))
    }

    pub fn at(&self, offset: i64) -> Option<i32> {
        let next = self
            .entries
            .partition_point(|entry| entry.start_offset <= offset);
        Some(self.entries[next.checked_sub(1)?].epoch)
    }

    pub fn start_offsets(&self) -> impl Iterator<Item = i64> {
        self.entries.iter().map(|entry| entry.start_offset)
    }

    pub fn truncate_to(&mut self, end_offset: i64) {
        self.entries.retain(|entry| entry.start_offset < end_offset);
    }

    pub fn advance_start(&mut self, start_offset: i64) {
        self.before_start = self.at(start_offset - 1).or(self.before_start);
        let next = self
            .entries
            .partition_point(|entry| entry.start_offset <= start_offset);
        if let Some(first) = next.checked_sub(1) {
            self.entries.drain(..first);
            self.entries[0].start_offset = start_offset;
        }
    }

    /// Kafka's `leader-epoch-checkpoint`.
    pub fn to_kafka_file(&self) -> String {
        self.entries
            .iter()
            .fold(format!("0\n{}\n", self.entries.len()), |mut text, entry| {
                let _ = writeln!(text, "{} {}", entry.epoch, entry.start_offset);
                text
            })
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        let before = self.before_start.map(|epoch| Entry {
            epoch,
            start_offset: BEFORE_START,
        });
        let all = [before.as_slice(), &self.entries].concat();
        put_list(out, all.iter(), |out, entry| {
            out.put_i32(entry.epoch);
            out.put_i64(entry.start_offset);
        });
    }

    pub fn decode(input: &mut &[u8]) -> Decoded<Self> {
        let entry = |input: &mut &[u8]| {
            Ok(Entry {
                epoch: input.try_get_i32()?,
                start_offset: input.try_get_i64()?,
            })
        };
        let mut entries: Vec<_> = get_list(input, entry)?;
        let has_before = (entries.first()).is_some_and(|it| it.start_offset == BEFORE_START);
        Ok(Self {
            before_start: has_before.then(|| entries.remove(0).epoch),
            entries,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_epoch_ends_where_the_next_began() {
        let mut epochs = Epochs::default();
        for (epoch, start) in [(1, 0), (2, 10), (3, 10), (6, 20)] {
            epochs.begin(epoch, start);
        }
        let ends: Vec<_> = [-1, 0, 2, 3, 6, 7]
            .map(|epoch| epochs.end_of(epoch, 25))
            .into();
        assert_eq!(
            ends,
            [
                None,
                Some((0, 0)),
                Some((1, 10)),
                Some((3, 20)),
                Some((6, 25)),
                None
            ]
        );
        epochs.advance_start(15);
        assert_eq!(epochs.to_kafka_file(), "0\n2\n3 15\n6 20\n");
        assert_eq!(
            [14, 19, 20].map(|offset| epochs.at(offset)),
            [None, Some(3), Some(6)]
        );
    }
}
