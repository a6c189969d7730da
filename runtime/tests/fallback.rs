//! Choosing a back end where io_uring cannot be had. A process of its own, as it lowers a limit.
#![allow(unsafe_code)]

use klamm_runtime::{Backend, CoreOptions, Host};

/// Has `io_uring_setup` fail on this thread and those that it starts, as Docker's profile does.
fn refuse_io_uring() {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W};
    let step = |code: u32, k: u32, jf: u8| libc::sock_filter {
        code: code as u16,
        jt: 0,
        jf,
        k,
    };
    let mut steps = [
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JEQ, libc::SYS_io_uring_setup as u32, 1),
        step(BPF_RET, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32, 0),
        step(BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let program = libc::sock_fprog {
        len: steps.len() as u16,
        filter: steps.as_mut_ptr(),
    };
    // SAFETY: the kernel only reads the program.
    unsafe {
        assert_eq!(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
        let mode = libc::SECCOMP_MODE_FILTER;
        assert_eq!(libc::prctl(libc::PR_SET_SECCOMP, mode, &program), 0);
    }
}

fn limit_locked_memory(bytes: u64) {
    let limit = libc::rlimit {
        rlim_cur: bytes,
        rlim_max: bytes,
    };
    // SAFETY: the kernel only reads the limit.
    assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_MEMLOCK, &limit) }, 0);
}

fn assert_starts_a_core(host: &Host) {
    let options = CoreOptions {
        name: "fallback".to_owned(),
        cpu: None,
    };
    assert_eq!(host.block_on(options, |_| async { 7 }).unwrap(), 7);
}

fn assert_falls_back(reason: &str) {
    let refusal = Host::start(Backend::IoUring).err().unwrap().to_string();
    assert!(refusal.contains(reason), "{refusal}");
    let host = Host::start(Backend::Auto).unwrap();
    assert_eq!(host.name(), "portable");
    assert_starts_a_core(&host);
}

#[test]
fn auto_falls_back_and_an_explicit_choice_is_refused() {
    let started_earlier = Host::start(Backend::Auto).unwrap();
    refuse_io_uring();
    assert_starts_a_core(&started_earlier);
    assert_falls_back("io_uring is refused");

    limit_locked_memory(64 << 10);
    assert_falls_back("ulimit -l");
}
