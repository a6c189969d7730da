//! What this crate's unit tests share.

use std::cell::RefCell;
use std::io::{self, IoSlice};
use std::iter::Cycle;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::vec;

use bytes::{Bytes, BytesMut};
use klamm_runtime::backend::{Operation, SocketBackend};
use klamm_runtime::{Connection, FileRange, Socket};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

/// Makes a property test try the same cases in every run.
pub fn seeded() -> Config {
    Config {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}

/// A peer that moves bytes in the amounts that a test chose, over and over. 0 is a moment at which
/// it has nothing, or takes nothing. A file range's descriptor is the file's contents.
pub struct ScriptedPeer {
    amounts: RefCell<Cycle<vec::IntoIter<usize>>>,
    /// The stream ends after these.
    unread: RefCell<Bytes>,
    pub sent: RefCell<Vec<u8>>,
}

impl ScriptedPeer {
    pub fn connect(input: Vec<u8>, amounts: Vec<usize>) -> (Rc<Self>, Socket) {
        let peer = Rc::new(Self {
            amounts: RefCell::new(amounts.into_iter().cycle()),
            unread: RefCell::new(input.into()),
            sent: RefCell::default(),
        });
        (Rc::clone(&peer), Socket::new(peer))
    }

    /// Amounts of every order of size, not all of them 0.
    pub fn amounts() -> impl Strategy<Value = Vec<usize>> {
        let amount = prop_oneof![Just(0), 1..10usize, 1..5_000usize, 1..300_000usize];
        (prop::collection::vec(amount, 0..6), 1_000..300_000usize).prop_map(
            |(mut amounts, last)| {
                amounts.push(last);
                amounts
            },
        )
    }

    fn next_amount(&self) -> Option<usize> {
        self.amounts.borrow_mut().next().filter(|&it| it > 0)
    }
}

impl SocketBackend for ScriptedPeer {
    fn poll_readable(&self, _: &mut Context<'_>) -> Poll<()> {
        Poll::Ready(())
    }

    fn try_receive(&self, buffer: &mut BytesMut, limit: usize) -> io::Result<usize> {
        assert!(limit > 0 && limit <= buffer.capacity() - buffer.len());
        let amount = self.next_amount().ok_or(io::ErrorKind::WouldBlock)?;
        let mut unread = self.unread.borrow_mut();
        let count = amount.min(limit).min(unread.len());
        buffer.extend_from_slice(&unread.split_to(count));
        Ok(count)
    }

    fn poll_send(
        &self,
        _: &mut Context<'_>,
        parts: &[IoSlice<'_>],
        _: bool,
    ) -> Poll<io::Result<usize>> {
        let Some(amount) = self.next_amount() else {
            return Poll::Pending;
        };
        let mut count = 0;
        for part in parts {
            let taken = &part[..part.len().min(amount - count)];
            self.sent.borrow_mut().extend_from_slice(taken);
            count += taken.len();
        }
        Poll::Ready(Ok(count))
    }

    fn send_file<'a>(&'a self, range: &'a FileRange) -> Operation<'a, ()> {
        let contents: &Vec<u8> = range.descriptor.downcast_ref().unwrap();
        let bytes = &contents[range.position as usize..][..range.length];
        self.sent.borrow_mut().extend_from_slice(bytes);
        Box::pin(async { Ok(()) })
    }

    fn shutdown(&self) {}

    fn release(self: Rc<Self>) -> io::Result<Connection> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

/// Bytes in which a slip of any distance below 251 shows.
pub fn pattern(start: usize, length: usize) -> Vec<u8> {
    let period: Vec<u8> = (start..start + 251).map(|at| (at % 251) as u8).collect();
    let mut bytes = period.repeat(length.div_ceil(period.len()));
    bytes.truncate(length);
    bytes
}
