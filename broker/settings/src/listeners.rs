//! The addresses that a node listens on and tells clients about.

use std::net::IpAddr;

use crate::broker::{BrokerSettings, Conflict, Given};
use crate::definition::{Check, Definition, optional, setting};
use crate::identity::{Identity, Voter};
use crate::value::Type::{List, String as Text};
use crate::value::{Quoted, Value};

const PROTOCOLS: [&str; 4] = ["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"];

const ENDPOINTS: Check = Check::Custom {
    allowed: "a list of NAME://host:port",
    holds: |value| {
        value
            .items()
            .iter()
            .all(|item| Endpoint::parse(item).is_some())
    },
};

const LISTENERS: Definition = setting("listeners", List, "PLAINTEXT://127.0.0.1:9092")
    .check(ENDPOINTS)
    .text("The addresses to listen on. An empty host is every interface, and port 0 is any free port.");
const ADVERTISED: Definition = optional("advertised.listeners", List).check(ENDPOINTS).text(
    "The addresses that clients are told to use. A listener that is left out gives its own, with the machine's name in place of every interface.",
);
const CONTROLLER_NAMES: Definition = setting("controller.listener.names", List, "CONTROLLER")
    .text("The listeners that are not for clients. Nodes reach the controllers on the first, and only that one is opened.");
const INTER_BROKER: Definition = optional("inter.broker.listener.name", Text)
    .text("The listener on which brokers copy from each other. Unset, it is `PLAINTEXT`, or else the first.");
const PROTOCOL_MAP: Definition = setting(
    "listener.security.protocol.map",
    Text,
    "SASL_SSL:SASL_SSL,PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_PLAINTEXT:SASL_PLAINTEXT",
)
.check(Check::Custom {
    allowed: "a list of NAME:PROTOCOL, where PROTOCOL is PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL",
    holds: |value| protocol_map(value).is_some(),
})
.text("Each listener's security protocol. One that is opened must be PLAINTEXT.");

pub(crate) const DEFINITIONS: &[Definition] = &[
    LISTENERS,
    ADVERTISED,
    CONTROLLER_NAMES,
    INTER_BROKER,
    PROTOCOL_MAP,
];

/// A plaintext listener.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listener {
    /// In upper case.
    pub name: String,
    /// A name or an address without brackets. `None` is every interface.
    pub host: Option<String>,
    pub port: u16,
    pub advertised_host: String,
    /// 0 stands for the port that was bound.
    pub advertised_port: u16,
}

struct Endpoint {
    name: String,
    host: Option<String>,
    port: u16,
}

impl Endpoint {
    fn parse(text: &str) -> Option<Self> {
        let (name, address) = text.split_once("://")?;
        let (host, port) = host_and_port(address)?;
        (!name.is_empty() && is_plain(name)).then(|| Self {
            name: name.to_ascii_uppercase(),
            host,
            port,
        })
    }

    /// Whether the host is `0.0.0.0` or `::`, which nobody can connect to.
    fn is_wildcard(&self) -> bool {
        let address = self
            .host
            .as_ref()
            .and_then(|host| host.parse::<IpAddr>().ok());
        address.is_some_and(|address| address.is_unspecified())
    }
}

fn is_plain(text: &str) -> bool {
    (text.chars()).all(|c| c.is_ascii_alphanumeric() || "-._:%".contains(c))
}

/// The host is `None` if it is empty, and loses its brackets.
pub(crate) fn host_and_port(address: &str) -> Option<(Option<String>, u16)> {
    let (host, port) = address.rsplit_once(':')?;
    let host = host
        .strip_prefix('[')
        .and_then(|host| host.strip_suffix(']'))
        .unwrap_or(host);
    let port = port.parse().ok()?;
    is_plain(host).then(|| ((!host.is_empty()).then(|| host.to_owned()), port))
}

fn protocol_map(value: &Value) -> Option<Vec<(String, String)>> {
    let pairs = value
        .text()?
        .split(',')
        .filter(|pair| !pair.trim().is_empty());
    pairs
        .map(|pair| {
            let (name, protocol) = pair.rsplit_once(':')?;
            let protocol = protocol.trim().to_ascii_uppercase();
            PROTOCOLS
                .contains(&protocol.as_str())
                .then(|| (name.trim().to_ascii_uppercase(), protocol))
        })
        .collect()
}

fn endpoints(given: &Given, definition: &Definition) -> Result<Vec<Endpoint>, Conflict> {
    let value = given.or_default(definition);
    let mut endpoints: Vec<Endpoint> = Vec::new();
    for endpoint in value.items().iter().filter_map(|it| Endpoint::parse(it)) {
        if endpoints.iter().any(|other| other.name == endpoint.name) {
            return Err(definition.conflict(format!(
                "{} appears twice; each listener needs its own name",
                Quoted(&endpoint.name)
            )));
        }
        endpoints.push(endpoint);
    }
    Ok(endpoints)
}

/// The first protocol other than PLAINTEXT that the map gives a listener, and whether it has any.
fn protocol_of(given: &Given, name: &str) -> (Option<String>, bool) {
    let mut map = protocol_map(&given.or_default(&PROTOCOL_MAP)).unwrap_or_default();
    map.retain(|(mapped, _)| mapped == name);
    let is_mapped = !map.is_empty();
    let mut protocols = map.into_iter().map(|(_, protocol)| protocol);
    (protocols.find(|it| it != "PLAINTEXT"), is_mapped)
}

fn not_plaintext(name: &str, protocol: &str) -> String {
    let name = Quoted(name);
    format!("{name} uses {protocol}, but must use PLAINTEXT: Klamm has no TLS or SASL yet")
}

fn check_plaintext(given: &Given, name: &str) -> Result<(), Conflict> {
    match protocol_of(given, name) {
        (Some(protocol), _) => Err(LISTENERS.conflict(not_plaintext(name, &protocol))),
        (None, true) => Ok(()),
        (None, false) => Err(LISTENERS.conflict(format!(
            "{} must have an entry in {}",
            Quoted(name),
            PROTOCOL_MAP.name
        ))),
    }
}

pub(crate) struct Listeners {
    pub of_clients: Vec<Listener>,
    pub of_controller: Option<Listener>,
    pub inter_broker: String,
}

pub(crate) fn resolve(
    given: &Given,
    identity: &Identity,
    host_name: &str,
) -> Result<Listeners, Conflict> {
    let names = controller_names(given);
    let bound = endpoints(given, &LISTENERS)?;
    let advertised = endpoints(given, &ADVERTISED)?;
    let listener = |endpoint: &Endpoint| {
        let told = advertised.iter().find(|told| told.name == endpoint.name);
        let told = told.unwrap_or(endpoint);
        let told_host = told.host.as_deref().filter(|_| !told.is_wildcard());
        Listener {
            name: endpoint.name.clone(),
            host: endpoint.host.clone(),
            port: endpoint.port,
            advertised_host: told_host.unwrap_or(host_name).to_owned(),
            advertised_port: told.port,
        }
    };
    let (of_controllers, of_clients): (Vec<_>, Vec<_>) =
        (bound.iter().map(listener)).partition(|listener| names.contains(&listener.name));
    match of_clients.first() {
        None if identity.is_broker => {
            let reason = format!(
                "it must have a listener that is not in {}",
                CONTROLLER_NAMES.name
            );
            return Err(LISTENERS.conflict(reason));
        }
        Some(other) if !identity.is_broker => {
            return Err(LISTENERS.conflict(format!(
                "{} must be in {}, since this node is no broker",
                Quoted(&other.name),
                CONTROLLER_NAMES.name
            )));
        }
        _ => {}
    }
    for endpoint in advertised.iter().filter(|it| !names.contains(&it.name)) {
        check_advertised(endpoint, &of_clients)?;
    }
    (of_clients.iter()).try_for_each(|listener| check_plaintext(given, &listener.name))?;
    Ok(Listeners {
        of_controller: controller_listener(given, identity, &names, of_controllers)?,
        inter_broker: inter_broker(given, &of_clients)?,
        of_clients,
    })
}

fn check_advertised(endpoint: &Endpoint, bound: &[Listener]) -> Result<(), Conflict> {
    let name = Quoted(&endpoint.name);
    if !bound.iter().any(|listener| listener.name == endpoint.name) {
        return Err(ADVERTISED.conflict(format!("{name} must also be in listeners")));
    }
    if endpoint.is_wildcard() {
        let reason = format!("{name} must have a host that clients can connect to");
        return Err(ADVERTISED.conflict(reason));
    }
    Ok(())
}

impl BrokerSettings {
    /// The name of the listener on which nodes reach the controllers.
    pub fn controller_listener_name(&self) -> String {
        let names = controller_names(&self.given);
        names.into_iter().next().unwrap_or_default()
    }
}

fn controller_names(given: &Given) -> Vec<String> {
    let names = given.or_default(&CONTROLLER_NAMES);
    (names.items().iter().map(|it| it.to_ascii_uppercase())).collect()
}

/// As in Kafka, nodes reach the controllers under the first name, and it needs no entry in the map.
fn controller_listener(
    given: &Given,
    identity: &Identity,
    names: &[String],
    bound: Vec<Listener>,
) -> Result<Option<Listener>, Conflict> {
    if identity.voters.is_empty() {
        return Ok(None);
    }
    let Some(name) = names.first() else {
        return Err(CONTROLLER_NAMES.conflict("it must name the controllers' listener"));
    };
    if let (Some(protocol), _) = protocol_of(given, name) {
        return Err(CONTROLLER_NAMES.conflict(not_plaintext(name, &protocol)));
    }
    // An address without an id may be another node's, whose cluster this one was meant to join.
    let is_whole_cluster =
        identity.is_broker && matches!(identity.voters[..], [Voter { id: Some(_), .. }]);
    match bound.into_iter().find(|listener| listener.name == *name) {
        Some(_) if !identity.is_controller => Err(LISTENERS.conflict(format!(
            "it must not have {}, since this node is no controller",
            Quoted(name)
        ))),
        None if identity.is_controller && !is_whole_cluster => Err(LISTENERS.conflict(format!(
            "it must have {}, where other nodes reach this controller",
            Quoted(name)
        ))),
        listener => Ok(listener),
    }
}

fn inter_broker(given: &Given, bound: &[Listener]) -> Result<String, Conflict> {
    let has = |name: &str| bound.iter().any(|listener| listener.name == name);
    let named = given.or_default(&INTER_BROKER);
    match (named.text().filter(|name| !name.is_empty()), bound.first()) {
        (_, None) => Ok(String::new()),
        (Some(name), _) if has(&name.to_ascii_uppercase()) => Ok(name.to_ascii_uppercase()),
        (Some(_), _) => Err(INTER_BROKER.conflict(format!(
            "it must be in listeners, and not in {}",
            CONTROLLER_NAMES.name
        ))),
        (None, _) if has("PLAINTEXT") => Ok("PLAINTEXT".to_owned()),
        (None, Some(first)) => Ok(first.name.clone()),
    }
}
