//! What a back end implements. Each method is documented on the handle that forwards to it.

use std::any::Any;
use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::{Bytes, BytesMut};
pub use futures_util::future::LocalBoxFuture;

use crate::{
    Advice, Connection, Core, CoreOptions, DirectoryEntry, Durability, File, FileLock, FileRange,
    Instant, Listener, OpenOptions, Priority, Socket, SocketOptions,
};

/// An operation that may take a while and may fail.
pub type Operation<'a, T> = LocalBoxFuture<'a, io::Result<T>>;

/// Builds a core's first task on that core.
pub type CoreMain = Box<dyn FnOnce(Core) -> LocalBoxFuture<'static, ()> + Send>;

/// Behind [`crate::Host`].
pub trait HostBackend: Send + Sync {
    fn name(&self) -> &'static str;
    fn start_core(&self, options: CoreOptions, main: CoreMain) -> io::Result<()>;
}

/// Behind [`Core`].
pub trait CoreBackend {
    fn spawn(&self, priority: Priority, task: LocalBoxFuture<'static, ()>);
    fn should_yield(&self) -> bool;
    fn yield_now(&self) -> LocalBoxFuture<'static, ()>;
    fn now(&self) -> Instant;
    fn wall_clock_ms(&self) -> i64;
    fn sleep_until(&self, deadline: Instant) -> LocalBoxFuture<'static, ()>;
    fn random(&self) -> u64;

    fn resolve<'a>(&'a self, host: &'a str, port: u16) -> Operation<'a, Vec<SocketAddr>>;
    fn listen(&self, address: SocketAddr, options: SocketOptions) -> io::Result<Listener>;
    fn connect(&self, address: SocketAddr, options: SocketOptions) -> Operation<'_, Connection>;
    fn adopt(&self, connection: Connection) -> io::Result<Socket>;

    fn open<'a>(&'a self, path: &'a Path, options: OpenOptions) -> Operation<'a, File>;
    fn lock<'a>(&'a self, path: &'a Path) -> Operation<'a, FileLock>;
    fn create_directory<'a>(&'a self, path: &'a Path) -> Operation<'a, ()>;
    fn list_directory<'a>(&'a self, path: &'a Path) -> Operation<'a, Vec<DirectoryEntry>>;
    fn sync_directory<'a>(&'a self, path: &'a Path) -> Operation<'a, ()>;
    fn remove_directory<'a>(&'a self, path: &'a Path) -> Operation<'a, ()>;
    fn remove_file<'a>(&'a self, path: &'a Path) -> Operation<'a, ()>;
    fn discard_file<'a>(&'a self, path: &'a Path) -> Operation<'a, ()>;
    fn rename<'a>(&'a self, from: &'a Path, to: &'a Path) -> Operation<'a, ()>;
}

/// Behind [`File`].
pub trait FileBackend {
    fn read_at(&self, position: u64, length: usize) -> Operation<'_, Bytes>;
    fn write_at(
        &self,
        position: u64,
        parts: Vec<Bytes>,
        durability: Durability,
    ) -> Operation<'_, ()>;
    fn allocate(&self, position: u64, length: u64) -> Operation<'_, ()>;
    fn set_length(&self, length: u64) -> Operation<'_, ()>;
    fn length(&self) -> Operation<'_, u64>;
    fn sync(&self) -> Operation<'_, ()>;
    fn advise(&self, advice: Advice) -> Operation<'_, ()>;
    /// What keeps the file open for a [`FileRange`], in a type that the back end's sockets know.
    fn descriptor(&self) -> Arc<dyn Any + Send + Sync>;
}

/// Behind [`Listener`].
pub trait ListenerBackend {
    fn local_address(&self) -> SocketAddr;
    fn accept(&self) -> Operation<'_, Connection>;
}

/// Behind [`Socket`].
pub trait SocketBackend {
    fn poll_readable(&self, context: &mut Context<'_>) -> Poll<()>;
    fn try_receive(&self, buffer: &mut BytesMut, limit: usize) -> io::Result<usize>;
    fn poll_send(
        &self,
        context: &mut Context<'_>,
        parts: &[IoSlice<'_>],
        more: bool,
    ) -> Poll<io::Result<usize>>;
    fn try_lend(&self, _parts: &mut dyn Iterator<Item = &Bytes>, _more: bool) -> Option<usize> {
        None
    }
    fn send_file<'a>(&'a self, range: &'a FileRange) -> Operation<'a, ()>;
    fn leave_buffers_to_kernel(&self) {}
    fn shutdown(&self);
    fn release(self: Rc<Self>) -> io::Result<Connection>;
}
