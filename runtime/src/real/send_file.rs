//! Sending a file's bytes without copying them, and without waiting for the disk on a core.
//!
//! Cached bytes go by sendfile. Others are spliced into a pipe off the core, which is the step
//! that waits, and from the pipe to the socket on the core, which never does. So only the core
//! writes to a socket, and a dropped future sends nothing more.

use std::cell::RefCell;
use std::fs;
use std::future::poll_fn;
use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::AsFd;
use std::sync::Arc;

use super::driver::{Driver, yield_if_needed};
use super::file::Descriptor;
use super::job::FillPipe;
use super::socket::RealSocket;
use super::system;
use crate::FileRange;

/// The most that one call moves, and the largest pipe that Linux gives by default.
const STEP_BYTES: usize = 1 << 20;
/// More are closed after use.
const MAX_IDLE_PIPES: usize = 4;

pub(super) struct Pipe {
    reader: PipeReader,
    pub writer: PipeWriter,
}

/// One core's empty pipes.
#[derive(Default)]
pub(super) struct Pipes(RefCell<Vec<Pipe>>);

impl Pipes {
    fn take(&self) -> io::Result<Pipe> {
        if let Some(pipe) = self.0.borrow_mut().pop() {
            return Ok(pipe);
        }
        let (reader, writer) = io::pipe()?;
        if let Err(error) = system::set_pipe_capacity(&writer, STEP_BYTES) {
            tracing::debug!("splicing through a pipe of the default size: {error}");
        }
        Ok(Pipe { reader, writer })
    }

    fn give_back(&self, pipe: Pipe) {
        let mut idle = self.0.borrow_mut();
        if idle.len() < MAX_IDLE_PIPES {
            idle.push(pipe);
        }
    }
}

pub(super) async fn send_file<D: Driver>(
    socket: &RealSocket<D>,
    range: &FileRange,
) -> io::Result<()> {
    let descriptor = Arc::clone(&range.descriptor).downcast::<Descriptor>();
    let descriptor = descriptor.expect("the range comes from a real host");
    let end = system::offset(range.position.saturating_add(range.length as u64))?;
    let mut position = system::offset(range.position)?;
    while position < end {
        let length = STEP_BYTES.min((end - position) as usize);
        let sent = match send_cached(socket, descriptor.file(), position, length).await? {
            Some(sent) => sent,
            None => splice(socket, &descriptor, position, length).await?,
        };
        if sent == 0 {
            let message = "the file ends before the range to send";
            return Err(io::Error::new(io::ErrorKind::UnexpectedEof, message));
        }
        position += sent as i64;
        yield_if_needed(&*socket.driver).await;
    }
    Ok(())
}

/// Sends a prefix of the range, or gives `None` if it is not all in the page cache.
async fn send_cached<D: Driver>(
    socket: &RealSocket<D>,
    file: &fs::File,
    position: i64,
    length: usize,
) -> io::Result<Option<usize>> {
    // Asked after each wait for room, since pages may be evicted meanwhile. Read-ahead enters its
    // pages before it has read them, in order, so the last one stands for the rest.
    let is_cached = || {
        system::has_pages(file, position as u64, length as u64).unwrap_or(false)
            && !system::read_would_wait(file, position + length as i64 - 1)
    };
    poll_fn(|context| {
        socket.poll_write(context, |socket| {
            let send = || system::send_file(socket.as_fd(), file, position, length);
            is_cached().then(send).transpose()
        })
    })
    .await
}

/// Sends as much of the range as one pipe takes.
async fn splice<D: Driver>(
    socket: &RealSocket<D>,
    file: &Arc<Descriptor>,
    position: i64,
    length: usize,
) -> io::Result<usize> {
    let fill = FillPipe {
        file: Arc::clone(file),
        position,
        pipe: socket.pipes.take()?,
        length,
    };
    let FillPipe { pipe, length, .. } = socket.driver.run(fill).await?;
    let mut left = length;
    while left > 0 {
        let drain = |to: &socket2::Socket| system::splice_to_socket(to.as_fd(), &pipe.reader, left);
        match poll_fn(|context| socket.poll_write(context, drain)).await? {
            0 => return Err(io::ErrorKind::WriteZero.into()),
            sent => left -= sent,
        }
    }
    socket.pipes.give_back(pipe);
    Ok(length)
}
