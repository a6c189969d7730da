//! Where a value comes from: a topic's override, the node's, the cluster's, the file, the default.

use std::collections::BTreeMap;

use crate::broker::{self, Conflict};
use crate::definition::{Definition, Unit};
use crate::value::{FromValue, Type, Value};
use crate::{
    BrokerSettings, CleanerSettings, ElectionRules, TopicSettings, coordinator, group, topic,
};

/// Values set through the config APIs, by name.
pub type Overrides = BTreeMap<String, String>;

/// The settings of one node as they stand, weakest first.
#[derive(Clone, Copy)]
pub struct Layers<'a> {
    pub file: &'a BrokerSettings,
    /// The overrides for every broker.
    pub cluster: &'a Overrides,
    /// The overrides for this broker.
    pub node: &'a Overrides,
    /// What the defaults for replication follow: the cluster's size, or a topic's replicas.
    pub replicas: usize,
}

/// The layer that a value is from. The numbers are those of the DescribeConfigs response.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(i8)]
pub enum Source {
    Topic = 1,
    Node = 2,
    Cluster = 3,
    File = 4,
    Default = 5,
    Group = 8,
}

/// A setting as DescribeConfigs reports it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Described {
    pub name: &'static str,
    /// `None` if it is unset or secret.
    pub value: Option<String>,
    pub source: Source,
    pub read_only: bool,
    pub sensitive: bool,
    pub kind: Type,
    pub documentation: &'static str,
    /// Every value that applies, strongest first.
    pub synonyms: Vec<Synonym>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Synonym {
    pub name: &'static str,
    pub value: Option<String>,
    pub source: Source,
}

/// A value that one layer has for one name.
struct Candidate {
    name: &'static str,
    value: Value,
    unit: Unit,
    source: Source,
}

/// A stored override passed its check when it was made. One that no longer does is passed over,
/// so that an upgrade cannot keep a node from starting.
pub(crate) fn stored(overrides: &Overrides, definition: &Definition) -> Option<Value> {
    definition.parse(overrides.get(definition.name)?).ok()
}

impl<'a> Layers<'a> {
    /// A node's own settings, before it knows of a cluster.
    pub fn of_file(file: &'a BrokerSettings) -> Self {
        const NONE: &Overrides = &Overrides::new();
        Self {
            file,
            cluster: NONE,
            node: NONE,
            replicas: file.expected_brokers(),
        }
    }

    pub fn with_replicas(self, replicas: usize) -> Self {
        Self { replicas, ..self }
    }

    pub fn default_replication_factor(self) -> usize {
        self.broker_value(broker::DEFAULT_REPLICATION_FACTOR)
    }

    pub fn offsets_replication_factor(self) -> i16 {
        self.broker_value(coordinator::OFFSETS_REPLICATION_FACTOR)
    }

    /// `group.consumer.assignment.interval.ms`, which can change while the node runs.
    pub fn consumer_assignment_interval_ms(self) -> i32 {
        self.broker_value(coordinator::ASSIGNMENT_INTERVAL_MS)
    }

    fn broker_value<T: FromValue>(self, definition: Definition) -> T {
        let mut candidates = self.candidates(definition, Unit::Same);
        let value = candidates.find_map(|candidate| T::from_value(&candidate.value));
        value.expect("it has a default")
    }

    pub fn cleaner(self) -> CleanerSettings {
        CleanerSettings::resolve(|definition| {
            let strongest = self.candidates(*definition, Unit::Same).next();
            strongest.expect("it has a default").value
        })
    }

    pub fn election_rules(self, overrides: &Overrides) -> ElectionRules {
        let min = self.topic_value(&topic::MIN_INSYNC_REPLICAS, overrides);
        let unclean = self.topic_value(&topic::UNCLEAN_LEADER_ELECTION, overrides);
        ElectionRules {
            min_insync_replicas: usize::from_value(&min).expect("it passed its check"),
            allows_unclean: unclean == Value::Boolean(true),
        }
    }

    /// The settings of a topic with these overrides.
    pub fn topic(self, overrides: &Overrides) -> TopicSettings {
        TopicSettings::resolve(|definition| self.topic_value(definition, overrides))
    }

    pub fn describe_topic(self, overrides: &Overrides) -> Vec<Described> {
        let described = topic::definitions().map(|definition| {
            let value = self.topic_value(&definition, overrides);
            let mut candidates = self.topic_candidates(&definition, overrides).peekable();
            let own = candidates.next_if(|candidate| candidate.source == Source::Topic);
            let strongest = definition.synonyms[0].map_or("", |synonym| synonym.name);
            let candidates = own.into_iter().chain(from_name(strongest, candidates));
            describe(&definition, &value, candidates)
        });
        sorted(described)
    }

    pub fn describe_group(self, overrides: &Overrides) -> Vec<Described> {
        sorted(group::definitions().map(|definition| {
            let candidate = |value: Option<Value>, source| {
                value.map(|value| Candidate {
                    name: definition.name,
                    value,
                    unit: Unit::Same,
                    source,
                })
            };
            let own = candidate(stored(overrides, &definition), Source::Group);
            let mut candidates = Vec::from_iter(own);
            let synonym = definition.synonyms[0].map(|synonym| synonym.name);
            match broker::definitions().find(|of_broker| Some(of_broker.name) == synonym) {
                Some(of_broker) => candidates.extend(self.candidates(of_broker, Unit::Same)),
                None => {
                    let default = Some(definition.default_value());
                    candidates.extend(candidate(default, Source::Default));
                }
            }
            let value = (candidates.first()).map_or(Value::Unset, |first| first.value.clone());
            describe(&definition, &value, candidates.into_iter())
        }))
    }

    /// Every setting of this broker.
    pub fn describe_node(self) -> Vec<Described> {
        sorted(broker::definitions().map(|definition| {
            let value = match definition.name {
                // Clients read the id under either name, whichever of them was given.
                "node.id" | "broker.id" => Value::Integer(self.file.node_id.into()),
                _ => self
                    .candidates(definition, Unit::Same)
                    .next()
                    .map_or(Value::Unset, |candidate| candidate.value),
            };
            describe(&definition, &value, self.broker_candidates(definition))
        }))
    }

    /// Only what is overridden for every broker.
    pub fn describe_cluster(self) -> Vec<Described> {
        sorted(broker::definitions().filter_map(|definition| {
            let value = stored(self.cluster, &definition)?;
            let candidates = self
                .broker_candidates(definition)
                .filter(|candidate| candidate.source != Source::Node);
            describe(&definition, &value, candidates).into()
        }))
    }

    pub(crate) fn topic_value(self, definition: &Definition, overrides: &Overrides) -> Value {
        match self.topic_candidates(definition, overrides).next() {
            Some(Candidate { value, unit, .. }) => unit.convert(value),
            None => definition.default_value(),
        }
    }

    /// Checks that the defaults of groups, and those of topics, fit together.
    pub(crate) fn check_defaults(self) -> Result<(), Conflict> {
        (self.file.coordinator).check_together(self.consumer_assignment_interval_ms())?;
        let none = Overrides::new();
        topic::check_together(|definition| self.topic_value(definition, &none)).map_err(|reason| {
            Conflict {
                name: "log.cleaner.min.compaction.lag.ms",
                reason,
            }
        })
    }

    fn topic_candidates(
        self,
        definition: &Definition,
        overrides: &Overrides,
    ) -> impl Iterator<Item = Candidate> + use<'a> {
        let name = definition.name;
        let own = stored(overrides, definition).map(|value| Candidate {
            name,
            value,
            unit: Unit::Same,
            source: Source::Topic,
        });
        let inherited = definition
            .broker_synonyms()
            .flat_map(move |(synonym, unit)| self.candidates(synonym, unit));
        own.into_iter().chain(inherited)
    }

    /// The values of a broker setting under its own name and weaker ones.
    fn broker_candidates(
        self,
        definition: Definition,
    ) -> impl Iterator<Item = Candidate> + use<'a> {
        let of_topic = topic::definitions().find(|of_topic| {
            of_topic
                .broker_synonyms()
                .any(|(synonym, _)| synonym.name == definition.name)
        });
        let names: Vec<(Definition, Unit)> = match of_topic {
            Some(of_topic) => of_topic.broker_synonyms().collect(),
            None => vec![(definition, Unit::Same)],
        };
        let candidates = names
            .into_iter()
            .flat_map(move |(synonym, unit)| self.candidates(synonym, unit));
        from_name(definition.name, candidates)
    }

    /// The values of a broker setting under one name, strongest first.
    fn candidates(
        self,
        definition: Definition,
        unit: Unit,
    ) -> impl Iterator<Item = Candidate> + use<'a> {
        [Source::Node, Source::Cluster, Source::File, Source::Default]
            .into_iter()
            .filter_map(move |source| {
                let value = match source {
                    Source::Node => stored(self.node, &definition),
                    Source::Cluster => stored(self.cluster, &definition),
                    Source::File => self.file.given.get(&definition).cloned(),
                    _ => match definition.scaled {
                        Some(default) => Some(Value::Integer(default(self.replicas) as i64)),
                        None => definition.default.map(|_| definition.default_value()),
                    },
                };
                Some(Candidate {
                    name: definition.name,
                    value: value?,
                    unit,
                    source,
                })
            })
    }
}

/// Kafka reports nothing before the first value under the setting's own name. So a time that is
/// given only in hours counts as a default, and `kafka-topics` does not list it for every topic.
fn from_name(
    name: &str,
    candidates: impl Iterator<Item = Candidate>,
) -> impl Iterator<Item = Candidate> {
    candidates.skip_while(move |candidate| candidate.name != name)
}

/// `None` for a hidden setting that is not set.
fn describe(
    definition: &Definition,
    value: &Value,
    candidates: impl Iterator<Item = Candidate>,
) -> Option<Described> {
    let shown = |value: &Value| value.to_text().filter(|_| !definition.is_secret());
    let synonyms: Vec<Synonym> = candidates
        .map(
            |Candidate {
                 name,
                 value,
                 source,
                 ..
             }| Synonym {
                name,
                value: shown(&value),
                source,
            },
        )
        .collect();
    let source = synonyms
        .first()
        .map_or(Source::Default, |strongest| strongest.source);
    (!definition.hidden || source != Source::Default).then(|| Described {
        name: definition.name,
        value: shown(value),
        source,
        read_only: !definition.dynamic,
        sensitive: definition.is_secret(),
        kind: definition.kind,
        documentation: definition.text,
        synonyms,
    })
}

fn sorted(described: impl Iterator<Item = Option<Described>>) -> Vec<Described> {
    let mut described: Vec<Described> = described.flatten().collect();
    described.sort_unstable_by_key(|described| described.name);
    described
}
