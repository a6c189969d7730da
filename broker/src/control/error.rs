//! Why the control plane cannot start or go on.

use std::io;
use std::path::{Path, PathBuf};

use klamm_controller::Corrupt;
use klamm_storage::StorageError;

#[derive(Debug, thiserror::Error)]
pub enum ControlError {
    #[error("cannot {action} {path:?}: {error}")]
    Io {
        action: &'static str,
        path: PathBuf,
        error: io::Error,
    },
    #[error("{path:?} cannot be used and was left as it is: {reason}")]
    Damaged { path: PathBuf, reason: String },
    #[error("{path:?} is another release's, and was left as it is: {reason}")]
    OtherRelease { path: PathBuf, reason: Corrupt },
    #[error("the cluster's controllers are the nodes {voters:?}; {remedy}")]
    OtherQuorum {
        voters: Vec<i32>,
        remedy: &'static str,
    },
    #[error("cannot listen on {address} for the listener {name}: {error}")]
    Listen {
        name: String,
        address: String,
        error: io::Error,
    },
    #[error(
        "{path:?} is missing, but {evidence}; restore the file, or point metadata.log.dir at the \
         directory that has it"
    )]
    MetadataMissing { path: PathBuf, evidence: String },
    #[error(
        "{path:?} is empty, and a log directory that this node had is gone. Mount its disk; or, to \
         give up its partitions' records, start once without it in log.dirs"
    )]
    DirectoryEmptied { path: PathBuf },
    #[error("{path:?} has {key}={found:?}, but {expected_by} has {expected:?}")]
    Mismatch {
        path: PathBuf,
        key: &'static str,
        found: String,
        expected_by: String,
        expected: String,
    },
    #[error(transparent)]
    Storage(#[from] StorageError),
}

impl ControlError {
    pub(super) fn io(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |error| Self::Io {
            action,
            path: path.to_owned(),
            error,
        }
    }

    pub(super) fn damaged(path: &Path, reason: impl ToString) -> Self {
        Self::Damaged {
            path: path.to_owned(),
            reason: reason.to_string(),
        }
    }

    pub(super) fn corrupt(path: &Path, reason: Corrupt) -> Self {
        match reason.is_other_version() {
            true => Self::OtherRelease {
                path: path.to_owned(),
                reason,
            },
            false => Self::damaged(path, reason),
        }
    }

    pub(super) fn is_disk_full(&self) -> bool {
        matches!(self, Self::Io { error, .. } if error.kind() == io::ErrorKind::StorageFull)
    }
}
