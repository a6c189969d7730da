//! Cuts a connection's bytes into frames, charging its account before it reads.
//!
//! Small frames are received, many at a time, into a buffer that all connections of the shard
//! take turns at. A large frame is received straight into a buffer of its own size. Between
//! frames a connection holds no buffer.

use std::cell::RefCell;
use std::io;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes, BytesMut};
use klamm_protocol::frame::{DecodeError, SIZE_BYTES};
use klamm_protocol::versions;
use klamm_runtime::Socket;

use super::Fault;
use crate::replication::wire;
use crate::shard::Account;

const LARGE_FRAME_BYTES: usize = 32 * 1024;
const SHARED_BUFFER_BYTES: usize = 4 * LARGE_FRAME_BYTES;
/// A read when memory is short, or when a large frame is likely, whose start would be copied.
const SHORT_READ_BYTES: usize = 2048;
/// A frame up to this size gets all its memory at once, if there is plenty. Otherwise its buffer
/// grows with what has arrived, so that a peer can't take memory just by announcing a size.
const TRUSTED_FRAME_BYTES: usize = 8 << 20;
const GROWTH_FACTOR: usize = 4;
/// A new connection may read this much when memory is spent. It may be a follower's, and requests
/// that wait for followers give their memory back only once those have been let in.
const GREETING_BYTES: usize = 256;
const SPARE_BUFFERS: usize = 8;
const SPARE_BUFFER_BYTES: usize = 2 << 20;

/// The receive buffers of one shard.
#[derive(Default)]
pub struct Buffers {
    shared: RefCell<BytesMut>,
    /// What is left of the latest large frames' buffers, which are whole again once those frames
    /// have been dropped.
    spare: RefCell<Vec<BytesMut>>,
}

impl Buffers {
    fn take(&self, bytes: usize) -> BytesMut {
        let mut spare = self.spare.borrow_mut();
        let suits =
            |buffer: &mut BytesMut| buffer.try_reclaim(bytes) && buffer.capacity() <= 2 * bytes;
        match spare.iter_mut().rposition(suits) {
            Some(index) => spare.remove(index),
            None => BytesMut::with_capacity(bytes + bytes / 16),
        }
    }

    fn keep(&self, mut buffer: BytesMut) {
        let mut spare = self.spare.borrow_mut();
        if spare.len() == SPARE_BUFFERS {
            spare.remove(0);
        }
        buffer.clear();
        spare.push(buffer);
    }
}

/// A frame without its size.
pub struct Frame {
    pub bytes: Bytes,
    /// What the account holds for it.
    pub charge_bytes: usize,
}

impl Frame {
    /// For a request that may stay long, and so must not keep the shared buffer alive.
    pub fn detached(&self) -> Bytes {
        if self.bytes.len() < SHARED_BUFFER_BYTES {
            Bytes::copy_from_slice(&self.bytes)
        } else {
            self.bytes.clone()
        }
    }
}

pub struct Frames<'a> {
    buffers: &'a Buffers,
    max_frame_bytes: usize,
    /// Starts at a frame's size.
    held: BytesMut,
    /// At least the length of `held`. The rest is room for a large frame.
    charge_bytes: usize,
    in_shared_buffer: bool,
    last_was_large: bool,
    /// What is left of [`GREETING_BYTES`].
    greeting_bytes: usize,
}

impl<'a> Frames<'a> {
    pub fn new(buffers: &'a Buffers, max_frame_bytes: usize) -> Self {
        Self {
            buffers,
            max_frame_bytes,
            held: BytesMut::new(),
            charge_bytes: 0,
            in_shared_buffer: false,
            last_was_large: false,
            greeting_bytes: GREETING_BYTES,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.held.is_empty()
    }

    /// Whether whole frames wait that are worth a read. Until then reading goes on behind them,
    /// since that is how a closed peer is noticed.
    pub fn is_full(&self) -> bool {
        self.held.len() >= LARGE_FRAME_BYTES && !matches!(self.peek(), Ok(None))
    }

    /// The next frame, if all of it is here.
    pub fn peek(&self) -> Result<Option<&[u8]>, Fault> {
        Ok(self
            .next_end()?
            .and_then(|end| self.held.get(SIZE_BYTES..end)))
    }

    /// Takes the frame that [`Self::peek`] gave, which had this `length`.
    pub fn pop(&mut self, length: usize) -> Frame {
        self.held.advance(SIZE_BYTES);
        let bytes = self.held.split_to(length).freeze();
        self.last_was_large = SIZE_BYTES + length >= LARGE_FRAME_BYTES;
        if self.last_was_large && !self.in_shared_buffer {
            let rest = BytesMut::from(&self.held[..]);
            let buffer = std::mem::replace(&mut self.held, rest);
            if length <= SPARE_BUFFER_BYTES {
                self.buffers.keep(buffer);
            }
        }
        let charged = std::mem::replace(&mut self.charge_bytes, self.held.len());
        Frame {
            bytes,
            charge_bytes: charged - self.held.len(),
        }
    }

    /// Leaves the shared buffer to other connections.
    pub fn set_aside(&mut self) {
        if std::mem::take(&mut self.in_shared_buffer) || self.held.is_empty() {
            self.held = BytesMut::from(&self.held[..]);
        }
    }

    pub fn discard(&mut self, account: &mut Account<'_>) {
        self.held = BytesMut::new();
        account.release(std::mem::take(&mut self.charge_bytes));
    }

    /// Receives once, and gives 0 at the end of the stream. With `has_requests` it does not wait
    /// for memory, but counts on being called again when one of them is done.
    pub fn poll_receive(
        &mut self,
        context: &mut Context<'_>,
        socket: &Socket,
        account: &mut Account<'_>,
        has_requests: bool,
    ) -> Poll<Result<usize, Fault>> {
        loop {
            ready!(socket.poll_readable(context));
            let large_end =
                (self.next_end()?).filter(|&end| end >= LARGE_FRAME_BYTES && end > self.held.len());
            let mut wanted = self.bytes_to_reserve(large_end, account);
            if wanted > 0 && !account.try_reserve(wanted) {
                if has_requests {
                    return Poll::Pending;
                }
                if self.greeting_bytes > 0 && large_end.is_none() {
                    wanted = self.greeting_bytes;
                    account.charge(wanted);
                } else {
                    ready!(account.poll_reserve(context, wanted));
                }
            }
            self.charge_bytes += wanted;
            let received = if large_end.is_some() {
                self.receive_large(socket, wanted > 0)
            } else {
                let received = self.receive_shared(socket, wanted);
                account.release(self.charge_bytes - self.held.len());
                self.charge_bytes = self.held.len();
                received
            };
            match received {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                result => {
                    let bytes = result?;
                    self.greeting_bytes = self.greeting_bytes.saturating_sub(bytes);
                    return Poll::Ready(Ok(bytes));
                }
            }
        }
    }

    fn bytes_to_reserve(&self, large_end: Option<usize>, account: &Account<'_>) -> usize {
        let held = self.held.len();
        let Some(end) = large_end else {
            let ample = SHARED_BUFFER_BYTES - held;
            let expects_large = self.last_was_large && held < SIZE_BYTES;
            return if expects_large || !account.can_spare(ample) {
                SHORT_READ_BYTES
            } else {
                ample
            };
        };
        // The next frame's size comes with this frame's end, which saves a read.
        let rest = end + SIZE_BYTES - held;
        if self.charge_bytes > held {
            0
        } else if end <= TRUSTED_FRAME_BYTES && account.can_spare(rest) {
            rest
        } else {
            rest.min((held * (GROWTH_FACTOR - 1)).max(SHORT_READ_BYTES))
        }
    }

    fn receive_large(&mut self, socket: &Socket, has_grown: bool) -> io::Result<usize> {
        if has_grown {
            let mut buffer = self.buffers.take(self.charge_bytes);
            buffer.extend_from_slice(&self.held);
            self.held = buffer;
            self.in_shared_buffer = false;
        }
        let room = self.charge_bytes - self.held.len();
        socket.try_receive(&mut self.held, room)
    }

    fn receive_shared(&mut self, socket: &Socket, limit: usize) -> io::Result<usize> {
        self.set_aside();
        let mut shared = self.buffers.shared.borrow_mut();
        // While another shard still reads frames from the buffer's start, its rest is used.
        if !shared.try_reclaim(SHARED_BUFFER_BYTES)
            && shared.capacity() < self.held.len() + LARGE_FRAME_BYTES
        {
            *shared = BytesMut::with_capacity(SHARED_BUFFER_BYTES);
        }
        shared.extend_from_slice(&self.held);
        let limit = limit.min(shared.capacity() - shared.len());
        let received = socket.try_receive(&mut shared, limit);
        self.held = shared.split();
        self.in_shared_buffer = true;
        received
    }

    /// Where the next frame ends, once its size is here. Limits are checked as early as can be.
    fn next_end(&self) -> Result<Option<usize>, Fault> {
        let Some((size, rest)) = self.held.split_first_chunk() else {
            return Ok(None);
        };
        let size = i32::from_be_bytes(*size);
        let mut limit = self.max_frame_bytes;
        if let Some(key) = rest.first_chunk().map(|key| i16::from_be_bytes(*key)) {
            limit = limit.min(match versions::find(key) {
                Some(api) => api.max_request_bytes,
                None if key == wire::API_KEY => wire::MAX_GREETING_BYTES,
                None => return Err(DecodeError::UnknownApi(key).into()),
            });
        }
        match usize::try_from(size) {
            Ok(length) if length <= limit => Ok(Some(SIZE_BYTES + length)),
            _ => Err(Fault::FrameSize { size, limit }),
        }
    }
}
