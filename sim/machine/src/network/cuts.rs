//! Partitions: which traffic does not get through.
//!
//! As with TCP, nothing is lost on a connection that outlives a cut. Its bytes, its end and its
//! resets wait, and so does an attempt to connect.

use std::net::IpAddr;
use std::rc::Rc;
use std::time::Duration;

use super::Network;
use super::link::Link;
use crate::locked;

/// How long after a cut's end TCP may take to try again.
const LONGEST_RETRANSMISSION: Duration = Duration::from_millis(400);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cut {
    /// Drops what `from` sends to `to`. Neither can connect to the other, but on an open
    /// connection the other direction flows.
    Packets { from: IpAddr, to: IpAddr },
    /// Stops both directions of the connections that `from` makes to that port of `to`.
    Connections { from: IpAddr, to: IpAddr, port: u16 },
    /// Drops everything to and from a machine. If it crashes meanwhile, a peer finds out only by
    /// sending to it afterwards.
    Cable(IpAddr),
}

impl Cut {
    /// `machines` has the one that connected first, and `side` is the one that sends.
    fn stops(self, machines: [IpAddr; 2], listening_port: u16, side: usize) -> bool {
        match self {
            Self::Packets { from, to } => [machines[side], machines[1 - side]] == [from, to],
            Self::Connections { from, to, port } => {
                machines == [from, to] && listening_port == port
            }
            Self::Cable(machine) => machines.contains(&machine),
        }
    }
}

impl Network {
    pub(super) fn is_cut(&self, machines: [IpAddr; 2], port: u16, side: usize) -> bool {
        let cuts = self.cuts.borrow();
        machines[0] != machines[1] && cuts.iter().any(|cut| cut.stops(machines, port, side))
    }

    pub fn cut(&self, cut: Cut) {
        self.cuts.borrow_mut().push(cut);
        for link in self.open_links() {
            self.apply_cuts(&mut locked(&link));
        }
    }

    /// Ends one cut that equals `cut`.
    pub fn mend(self: &Rc<Self>, cut: Cut) {
        let position = self.cuts.borrow().iter().position(|it| *it == cut);
        (self.cuts.borrow_mut()).remove(position.expect("the cut was made"));
        for link in self.open_links() {
            if !locked(&link).is_blocked() {
                continue;
            }
            let delay = self
                .random
                .magnitude(LONGEST_RETRANSMISSION.as_micros() as u64);
            let (later, network) = (
                self.scheduler.now() + Duration::from_micros(delay),
                Rc::clone(self),
            );
            (self.scheduler).call_at(later, move || network.apply_cuts(&mut locked(&link)));
        }
    }

    fn apply_cuts(&self, link: &mut Link) {
        let was_blocked = link.is_blocked();
        for side in 0..2 {
            let is_cut = self.is_cut(link.machines, link.port, side);
            let since = &mut link.streams[side].blocked_since;
            *since = is_cut.then(|| since.unwrap_or(self.scheduler.now()));
        }
        if was_blocked {
            link.deliver_resets();
            link.wake_all();
        }
    }
}
