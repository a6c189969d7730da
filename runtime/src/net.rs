//! TCP listeners and sockets.

use std::any::Any;
use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::rc::Rc;
use std::task::{Context, Poll};

use bytes::{Bytes, BytesMut};

use crate::FileRange;
use crate::backend::{ListenerBackend, SocketBackend};

/// `None` leaves a buffer's size to the kernel.
#[derive(Clone, Copy, Debug, Default)]
pub struct SocketOptions {
    pub send_buffer_bytes: Option<usize>,
    pub receive_buffer_bytes: Option<usize>,
}

/// An established connection that belongs to no core yet; see [`crate::Core::adopt`].
pub struct Connection {
    pub peer: SocketAddr,
    pub stream: Box<dyn Any + Send>,
}

pub struct Listener(Box<dyn ListenerBackend>);

impl Listener {
    pub fn new(backend: Box<dyn ListenerBackend>) -> Self {
        Self(backend)
    }

    pub fn local_address(&self) -> SocketAddr {
        self.0.local_address()
    }

    /// Dropping the future loses no connection.
    pub async fn accept(&self) -> io::Result<Connection> {
        self.0.accept().await
    }
}

/// A connection on one core, closed with its last clone. One task may receive while another sends.
#[derive(Clone)]
pub struct Socket(Rc<dyn SocketBackend>);

impl Socket {
    pub fn new(backend: Rc<dyn SocketBackend>) -> Self {
        Self(backend)
    }

    /// Ready when [`Self::try_receive`] may have bytes, an end or an error to give. Waiting here
    /// needs no buffer.
    pub fn poll_readable(&self, context: &mut Context<'_>) -> Poll<()> {
        self.0.poll_readable(context)
    }

    /// Appends at most `limit` bytes, which is positive and within `buffer`'s spare capacity.
    /// Gives 0 at the end of the stream, and `WouldBlock` if there is nothing yet.
    pub fn try_receive(&self, buffer: &mut BytesMut, limit: usize) -> io::Result<usize> {
        self.0.try_receive(buffer, limit)
    }

    /// Waits for at least one byte, or the end of the stream, and appends at most `limit`.
    /// Dropping the future loses nothing.
    pub async fn receive(&self, buffer: &mut BytesMut, limit: usize) -> io::Result<usize> {
        buffer.reserve(limit);
        loop {
            poll_fn(|context| self.poll_readable(context)).await;
            match self.try_receive(buffer, limit) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                result => return result,
            }
        }
    }

    /// Sends a prefix of `parts`. `more` says that a file range follows at once.
    pub fn poll_send(
        &self,
        context: &mut Context<'_>,
        parts: &[IoSlice<'_>],
        more: bool,
    ) -> Poll<io::Result<usize>> {
        self.0.poll_send(context, parts, more)
    }

    /// Sends a prefix of `parts` without copying it, and keeps them until the peer has it. Gives
    /// `None`, with nothing sent, where a copy is cheaper or this cannot be done now: then
    /// [`Self::poll_send`] does the sending, the waiting and the reporting of errors.
    pub fn try_lend<'a>(
        &self,
        mut parts: impl Iterator<Item = &'a Bytes>,
        more: bool,
    ) -> Option<usize> {
        self.0.try_lend(&mut parts, more)
    }

    /// Sends all of `parts`.
    pub async fn send(&self, mut parts: &mut [IoSlice<'_>], more: bool) -> io::Result<()> {
        IoSlice::advance_slices(&mut parts, 0);
        while !parts.is_empty() {
            let sent = poll_fn(|context| self.poll_send(context, parts, more)).await?;
            IoSlice::advance_slices(&mut parts, sent);
        }
        Ok(())
    }

    /// Sends the whole range without copying it: by sendfile if it is cached, else by a splice
    /// that does not hold up the core. A file that ends early is `UnexpectedEof`.
    pub async fn send_file(&self, range: &FileRange) -> io::Result<()> {
        self.0.send_file(range).await
    }

    /// Lets the buffers grow with the path's rate and delay, whatever sizes the listener set.
    pub fn leave_buffers_to_kernel(&self) {
        self.0.leave_buffers_to_kernel();
    }

    /// Gives the connection up, for another core to adopt. Fails if this is not the last clone.
    pub fn release(self) -> io::Result<Connection> {
        self.0.release()
    }

    /// Ends both directions, and with them any wait on this socket.
    pub fn shutdown(&self) {
        self.0.shutdown();
    }
}
