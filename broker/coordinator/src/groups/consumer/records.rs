//! A consumer group's records, in Kafka's layouts. Every value is at version 0, which is flexible.

use std::sync::Arc;

use bytes::{BufMut, Bytes};
use klamm_protocol::{Reader, Writer};

use super::member::{ClassicProfile, Grant, Profile, Progress, Stage};
use crate::groups::Turn;
use crate::groups::records::Versions;
use crate::groups::roster::{Partition, TopicSet, read_partitions, write_partitions};
use crate::machine::Unreadable;

const VERSION: i16 = 0;

const GROUP_EPOCH: i16 = 3;
const PROFILE: i16 = 5;
const TARGET_EPOCH: i16 = 6;
const TARGET: i16 = 7;
const PROGRESS: i16 = 8;
const RESOLVED_REGEX: i16 = 16;

/// A record without its group. `None` is a tombstone.
#[derive(Debug, PartialEq)]
pub enum Record<'a> {
    /// With the hash of the group's topics. Its tombstone ends the group.
    GroupEpoch(Option<(i32, i64)>),
    /// With the time of the assignment.
    TargetEpoch(Option<(i32, i64)>),
    /// Its tombstone ends the member.
    Profile(&'a str, Option<Profile>),
    Target(&'a str, Option<Vec<Partition>>),
    Progress(&'a str, Option<Progress>),
    /// With the time at which the topics were found.
    ResolvedRegex(&'a str, Option<(TopicSet, i64)>),
}

type Out<'a, 'b> = &'a mut Writer<'b, Vec<u8>>;

pub fn is_consumer_record(record_type: i16) -> bool {
    matches!(
        record_type,
        GROUP_EPOCH | PROFILE..=PROGRESS | RESOLVED_REGEX
    )
}

impl<'a> Record<'a> {
    pub fn write(&self, group_id: &str, turn: &mut Turn<'_>) {
        let key = |record_type| (record_type, group_id, None);
        let named = |record_type, name| (record_type, group_id, Some(name));
        match self {
            Self::GroupEpoch(value) => put(turn, key(GROUP_EPOCH), value, write_epoch),
            Self::TargetEpoch(value) => put(turn, key(TARGET_EPOCH), value, write_epoch),
            Self::Profile(id, value) => put(turn, named(PROFILE, *id), value, write_profile),
            Self::Target(id, value) => put(turn, named(TARGET, *id), value, |out, target| {
                write_partitions(out, target);
                out.tags(0);
            }),
            Self::Progress(id, value) => put(turn, named(PROGRESS, *id), value, write_progress),
            Self::ResolvedRegex(regex, value) => {
                put(turn, named(RESOLVED_REGEX, *regex), value, write_resolved);
            }
        }
    }

    /// `key` is what follows the type. Gives the group's id too.
    pub fn read(
        record_type: i16,
        mut key: Reader<'a>,
        value: Option<&[u8]>,
    ) -> Result<(&'a str, Self), Unreadable> {
        let mut name = || key.text().ok_or(Unreadable::Malformed);
        let group_id = name()?;
        let value = (record_type, value);
        let record = match record_type {
            GROUP_EPOCH => Self::GroupEpoch(get(value, read_epoch)?),
            TARGET_EPOCH => Self::TargetEpoch(get(value, read_epoch)?),
            PROFILE => Self::Profile(name()?, get(value, read_profile)?),
            TARGET => Self::Target(name()?, get(value, read_partitions)?),
            PROGRESS => Self::Progress(name()?, get(value, read_progress)?),
            RESOLVED_REGEX => Self::ResolvedRegex(name()?, get(value, read_resolved)?),
            _ => return Err(Unreadable::UnknownType(record_type)),
        };
        Ok((group_id, record))
    }
}

fn versions(record_type: i16) -> Versions {
    Versions {
        record_type,
        latest: VERSION,
        flexible_from: VERSION,
    }
}

fn put<T>(
    turn: &mut Turn<'_>,
    (record_type, group_id, name): (i16, &str, Option<&str>),
    value: &Option<T>,
    write: impl FnOnce(Out, &T),
) {
    let versions = versions(record_type);
    let key = |out: &mut Vec<u8>| {
        let mut writer = versions.key(out);
        ([group_id].into_iter().chain(name)).for_each(|text| writer.string(Some(text)));
    };
    match value {
        Some(value) => turn.write(key, |out| write(&mut versions.value(VERSION, out), value)),
        None => turn.write_tombstone(key),
    }
}

fn get<T>(
    (record_type, value): (i16, Option<&[u8]>),
    read: impl FnOnce(&mut Reader<'_>) -> Option<T>,
) -> Result<Option<T>, Unreadable> {
    let read = |value| versions(record_type).read(value, |_, fields| read(fields));
    value.map(read).transpose()
}

/// Ends a structure with its one tagged field, whose tag is 0.
fn write_tagged(writer: Out, write: impl FnOnce(Out)) {
    let mut field = Vec::new();
    write(&mut Writer {
        out: &mut field,
        flexible: true,
    });
    writer.tags(1);
    writer.tagged(0, &field);
}

/// Ends a structure, and gives the field with tag 0 if it is there.
fn read_tagged<'a>(reader: &mut Reader<'a>) -> Option<Option<Reader<'a>>> {
    let mut found = None;
    reader.tags(|tag, field| {
        found = found.or((tag == 0).then_some(field));
        Some(())
    })?;
    Some(found)
}

fn write_epoch(writer: Out, (epoch, detail): &(i32, i64)) {
    writer.out.put_i32(*epoch);
    write_tagged(writer, |field| field.out.put_i64(*detail));
}

fn read_epoch(reader: &mut Reader<'_>) -> Option<(i32, i64)> {
    let epoch = reader.i32()?;
    let detail = read_tagged(reader)?.map_or(Some(0), |mut field| field.i64())?;
    Some((epoch, detail))
}

fn write_names(writer: Out, topics: &TopicSet) {
    writer.length(Some(topics.names().len()));
    (topics.names().iter()).for_each(|name| writer.string(Some(name)));
}

fn read_names(reader: &mut Reader<'_>) -> Option<TopicSet> {
    (0..reader.count()?).map(|_| reader.text()).collect()
}

fn write_resolved(writer: Out, (topics, found_at_ms): &(TopicSet, i64)) {
    write_names(writer, topics);
    // Kafka's version of the metadata. Here a coordinator looks at every topic again once loaded.
    writer.out.put_i64(0);
    writer.out.put_i64(*found_at_ms);
    writer.tags(0);
}

fn read_resolved(reader: &mut Reader<'_>) -> Option<(TopicSet, i64)> {
    let (topics, _version) = (read_names(reader)?, reader.i64()?);
    Some((topics, reader.i64()?))
}

/// One of these starts a tagged structure that may be null.
const NULL: u8 = 0;
const PRESENT: u8 = 1;

fn write_profile(writer: Out, profile: &Profile) {
    writer.string(profile.instance_id.as_deref());
    writer.string(profile.rack_id.as_deref());
    writer.string(Some(&profile.client_id));
    writer.string(Some(&profile.client_host));
    write_names(writer, &profile.topics);
    writer.string(Some(profile.regex.as_deref().unwrap_or_default()));
    writer.out.put_i32(profile.rebalance_timeout_ms);
    writer.string(profile.assignor.as_deref());
    write_tagged(writer, |field| {
        // Kafka takes a member without this field for a classic one.
        let Some(classic) = &profile.classic else {
            return field.out.put_u8(NULL);
        };
        field.out.put_u8(PRESENT);
        field.out.put_i32(classic.session_timeout_ms);
        field.length(Some(classic.protocols.len()));
        for (name, subscription) in &classic.protocols {
            field.string(Some(name));
            field.bytes(subscription);
            field.tags(0);
        }
        field.tags(0);
    });
}

fn read_profile(reader: &mut Reader<'_>) -> Option<Profile> {
    Some(Profile {
        instance_id: reader.nullable_text()?.map(Arc::from),
        rack_id: reader.nullable_text()?.map(Arc::from),
        client_id: reader.text()?.into(),
        client_host: reader.text()?.into(),
        topics: read_names(reader)?,
        regex: (reader.nullable_text()?.filter(|it| !it.is_empty())).map(Arc::from),
        rebalance_timeout_ms: reader.i32()?,
        assignor: reader.nullable_text()?.map(Arc::from),
        classic: match read_tagged(reader)? {
            Some(mut field) if field.input.first() == Some(&PRESENT) => {
                field.fixed::<1>()?;
                Some(Arc::new(read_classic(&mut field)?))
            }
            _ => None,
        },
    })
}

fn read_classic(reader: &mut Reader<'_>) -> Option<ClassicProfile> {
    let session_timeout_ms = reader.i32()?;
    let protocols = (0..reader.count()?).map(|_| {
        let protocol = (reader.text()?, reader.nullable_bytes()??);
        reader.skip_tags()?;
        Some((protocol.0.into(), Bytes::copy_from_slice(protocol.1)))
    });
    let protocols: Vec<_> = protocols.collect::<Option<_>>()?;
    (!protocols.is_empty()).then_some(ClassicProfile {
        session_timeout_ms,
        protocols,
    })
}

fn write_progress(writer: Out, progress: &Progress) {
    writer.out.put_i32(progress.epoch);
    writer.out.put_i32(progress.previous_epoch);
    writer.out.put_u8(progress.stage as u8);
    write_grants(writer, &progress.assigned);
    write_grants(writer, &progress.revoking);
    writer.tags(0);
}

fn read_progress(reader: &mut Reader<'_>) -> Option<Progress> {
    let epoch = reader.i32()?;
    Some(Progress {
        epoch,
        previous_epoch: reader.i32()?,
        stage: match reader.fixed()? {
            [0] => Stage::Stable,
            [1] => Stage::Revoking,
            [2] => Stage::Waiting,
            _ => return None,
        },
        assigned: read_grants(reader, epoch)?,
        revoking: read_grants(reader, epoch)?,
    })
}

fn write_grants(writer: Out, grants: &[Grant]) {
    let topics = || grants.chunk_by(|one, next| one.partition.topic == next.partition.topic);
    writer.length(Some(topics().count()));
    for topic in topics() {
        writer.out.put_slice(topic[0].partition.topic.as_bytes());
        writer.length(Some(topic.len()));
        (topic.iter()).for_each(|grant| writer.out.put_i32(grant.partition.index));
        write_tagged(writer, |epochs| {
            epochs.length(Some(topic.len()));
            (topic.iter()).for_each(|grant| epochs.out.put_i32(grant.epoch));
        });
    }
}

/// A partition without an epoch of its own counts as given at the member's.
fn read_grants(reader: &mut Reader<'_>, epoch: i32) -> Option<Vec<Grant>> {
    let mut grants = Vec::new();
    for _ in 0..reader.count()? {
        let (topic, first) = (reader.uuid()?, grants.len());
        for _ in 0..reader.count()? {
            let index = reader.i32()?;
            let partition = Partition { topic, index };
            grants.push(Grant { partition, epoch });
        }
        if let Some(mut epochs) = read_tagged(reader)?
            && epochs.count() == Some(grants.len() - first)
        {
            for grant in &mut grants[first..] {
                grant.epoch = epochs.i32()?;
            }
        }
    }
    grants.sort();
    grants.shrink_to_fit();
    Some(grants)
}
