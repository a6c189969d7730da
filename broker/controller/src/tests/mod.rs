//! A controller over a file in memory, and what the tests say to it.

mod brokers;
mod cluster;
mod commands;
mod commits;
mod elections;
mod failures;
mod file;
mod liveness;
mod placement;
mod properties;
mod quorum;

use std::sync::Arc;

use klamm_settings::{Alteration, BrokerSettings, Edit};
use uuid::Uuid;

use crate::*;

const FILE_ID: u64 = 0x0123_4567_89ab_cdef;
const IDENTITY: Identity = Identity {
    node_id: 1,
    directory_id: Uuid::from_u128(0xd1),
};

struct Node {
    /// Callers are numbers.
    controller: Controller<u32>,
    file: Vec<u8>,
    random: u64,
}

impl Node {
    /// A new cluster in which broker 1 has registered.
    fn new() -> Self {
        let stored = Stored::found(IDENTITY, vec![IDENTITY], "cluster", 1);
        let mut node = Self::from_file(&format::encode_base(FILE_ID, &stored), 0).unwrap();
        node.run(register(1)).unwrap();
        node
    }

    fn from_file(file: &[u8], random: u64) -> Result<Self, Corrupt> {
        let recovered = format::recover(file)?;
        let settings = BrokerSettings::from_pairs([("num.partitions", "2")]).unwrap();
        Ok(Self {
            controller: Controller::start(recovered.stored, Arc::new(settings))?,
            file: file[..recovered.end as usize].to_vec(),
            random,
        })
    }

    /// Starts again from the file, without registering, and commits the new term.
    fn restart(&mut self) {
        *self = Self::from_file(&self.file, self.random).unwrap();
        self.flush();
    }

    fn image(&self) -> &Image {
        self.controller.image()
    }

    fn propose(&mut self, command: Command, caller: u32) -> Outcome<()> {
        let proposal = self.controller.decide(command, &mut || {
            self.random += 1;
            self.random
        })?;
        self.controller.propose(proposal, caller);
        Ok(())
    }

    /// Does one write, if one is due.
    fn write(&mut self) -> bool {
        let Some(append) = self.controller.take_write() else {
            return false;
        };
        let position = self.file.len() as u64;
        (self.file).extend(format::encode_append(FILE_ID, position, &append));
        self.controller.written();
        true
    }

    fn flush(&mut self) -> Vec<Commit<u32>> {
        let mut commits = Vec::from_iter(self.controller.take_commit());
        while self.write() {
            commits.extend(self.controller.take_commit());
        }
        commits
    }

    fn run(&mut self, command: Command) -> Outcome<Reply> {
        self.propose(command, 0)?;
        let commit = self.flush().pop().expect("a command is answered");
        let [(_, reply)] = commit.replies.try_into().unwrap();
        reply
    }

    fn snapshot(&mut self) {
        self.file = format::encode_base(FILE_ID, &self.controller.snapshot()).into();
    }

    fn topic_names(&self) -> Vec<&str> {
        self.image().topics().map(|topic| &*topic.name).collect()
    }
}

/// Of a new process that has no logs.
fn registration(id: i32, incarnation: u128) -> Registration {
    let endpoint = Endpoint {
        listener: "PLAINTEXT".to_owned(),
        host: format!("broker-{id}"),
        port: 9092,
    };
    Registration {
        id,
        incarnation: Uuid::from_u128(incarnation),
        endpoints: vec![endpoint],
        rack: None,
        directories: vec![IDENTITY.directory_id],
        metadata_directory: IDENTITY.directory_id,
        features: supported_features(),
        logs: Vec::new(),
        may_lack_logs: false,
    }
}

fn register(id: i32) -> Command {
    Command::RegisterBroker(registration(id, 1))
}

fn topic(name: &str, partitions: i32) -> NewTopic {
    NewTopic {
        partitions,
        ..NewTopic::with_defaults(name)
    }
}

fn create(topics: impl Into<Vec<NewTopic>>) -> Command {
    Command::CreateTopics {
        topics: topics.into(),
        validate_only: false,
    }
}

fn delete(name: &str) -> Command {
    Command::DeleteTopics(vec![TopicKey::Name(name.to_owned())])
}

fn grow(name: &str, count: i32, assignments: Option<Vec<Vec<i32>>>) -> Command {
    let topics = vec![NewPartitions {
        topic: name.to_owned(),
        count,
        assignments,
    }];
    Command::CreatePartitions {
        topics,
        validate_only: false,
    }
}

fn alter(resource: ConfigResource, name: &str, edit: Edit) -> Command {
    let changes = vec![ConfigChange {
        resource,
        alteration: Alteration::Edit(vec![(name.to_owned(), edit)]),
    }];
    Command::AlterConfigs {
        changes,
        validate_only: false,
    }
}

fn set(resource: ConfigResource, name: &str, value: &str) -> Command {
    alter(resource, name, Edit::Set(value.to_owned()))
}

/// The first item's error, or that of the whole command.
fn error(outcome: Outcome<Reply>) -> Option<kafka_protocol::ResponseError> {
    let refusal = match outcome {
        Ok(Reply::CreatedTopics(mut outcomes)) => outcomes.remove(0).err(),
        Ok(Reply::DeletedTopics(mut outcomes)) => outcomes.remove(0).err(),
        Ok(Reply::Altered(mut outcomes)) => outcomes.remove(0).err(),
        Ok(Reply::Elected(mut topics)) => topics.remove(0).partitions.remove(0).1.err(),
        other => other.err(),
    };
    refusal.map(|refusal| refusal.error)
}

fn assigned(assignments: &[(i32, &[i32])]) -> NewTopic {
    NewTopic {
        assignments: (assignments
            .iter()
            .map(|(index, ids)| (*index, ids.to_vec())))
        .collect(),
        ..NewTopic::with_defaults("t")
    }
}

fn replicated(replication_factor: i16) -> NewTopic {
    NewTopic {
        replication_factor,
        ..NewTopic::with_defaults("t")
    }
}
