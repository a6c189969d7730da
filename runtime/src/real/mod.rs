//! The two back ends that run on Linux.
//!
//! Files, sockets and clocks are written once, over a small [`driver::Driver`] that knows how to
//! run tasks and how to wait: [`uring`] is the tuned one and [`portable`] the one on epoll.

mod core;
mod discard;
mod driver;
mod fence;
mod file;
mod job;
mod listener;
mod pool;
mod portable;
mod send_file;
mod socket;
pub(crate) mod system;
mod uring;

use std::io;
use std::sync::{Arc, mpsc};
use std::{thread, time};

use self::driver::Executor;
use self::pool::Pools;
use self::portable::PortableExecutor;
use self::uring::UringExecutor;
use crate::backend::{CoreMain, HostBackend};
use crate::{CoreOptions, Host};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backend {
    /// io_uring where it is allowed, else portable.
    Auto,
    IoUring,
    Portable,
}

impl Host {
    /// This machine. Call it before the process has a second thread: glommio registers for memory
    /// barriers, which otherwise takes the kernel many milliseconds.
    pub fn start(backend: Backend) -> io::Result<Self> {
        let uses_ring = backend != Backend::Portable
            && match uring::probe() {
                Ok(()) => true,
                Err(error) if backend == Backend::Auto => {
                    tracing::warn!("using the portable back end: {error}");
                    false
                }
                Err(error) => return Err(error),
            };
        let cpus = system::allowed_cpus()?;
        let machine = Machine {
            origin: time::Instant::now(),
            pools: Pools::new(&cpus)?,
            cpus,
        };
        Ok(Self::new(Arc::new(RealHost {
            backend,
            uses_ring,
            machine: Arc::new(machine),
        })))
    }
}

/// What all cores of a host share.
struct Machine {
    origin: time::Instant,
    /// Where threads without a CPU of their own run. They would otherwise inherit the CPU of
    /// whichever pinned core started them.
    cpus: Vec<usize>,
    pools: Pools,
}

#[derive(Clone)]
struct RealHost {
    backend: Backend,
    uses_ring: bool,
    machine: Arc<Machine>,
}

impl RealHost {
    /// Runs on the new core's thread.
    fn prepare(&self, options: &CoreOptions) -> io::Result<Box<dyn Executor>> {
        match options.cpu {
            Some(cpu) => system::set_allowed_cpus(&[cpu]).map_err(|error| {
                io::Error::new(error.kind(), format!("cannot run on CPU {cpu}: {error}"))
            })?,
            None => system::set_allowed_cpus(&self.machine.cpus)?,
        }
        if self.uses_ring {
            match UringExecutor::new(&self.machine, &options.name) {
                Ok(executor) => return Ok(Box::new(executor)),
                // Rings count as locked memory, so a later core can fail where the probe did not.
                Err(error) if self.backend == Backend::Auto => {
                    tracing::warn!("{} uses the portable back end: {error}", options.name);
                }
                Err(error) => return Err(error),
            }
        }
        Ok(Box::new(PortableExecutor::new(&self.machine)?))
    }
}

impl HostBackend for RealHost {
    fn name(&self) -> &'static str {
        if self.uses_ring {
            "io_uring"
        } else {
            "portable"
        }
    }

    fn start_core(&self, options: CoreOptions, main: CoreMain) -> io::Result<()> {
        let host = self.clone();
        let (report, prepared) = mpsc::channel();
        let builder = thread::Builder::new().name(options.name.clone());
        builder.spawn(move || match host.prepare(&options) {
            Ok(executor) => {
                report.send(Ok(())).expect("the starter waits");
                executor.run(main);
            }
            Err(error) => report.send(Err(error)).expect("the starter waits"),
        })?;
        prepared.recv().map_err(io::Error::other)?
    }
}
