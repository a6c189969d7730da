//! The keys of the records that a pass takes in, and which of those records are the last of theirs.
//!
//! Keys are kept and compared whole, so two that share a hash cost only time.

use std::hash::Hasher;
use std::hint::black_box;
use std::ops::Range;

use foldhash::SharedSeed;
use foldhash::quality::FoldHasher;
use hashbrown::HashTable;
use hashbrown::hash_table::Entry;
use klamm_protocol::batch::{BatchError, Record, Records};

/// Each part grows by itself, so that no growth holds up the core or needs much memory at once.
const PARTS: usize = 256;
/// Keeps places and numbers within 32 bits, with room for the batch that passes the limit.
const MAX_BYTES: usize = 1 << 30;
/// The keys that are looked up together.
const RUN_KEYS: usize = 32;

/// A hash whose collisions nobody can choose without its seeds.
pub(crate) struct Seeded(u64, SharedSeed);

impl Seeded {
    pub fn new(seeds: [u64; 2]) -> Self {
        Self(seeds[0], SharedSeed::from_u64(seeds[1]))
    }
}

pub(crate) trait KeyHash {
    fn of(&self, key: &[u8]) -> u64;
}

impl KeyHash for Seeded {
    #[inline]
    fn of(&self, key: &[u8]) -> u64 {
        let mut hasher = FoldHasher::with_seed(self.0, &self.1);
        hasher.write(key);
        hasher.finish()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fate {
    Value,
    Tombstone,
    /// A later record has its key, or it has none.
    Superseded,
}

struct Slot {
    hash: u32,
    key: Range<u32>,
    /// The number of the key's last record.
    record: u32,
}

#[derive(Default)]
struct Part {
    table: HashTable<Slot>,
    keys: Vec<u8>,
}

impl Part {
    fn bytes(&self) -> usize {
        self.table.allocation_size() + self.keys.capacity()
    }
}

impl Slot {
    #[inline]
    fn holds(&self, hash: u32, key: &[u8], keys: &[u8]) -> bool {
        self.hash == hash && keys[self.key.start as usize..self.key.end as usize] == *key
    }
}

/// A record, ready to be looked up.
#[derive(Clone, Copy, Default)]
struct Probe<'a> {
    key: Option<&'a [u8]>,
    is_tombstone: bool,
    part: usize,
    hash: u32,
}

impl Probe<'_> {
    fn fate_if_last(&self) -> Fate {
        match self.key {
            None => Fate::Superseded,
            Some(_) if self.is_tombstone => Fate::Tombstone,
            Some(_) => Fate::Value,
        }
    }
}

/// The table looks at both ends of a hash.
fn spread(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

pub(crate) struct Keys<H = Seeded> {
    hash: H,
    parts: Vec<Part>,
    /// By each record's number, in the order in which they were added.
    fates: Vec<Fate>,
    parts_bytes: usize,
    limit_bytes: usize,
}

impl<H: KeyHash> Keys<H> {
    /// No more than `most_records` are going to be added.
    pub fn new(hash: H, limit_bytes: usize, most_records: usize) -> Self {
        let limit_bytes = limit_bytes.min(MAX_BYTES);
        Self {
            hash,
            parts: std::iter::repeat_with(Part::default).take(PARTS).collect(),
            // Costs nothing until it is used, whereas growing it would be one long copy.
            fates: Vec::with_capacity(most_records.min(limit_bytes)),
            parts_bytes: 0,
            limit_bytes,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.fates.is_empty()
    }

    /// Whether a batch of so many records may be added. The first always may, or a pass could not
    /// get on.
    pub fn has_room_for(&self, records: usize) -> bool {
        self.is_empty() || self.parts_bytes + self.fates.len() + records <= self.limit_bytes
    }

    fn probe<'a>(&self, record: &Record<'a>) -> Probe<'a> {
        let hash = self.hash.of(record.key.unwrap_or_default());
        Probe {
            key: record.key,
            is_tombstone: record.value.is_none(),
            part: (hash >> 32) as usize % PARTS,
            hash: hash as u32,
        }
    }

    /// Takes the next few records, and brings their slots and keys into the CPU's cache. A look-up
    /// misses that three times in a row, and in loops this short the misses of many keys overlap.
    fn next_run<'a, 'b>(
        &self,
        records: &mut Records<'a>,
        run: &'b mut [Probe<'a>; RUN_KEYS],
    ) -> Result<&'b [Probe<'a>], BatchError> {
        let mut count = 0;
        for (probe, record) in run.iter_mut().zip(records) {
            *probe = self.probe(&record?);
            count += 1;
        }
        let (run, mut starts) = (&run[..count], [0; RUN_KEYS]);
        for (start, &Probe { part, hash, .. }) in starts.iter_mut().zip(run) {
            let slot = (self.parts[part].table).find(spread(hash), |slot| slot.hash == hash);
            *start = slot.map_or(0, |slot| slot.key.start as usize);
        }
        for (start, probe) in starts.into_iter().zip(run) {
            black_box(self.parts[probe.part].keys.get(start).copied());
        }
        Ok(run)
    }

    pub fn add(&mut self, mut records: Records<'_>) -> Result<(), BatchError> {
        let mut room = [Probe::default(); RUN_KEYS];
        while let run @ [_, ..] = self.next_run(&mut records, &mut room)? {
            run.iter().for_each(|probe| self.add_one(probe));
        }
        Ok(())
    }

    #[inline]
    fn add_one(&mut self, probe: &Probe<'_>) {
        let number = self.fates.len() as u32;
        self.fates.push(probe.fate_if_last());
        let (Some(key), hash) = (probe.key, probe.hash) else {
            return;
        };
        let part = &mut self.parts[probe.part];
        let bytes_before = part.bytes();
        let Part { table, keys } = part;
        let is_same = |slot: &Slot| slot.holds(hash, key, keys);
        match table.entry(spread(hash), is_same, |slot| spread(slot.hash)) {
            Entry::Occupied(mut slot) => {
                let earlier = std::mem::replace(&mut slot.get_mut().record, number);
                self.fates[earlier as usize] = Fate::Superseded;
            }
            Entry::Vacant(room) => {
                if keys.capacity() - keys.len() < key.len() {
                    keys.reserve_exact(key.len().max(keys.len() / 4));
                }
                let start = keys.len() as u32;
                keys.extend_from_slice(key);
                room.insert(Slot {
                    hash,
                    key: start..keys.len() as u32,
                    record: number,
                });
            }
        }
        self.parts_bytes += part.bytes() - bytes_before;
    }

    /// Lists the fates of records that come before all that were added.
    pub(super) fn judge_earlier(
        &self,
        mut records: Records<'_>,
        fates: &mut Vec<Fate>,
    ) -> Result<(), BatchError> {
        let fate = |probe: &Probe<'_>| {
            let (Part { table, keys }, hash) = (&self.parts[probe.part], probe.hash);
            let find = |key| table.find(spread(hash), |slot| slot.holds(hash, key, keys));
            (probe.key.and_then(find)).map_or(probe.fate_if_last(), |_| Fate::Superseded)
        };
        let mut room = [Probe::default(); RUN_KEYS];
        fates.clear();
        while let run @ [_, ..] = self.next_run(&mut records, &mut room)? {
            fates.extend(run.iter().map(fate));
        }
        Ok(())
    }

    pub(super) fn fates(&self, numbers: Range<usize>) -> &[Fate] {
        &self.fates[numbers]
    }
}

#[cfg(test)]
mod tests {
    use klamm_protocol::batch::{Builder, records};
    use klamm_protocol::codec::Decompressor;

    use super::*;

    struct Colliding;

    impl KeyHash for Colliding {
        fn of(&self, _: &[u8]) -> u64 {
            7
        }
    }

    fn with_record<T>(
        key: Option<&str>,
        value: Option<&[u8]>,
        work: impl FnOnce(Records) -> Result<T, BatchError>,
    ) -> T {
        let batch = Builder::new()
            .push(0, key.map(str::as_bytes), value)
            .finish();
        let mut decompressor = Decompressor::default();
        work(records(&batch, &mut decompressor).unwrap()).unwrap()
    }

    #[test]
    fn keys_that_share_a_hash_stay_apart() {
        let mut keys = Keys::new(Colliding, 1 << 20, 0);
        for key in [Some("a"), Some("ab"), Some(""), None, Some("b"), Some("a")] {
            with_record(key, Some(b"value"), |record| keys.add(record));
        }
        with_record(Some("b"), None, |record| keys.add(record));
        let (gone, stays) = (Fate::Superseded, Fate::Value);
        let expected = [gone, stays, stays, gone, gone, stays, Fate::Tombstone];
        assert_eq!(keys.fates(0..7), expected);
        let fate = |key| {
            let mut fates = Vec::new();
            with_record(Some(key), Some(b""), |it| {
                keys.judge_earlier(it, &mut fates)
            });
            fates[0]
        };
        assert_eq!(
            ["ab", "", "ba", "abc"].map(fate),
            [gone, gone, stays, stays]
        );
    }

    #[test]
    fn memory_stays_near_its_limit_with_new_keys_or_the_same_one() {
        const LIMIT_BYTES: usize = 200_000;
        for (distinct, least) in [(usize::MAX, 3_000), (1, LIMIT_BYTES - 1000)] {
            let mut keys = Keys::new(Seeded::new([1, 2]), LIMIT_BYTES, usize::MAX);
            let mut count = 0;
            while keys.has_room_for(1) {
                let key = format!("{:016}", count % distinct);
                with_record(Some(&key), None, |record| keys.add(record));
                count += 1;
            }
            let held = keys.parts.iter().map(Part::bytes).sum::<usize>() + keys.fates.len();
            assert!(held <= LIMIT_BYTES + LIMIT_BYTES / 100, "{held}");
            assert!(count >= least, "{count}");
        }
    }
}
