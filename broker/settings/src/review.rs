//! Judges the settings that a node is started with, one by one and together.

use std::fmt;

use crate::broker::{self, Conflict, Given};
use crate::definition::{Definition, Usage};
use crate::value::{Quoted, Value};
use crate::{BrokerSettings, Layers, identity, provider, spelling, topic, unused};

/// A setting as someone gave it.
#[derive(Clone)]
pub struct Entry {
    pub name: String,
    pub value: String,
    /// Where it was given, such as a file and line.
    pub origin: String,
    /// What messages show in place of the value: the reference to a provider that gave it.
    pub shown_as: Option<String>,
    /// Why the value could not be had.
    pub fault: Option<String>,
}

impl Entry {
    pub fn new(
        name: impl Into<String>,
        value: impl Into<String>,
        origin: impl Into<String>,
    ) -> Self {
        Self {
            name: name.into(),
            value: value.into(),
            origin: origin.into(),
            shown_as: None,
            fault: None,
        }
    }
}

/// What Klamm does with one setting. It holds no secret.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    pub name: String,
    /// `None` if it is secret, or might be because the name is unknown.
    pub value: Option<String>,
    pub origin: String,
    pub verdict: Verdict,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Used,
    /// Used, and it weakens durability in the way that is described.
    Weakens(String),
    /// Kafka has it and Klamm has no use for it, for the reason given.
    Ignored(String),
    /// Neither Kafka nor Klamm has it, and it does not look like a slip. Kafka ignores those too.
    Unknown(String),
    /// It is given again, at the origin named, and that wins.
    Replaced(String),
    /// It stops the start, for the reason given.
    Refused(String),
}

impl Finding {
    pub fn is_refused(&self) -> bool {
        matches!(self.verdict, Verdict::Refused(_))
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}=", self.name.escape_debug())?;
        match &self.value {
            Some(value) => write!(out, "{}", Quoted(value))?,
            None => out.write_str("[hidden]")?,
        }
        write!(out, " ({})", self.origin)?;
        match &self.verdict {
            Verdict::Used => Ok(()),
            Verdict::Replaced(origin) => write!(out, ": replaced by {origin}"),
            Verdict::Weakens(note)
            | Verdict::Ignored(note)
            | Verdict::Unknown(note)
            | Verdict::Refused(note) => write!(out, ": {note}"),
        }
    }
}

/// The findings that stop a start.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}", .0.iter().map(|finding| format!("refused {finding}")).collect::<Vec<_>>().join("\n"))]
pub struct SettingsError(pub Vec<Finding>);

impl SettingsError {
    /// Keeps the findings that are refusals.
    pub fn new(findings: Vec<Finding>) -> Self {
        Self(findings.into_iter().filter(Finding::is_refused).collect())
    }
}

/// Gives a finding for each entry, sorted by name, and the settings unless one is refused.
///
/// Of two entries with one name, the later wins. `host_name` is advertised for a listener on
/// every interface.
pub fn review(
    entries: impl IntoIterator<Item = Entry>,
    host_name: &str,
) -> (Vec<Finding>, Option<BrokerSettings>) {
    let mut entries: Vec<Entry> = entries.into_iter().collect();
    entries.sort_by(|left, right| left.name.cmp(&right.name));
    let mut given = Given::default();
    let mut findings = Vec::new();
    for namesakes in entries.chunk_by(|left, right| left.name == right.name) {
        let (last, earlier) = namesakes.split_last().expect("no chunk is empty");
        let definition = find(&last.name);
        let replaced = || Verdict::Replaced(last.origin.clone());
        findings.extend((earlier.iter()).map(|entry| finding(entry, definition, replaced())));
        let verdict = judge(last, definition, &mut given);
        findings.push(finding(last, definition, verdict));
    }
    // A refused value is missing from `given`, so rules between settings would blame the others.
    if findings.iter().any(Finding::is_refused) {
        return (findings, None);
    }
    note_outranked(&mut findings, &given);
    if identity::resolve(&given).is_ok_and(|node| !node.is_controller) {
        leave_to_controllers(&mut findings, &mut given);
    }
    match BrokerSettings::new(given, host_name).and_then(check_defaults) {
        Ok(settings) => (findings, Some(settings)),
        Err(conflicts) => {
            conflicts
                .into_iter()
                .for_each(|conflict| refuse(&mut findings, conflict));
            (findings, None)
        }
    }
}

fn find(name: &str) -> Option<Definition> {
    broker::definitions().find(|definition| definition.name == name)
}

fn finding(entry: &Entry, definition: Option<Definition>, verdict: Verdict) -> Finding {
    let is_public = match definition {
        Some(definition) => !definition.is_secret(),
        None => provider::declared_name(&entry.name).is_some(),
    };
    let value = entry.shown_as.as_ref().unwrap_or(&entry.value);
    Finding {
        name: entry.name.clone(),
        value: is_public.then(|| value.trim().to_owned()),
        origin: entry.origin.clone(),
        verdict,
    }
}

fn judge(entry: &Entry, definition: Option<Definition>, given: &mut Given) -> Verdict {
    let Some(definition) = definition else {
        return judge_unlisted(entry);
    };
    if let Some(fault) = &entry.fault {
        return Verdict::Refused(fault.clone());
    }
    // Bytes that were not text would otherwise name a different directory.
    if definition.usage == Usage::Used && entry.value.contains(char::REPLACEMENT_CHARACTER) {
        return Verdict::Refused("it must be saved as UTF-8".to_owned());
    }
    match definition.parse(&entry.value) {
        Err(reason) => Verdict::Refused(reason),
        Ok(value) => {
            let verdict = judge_value(&definition, &value);
            let kept = if definition.is_secret() {
                Value::Text(String::new())
            } else {
                value
            };
            given.0.insert(definition.name, kept);
            verdict
        }
    }
}

fn judge_value(definition: &Definition, value: &Value) -> Verdict {
    let temporary = |path: &str| {
        ["/tmp", "/dev/shm", "/run"]
            .iter()
            .any(|root| std::path::Path::new(path).starts_with(root))
    };
    match definition.name {
        _ if definition.usage != Usage::Used => Verdict::Ignored(definition.text.to_owned()),
        topic::FLUSH_INTERVAL_MESSAGES if *value != Value::Integer(1) => Verdict::Weakens(
            "records are acknowledged before they are on disk, so a power cut or a kernel crash can lose them".to_owned(),
        ),
        "unclean.leader.election.enable" if *value == Value::Boolean(true) => Verdict::Weakens(
            "a replica that lacks acknowledged records can become the leader".to_owned(),
        ),
        "log.dirs" | "log.dir" | "metadata.log.dir"
            if value.texts().any(temporary) =>
        {
            Verdict::Weakens("the system may empty a temporary directory when it restarts".to_owned())
        }
        _ => Verdict::Used,
    }
}

fn judge_unlisted(entry: &Entry) -> Verdict {
    let name = entry.name.as_str();
    if name.starts_with(provider::PREFIX) {
        return provider::judge(name, &entry.value);
    }
    if name.starts_with("listener.name.") {
        let unsafe_to_ignore = (unused::REFUSED.iter())
            .find(|definition| name.ends_with(definition.name))
            .and_then(|definition| definition.parse(&entry.value).err());
        return match unsafe_to_ignore {
            Some(reason) => Verdict::Refused(reason),
            None => Verdict::Ignored("Klamm has no settings for single listeners yet.".to_owned()),
        };
    }
    if name == "zookeeper.connect" {
        return Verdict::Refused(
            "it must be unset. Klamm cannot join a ZooKeeper cluster".to_owned(),
        );
    }
    if let Some(of_topic) = topic::definitions().find(|definition| definition.name == name) {
        return Verdict::Unknown(match of_topic.broker_synonyms().next() {
            Some((default, _)) => format!(
                "it is a topic's setting; the broker's default for it is {}",
                default.name
            ),
            None => "it is a topic's setting".to_owned(),
        });
    }
    match spelling::nearest(name, broker::definitions()) {
        Some(near) if near.is_slip => Verdict::Refused(format!("there is no such setting; {near}")),
        Some(near) => Verdict::Unknown(format!("there is no such setting; {near}")),
        None => Verdict::Unknown("there is no such setting".to_owned()),
    }
}

/// Marks as ignored a setting that gives way to a stronger name for the same thing.
fn note_outranked(findings: &mut [Finding], given: &Given) {
    let synonyms = topic::definitions().map(|of_topic| {
        of_topic
            .broker_synonyms()
            .map(|(synonym, _)| synonym.name)
            .collect()
    });
    for names in synonyms.chain([vec!["log.dirs", "log.dir"]]) {
        let mut set = names.into_iter().filter(|name| given.0.contains_key(name));
        let Some(strongest) = set.next() else {
            continue;
        };
        for weaker in set {
            if let Some(finding) = findings.iter_mut().rfind(|finding| finding.name == weaker) {
                finding.verdict =
                    Verdict::Ignored(format!("{strongest} is set, and takes its place."));
            }
        }
    }
}

/// Drops the settings that only the active controller reads, so that none is shown as in force.
fn leave_to_controllers(findings: &mut [Finding], given: &mut Given) {
    for name in [
        "auto.leader.rebalance.enable",
        "leader.imbalance.check.interval.seconds",
        "min.insync.replicas",
        "unclean.leader.election.enable",
    ] {
        given.0.remove(name);
        if let Some(finding) = findings.iter_mut().rfind(|finding| finding.name == name) {
            let reason = "This node is no controller, and only the controllers' value counts.";
            finding.verdict = Verdict::Ignored(reason.to_owned());
        }
    }
}

fn check_defaults(settings: BrokerSettings) -> Result<BrokerSettings, Vec<Conflict>> {
    match Layers::of_file(&settings).check_defaults() {
        Ok(()) => Ok(settings),
        Err(conflict) => Err(vec![conflict]),
    }
}

fn refuse(findings: &mut Vec<Finding>, Conflict { name, reason }: Conflict) {
    let verdict = Verdict::Refused(reason);
    let place = findings.partition_point(|finding| finding.name.as_str() <= name);
    match findings[..place].last_mut() {
        Some(finding) if finding.name == name => finding.verdict = verdict,
        _ => {
            let value = find(name)
                .and_then(|definition| definition.default)
                .map(str::to_owned);
            findings.insert(
                place,
                Finding {
                    name: name.to_owned(),
                    value,
                    origin: "default".to_owned(),
                    verdict,
                },
            );
        }
    }
}
