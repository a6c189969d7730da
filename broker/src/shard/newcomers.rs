//! Decides where an idempotent producer that a log does not know may start. No I/O, and no clock.
//!
//! A batch above sequence 0 may come from a producer that the log has forgotten. It may also have
//! been sent behind one that was refused, or that went to an earlier leader, and which could never
//! be appended after it. The two look alike, but a producer sends again from its oldest batch. So
//! such a batch is turned back once, and taken when it returns with none ahead of it.
//!
//! To forget a batch is always safe: it is turned back once more.

use std::collections::BTreeMap;

use klamm_controller::PartitionId;
use klamm_protocol::batch::Header;

/// For each shard. Beyond it, one batch is forgotten for each that is turned back.
const MAX_TURNED_BACK: usize = 1 << 16;

/// Where a request came from.
#[derive(Clone, Copy)]
pub struct Sender {
    /// Tells the node's connections apart.
    pub connection: u64,
    /// No earlier Produce on that connection is unanswered or was refused.
    pub is_at_front: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TurnedBack {
    #[error(
        "the partition does not know this producer, and takes a batch above sequence 0 when it is \
         sent again with no earlier one ahead of it"
    )]
    Unproven,
    #[error("the batch at sequence {0} comes first")]
    Behind(i32),
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Attempt {
    /// The leader's and the producer's.
    epochs: (i32, i16),
    sequence: i32,
}

/// The lowest batch that was turned back, by partition, producer and connection.
#[derive(Default)]
pub struct Newcomers(BTreeMap<(PartitionId, i64, u64), Attempt>);

impl Newcomers {
    /// It must see every batch of an unknown producer, also one that is refused for another reason.
    /// `is_alone` says that no other broker can have been sent an earlier one.
    pub fn check(
        &mut self,
        (partition, leader_epoch): (PartitionId, i32),
        header: &Header,
        sender: Sender,
        is_alone: bool,
    ) -> Result<(), TurnedBack> {
        let attempt = Attempt {
            epochs: (leader_epoch, header.producer_epoch),
            sequence: header.base_sequence,
        };
        let key = |connection| (partition, header.producer_id, connection);
        let all = key(0)..=key(u64::MAX);
        let is_current = |earlier: &&Attempt| earlier.epochs == attempt.epochs;
        let own = self.0.get(&key(sender.connection)).filter(is_current);
        let is_oldest = match own.map(|earlier| earlier.sequence) {
            Some(lower) if lower < attempt.sequence => return Err(TurnedBack::Behind(lower)),
            _ if attempt.sequence == 0 => true,
            Some(sequence) => sequence == attempt.sequence,
            None if sender.is_at_front => {
                let others = self.0.range(all.clone()).map(|(_, earlier)| earlier);
                let lowest = others.filter(is_current).map(|it| it.sequence).min();
                lowest.map_or(is_alone, |lowest| lowest == attempt.sequence)
            }
            None => false,
        };
        if is_oldest {
            self.0.extract_if(all, |_, _| true).for_each(drop);
            return Ok(());
        }
        if self.0.len() >= MAX_TURNED_BACK {
            self.0.pop_first();
        }
        self.0.insert(key(sender.connection), attempt);
        Err(TurnedBack::Unproven)
    }
}

#[cfg(test)]
mod tests {
    use klamm_protocol::batch::Builder;
    use proptest::prelude::*;
    use uuid::Uuid;

    use super::*;
    use crate::testing::seeded;

    #[derive(Default)]
    struct Leader {
        newcomers: Newcomers,
        epoch: i32,
        is_alone: bool,
    }

    impl Leader {
        fn hear(
            &mut self,
            connection: u64,
            is_at_front: bool,
            sequence: i32,
        ) -> Result<(), TurnedBack> {
            let mut builder = Builder::new().producer(7, 0, sequence);
            let header = Header::parse(&builder.push(0, None, None).finish()).unwrap();
            let sender = Sender {
                connection,
                is_at_front,
            };
            let partition = (PartitionId::new(Uuid::max(), 0), self.epoch);
            (self.newcomers).check(partition, &header, sender, self.is_alone)
        }
    }

    #[test]
    fn a_forgotten_producer_is_taken_at_its_second_try_on_any_connection() {
        for (connection, is_at_front) in [(1, false), (2, true)] {
            let mut leader = Leader::default();
            assert_eq!(leader.hear(1, true, 40), Err(TurnedBack::Unproven));
            assert_eq!(leader.hear(1, false, 41), Err(TurnedBack::Behind(40)));
            assert_eq!(leader.hear(connection, is_at_front, 40), Ok(()));
            assert!(leader.newcomers.0.is_empty());
        }
    }

    #[test]
    fn a_lone_node_takes_at_once_what_can_have_nothing_ahead_of_it() {
        for (is_at_front, expected) in [(true, Ok(())), (false, Err(TurnedBack::Unproven))] {
            let mut leader = Leader {
                is_alone: true,
                ..Leader::default()
            };
            assert_eq!(leader.hear(1, is_at_front, 40), expected);
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        /// Three connections send the same three batches over and over, in any interleaving. None
        /// is appended, and those before the first leader epoch do not reach the partition.
        #[test]
        fn only_the_oldest_batch_is_ever_taken(
            oldest in 0..2,
            is_alone: bool,
            steps in prop::collection::vec((0..3_usize, prop::bool::weighted(0.1)), 0..60),
        ) {
            let mut leader = Leader { epoch: -1, is_alone, ..Leader::default() };
            let mut sent = [0; 3];
            for (connection, is_new_epoch) in steps {
                leader.epoch += i32::from(is_new_epoch);
                let (count, sequence) = (sent[connection], oldest + sent[connection] % 3);
                sent[connection] += 1;
                let is_taken = leader.epoch >= 0
                    && leader.hear(connection as u64, count == 0, sequence).is_ok();
                prop_assert!(!is_taken || sequence == oldest);
            }
        }
    }
}
