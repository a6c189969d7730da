//! A segment's index in memory: the entries of Kafka's two index files that are not saved yet, and
//! the sparser marks by which Klamm finds its way.

use bytes::{Buf, BufMut};
use klamm_protocol::batch::Header;

use super::summary::Extent;
use crate::codec::Decoded;
use crate::options::KIB;

const OFFSET_ENTRY_BYTES: usize = 8;
const TIME_ENTRY_BYTES: usize = 12;

/// The least distance between marks, and so about the longest walk to a batch.
const MARK_INTERVAL_BYTES: u64 = 64 * KIB;

/// How far the entries have come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Progress {
    pub extent: Extent,
    last_entry_position: u64,
    last_entry_timestamp: i64,
}

/// The start of an index file that is known to be right. The files are never synced, so they are
/// checked against this when they are loaded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct SavedPrefix {
    pub bytes: u32,
    pub checksum: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SavedIndex {
    pub progress: Progress,
    /// Of the offset index and of the time index.
    pub prefixes: [SavedPrefix; 2],
    /// Both files exist, hold nothing else, and have the closing time entry.
    pub complete: bool,
}

impl SavedIndex {
    pub fn empty(base_offset: i64) -> Self {
        Self {
            progress: Progress {
                extent: Extent::empty(base_offset),
                last_entry_position: 0,
                last_entry_timestamp: -1,
            },
            prefixes: Default::default(),
            complete: false,
        }
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        self.progress.extent.encode(out);
        out.put_u64(self.progress.last_entry_position);
        out.put_i64(self.progress.last_entry_timestamp);
        for prefix in self.prefixes {
            out.put_u32(prefix.bytes);
            out.put_u32(prefix.checksum);
        }
        out.put_u8(self.complete.into());
    }

    pub fn decode(input: &mut &[u8]) -> Decoded<Self> {
        let prefix = |input: &mut &[u8]| -> Decoded<_> {
            Ok(SavedPrefix {
                bytes: input.try_get_u32()?,
                checksum: input.try_get_u32()?,
            })
        };
        Ok(Self {
            progress: Progress {
                extent: Extent::decode(input)?,
                last_entry_position: input.try_get_u64()?,
                last_entry_timestamp: input.try_get_i64()?,
            },
            prefixes: [prefix(input)?, prefix(input)?],
            complete: input.try_get_u8()? != 0,
        })
    }
}

/// A batch whose position is known.
#[derive(Clone, Copy, Debug)]
pub(super) struct Mark {
    pub last_offset: i64,
    /// The largest in the segment, up to and including this batch.
    pub max_timestamp: i64,
    position: u32,
    /// Whether this process wrote or has checked the batches from here to the next mark.
    pub checked: bool,
}

impl Mark {
    pub fn position(&self) -> u64 {
        self.position.into()
    }
}

pub(super) struct Index {
    base_offset: i64,
    pub progress: Progress,
    /// Of the offset index and of the time index.
    pub unsaved: [Vec<u8>; 2],
    /// The first stands before all offsets and times, at position 0.
    pub marks: Vec<Mark>,
}

impl Index {
    pub fn empty(base_offset: i64) -> Self {
        Self {
            base_offset,
            progress: SavedIndex::empty(base_offset).progress,
            unsaved: Default::default(),
            marks: vec![Mark {
                last_offset: base_offset - 1,
                max_timestamp: i64::MIN,
                position: 0,
                checked: true,
            }],
        }
    }

    /// From the saved prefixes of the two files.
    pub fn from_files(base_offset: i64, progress: Progress, files: [&[u8]; 2]) -> Self {
        let mut index = Self::empty(base_offset);
        index.progress = progress;
        index.marks[0].checked = progress.extent.size == 0;
        let mut times = files[1]
            .chunks_exact(TIME_ENTRY_BYTES)
            .map(|mut entry| (entry.get_i64(), entry.get_u32()))
            .peekable();
        let mut max_timestamp = -1;
        for mut entry in files[0].chunks_exact(OFFSET_ENTRY_BYTES) {
            let (relative_offset, position) = (entry.get_u32(), entry.get_u32());
            while let Some(time) = times.next_if(|time| time.1 <= relative_offset) {
                max_timestamp = time.0;
            }
            index.mark(Mark {
                last_offset: base_offset + i64::from(relative_offset),
                max_timestamp,
                position,
                checked: false,
            });
        }
        index
    }

    fn mark(&mut self, mark: Mark) {
        let last = self.marks[self.marks.len() - 1];
        let first_checked = mark.checked && !last.checked;
        if first_checked || mark.position() >= last.position() + MARK_INTERVAL_BYTES {
            self.marks.push(mark);
        }
    }

    /// Takes the segment's next batch, which is known to be sound.
    pub fn add(&mut self, header: &Header, interval_bytes: u64) {
        let position = self.progress.extent.size;
        self.progress.extent.add(header);
        if position - self.progress.last_entry_position > interval_bytes {
            self.progress.last_entry_position = position;
            self.unsaved[0].put_u32((header.last_offset() - self.base_offset) as u32);
            self.unsaved[0].put_u32(position as u32);
            self.add_time_entry();
        }
        self.mark(Mark {
            last_offset: header.last_offset(),
            max_timestamp: self.progress.extent.max_timestamp,
            position: position as u32,
            checked: true,
        });
    }

    /// Enters the largest timestamp so far, if it has grown.
    pub fn add_time_entry(&mut self) {
        let extent = self.progress.extent;
        if extent.max_timestamp > self.progress.last_entry_timestamp {
            self.progress.last_entry_timestamp = extent.max_timestamp;
            self.unsaved[1].put_i64(extent.max_timestamp);
            self.unsaved[1].put_u32((extent.max_timestamp_offset - self.base_offset) as u32);
        }
    }

    /// The time index keeps one entry free for its closing one.
    pub fn is_full(&self, saved: &SavedIndex, limit_bytes: u64) -> bool {
        let room = [OFFSET_ENTRY_BYTES, 2 * TIME_ENTRY_BYTES];
        (0..2).any(|file| {
            let bytes = saved.prefixes[file].bytes as usize + self.unsaved[file].len();
            (bytes + room[file]) as u64 > limit_bytes
        })
    }

    /// The index of the last mark at or before `position`.
    pub fn mark_at(&self, position: u64) -> usize {
        self.marks
            .partition_point(|mark| mark.position() <= position)
            - 1
    }

    /// Where the batches of a mark end.
    pub fn end_of_mark(&self, mark: usize) -> u64 {
        self.marks
            .get(mark + 1)
            .map_or(self.progress.extent.size, Mark::position)
    }
}
