//! Changes to the overrides of a topic, a group, a broker or the cluster, and their validation.

use std::collections::BTreeSet;

use rkyv::{Archive, Deserialize, Serialize};

use crate::definition::Definition;
use crate::value::{Quoted, Type, distinct};
use crate::{Layers, Overrides, broker, group, spelling, topic};

/// Whose overrides are changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Topic,
    Group,
    /// One broker's.
    Node,
    /// Every broker's.
    Cluster,
}

#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub enum Alteration {
    /// These become the only overrides.
    Replace(Overrides),
    /// Applied in order, by name.
    Edit(Vec<(String, Edit)>),
}

#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub enum Edit {
    Set(String),
    Delete,
    /// Adds to a list the items that it lacks.
    Append(String),
    Subtract(String),
}

/// Why overrides were not accepted.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    /// The Kafka error code.
    pub code: i16,
    pub message: String,
}

impl Refusal {
    fn invalid_config(message: String) -> Self {
        Self { code: 40, message }
    }

    fn invalid_request(message: String) -> Self {
        Self { code: 42, message }
    }
}

impl Scope {
    /// Kafka gives a topic's faults and a broker's different codes.
    fn refusal(self, message: String) -> Refusal {
        match self {
            Self::Topic | Self::Group => Refusal::invalid_config(message),
            Self::Node | Self::Cluster => Refusal::invalid_request(message),
        }
    }

    /// The setting that can be overridden under this name.
    fn definition(self, name: &str) -> Result<Definition, Refusal> {
        fn find<All: Iterator<Item = Definition>>(
            name: &str,
            all: fn() -> All,
        ) -> Result<Definition, Option<spelling::Near>> {
            let found = all().find(|definition| definition.name == name);
            found.ok_or_else(|| spelling::nearest(name, all()))
        }
        let (kind, found) = match self {
            Self::Topic => ("topic", find(name, topic::definitions)),
            Self::Group => ("group", find(name, group::definitions)),
            Self::Node | Self::Cluster => ("broker", find(name, broker::definitions)),
        };
        match found {
            Ok(definition) if definition.dynamic => Ok(definition),
            Ok(_) => {
                Err(self.refusal(format!("Cannot update these configs dynamically: [{name}]")))
            }
            Err(near) => {
                let near = near.map_or(String::new(), |near| format!("; {near}"));
                Err(self.refusal(format!(
                    "Unknown {kind} config name: {}{near}",
                    Quoted(name)
                )))
            }
        }
    }

    fn check(self, name: &str, value: &str) -> Result<(), Refusal> {
        let definition = self.definition(name)?;
        if self == Self::Node && name == topic::MIN_INSYNC_REPLICAS.name {
            let message = format!("{name} can be set for a topic or for all brokers, not for one");
            return Err(Refusal::invalid_config(message));
        }
        definition.parse(value).map(drop).map_err(|reason| {
            self.refusal(format!(
                "Invalid value {} for configuration {name}: {reason}",
                Quoted(value)
            ))
        })
    }

    fn edit(self, overrides: &mut Overrides, name: &str, edit: &Edit) -> Result<(), Refusal> {
        let value = match edit {
            Edit::Delete => {
                overrides.remove(name);
                return Ok(());
            }
            Edit::Set(value) => value.clone(),
            Edit::Append(added) => {
                let current = self.list(overrides, name, "APPEND")?;
                distinct(items(current).chain(items(added))).join(",")
            }
            Edit::Subtract(removed) => {
                let current = self.list(overrides, name, "SUBTRACT")?;
                let removed: BTreeSet<&str> = items(removed).collect();
                distinct(items(current).filter(|item| !removed.contains(item))).join(",")
            }
        };
        self.check(name, &value)?;
        overrides.insert(name.to_owned(), value);
        Ok(())
    }

    /// As in Kafka, a list that is not overridden starts from its built-in default.
    fn list<'a>(
        self,
        overrides: &'a Overrides,
        name: &str,
        operation: &str,
    ) -> Result<&'a str, Refusal> {
        let definition = self.definition(name)?;
        if definition.kind != Type::List {
            return Err(self.refusal(format!(
                "Cannot {operation} with {name}, which is not a list"
            )));
        }
        Ok(overrides
            .get(name)
            .map(String::as_str)
            .or(definition.default)
            .unwrap_or_default())
    }
}

fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',')
        .map(str::trim)
        .filter(|item| !item.is_empty())
}

impl Layers<'_> {
    /// The overrides of a new topic. Of two pairs with one name, the later wins.
    pub fn check_topic<'p>(
        self,
        pairs: impl IntoIterator<Item = (&'p str, Option<&'p str>)>,
    ) -> Result<Overrides, Refusal> {
        let mut overrides = Overrides::new();
        for (name, value) in pairs {
            Scope::Topic.definition(name)?;
            let value = value.ok_or_else(|| {
                Refusal::invalid_config(format!(
                    "Null value not supported for topic configs: {name}"
                ))
            })?;
            overrides.insert(name.to_owned(), value.to_owned());
        }
        self.alter(
            Scope::Topic,
            &Overrides::new(),
            &Alteration::Replace(overrides),
        )
    }

    /// The overrides that `current` become, if they are valid by themselves and over these layers.
    pub fn alter(
        self,
        scope: Scope,
        current: &Overrides,
        alteration: &Alteration,
    ) -> Result<Overrides, Refusal> {
        let altered = match alteration {
            Alteration::Replace(overrides) => {
                overrides
                    .iter()
                    .try_for_each(|(name, value)| scope.check(name, value))?;
                overrides.clone()
            }
            Alteration::Edit(edits) => {
                let mut overrides = current.clone();
                edits
                    .iter()
                    .try_for_each(|(name, edit)| scope.edit(&mut overrides, name, edit))?;
                overrides
            }
        };
        let together = match scope {
            Scope::Topic => {
                topic::check_together(|definition| self.topic_value(definition, &altered))
            }
            Scope::Group => self.check_group(&altered),
            Scope::Node => Layers {
                node: &altered,
                ..self
            }
            .check_defaults()
            .map_err(|conflict| conflict.reason),
            Scope::Cluster => Layers {
                cluster: &altered,
                ..self
            }
            .check_defaults()
            .map_err(|conflict| conflict.reason),
        };
        together.map_err(|reason| scope.refusal(reason))?;
        Ok(altered)
    }
}
