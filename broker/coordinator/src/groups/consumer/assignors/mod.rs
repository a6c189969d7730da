//! The assignors, which share the partitions of a group's topics among its members.
//!
//! They see topics and members as numbers. Each partition goes to exactly one member that
//! subscribes to its topic.

mod range;
#[cfg(test)]
mod tests;
mod uniform;

use klamm_settings::Assignor;

/// A topic's number, and the index of one of its partitions.
pub type Slot = (usize, i32);

#[derive(Clone, Debug, Default)]
pub struct Problem {
    /// By topic. Each topic is in some subscription.
    pub partition_counts: Vec<i32>,
    /// The topics of each distinct subscription, in order. Each has a member.
    pub subscriptions: Vec<Vec<usize>>,
    /// In the order in which the range assignor serves them.
    pub members: Vec<Subscriber>,
}

#[derive(Clone, Debug, Default)]
pub struct Subscriber {
    pub subscription: usize,
    /// Its last target. A classic group's leader may have chosen that, so it can name partitions
    /// that do not exist, or that another member has too.
    pub previous: Vec<Slot>,
}

pub fn name_of(assignor: Assignor) -> &'static str {
    match assignor {
        Assignor::Uniform => "uniform",
        Assignor::Range => "range",
    }
}

/// Each member's partitions, in no order.
pub fn assign(assignor: Assignor, problem: &Problem) -> Vec<Vec<Slot>> {
    match assignor {
        Assignor::Uniform => uniform::assign(problem),
        Assignor::Range => range::assign(problem),
    }
}

impl Problem {
    /// For each topic, the subscriptions that have it.
    fn subscriptions_by_topic(&self) -> Vec<Vec<usize>> {
        let mut by_topic = vec![Vec::new(); self.partition_counts.len()];
        for (subscription, topics) in self.subscriptions.iter().enumerate() {
            for topic in topics {
                by_topic[*topic].push(subscription);
            }
        }
        by_topic
    }

    fn includes(&self, subscription: usize, topic: usize) -> bool {
        (self.subscriptions[subscription].binary_search(&topic)).is_ok()
    }
}
