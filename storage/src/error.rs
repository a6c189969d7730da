//! What can go wrong, by who has to act on it.

use std::io;
use std::path::{Path, PathBuf};

pub(crate) type Result<T, E = StorageError> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StorageError {
    #[error("{}: {message}", path.display())]
    Io {
        path: PathBuf,
        kind: io::ErrorKind,
        message: String,
    },
    #[error(
        "{} is damaged: {detail}. Unless it is copied again from another replica, stop the node \
         and run `klamm repair` with its settings to keep what is intact",
        path.display()
    )]
    Damaged { path: PathBuf, detail: String },
    #[error("{} cannot be used: {reason}", path.display())]
    Refused { path: PathBuf, reason: String },
    #[error("the disk is full")]
    Full,
    #[error("the log has been deleted or closed")]
    Gone,
}

impl StorageError {
    pub(crate) fn io(path: &Path, error: &io::Error) -> Self {
        Self::Io {
            path: path.to_owned(),
            kind: error.kind(),
            message: error.to_string(),
        }
    }

    pub(crate) fn damaged(path: &Path, detail: impl Into<String>) -> Self {
        Self::Damaged {
            path: path.to_owned(),
            detail: detail.into(),
        }
    }

    pub(crate) fn refused(path: &Path, reason: impl Into<String>) -> Self {
        Self::Refused {
            path: path.to_owned(),
            reason: reason.into(),
        }
    }
}

/// Why a batch was not appended. The log is unchanged.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AppendError {
    #[error("the batch starts at sequence {got}, but {expected} comes next")]
    OutOfOrderSequence { expected: i32, got: i32 },
    #[error("the producer's epoch {got} is older than its current epoch {current}")]
    StaleProducerEpoch { current: i16, got: i16 },
    #[error("the batch is larger than segment.bytes")]
    LargerThanSegment,
    #[error("the leader's batches are cut, fail their checksums or overlap the log")]
    Unsound,
    #[error(transparent)]
    Storage(#[from] StorageError),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ReadError {
    #[error("the offset is outside the log")]
    OutOfRange,
    #[error(transparent)]
    Storage(#[from] StorageError),
}
