//! The uniform assignor: as even as the subscriptions allow, and moving little.
//!
//! Members keep what they may. Free partitions go to the subscriber that has fewest. Then the
//! fullest members give partitions away, until none has one whose topic has a subscriber with two
//! fewer. Where all subscribe alike, no other even assignment moves fewer partitions.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};

use super::{Problem, Slot};

/// Bounds the time of evening out a tangle of subscriptions, which then stays less even.
const MAX_LOOKS_PER_PARTITION: usize = 32;

pub fn assign(problem: &Problem) -> Vec<Vec<Slot>> {
    let (kept, free) = keep_previous(problem);
    let mut loads = Loads::new(problem, kept);
    // A partition that few can take is placed before others fill those few.
    let mut topics: Vec<usize> = (0..free.len()).collect();
    topics.sort_by_cached_key(|topic| loads.subscriber_count(*topic));
    for topic in topics {
        for (index, _) in (0..).zip(&free[topic]).filter(|(_, is_free)| **is_free) {
            let member = loads.emptiest_subscriber(topic);
            loads.change(member, |held| held.push((topic, index)));
        }
    }
    let mut looks_left = free.iter().map(Vec::len).sum::<usize>() * MAX_LOOKS_PER_PARTITION;
    while loads.even_out(&mut looks_left) {}
    loads.held
}

/// What each member keeps, and whether each partition of each topic is free.
fn keep_previous(problem: &Problem) -> (Vec<Vec<Slot>>, Vec<Vec<bool>>) {
    let counts = problem.partition_counts.iter();
    let mut free: Vec<Vec<bool>> = counts.map(|count| vec![true; *count as usize]).collect();
    let kept = problem.members.iter().map(|member| {
        let keeps = |&(topic, index): &Slot| {
            problem.includes(member.subscription, topic)
                && (free[topic].get_mut(index as usize)).is_some_and(std::mem::take)
        };
        member.previous.iter().copied().filter(keeps).collect()
    });
    (kept.collect(), free)
}

/// A member's number of partitions, and the member.
type Load = (usize, usize);

struct Loads<'a> {
    problem: &'a Problem,
    subscriptions_by_topic: Vec<Vec<usize>>,
    held: Vec<Vec<Slot>>,
    by_subscription: Vec<BTreeSet<Load>>,
    /// The first of each of those.
    emptiest: BTreeSet<Load>,
}

impl<'a> Loads<'a> {
    fn new(problem: &'a Problem, held: Vec<Vec<Slot>>) -> Self {
        let mut by_subscription = vec![BTreeSet::new(); problem.subscriptions.len()];
        for (member, subscriber) in problem.members.iter().enumerate() {
            by_subscription[subscriber.subscription].insert((held[member].len(), member));
        }
        let emptiest = by_subscription.iter().filter_map(|it| it.first().copied());
        Self {
            problem,
            subscriptions_by_topic: problem.subscriptions_by_topic(),
            held,
            emptiest: emptiest.collect(),
            by_subscription,
        }
    }

    fn subscriber_count(&self, topic: usize) -> usize {
        let subscriptions = self.subscriptions_by_topic[topic].iter();
        subscriptions
            .map(|it| self.by_subscription[*it].len())
            .sum()
    }

    fn emptiest_subscriber(&self, topic: usize) -> usize {
        // A popular topic is soon met among the emptiest members, and a rare one has a short list.
        let subscriptions = &self.subscriptions_by_topic[topic];
        let subscribes = |(_, member): &&Load| {
            (self.problem).includes(self.problem.members[*member].subscription, topic)
        };
        let met = (self.emptiest.iter().take(subscriptions.len())).find(subscribes);
        let listed = subscriptions.iter();
        let listed = listed.filter_map(|it| self.by_subscription[*it].first());
        let (_, member) = met.or_else(|| listed.min()).expect("it has a subscriber");
        *member
    }

    fn change<T>(&mut self, member: usize, change: impl FnOnce(&mut Vec<Slot>) -> T) -> T {
        let alike = &mut self.by_subscription[self.problem.members[member].subscription];
        self.emptiest.remove(alike.first().expect("it is there"));
        alike.remove(&(self.held[member].len(), member));
        let result = change(&mut self.held[member]);
        alike.insert((self.held[member].len(), member));
        self.emptiest.extend(alike.first());
        result
    }

    /// Offers each partition to an emptier member, the fullest member's first. Says if any moved.
    fn even_out(&mut self, looks_left: &mut usize) -> bool {
        let givers = (self.held.iter().enumerate()).map(|(member, held)| (held.len(), member));
        let mut givers: BinaryHeap<_> = givers.map(|(load, it)| (load, Reverse(it))).collect();
        // How many at the front of each member's list have found no taker.
        let mut refused = vec![0; self.held.len()];
        let mut has_moved = false;
        while let Some((load, Reverse(giver))) = givers.pop()
            && self.emptiest.first().is_some_and(|it| it.0 + 1 < load)
        {
            // From the end, where what it has only just been given lies.
            while load == self.held[giver].len() && refused[giver] < load && *looks_left > 0 {
                *looks_left -= 1;
                let slot = self.held[giver][load - 1];
                let taker = self.emptiest_subscriber(slot.0);
                if self.held[taker].len() + 1 < load {
                    self.change(giver, Vec::pop);
                    self.change(taker, |held| held.push(slot));
                    givers.push((load - 1, Reverse(giver)));
                    has_moved = true;
                } else {
                    self.held[giver].swap(refused[giver], load - 1);
                    refused[giver] += 1;
                }
            }
        }
        has_moved
    }
}
