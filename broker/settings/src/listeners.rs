//! The addresses that a node listens on and tells clients about.

use std::net::IpAddr;

use crate::broker::{Conflict, Given};
use crate::definition::{Check, Definition, optional, setting};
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
    .text("The listeners that are for other controllers. They are not opened.");
const PROTOCOL_MAP: Definition = setting(
    "listener.security.protocol.map",
    Text,
    "SASL_SSL:SASL_SSL,PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_PLAINTEXT:SASL_PLAINTEXT",
)
.check(Check::Custom {
    allowed: "a list of NAME:PROTOCOL, where PROTOCOL is PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL",
    holds: |value| protocol_map(value).is_some(),
})
.text("Each listener's security protocol. One that serves clients must be PLAINTEXT.");

pub(crate) const DEFINITIONS: &[Definition] =
    &[LISTENERS, ADVERTISED, CONTROLLER_NAMES, PROTOCOL_MAP];

/// A plaintext listener that serves clients.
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
        let (host, port) = address.rsplit_once(':')?;
        let host = host
            .strip_prefix('[')
            .and_then(|host| host.strip_suffix(']'))
            .unwrap_or(host);
        let is_plain = |text: &str| {
            text.chars()
                .all(|c| c.is_ascii_alphanumeric() || "-._:%".contains(c))
        };
        if name.is_empty() || !is_plain(name) || !is_plain(host) {
            return None;
        }
        Some(Self {
            name: name.to_ascii_uppercase(),
            host: (!host.is_empty()).then(|| host.to_owned()),
            port: port.parse().ok()?,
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

/// The endpoints of a setting, less those of controllers.
fn client_endpoints(given: &Given, definition: &Definition) -> Result<Vec<Endpoint>, Conflict> {
    let controllers = given.or_default(&CONTROLLER_NAMES);
    let mut endpoints: Vec<Endpoint> = Vec::new();
    for endpoint in given
        .or_default(definition)
        .items()
        .iter()
        .filter_map(|item| Endpoint::parse(item))
    {
        if endpoints
            .iter()
            .any(|earlier| earlier.name == endpoint.name)
        {
            return Err(definition.conflict(format!(
                "{} appears twice; each listener needs its own name",
                Quoted(&endpoint.name)
            )));
        }
        if !controllers
            .items()
            .iter()
            .any(|name| name.eq_ignore_ascii_case(&endpoint.name))
        {
            endpoints.push(endpoint);
        }
    }
    Ok(endpoints)
}

fn check_plaintext(given: &Given, name: &str) -> Result<(), Conflict> {
    let map = protocol_map(&given.or_default(&PROTOCOL_MAP)).unwrap_or_default();
    let mut protocols = map
        .iter()
        .filter(|(mapped, _)| mapped == name)
        .map(|(_, protocol)| protocol)
        .peekable();
    let name = Quoted(name);
    if protocols.peek().is_none() {
        return Err(LISTENERS.conflict(format!(
            "{name} must have an entry in {}",
            PROTOCOL_MAP.name
        )));
    }
    match protocols.find(|protocol| *protocol != "PLAINTEXT") {
        Some(protocol) => Err(LISTENERS.conflict(format!(
            "{name} uses {protocol}, but must use PLAINTEXT: Klamm has no TLS or SASL yet"
        ))),
        None => Ok(()),
    }
}

pub(crate) fn resolve(given: &Given, host_name: &str) -> Result<Vec<Listener>, Conflict> {
    let bound = client_endpoints(given, &LISTENERS)?;
    let advertised = client_endpoints(given, &ADVERTISED)?;
    if bound.is_empty() {
        return Err(LISTENERS.conflict(format!(
            "it must have a listener that is not in {}",
            CONTROLLER_NAMES.name
        )));
    }
    for endpoint in &advertised {
        let name = Quoted(&endpoint.name);
        if !bound.iter().any(|listener| listener.name == endpoint.name) {
            return Err(ADVERTISED.conflict(format!("{name} must also be in listeners")));
        }
        if endpoint.is_wildcard() {
            return Err(ADVERTISED.conflict(format!(
                "{name} must have a host that clients can connect to"
            )));
        }
    }
    let listener = |endpoint: &Endpoint| {
        check_plaintext(given, &endpoint.name)?;
        let told = advertised
            .iter()
            .find(|told| told.name == endpoint.name)
            .unwrap_or(endpoint);
        let told_host = told.host.as_deref().filter(|_| !told.is_wildcard());
        Ok(Listener {
            name: endpoint.name.clone(),
            host: endpoint.host.clone(),
            port: endpoint.port,
            advertised_host: told_host.unwrap_or(host_name).to_owned(),
            advertised_port: told.port,
        })
    };
    bound.iter().map(listener).collect()
}
