//! The seam's operations on a connection, with reads and writes that are often short.

use std::future::poll_fn;
use std::io::{self, ErrorKind, IoSlice};
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use bytes::{Buf, BytesMut};
use klamm_runtime::backend::{Operation, SocketBackend};
use klamm_runtime::{Connection, FileRange};

use super::Network;
use super::link::{Endpoint, Link};
use crate::disk::read_range;
use crate::{Machine, locked};

pub(crate) struct SimulatedSocket {
    machine: Machine,
    endpoint: Box<Endpoint>,
    peer: SocketAddr,
}

impl SimulatedSocket {
    pub fn new(machine: Machine, connection: Connection) -> Self {
        let endpoint = connection.stream.downcast();
        let endpoint = endpoint.expect("a simulated connection");
        Self {
            machine,
            endpoint,
            peer: connection.peer,
        }
    }

    fn network(&self) -> &Network {
        &self.machine.world().network
    }

    fn is_readable(&self, link: &Link) -> bool {
        let side = self.endpoint.side;
        let stream = &link.streams[1 - side];
        let has_news = match stream.pieces.front() {
            Some((arrival, _)) => *arrival <= stream.horizon(self.network().scheduler.now()),
            None => stream.closed && stream.blocked_since.is_none(),
        };
        has_news || stream.abandoned || link.reset[side]
    }

    /// How many of `wanted` bytes the next send takes.
    fn poll_room(&self, context: &mut Context<'_>, wanted: usize) -> Poll<io::Result<usize>> {
        let (side, link) = (self.endpoint.side, &mut *self.endpoint.link());
        let is_blocked = link.is_blocked();
        let stream = &mut link.streams[side];
        if link.reset[side] {
            return Poll::Ready(Err(ErrorKind::ConnectionReset.into()));
        }
        if stream.closed || stream.abandoned && !is_blocked {
            return Poll::Ready(Err(ErrorKind::BrokenPipe.into()));
        }
        let room = link.capacity_bytes - stream.queued_bytes;
        if room == 0 {
            stream.sender = Some(context.waker().clone());
            return Poll::Pending;
        }
        Poll::Ready(Ok(self.network().shorten(room.min(wanted))))
    }

    fn transmit(&self, bytes: Vec<u8>) {
        let (side, network) = (self.endpoint.side, self.network());
        network.scheduler.record(&bytes);
        let stream = &mut self.endpoint.link().streams[side];
        let behind = stream.pieces.back().map(|piece| piece.0);
        let arrival = network.arrival().max(behind.unwrap_or_default());
        stream.queued_bytes += bytes.len();
        stream.pieces.push_back((arrival, bytes.into()));
        if behind != Some(arrival) {
            let link = Arc::clone(&self.endpoint.link);
            network.scheduler.call_at(arrival, move || {
                let mut link = locked(&link);
                link.deliver_resets();
                let receiver = link.streams[side].receiver.take();
                receiver.into_iter().for_each(Waker::wake);
            });
        }
    }
}

impl SocketBackend for SimulatedSocket {
    fn poll_readable(&self, context: &mut Context<'_>) -> Poll<()> {
        let mut link = self.endpoint.link();
        if self.is_readable(&link) {
            return Poll::Ready(());
        }
        link.streams[1 - self.endpoint.side].receiver = Some(context.waker().clone());
        Poll::Pending
    }

    fn try_receive(&self, buffer: &mut BytesMut, limit: usize) -> io::Result<usize> {
        let spare = buffer.capacity() - buffer.len();
        assert!(
            (1..=spare).contains(&limit),
            "receiving {limit} bytes into {spare}"
        );
        let (side, link) = (self.endpoint.side, &mut *self.endpoint.link());
        if link.reset[side] {
            return Err(ErrorKind::ConnectionReset.into());
        }
        if !self.is_readable(link) {
            return Err(ErrorKind::WouldBlock.into());
        }
        let stream = &mut link.streams[1 - side];
        let horizon = stream.horizon(self.network().scheduler.now());
        let limit = self.network().shorten(limit.min(stream.queued_bytes));
        let mut count = 0;
        while let Some((arrival, piece)) = stream.pieces.front_mut()
            && *arrival <= horizon
            && count < limit
        {
            let taken = piece.len().min(limit - count);
            buffer.extend_from_slice(&piece[..taken]);
            piece.advance(taken);
            count += taken;
            if piece.is_empty() {
                stream.pieces.pop_front();
            }
        }
        stream.queued_bytes -= count;
        stream.sender.take().into_iter().for_each(Waker::wake);
        Ok(count)
    }

    fn poll_send(
        &self,
        context: &mut Context<'_>,
        parts: &[IoSlice<'_>],
        _more: bool,
    ) -> Poll<io::Result<usize>> {
        let wanted = parts.iter().map(|part| part.len()).sum();
        let count = ready!(self.poll_room(context, wanted))?;
        let mut bytes = Vec::with_capacity(count);
        for part in parts {
            bytes.extend_from_slice(&part[..part.len().min(count - bytes.len())]);
        }
        if count > 0 {
            self.transmit(bytes);
        }
        Poll::Ready(Ok(count))
    }

    fn send_file<'a>(&'a self, range: &'a FileRange) -> Operation<'a, ()> {
        Box::pin(async move {
            let network = self.network();
            // The file may change while a splice waits for the disk.
            if network.random.one_in(2) {
                network.scheduler.sleep_until(network.arrival()).await;
            }
            let mut sent = 0;
            while sent < range.length {
                let count = poll_fn(|context| self.poll_room(context, range.length - sent)).await?;
                let bytes = read_range(range, sent, count);
                if bytes.is_empty() {
                    return Err(ErrorKind::UnexpectedEof.into());
                }
                sent += bytes.len();
                self.machine.count_sent_from_file(bytes.len());
                self.transmit(bytes);
            }
            Ok(())
        })
    }

    fn release(self: Rc<Self>) -> io::Result<Connection> {
        let this = Rc::into_inner(self).ok_or(ErrorKind::ResourceBusy)?;
        Ok(Connection {
            peer: this.peer,
            stream: this.endpoint,
        })
    }

    fn shutdown(&self) {
        self.endpoint.close();
    }
}
