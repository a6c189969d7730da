//! Tasks and time.

use std::cell::{Cell, RefCell};
use std::future::pending;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;

use super::second_core;
use crate::{Core, Durability, Host, OpenOptions, oneshot};

pub async fn spawned_tasks_run_later_and_in_order(core: &Core) {
    let ran = Rc::new(RefCell::new(Vec::new()));
    for number in 0..3 {
        let ran = Rc::clone(&ran);
        core.spawn(async move { ran.borrow_mut().push(number) });
    }
    assert_eq!(*ran.borrow(), [0; 0]);
    core.yield_now().await;
    assert_eq!(*ran.borrow(), [0, 1, 2]);
    assert_ne!(core.random(), core.random());
}

pub async fn sleeps_never_end_early(core: &Core) {
    let start = core.now();
    let sleeps = [6, 0, 3].map(|milliseconds| async move {
        let deadline = start + Duration::from_millis(milliseconds);
        core.sleep_until(deadline).await;
        assert!(core.now() >= deadline);
    });
    join_all(sleeps).await;

    let short = Duration::from_millis(1);
    assert_eq!(core.timeout(short, core.sleep(Duration::MAX)).await, None);
    let slept = core.timeout(Duration::MAX, core.sleep(short)).await;
    assert_eq!(slept, Some(()));
}

/// Timers, the disk and both priorities all get on beside tasks that are always ready.
pub async fn busy_tasks_starve_nothing(core: &Core, directory: &Path) {
    let stop = Rc::new(Cell::new(false));
    let busy = |started: oneshot::Sender<()>| {
        let (core, stop) = (core.clone(), Rc::clone(&stop));
        async move {
            for _ in 0..3 {
                core.yield_now().await;
            }
            started.send(());
            while !stop.get() {
                core.yield_if_needed().await;
                core.yield_now().await;
            }
        }
    };
    let (foreground, foreground_ran) = oneshot::channel();
    let (background, background_ran) = oneshot::channel();
    core.spawn(busy(foreground));
    core.spawn_background(busy(background));
    assert_eq!(foreground_ran.await, Some(()));
    assert_eq!(background_ran.await, Some(()));

    core.sleep(Duration::from_millis(1)).await;
    let path = directory.join("busy");
    let file = core.open(&path, OpenOptions::CREATE).await.unwrap();
    let parts = vec![Bytes::from_static(b"bytes")];
    file.write_at(0, parts, Durability::Synchronous)
        .await
        .unwrap();
    core.remove_file(&path).await.unwrap();
    stop.set(true);
}

pub async fn a_core_drops_its_tasks_when_it_ends(host: &Host) {
    let (held, dropped) = oneshot::channel::<()>();
    let (stop, stopped) = oneshot::channel();
    let (waiting, is_waiting) = oneshot::channel();
    let main = |core: Core| async move {
        core.spawn_background(async move {
            let _held = held;
            waiting.send(());
            pending::<()>().await;
        });
        stopped.await;
    };
    host.start_core(second_core(), main).unwrap();
    assert_eq!(is_waiting.await, Some(()));
    stop.send(());
    assert_eq!(dropped.await, None);
}
