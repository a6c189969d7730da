//! What logs and files are called, and which shard a log belongs to.

use std::path::{Path, PathBuf};

use uuid::Uuid;

use crate::journal::JournalKind;

/// The longest file name that Linux file systems take.
const MAX_NAME_BYTES: usize = 255;

pub(crate) const DELETED_SUFFIX: &str = "-delete";
pub(crate) const STRAY_SUFFIX: &str = "-stray";
pub(crate) const TEMPORARY_SUFFIX: &str = ".tmp";
/// Says that a log directory may have had logs that no store knows of any more.
pub(crate) const INCOMPLETE_FILE: &str = "klamm.incomplete";
pub(crate) const TOPIC_ID_FILE: &str = "partition.metadata";
/// What that file holds before the id.
pub(crate) const TOPIC_ID_PREFIX: &str = "version: 0\ntopic_id: ";
pub(crate) const EPOCHS_FILE: &str = "leader-epoch-checkpoint";

/// The shard that owns a partition. It depends on the topic's name and not on its id, so that a
/// topic created again meets its predecessor's directory on the same shard. Stored data relies on
/// it: changing it needs a new layout version.
pub fn shard_of(topic: &str, partition: i32, shards: usize) -> usize {
    (crc32c::crc32c(topic.as_bytes()) as usize + partition.unsigned_abs() as usize) % shards
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LogName {
    pub topic: String,
    pub partition: i32,
    pub topic_id: Uuid,
}

impl LogName {
    pub(crate) fn directory_name(&self) -> String {
        format!("{}-{}", self.topic, self.partition)
    }

    pub(crate) fn fits_file_system(&self) -> bool {
        self.directory_name().len() <= MAX_NAME_BYTES
    }

    /// A name of Kafka's form for a directory that no longer is this partition's.
    pub(crate) fn retired_name(&self, unique: Uuid, suffix: &str) -> String {
        let end = format!("-{}.{}{suffix}", self.partition, unique.simple());
        let room = MAX_NAME_BYTES - end.len();
        format!(
            "{}{end}",
            &self.topic[..self.topic.floor_char_boundary(room)]
        )
    }
}

/// The topic and partition in the name of a partition's directory.
pub(crate) fn parse_directory_name(name: &str) -> Option<(&str, i32)> {
    let (topic, partition) = name.rsplit_once('-')?;
    Some((topic, partition.parse().ok()?))
}

/// Whether [`LogName::retired_name`] gave this name to a deleted partition's directory.
pub(crate) fn is_deleted_name(name: &str) -> bool {
    let parts = name.strip_suffix(DELETED_SUFFIX);
    let parts = parts.and_then(|rest| rest.rsplit_once('.'));
    parts.is_some_and(|(_, unique)| Uuid::try_parse(unique).is_ok())
}

/// The files that are named after an offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum FileKind {
    Log,
    OffsetIndex,
    TimeIndex,
    Snapshot,
    /// A segment's shorter copy, until it has replaced the segment.
    Swap,
    /// A compacted segment, until it has replaced its sources. Its number is no offset, but the
    /// serial of the journal entry that commits it.
    Cleaned,
}

impl FileKind {
    const ALL: [Self; 6] = [
        Self::Log,
        Self::OffsetIndex,
        Self::TimeIndex,
        Self::Snapshot,
        Self::Swap,
        Self::Cleaned,
    ];

    /// The files that a segment has besides its batches.
    pub const COMPANIONS: [Self; 3] = [Self::OffsetIndex, Self::TimeIndex, Self::Snapshot];

    fn extension(self) -> &'static str {
        match self {
            Self::Log => "log",
            Self::OffsetIndex => "index",
            Self::TimeIndex => "timeindex",
            Self::Snapshot => "snapshot",
            Self::Swap => "log.swap",
            Self::Cleaned => "log.cleaned",
        }
    }

    pub fn path(self, directory: &Path, offset: i64) -> PathBuf {
        directory.join(format!("{offset:020}.{}", self.extension()))
    }

    pub fn parse(name: &str) -> Option<(i64, Self)> {
        let (offset, extension) = name.split_once('.')?;
        let kind = Self::ALL
            .into_iter()
            .find(|kind| kind.extension() == extension)?;
        Some((offset.parse().ok().filter(|_| offset.len() == 20)?, kind))
    }
}

/// The names of one store's own files in the log directory.
#[derive(Clone, Copy, Debug)]
pub(crate) struct StoreFiles {
    /// Counts changes of the number of shards.
    pub layout: u64,
    pub shard: usize,
}

impl StoreFiles {
    /// The layout that a file belongs to, if it is any store's.
    pub fn layout_of(name: &str) -> Option<u64> {
        let (layout, rest) = name.strip_prefix("klamm-")?.split_once("-shard")?;
        let files = Self {
            layout: layout.parse().ok()?,
            shard: rest.split(['.', '-']).next()?.parse().ok()?,
        };
        let is_journal = |kind| files.journal_number(kind, name).is_some();
        let is_own = name.trim_end_matches(TEMPORARY_SUFFIX) == files.checkpoint()
            || name == files.reserve()
            || JournalKind::ALL.into_iter().any(is_journal);
        is_own.then_some(files.layout)
    }

    fn stem(self) -> String {
        format!("klamm-{}-shard{}", self.layout, self.shard)
    }

    pub fn checkpoint(self) -> String {
        format!("{}.checkpoint", self.stem())
    }

    pub fn reserve(self) -> String {
        format!("{}.reserve", self.stem())
    }

    fn journal_prefix(self, kind: JournalKind) -> String {
        match kind {
            JournalKind::Synced => format!("{}-synced", self.stem()),
            JournalKind::Unsynced => format!("{}-unsynced", self.stem()),
        }
    }

    pub fn journal(self, kind: JournalKind, number: u32) -> String {
        format!("{}{number}.journal", self.journal_prefix(kind))
    }

    pub fn journal_number(self, kind: JournalKind, name: &str) -> Option<u32> {
        let rest = name.strip_prefix(&self.journal_prefix(kind))?;
        rest.strip_suffix(".journal")?.parse().ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn placement_is_part_of_the_stored_format() {
        // The CRC-32C of "123456789" is 0xE3069283.
        assert_eq!(shard_of("123456789", 0, 16), 3);
        assert_eq!(shard_of("123456789", 14, 16), 1);
    }

    #[test]
    fn the_longest_topic_can_be_retired() {
        let name = LogName {
            topic: "t".repeat(249),
            partition: 12345,
            topic_id: Uuid::nil(),
        };
        let retired = name.retired_name(Uuid::max(), DELETED_SUFFIX);
        assert_eq!(retired.len(), MAX_NAME_BYTES);
        assert_eq!(parse_directory_name(&retired), None);
        assert!(is_deleted_name(&retired));
    }
}
