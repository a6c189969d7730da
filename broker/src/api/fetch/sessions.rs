//! One shard's fetch sessions between their requests.
//!
//! A session stays on the shard that made it. A reader that reconnects to another is told that
//! its session is unknown, and every client then opens a new one.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use klamm_protocol::ErrorCode;
use klamm_runtime::Instant;

pub const NO_SESSION: i32 = 0;
/// A session that was used more recently does not make way for a new one.
const EVICTABLE_AFTER: Duration = Duration::from_secs(120);

struct Entry<T> {
    /// `None` while a fetch has it.
    session: Option<T>,
    /// Tells this entry from an earlier one with the same id.
    serial: u64,
    next_epoch: i32,
    uses_topic_ids: bool,
    size_bytes: usize,
    last_used: Instant,
}

/// The right to put a session back.
pub struct Lease {
    pub id: i32,
    serial: u64,
}

pub struct Cache<T> {
    entries: BTreeMap<i32, Entry<T>>,
    /// The entries that no fetch has.
    by_last_use: BTreeSet<(Instant, i32)>,
    size_bytes: usize,
    max_sessions: usize,
    max_bytes: usize,
    last_serial: u64,
    /// Sessions that were removed, and whose watches the caller has to end.
    pub removed: Vec<T>,
}

impl<T> Cache<T> {
    pub fn new(max_sessions: usize, max_bytes: usize) -> Self {
        Self {
            entries: BTreeMap::new(),
            by_last_use: BTreeSet::new(),
            size_bytes: 0,
            max_sessions,
            max_bytes,
            last_serial: 0,
            removed: Vec::new(),
        }
    }

    /// Makes an entry for a session that the caller has, if there is room.
    pub fn open(
        &mut self,
        size_bytes: usize,
        uses_topic_ids: bool,
        now: Instant,
        mut random: impl FnMut() -> u64,
    ) -> Option<Lease> {
        if !self.make_room(1, size_bytes, now) {
            return None;
        }
        let mut ids = std::iter::repeat_with(|| random() as i32 & i32::MAX);
        let id = ids.find(|id| *id != NO_SESSION && !self.entries.contains_key(id))?;
        self.last_serial += 1;
        self.size_bytes += size_bytes;
        let entry = Entry {
            session: None,
            serial: self.last_serial,
            next_epoch: 1,
            uses_topic_ids,
            size_bytes,
            last_used: now,
        };
        self.entries.insert(id, entry);
        Some(Lease {
            id,
            serial: self.last_serial,
        })
    }

    /// Takes a session out for its next request.
    pub fn take(
        &mut self,
        id: i32,
        epoch: i32,
        uses_topic_ids: bool,
    ) -> Result<(T, Lease), ErrorCode> {
        let entry = self
            .entries
            .get_mut(&id)
            .ok_or(ErrorCode::FetchSessionIdNotFound)?;
        if epoch != entry.next_epoch {
            return Err(ErrorCode::InvalidFetchSessionEpoch);
        }
        if uses_topic_ids != entry.uses_topic_ids {
            return Err(ErrorCode::FetchSessionTopicIdError);
        }
        let Some(session) = entry.session.take() else {
            // The reader has not seen the last reply, and would miss what only that tells.
            self.remove(id);
            return Err(ErrorCode::FetchSessionIdNotFound);
        };
        entry.next_epoch = epoch.checked_add(1).unwrap_or(1);
        self.by_last_use.remove(&(entry.last_used, id));
        Ok((
            session,
            Lease {
                id,
                serial: entry.serial,
            },
        ))
    }

    /// Keeps the session, unless it was removed meanwhile or has outgrown the room. Its reader
    /// learns of that with its next request.
    pub fn put_back(&mut self, lease: Lease, session: T, size_bytes: usize, now: Instant) {
        let entry = self
            .entries
            .get(&lease.id)
            .filter(|entry| entry.serial == lease.serial);
        let Some(old_bytes) = entry.map(|entry| entry.size_bytes) else {
            return self.removed.push(session);
        };
        let fits = self.make_room(0, size_bytes.saturating_sub(old_bytes), now);
        let entry = self
            .entries
            .get_mut(&lease.id)
            .expect("an entry in use is not evicted");
        (entry.session, entry.size_bytes, entry.last_used) = (Some(session), size_bytes, now);
        self.size_bytes = self.size_bytes - old_bytes + size_bytes;
        self.by_last_use.insert((now, lease.id));
        if !fits {
            self.remove(lease.id);
        }
    }

    pub fn remove(&mut self, id: i32) {
        if let Some(entry) = self.entries.remove(&id) {
            self.by_last_use.remove(&(entry.last_used, id));
            self.size_bytes -= entry.size_bytes;
            self.removed.extend(entry.session);
        }
    }

    fn make_room(&mut self, sessions: usize, bytes: usize, now: Instant) -> bool {
        while self.entries.len() + sessions > self.max_sessions
            || self.size_bytes + bytes > self.max_bytes
        {
            match self.by_last_use.first() {
                Some(&(last_used, id)) if now - last_used >= EVICTABLE_AFTER => self.remove(id),
                _ => return false,
            }
        }
        true
    }
}
