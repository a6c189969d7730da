//! Which brokers get a new partition's replicas.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;

use crate::{Image, Outcome, Refusal};

/// A broker's place in the order in which partitions are dealt out.
struct Seat {
    broker: i32,
    /// Brokers without a rack share one.
    rack: usize,
    is_active: bool,
}

/// Deals out `count` partitions, going on from the cluster's last.
///
/// Active brokers lead in turn. Each further replica goes to a rack that has the fewest so far, and
/// there to an active broker if it can. Which brokers follow a leader shifts from round to round,
/// so that a failed broker's partitions fall to all of the others.
pub(super) fn spread(image: &Image, count: usize, replicas: usize) -> Outcome<Vec<Vec<i32>>> {
    let seats = seats(image);
    let leaders: Vec<usize> = (0..seats.len()).filter(|at| seats[*at].is_active).collect();
    let unreachable = |reason: &str| {
        let message = format!("A replication factor of {replicas} cannot be reached because");
        let error = ResponseError::InvalidReplicationFactor;
        Err(Refusal::new(error, format!("{message} {reason}.")))
    };
    if replicas > seats.len() {
        return unreachable(&format!("only {} broker(s) are registered", seats.len()));
    }
    if leaders.is_empty() {
        return unreachable("all brokers are fenced or shutting down");
    }
    let place = |turn: usize| {
        let (leader, round) = (leaders[turn % leaders.len()], turn / leaders.len());
        let others = seats.len() - 1;
        let mut free: Vec<&Seat> = (0..others)
            .map(|step| &seats[(leader + 1 + (round + step) % others) % seats.len()])
            .collect();
        let mut in_rack = vec![0; seats.len()];
        in_rack[seats[leader].rack] = 1;
        let mut chosen = vec![seats[leader].broker];
        while chosen.len() < replicas {
            let cost = |at: &usize| (in_rack[free[*at].rack], !free[*at].is_active);
            let best = (0..free.len()).min_by_key(cost);
            let seat = free.remove(best.expect("there are as many brokers as replicas"));
            in_rack[seat.rack] += 1;
            chosen.push(seat.broker);
        }
        chosen
    };
    Ok((image.partition_count()..).take(count).map(place).collect())
}

/// The first broker of each rack, then the second of each, and so on.
fn seats(image: &Image) -> Vec<Seat> {
    let mut racks = BTreeMap::<_, Vec<_>>::new();
    for broker in image.brokers() {
        racks.entry(&broker.rack).or_default().push(broker);
    }
    let mut seats = BTreeMap::new();
    for (rack, brokers) in racks.into_values().enumerate() {
        for (row, broker) in brokers.into_iter().enumerate() {
            let seat = Seat {
                broker: broker.id,
                rack,
                is_active: broker.is_active(),
            };
            seats.insert((row, rack), seat);
        }
    }
    seats.into_values().collect()
}

/// Partitions on the brokers that a client chose, `replicas` for each.
pub(super) fn as_assigned(
    image: &Image,
    assignments: Vec<Vec<i32>>,
    replicas: usize,
) -> Outcome<Vec<Vec<i32>>> {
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
        if !brokers.iter().any(|id| image.is_active(*id)) {
            let fault = "gives a partition only brokers that are fenced or shutting down";
            return Err(bad_assignment(fault));
        }
        Ok(brokers)
    };
    assignments.into_iter().map(check).collect()
}

pub(super) fn bad_assignment(fault: &str) -> Refusal {
    Refusal::new(
        ResponseError::InvalidReplicaAssignment,
        format!("The manual assignment {fault}."),
    )
}
