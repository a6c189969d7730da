//! When changes show and replies leave.

use kafka_protocol::ResponseError;

use super::*;

fn callers(commit: &Commit<u32>) -> Vec<u32> {
    commit.replies.iter().map(|(caller, _)| *caller).collect()
}

#[test]
fn nothing_shows_before_it_is_written() {
    let mut node = Node::new();
    node.propose(create([topic("t", 1)]), 1).unwrap();
    node.controller.take_write().unwrap();
    assert!(node.controller.take_commit().is_none());
    assert!(node.topic_names().is_empty());

    node.controller.written();
    assert_eq!(callers(&node.controller.take_commit().unwrap()), [1]);
    assert_eq!(node.topic_names(), ["t"]);
}

#[test]
fn a_refusal_waits_for_the_change_that_caused_it() {
    let mut node = Node::new();
    node.propose(create([topic("t", 1)]), 1).unwrap();
    node.propose(create([topic("t", 1)]), 2).unwrap();
    assert!(node.controller.take_commit().is_none());
    assert_eq!(callers(&node.flush()[0]), [1, 2]);
}

#[test]
fn a_command_proposed_during_a_write_waits_for_the_next() {
    let mut node = Node::new();
    node.propose(create([topic("a", 1)]), 1).unwrap();
    node.controller.take_write().unwrap();
    node.propose(create([topic("b", 1)]), 2).unwrap();
    node.controller.written();
    assert_eq!(callers(&node.controller.take_commit().unwrap()), [1]);

    let next = node.controller.take_write().unwrap();
    assert_eq!(next.0.entries.len(), 1);
    assert!(node.controller.take_commit().is_none());
    node.controller.written();
    assert_eq!(callers(&node.controller.take_commit().unwrap()), [2]);
}

#[test]
fn a_deposed_leader_confirms_nothing_and_decides_nothing() {
    let mut node = Node::new();
    node.propose(create([topic("t", 1)]), 1).unwrap();
    node.controller.depose();
    let commit = node.controller.take_commit().unwrap();
    let [(1, Err(unknown))] = commit.replies.as_slice() else {
        panic!("{:?}", commit.replies);
    };
    assert_eq!(unknown.error, ResponseError::RequestTimedOut);
    let refusal = node.propose(delete("t"), 2).unwrap_err();
    assert_eq!(refusal.error, ResponseError::NotController);
}

#[test]
fn a_new_leader_decides_on_entries_not_yet_known_to_be_committed() {
    let mut node = Node::new();
    node.propose(Command::AllocateProducerIds, 1).unwrap();
    node.write();
    let replies = node.controller.take_commit().unwrap().replies;
    assert_eq!(replies, [(1, Ok(Reply::ProducerIds(0..1000)))]);

    let mut node = Node::from_file(&node.file, 0).unwrap();
    let reply = node.run(Command::AllocateProducerIds);
    assert_eq!(reply, Ok(Reply::ProducerIds(1000..2000)));
}

#[test]
fn an_idle_controller_has_nothing_to_do() {
    let mut node = Node::new();
    assert!(node.controller.take_write().is_none());
    assert!(node.controller.take_commit().is_none());
}

#[test]
fn a_delta_has_the_net_effect_of_its_commands() {
    let mut node = Node::new();
    (node.run(create([topic("again", 1), topic("untouched", 1)]))).unwrap();
    let old = Arc::clone(node.image().topic("again").unwrap());
    for command in [
        delete("again"),
        create([topic("again", 3), topic("brief", 1)]),
        delete("brief"),
    ] {
        node.propose(command, 0).unwrap();
    }
    let delta = node.flush().remove(0).delta;
    let expected = Delta {
        deleted: vec![old],
        changed: vec![Arc::clone(node.image().topic("again").unwrap())],
        broker_overrides_changed: false,
    };
    assert_eq!(delta, expected);
}
