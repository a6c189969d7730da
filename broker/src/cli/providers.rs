//! Kafka's stock config providers: fills in `${file:PATH:KEY}`, `${env:NAME}` and
//! `${directory:PATH:FILE}`. Only the settings that a node is started with are resolved, never
//! what a client sends, and what a reference yields is not searched for further references.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use klamm_settings::{Entry, Provider, Quoted};

use super::properties;

/// The most that all references together may yield.
const MAX_RESOLVED_BYTES: usize = 16 << 20;

/// An entry with a reference that cannot be resolved gets a fault.
pub fn resolve(entries: &mut [Entry]) {
    let mut resolver = Resolver {
        providers: Provider::by_name(entries),
        files: BTreeMap::new(),
        resolved_bytes: 0,
    };
    for entry in entries {
        match resolver.fill_in(&entry.value) {
            Ok(value) if value == entry.value => {}
            Ok(value) => entry.shown_as = Some(std::mem::replace(&mut entry.value, value)),
            Err(error) => entry.fault = Some(format!("{error:#}")),
        }
    }
}

struct Resolver {
    providers: BTreeMap<String, Provider>,
    /// Each is read once, since it may be a pipe.
    files: BTreeMap<String, BTreeMap<String, String>>,
    resolved_bytes: usize,
}

impl Resolver {
    fn fill_in(&mut self, mut text: &str) -> Result<String> {
        let mut filled = String::new();
        while let Some((before, rest)) = text.split_once("${")
            && let Some((reference, after)) = rest.split_once('}')
        {
            filled.push_str(before);
            let whole = &text[before.len()..text.len() - after.len()];
            match reference.split_once(':') {
                Some((provider, place)) => {
                    let value = self.look_up(provider, place);
                    filled +=
                        &value.with_context(|| format!("cannot resolve {}", Quoted(whole)))?;
                }
                None => filled.push_str(whole),
            }
            text = after;
        }
        Ok(filled + text)
    }

    fn look_up(&mut self, name: &str, place: &str) -> Result<String> {
        let Some(provider) = self.providers.get(name) else {
            bail!("the provider must be file, env, directory or one in config.providers");
        };
        let value = match (provider, place.split_once(':')) {
            (Provider::Environment, None) => variable(place)?,
            (Provider::Environment, Some(("", key))) => variable(key)?,
            (Provider::File, Some((path, key))) => self.property(path, key)?,
            (Provider::Directory, Some((path, file))) => {
                properties::read_text(&Path::new(path).join(file))?
            }
            (Provider::Environment, Some(_)) => bail!("the form is ${{{name}:NAME}}"),
            (Provider::File, None) => bail!("the form is ${{{name}:PATH:KEY}}"),
            (Provider::Directory, None) => bail!("the form is ${{{name}:PATH:FILE}}"),
        };
        self.resolved_bytes += value.len();
        ensure!(
            self.resolved_bytes <= MAX_RESOLVED_BYTES,
            "all references together may yield {MAX_RESOLVED_BYTES} bytes"
        );
        Ok(value)
    }

    fn property(&mut self, path: &str, key: &str) -> Result<String> {
        if !self.files.contains_key(path) {
            let entries = properties::read(Path::new(path))?.into_iter();
            let pairs = entries.map(|entry| (entry.name, entry.value));
            self.files.insert(path.to_owned(), pairs.collect());
        }
        let value = self.files[path].get(key).cloned();
        value.context("the file has no such key")
    }
}

fn variable(name: &str) -> Result<String> {
    let value = std::env::var_os(name).context("the variable is not set")?;
    Ok(value.to_string_lossy().into_owned())
}
