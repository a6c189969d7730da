//! Executes many runs, on every core.

use std::num::NonZero;
use std::ops::ControlFlow;
use std::sync::{Mutex, mpsc};
use std::thread;

use crate::{Report, Run, Violation};

/// Shows `hear` the outcome of each run as it ends, until `hear` breaks off.
pub fn sweep<T>(
    runs: impl Iterator<Item = Run> + Send,
    mut hear: impl FnMut(Run, Result<Report, Violation>) -> ControlFlow<T>,
) -> ControlFlow<T> {
    let runs = Mutex::new(runs);
    let next = || runs.lock().expect("the iterator does not panic").next();
    thread::scope(|scope| {
        let (sender, outcomes) = mpsc::channel();
        for _ in 0..thread::available_parallelism().map_or(1, NonZero::get) {
            let sender = sender.clone();
            scope.spawn(move || {
                while let Some(run) = next()
                    && sender.send((run, run.execute())).is_ok()
                {}
            });
        }
        drop(sender);
        (outcomes.into_iter()).try_for_each(|(run, outcome)| hear(run, outcome))
    })
}
