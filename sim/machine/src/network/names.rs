//! What host names resolve to.

use std::io::{self, ErrorKind};
use std::net::IpAddr;
use std::time::Duration;

use super::Network;

/// The default of the C library's resolver.
const RESOLVER_TIMEOUT: Duration = Duration::from_secs(5);

/// What a look-up of a name gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resolution {
    Address(IpAddr),
    Addresses([IpAddr; 2]),
    NotFound,
    /// An error, after some seconds.
    Silence,
}

impl Network {
    /// Gives what the name resolved to before.
    pub fn set_name(&self, name: &str, resolution: Resolution) -> Option<Resolution> {
        self.names.borrow_mut().insert(name.to_owned(), resolution)
    }

    pub async fn resolve(&self, host: &str) -> io::Result<Vec<IpAddr>> {
        let known = self.names.borrow().get(host).copied();
        match known.or_else(|| host.parse().ok().map(Resolution::Address)) {
            Some(Resolution::Address(address)) => Ok(vec![address]),
            Some(Resolution::Addresses(addresses)) => Ok(addresses.into()),
            Some(Resolution::NotFound) | None => Err(ErrorKind::NotFound.into()),
            Some(Resolution::Silence) => {
                let deadline = self.scheduler.now() + RESOLVER_TIMEOUT;
                self.scheduler.sleep_until(deadline).await;
                Err(ErrorKind::TimedOut.into())
            }
        }
    }
}
