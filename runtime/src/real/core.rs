//! One core's view of the machine: clocks, names and directories.

use std::fs;
use std::io;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::driver::Driver;
use super::file::{Descriptor, RealFile, storage_error};
use super::listener::{RealListener, connect};
use super::pool::Pool;
use super::send_file::Pipes;
use super::socket::RealSocket;
use super::{Machine, system};
use crate::backend::{CoreBackend, LocalBoxFuture, Operation};
use crate::{
    Connection, Core, DirectoryEntry, File, FileLock, Instant, Listener, OpenOptions, Priority,
    Socket, SocketOptions,
};

struct RealCore<D> {
    driver: Rc<D>,
    machine: Arc<Machine>,
    pipes: Rc<Pipes>,
}

pub(super) fn new<D: Driver>(driver: &Rc<D>, machine: &Arc<Machine>) -> Core {
    Core::new(Rc::new(RealCore {
        driver: Rc::clone(driver),
        machine: Arc::clone(machine),
        pipes: Rc::default(),
    }))
}

fn on_path<'a, T: Send + 'static>(
    pool: &'a Pool,
    path: &Path,
    work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
) -> Operation<'a, T> {
    let path = path.to_owned();
    Box::pin(pool.run(move || work(&path).map_err(storage_error)))
}

fn list_directory(path: &Path) -> io::Result<Vec<DirectoryEntry>> {
    let mut entries = Vec::new();
    for entry in fs::read_dir(path)? {
        let entry = entry?;
        // Follows links, as opening the entry would.
        match fs::metadata(entry.path()) {
            Ok(metadata) => entries.push(DirectoryEntry {
                name: entry.file_name().to_string_lossy().into_owned(),
                is_directory: metadata.is_dir(),
                length: metadata.len(),
            }),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => return Err(error),
        }
    }
    entries.sort_unstable_by(|left, right| left.name.cmp(&right.name));
    Ok(entries)
}

fn lock(path: &Path) -> io::Result<FileLock> {
    let mut options = fs::OpenOptions::new();
    let file = options
        .write(true)
        .create(true)
        .truncate(false)
        .open(path)?;
    system::lock(&file)?;
    Ok(FileLock::new(file))
}

impl<D: Driver> CoreBackend for RealCore<D> {
    fn spawn(&self, priority: Priority, task: LocalBoxFuture<'static, ()>) {
        self.driver.spawn(priority, task);
    }

    fn should_yield(&self) -> bool {
        self.driver.slice().is_spent()
    }

    fn yield_now(&self) -> LocalBoxFuture<'static, ()> {
        self.driver.yield_now()
    }

    fn now(&self) -> Instant {
        Instant::default() + self.machine.origin.elapsed()
    }

    fn wall_clock_ms(&self) -> i64 {
        match SystemTime::UNIX_EPOCH.elapsed() {
            Ok(after) => after.as_millis() as i64,
            Err(before) => -(before.duration().as_millis() as i64),
        }
    }

    fn sleep_until(&self, deadline: Instant) -> LocalBoxFuture<'static, ()> {
        let since_origin = Duration::from_nanos(deadline.as_nanos());
        self.driver.sleep_until(self.machine.origin + since_origin)
    }

    fn random(&self) -> u64 {
        system::random()
    }

    fn resolve<'a>(&'a self, host: &'a str, port: u16) -> Operation<'a, Vec<SocketAddr>> {
        Box::pin(async move {
            if let Ok(address) = host.parse::<IpAddr>() {
                return Ok(vec![SocketAddr::new(address, port)]);
            }
            let name = (host.to_owned(), port);
            let look_up = move || Ok(name.to_socket_addrs()?.collect());
            self.machine.pools.names.run(look_up).await
        })
    }

    fn listen(&self, address: SocketAddr, options: SocketOptions) -> io::Result<Listener> {
        let listener = RealListener::bind(&self.driver, address, options)?;
        Ok(Listener::new(Box::new(listener)))
    }

    fn connect(&self, address: SocketAddr, options: SocketOptions) -> Operation<'_, Connection> {
        Box::pin(connect(&self.driver, address, options))
    }

    fn adopt(&self, connection: Connection) -> io::Result<Socket> {
        let stream = connection.stream.downcast();
        let stream = stream.expect("the connection comes from a real host");
        let socket = RealSocket::new(&self.driver, &self.pipes, *stream, connection.peer)?;
        Ok(Socket::new(Rc::new(socket)))
    }

    fn open<'a>(&'a self, path: &'a Path, options: OpenOptions) -> Operation<'a, File> {
        Box::pin(async move {
            let machine = Arc::clone(&self.machine);
            let open = move |path: &Path| Descriptor::open(machine, path, options);
            let descriptor = on_path(&self.machine.pools.metadata, path, open).await?;
            Ok(File::new(Rc::new(RealFile {
                driver: Rc::clone(&self.driver),
                descriptor: Arc::new(descriptor),
                direct: options.direct,
            })))
        })
    }

    fn lock<'a>(&'a self, path: &'a Path) -> Operation<'a, FileLock> {
        on_path(&self.machine.pools.metadata, path, lock)
    }

    fn create_directory<'a>(&'a self, path: &'a Path) -> Operation<'a, ()> {
        on_path(&self.machine.pools.metadata, path, |path| {
            fs::create_dir(path)
        })
    }

    fn list_directory<'a>(&'a self, path: &'a Path) -> Operation<'a, Vec<DirectoryEntry>> {
        on_path(&self.machine.pools.metadata, path, list_directory)
    }

    fn sync_directory<'a>(&'a self, path: &'a Path) -> Operation<'a, ()> {
        on_path(&self.machine.pools.metadata, path, |path| {
            fs::File::open(path)?.sync_all()
        })
    }

    fn remove_directory<'a>(&'a self, path: &'a Path) -> Operation<'a, ()> {
        on_path(&self.machine.pools.removal, path, |path| {
            fs::remove_dir(path)
        })
    }

    fn remove_file<'a>(&'a self, path: &'a Path) -> Operation<'a, ()> {
        on_path(&self.machine.pools.removal, path, |path| {
            fs::remove_file(path)
        })
    }

    fn discard_file<'a>(&'a self, path: &'a Path) -> Operation<'a, ()> {
        on_path(&self.machine.pools.removal, path, super::discard::discard)
    }

    fn rename<'a>(&'a self, from: &'a Path, to: &'a Path) -> Operation<'a, ()> {
        let to = to.to_owned();
        on_path(&self.machine.pools.metadata, from, |from| {
            fs::rename(from, to)
        })
    }
}
