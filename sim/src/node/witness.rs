//! Sees all metadata that any node commits, and each leader of the quorum. It checks that they
//! agree, and knows the newest state of the cluster, which no single node may.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard};

use klamm::node::Monitor;
use klamm_controller::{Image, NO_LEADER, Partition, QuorumStatus};
use uuid::Uuid;

use super::PartitionId;
use super::choices::UNCLEAN;
use crate::verdict::{Checked, Tally, Violation, require};

#[derive(Clone, Debug, Default)]
pub struct Witness(Arc<Mutex<Seen>>);

#[derive(Debug, Default)]
struct Seen {
    newest: Option<Image>,
    /// Of each node's present process.
    offsets: BTreeMap<i32, u64>,
    /// The id under which each node last opened its metadata.
    directory_ids: BTreeMap<i32, Uuid>,
    /// By offset, with the first node that had it.
    checksums: BTreeMap<u64, (u32, i32)>,
    /// By partition and leader epoch.
    leaders: BTreeMap<(PartitionId, i32), i32>,
    /// By term.
    controllers: BTreeMap<u64, i32>,
    /// As the leader of the latest term has it.
    quorum: Option<QuorumStatus>,
    /// The partitions for which the operator has accepted a loss of records.
    risked: BTreeSet<PartitionId>,
    /// The leader epoch of each partition's last unclean election that was asked for.
    forfeits: BTreeMap<PartitionId, i32>,
    tally: Tally,
    violation: Option<Violation>,
}

#[derive(Debug)]
struct NodeMonitor {
    node: i32,
    witness: Witness,
}

impl Monitor for NodeMonitor {
    fn opened(&self, directory_id: Uuid) {
        (self.witness.seen().directory_ids).insert(self.node, directory_id);
    }

    fn committed(&self, image: &Image) {
        self.witness.note(|seen| seen.see_image(self.node, image));
    }

    fn leads(&self, status: &QuorumStatus) {
        self.witness.note(|seen| seen.see_quorum(status));
    }
}

impl Witness {
    fn seen(&self) -> MutexGuard<'_, Seen> {
        self.0.lock().expect("one thread takes it")
    }

    fn note(&self, see: impl FnOnce(&mut Seen) -> Checked) {
        let mut seen = self.seen();
        if let Err(violation) = see(&mut seen) {
            tracing::error!("{violation}");
            seen.violation.get_or_insert(violation);
        }
    }

    /// For a new process of that node.
    pub fn monitor(&self, node: i32) -> Arc<dyn Monitor> {
        self.seen().offsets.remove(&node);
        let witness = self.clone();
        Arc::new(NodeMonitor { node, witness })
    }

    pub fn newest(&self) -> Option<Image> {
        self.seen().newest.clone()
    }

    pub fn offset_at(&self, node: i32) -> Option<u64> {
        self.seen().offsets.get(&node).copied()
    }

    pub fn directory_id(&self, node: i32) -> Option<Uuid> {
        self.seen().directory_ids.get(&node).copied()
    }

    pub fn quorum(&self) -> Option<QuorumStatus> {
        self.seen().quorum.clone()
    }

    pub fn accept_loss_in(&self, partition: PartitionId) {
        self.seen().risked.insert(partition);
    }

    /// What was promised of the partition before this leader epoch has been given up.
    pub fn forfeit(&self, partition: PartitionId) -> Option<i32> {
        self.seen().forfeits.get(&partition).copied()
    }

    pub fn verdict(&self) -> Checked {
        self.seen().violation.clone().map_or(Ok(()), Err)
    }

    pub fn tally(&self) -> Tally {
        self.seen().tally.clone()
    }
}

impl Seen {
    fn see_image(&mut self, node: i32, image: &Image) -> Checked {
        let offset = image.offset();
        if self.offsets.insert(node, offset) == Some(offset) {
            return Ok(());
        }
        for topic in image.topics() {
            for (index, partition) in topic.indexed_partitions() {
                let (leader, epoch) = (partition.leader, partition.leader_epoch);
                let first = (self.leaders.entry(((topic.id, index), epoch))).or_insert(leader);
                require!(
                    *first == leader,
                    TwoLeadersInOneEpoch,
                    "{first} and {leader} lead {}-{index} in epoch {epoch}",
                    topic.name
                );
            }
        }
        let checksum = image.checksum();
        let (agreed, first) = *self.checksums.entry(offset).or_insert((checksum, node));
        require!(
            checksum == agreed,
            DivergingMetadata,
            "node{node} differs from node{first} at offset {offset}"
        );
        if self.newest.as_ref().is_none_or(|it| it.offset() < offset) {
            let before = self.newest.replace(image.clone());
            self.tell_news(before.as_ref(), image);
        }
        Ok(())
    }

    fn tell_news(&mut self, before: Option<&Image>, image: &Image) {
        let offset = image.offset();
        for broker in image.brokers() {
            let earlier = before.and_then(|it| it.broker(broker.id));
            if earlier != Some(broker) {
                let (epoch, fenced, stopping) =
                    (broker.epoch, broker.is_fenced, broker.is_shutting_down);
                tracing::info!(
                    epoch,
                    fenced,
                    stopping,
                    "COMMIT {offset}: broker {}",
                    broker.id
                );
                let was_live = earlier.is_some_and(|it| !it.is_fenced);
                self.tally
                    .add("brokers fenced", (was_live && fenced).into());
                self.tally
                    .add("controlled shutdowns", (stopping && !fenced).into());
            }
        }
        for topic in image.topics() {
            for (index, partition) in topic.indexed_partitions() {
                let earlier = before.and_then(|it| it.topic_by_id(topic.id)?.partition(index));
                if earlier != Some(partition) {
                    tracing::info!("COMMIT {offset}: {}-{index} {partition:?}", topic.name);
                }
                if let Some(earlier) = earlier {
                    self.count_changes(earlier, partition);
                    let id = (topic.id, index);
                    let epoch_in =
                        |image: &Image| Some(image.broker(latest_leader(partition))?.epoch);
                    let has_restarted = before.and_then(epoch_in) != epoch_in(image);
                    if may_be_unclean(earlier, partition, has_restarted)
                        && (topic.overrides.contains_key(UNCLEAN) || self.risked.contains(&id))
                    {
                        self.forfeits.insert(id, partition.leader_epoch);
                        self.tally.add("unclean elections", 1);
                    }
                }
            }
        }
    }

    fn count_changes(&mut self, old: &Partition, new: &Partition) {
        let is_elected = new.leader != old.leader && new.leader != NO_LEADER;
        let (was_in_sync, was_eligible) =
            (old.isr.contains(&new.leader), old.elr.contains(&new.leader));
        for (what, happened) in [
            ("leaders elected from the ISR", is_elected && was_in_sync),
            (
                "eligible leader replicas elected",
                is_elected && was_eligible,
            ),
            (
                "leaders elected by their logs",
                is_elected && !was_in_sync && !was_eligible,
            ),
            (
                "partitions left without a leader",
                new.leader == NO_LEADER && old.leader != NO_LEADER,
            ),
            ("ISRs shrunk", new.isr.len() < old.isr.len()),
            ("ISRs grown", new.isr.len() > old.isr.len()),
            (
                "damaged replicas reported",
                new.damaged.len() > old.damaged.len(),
            ),
        ] {
            self.tally.add(what, happened.into());
        }
    }

    fn see_quorum(&mut self, status: &QuorumStatus) -> Checked {
        let (leader, term) = (status.leader_id, status.term);
        let first = self.controllers.insert(term, leader);
        require!(
            first.is_none_or(|first| first == leader),
            TwoLeadersInOneEpoch,
            "{first:?} and {leader} lead the quorum in term {term}"
        );
        if first.is_none() {
            tracing::info!("CONTROLLER: node{leader} in term {term}");
            self.tally
                .add("changes of controller", (self.controllers.len() > 1).into());
        }
        if self.quorum.as_ref().is_none_or(|it| it.term <= term) {
            self.quorum = Some(status.clone());
        }
        Ok(())
    }
}

fn latest_leader(partition: &Partition) -> i32 {
    partition.last_known_leader.unwrap_or(partition.leader)
}

/// One commit can hold several changes: a leader may have restarted, lost its claim and been
/// elected, or have been elected and fenced.
fn may_be_unclean(old: &Partition, new: &Partition, has_restarted: bool) -> bool {
    let leader = latest_leader(new);
    let is_trusted = |it: &Partition| it.isr.contains(&leader) || it.elr.contains(&leader);
    new.leader_epoch != old.leader_epoch && is_trusted(new) && (!is_trusted(old) || has_restarted)
}
