//! The range assignor: each topic is cut into runs, one for each subscriber in order.
//!
//! So members with one subscription get the same indexes of topics of one size, which is what a
//! join of such topics needs. That fixes the result: it has no choice left to be sticky with.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::{Problem, Slot};

pub fn assign(problem: &Problem) -> Vec<Vec<Slot>> {
    let mut members = vec![Vec::new(); problem.subscriptions.len()];
    for (member, subscriber) in problem.members.iter().enumerate() {
        members[subscriber.subscription].push(member);
    }
    let mut assigned = vec![Vec::new(); problem.members.len()];
    for (topic, subscriptions) in problem.subscriptions_by_topic().iter().enumerate() {
        // The lists are merged only as far as the partitions last, so that many small topics do
        // not each cost a walk over every member.
        let heads = subscriptions.iter().map(|it| (members[*it][0], *it, 0));
        let mut heads: BinaryHeap<_> = heads.map(Reverse).collect();
        let mut subscribers: usize = subscriptions.iter().map(|it| members[*it].len()).sum();
        let mut left = 0..problem.partition_counts[topic];
        while !left.is_empty()
            && let Some(Reverse((member, subscription, place))) = heads.pop()
        {
            let share = left.len().div_ceil(subscribers);
            assigned[member].extend(left.by_ref().take(share).map(|index| (topic, index)));
            subscribers -= 1;
            if let Some(next) = members[subscription].get(place + 1) {
                heads.push(Reverse((*next, subscription, place + 1)));
            }
        }
    }
    assigned
}
