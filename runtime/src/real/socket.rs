//! Connected sockets.
//!
//! Bytes move by plain non-blocking calls, straight between the caller's memory and the kernel.
//! The driver only says when a call is worth making, and makes those that lend memory.

use std::cell::Cell;
use std::io::{self, IoSlice};
use std::net::{Shutdown, SocketAddr};
use std::os::fd::{AsFd, AsRawFd};
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use bytes::{Bytes, BytesMut};
use socket2::Socket;

use super::driver::{Direction, Driver, Loan, Watch};
use super::send_file::{Pipes, send_file};
use super::system;
use crate::backend::{Operation, SocketBackend};
use crate::{Connection, FileRange};

/// The kernel's limit on the parts of one message.
const MAX_SEND_PARTS: usize = libc::UIO_MAXIOV as usize;
/// Pinning pages and taking a second completion cost more than copying a small send or small parts.
const MIN_LOAN_BYTES: usize = 64 << 10;
const MIN_LOAN_BYTES_PER_PART: usize = 8 << 10;
/// A loan counts in full as locked memory, however little of it the socket takes.
const MAX_LOAN_BYTES: usize = 1 << 20;

/// A descriptor with its watch, which as the first field is dropped first.
pub(super) struct Watched<D: Driver, T> {
    watch: D::Watch,
    inner: T,
}

impl<D: Driver, T: AsFd> Watched<D, T> {
    #[allow(unsafe_code)]
    pub fn new(driver: &Rc<D>, inner: T) -> io::Result<Self> {
        // SAFETY: `inner` keeps the descriptor open, and is given up only after the watch.
        let watch = unsafe { driver.watch(inner.as_fd().as_raw_fd()) }?;
        Ok(Self { watch, inner })
    }

    pub fn watch(&self) -> &D::Watch {
        &self.watch
    }

    pub fn into_inner(self) -> T {
        drop(self.watch);
        self.inner
    }
}

pub(super) struct RealSocket<D: Driver> {
    pub driver: Rc<D>,
    pub pipes: Rc<Pipes>,
    socket: Watched<D, Socket>,
    peer: SocketAddr,
    /// The last attempt to send found no room.
    is_full: Cell<bool>,
    lends: Rc<Cell<bool>>,
}

impl<D: Driver> RealSocket<D> {
    pub fn new(
        driver: &Rc<D>,
        pipes: &Rc<Pipes>,
        socket: Socket,
        peer: SocketAddr,
    ) -> io::Result<Self> {
        Ok(Self {
            driver: Rc::clone(driver),
            pipes: Rc::clone(pipes),
            socket: Watched::new(driver, socket)?,
            peer,
            is_full: Cell::new(false),
            lends: Rc::new(Cell::new(!peer.ip().is_loopback())),
        })
    }

    /// Calls `send` when there may be room, until it does not find the socket full.
    pub fn poll_write<T>(
        &self,
        context: &mut Context<'_>,
        mut send: impl FnMut(&Socket) -> io::Result<T>,
    ) -> Poll<io::Result<T>> {
        loop {
            if self.is_full.get() {
                ready!(self.socket.watch.poll_ready(Direction::Write, context));
                self.is_full.set(false);
            }
            match send(&self.socket.inner) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    self.socket.watch.clear(Direction::Write);
                    self.is_full.set(true);
                }
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                result => return Poll::Ready(result),
            }
        }
    }
}

fn send_flags(more: bool) -> i32 {
    libc::MSG_NOSIGNAL | if more { libc::MSG_MORE } else { 0 }
}

impl<D: Driver> SocketBackend for RealSocket<D> {
    fn poll_readable(&self, context: &mut Context<'_>) -> Poll<()> {
        self.socket.watch.poll_ready(Direction::Read, context)
    }

    fn try_receive(&self, buffer: &mut BytesMut, limit: usize) -> io::Result<usize> {
        if !self.socket.watch.is_ready(Direction::Read) {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        let result = system::receive(&self.socket.inner, buffer, limit);
        // A short read has emptied the socket, so asking again would only find that out.
        let is_empty = match &result {
            Ok(count) => (1..limit).contains(count),
            Err(error) => error.kind() == io::ErrorKind::WouldBlock,
        };
        if is_empty {
            self.socket.watch.clear(Direction::Read);
        }
        result
    }

    fn poll_send(
        &self,
        context: &mut Context<'_>,
        parts: &[IoSlice<'_>],
        more: bool,
    ) -> Poll<io::Result<usize>> {
        let flags = send_flags(more);
        self.poll_write(context, |socket| match parts {
            // Spares the kernel copying in a header and a vector.
            [part] => socket.send_with_flags(part, flags),
            _ => socket.send_vectored_with_flags(&parts[..parts.len().min(MAX_SEND_PARTS)], flags),
        })
    }

    fn try_lend(&self, parts: &mut dyn Iterator<Item = &Bytes>, more: bool) -> Option<usize> {
        if !self.lends.get() || self.is_full.get() && !self.socket.watch.is_ready(Direction::Write)
        {
            return None;
        }
        let mut bytes = 0;
        let within_limit = |part: &Bytes| {
            let length =
                (bytes < MAX_LOAN_BYTES).then(|| part.len().min(MAX_LOAN_BYTES - bytes))?;
            bytes += length;
            Some(part.slice(..length))
        };
        let parts: Vec<_> = parts.take(MAX_SEND_PARTS).map_while(within_limit).collect();
        if bytes < MIN_LOAN_BYTES.max(parts.len() * MIN_LOAN_BYTES_PER_PART) {
            return None;
        }
        let is_worthwhile = Rc::clone(&self.lends);
        let loan = Loan {
            parts,
            is_worthwhile,
        };
        let lent = self
            .driver
            .lend(self.socket.inner.as_fd(), loan, send_flags(more));
        // An old kernel lacks the operation. A full socket or a spent limit on locked memory passes.
        if let Err(error) = &lent
            && let io::ErrorKind::Unsupported | io::ErrorKind::InvalidInput = error.kind()
        {
            self.lends.set(false);
        }
        lent.ok()
    }

    fn send_file<'a>(&'a self, range: &'a FileRange) -> Operation<'a, ()> {
        Box::pin(send_file(self, range))
    }

    fn release(self: Rc<Self>) -> io::Result<Connection> {
        let this = Rc::into_inner(self).ok_or(io::ErrorKind::ResourceBusy)?;
        Ok(Connection {
            peer: this.peer,
            stream: Box::new(this.socket.into_inner()),
        })
    }

    fn leave_buffers_to_kernel(&self) {
        if let Err(error) = system::unlock_buffers(self.socket.inner.as_fd()) {
            tracing::debug!("a socket keeps its listener's buffer sizes: {error}");
        }
    }

    fn shutdown(&self) {
        // Fails only for a connection that has already ended, which woke its waiters.
        let _ = self.socket.inner.shutdown(Shutdown::Both);
    }
}
