//! The simulated back end of `klamm-runtime`. Every core of every machine runs on the calling
//! thread, in virtual time, in an order that the seed alone decides.
//!
//! ```
//! use klamm_runtime::{Durability, OpenOptions};
//! use klamm_sim_machine::{Crash, Simulation};
//!
//! let simulation = Simulation::new(7);
//! let machine = simulation.machine("broker");
//! machine.run(async |core| {
//!     let file = core.open("/note".as_ref(), OpenOptions::CREATE).await.unwrap();
//!     file.write_at(0, vec!["hello".into()], Durability::Synchronous).await.unwrap();
//! });
//! machine.crash(Crash::WorstPowerLoss);
//! // Nobody synced the directory.
//! assert_eq!(machine.disk().read("/note"), None);
//! ```

mod core;
mod disk;
mod machine;
mod network;
mod random;
mod scheduler;

use std::sync::{Mutex, MutexGuard};

pub use disk::{Disk, Effect, Kind, Request, Rule};
pub use machine::{Crash, Machine, Simulation, Task};
pub use network::{Cut, Resolution};
pub use random::Random;

/// The seam wants some handles to be `Send`, so their state is behind locks that only one thread
/// ever takes. A poisoned one is reached only by destructors, while a failed run unwinds.
fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(|poison| poison.into_inner())
}
