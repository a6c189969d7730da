//! Which config providers the settings declare. Resolving a reference is the command line's job.

use std::collections::BTreeMap;

use crate::{Entry, Verdict};

pub(crate) const PREFIX: &str = "config.providers.";
const PACKAGE: &str = "org.apache.kafka.common.config.provider.";

/// One of the providers that come with Kafka.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Provider {
    File,
    Environment,
    Directory,
}

/// Each with the name that it has without a declaration, and its class in [`PACKAGE`].
const STOCK: [(Provider, &str, &str); 3] = [
    (Provider::File, "file", "FileConfigProvider"),
    (Provider::Environment, "env", "EnvVarConfigProvider"),
    (Provider::Directory, "directory", "DirectoryConfigProvider"),
];

impl Provider {
    /// The providers that references can name.
    pub fn by_name(entries: &[Entry]) -> BTreeMap<String, Self> {
        let stock = STOCK.map(|(provider, name, _)| (name, provider));
        let declared = (entries.iter())
            .filter_map(|entry| Some((declared_name(&entry.name)?, Self::of_class(&entry.value)?)));
        let all = stock.into_iter().chain(declared);
        all.map(|(name, provider)| (name.to_owned(), provider))
            .collect()
    }

    fn of_class(class: &str) -> Option<Self> {
        let class = class.trim().strip_prefix(PACKAGE)?;
        let stock = STOCK.iter().find(|(.., stock)| *stock == class);
        stock.map(|(provider, ..)| *provider)
    }
}

/// The provider whose class this setting gives.
pub(crate) fn declared_name(setting: &str) -> Option<&str> {
    let name = setting.strip_prefix(PREFIX)?.strip_suffix(".class")?;
    (!name.contains(".param")).then_some(name)
}

/// Judges a setting whose name starts with [`PREFIX`].
pub(crate) fn judge(name: &str, value: &str) -> Verdict {
    match (declared_name(name), Provider::of_class(value)) {
        (Some(_), Some(_)) => Verdict::Used,
        (Some(_), None) => {
            let classes = STOCK.map(|(.., class)| class).join(", ");
            Verdict::Refused(format!(
                "it must be {PACKAGE} followed by one of: {classes}"
            ))
        }
        (None, _) => Verdict::Ignored(
            "Providers take no parameters, and never resolve what a client sends.".to_owned(),
        ),
    }
}
