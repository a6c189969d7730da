//! What the leader does for the other copies of the metadata: it feeds observers, compares
//! checksums, and gives a listed controller that came back empty its vote again.

use rkyv::{Archive, Deserialize, Serialize};
use uuid::Uuid;

use super::{Link, Member};
use crate::format::peer::Message;
use crate::{IdBytes, Identity};

/// An observer that has not confirmed what it was sent by then is sent it again.
const RESEND_ENTRIES_AFTER_MS: u64 = 1000;
const RESEND_SNAPSHOT_AFTER_MS: u64 = 5000;

/// The quorum as its leader sees it.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct QuorumStatus {
    pub leader_id: i32,
    pub term: u64,
    /// The offset of the last committed entry.
    pub high_watermark: u64,
    pub voters: Vec<ReplicaStatus>,
    /// The connected nodes that have no vote: brokers, and controllers that are catching up.
    pub observers: Vec<ReplicaStatus>,
}

#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct ReplicaStatus {
    pub node_id: i32,
    #[rkyv(with = IdBytes)]
    pub directory_id: Uuid,
    /// The offset of the last entry that it is known to hold.
    pub log_end_offset: u64,
    pub last_heard_ms_ago: Option<u64>,
    pub last_caught_up_ms_ago: Option<u64>,
    /// An offset, and the checksum of its metadata there.
    pub checksum: Option<(u64, u32)>,
    /// The leader's at that offset, if it still knows it.
    pub leader_checksum: Option<u32>,
    /// A listed controller's host and port.
    pub address: Option<(String, u16)>,
}

#[derive(Default)]
pub(super) struct Replica {
    commit: u64,
    /// The offset of its image, and that image's checksum.
    applied: (u64, u32),
    heard_ms: u64,
    caught_up_ms: Option<u64>,
    /// This node's offset at the pull before the last, which is what it could have had.
    target: u64,
    /// Where the last thing that it was sent ends, and when to send that again.
    sent: (u64, u64),
    has_diverged: bool,
}

impl<Caller> Member<Caller> {
    pub(super) fn handle_pull(
        &mut self,
        link: Link,
        commit: u64,
        applied: (u64, u32),
        now_ms: u64,
    ) {
        let Some(peer) = self.peers.get_mut(&link) else {
            return;
        };
        let own_offset = self.controller.image().offset();
        let replica = peer.replica.get_or_insert_with(|| Replica {
            target: own_offset,
            ..Replica::default()
        });
        (replica.commit, replica.applied, replica.heard_ms) = (commit, applied, now_ms);
        if applied.0 >= replica.target {
            replica.caught_up_ms = Some(now_ms);
        }
        replica.target = own_offset;
        let own = self.controller.checksum_at(applied.0);
        if own.is_some_and(|own| own != applied.1) && !replica.has_diverged {
            replica.has_diverged = true;
            tracing::error!(
                "the metadata of node {} differs from this node's at offset {}",
                peer.hello.identity.node_id,
                applied.0
            );
        }
    }

    pub(super) fn feed_observers(&mut self, now_ms: u64) {
        let quorum = &self.controller.quorum;
        for (link, peer) in &mut self.peers {
            let is_voter = quorum.voters().contains(&peer.hello.identity);
            let Some(replica) = peer.replica.as_mut().filter(|_| !is_voter) else {
                continue;
            };
            let (sent_end, resend_ms) = replica.sent;
            // Only a node that still pulls is sent anything again.
            if (replica.commit >= sent_end || replica.heard_ms >= resend_ms)
                && let Some((message, end)) = quorum.catch_up(replica.commit)
            {
                let patience_ms = match message.is_snapshot() {
                    true => RESEND_SNAPSHOT_AFTER_MS,
                    false => RESEND_ENTRIES_AFTER_MS,
                };
                replica.sent = (end, now_ms + patience_ms);
                self.outbox.push((*link, Message::Raft(message)));
            }
        }
    }

    /// Takes one step towards a vote for a node that is at a listed address and has caught up.
    ///
    /// Its old self goes first, so the quorum never comes to depend on a node that has yet to prove
    /// itself. That is done only while the old self is away and a majority of the rest is not: a
    /// newcomer may have a voter's id by mistake, and a quorum that is left short never recovers.
    pub(super) fn replace_voters(&mut self) {
        if self.controller.active_term().is_none() {
            return;
        }
        let voters = self.voters();
        let is_ready = |node: &Identity| {
            node.node_id != self.identity().node_id
                && !voters.iter().any(|it| it.raft_id() == node.raft_id())
                && (self.replica_of(*node)).is_some_and(|it| it.caught_up_ms == Some(it.heard_ms))
        };
        let connected = || self.dialed().map(|(_, peer)| peer.hello.identity);
        let is_here =
            |voter: &Identity| *voter == self.identity() || connected().any(|it| it == *voter);
        let seat_of = |node: &Identity| voters.iter().find(|it| it.node_id == node.node_id);
        let may_take_seat = |node: &Identity| match seat_of(node) {
            Some(old) => {
                !is_here(old) && 2 * voters.iter().filter(|it| is_here(it)).count() >= voters.len()
            }
            None => voters.len() < self.settings.voters.len(),
        };
        let ready = connected().filter(|node| is_ready(node) && may_take_seat(node));
        let Some(node) = ready.min_by_key(|node| seat_of(node).is_some()) else {
            return;
        };
        let mut next = voters.to_vec();
        next.retain(|voter| voter.node_id != node.node_id);
        let is_addition = next.len() == voters.len();
        if is_addition {
            next.push(node);
            next.sort();
        }
        if self.controller.change_voters(&next) {
            match is_addition {
                true => tracing::info!("node {} has caught up, and gets a vote", node.node_id),
                false => tracing::info!("node {} has a new disk; its old vote goes", node.node_id),
            }
        }
    }

    fn replica_of(&self, node: Identity) -> Option<&Replica> {
        let connected = self.peers.values().filter(|it| it.hello.identity == node);
        (connected.filter_map(|peer| peer.replica.as_ref())).max_by_key(|it| it.heard_ms)
    }

    /// `None` unless this node is the active controller.
    pub fn status(&self, now_ms: u64) -> Option<QuorumStatus> {
        let term = self.controller.active_term()?;
        let pulling = self.peers.values().filter(|peer| peer.replica.is_some());
        let mut observers: Vec<Identity> = pulling.map(|peer| peer.hello.identity).collect();
        observers.retain(|node| !self.voters().contains(node));
        observers.sort();
        observers.dedup();
        let describe = |nodes: &[Identity]| {
            let statuses = nodes.iter().map(|node| self.status_of(*node, now_ms));
            statuses.collect()
        };
        Some(QuorumStatus {
            leader_id: self.identity().node_id,
            term,
            high_watermark: self.controller.image().offset(),
            voters: describe(self.voters()),
            observers: describe(&observers),
        })
    }

    fn status_of(&self, node: Identity, now_ms: u64) -> ReplicaStatus {
        let image = self.controller.image();
        let own = Replica {
            applied: (image.offset(), image.checksum()),
            heard_ms: now_ms,
            caught_up_ms: Some(now_ms),
            ..Replica::default()
        };
        let replica = match node == self.identity() {
            true => Some(&own),
            false => self.replica_of(node),
        };
        let listed = self.listing_of(node.node_id);
        let checksum = replica.map(|replica| replica.applied);
        let durable_end = self.controller.quorum.durable_end_of(node);
        let ago = |then_ms: u64| now_ms.saturating_sub(then_ms);
        ReplicaStatus {
            node_id: node.node_id,
            directory_id: node.directory_id,
            log_end_offset: durable_end.max(checksum.map(|it| it.0)).unwrap_or(0),
            last_heard_ms_ago: replica.map(|replica| ago(replica.heard_ms)),
            last_caught_up_ms_ago: replica.and_then(|it| it.caught_up_ms).map(ago),
            checksum,
            leader_checksum: checksum.and_then(|(offset, _)| self.controller.checksum_at(offset)),
            address: listed.map(|voter| (voter.host.clone(), voter.port)),
        }
    }
}
