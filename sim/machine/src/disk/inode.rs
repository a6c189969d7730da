//! One file: what readers see, what is on the platter, and the changes between the two.

use std::collections::VecDeque;
use std::ops::Range;

use super::content::{Content, split};
use super::{SECTOR_BYTES, Survival};

enum Change {
    /// Whole sectors as they were after a write.
    Sectors(Range<u64>, Content),
    GrowTo(u64),
    SetLength(u64),
}

impl Change {
    fn apply(&self, content: &mut Content) {
        match self {
            Self::Sectors(range, image) => content.copy_from(image, range.clone()),
            Self::GrowTo(length) => content.length = content.length.max(*length),
            Self::SetLength(length) => content.set_length(*length),
        }
    }
}

struct Pending {
    sequence: u64,
    change: Change,
    /// Durable, but queued so that no older change is applied over it.
    synced: bool,
}

#[derive(Default)]
pub(super) struct Inode {
    pub visible: Content,
    durable: Content,
    pending: VecDeque<Pending>,
    next_sequence: u64,
    has_failed_sync: bool,
    /// Whether data has been cut off since a sync last began.
    pub was_cut: bool,
    /// The blocks of each write in flight.
    pub writing: Vec<Range<u64>>,
}

impl Inode {
    fn push(&mut self, change: Change, synced: bool) {
        if synced && self.pending.is_empty() {
            return change.apply(&mut self.durable);
        }
        self.pending.push_back(Pending {
            sequence: self.next_sequence,
            change,
            synced,
        });
        self.next_sequence += 1;
    }

    pub fn write(&mut self, position: u64, bytes: &[u8], synced: bool) {
        if bytes.is_empty() {
            return;
        }
        let end = position + bytes.len() as u64;
        self.visible.write(position, bytes);
        let sectors = position - position % SECTOR_BYTES..end.next_multiple_of(SECTOR_BYTES);
        let image = self.visible.excerpt(&sectors);
        self.push(Change::Sectors(sectors, image), synced);
        self.grow_to(end, synced);
    }

    pub fn grow_to(&mut self, length: u64, synced: bool) {
        self.visible.length = self.visible.length.max(length);
        self.push(Change::GrowTo(length), synced);
    }

    pub fn set_length(&mut self, length: u64, synced: bool) {
        self.was_cut |= !synced && self.visible.has_data_from(length);
        self.visible.set_length(length);
        self.push(Change::SetLength(length), synced);
    }

    /// A power cut may leave only the first half. Open handles notice nothing.
    pub fn risk_second_half(&mut self) {
        self.push(Change::SetLength(self.visible.length / 2), false);
    }

    /// Marks the changes that a sync beginning now covers.
    pub fn sync_point(&self) -> u64 {
        self.next_sequence
    }

    pub fn sync(&mut self, point: u64) {
        let covered = |pending: &Pending| pending.sequence < point || pending.synced;
        while self.pending.front().is_some_and(covered) {
            let pending = self.pending.pop_front().expect("just seen");
            pending.change.apply(&mut self.durable);
        }
    }

    /// As on Linux, data whose write-back failed stays visible, and no later sync writes it.
    pub fn fail_sync(&mut self, point: u64) {
        self.has_failed_sync = true;
        self.pending.retain(|pending| {
            let is_data = matches!(pending.change, Change::Sectors(..));
            pending.synced || pending.sequence >= point || !is_data
        });
    }

    /// Takes back what [`Self::fail_sync`] gave up on. Unsynced changes stay.
    pub fn drop_cache(&mut self) {
        if std::mem::take(&mut self.has_failed_sync) {
            self.visible = self.durable.clone();
            for pending in &self.pending {
                pending.change.apply(&mut self.visible);
            }
        }
    }

    pub fn lose_power(&mut self, survival: &Survival<'_>) {
        for pending in self.pending.drain(..) {
            match pending.change {
                Change::Sectors(range, image) if !pending.synced && survival.tears() => {
                    for sector in split(range, SECTOR_BYTES).filter(|_| survival.keeps()) {
                        self.durable.copy_from(&image, sector);
                    }
                }
                change if pending.synced || survival.keeps() => change.apply(&mut self.durable),
                _ => {}
            }
        }
        // Sectors may have outlived the size that covered them.
        self.durable.set_length(self.durable.length);
        self.visible = self.durable.clone();
        self.was_cut = false;
    }
}
