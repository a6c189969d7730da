//! Which node this is, and that its settings describe a cluster of one.

use crate::broker::{Conflict, Given};
use crate::definition::{Check, Definition, setting};
use crate::value::FromValue;
use crate::value::Type::{Int, List};

const NODE_ID: Definition = setting("node.id", Int, "1")
    .at_least(0)
    .text("This node's id.");
const BROKER_ID: Definition = setting("broker.id", Int, "-1")
    .at_least(-1)
    .text("The older name of `node.id`.");
const PROCESS_ROLES: Definition = setting("process.roles", List, "broker,controller")
    .check(Check::Custom {
        allowed: "broker,controller (a node cannot join a cluster yet)",
        holds: |value| {
            value.items() == ["broker", "controller"] || value.items() == ["controller", "broker"]
        },
    })
    .text("A node is always both a broker and its own controller.");
const VOTERS: Definition = setting("controller.quorum.voters", List, "")
    .check(Check::Custom {
        allowed: "this node alone, as id@host:port (a node cannot join a cluster yet)",
        holds: |value| {
            value.items().len() <= 1 && value.items().iter().all(|voter| voter_id(voter).is_some())
        },
    })
    .text("The controllers. The address is not used.");
const BOOTSTRAP_SERVERS: Definition = setting("controller.quorum.bootstrap.servers", List, "")
    .check(Check::Custom {
        allowed: "this node alone, as host:port (a node cannot join a cluster yet)",
        holds: |value| value.items().len() <= 1,
    })
    .text("Where to find the controllers. The address is not used.");

pub(crate) const DEFINITIONS: &[Definition] =
    &[NODE_ID, BROKER_ID, PROCESS_ROLES, VOTERS, BOOTSTRAP_SERVERS];

fn voter_id(voter: &str) -> Option<i32> {
    voter.split_once('@')?.0.parse().ok()
}

pub(crate) fn node_id(given: &Given) -> Result<i32, Conflict> {
    let id = |definition| {
        given
            .get(definition)
            .and_then(i32::from_value)
            .filter(|id| *id >= 0)
    };
    let node_id = match (id(&NODE_ID), id(&BROKER_ID)) {
        (Some(node), Some(broker)) if node != broker => {
            return Err(
                BROKER_ID.conflict(format!("it must be the same as node.id, which is {node}"))
            );
        }
        (Some(id), _) | (_, Some(id)) => id,
        (None, None) => i32::from_value(&NODE_ID.default_value()).expect("node.id has a default"),
    };
    match given.or_default(&VOTERS).items() {
        [voter] if voter_id(voter) != Some(node_id) => Err(VOTERS.conflict(format!(
            "the voter must be this node, whose node.id is {node_id} (a node cannot join a cluster yet)"
        ))),
        _ => Ok(node_id),
    }
}
