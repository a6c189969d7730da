//! The replies that a connection has yet to send, in order.
//!
//! Replies are encoded one after another into one buffer, so all that are ready leave in one send.
//! Record bytes are not copied there: they go between its pieces, from memory or from a file.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes, BytesMut};
use futures_util::future::LocalBoxFuture;
use klamm_runtime::{FileRange, Socket};
use klamm_storage::Part;
use smallvec::SmallVec;

const PARTS_PER_SEND: usize = 256;
/// A file range goes in pieces, so that a slow reader's progress shows.
const FILE_BYTES_PER_SEND: usize = 4 << 20;
/// Shorter record bytes are cheaper to copy than to send as a part of their own.
const COPY_BELOW_BYTES: usize = 512;
const ENCODING_BYTES: usize = 1024;

#[derive(Default)]
pub struct Outbox {
    parts: VecDeque<Part>,
    /// The bytes of `parts` that are in memory.
    part_bytes: usize,
    /// The bytes in files, `sending_file` included.
    file_bytes: usize,
    /// What follows `parts`.
    encoded: BytesMut,
    /// What precedes `parts`.
    sending_file: Option<LocalBoxFuture<'static, io::Result<usize>>>,
    sent_bytes: u64,
}

impl Outbox {
    /// Where the next bytes are encoded.
    pub fn buffer(&mut self) -> &mut BytesMut {
        if self.encoded.capacity() == 0 {
            self.encoded.reserve(ENCODING_BYTES);
        }
        &mut self.encoded
    }

    pub fn push(&mut self, part: Part) {
        match part {
            Part::Memory(bytes) if bytes.len() < COPY_BELOW_BYTES => {
                self.buffer().extend_from_slice(&bytes);
            }
            Part::Memory(bytes) => {
                self.seal();
                self.push_memory(bytes);
            }
            Part::File(range) => {
                self.seal();
                self.file_bytes += range.length;
                self.parts.push_back(Part::File(range));
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.encoded.is_empty() && self.parts.is_empty() && self.sending_file.is_none()
    }

    pub fn memory_bytes(&self) -> usize {
        self.part_bytes + self.encoded.len()
    }

    pub fn unsent_bytes(&self) -> usize {
        self.memory_bytes() + self.file_bytes
    }

    pub fn clear(&mut self) {
        *self = Self {
            sent_bytes: self.sent_bytes,
            ..Self::default()
        };
    }

    /// All that was ever sent.
    pub fn sent_bytes(&self) -> u64 {
        self.sent_bytes
    }

    /// Sends everything, and then holds no buffer.
    pub fn poll_flush(
        &mut self,
        context: &mut Context<'_>,
        socket: &Socket,
    ) -> Poll<io::Result<()>> {
        while !self.is_empty() {
            let sent = if let Some(sending) = &mut self.sending_file {
                let sent = ready!(sending.as_mut().poll(context));
                self.sending_file = None;
                sent.inspect(|sent| self.file_bytes -= sent)?
            } else if let Some(Part::File(_)) = self.parts.front() {
                self.start_file(socket);
                0
            } else {
                let sent = ready!(self.poll_send_memory(context, socket))?;
                self.consume(sent);
                sent
            };
            self.sent_bytes += sent as u64;
        }
        self.clear();
        Poll::Ready(Ok(()))
    }

    fn seal(&mut self) {
        if !self.encoded.is_empty() {
            let encoded = self.encoded.split().freeze();
            self.push_memory(encoded);
        }
    }

    fn push_memory(&mut self, bytes: Bytes) {
        self.part_bytes += bytes.len();
        self.parts.push_back(Part::Memory(bytes));
    }

    fn start_file(&mut self, socket: &Socket) {
        let Some(Part::File(rest)) = self.parts.front_mut() else {
            return;
        };
        let piece = FileRange {
            length: rest.length.min(FILE_BYTES_PER_SEND),
            ..rest.clone()
        };
        rest.position += piece.length as u64;
        rest.length -= piece.length;
        if rest.length == 0 {
            self.parts.pop_front();
        }
        let socket = socket.clone();
        self.sending_file = Some(Box::pin(async move {
            socket.send_file(&piece).await.map(|()| piece.length)
        }));
    }

    fn poll_send_memory(
        &self,
        context: &mut Context<'_>,
        socket: &Socket,
    ) -> Poll<io::Result<usize>> {
        let in_memory = self.parts.iter().map_while(|part| match part {
            Part::Memory(bytes) => Some(bytes),
            Part::File(_) => None,
        });
        if !self.parts.is_empty() {
            let more = self.file_bytes > 0 || !self.encoded.is_empty();
            if let Some(sent) = socket.try_lend(in_memory.clone(), more) {
                return Poll::Ready(Ok(sent));
            }
        }
        let in_memory = in_memory.take(PARTS_PER_SEND);
        let mut slices: SmallVec<[_; 8]> = in_memory.map(|bytes| IoSlice::new(bytes)).collect();
        let next = self.parts.get(slices.len());
        if next.is_none() && !self.encoded.is_empty() {
            slices.push(IoSlice::new(&self.encoded));
        }
        socket.poll_send(context, &slices, matches!(next, Some(Part::File(_))))
    }

    fn consume(&mut self, mut sent: usize) {
        while sent > 0
            && let Some(Part::Memory(bytes)) = self.parts.front_mut()
        {
            let taken = sent.min(bytes.len());
            bytes.advance(taken);
            sent -= taken;
            self.part_bytes -= taken;
            if bytes.is_empty() {
                self.parts.pop_front();
            }
        }
        self.encoded.advance(sent);
    }
}
