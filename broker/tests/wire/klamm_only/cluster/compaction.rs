//! Compaction beside replicas that are down or start afresh.

use klamm_protocol::batch::Builder;

use super::nodes::{COMBINED, Cluster};
use crate::compaction::{EAGER, batch, describe};
use crate::describe_configs::TOPIC;
use crate::elect_leaders;
use crate::incremental_alter_configs::SET;
use crate::prelude::*;
use crate::support::wait_for;

fn wait_for_script(cluster: &Cluster, id: i32, topic: &Topic, script: &str) {
    wait_for(script, || {
        let (mut client, mut stored, mut offset) = (cluster.connect(id), Vec::new(), 0);
        while let Some(fetched) = client.fetch(topic, 0, offset).ok()?.records
            && !fetched.is_empty()
        {
            stored.extend(batches::split(fetched));
            offset = batches::header(stored.last()?).last_offset() + 1;
        }
        (describe(&stored) == script).then_some(())
    });
}

#[test]
fn a_tombstone_waits_for_a_replica_that_is_down() {
    let mut cluster = Cluster::plan(&COMBINED);
    cluster.settings = vec!["log.cleaner.backoff.ms=10"];
    cluster.start_nodes(&[1, 2, 3]);
    let topic = cluster.create_topic("table", &[3, 1, 2]);
    for (name, value) in [&EAGER[..], &[("delete.retention.ms", "0")]].concat() {
        let change = (SET, name, Some(value));
        cluster.connect(1).alter(TOPIC, "table", change).unwrap();
    }
    cluster.wait_until_in_sync(&topic, 3);
    let produce = |cluster: &Cluster, timestamp, script| {
        let sent = batch(Builder::new(), timestamp, script);
        cluster.at_leader(&topic, |client| client.produce(&topic, 0, sent.clone()));
    };
    produce(&cluster, 1000, "a1 b1");
    wait_for_script(&cluster, 3, &topic, "0a1 1b1");

    cluster.stop(3);
    produce(&cluster, 2000, "a-");
    // Each of these shows a further pass, long after the tombstone's horizon.
    for (timestamp, left) in [(3000, "3z1"), (4000, "3z1 4z1"), (5000, "4z1 5z1")] {
        produce(&cluster, timestamp, "z1");
        for id in [1, 2] {
            wait_for_script(&cluster, id, &topic, &format!("1b1 2a- {left}"));
        }
    }

    cluster.start_nodes(&[3]);
    wait_for("the returned replica to lead", || {
        (cluster.connect(1)).call(&elect_leaders::request(&[("table", &[0])]));
        (cluster.leader(&topic) == 3).then_some(())
    });
    for id in 1..=3 {
        wait_for_script(&cluster, id, &topic, "1b1 4z1 5z1");
    }
    let log = cluster.stop(3);
    assert!(!log.contains("afresh"), "{log}");

    // A new disk gets a log with gaps.
    cluster.wipe(3);
    cluster.start_nodes(&[3]);
    wait_for_script(&cluster, 3, &topic, "1b1 4z1 5z1");
}
