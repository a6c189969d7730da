//! The contract on both real back ends, and what only a real machine shows.
//!
//! Files go under `TMPDIR`, so pointing that at another file system tests the back ends there.

use std::cell::Cell;
use std::future::{Future, pending, poll_fn};
use std::io::{ErrorKind, IoSlice, Write, stderr};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures_util::future::{join, join_all};
use klamm_runtime::{
    Advice, Backend, Core, CoreOptions, Durability, Host, OpenOptions, Socket, SocketOptions,
    contract, oneshot, process,
};

fn options(cpu: Option<usize>) -> CoreOptions {
    CoreOptions {
        name: "under-test".to_owned(),
        cpu,
    }
}

fn run<F>(backend: Backend, test: impl FnOnce(Host, Core, PathBuf) -> F + Send + 'static)
where
    F: Future<Output = ()> + 'static,
{
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().to_owned();
    let host = Host::start(backend).unwrap();
    let main = {
        let host = host.clone();
        |core| test(host, core, path)
    };
    host.block_on(options(None), main).unwrap();
}

/// A field of one of the files that describe the calling thread.
fn own(file: &str, field: &str) -> String {
    let text = std::fs::read_to_string(format!("/proc/thread-self/{file}")).unwrap();
    let value = text.lines().find_map(|line| line.strip_prefix(field));
    value.unwrap().trim_start_matches(':').trim().to_owned()
}

fn own_count(file: &str, field: &str) -> u64 {
    own(file, field).parse().unwrap()
}

async fn socket_pair(core: &Core) -> (Socket, Socket) {
    let options = SocketOptions::default();
    let listener = core.listen(([127, 0, 0, 1], 0).into(), options).unwrap();
    let client = core.connect(listener.local_address(), options).await;
    let server = core.adopt(listener.accept().await.unwrap());
    (client.unwrap(), server.unwrap())
}

fn keeps_the_contract(backend: Backend) {
    run(backend, |host, core, directory| async move {
        contract::check(host, core, &directory).await;
    });
}

fn pins_and_names_a_core(backend: Backend) {
    let host = Host::start(backend).unwrap();
    let cpu = *process::cpus().unwrap().allowed.last().unwrap();
    let everywhere = own("status", "Cpus_allowed_list");
    let inner = host.clone();
    let placed = host.block_on(options(Some(cpu)), move |_| async move {
        let (report, unpinned) = oneshot::channel();
        let main = |_| async move { report.send(own("status", "Cpus_allowed_list")) };
        inner.start_core(options(None), main).unwrap();
        let pinned = own("status", "Cpus_allowed_list");
        [own("status", "Name"), pinned, unpinned.await.unwrap()]
    });
    let expected = ["under-test".to_owned(), cpu.to_string(), everywhere];
    assert_eq!(placed.unwrap(), expected);

    let refused = host.start_core(options(Some(5000)), |_| async {});
    assert!(refused.unwrap_err().to_string().contains("CPU 5000"));
}

fn a_socket_left_to_the_kernel_outgrows_its_listeners_buffer(backend: Backend) {
    run(backend, |_, core, _| async move {
        let fixed = SocketOptions {
            send_buffer_bytes: Some(64 << 10),
            receive_buffer_bytes: Some(64 << 10),
        };
        let listener = core.listen(([127, 0, 0, 1], 0).into(), fixed).unwrap();
        let bytes = vec![7; 4 << 20];
        for is_left in [false, true] {
            let client = core.connect(listener.local_address(), fixed).await.unwrap();
            let server = core.adopt(listener.accept().await.unwrap()).unwrap();
            if is_left {
                server.leave_buffers_to_kernel();
            }
            let receiving = async {
                let mut received = BytesMut::new();
                while received.len() < bytes.len() {
                    client.receive(&mut received, 1 << 20).await.unwrap();
                }
            };
            let sending = async { server.send(&mut [IoSlice::new(&bytes)], false).await };
            join(sending, receiving).await.0.unwrap();
            let taken =
                poll_fn(|context| server.poll_send(context, &[IoSlice::new(&bytes)], false));
            let taken = taken.await.unwrap();
            assert_eq!(taken > 512 << 10, is_left, "{taken} bytes");
        }
    });
}

fn a_panic_in_any_task_ends_the_core(backend: Backend) {
    let main = |core: Core| async move {
        core.spawn_background(async { panic!("expected by the test") });
        pending::<()>().await;
    };
    let ended = Host::start(backend).unwrap().block_on(options(None), main);
    assert_eq!(
        ended.unwrap_err().to_string(),
        "a task panicked on under-test"
    );
}

fn an_idle_core_is_not_woken(backend: Backend) {
    run(backend, |_, core, _| async move {
        let before = own_count("status", "voluntary_ctxt_switches");
        core.sleep(Duration::from_millis(350)).await;
        let sleeps = own_count("status", "voluntary_ctxt_switches") - before;
        // A timer wheel may wake once for each of its levels.
        assert!(sleeps <= 3, "slept {sleeps} times");
    });
}

fn a_busy_task_is_told_to_yield(backend: Backend) {
    run(backend, |_, core, _| async move {
        let stop = Rc::new(Cell::new(false));
        let (busy_core, stopped) = (core.clone(), Rc::clone(&stop));
        core.spawn_background(async move {
            while !stopped.get() {
                busy_core.yield_if_needed().await;
            }
        });
        core.sleep(Duration::from_millis(5)).await;
        let stopper = Rc::clone(&stop);
        core.spawn(async move { stopper.set(true) });
        while !stop.get() {
            core.yield_if_needed().await;
        }
    });
}

fn refused_direct_io_is_unsupported(backend: Backend) {
    run(backend, |_, core, _| async move {
        let direct = OpenOptions::READ.direct(true);
        let refused = core.open(Path::new("/proc/self/status"), direct).await;
        assert_eq!(refused.err().unwrap().kind(), ErrorKind::Unsupported);
    });
}

fn a_full_device_is_storage_full(backend: Backend) {
    run(backend, |_, core, _| async move {
        let options = OpenOptions {
            create: false,
            ..OpenOptions::CREATE
        };
        let file = core.open(Path::new("/dev/full"), options).await.unwrap();
        let refused = file.write_at(0, vec![Bytes::from("x")], Durability::Unsynced);
        assert_eq!(refused.await.unwrap_err().kind(), ErrorKind::StorageFull);
    });
}

/// More at once than the ring's submission queue or a pool's threads can take.
fn many_operations_at_once_all_finish(backend: Backend) {
    run(backend, |_, core, directory| async move {
        let path = directory.join("file");
        let file = core.open(&path, OpenOptions::CREATE).await.unwrap();
        let bytes: Bytes = (0..600).map(|at| at as u8).collect();
        let writes = (0..bytes.len())
            .map(|at| file.write_at(at as u64, vec![bytes.slice(at..=at)], Durability::Unsynced));
        join_all(writes).await.into_iter().for_each(Result::unwrap);
        assert_eq!(file.read_at(0, 1000).await.unwrap(), bytes);

        let listen = |_| core.listen(([127, 0, 0, 1], 0).into(), SocketOptions::default());
        let listeners: Vec<_> = (0..150).map(listen).map(Result::unwrap).collect();
        for listener in [&listeners[0], &listeners[149]] {
            let connecting = core.connect(listener.local_address(), SocketOptions::default());
            let (connected, accepted) = join(connecting, listener.accept()).await;
            connected.and(accepted).unwrap();
        }
    });
}

/// Each byte is an event, and together they overflow the ring's completion queue.
fn a_flood_of_events_loses_no_later_one(backend: Backend) {
    run(backend, |_, core, _| async move {
        let (client, server) = socket_pair(&core).await;
        let mut bytes = BytesMut::new();
        for burst in [1, 6000, 1, 1] {
            for _ in 0..burst {
                let byte = &mut [IoSlice::new(b"x")];
                client.send(byte, false).await.unwrap();
            }
            while bytes.len() < burst {
                server.receive(&mut bytes, 10_000).await.unwrap();
            }
            assert_eq!(bytes.split().len(), burst);
        }
    });
}

/// The kernel counts sendfile as a read and a write of the thread, and splice as neither.
fn file_ranges_leave_without_a_copy_or_a_wait(backend: Backend) {
    const BYTES: usize = 3 << 20;
    run(backend, |_, core, directory| async move {
        let path = directory.join("file");
        let file = core.open(&path, OpenOptions::CREATE).await.unwrap();
        let parts = vec![Bytes::from(vec![7; BYTES])];
        file.write_at(0, parts, Durability::Synchronous)
            .await
            .unwrap();
        let (client, server) = socket_pair(&core).await;

        let transfer = async || {
            let counts = || ["wchar", "read_bytes"].map(|field| own_count("io", field));
            let before = counts();
            let receive = async {
                let mut bytes = BytesMut::new();
                while bytes.len() < BYTES {
                    client.receive(&mut bytes, BYTES).await.unwrap();
                }
            };
            let range = file.range(0, BYTES);
            join(server.send_file(&range), receive).await.0.unwrap();
            let after = counts();
            (after[0] - before[0], after[1] - before[1])
        };
        let (by_sendfile, _) = transfer().await;
        let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
        let mut numbers = release.split('.').map(|part| part.parse().unwrap_or(0));
        let has_cachestat = (numbers.next(), numbers.next()) >= (Some(6), Some(5));
        assert_eq!(by_sendfile >= BYTES as u64, has_cachestat);

        file.advise(Advice::NoReadAhead).await.unwrap();
        file.advise(Advice::DropCache).await.unwrap();
        let (_, read_from_disk_by_the_core) = transfer().await;
        assert!(read_from_disk_by_the_core < BYTES as u64 / 4);
    });
}

/// Asks the kernel, not the code under test, and reports a refusal past the output capture.
#[expect(clippy::explicit_write, reason = "eprintln is captured")]
fn machine_allows_io_uring(test: &str) -> bool {
    let Err(error) = ::io_uring::IoUring::new(1) else {
        return true;
    };
    writeln!(
        stderr(),
        "NOT RUN: io_uring::{test}: this machine refuses io_uring: {error}"
    )
    .unwrap();
    false
}

macro_rules! on_both_back_ends {
    ($($test:ident,)+) => {
        mod io_uring {$(
            #[test]
            fn $test() {
                if super::machine_allows_io_uring(stringify!($test)) {
                    super::$test(super::Backend::IoUring);
                }
            }
        )+}
        mod portable {$(
            #[test]
            fn $test() {
                super::$test(super::Backend::Portable);
            }
        )+}
    };
}

on_both_back_ends! {
    keeps_the_contract,
    pins_and_names_a_core,
    a_socket_left_to_the_kernel_outgrows_its_listeners_buffer,
    a_panic_in_any_task_ends_the_core,
    an_idle_core_is_not_woken,
    a_busy_task_is_told_to_yield,
    refused_direct_io_is_unsupported,
    a_full_device_is_storage_full,
    many_operations_at_once_all_finish,
    a_flood_of_events_loses_no_later_one,
    file_ranges_leave_without_a_copy_or_a_wait,
}
