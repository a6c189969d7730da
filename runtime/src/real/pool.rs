//! Threads for the system calls that can wait for the disk, the file system's journal or a name
//! server.
//!
//! They are started on demand and end when idle. There are four pools, so that a queue of slow
//! calls of one kind never stands in front of another kind.

use std::io;

use tokio::runtime::{Builder, Runtime};

use super::system;

const DATA_THREADS: usize = 128;
const METADATA_THREADS: usize = 16;
const REMOVAL_THREADS: usize = 4;
/// A look-up that its caller has given up on keeps its thread until the resolver does too.
const NAME_THREADS: usize = 64;

pub(super) struct Pools {
    /// Reads, writes and syncs, where there is no ring to take them.
    pub data: Pool,
    /// Opening, listing, renaming and sizing.
    pub metadata: Pool,
    /// Unlinking and closing, either of which may free every block of a large file.
    pub removal: Pool,
    pub names: Pool,
}

impl Pools {
    pub fn new(cpus: &[usize]) -> io::Result<Self> {
        Ok(Self {
            data: Pool::new("io-data", DATA_THREADS, cpus)?,
            metadata: Pool::new("io-metadata", METADATA_THREADS, cpus)?,
            removal: Pool::new("io-removal", REMOVAL_THREADS, cpus)?,
            names: Pool::new("io-names", NAME_THREADS, cpus)?,
        })
    }
}

/// Work beyond the limit on threads waits in order. Only the runtime's blocking pool is used.
pub(super) struct Pool(Option<Runtime>);

impl Pool {
    fn new(name: &str, threads: usize, cpus: &[usize]) -> io::Result<Self> {
        let cpus = cpus.to_vec();
        let runtime = Builder::new_current_thread()
            .thread_name(name)
            .max_blocking_threads(threads)
            .on_thread_start(move || {
                if let Err(error) = system::set_allowed_cpus(&cpus) {
                    tracing::debug!("an I/O thread stays on its starter's CPUs: {error}");
                }
            })
            .build()?;
        Ok(Self(Some(runtime)))
    }

    fn runtime(&self) -> &Runtime {
        self.0.as_ref().expect("taken only by drop")
    }

    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        self.runtime().spawn_blocking(work).await?
    }

    /// Drops `value` on one of the pool's threads.
    pub fn discard(&self, value: impl Send + 'static) {
        self.runtime().spawn_blocking(move || drop(value));
    }
}

impl Drop for Pool {
    /// Does not wait for the threads, since it may run on a core or on one of them.
    fn drop(&mut self) {
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}
