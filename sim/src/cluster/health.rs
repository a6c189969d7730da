//! Whether the cluster is whole.

use std::collections::BTreeSet;

use klamm_controller::{Image, NO_LEADER};

use super::fleet::Fleet;

impl Fleet<'_> {
    /// The first thing that keeps it from being whole.
    pub fn flaw(&self) -> Option<String> {
        let Some(image) = self.cluster.witness.newest() else {
            return Some("nothing is committed".into());
        };
        (self.ids().into_iter())
            .find_map(|id| self.node_flaw(id, &image))
            .or_else(|| self.quorum_flaw())
            .or_else(|| partition_flaw(&image))
    }

    fn node_flaw(&self, id: i32, image: &Image) -> Option<String> {
        let flaw = match self.processes.get(&id) {
            None => "is down",
            Some(process) if process.is_stopping() => "is stopping",
            Some(process) if !process.is_ready() => "is not ready",
            Some(_) if self.cluster.witness.offset_at(id) != Some(image.offset()) => {
                "lacks the newest metadata"
            }
            Some(process) if process.node.roles.broker && !image.is_active(id) => "is fenced",
            Some(_) => return None,
        };
        Some(format!("node{id} {flaw}"))
    }

    /// Each voter must be there once, under the id of the directory that it has now.
    fn quorum_flaw(&self) -> Option<String> {
        let Some(status) = self.cluster.witness.quorum() else {
            return Some("the quorum has had no leader".into());
        };
        let voters = status.voters.iter().map(|it| (it.node_id, it.directory_id));
        let controllers = self.cluster.nodes.iter().filter(|it| it.roles.controller);
        let expected =
            controllers.filter_map(|it| Some((it.id, self.cluster.witness.directory_id(it.id)?)));
        let (voters, expected) = (BTreeSet::from_iter(voters), BTreeSet::from_iter(expected));
        (voters != expected).then(|| format!("the voters are {voters:?}, not {expected:?}"))
    }
}

fn partition_flaw(image: &Image) -> Option<String> {
    image.topics().find_map(|topic| {
        let mut partitions = topic.indexed_partitions();
        let (index, partition) = partitions
            .find(|(_, it)| it.leader == NO_LEADER || it.isr.len() < it.replicas.len())?;
        Some(format!("{}-{index} is {partition:?}", topic.name))
    })
}
