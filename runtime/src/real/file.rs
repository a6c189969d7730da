//! Open files. Reads, writes and syncs are jobs for the driver; the rest goes to a pool.

use std::any::Any;
use std::fs;
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;

use super::driver::{Driver, yield_if_needed};
use super::job::{self, Progress};
use super::{Machine, fence, system};
use crate::backend::{FileBackend, Operation};
use crate::{Advice, BLOCK_BYTES, Durability, OpenOptions};

/// The kernel cuts one request for read-ahead to the device's window, which may be this small.
const READ_AHEAD_STEP_BYTES: u64 = 128 << 10;

/// An open file that any thread may let go of without waiting for the close.
pub(super) struct Descriptor {
    file: Option<fs::File>,
    machine: Arc<Machine>,
}

impl Descriptor {
    /// Blocks.
    pub fn open(machine: Arc<Machine>, path: &Path, options: OpenOptions) -> io::Result<Self> {
        let opened = fs::OpenOptions::new()
            .read(true)
            .write(options.write)
            .create(options.create)
            .truncate(false)
            .custom_flags(if options.direct { libc::O_DIRECT } else { 0 })
            .open(path);
        let file = opened.map_err(|error| match error.raw_os_error() {
            Some(libc::EINVAL) if options.direct => {
                let message = "the file system refuses direct I/O";
                io::Error::new(io::ErrorKind::Unsupported, message)
            }
            _ => error,
        })?;
        fence::enter(&file, options.write && options.direct)?;
        Ok(Self {
            file: Some(file),
            machine,
        })
    }

    pub fn file(&self) -> &fs::File {
        self.file.as_ref().expect("taken only by drop")
    }
}

impl AsRawFd for Descriptor {
    fn as_raw_fd(&self) -> RawFd {
        self.file().as_raw_fd()
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        self.machine.pools.removal.discard(self.file.take());
    }
}

/// To the caller, a spent quota is a full disk.
pub(super) fn storage_error(error: io::Error) -> io::Error {
    match error.kind() {
        io::ErrorKind::QuotaExceeded => io::Error::new(io::ErrorKind::StorageFull, error),
        _ => error,
    }
}

pub(super) struct RealFile<D> {
    pub driver: Rc<D>,
    pub descriptor: Arc<Descriptor>,
    pub direct: bool,
}

impl<D: Driver> RealFile<D> {
    fn off_core<T: Send + 'static>(
        &self,
        work: impl FnOnce(&fs::File) -> io::Result<T> + Send + 'static,
    ) -> Operation<'_, T> {
        let descriptor = Arc::clone(&self.descriptor);
        let work = move || work(descriptor.file()).map_err(storage_error);
        Box::pin(self.descriptor.machine.pools.metadata.run(work))
    }

    async fn read(&self, position: u64, length: usize) -> io::Result<Bytes> {
        if length == 0 {
            return Ok(Bytes::new());
        }
        let descriptor = Arc::clone(&self.descriptor);
        let mut read = job::Read::new(descriptor, position, length, self.direct)?;
        if !self.direct {
            // Takes what is cached. A real error comes again from the driver.
            while let Ok(progress) = job::step(&mut read, libc::RWF_NOWAIT) {
                match progress {
                    Progress::Finished => return Ok(read.into_bytes()),
                    Progress::CallAgain => yield_if_needed(&*self.driver).await,
                }
            }
        }
        Ok(self.driver.run(read).await?.into_bytes())
    }

    async fn write(
        &self,
        position: u64,
        mut parts: Vec<Bytes>,
        durability: Durability,
    ) -> io::Result<()> {
        parts.retain(|part| !part.is_empty());
        if parts.is_empty() {
            return Ok(());
        }
        // Checked here, because what the kernel tolerates depends on the device.
        if self.direct && !is_aligned(position, &parts) {
            let message = "a direct write is not in whole blocks";
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        }
        let write = job::Write::new(Arc::clone(&self.descriptor), position, parts, durability)?;
        let written = self.driver.run(write).await;
        written.map(drop).map_err(storage_error)
    }
}

fn is_aligned(position: u64, parts: &[Bytes]) -> bool {
    let whole = |part: &Bytes| (part.as_ptr().addr() | part.len()).is_multiple_of(BLOCK_BYTES);
    position.is_multiple_of(BLOCK_BYTES as u64) && parts.iter().all(whole)
}

fn allocate(file: &fs::File, position: u64, length: u64) -> io::Result<()> {
    if length == 0 {
        return Ok(());
    }
    match system::allocate(file, position, length) {
        Err(error) if error.raw_os_error() == Some(libc::EOPNOTSUPP) => {
            if file.metadata()?.len() < position + length {
                file.set_len(position + length)?;
            }
            Ok(())
        }
        result => result,
    }
}

fn advise(file: &fs::File, advice: Advice) -> io::Result<()> {
    match advice {
        Advice::NoReadAhead => system::advise(file, 0..0, libc::POSIX_FADV_RANDOM),
        Advice::DropCache => system::advise(file, 0..0, libc::POSIX_FADV_DONTNEED),
        Advice::WillNeed(range) => {
            let mut starts = range.clone().step_by(READ_AHEAD_STEP_BYTES as usize);
            starts.try_for_each(|start| {
                let end = range.end.min(start.saturating_add(READ_AHEAD_STEP_BYTES));
                system::advise(file, start..end, libc::POSIX_FADV_WILLNEED)
            })
        }
        Advice::WriteBack(range) if range.is_empty() => Ok(()),
        Advice::WriteBack(range) => system::start_write_back(file, range),
    }
}

impl<D: Driver> FileBackend for RealFile<D> {
    fn read_at(&self, position: u64, length: usize) -> Operation<'_, Bytes> {
        Box::pin(self.read(position, length))
    }

    fn write_at(
        &self,
        position: u64,
        parts: Vec<Bytes>,
        durability: Durability,
    ) -> Operation<'_, ()> {
        Box::pin(self.write(position, parts, durability))
    }

    fn allocate(&self, position: u64, length: u64) -> Operation<'_, ()> {
        self.off_core(move |file| allocate(file, position, length))
    }

    fn set_length(&self, length: u64) -> Operation<'_, ()> {
        self.off_core(move |file| file.set_len(length))
    }

    fn length(&self) -> Operation<'_, u64> {
        self.off_core(|file| Ok(file.metadata()?.len()))
    }

    fn sync(&self) -> Operation<'_, ()> {
        Box::pin(async {
            let sync = job::SyncData(Arc::clone(&self.descriptor));
            self.driver.run(sync).await.map(drop).map_err(storage_error)
        })
    }

    fn advise(&self, advice: Advice) -> Operation<'_, ()> {
        match advice {
            // Only sets a flag on the handle.
            Advice::NoReadAhead => Box::pin(async { advise(self.descriptor.file(), advice) }),
            _ => self.off_core(|file| advise(file, advice)),
        }
    }

    fn descriptor(&self) -> Arc<dyn Any + Send + Sync> {
        self.descriptor.clone()
    }
}
