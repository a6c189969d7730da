//! Gathers the settings that every command starts from, and has them judged.

use std::path::PathBuf;

use anyhow::{Context, Result};
use klamm_runtime::{Backend, Host, process};
use klamm_settings::{BrokerSettings, Entry, Finding, IoBackend, SettingsError, Verdict};

use super::placement::{self, Placement};
use super::{environment, properties, providers};

#[derive(clap::Args)]
pub struct Sources {
    /// A file of settings under Kafka's names. KAFKA_* variables win over it
    #[arg(value_name = "server.properties")]
    file: Option<PathBuf>,
    /// A setting that wins over the file and the variables; may be repeated
    #[arg(long = "override", value_name = "key=value", value_parser = parse_override)]
    overrides: Vec<Entry>,
}

pub fn parse_override(text: &str) -> Result<Entry, &'static str> {
    let (name, value) = text.split_once('=').ok_or("it must be key=value")?;
    Ok(Entry::new(name.trim(), value, "--override"))
}

/// Settings that a node can start with on this machine.
pub struct Plan {
    pub settings: BrokerSettings,
    pub placement: Placement,
}

impl Sources {
    /// A finding for each setting, and the plan unless one is refused.
    pub fn review(&self) -> Result<(Vec<Finding>, Option<Plan>)> {
        let mut entries = match &self.file {
            Some(path) => properties::read(path)?,
            None => Vec::new(),
        };
        entries.extend(environment::entries(std::env::vars_os()));
        entries.extend(self.overrides.iter().cloned());
        providers::resolve(&mut entries);

        let host_name = process::host_name().context("cannot learn this machine's name")?;
        let (mut findings, settings) = klamm_settings::review(entries, &host_name);
        let Some(settings) = settings else {
            return Ok((findings, None));
        };
        let cpus = process::cpus().context("cannot learn which CPUs this process may use")?;
        let placement = Placement::new(&cpus, settings.num_shards, settings.control_core_dedicated);
        if placement.is_none() {
            let is_cause = |finding: &&mut Finding| finding.name == placement::DEDICATED;
            let cause = findings.iter_mut().rfind(is_cause);
            let reason = "it must be auto or false where the process may use only one CPU";
            cause.expect("the default always fits").verdict = Verdict::Refused(reason.to_owned());
        }
        let plan = placement.map(|placement| Plan {
            settings,
            placement,
        });
        Ok((findings, plan))
    }

    /// Like [`Self::review`], but refused settings are an error.
    pub fn accept(&self) -> Result<(Vec<Finding>, Plan)> {
        match self.review()? {
            (findings, Some(plan)) => Ok((findings, plan)),
            (findings, None) => Err(SettingsError::new(findings).into()),
        }
    }
}

impl Plan {
    /// Call this while the process has one thread.
    pub fn start_host(&self) -> Result<Host> {
        match self.settings.io_backend {
            IoBackend::Auto => Host::start(Backend::Auto).map_err(Into::into),
            IoBackend::Portable => Host::start(Backend::Portable).map_err(Into::into),
            IoBackend::IoUring => Host::start(Backend::IoUring).context(
                "io.backend=\"io_uring\" does not work here, so it must be auto or portable",
            ),
        }
    }
}
