//! What both ends of a link do alike: receive into one buffer, and notice a silent peer.

use std::io;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::BytesMut;
use klamm_runtime::Socket;

use super::wire::WireError;
use crate::shard::{Alarm, Shard};

const READ_BYTES: usize = 128 * 1024;
/// A long message gets its memory in steps, as its bytes arrive.
const MAX_READ_BYTES: usize = 8 << 20;
const PULSE_INTERVAL: Duration = Duration::from_secs(1);
/// Pulses are counted, not seconds, so that a pause of this node is not held against the peer.
const MAX_SILENT_PULSES: u32 = 4;

/// Why a link ended.
#[derive(Debug, thiserror::Error)]
pub enum LinkError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Wire(#[from] WireError),
    #[error("it closed the connection")]
    Closed,
    #[error("it went silent")]
    Silent,
    #[error("a newer link or registration has replaced this one")]
    Replaced,
    #[error("{0}")]
    Refused(&'static str),
}

pub struct Link<'a> {
    shard: &'a Shard,
    pub socket: Socket,
    /// Starts at a message.
    input: BytesMut,
    /// How much more that message is known to need.
    missing_bytes: usize,
    pulse: Alarm<'a>,
    silent_pulses: u32,
}

impl<'a> Link<'a> {
    pub fn new(shard: &'a Shard, socket: Socket) -> Self {
        Self {
            shard,
            socket,
            input: BytesMut::new(),
            missing_bytes: 0,
            pulse: shard.timers.alarm(shard.core.now() + PULSE_INTERVAL),
            silent_pulses: 0,
        }
    }

    /// Receives once, and gives all that has not been consumed.
    pub fn poll_receive(&mut self, context: &mut Context<'_>) -> Poll<Result<&[u8], LinkError>> {
        let limit = self.missing_bytes.clamp(READ_BYTES, MAX_READ_BYTES);
        loop {
            ready!(self.socket.poll_readable(context));
            self.input.reserve(limit);
            match self.socket.try_receive(&mut self.input, limit) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                Err(error) => return Poll::Ready(Err(error.into())),
                Ok(0) => return Poll::Ready(Err(LinkError::Closed)),
                Ok(_) => {
                    self.silent_pulses = 0;
                    return Poll::Ready(Ok(&self.input));
                }
            }
        }
    }

    /// Consumes all but the last `left_bytes`, which start a message that lacks `missing_bytes`.
    /// Moving them keeps every read at the buffer's front, which is in the CPU's cache.
    pub fn keep(&mut self, left_bytes: usize, missing_bytes: usize) {
        let consumed = self.input.len() - left_bytes;
        if consumed > 0 {
            self.input.copy_within(consumed.., 0);
            self.input.truncate(left_bytes);
        }
        self.missing_bytes = missing_bytes;
    }

    /// Whether it is time to send a pulse.
    pub fn is_pulse_due(&mut self, context: &Context<'_>) -> Result<bool, LinkError> {
        let mut is_due = false;
        while self.pulse.has_rung(context) {
            self.pulse = (self.shard.timers).alarm(self.shard.core.now() + PULSE_INTERVAL);
            is_due = true;
        }
        if is_due {
            self.silent_pulses += 1;
            if self.silent_pulses > MAX_SILENT_PULSES {
                return Err(LinkError::Silent);
            }
            if self.input.is_empty() {
                self.input = BytesMut::new();
            }
        }
        Ok(is_due)
    }
}

/// Takes the next message from `input`, if all of its fields are there.
pub fn next_message<T>(
    input: &mut &[u8],
    decode: impl FnOnce(&mut &[u8]) -> Result<T, WireError>,
) -> Result<Option<T>, WireError> {
    let mut rest = *input;
    match decode(&mut rest) {
        Ok(message) => {
            *input = rest;
            Ok(Some(message))
        }
        Err(WireError::Incomplete) => Ok(None),
        Err(error) => Err(error),
    }
}
