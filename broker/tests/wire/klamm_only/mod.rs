//! What goes only to a Klamm that the test started: clusters, and hostile input, which must cost only its own request
//! or connection.

mod bombs;
mod cluster;
mod coordinator;
mod frames;
mod memory;
mod samples;

use crate::prelude::*;

const MIB: usize = 1 << 20;
const PARTITIONS: i32 = 4;

/// A broker under attack, and a well-behaved client that must not notice.
struct Target {
    broker: Broker,
    client: Client,
    witness: Topic,
    served: i64,
    peak_before_bytes: usize,
}

impl Target {
    fn start(settings: &[&str]) -> Self {
        let mut broker = Broker::klamm(settings);
        let mut client = broker.connect();
        let witness = client.create_topic("innocent-bystander", PARTITIONS, &[]);
        let peak_before_bytes = broker.process().peak_resident_bytes();
        Self {
            broker,
            client,
            witness,
            served: 0,
            peak_before_bytes,
        }
    }

    /// Writes and reads a record on every partition, over the connection that was there from the start.
    #[track_caller]
    fn assert_serving(&mut self) {
        for partition in 0..PARTITIONS {
            assert_eq!(
                self.client
                    .produce(&self.witness, partition, batches::of(&["fine"])),
                Ok(self.served)
            );
            assert_eq!(
                self.client.values(&self.witness, partition, self.served),
                ["fine"]
            );
        }
        self.served += 1;
    }

    /// Ends a test: the broker serves, and its resident memory never grew by more than this.
    #[track_caller]
    fn assert_unharmed(mut self, growth_bytes: usize) {
        self.assert_serving();
        assert_eq!(
            self.broker.connect().end_offset(&self.witness, 0),
            Ok(self.served)
        );
        let grown = self
            .broker
            .process()
            .peak_resident_bytes()
            .saturating_sub(self.peak_before_bytes);
        println!("memory grew by {} MiB", grown / MIB);
        assert!(grown <= growth_bytes, "memory grew by {} MiB", grown / MIB);
        assert!(self.broker.process().terminate().success());
    }
}
