//! Connecting to another node by its name, which is resolved anew each time.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use klamm_runtime::{Core, Socket, SocketOptions};

const RESOLVE_TIMEOUT: Duration = Duration::from_secs(10);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

/// Tries each of the name's addresses. It is a refusal only if all of them refuse.
pub async fn connect(core: &Core, host: &str, port: u16) -> io::Result<Socket> {
    let timed_out = || Err(io::ErrorKind::TimedOut.into());
    let resolved = core.timeout(RESOLVE_TIMEOUT, core.resolve(host, port));
    let mut addresses = resolved.await.unwrap_or_else(timed_out)?;
    addresses.sort_by_key(SocketAddr::is_ipv6);
    let mut failure: Option<io::Error> = None;
    for address in addresses {
        let connecting = core.connect(address, SocketOptions::default());
        let connected = core.timeout(CONNECT_TIMEOUT, connecting).await;
        match connected.unwrap_or_else(|| Err(io::ErrorKind::TimedOut.into())) {
            Ok(socket) => return Ok(socket),
            // An address of a family that this machine lacks says nothing of the peer.
            Err(error) if failure.is_some() && is_unusable(&error) => {}
            Err(error) if failure.as_ref().is_none_or(is_refusal) => failure = Some(error),
            Err(_) => {}
        }
    }
    Err(failure.unwrap_or_else(|| io::ErrorKind::AddrNotAvailable.into()))
}

pub fn is_refusal(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::ConnectionRefused
}

fn is_unusable(error: &io::Error) -> bool {
    use io::ErrorKind::{AddrNotAvailable, NetworkUnreachable};
    matches!(error.kind(), AddrNotAvailable | NetworkUnreachable)
}
