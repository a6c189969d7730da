//! Controllers with a wrong `node.id`, which only the nodes can find out when no ids are listed.

use super::nodes::{COMBINED, Cluster};

fn plan() -> Cluster {
    let mut cluster = Cluster::plan(&COMBINED);
    cluster.lists_ids = false;
    cluster
}

#[test]
fn new_controllers_with_one_id_say_so_and_start_once_that_is_put_right() {
    let mut cluster = plan();
    for (id, node_id) in [(1, 1), (2, 2), (3, 2)] {
        cluster.spawn_as(id, node_id);
    }
    cluster.wait_for_words(1, "each controller needs a node.id");
    cluster.wait_for_words(3, "it has node.id 2, and so has this node");
    cluster.kill(3);
    cluster.start_nodes(&[3]);
}

#[test]
fn a_controller_that_can_get_no_vote_is_refused() {
    let mut cluster = plan();
    cluster.start_nodes(&[1, 2, 3]);
    cluster.kill(3);
    cluster.wipe(3);
    cluster.spawn_as(3, 4);
    cluster.wait_for_words(3, "no other can get a vote");
    assert_eq!(cluster.running.remove(&3).unwrap().wait().code(), Some(1));
    cluster.start_nodes(&[3]);
    cluster.wait_until_voting(3);
}
