//! The handles to a machine and to one of its cores.

use std::future::Future;
use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::pin::pin;
use std::rc::Rc;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use futures_util::future::{Either, LocalBoxFuture, select};

use crate::backend::{CoreBackend, HostBackend};
use crate::{
    Connection, DirectoryEntry, File, FileLock, Instant, Listener, OpenOptions, Socket,
    SocketOptions,
};

/// A machine, real or simulated, on which cores are started.
#[derive(Clone)]
pub struct Host(Arc<dyn HostBackend>);

#[derive(Clone, Debug)]
pub struct CoreOptions {
    /// The thread's name; Linux keeps 15 bytes.
    pub name: String,
    /// The CPU to pin the thread to.
    pub cpu: Option<usize>,
}

impl Host {
    pub fn new(backend: Arc<dyn HostBackend>) -> Self {
        Self(backend)
    }

    /// The back end's name, for the log.
    pub fn name(&self) -> &'static str {
        self.0.name()
    }

    /// Starts a thread with its own executor. When `main` ends, the core ends and its other tasks
    /// are dropped.
    pub fn start_core<F>(
        &self,
        options: CoreOptions,
        main: impl FnOnce(Core) -> F + Send + 'static,
    ) -> io::Result<()>
    where
        F: Future<Output = ()> + 'static,
    {
        self.0
            .start_core(options, Box::new(|core| Box::pin(main(core))))
    }

    /// Starts a core and blocks the calling thread until `main` gives its output. Not for a
    /// simulated host, whose cores run on the caller's thread.
    pub fn block_on<F>(
        &self,
        options: CoreOptions,
        main: impl FnOnce(Core) -> F + Send + 'static,
    ) -> io::Result<F::Output>
    where
        F: Future<Output: Send> + 'static,
    {
        let (sender, output) = mpsc::channel();
        let name = options.name.clone();
        self.start_core(options, |core| async move {
            sender.send(main(core).await).expect("the caller waits");
        })?;
        let output = output.recv();
        output.map_err(|_| io::Error::other(format!("a task panicked on {name}")))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Priority {
    Foreground,
    /// Gets a small share of a busy core, provided that it calls [`Core::yield_if_needed`].
    Background,
}

/// One thread's executor and its view of the machine. No method blocks the thread.
#[derive(Clone)]
pub struct Core(Rc<dyn CoreBackend>);

impl Core {
    pub fn new(backend: Rc<dyn CoreBackend>) -> Self {
        Self(backend)
    }

    /// Queues a task behind those that are ready. It is never polled inside this call.
    pub fn spawn(&self, task: impl Future<Output = ()> + 'static) {
        self.0.spawn(Priority::Foreground, Box::pin(task));
    }

    pub fn spawn_background(&self, task: impl Future<Output = ()> + 'static) {
        self.0.spawn(Priority::Background, Box::pin(task));
    }

    /// Lets the tasks that are ready run first.
    pub async fn yield_now(&self) {
        self.0.yield_now().await;
    }

    /// Yields if this task has had its turn. Cheap enough to call for each item of a loop.
    pub async fn yield_if_needed(&self) {
        if self.0.should_yield() {
            self.yield_now().await;
        }
    }

    pub fn now(&self) -> Instant {
        self.0.now()
    }

    /// Milliseconds since 1970. It may jump.
    pub fn wall_clock_ms(&self) -> i64 {
        self.0.wall_clock_ms()
    }

    pub fn sleep_until(&self, deadline: Instant) -> LocalBoxFuture<'static, ()> {
        self.0.sleep_until(deadline)
    }

    pub fn sleep(&self, duration: Duration) -> LocalBoxFuture<'static, ()> {
        self.sleep_until(self.now() + duration)
    }

    /// The output of `work`, or `None` if `duration` passes first.
    pub async fn timeout<F: Future>(&self, duration: Duration, work: F) -> Option<F::Output> {
        match select(pin!(work), self.sleep(duration)).await {
            Either::Left((output, _)) => Some(output),
            Either::Right(_) => None,
        }
    }

    /// Unpredictable on a real host, and fixed by the seed in the simulator.
    pub fn random(&self) -> u64 {
        self.0.random()
    }

    /// The addresses of a host name or address literal.
    pub async fn resolve(&self, host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
        self.0.resolve(host, port).await
    }

    /// Binds with `SO_REUSEADDR`. Accepted connections get `options` and `TCP_NODELAY`.
    pub fn listen(&self, address: SocketAddr, options: SocketOptions) -> io::Result<Listener> {
        self.0.listen(address, options)
    }

    pub async fn connect(&self, address: SocketAddr, options: SocketOptions) -> io::Result<Socket> {
        self.adopt(self.0.connect(address, options).await?)
    }

    /// Makes a connection, accepted on any core of this host, this core's own.
    pub fn adopt(&self, connection: Connection) -> io::Result<Socket> {
        self.0.adopt(connection)
    }

    /// Fails with `Unsupported` where the file system refuses direct I/O.
    pub async fn open(&self, path: &Path, options: OpenOptions) -> io::Result<File> {
        self.0.open(path, options).await
    }

    /// Creates and locks a file, or fails with `WouldBlock` while another holder has it.
    pub async fn lock(&self, path: &Path) -> io::Result<FileLock> {
        self.0.lock(path).await
    }

    /// Creates one level. Fails with `AlreadyExists`, or with `NotFound` for a missing parent.
    pub async fn create_directory(&self, path: &Path) -> io::Result<()> {
        self.0.create_directory(path).await
    }

    /// The entries, sorted by name. One that vanishes meanwhile is left out.
    pub async fn list_directory(&self, path: &Path) -> io::Result<Vec<DirectoryEntry>> {
        self.0.list_directory(path).await
    }

    /// Makes earlier creations, removals and renames in this directory durable.
    pub async fn sync_directory(&self, path: &Path) -> io::Result<()> {
        self.0.sync_directory(path).await
    }

    /// Removes an empty directory.
    pub async fn remove_directory(&self, path: &Path) -> io::Result<()> {
        self.0.remove_directory(path).await
    }

    /// Open handles and ranges go on reading a removed file.
    pub async fn remove_file(&self, path: &Path) -> io::Result<()> {
        self.0.remove_file(path).await
    }

    /// As [`Self::remove_file`], but never holds up the device for long. If a power cut undoes the
    /// removal, the file may come back shorter.
    pub async fn discard_file(&self, path: &Path) -> io::Result<()> {
        self.0.discard_file(path).await
    }

    /// Renames a file or directory, replacing a file at `to`.
    pub async fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.0.rename(from, to).await
    }
}
