//! What needs a network or a file system of its own. Each test runs itself again in new user,
//! mount and network namespaces, so these are left out unless asked for with `--ignored`.
#![allow(unsafe_code)]

use std::io::{ErrorKind, IoSlice, Read};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::{self, Command};
use std::sync::Arc;
use std::time::Duration;
use std::{env, thread};

use bytes::Bytes;
use klamm_runtime::{
    Backend, Core, CoreOptions, Host, OpenOptions, Socket, SocketOptions, contract,
};

const INSIDE: &str = "KLAMM_TEST_IN_NAMESPACES";
/// More than a peer that does not read takes, and less than a loan's limit.
const BYTES: usize = 256 << 10;

fn in_namespaces(test: impl FnOnce()) {
    if env::var_os(INSIDE).is_some() {
        shell("ip link set lo up");
        return test();
    }
    let output = Command::new("unshare")
        .args(["--user", "--map-root-user", "--mount", "--net"])
        .arg(env::current_exe().unwrap())
        .args(["--ignored", "--exact", thread::current().name().unwrap()])
        .env(INSIDE, "1")
        .output()
        .unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(String::from_utf8);
    let (stdout, stderr) = (stdout.unwrap(), stderr.unwrap());
    assert!(stdout.contains("ok. 1 passed"), "{stdout}{stderr}");
}

fn shell(script: &str) {
    let status = Command::new("sh").args(["-ec", script]).status().unwrap();
    assert!(status.success(), "{script}");
}

fn run(backend: Backend, test: impl AsyncFnOnce(Host, Core) + Send + 'static) {
    let host = Host::start(backend).unwrap();
    let options = CoreOptions {
        name: "under-test".to_owned(),
        cpu: None,
    };
    let inner = host.clone();
    host.block_on(options, |core| test(inner, core)).unwrap();
}

/// A listener in a second network namespace, at the far end of a veth pair.
fn distant_listener() -> TcpListener {
    let far_end = || {
        // SAFETY: the call names no memory, and moves only this thread.
        assert_eq!(unsafe { libc::unshare(libc::CLONE_NEWNET) }, 0);
        let here = process::id();
        shell(&format!(
            "ip link add name far type veth peer name near netns {here}
             ip address add 192.0.2.2/24 dev far; ip link set far up"
        ));
        TcpListener::bind("192.0.2.2:0").unwrap()
    };
    let listener = thread::spawn(far_end).join().unwrap();
    shell("ip address add 192.0.2.1/24 dev near; ip link set near up");
    listener
}

async fn connect(core: &Core, listener: &TcpListener) -> (Socket, TcpStream) {
    let address: SocketAddr = listener.local_addr().unwrap();
    let options = SocketOptions {
        send_buffer_bytes: Some(BYTES),
        receive_buffer_bytes: None,
    };
    let socket = core.connect(address, options).await.unwrap();
    (socket, listener.accept().unwrap().0)
}

fn pattern(length: usize) -> Vec<u8> {
    (0..length).map(|at| (at % 251) as u8).collect()
}

/// Bytes that are wiped when freed, and a count that is 1 from then on.
fn watched_bytes() -> (Bytes, Arc<()>) {
    struct Owner(Vec<u8>, #[expect(dead_code)] Arc<()>);
    impl AsRef<[u8]> for Owner {
        fn as_ref(&self) -> &[u8] {
            &self.0
        }
    }
    impl Drop for Owner {
        fn drop(&mut self) {
            self.0.fill(0);
            std::hint::black_box(&self.0);
        }
    }
    let holders = Arc::new(());
    let owner = Owner(pattern(BYTES), Arc::clone(&holders));
    (Bytes::from_owner(owner), holders)
}

fn assert_receives(peer: &mut TcpStream, length: usize) {
    let mut received = vec![0; length];
    peer.read_exact(&mut received).unwrap();
    assert!(received == pattern(length));
}

async fn wait_until_freed(core: &Core, holders: &Arc<()>) {
    for _ in 0..30_000 {
        if Arc::strong_count(holders) == 1 {
            return;
        }
        core.sleep(Duration::from_millis(1)).await;
    }
    panic!("the memory never came back");
}

#[test]
#[ignore = "needs user namespaces"]
fn lent_memory_outlives_its_socket_and_comes_back() {
    in_namespaces(|| {
        let listener = distant_listener();
        run(Backend::IoUring, async move |_, core| {
            for peer_reads in [true, false] {
                let (socket, mut peer) = connect(&core, &listener).await;
                let (bytes, holders) = watched_bytes();
                let parts = [bytes.slice(..10), bytes.slice(10..)];
                let sent = socket.try_lend(parts.iter(), false).unwrap();
                drop((bytes, parts, socket));
                core.sleep(Duration::from_millis(1)).await;
                assert_eq!(Arc::strong_count(&holders), 2);
                if peer_reads {
                    assert_receives(&mut peer, sent);
                }
                drop(peer);
                wait_until_freed(&core, &holders).await;
            }
        });
    });
}

#[test]
#[ignore = "needs user namespaces"]
fn lent_memory_outlives_its_core() {
    in_namespaces(|| {
        let listener = distant_listener();
        let (report, lent) = std::sync::mpsc::channel();
        run(Backend::IoUring, async move |_, core| {
            let (socket, peer) = connect(&core, &listener).await;
            let (bytes, holders) = watched_bytes();
            let sent = socket.try_lend([&bytes].into_iter(), false).unwrap();
            report.send((peer, sent, holders)).unwrap();
        });
        let (mut peer, sent, holders) = lent.recv().unwrap();
        let is_core = |task: std::fs::DirEntry| {
            std::fs::read(task.path().join("comm")).is_ok_and(|name| name == b"under-test\n")
        };
        while std::fs::read_dir("/proc/self/task")
            .unwrap()
            .flatten()
            .any(is_core)
        {
            thread::sleep(Duration::from_millis(1));
        }
        assert_eq!(Arc::strong_count(&holders), 2);
        assert_receives(&mut peer, sent);
    });
}

/// A veth pair copies what it delivers, so the first loan is the last that pays.
#[test]
#[ignore = "needs user namespaces"]
fn copying_takes_over_from_lending_in_order() {
    in_namespaces(|| {
        let listener = distant_listener();
        run(Backend::IoUring, async move |_, core| {
            let (socket, mut peer) = connect(&core, &listener).await;
            let all = Bytes::from(pattern(32 * BYTES));
            let mut rest = all.clone();
            while let Some(sent) = socket.try_lend([&rest].into_iter(), false) {
                rest = rest.slice(sent..);
            }
            assert!(rest.len() < all.len());
            let reader = thread::spawn(move || {
                assert_receives(&mut peer, 32 * BYTES);
                peer
            });
            socket
                .send(&mut [IoSlice::new(&rest)], false)
                .await
                .unwrap();
            let _peer = reader.join().unwrap();
            drop(rest);
            while !all.is_unique() {
                core.sleep(Duration::from_millis(1)).await;
            }
            assert_eq!(socket.try_lend([&all].into_iter(), false), None);
        });
    });
}

#[test]
#[ignore = "needs user namespaces"]
fn nothing_is_lent_where_it_cannot_pay() {
    in_namespaces(|| {
        let (distant, local) = (
            distant_listener(),
            TcpListener::bind("127.0.0.1:0").unwrap(),
        );
        for (backend, listener, part_bytes, count, is_lent) in [
            (Backend::IoUring, &distant, BYTES, 1, true),
            (Backend::IoUring, &distant, 20_000, 1, false),
            (Backend::IoUring, &distant, 1000, 200, false),
            (Backend::IoUring, &local, BYTES, 1, false),
            (Backend::Portable, &distant, BYTES, 1, false),
        ] {
            let listener = listener.try_clone().unwrap();
            run(backend, async move |_, core| {
                let (socket, _peer) = connect(&core, &listener).await;
                let parts = vec![Bytes::from(pattern(part_bytes)); count];
                assert_eq!(socket.try_lend(parts.iter(), false).is_some(), is_lent);
            });
        }
    });
}

#[test]
#[ignore = "needs user namespaces"]
fn the_contract_holds_on_a_file_system_that_refuses_direct_io() {
    in_namespaces(|| {
        let mount_point = env::temp_dir();
        let mut mount = Command::new("mount");
        mount.args(["-t", "ramfs", "ramfs"]).arg(&mount_point);
        assert!(mount.status().unwrap().success());
        for backend in [Backend::IoUring, Backend::Portable] {
            let (probed, checked) = (mount_point.join("probe"), tempfile::tempdir().unwrap());
            run(backend, async move |host, core| {
                let refused = core.open(&probed, OpenOptions::CREATE.direct(true)).await;
                assert_eq!(refused.err().unwrap().kind(), ErrorKind::Unsupported);
                contract::check(host, core, checked.path()).await;
            });
        }
    });
}
