//! The coordinator of the groups and committed offsets in one partition of `__consumer_offsets`.
//!
//! This file only sends each command, record and timer to its owner. Each kind of group has a
//! module, and [`group`] says what the parts that serve all kinds may ask of one.

mod admin;
mod classic;
mod command;
mod consumer;
mod group;
mod offsets;
mod records;
mod refusal;
mod roster;
mod settings;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub use command::{Client, Command, Reply, Request};
use group::Group;
use kafka_protocol::protocol::StrBytes;
use klamm_protocol::ErrorCode;
use offsets::Offsets;
pub use settings::Settings;

use crate::machine::{self, Machine, Token, Unreadable};
use crate::{Allowance, Map};

type Turn<'a> = machine::Turn<'a, GroupCoordinator>;

pub struct GroupCoordinator {
    settings: Arc<Settings>,
    allowance: Allowance,
    /// A group that has only ever committed offsets is not here.
    groups: Map<Arc<str>, Group>,
    /// Apart from the groups, since they outlast a group's change of kind.
    offsets: Offsets,
    sweep: offsets::Sweep,
    topic_log: roster::TopicLog,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Timer {
    Classic(classic::Timer),
    Consumer(consumer::Timer),
    /// A walk that deletes offsets is due to begin or go on.
    Sweep(offsets::Reason),
}

impl GroupCoordinator {
    pub fn new(settings: Arc<Settings>, allowance: Allowance) -> Self {
        Self {
            settings,
            groups: Map::default(),
            offsets: Offsets::new(allowance.clone()),
            sweep: offsets::Sweep::default(),
            topic_log: roster::TopicLog::default(),
            allowance,
        }
    }

    pub fn set_settings(&mut self, settings: Arc<Settings>) {
        self.settings = settings;
    }

    /// No reply means that it has been given, or will be, through `turn`.
    fn answer(
        &mut self,
        token: Token,
        command: &Command,
        turn: &mut Turn<'_>,
    ) -> Result<Option<Reply>, ErrorCode> {
        command.request.check_group_id()?;
        let version = command.version;
        let id = command.request.group_id();
        if id.is_some_and(|id| self.sweep.is_deleting(id)) {
            return Err(ErrorCode::CoordinatorLoadInProgress);
        }
        let group = id.and_then(|id| self.groups.get(id.as_str()));
        // An empty consumer group is left to the classic code, which knows no member of it and
        // replaces it if one joins.
        let has_consumers = matches!(group, Some(Group::Consumer(group)) if !group.is_empty());
        Ok(Some(match &command.request {
            Request::Join(request, client) if has_consumers => {
                self.join_consumer_group(request, client, version, turn)?
            }
            Request::Sync(request) if has_consumers => {
                Reply::Sync(self.sync_consumer_group(request, turn)?)
            }
            Request::Heartbeat(request) if has_consumers => {
                Reply::Heartbeat(self.heartbeat_in_consumer_group(request, turn)?)
            }
            Request::Leave(request) if has_consumers => {
                Reply::Leave(self.leave_consumer_group(request, version, turn))
            }
            Request::ConsumerHeartbeat(request, client) => {
                Reply::ConsumerHeartbeat(self.consumer_heartbeat(request, client, version, turn))
            }
            Request::ConsumerDescribe(group_id) => Reply::ConsumerDescribe(self.describe_consumer(
                group_id,
                version,
                turn.world.catalog,
            )),
            Request::Join(request, client) => {
                let waiter = classic::Waiter { token, version };
                self.join_classic(waiter, request, client, turn)?;
                return Ok(None);
            }
            Request::Sync(request) => {
                self.sync_classic(token, request, turn)?;
                return Ok(None);
            }
            Request::Heartbeat(request) => Reply::Heartbeat(self.heartbeat_classic(request, turn)?),
            Request::Leave(request) => Reply::Leave(self.leave_classic(request, version, turn)),
            Request::CommitOffsets(request) => {
                Reply::CommitOffsets(self.commit_offsets(request, version, turn))
            }
            Request::FetchOffsets(request) => {
                Reply::FetchOffsets(self.fetch_offsets(request, version, turn.world.catalog)?)
            }
            Request::DeleteOffsets(request) => {
                Reply::DeleteOffsets(self.delete_offsets(request, turn)?)
            }
            Request::List(request) => Reply::List(self.list(request)),
            Request::Describe(group_id) => Reply::Describe(self.describe(group_id, version)),
            Request::Delete(group_id) => {
                self.delete(token, group_id, turn)?;
                return Ok(None);
            }
        }))
    }
}

impl Machine for GroupCoordinator {
    type Command = Command;
    type Reply = Reply;
    type Timer = Timer;

    fn replay(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<(), Unreadable> {
        let (record_type, key) = records::open_key(key)?;
        match record_type {
            records::offset::LEGACY_TYPE | records::offset::TYPE => self.offsets.replay(key, value),
            records::classic::TYPE => self.replay_classic(key, value),
            _ if consumer::is_consumer_record(record_type) => {
                self.replay_consumer(record_type, key, value)
            }
            _ => Err(Unreadable::UnknownType(record_type)),
        }
    }

    fn start(&mut self, turn: &mut Turn<'_>) {
        for group in self.groups.values_mut() {
            match group {
                Group::Classic(group) => group.start(&self.settings, turn),
                Group::Consumer(group) => group.start(turn),
            }
        }
        self.offsets.start(turn.world.catalog);
        self.sweep_orphans(turn);
        self.schedule_expiry(turn);
    }

    fn handle(&mut self, token: Token, command: &Command, turn: &mut Turn<'_>) {
        match self.answer(token, command, turn) {
            Ok(None) => {}
            Ok(Some(reply)) => turn.reply(token, reply),
            Err(error) => turn.reply(token, Self::refusal(command, error)),
        }
        turn.replay(self);
        self.schedule_expiry(turn);
    }

    fn expire(&mut self, timer: Timer, turn: &mut Turn<'_>) {
        match timer {
            Timer::Classic(timer) => self.expire_classic(timer, turn),
            Timer::Consumer(timer) => self.expire_consumer(timer, turn),
            Timer::Sweep(reason) => self.sweep(reason, turn),
        }
    }

    fn topics_changed(&mut self, names: &[&str], turn: &mut Turn<'_>) {
        self.topic_log.extend(names);
        if self.offsets.follow_topics(names, turn.world.catalog) {
            self.sweep_orphans(turn);
        }
    }

    fn refusal(command: &Command, error: ErrorCode) -> Reply {
        refusal::refusal(command, error)
    }
}

fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}

fn code(result: Result<(), ErrorCode>) -> i16 {
    result.err().map_or(0, |error| error.code())
}
