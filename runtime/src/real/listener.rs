//! Making connections: listening, accepting and connecting.

use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;

use socket2::{Domain, SockAddr, Socket, Type};

use super::driver::{Direction, Driver, Watch};
use super::socket::Watched;
use super::system;
use crate::backend::{ListenerBackend, Operation};
use crate::{Connection, SocketOptions};

/// The kernel lowers this to `net.core.somaxconn`.
const BACKLOG: i32 = i32::MAX;

/// Accepted connections inherit all of these options from their listener.
fn new_socket(address: SocketAddr, options: SocketOptions) -> io::Result<Socket> {
    let kind = Type::STREAM.nonblocking();
    let socket = Socket::new(Domain::for_address(address), kind, None)?;
    socket.set_tcp_nodelay(true)?;
    if let Some(bytes) = options.send_buffer_bytes {
        socket.set_send_buffer_size(bytes)?;
    }
    if let Some(bytes) = options.receive_buffer_bytes {
        socket.set_recv_buffer_size(bytes)?;
    }
    Ok(socket)
}

/// An IPv4 peer of an IPv6 listener is given its IPv4 address.
fn plain_address(address: SockAddr) -> SocketAddr {
    let mut address = address.as_socket().expect("a TCP socket has an IP address");
    address.set_ip(address.ip().to_canonical());
    address
}

pub(super) struct RealListener<D: Driver> {
    /// Watched in the socket's place. A ring lets go of what it watches only some time after the
    /// process has ended, which would keep the port from a process started at once.
    proxy: Watched<D, OwnedFd>,
    socket: Socket,
    address: SocketAddr,
}

impl<D: Driver> RealListener<D> {
    pub fn bind(driver: &Rc<D>, address: SocketAddr, options: SocketOptions) -> io::Result<Self> {
        let socket = new_socket(address, options)?;
        socket.set_reuse_address(true)?;
        socket.bind(&address.into())?;
        socket.listen(BACKLOG)?;
        Ok(Self {
            proxy: Watched::new(driver, system::readable_proxy(socket.as_fd())?)?,
            address: plain_address(socket.local_addr()?),
            socket,
        })
    }

    async fn next(&self) -> io::Result<Connection> {
        let watch = self.proxy.watch();
        loop {
            poll_fn(|context| watch.poll_ready(Direction::Read, context)).await;
            let flags = libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC;
            match self.socket.accept4(flags) {
                Ok((stream, peer)) => {
                    return Ok(Connection {
                        peer: plain_address(peer),
                        stream: Box::new(stream),
                    });
                }
                Err(error) => match error.kind() {
                    io::ErrorKind::WouldBlock => watch.clear(Direction::Read),
                    io::ErrorKind::ConnectionAborted | io::ErrorKind::Interrupted => {}
                    _ => return Err(error),
                },
            }
        }
    }
}

impl<D: Driver> ListenerBackend for RealListener<D> {
    fn local_address(&self) -> SocketAddr {
        self.address
    }

    fn accept(&self) -> Operation<'_, Connection> {
        Box::pin(self.next())
    }
}

pub(super) async fn connect<D: Driver>(
    driver: &Rc<D>,
    peer: SocketAddr,
    options: SocketOptions,
) -> io::Result<Connection> {
    let socket = new_socket(peer, options)?;
    match socket.connect(&peer.into()) {
        Err(error) if error.raw_os_error() == Some(libc::EINPROGRESS) => {}
        result => result?,
    }
    let socket = Watched::new(driver, socket)?;
    poll_fn(|context| socket.watch().poll_ready(Direction::Write, context)).await;
    let socket = socket.into_inner();
    match socket.take_error()? {
        Some(error) => Err(error),
        None => Ok(Connection {
            peer,
            stream: Box::new(socket),
        }),
    }
}
