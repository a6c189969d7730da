//! Safe forms of the system calls that the standard library lacks.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::fs;
use std::io;
use std::mem;
use std::ops::Range;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::ptr;

use bytes::BytesMut;

/// The same on every architecture; the `libc` crate has it for only a few.
const SYS_CACHESTAT: libc::c_long = 451;
/// Likewise.
const F_SETSIG: libc::c_int = 10;

/// A system call's result, or the error that it left in `errno`.
pub fn checked(result: impl TryInto<usize>) -> io::Result<usize> {
    result.try_into().map_err(|_| io::Error::last_os_error())
}

/// A position or length in a file, as the kernel takes it.
pub fn offset(value: u64) -> io::Result<i64> {
    i64::try_from(value).map_err(|_| io::ErrorKind::FileTooLarge.into())
}

/// # Safety
///
/// `result` comes straight from a system call that makes a descriptor.
unsafe fn adopt(result: RawFd) -> io::Result<OwnedFd> {
    checked(result)?;
    // SAFETY: the descriptor is new, so nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(result) })
}

/// Fails if the file is open through any other handle, or if that cannot be known. The kernel
/// grants a write lease on no other terms.
pub fn require_sole_opener(file: &fs::File) -> io::Result<()> {
    // Whoever opens it during the lease causes a signal, and the default one would end the process.
    let commands = [
        (F_SETSIG, libc::SIGURG),
        (libc::F_SETLEASE, libc::F_WRLCK),
        (libc::F_SETLEASE, libc::F_UNLCK),
    ];
    for (command, argument) in commands {
        // SAFETY: these commands take an integer, and name no memory.
        checked(unsafe { libc::fcntl(file.as_raw_fd(), command, argument) })?;
    }
    Ok(())
}

pub fn cpu_set(cpus: &[usize]) -> io::Result<libc::cpu_set_t> {
    // SAFETY: all zeros is the empty set.
    let mut set = unsafe { mem::zeroed() };
    for &cpu in cpus {
        if cpu >= libc::CPU_SETSIZE as usize {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        // SAFETY: the number was just checked to be within the set.
        unsafe { libc::CPU_SET(cpu, &mut set) };
    }
    Ok(set)
}

/// The CPUs that the calling thread may run on, in order.
pub fn allowed_cpus() -> io::Result<Vec<usize>> {
    let mut set = cpu_set(&[])?;
    // SAFETY: the kernel writes at most the given size.
    checked(unsafe { libc::sched_getaffinity(0, size_of_val(&set), &mut set) })?;
    let cpus = 0..libc::CPU_SETSIZE as usize;
    // SAFETY: every number is within the set.
    let cpus = cpus.filter(|&cpu| unsafe { libc::CPU_ISSET(cpu, &set) });
    Ok(cpus.collect())
}

pub fn set_allowed_cpus(cpus: &[usize]) -> io::Result<()> {
    let set = cpu_set(cpus)?;
    // SAFETY: the kernel reads at most the given size.
    checked(unsafe { libc::sched_setaffinity(0, size_of_val(&set), &set) }).map(drop)
}

pub fn set_thread_name(name: &CStr) -> io::Result<()> {
    // SAFETY: the kernel reads the name up to its terminator.
    checked(unsafe { libc::prctl(libc::PR_SET_NAME, name.as_ptr()) }).map(drop)
}

pub fn random() -> u64 {
    let mut bytes = [0; 8];
    loop {
        // SAFETY: the kernel writes at most the given size.
        match checked(unsafe { libc::getrandom(bytes.as_mut_ptr().cast(), bytes.len(), 0) }) {
            // A request this small is never cut short.
            Ok(_) => return u64::from_ne_bytes(bytes),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => panic!("the kernel gives no random numbers: {error}"),
        }
    }
}

pub fn locked_memory_limit_bytes() -> io::Result<u64> {
    // SAFETY: all zeros is a valid limit, and the kernel writes just that structure.
    unsafe {
        let mut limit = mem::zeroed();
        checked(libc::getrlimit(libc::RLIMIT_MEMLOCK, &mut limit))?;
        Ok(limit.rlim_cur)
    }
}

pub fn event_counter() -> io::Result<fs::File> {
    // SAFETY: the call names no memory and makes a descriptor.
    unsafe { adopt(libc::eventfd(0, libc::EFD_CLOEXEC | libc::EFD_NONBLOCK)) }.map(Into::into)
}

/// A descriptor that is readable whenever `target` is, and does not keep it open.
pub fn readable_proxy(target: BorrowedFd<'_>) -> io::Result<OwnedFd> {
    let mut event = libc::epoll_event {
        events: libc::EPOLLIN as u32,
        u64: 0,
    };
    // SAFETY: the first call makes a descriptor, and the second only reads `event`.
    unsafe {
        let proxy = adopt(libc::epoll_create1(libc::EPOLL_CLOEXEC))?;
        let (set, member) = (proxy.as_raw_fd(), target.as_raw_fd());
        checked(libc::epoll_ctl(
            set,
            libc::EPOLL_CTL_ADD,
            member,
            &mut event,
        ))?;
        Ok(proxy)
    }
}

/// Appends at most `limit` bytes, within the buffer's spare capacity.
pub fn receive(socket: &socket2::Socket, buffer: &mut BytesMut, limit: usize) -> io::Result<usize> {
    let count = socket.recv(&mut buffer.spare_capacity_mut()[..limit])?;
    // SAFETY: the kernel has written that many bytes into the spare capacity.
    unsafe { buffer.set_len(buffer.len() + count) };
    Ok(count)
}

/// Setting a buffer's size turns the kernel's tuning off. From Linux 5.14 this turns it on again.
pub fn unlock_buffers(socket: BorrowedFd<'_>) -> io::Result<()> {
    let (level, name, locks): (_, _, libc::c_int) = (libc::SOL_SOCKET, libc::SO_BUF_LOCK, 0);
    let (value, length) = (ptr::from_ref(&locks).cast(), size_of_val(&locks) as _);
    // SAFETY: the only memory named is `locks`, with its own length.
    checked(unsafe { libc::setsockopt(socket.as_raw_fd(), level, name, value, length) }).map(drop)
}

pub fn send_file(
    socket: BorrowedFd<'_>,
    file: &fs::File,
    mut position: i64,
    length: usize,
) -> io::Result<usize> {
    // SAFETY: the only memory named is `position`.
    checked(unsafe { libc::sendfile(socket.as_raw_fd(), file.as_raw_fd(), &mut position, length) })
}

pub fn splice_to_socket(
    socket: BorrowedFd<'_>,
    pipe: &io::PipeReader,
    length: usize,
) -> io::Result<usize> {
    let (from, to, none) = (pipe.as_raw_fd(), socket.as_raw_fd(), ptr::null_mut());
    // SAFETY: the call names no memory.
    checked(unsafe { libc::splice(from, none, to, none, length, libc::SPLICE_F_NONBLOCK) })
}

pub fn set_pipe_capacity(pipe: &io::PipeWriter, bytes: usize) -> io::Result<()> {
    let bytes = libc::c_int::try_from(bytes).map_err(io::Error::other)?;
    // SAFETY: the call names no memory.
    checked(unsafe { libc::fcntl(pipe.as_raw_fd(), libc::F_SETPIPE_SZ, bytes) }).map(drop)
}

/// Whether the page cache has an entry, perhaps still being read, for every page of a range that
/// is not empty. Fails before Linux 6.5.
pub fn has_pages(file: &fs::File, position: u64, length: u64) -> io::Result<bool> {
    let range = [position, length];
    let mut counts = [0u64; 5];
    let (from, to) = (range.as_ptr(), counts.as_mut_ptr());
    // SAFETY: the arrays have the layouts of `struct cachestat_range` and `struct cachestat`.
    checked(unsafe { libc::syscall(SYS_CACHESTAT, file.as_raw_fd(), from, to, 0) })?;
    let page_bytes = page_bytes()?;
    Ok(counts[0] >= (position + length).div_ceil(page_bytes) - position / page_bytes)
}

/// Whether reading this byte would wait for the disk.
pub fn read_would_wait(file: &fs::File, position: i64) -> bool {
    let mut byte = 0u8;
    let part = libc::iovec {
        iov_base: (&raw mut byte).cast(),
        iov_len: 1,
    };
    // SAFETY: the kernel writes at most `byte`.
    let result = unsafe { libc::preadv2(file.as_raw_fd(), &part, 1, position, libc::RWF_NOWAIT) };
    checked(result).is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
}

pub fn page_bytes() -> io::Result<u64> {
    // SAFETY: the call names no memory.
    Ok(checked(unsafe { libc::sysconf(libc::_SC_PAGESIZE) })? as u64)
}

pub fn allocate(file: &fs::File, position: u64, length: u64) -> io::Result<()> {
    let (position, length) = (offset(position)?, offset(length)?);
    loop {
        // SAFETY: the call names no memory.
        match checked(unsafe { libc::fallocate(file.as_raw_fd(), 0, position, length) }) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            result => return result.map(drop),
        }
    }
}

/// An empty range means the rest of the file.
pub fn advise(file: &fs::File, range: Range<u64>, advice: i32) -> io::Result<()> {
    let (position, length) = (offset(range.start)?, offset(range.end - range.start)?);
    // SAFETY: the call names no memory.
    match unsafe { libc::posix_fadvise(file.as_raw_fd(), position, length, advice) } {
        0 => Ok(()),
        code => Err(io::Error::from_raw_os_error(code)),
    }
}

pub fn start_write_back(file: &fs::File, range: Range<u64>) -> io::Result<()> {
    let (position, length) = (offset(range.start)?, offset(range.end - range.start)?);
    let flags = libc::SYNC_FILE_RANGE_WRITE;
    // SAFETY: the call names no memory.
    checked(unsafe { libc::sync_file_range(file.as_raw_fd(), position, length, flags) }).map(drop)
}

/// These locks belong to the open file, not the process. They exclude the record lock with which
/// Kafka guards a directory. An empty range means the rest of the file.
fn lock_call(
    file: &fs::File,
    command: i32,
    kind: i32,
    range: Range<i64>,
) -> io::Result<libc::flock> {
    // SAFETY: all zeros is a valid description.
    let mut lock: libc::flock = unsafe { mem::zeroed() };
    lock.l_type = kind as libc::c_short;
    (lock.l_start, lock.l_len) = (range.start, range.end - range.start);
    // SAFETY: the kernel touches only `lock`.
    checked(unsafe { libc::fcntl(file.as_raw_fd(), command, &mut lock) })?;
    Ok(lock)
}

/// Locks the whole file against all others, or fails with `WouldBlock`.
pub fn lock(file: &fs::File) -> io::Result<()> {
    lock_call(file, libc::F_OFD_SETLK, libc::F_WRLCK, 0..0).map(drop)
}

pub fn share_lock(file: &fs::File, range: Range<i64>) -> io::Result<()> {
    lock_call(file, libc::F_OFD_SETLK, libc::F_RDLCK, range).map(drop)
}

/// The start of a lock that overlaps the range and is held through another open file.
pub fn find_lock(file: &fs::File, range: Range<i64>) -> io::Result<Option<i64>> {
    let found = lock_call(file, libc::F_OFD_GETLK, libc::F_WRLCK, range)?;
    Ok((i32::from(found.l_type) != libc::F_UNLCK).then_some(found.l_start))
}
