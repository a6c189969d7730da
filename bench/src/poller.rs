//! Sleeps until a socket is ready or the next tick of the grid comes.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::buffer::spare_capacity;
use rustix::event::epoll::{self, Event, EventData, EventFlags};
use rustix::io::{Errno, retry_on_intr};
use rustix::time::{
    self, ClockId, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec,
};

/// Requests at a fixed rate are due on a grid this fine, so the load's core sleeps between them.
pub const TICK: Duration = Duration::from_millis(1);
/// The longest sleep, after which the caller can show progress and notice a stall.
const MAX_SLEEP: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 100_000_000,
};
const MAX_EVENTS: usize = 256;

/// What became ready.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Token {
    Tick,
    Sender(usize),
    Reader(usize),
}

impl Token {
    fn to_data(self) -> EventData {
        EventData::new_u64(match self {
            Self::Tick => 0,
            Self::Sender(index) => (index as u64) << 2 | 1,
            Self::Reader(index) => (index as u64) << 2 | 2,
        })
    }

    fn from_data(data: EventData) -> Self {
        let index = (data.u64() >> 2) as usize;
        match data.u64() & 3 {
            1 => Self::Sender(index),
            2 => Self::Reader(index),
            _ => Self::Tick,
        }
    }
}

pub struct Poller {
    epoll: OwnedFd,
    timer: OwnedFd,
    events: Vec<Event>,
}

impl Poller {
    pub fn new() -> io::Result<Self> {
        let poller = Self {
            epoll: epoll::create(epoll::CreateFlags::CLOEXEC)?,
            timer: time::timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?,
            events: Vec::with_capacity(MAX_EVENTS),
        };
        poller.watch(&poller.timer, Token::Tick)?;
        Ok(poller)
    }

    /// Starts the grid, and returns its origin: no tick comes before its time on that grid.
    pub fn start_ticks(&self) -> io::Result<Instant> {
        let tick = Timespec {
            tv_sec: 0,
            tv_nsec: TICK.as_nanos() as _,
        };
        let origin = Instant::now();
        let times = Itimerspec {
            it_interval: tick,
            it_value: time::clock_gettime(ClockId::Monotonic) + tick,
        };
        time::timerfd_settime(&self.timer, TimerfdTimerFlags::ABSTIME, &times)?;
        Ok(origin)
    }

    pub fn watch(&self, source: impl AsFd, token: Token) -> io::Result<()> {
        Ok(epoll::add(
            &self.epoll,
            source,
            token.to_data(),
            EventFlags::IN,
        )?)
    }

    pub fn watch_for_room(&self, source: impl AsFd, token: Token, wanted: bool) -> io::Result<()> {
        let flags = if wanted {
            EventFlags::IN | EventFlags::OUT
        } else {
            EventFlags::IN
        };
        Ok(epoll::modify(&self.epoll, source, token.to_data(), flags)?)
    }

    /// Replaces the contents of `ready`, which may end up empty.
    pub fn wait(&mut self, ready: &mut Vec<Token>) -> io::Result<()> {
        match epoll::wait(
            &self.epoll,
            spare_capacity(&mut self.events),
            Some(&MAX_SLEEP),
        ) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
        ready.clear();
        ready.extend(
            self.events
                .drain(..)
                .map(|event| Token::from_data(event.data)),
        );
        if ready.contains(&Token::Tick) {
            retry_on_intr(|| rustix::io::read(&self.timer, &mut [0; 8]))?;
        }
        Ok(())
    }
}
