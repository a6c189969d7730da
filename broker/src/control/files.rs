//! Reading a whole file, and replacing one so that a crash leaves the old or the new.

use std::io;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use klamm_runtime::{Core, Durability, File, OpenOptions};

use super::ControlError;

/// `None` if there is no such file.
pub async fn open(core: &Core, path: &Path, write: bool) -> Result<Option<File>, ControlError> {
    let options = OpenOptions {
        write,
        ..OpenOptions::READ
    };
    match core.open(path, options).await {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        opened => opened.map(Some).map_err(ControlError::io("open", path)),
    }
}

pub async fn read_all(file: &File, path: &Path) -> Result<Bytes, ControlError> {
    let read = async { file.read_at(0, file.length().await? as usize).await };
    read.await.map_err(ControlError::io("read", path))
}

/// A file's next contents, durable under another name.
pub struct Replacement {
    file: File,
    temporary: PathBuf,
    path: PathBuf,
}

impl Replacement {
    /// `spare_bytes` are reserved after the contents. Failing leaves `path` untouched.
    pub async fn prepare(
        core: &Core,
        path: &Path,
        contents: Bytes,
        spare_bytes: u64,
    ) -> Result<Self, ControlError> {
        let temporary = path.with_added_extension("tmp");
        remove(core, &temporary).await?;
        let write = async {
            let file = core.open(&temporary, OpenOptions::CREATE).await?;
            let length = contents.len() as u64 + spare_bytes;
            file.allocate(0, length).await?;
            let parts = vec![contents];
            file.write_at(0, parts, Durability::Unsynced).await?;
            file.sync().await?;
            Ok(file)
        };
        match write.await {
            Ok(file) => Ok(Self {
                file,
                temporary,
                path: path.to_owned(),
            }),
            Err(error) => {
                remove(core, &temporary).await?;
                Err(ControlError::io("write", &temporary)(error))
            }
        }
    }

    /// After a failure, nobody knows which of the two files a restart will find.
    pub async fn install(self, core: &Core) -> Result<File, ControlError> {
        let renamed = core.rename(&self.temporary, &self.path).await;
        renamed.map_err(ControlError::io("replace", &self.path))?;
        sync_entry(core, &self.path).await?;
        Ok(self.file)
    }
}

/// Makes a file's name durable.
pub async fn sync_entry(core: &Core, path: &Path) -> Result<(), ControlError> {
    let directory = path.parent().expect("a file is in a directory");
    let synced = core.sync_directory(directory).await;
    synced.map_err(ControlError::io("sync", directory))
}

async fn remove(core: &Core, path: &Path) -> Result<(), ControlError> {
    match core.remove_file(path).await {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed.map_err(ControlError::io("remove", path)),
    }
}
