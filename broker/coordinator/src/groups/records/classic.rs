//! The record of a classic group: one generation with its members and their assignments.

use bytes::BufMut;
use klamm_protocol::Reader;

use super::Versions;
use crate::machine::Unreadable;

pub const TYPE: i16 = 2;

const VERSIONS: Versions = Versions {
    record_type: TYPE,
    latest: 4,
    flexible_from: 4,
};
/// Version 4 adds no field, so Kafka goes on writing this one.
const WRITTEN_VERSION: i16 = 3;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GroupValue<'a> {
    /// Empty until the group has had a member.
    pub protocol_type: &'a str,
    pub generation: i32,
    pub protocol: Option<&'a str>,
    pub leader: Option<&'a str>,
    /// When the group came into this state, or -1.
    pub state_timestamp: i64,
    pub members: Vec<MemberValue<'a>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MemberValue<'a> {
    pub id: &'a str,
    pub instance_id: Option<&'a str>,
    pub client_id: &'a str,
    pub client_host: &'a str,
    pub rebalance_timeout_ms: i32,
    pub session_timeout_ms: i32,
    /// Its metadata for the group's protocol.
    pub subscription: &'a [u8],
    pub assignment: &'a [u8],
}

pub fn write_key(group: &str, out: &mut Vec<u8>) {
    VERSIONS.key(out).string(Some(group));
}

impl<'a> GroupValue<'a> {
    pub fn read(value: &'a [u8]) -> Result<Self, Unreadable> {
        VERSIONS.read(value, |version, fields| {
            let value = Self {
                protocol_type: fields.text()?,
                generation: fields.i32()?,
                protocol: fields.nullable_text()?,
                leader: fields.nullable_text()?,
                state_timestamp: if version >= 2 { fields.i64()? } else { -1 },
                members: (0..fields.count()?)
                    .map(|_| MemberValue::read(version, fields))
                    .collect::<Option<_>>()?,
            };
            fields.skip_tags()?;
            Some(value)
        })
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        let mut fields = VERSIONS.value(WRITTEN_VERSION, &mut bytes);
        fields.string(Some(self.protocol_type));
        fields.out.put_i32(self.generation);
        fields.string(self.protocol);
        fields.string(self.leader);
        fields.out.put_i64(self.state_timestamp);
        fields.length(Some(self.members.len()));
        for member in &self.members {
            fields.string(Some(member.id));
            fields.string(member.instance_id);
            fields.string(Some(member.client_id));
            fields.string(Some(member.client_host));
            fields.out.put_i32(member.rebalance_timeout_ms);
            fields.out.put_i32(member.session_timeout_ms);
            fields.bytes(member.subscription);
            fields.bytes(member.assignment);
        }
        bytes
    }
}

impl<'a> MemberValue<'a> {
    fn read(version: i16, fields: &mut Reader<'a>) -> Option<Self> {
        let mut member = Self {
            id: fields.text()?,
            instance_id: match version {
                3.. => fields.nullable_text()?,
                _ => None,
            },
            client_id: fields.text()?,
            client_host: fields.text()?,
            rebalance_timeout_ms: if version >= 1 { fields.i32()? } else { -1 },
            session_timeout_ms: fields.i32()?,
            subscription: fields.nullable_bytes()??,
            assignment: fields.nullable_bytes()??,
        };
        if member.rebalance_timeout_ms == -1 {
            member.rebalance_timeout_ms = member.session_timeout_ms;
        }
        fields.skip_tags()?;
        Some(member)
    }
}
