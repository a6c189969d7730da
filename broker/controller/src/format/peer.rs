//! What nodes say to each other over the controller listener.
//!
//! Each side starts with a preamble and a [`Hello`]; [`Message`]s follow. A frame is the length
//! and the CRC-32C of its payload, and the payload as rkyv lays it out. So any change to these
//! types, or to those inside them, is a new [`VERSION`].

use bytes::{Buf, Bytes, BytesMut};
use klamm_settings::BrokerSettings;
use rkyv::{Archive, Deserialize, Serialize};

use super::{Decodable, read_payload, serialize, v1};
use crate::{
    Command, Corrupt, FeatureRange, Identity, Outcome, QuorumStatus, Reply, supported_features,
};

const MAGIC: &[u8; 4] = b"KLMP";
const VERSION: u32 = 1;
const PREAMBLE_BYTES: usize = 8;
const HEADER_BYTES: usize = 8;
const MAX_HELLO_BYTES: usize = 64 << 10;
/// A snapshot travels as one message.
pub const MAX_MESSAGE_BYTES: usize = 1 << 30;

/// Who is at one end of a connection. A node that changes any of it closes its connections.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct Hello {
    pub identity: Identity,
    /// `None` only on a node that has never been in a cluster, and whose settings name none.
    pub cluster_id: Option<String>,
    pub holding: Holding,
    /// It speaks several times in so long.
    pub election_timeout_ms: u32,
    pub features: Vec<FeatureRange>,
}

/// Where a controller listens.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct Address {
    pub node_id: i32,
    pub host: String,
    pub port: u16,
}

#[derive(Archive, Serialize, Deserialize, Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holding {
    Nothing,
    /// It has been in a cluster, and its metadata is gone.
    Remains,
    Metadata {
        origin: u64,
    },
}

#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub enum Message {
    /// From a node without metadata: the voters, if it is connected to all and all hold nothing.
    View(Option<Vec<Identity>>),
    /// Asks for a [`Message::Welcome`].
    Join,
    Welcome(v1::Snapshot),
    Raft(RaftMessage),
    /// From a controller to each node that has connected to it.
    Standing {
        term: u64,
        is_active: bool,
        /// An offset, and the controllers that its metadata has there.
        controllers: (u64, Vec<Address>),
    },
    /// How far the sender is. The leader answers an observer with what it lacks.
    Pull {
        commit: u64,
        applied: u64,
        checksum: u32,
    },
    Request {
        id: u64,
        call: Call,
    },
    /// `None` if the node is not the active controller and has done nothing.
    Response {
        id: u64,
        answer: Option<Answer>,
    },
}

/// What only the active controller can do.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub enum Call {
    Command(Command),
    Barrier,
    Describe,
}

#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    /// Images from `offset` on have the change.
    Reply {
        offset: u64,
        outcome: Outcome<Reply>,
    },
    Status(QuorumStatus),
}

/// The connection says who it is from. There is no way to write a proposal.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct RaftMessage {
    pub(crate) term: u64,
    pub(crate) body: Body,
}

/// A pair of numbers is an index and a term.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub enum Body {
    Append {
        after: (u64, u64),
        entries: Vec<v1::Entry>,
        commit: u64,
    },
    Appended {
        index: u64,
        /// Set in a refusal: where the logs may still agree.
        hint: Option<(u64, u64)>,
    },
    Snapshot(v1::Snapshot),
    Heartbeat {
        commit: u64,
    },
    HeartbeatSeen,
    Vote {
        ballot: Ballot,
        last: (u64, u64),
        commit: (u64, u64),
    },
    Voted {
        is_trial: bool,
        is_granted: bool,
        commit: (u64, u64),
    },
    TakeOver,
}

#[derive(Archive, Serialize, Deserialize, Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ballot {
    /// Raft's pre-vote, which binds nobody.
    Trial,
    Election,
    /// An election that the leader asked for.
    HandOver,
}

impl Hello {
    pub fn new(
        settings: &BrokerSettings,
        identity: Identity,
        cluster_id: Option<String>,
        holding: Holding,
    ) -> Self {
        Self {
            identity,
            cluster_id,
            holding,
            election_timeout_ms: settings.controller_quorum_election_timeout_ms as u32,
            features: supported_features(),
        }
    }

    pub fn encode(&self) -> Bytes {
        let frame = encode_frame(&serialize(self));
        [MAGIC.as_slice(), &VERSION.to_le_bytes(), &frame]
            .concat()
            .into()
    }

    /// Takes it from the start of a connection's bytes, once it is all there.
    pub fn take(received: &mut BytesMut) -> Result<Option<Self>, Corrupt> {
        let Some(mut preamble) = received.get(..PREAMBLE_BYTES) else {
            return Ok(None);
        };
        if preamble.get_u32_le().to_le_bytes() != *MAGIC {
            return Err(Corrupt::new("it does not speak as Klamm's controllers do"));
        }
        match preamble.get_u32_le() {
            VERSION => take_frame(received, PREAMBLE_BYTES, MAX_HELLO_BYTES),
            other => Err(Corrupt::other_version(format!(
                "it speaks version {other}, and this release only version {VERSION}"
            ))),
        }
    }

    /// Why the sender of `theirs` is kept out, if it is.
    pub fn objection(&self, theirs: &Self) -> Option<String> {
        let node = theirs.identity.node_id;
        if let (Some(own), Some(other)) = (&self.cluster_id, &theirs.cluster_id)
            && own != other
        {
            return Some(format!(
                "node {node} has cluster.id {other:?}, but this node has {own:?}"
            ));
        }
        if let (Holding::Metadata { origin }, Holding::Metadata { origin: other }) =
            (self.holding, theirs.holding)
            && origin != other
        {
            return Some(format!(
                "node {node} belongs to another cluster that was given the same cluster.id"
            ));
        }
        let is_twin = theirs.identity.raft_id() == self.identity.raft_id();
        (is_twin && theirs.identity != self.identity)
            .then(|| format!("node {node} has a copy of this node's metadata directory"))
    }
}

impl Message {
    pub fn encode(&self) -> Bytes {
        encode_frame(&serialize(self)).into()
    }

    /// Takes the next one from a connection's bytes, once it is all there.
    pub fn take(received: &mut BytesMut) -> Result<Option<Self>, Corrupt> {
        take_frame(received, 0, MAX_MESSAGE_BYTES)
    }
}

fn encode_frame(payload: &[u8]) -> Vec<u8> {
    let length = u32::try_from(payload.len()).expect("rkyv lays out less than 4 GiB");
    let checksum = crc32c::crc32c(payload);
    [&length.to_le_bytes(), &checksum.to_le_bytes(), payload].concat()
}

fn take_frame<T: Decodable>(
    received: &mut BytesMut,
    start: usize,
    limit: usize,
) -> Result<Option<T>, Corrupt> {
    let Some(mut header) = received.get(start..start + HEADER_BYTES) else {
        return Ok(None);
    };
    let (length, checksum) = (header.get_u32_le() as usize, header.get_u32_le());
    if length > limit {
        let reason = format!("it sent a message of {length} bytes, and the limit is {limit}");
        return Err(Corrupt::new(reason));
    }
    let Some(payload) = received[start + HEADER_BYTES..].get(..length) else {
        return Ok(None);
    };
    if crc32c::crc32c(payload) != checksum {
        return Err(Corrupt::new("a message's checksum is wrong"));
    }
    let value = read_payload(payload)?;
    received.advance(start + HEADER_BYTES + length);
    Ok(Some(value))
}
