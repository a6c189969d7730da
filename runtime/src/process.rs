//! What a binary asks about its own process before it starts any core.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::path::Path;
use std::{fs, io, mem, ptr, thread};

use crate::real::system::{self, checked};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cpus {
    /// The CPUs that the process may run on, in order.
    pub allowed: Vec<usize>,
    /// How many it can keep busy: fewer than `allowed` under a cgroup quota, and at least one.
    pub usable: usize,
    /// Under a quota the CPUs are shared with others, and the kernel places threads better.
    pub may_pin: bool,
}

/// Call this from a thread that is not pinned.
pub fn cpus() -> io::Result<Cpus> {
    let allowed = system::allowed_cpus()?;
    // This takes the quota of cgroup v1 or v2 into account, rounded down.
    let usable = thread::available_parallelism()?.get();
    Ok(Cpus {
        may_pin: usable >= allowed.len(),
        allowed,
        usable,
    })
}

/// The host's memory, or the tightest limit of the process's cgroups if that is less.
pub fn memory_limit_bytes() -> io::Result<u64> {
    // SAFETY: the call names no memory.
    let pages = checked(unsafe { libc::sysconf(libc::_SC_PHYS_PAGES) })?;
    let host_bytes = pages as u64 * system::page_bytes()?;
    // A kernel without cgroups has no such file.
    let memberships = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let limit = cgroup_memory_limit_bytes(&memberships, Path::new("/sys/fs/cgroup"));
    Ok(limit.map_or(host_bytes, |limit| limit.min(host_bytes)))
}

/// A container sees only the end of its path, as the root, so missing levels are passed over.
fn cgroup_memory_limit_bytes(memberships: &str, root: &Path) -> Option<u64> {
    let limits = memberships.lines().filter_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(":/")?;
        let (mount, names) = if controllers.is_empty() {
            (root.to_owned(), &["memory.max", "memory.high"][..])
        } else if controllers.split(',').any(|name| name == "memory") {
            (root.join("memory"), &["memory.limit_in_bytes"][..])
        } else {
            return None;
        };
        let levels = Path::new(group).ancestors().map(|level| mount.join(level));
        levels
            .flat_map(|level| names.iter().map(move |name| level.join(name)))
            // No limit is spelled `max`.
            .filter_map(|file| fs::read_to_string(file).ok()?.trim().parse::<u64>().ok())
            .min()
    });
    limits.min()
}

/// Raises the limit on open files as far as is allowed, and gives the new limit.
pub fn raise_open_file_limit() -> io::Result<u64> {
    // SAFETY: all zeros is a valid limit, and the kernel touches just that structure.
    unsafe {
        let mut limit: libc::rlimit = mem::zeroed();
        checked(libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit))?;
        if limit.rlim_cur < limit.rlim_max {
            limit.rlim_cur = limit.rlim_max;
            checked(libc::setrlimit(libc::RLIMIT_NOFILE, &limit))?;
        }
        Ok(limit.rlim_cur)
    }
}

pub fn host_name() -> io::Result<String> {
    let mut name = [0u8; 256];
    // SAFETY: the call writes at most the given size.
    checked(unsafe { libc::gethostname(name.as_mut_ptr().cast(), name.len()) })?;
    let name = CStr::from_bytes_until_nul(&name).map_err(io::Error::other)?;
    Ok(name.to_string_lossy().into_owned())
}

/// SIGTERM and SIGINT, held back until a thread asks for them.
pub struct StopSignals(libc::sigset_t);

impl StopSignals {
    /// Call this before any thread is started, since threads inherit it. It also has a closed
    /// peer (SIGPIPE) and a file-size limit (SIGXFSZ) give errors instead of ending the process.
    pub fn block() -> io::Result<Self> {
        // SAFETY: the calls touch only `set`, and no handler is installed.
        unsafe {
            for signal in [libc::SIGPIPE, libc::SIGXFSZ] {
                if libc::signal(signal, libc::SIG_IGN) == libc::SIG_ERR {
                    return Err(io::Error::last_os_error());
                }
            }
            let mut set = mem::zeroed();
            checked(libc::sigemptyset(&mut set))?;
            checked(libc::sigaddset(&mut set, libc::SIGTERM))?;
            checked(libc::sigaddset(&mut set, libc::SIGINT))?;
            match libc::pthread_sigmask(libc::SIG_BLOCK, &set, ptr::null_mut()) {
                0 => Ok(Self(set)),
                code => Err(io::Error::from_raw_os_error(code)),
            }
        }
    }

    /// Blocks the calling thread until one of the signals comes, and names it.
    pub fn wait(&self) -> io::Result<&'static str> {
        let mut signal = 0;
        // SAFETY: the call reads the set and writes `signal`.
        match unsafe { libc::sigwait(&self.0, &mut signal) } {
            0 if signal == libc::SIGINT => Ok("SIGINT"),
            0 => Ok("SIGTERM"),
            code => Err(io::Error::from_raw_os_error(code)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limit(memberships: &str, files: &[(&str, &str)]) -> Option<u64> {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in files {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        cgroup_memory_limit_bytes(memberships, root.path())
    }

    #[test]
    fn the_tightest_level_of_cgroup_v2_counts() {
        let files = [
            ("pod/memory.max", "2000\n"),
            ("pod/broker/memory.max", "max\n"),
            ("pod/broker/memory.high", "3000\n"),
            ("other/memory.max", "1000\n"),
        ];
        assert_eq!(limit("0::/pod/broker\n", &files), Some(2000));
        assert_eq!(limit("0::/\n", &files), None);
    }

    #[test]
    fn a_container_finds_its_cgroup_v1_limit_at_the_root() {
        let files = [("memory/memory.limit_in_bytes", "5000\n")];
        let memberships = "5:cpu,cpuacct:/docker/a\n4:memory:/docker/a\n0::/\n";
        assert_eq!(limit(memberships, &files), Some(5000));
        assert_eq!(limit("5:cpu:/docker/a\n", &files), None);
    }

    #[test]
    fn a_blocked_signal_waits_to_be_asked_for() {
        let signals = StopSignals::block().unwrap();
        for (signal, name) in [(libc::SIGTERM, "SIGTERM"), (libc::SIGINT, "SIGINT")] {
            // SAFETY: the signal goes to this thread alone, which blocks it.
            assert_eq!(unsafe { libc::raise(signal) }, 0);
            assert_eq!(signals.wait().unwrap(), name);
        }
    }
}
