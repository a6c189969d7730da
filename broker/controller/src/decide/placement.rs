//! Which brokers get a new partition's replicas.

use kafka_protocol::ResponseError;

use crate::format::v1::Partition;
use crate::{Image, Outcome, Refusal};

/// Deals `count` partitions out to the brokers in turn, going on from the cluster's last.
pub(super) fn spread(image: &Image, count: usize, replicas: usize) -> Outcome<Vec<Partition>> {
    let brokers: Vec<i32> = image.brokers().map(|broker| broker.id).collect();
    if replicas > brokers.len() {
        return Err(Refusal::new(
            ResponseError::InvalidReplicationFactor,
            format!(
                "A replication factor of {replicas} cannot be reached because only {} broker(s) \
                 are registered.",
                brokers.len()
            ),
        ));
    }
    let place = |first: usize| {
        let turns = first..first + replicas;
        new_partition(turns.map(|turn| brokers[turn % brokers.len()]).collect())
    };
    Ok((image.partition_count()..).take(count).map(place).collect())
}

/// Partitions on the brokers that a client chose, `replicas` for each.
pub(super) fn as_assigned(
    image: &Image,
    assignments: Vec<Vec<i32>>,
    replicas: usize,
) -> Outcome<Vec<Partition>> {
    let check = |brokers: Vec<i32>| {
        if brokers.is_empty() {
            return Err(bad_assignment("gives a partition no replicas"));
        }
        for (position, id) in brokers.iter().enumerate() {
            if image.broker(*id).is_none() {
                let fault = format!("names broker {id}, which is not registered");
                return Err(bad_assignment(&fault));
            }
            if brokers[..position].contains(id) {
                let fault = format!("names broker {id} twice for one partition");
                return Err(bad_assignment(&fault));
            }
        }
        if brokers.len() != replicas {
            return Err(bad_assignment(&format!(
                "gives a partition {} replica(s) where the others have {replicas}",
                brokers.len()
            )));
        }
        Ok(new_partition(brokers))
    };
    assignments.into_iter().map(check).collect()
}

pub(super) fn bad_assignment(fault: &str) -> Refusal {
    Refusal::new(
        ResponseError::InvalidReplicaAssignment,
        format!("The manual assignment {fault}."),
    )
}

fn new_partition(replicas: Vec<i32>) -> Partition {
    Partition {
        leader: replicas[0],
        leader_epoch: 0,
        isr: replicas.clone(),
        replicas,
    }
}
