//! Version 1 of everything that the controller stores.
//!
//! rkyv lays these types out as they are declared and has no schema evolution, so they are frozen:
//! a change is a new version beside this one.

use rkyv::{Archive, Deserialize, Serialize};

/// One change to the metadata.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub enum Record {
    ClusterId(String),
    /// Level 0 turns it off.
    Feature {
        name: String,
        level: i16,
    },
    /// How many brokers the cluster is meant to have.
    ClusterSize(u32),
    /// Adds a broker, or replaces all that is known of it.
    Broker(Broker),
    RemoveBroker(i32),
    Topic {
        id: [u8; 16],
        name: String,
        partitions: Vec<Partition>,
        overrides: Vec<(String, String)>,
    },
    RemoveTopic {
        id: [u8; 16],
    },
    /// Replaces the partition at each index, or adds it if that is the next index.
    Partitions {
        topic: [u8; 16],
        partitions: Vec<(u32, Partition)>,
    },
    /// Replaces all of a resource's overrides.
    Overrides {
        resource: Resource,
        overrides: Vec<(String, String)>,
    },
    /// Every producer id below `next` has been given out.
    ProducerIds {
        next: i64,
    },
    /// Replaces all that is known of a controller.
    Controller {
        id: i32,
        address: Option<(String, u16)>,
        /// As a broker's.
        features: Vec<(String, i16, i16)>,
    },
}

#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct Broker {
    pub id: i32,
    pub epoch: u64,
    pub incarnation: [u8; 16],
    pub endpoints: Vec<Endpoint>,
    pub rack: Option<String>,
    pub directories: Vec<[u8; 16]>,
    pub metadata_directory: [u8; 16],
    /// Each name with its lowest and highest level.
    pub features: Vec<(String, i16, i16)>,
    pub is_fenced: bool,
    pub is_shutting_down: bool,
}

#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    pub listener: String,
    pub host: String,
    pub port: u16,
}

#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct Partition {
    pub leader: i32,
    pub leader_epoch: i32,
    pub partition_epoch: i32,
    pub replicas: Vec<i32>,
    pub isr: Vec<i32>,
    pub min_isr: u32,
    pub elr: Vec<i32>,
    pub last_known_leader: Option<i32>,
    pub damaged: Vec<i32>,
    /// Each broker with the epoch of its last batch and its end offset.
    pub log_ends: Vec<(i32, i32, i64)>,
}

#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub enum Resource {
    Topic([u8; 16]),
    Broker(i32),
    Cluster,
    Group(String),
}

/// What a node has promised in Raft, and how much of its log it knows to be committed.
#[derive(Archive, Serialize, Deserialize, Clone, Copy, Debug, PartialEq, Eq)]
pub struct HardState {
    pub term: u64,
    pub vote: u64,
    pub commit: u64,
}

#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub index: u64,
    pub term: u64,
    /// Encoded records, or nothing in an entry that opens a term or changes the voters.
    pub data: Vec<u8>,
    /// The voters from this entry on, if it changes them.
    pub voters: Option<Vec<Identity>>,
}

/// The node that a metadata log belongs to.
#[derive(Archive, Serialize, Deserialize, Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Identity {
    pub node_id: i32,
    /// Random, so that a node which comes back empty is a new voter.
    #[rkyv(with = crate::IdBytes)]
    pub directory_id: uuid::Uuid,
}

/// The metadata as of one entry, as the records that rebuild it from nothing.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct Snapshot {
    /// 0 in the file of a node that has not joined a cluster yet.
    pub index: u64,
    pub term: u64,
    /// Drawn when the cluster was founded. It tells apart two that were given one `cluster.id`.
    pub origin: u64,
    pub voters: Vec<Identity>,
    /// Encoded as an entry's are.
    pub data: Vec<u8>,
}

/// A metadata file's first frame.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct Base {
    pub identity: Identity,
    pub snapshot: Snapshot,
    pub hard_state: HardState,
    /// Those that follow the snapshot.
    pub entries: Vec<Entry>,
}

/// Each later frame.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct Append {
    /// One that the leader sent. It replaces the whole log.
    pub snapshot: Option<Snapshot>,
    pub hard_state: HardState,
    /// They replace whatever the log holds from the first one's index on.
    pub entries: Vec<Entry>,
}
