//! The record of a committed offset.

use bytes::BufMut;
use klamm_protocol::Reader;
use uuid::Uuid;

use super::Versions;
use crate::machine::Unreadable;

/// Has the same key and values as [`TYPE`]. Only read.
pub const LEGACY_TYPE: i16 = 0;
pub const TYPE: i16 = 1;

const VERSIONS: Versions = Versions {
    record_type: TYPE,
    latest: 4,
    flexible_from: 4,
};
const TOPIC_ID_TAG: u8 = 0;
/// What the framing, the key and the value of a small record take besides their strings.
const FIXED_BYTES: usize = 8 + 10 + 42;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OffsetKey<'a> {
    pub group: &'a str,
    pub topic: &'a str,
    pub partition: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OffsetValue<'a> {
    pub offset: i64,
    pub leader_epoch: i32,
    pub metadata: &'a str,
    pub commit_timestamp: i64,
    /// From a client that chose its own retention. The one version that holds it has no leader
    /// epoch or topic id.
    pub expire_timestamp: Option<i64>,
    /// Nil if unknown.
    pub topic_id: Uuid,
}

impl<'a> OffsetKey<'a> {
    pub fn read(mut fields: Reader<'a>) -> Option<Self> {
        Some(Self {
            group: fields.text()?,
            topic: fields.text()?,
            partition: fields.i32()?,
        })
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        let mut fields = VERSIONS.key(out);
        fields.string(Some(self.group));
        fields.string(Some(self.topic));
        fields.out.put_i32(self.partition);
    }

    /// About what a record takes in a batch, without its metadata.
    pub fn record_bytes(group: &str, topic: &str) -> usize {
        FIXED_BYTES + group.len() + topic.len()
    }
}

impl<'a> OffsetValue<'a> {
    pub fn read(value: &'a [u8]) -> Result<Self, Unreadable> {
        VERSIONS.read(value, |version, fields| {
            let mut value = Self {
                offset: fields.i64()?,
                leader_epoch: if version >= 3 { fields.i32()? } else { -1 },
                metadata: fields.text()?,
                commit_timestamp: fields.i64()?,
                expire_timestamp: None,
                topic_id: Uuid::nil(),
            };
            if version == 1 {
                value.expire_timestamp = Some(fields.i64()?).filter(|&at| at != -1);
            }
            fields.tags(|tag, mut field| {
                if tag == u32::from(TOPIC_ID_TAG) {
                    value.topic_id = field.uuid()?;
                }
                Some(())
            })?;
            Some(value)
        })
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        let version = self.expire_timestamp.map_or(VERSIONS.latest, |_| 1);
        let mut fields = VERSIONS.value(version, out);
        fields.out.put_i64(self.offset);
        if version >= 3 {
            fields.out.put_i32(self.leader_epoch);
        }
        fields.string(Some(self.metadata));
        fields.out.put_i64(self.commit_timestamp);
        match self.expire_timestamp {
            Some(at) => fields.out.put_i64(at),
            None if self.topic_id.is_nil() => fields.tags(0),
            None => {
                fields.tags(1);
                fields.tagged(TOPIC_ID_TAG, self.topic_id.as_bytes());
            }
        }
    }
}
