//! Disk operations as values that own all they refer to.
//!
//! A job names its next system call and is told the result, so the ring and a blocking thread run
//! the same logic, and its memory and descriptors outlive the call whatever happens to the task
//! that started it.
#![allow(unsafe_code)]

use std::any::Any;
use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::ptr;
use std::sync::Arc;

use bytes::{Buf, Bytes, BytesMut};

use super::file::Descriptor;
use super::send_file::Pipe;
use super::system::{checked, offset};
use crate::{BLOCK_BYTES, Durability};

/// The kernel's limit on the parts of one vectored write.
const MAX_WRITE_PARTS: usize = libc::UIO_MAXIOV as usize;
/// Bounds the time that one read from the page cache takes on a core.
const MAX_READ_BYTES: usize = 1 << 20;

#[derive(Clone, Copy)]
pub(super) struct Call {
    pub file: RawFd,
    pub position: i64,
    pub action: Action,
}

#[derive(Clone, Copy)]
pub(super) enum Action {
    Write {
        parts: *const libc::iovec,
        count: u32,
        flags: i32,
    },
    Read {
        target: *mut u8,
        length: u32,
    },
    SyncData,
    Splice {
        pipe: RawFd,
        length: u32,
    },
}

pub(super) enum Progress {
    Finished,
    CallAgain,
}

/// # Safety
///
/// The descriptors and memory in a call stay valid, wherever the job is moved, until the job is
/// next used or dropped.
pub(super) unsafe trait Job: Any + Send {
    fn next_call(&mut self) -> Call;

    /// # Safety
    ///
    /// `count` is what the kernel returned for the last call.
    unsafe fn advance(&mut self, count: usize) -> io::Result<Progress>;
}

/// Tells a job how its call ended.
///
/// # Safety
///
/// `result` is the kernel's answer to the job's last call.
pub(super) unsafe fn record(job: &mut dyn Job, result: io::Result<usize>) -> io::Result<Progress> {
    match result {
        // SAFETY: the caller vouches for the count.
        Ok(count) => unsafe { job.advance(count) },
        Err(error) if error.kind() == io::ErrorKind::Interrupted => Ok(Progress::CallAgain),
        Err(error) => Err(error),
    }
}

/// Makes the job's next call on this thread. `read_flags` are those of `preadv2`.
pub(super) fn step(job: &mut dyn Job, read_flags: i32) -> io::Result<Progress> {
    let Call {
        file,
        mut position,
        action,
    } = job.next_call();
    // SAFETY: `Job` promises that the call's descriptors and memory are valid, and the job is
    // told exactly what the kernel returned.
    unsafe {
        let result = checked(match action {
            Action::Write {
                parts,
                count,
                flags,
            } => libc::pwritev2(file, parts, count as i32, position, flags),
            Action::Read { target, length } => {
                let part = libc::iovec {
                    iov_base: target.cast(),
                    iov_len: length as usize,
                };
                libc::preadv2(file, &part, 1, position, read_flags)
            }
            Action::SyncData => libc::fdatasync(file) as isize,
            Action::Splice { pipe, length } => {
                let no_position = ptr::null_mut();
                libc::splice(file, &mut position, pipe, no_position, length as usize, 0)
            }
        });
        record(job, result)
    }
}

/// Describes bytes for the kernel to read.
pub(super) fn vector(part: &Bytes) -> libc::iovec {
    libc::iovec {
        iov_base: part.as_ptr().cast_mut().cast(),
        iov_len: part.len(),
    }
}

pub(super) struct Write {
    file: Arc<Descriptor>,
    position: i64,
    parts: VecDeque<Bytes>,
    vectors: Vec<libc::iovec>,
    flags: i32,
}

// SAFETY: the pointers in `vectors` lead only into `parts`, which may change threads.
unsafe impl Send for Write {}

impl Write {
    /// There is at least one part, and none is empty.
    pub fn new(
        file: Arc<Descriptor>,
        position: u64,
        parts: Vec<Bytes>,
        durability: Durability,
    ) -> io::Result<Self> {
        Ok(Self {
            file,
            position: offset(position)?,
            parts: parts.into(),
            vectors: Vec::new(),
            flags: match durability {
                Durability::Unsynced => 0,
                Durability::Synchronous => libc::RWF_DSYNC,
            },
        })
    }
}

// SAFETY: the job owns the file, the parts and the vectors, all on the heap.
unsafe impl Job for Write {
    fn next_call(&mut self) -> Call {
        let parts = self.parts.iter().take(MAX_WRITE_PARTS);
        self.vectors.clear();
        self.vectors.extend(parts.map(vector));
        Call {
            file: self.file.as_raw_fd(),
            position: self.position,
            action: Action::Write {
                parts: self.vectors.as_ptr(),
                count: self.vectors.len() as u32,
                flags: self.flags,
            },
        }
    }

    unsafe fn advance(&mut self, mut count: usize) -> io::Result<Progress> {
        if count == 0 {
            return Err(io::ErrorKind::WriteZero.into());
        }
        self.position += count as i64;
        while let Some(part) = self.parts.front_mut() {
            if count < part.len() {
                part.advance(count);
                return Ok(Progress::CallAgain);
            }
            count -= part.len();
            self.parts.pop_front();
        }
        Ok(Progress::Finished)
    }
}

/// Reads a range, widened to whole blocks if the file is direct.
pub(super) struct Read {
    file: Arc<Descriptor>,
    alignment: usize,
    /// Where `buffer` starts in the file.
    start: i64,
    buffer: BytesMut,
    /// The caller's range, from `start`.
    wanted: std::ops::Range<usize>,
}

impl Read {
    pub fn new(
        file: Arc<Descriptor>,
        position: u64,
        length: usize,
        direct: bool,
    ) -> io::Result<Self> {
        offset(position.saturating_add(length as u64))?;
        let alignment = if direct { BLOCK_BYTES } else { 1 };
        let lead = (position % alignment as u64) as usize;
        let span = (lead + length).next_multiple_of(alignment);
        let mut buffer = BytesMut::with_capacity(span + alignment - 1);
        let padding = buffer.as_ptr().addr().wrapping_neg() % alignment;
        buffer.resize(padding, 0);
        buffer.advance(padding);
        Ok(Self {
            file,
            alignment,
            start: offset(position - lead as u64)?,
            buffer,
            wanted: lead..lead + length,
        })
    }

    pub fn into_bytes(mut self) -> Bytes {
        self.buffer.truncate(self.wanted.end);
        self.buffer
            .advance(self.wanted.start.min(self.buffer.len()));
        self.buffer.freeze()
    }
}

// SAFETY: the job owns the file and the buffer, and the call stays within the spare capacity.
unsafe impl Job for Read {
    fn next_call(&mut self) -> Call {
        let filled = self.buffer.len();
        let missing = self.wanted.end.next_multiple_of(self.alignment) - filled;
        let target = &mut self.buffer.spare_capacity_mut()[..missing.min(MAX_READ_BYTES)];
        Call {
            file: self.file.as_raw_fd(),
            position: self.start + filled as i64,
            action: Action::Read {
                target: target.as_mut_ptr().cast(),
                length: target.len() as u32,
            },
        }
    }

    unsafe fn advance(&mut self, count: usize) -> io::Result<Progress> {
        // SAFETY: the kernel has written `count` bytes into the spare capacity.
        unsafe { self.buffer.set_len(self.buffer.len() + count) };
        // Only the end of the file cuts a direct read inside a block.
        let at_end = count == 0 || !count.is_multiple_of(self.alignment);
        Ok(if at_end || self.buffer.len() >= self.wanted.end {
            Progress::Finished
        } else {
            Progress::CallAgain
        })
    }
}

pub(super) struct SyncData(pub Arc<Descriptor>);

// SAFETY: the job owns the file, and the call names no memory.
unsafe impl Job for SyncData {
    fn next_call(&mut self) -> Call {
        Call {
            file: self.0.as_raw_fd(),
            position: 0,
            action: Action::SyncData,
        }
    }

    unsafe fn advance(&mut self, _: usize) -> io::Result<Progress> {
        Ok(Progress::Finished)
    }
}

/// Puts references to a file's pages into an empty pipe, reading them from the disk if need be.
pub(super) struct FillPipe {
    pub file: Arc<Descriptor>,
    pub position: i64,
    pub pipe: Pipe,
    /// What to ask for, and afterwards what the pipe took.
    pub length: usize,
}

// SAFETY: the job owns the file and the pipe, and the call names no memory.
unsafe impl Job for FillPipe {
    fn next_call(&mut self) -> Call {
        Call {
            file: self.file.as_raw_fd(),
            position: self.position,
            action: Action::Splice {
                pipe: self.pipe.writer.as_raw_fd(),
                length: u32::try_from(self.length).unwrap_or(u32::MAX),
            },
        }
    }

    unsafe fn advance(&mut self, count: usize) -> io::Result<Progress> {
        self.length = count;
        Ok(Progress::Finished)
    }
}
