//! One simulated core: forwards the seam to the scheduler, its machine's disk and the network.

use std::future::{pending, poll_fn};
use std::io;
use std::mem::replace;
use std::net::SocketAddr;
use std::path::Path;
use std::rc::Rc;
use std::task::Poll;

use klamm_runtime::backend::{CoreBackend, LocalBoxFuture, Operation};
use klamm_runtime::{
    Connection, DirectoryEntry, File, FileLock, Instant, Listener, OpenOptions, Priority, Socket,
    SocketOptions,
};

use crate::network::{Network, SimulatedSocket};
use crate::scheduler::{Scheduler, Thread};
use crate::{Disk, Machine, Random};

pub(crate) struct SimulatedCore {
    machine: Machine,
    thread: Rc<Thread>,
    random: Random,
    preemption: Random,
}

impl SimulatedCore {
    pub fn new(machine: Machine, thread: Rc<Thread>, random: Random) -> Self {
        Self {
            machine,
            thread,
            preemption: random.fork(),
            random,
        }
    }

    fn scheduler(&self) -> &Rc<Scheduler> {
        &self.machine.world().scheduler
    }

    fn network(&self) -> &Rc<Network> {
        &self.machine.world().network
    }

    /// A task that crashes its own machine runs to the end of its poll, but must leave no mark.
    fn on_disk<T: 'static>(
        &self,
        begin: impl FnOnce(&Disk) -> Operation<'static, T>,
    ) -> Operation<'static, T> {
        if self.thread.has_ended() {
            return Box::pin(pending());
        }
        begin(self.machine.disk())
    }
}

impl CoreBackend for SimulatedCore {
    fn spawn(&self, priority: Priority, task: LocalBoxFuture<'static, ()>) {
        self.scheduler().spawn(&self.thread, priority, task);
    }

    fn should_yield(&self) -> bool {
        self.preemption.one_in(8)
    }

    fn yield_now(&self) -> LocalBoxFuture<'static, ()> {
        let mut yielded = false;
        Box::pin(poll_fn(move |context| {
            if replace(&mut yielded, true) {
                return Poll::Ready(());
            }
            context.waker().wake_by_ref();
            Poll::Pending
        }))
    }

    fn now(&self) -> Instant {
        self.scheduler().now()
    }

    fn wall_clock_ms(&self) -> i64 {
        self.machine.wall_clock_ms()
    }

    fn sleep_until(&self, deadline: Instant) -> LocalBoxFuture<'static, ()> {
        Box::pin(self.scheduler().sleep_until(deadline))
    }

    fn random(&self) -> u64 {
        self.random.any()
    }

    fn resolve<'a>(&'a self, host: &'a str, port: u16) -> Operation<'a, Vec<SocketAddr>> {
        Box::pin(async move {
            let addresses = self.network().resolve(host).await?.into_iter();
            Ok(addresses.map(|it| SocketAddr::new(it, port)).collect())
        })
    }

    fn listen(&self, address: SocketAddr, _: SocketOptions) -> io::Result<Listener> {
        self.network().listen(self.machine.address(), address)
    }

    fn connect(&self, address: SocketAddr, _: SocketOptions) -> Operation<'_, Connection> {
        Box::pin(self.network().connect(self.machine.address(), address))
    }

    fn adopt(&self, connection: Connection) -> io::Result<Socket> {
        let socket = SimulatedSocket::new(self.machine.clone(), connection);
        Ok(Socket::new(Rc::new(socket)))
    }

    fn open<'a>(&'a self, path: &'a Path, options: OpenOptions) -> Operation<'a, File> {
        self.on_disk(|disk| disk.open(path, options))
    }

    fn lock<'a>(&'a self, path: &'a Path) -> Operation<'a, FileLock> {
        self.on_disk(|disk| disk.lock(path))
    }

    fn create_directory<'a>(&'a self, path: &'a Path) -> Operation<'a, ()> {
        self.on_disk(|disk| disk.create_directory(path))
    }

    fn list_directory<'a>(&'a self, path: &'a Path) -> Operation<'a, Vec<DirectoryEntry>> {
        self.on_disk(|disk| disk.list_directory(path))
    }

    fn sync_directory<'a>(&'a self, path: &'a Path) -> Operation<'a, ()> {
        self.on_disk(|disk| disk.sync_directory(path))
    }

    fn remove_directory<'a>(&'a self, path: &'a Path) -> Operation<'a, ()> {
        self.on_disk(|disk| disk.remove_directory(path))
    }

    fn remove_file<'a>(&'a self, path: &'a Path) -> Operation<'a, ()> {
        self.on_disk(|disk| disk.remove_file(path))
    }

    fn discard_file<'a>(&'a self, path: &'a Path) -> Operation<'a, ()> {
        self.on_disk(|disk| disk.discard_file(path))
    }

    fn rename<'a>(&'a self, from: &'a Path, to: &'a Path) -> Operation<'a, ()> {
        self.on_disk(|disk| disk.rename(from, to))
    }
}
