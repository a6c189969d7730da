//! Writes docs/settings.md from the tables.

#![allow(clippy::disallowed_methods, reason = "the page is a real file")]

use crate::definition::{Definition, Usage};
use crate::{broker, group, topic, unused};

const PATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/settings.md");
const REGENERATE: &str = "KLAMM_UPDATE_DOCS=1 cargo test -p klamm-settings manual";

const INTRODUCTION: &str = "\
Klamm takes Kafka 4.4's settings under Kafka's names. [Running a node](running.md) says where to put them and how to
change them while a node runs. `klamm check` says what becomes of each one that you give.";

const TOPICS: &str = "\
A topic without a value of its own takes that of the first broker setting in the last column that is set. The first of
those can be changed while the node runs, for one broker or for all.";

const GROUPS: &str = "\
A group can have these before it has members, and keeps them when it is deleted. Each must be within the bounds that the
broker's `group.consumer.min.*` and `group.consumer.max.*` give.";

fn code(text: &str) -> String {
    format!("`{text}`")
}

fn default(definition: &Definition) -> String {
    match definition.default {
        None => "unset".to_owned(),
        Some("") => "empty".to_owned(),
        Some(default) if definition.scaled.is_some() => code(default) + " on a lone node",
        Some(default) => code(default),
    }
}

fn name(definition: &Definition) -> String {
    let mark = if definition.dynamic { " †" } else { "" };
    code(definition.name) + mark
}

fn synonyms(definition: &Definition) -> String {
    let names = definition
        .broker_synonyms()
        .map(|(synonym, _)| code(synonym.name));
    names.collect::<Vec<_>>().join(", ")
}

fn table<const COLUMNS: usize>(
    head: [&str; COLUMNS],
    rows: impl Iterator<Item = [String; COLUMNS]>,
) -> String {
    let mut lines = vec![
        format!("| {} |", head.join(" | ")),
        "|---".repeat(COLUMNS) + "|",
    ];
    lines.extend(rows.map(|cells| format!("| {} |", cells.join(" | "))));
    lines.join("\n")
}

fn page() -> String {
    let of_topics = |used| {
        topic::definitions().filter(move |each| !each.hidden && (each.usage == Usage::Used) == used)
    };
    let node = broker::node_definitions().map(|each| {
        [
            name(&each),
            default(&each),
            each.allowed(),
            each.text.to_owned(),
        ]
    });
    let topic = |each: Definition| {
        [
            code(each.name),
            default(&each),
            each.allowed(),
            each.text.to_owned(),
            synonyms(&each),
        ]
    };
    let refused = (unused::REFUSED.iter())
        .map(|each| [code(each.name), each.allowed(), each.text.to_owned()]);
    let ignored = unused::IGNORED.iter().filter_map(|group| {
        let names: Vec<String> = group
            .settings
            .iter()
            .filter(|each| !each.hidden)
            .map(name)
            .collect();
        (!names.is_empty()).then(|| [group.why.to_owned(), names.join(", ")])
    });
    let (group, unused_by_groups): (Vec<_>, Vec<_>) = group::definitions()
        .filter(|each| !each.hidden)
        .partition(|each| each.usage == Usage::Used);
    let unused_by_groups: Vec<String> = (unused_by_groups.iter())
        .map(|each| code(each.name))
        .collect();
    let parts = [
        "# Settings",
        &format!("<!-- Written from the tables in broker/settings by: {REGENERATE} -->"),
        INTRODUCTION,
        "## A node",
        "These are read at start. One marked † can also be changed while the node runs.",
        &table(["Setting", "Default", "Allowed", "Meaning"], node),
        "## Topics",
        TOPICS,
        &table(
            ["Setting", "Default", "Allowed", "Meaning", "Broker setting"],
            of_topics(true).map(topic),
        ),
        "These are checked, stored and reported, and have no effect:",
        &table(
            ["Setting", "Default", "Allowed", "Why", "Broker setting"],
            of_topics(false).map(topic),
        ),
        "## Groups",
        GROUPS,
        &table(
            ["Setting", "Default", "Allowed", "Meaning", "Broker setting"],
            group.into_iter().map(topic),
        ),
        &format!(
            "Those of share and streams groups are stored and reported, and have no effect: {}.",
            unused_by_groups.join(", ")
        ),
        "## Refused",
        "Ignoring these could be unsafe, so any other value stops the start.",
        &table(["Setting", "Must be", "Why"], refused),
        "## Ignored",
        "Their types are checked, and DescribeConfigs reports them. The config APIs accept those marked †.",
        &table(["Why", "Settings"], ignored),
    ];
    parts.join("\n\n") + "\n"
}

#[test]
fn the_manual_is_current() {
    if std::env::var_os("KLAMM_UPDATE_DOCS").is_some() {
        std::fs::write(PATH, page()).unwrap();
    }
    let stored = std::fs::read_to_string(PATH).unwrap();
    assert!(
        stored == page(),
        "docs/settings.md is out of date; run {REGENERATE}"
    );
}
