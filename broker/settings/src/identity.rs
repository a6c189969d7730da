//! Which node this is, what it does, and where the controllers are.

use crate::broker::{Conflict, Given};
use crate::definition::{Check, Definition, setting};
use crate::listeners::host_and_port;
use crate::value::Type::{Int, List};
use crate::value::{FromValue, Value};

/// Beyond this, a quorum is slower and no safer in practice.
const MAX_VOTERS: usize = 9;

const NODE_ID: Definition = setting("node.id", Int, "1")
    .at_least(0)
    .text("This node's id.");
const BROKER_ID: Definition = setting("broker.id", Int, "-1")
    .at_least(-1)
    .text("The older name of `node.id`.");
const PROCESS_ROLES: Definition = setting("process.roles", List, "broker,controller")
    .one_of(&["broker", "controller"])
    .text("A broker holds partitions and serves clients. A controller has a vote on the metadata.");
const VOTERS: Definition = setting("controller.quorum.voters", List, "")
    .check(Check::Custom {
        allowed: "a list of id@host:port",
        holds: |value| parse_all(value, Voter::with_id).is_some(),
    })
    .text("Every controller, at its controller listener: usually 3 or 5. With none, this node is the whole cluster.");
const BOOTSTRAP_SERVERS: Definition = setting("controller.quorum.bootstrap.servers", List, "")
    .check(Check::Custom {
        allowed: "a list of host:port",
        holds: |value| parse_all(value, Voter::without_id).is_some(),
    })
    .text("Stands in for `controller.quorum.voters` where that is empty. A controller must name them all. A node that is only a broker may name some, and finds the rest.");

pub(crate) const DEFINITIONS: &[Definition] =
    &[NODE_ID, BROKER_ID, PROCESS_ROLES, VOTERS, BOOTSTRAP_SERVERS];

/// A controller that the settings name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Voter {
    /// `None` if it is known only by its address.
    pub id: Option<i32>,
    /// A name or an address without brackets.
    pub host: String,
    pub port: u16,
}

impl Voter {
    fn with_id(text: &str) -> Option<Self> {
        let (id, address) = text.split_once('@')?;
        Some(Self {
            id: Some(id.parse().ok().filter(|id| *id >= 0)?),
            ..Self::without_id(address)?
        })
    }

    fn without_id(address: &str) -> Option<Self> {
        let (host, port) = host_and_port(address)?;
        Some(Self {
            id: None,
            host: host?,
            port,
        })
    }
}

fn parse_all(value: &Value, parse: fn(&str) -> Option<Voter>) -> Option<Vec<Voter>> {
    value.items().iter().map(|item| parse(item)).collect()
}

pub(crate) struct Identity {
    pub node_id: i32,
    pub is_broker: bool,
    pub is_controller: bool,
    pub voters: Vec<Voter>,
}

pub(crate) fn resolve(given: &Given) -> Result<Identity, Conflict> {
    let node_id = node_id(given)?;
    let roles = given.or_default(&PROCESS_ROLES);
    let [is_broker, is_controller] =
        ["broker", "controller"].map(|role| roles.items().iter().any(|item| item == role));
    if !is_broker && !is_controller {
        return Err(PROCESS_ROLES.conflict("it must have broker, controller or both"));
    }
    let (definition, parse): (_, fn(&str) -> _) = match given.or_default(&VOTERS).items() {
        [] => (BOOTSTRAP_SERVERS, Voter::without_id),
        _ => (VOTERS, Voter::with_id),
    };
    let voters = parse_all(&given.or_default(&definition), parse).expect("it passed its check");
    check_voters(&voters).map_err(|reason| definition.conflict(reason))?;
    let is_listed = voters.iter().any(|voter| voter.id == Some(node_id));
    match voters.first() {
        None if !(is_broker && is_controller) => Err(PROCESS_ROLES.conflict(format!(
            "a node with one role must have {} or {}",
            VOTERS.name, BOOTSTRAP_SERVERS.name
        ))),
        Some(Voter { id: Some(_), .. }) if is_controller && !is_listed => Err(VOTERS.conflict(
            format!("it must list this node, which is a controller and whose node.id is {node_id}"),
        )),
        _ if is_listed && !is_controller => Err(VOTERS.conflict(format!(
            "it must not list this node, which is no controller and whose node.id is {node_id}"
        ))),
        _ => Ok(Identity {
            node_id,
            is_broker,
            is_controller,
            voters,
        }),
    }
}

fn check_voters(voters: &[Voter]) -> Result<(), String> {
    if voters.len() > MAX_VOTERS {
        return Err(format!("it must name at most {MAX_VOTERS} controllers"));
    }
    for (position, voter) in voters.iter().enumerate() {
        let is_same = |other: &Voter| {
            (voter.id.is_some() && other.id == voter.id)
                || (other.host.eq_ignore_ascii_case(&voter.host) && other.port == voter.port)
        };
        if voters[..position].iter().any(is_same) {
            return Err("each controller must have an id and an address of its own".to_owned());
        }
    }
    Ok(())
}

fn node_id(given: &Given) -> Result<i32, Conflict> {
    let id = |definition| {
        given
            .get(definition)
            .and_then(i32::from_value)
            .filter(|id| *id >= 0)
    };
    match (id(&NODE_ID), id(&BROKER_ID)) {
        (Some(node), Some(broker)) if node != broker => {
            Err(BROKER_ID.conflict(format!("it must be the same as node.id, which is {node}")))
        }
        (Some(id), _) | (_, Some(id)) => Ok(id),
        (None, None) => {
            Ok(i32::from_value(&NODE_ID.default_value()).expect("node.id has a default"))
        }
    }
}
