//! When shards get their replies, and what is in them.

use super::*;

#[test]
fn a_reply_waits_for_every_shard() {
    let (_simulation, machine) = machine();
    let script = async |node: &Node, core: &Core| {
        node.stalled.0.set(true);
        let mut reply = Box::pin(node.create("t"));
        assert_eq!(
            core.timeout(Duration::from_secs(60), &mut reply).await,
            None
        );
        node.stalled.0.set(false);
        node.stalled.1.notify();
        assert_eq!(reply.await, Ok(()));
        node.topics()
    };
    assert_eq!(run(&machine, &[], script), Ok(["t".to_owned()].into()));
}

#[test]
fn a_slow_shard_holds_up_no_commit() {
    let (_simulation, machine) = machine();
    let script = async |node: &Node, _: &Core| {
        node.stalled.0.set(true);
        for number in 0..100 {
            let command = Command::CreateTopics {
                topics: vec![NewTopic::with_defaults(format!("t{number}"))],
                validate_only: false,
            };
            node.quorum.submit(command, Duration::MAX).await.unwrap();
        }
        node.stalled.0.set(false);
        node.stalled.1.notify();
        node.create("last").await.unwrap();
        node.topics().len()
    };
    assert_eq!(run(&machine, &[], script), Ok(101));
}

#[test]
fn producer_ids_are_distinct_across_blocks_and_tasks() {
    let (_simulation, machine) = machine();
    let script = async |node: &Node, _: &Core| {
        let mut ids = BTreeSet::new();
        for _ in 0..250 {
            let taken = join_all((0..9).map(|_| node.client.next_producer_id())).await;
            ids.extend(taken.into_iter().map(Result::unwrap));
        }
        ids
    };
    assert_eq!(run(&machine, &[], script), Ok((0..2250).collect()));
}
