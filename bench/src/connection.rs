//! A connection that never blocks: frames queue on their way out, and are gathered on their way in.

use std::collections::VecDeque;
use std::io::{ErrorKind, IoSlice, Write};
use std::net::TcpStream;

use anyhow::{Context, Result, bail, ensure};
use bytes::{Buf, Bytes, BytesMut};
use klamm_protocol::frame::SIZE_BYTES;
use rustix::buffer::spare_capacity;
use rustix::io::Errno;

use crate::poller::{Poller, Token};

const READ_BYTES: usize = 16 * 1024;
/// Anything larger is taken for another protocol, such as TLS.
const MAX_RESPONSE_BYTES: usize = 256 * 1024 * 1024;
const MAX_PARTS_PER_WRITE: usize = 64;

pub struct Connection {
    socket: TcpStream,
    token: Token,
    /// Whole parts, to be sent before `outgoing`.
    queue: VecDeque<Bytes>,
    /// Where frames are written.
    pub outgoing: BytesMut,
    awaiting_room: bool,
    incoming: Vec<u8>,
}

impl Connection {
    pub fn new(socket: TcpStream, poller: &Poller, token: Token) -> Result<Self> {
        socket.set_nonblocking(true)?;
        poller.watch(&socket, token)?;
        Ok(Self {
            socket,
            token,
            queue: VecDeque::new(),
            outgoing: BytesMut::with_capacity(READ_BYTES),
            awaiting_room: false,
            incoming: Vec::new(),
        })
    }

    /// Has each part sent, without a copy, before its position in `outgoing`. Positions ascend.
    pub fn splice(&mut self, parts: impl Iterator<Item = (usize, Bytes)>) {
        let mut queued_bytes = 0;
        for (position, part) in parts {
            self.queue
                .push_back(self.outgoing.split_to(position - queued_bytes).freeze());
            self.queue.push_back(part);
            queued_bytes = position;
        }
    }

    /// Writes what the socket takes. The poller reports this connection when it takes more.
    pub fn flush(&mut self, poller: &Poller) -> Result<()> {
        if !self.outgoing.is_empty() {
            self.queue.push_back(self.outgoing.split().freeze());
        }
        while !self.queue.is_empty() && self.write_some()? {}
        if self.awaiting_room == self.queue.is_empty() {
            self.awaiting_room = !self.awaiting_room;
            poller.watch_for_room(&self.socket, self.token, self.awaiting_room)?;
        }
        Ok(())
    }

    /// Whether the socket took all that it was offered.
    fn write_some(&mut self) -> Result<bool> {
        let mut slices = [IoSlice::new(&[]); MAX_PARTS_PER_WRITE];
        let count = self.queue.len().min(MAX_PARTS_PER_WRITE);
        for (slice, part) in slices.iter_mut().zip(&self.queue) {
            *slice = IoSlice::new(part);
        }
        let mut written = match self.socket.write_vectored(&slices[..count]) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => 0,
            outcome => outcome.context("writing to the broker")?,
        };
        for _ in 0..count {
            let part = &mut self.queue[0];
            if written < part.len() {
                part.advance(written);
                return Ok(false);
            }
            written -= part.len();
            self.queue.pop_front();
        }
        Ok(true)
    }

    /// Reads once, and hands `take` each frame that is then whole.
    pub fn receive(&mut self, mut take: impl FnMut(Bytes) -> Result<()>) -> Result<()> {
        let wanted_bytes = framed_bytes(&self.incoming)?.unwrap_or(0).max(READ_BYTES);
        self.incoming.reserve(wanted_bytes - self.incoming.len());
        match rustix::io::read(&self.socket, spare_capacity(&mut self.incoming)) {
            Ok(0) => bail!("the broker closed the connection"),
            Ok(_) | Err(Errno::AGAIN) => {}
            Err(error) => return Err(error).context("reading from the broker"),
        }
        // Frames borrow the buffer as `Bytes`; with all of them dropped, it comes back uncopied.
        let mut bytes = Bytes::from(std::mem::take(&mut self.incoming));
        while let Some(size_bytes) =
            framed_bytes(&bytes)?.filter(|&size_bytes| size_bytes <= bytes.len())
        {
            take(bytes.slice(SIZE_BYTES..size_bytes))?;
            bytes.advance(size_bytes);
        }
        self.incoming = bytes.into();
        Ok(())
    }
}

/// The length of the frame that `bytes` starts with, its size included, once that is known.
pub fn framed_bytes(bytes: &[u8]) -> Result<Option<usize>> {
    let Some(size) = bytes.first_chunk() else {
        return Ok(None);
    };
    let size_bytes = u32::from_be_bytes(*size) as usize;
    ensure!(
        size_bytes <= MAX_RESPONSE_BYTES,
        "the answer is not a Kafka frame: only plaintext listeners work"
    );
    Ok(Some(SIZE_BYTES + size_bytes))
}
