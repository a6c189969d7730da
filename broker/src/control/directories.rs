//! Making sure at start that every directory is this node's, and that the metadata is its data's.
//!
//! Shards delete the logs that the image lacks, so starting on missing or foreign metadata would
//! destroy records. The metadata file is durable before any `meta.properties`, and those before
//! any log: finding a later one without an earlier one means that something was lost or mixed up.
//! Such a node never founds a cluster. It copies the metadata again if other nodes have it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use klamm_controller::names::random_id;
use klamm_controller::{Identity, Image};
use klamm_protocol::id;
use klamm_runtime::Core;
use klamm_settings::BrokerSettings;
use klamm_storage::{LogDirectory, StoreOptions};
use uuid::Uuid;

use super::ControlError;
use super::files::{self, Replacement};
use super::metadata_file;

const PROPERTIES_NAME: &str = "meta.properties";
const PROPERTIES_VERSION: &str = "1";

/// The log directories, then the metadata's if it is not one of them. Holds their locks.
pub struct Directories {
    all: Vec<Directory>,
    log_directory_count: usize,
    /// The position of the one with the metadata file.
    metadata: usize,
}

struct Directory {
    storage: LogDirectory,
    properties_path: PathBuf,
    properties: Option<BTreeMap<String, String>>,
}

impl Directories {
    pub async fn open(
        core: &Core,
        settings: &BrokerSettings,
        log_directories: &[LogDirectory],
        shards: usize,
    ) -> Result<Self, ControlError> {
        let mut opened = log_directories.to_vec();
        let mut metadata = 0;
        if let Some(path) = &settings.metadata_log_dir {
            let shared = opened.iter().position(|each| each.path() == path);
            metadata = shared.unwrap_or(opened.len());
            if shared.is_none() {
                opened.push(LogDirectory::open(core, path, shards, StoreOptions::default()).await?);
            }
        }
        let mut all = Vec::new();
        for storage in opened {
            let properties_path = storage.path().join(PROPERTIES_NAME);
            all.push(Directory {
                properties: read_properties(core, &properties_path).await?,
                properties_path,
                storage,
            });
        }
        Ok(Self {
            all,
            log_directory_count: log_directories.len(),
            metadata,
        })
    }

    /// For a node without metadata: the id of the cluster that its directories were used in, if
    /// any. It is an error if there is nowhere to get that cluster's metadata.
    pub fn former_cluster(
        &self,
        settings: &BrokerSettings,
    ) -> Result<Option<String>, ControlError> {
        let mut cluster_id = None;
        for directory in &self.all {
            let Some(evidence) = directory.sign_of_use() else {
                continue;
            };
            if directory.properties.is_none() || !has_other_copies(settings) {
                let path = self.metadata_path();
                return Err(ControlError::MetadataMissing { path, evidence });
            }
            let (path, found) = (&directory.properties_path, directory.value("cluster.id")?);
            check_node_id(path, directory.value("node.id")?, settings)?;
            if let Some(expected) = &settings.cluster_id {
                compare(path, "cluster.id", found, "the configuration", expected)?;
            }
            let first = *cluster_id.get_or_insert(found);
            compare(path, "cluster.id", found, "another log directory", first)?;
        }
        Ok(cluster_id.map(str::to_owned))
    }

    /// Checks the settings and each directory against the metadata, then marks the directories
    /// that are new. Gives the log directories' ids.
    pub async fn claim(
        &self,
        core: &Core,
        settings: &BrokerSettings,
        identity: Identity,
        image: &Image,
    ) -> Result<Vec<Uuid>, ControlError> {
        let path = self.metadata_path();
        let node_id = identity.node_id.to_string();
        let owner = [("cluster.id", image.cluster_id()), ("node.id", &node_id)];
        if let Some(expected) = &settings.cluster_id {
            let found = image.cluster_id();
            compare(&path, "cluster.id", found, "the configuration", expected)?;
        }

        let mut ids = Vec::new();
        for (position, directory) in self.all.iter().enumerate() {
            // Metadata that was copied again has a new id, and the logs beside it keep theirs.
            let may_differ = directory.properties.is_some() && has_other_copies(settings);
            let known_id =
                (position == self.metadata && !may_differ).then_some(identity.directory_id);
            let id = directory.check(&path, &owner, known_id)?;
            let id = id.unwrap_or_else(|| random_id(&mut || core.random()));
            if let Some(twin) = ids.iter().position(|other| *other == id) {
                let twin = &self.all[twin].properties_path;
                let reason = format!("it has the same directory.id as {twin:?}");
                return Err(ControlError::damaged(&directory.properties_path, reason));
            }
            ids.push(id);
        }
        let before = image.broker(identity.node_id).into_iter();
        let before = before.flat_map(|broker| &broker.directories);
        let lost: Vec<_> = before.filter(|id| !ids.contains(id)).collect();
        // A disk that is not mounted looks like this, and a lone node has nothing to serve without it.
        let empty = self.all.iter().find(|it| it.properties.is_none());
        if let Some(empty) = empty.filter(|_| !lost.is_empty() && !has_other_copies(settings)) {
            let path = empty.storage.path().to_owned();
            return Err(ControlError::DirectoryEmptied { path });
        }
        for (directory, id) in self.all.iter().zip(&ids) {
            directory.mark(core, &owner, *id).await?;
        }

        ids.truncate(self.log_directory_count);
        for lost in lost {
            tracing::error!(
                directory.id = id::to_text(*lost),
                "a log directory that this node had is gone; its partitions are copied again, or \
                 are offline if no other broker has them"
            );
        }
        Ok(ids)
    }

    pub fn metadata_path(&self) -> PathBuf {
        (self.all[self.metadata].storage.path()).join(metadata_file::NAME)
    }
}

impl Directory {
    fn sign_of_use(&self) -> Option<String> {
        if self.storage.holds_logs() {
            return Some(format!("{:?} holds partitions", self.storage.path()));
        }
        let path = &self.properties_path;
        (self.properties.is_some()).then(|| format!("{path:?} shows that this node has run before"))
    }

    fn value(&self, key: &str) -> Result<&str, ControlError> {
        let missing = || ControlError::damaged(&self.properties_path, format!("it has no {key}"));
        let value = self.properties.as_ref().and_then(|all| all.get(key));
        value.map(String::as_str).ok_or_else(missing)
    }

    /// Gives the directory's id, if it has one. `known_id` is what the metadata says it is.
    fn check(
        &self,
        metadata_path: &Path,
        owner: &[(&'static str, &str)],
        known_id: Option<Uuid>,
    ) -> Result<Option<Uuid>, ControlError> {
        let path = &self.properties_path;
        if self.properties.is_none() {
            if known_id.is_none() && self.storage.holds_logs() {
                let reason = format!("it holds partitions, but no {PROPERTIES_NAME} to say whose");
                return Err(ControlError::damaged(self.storage.path(), reason));
            }
            return Ok(known_id);
        }
        let value = |key| self.value(key);
        let version = value("version")?;
        compare(path, "version", version, "this release", PROPERTIES_VERSION)?;
        let known_id = known_id.map(id::to_text);
        let directory = known_id.as_deref().map(|id| ("directory.id", id));
        let metadata = format!("{metadata_path:?}");
        for (key, expected) in owner.iter().copied().chain(directory) {
            compare(path, key, value(key)?, &metadata, expected)?;
        }
        let invalid = || ControlError::damaged(path, "its directory.id is not an id");
        Ok(Some(
            id::from_text(value("directory.id")?).ok_or_else(invalid)?,
        ))
    }

    /// Makes `meta.properties` durable, writing it first if there is none.
    async fn mark(
        &self,
        core: &Core,
        owner: &[(&'static str, &str)],
        id: Uuid,
    ) -> Result<(), ControlError> {
        let path = &self.properties_path;
        if self.properties.is_some() {
            return files::sync_entry(core, path).await;
        }
        let id = id::to_text(id);
        let own = [
            ("directory.id", id.as_str()),
            ("version", PROPERTIES_VERSION),
        ];
        let mut text = Vec::new();
        let mut writer = java_properties::PropertiesWriter::new(&mut text);
        (owner.iter().chain(&own))
            .try_for_each(|(key, value)| writer.write(key, value))
            .and_then(|()| writer.finish())
            .expect("memory takes any write");
        let replacement = Replacement::prepare(core, path, text.into(), 0).await?;
        replacement.install(core).await.map(drop)
    }
}

/// Whether some other node has the metadata too.
pub fn has_other_copies(settings: &BrokerSettings) -> bool {
    !settings.is_controller || settings.voters.len() > 1
}

pub fn check_node_id(
    path: &Path,
    found: &str,
    settings: &BrokerSettings,
) -> Result<(), ControlError> {
    let expected = settings.node_id.to_string();
    compare(path, "node.id", found, "the configuration", &expected)
}

async fn read_properties(
    core: &Core,
    path: &Path,
) -> Result<Option<BTreeMap<String, String>>, ControlError> {
    let Some(file) = files::open(core, path, false).await? else {
        return Ok(None);
    };
    let text = files::read_all(&file, path).await?;
    let read = java_properties::read(text.as_ref()).map_err(|why| ControlError::damaged(path, why));
    Ok(Some(read?.into_iter().collect()))
}

fn compare(
    path: &Path,
    key: &'static str,
    found: &str,
    expected_by: &str,
    expected: &str,
) -> Result<(), ControlError> {
    if found == expected {
        return Ok(());
    }
    Err(ControlError::Mismatch {
        path: path.to_owned(),
        key,
        found: found.to_owned(),
        expected_by: expected_by.to_owned(),
        expected: expected.to_owned(),
    })
}
