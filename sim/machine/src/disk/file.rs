//! The seam's operations on an open file, and the checks of the seam's rules for them.

use std::any::Any;
use std::future::ready;
use std::io::{self, ErrorKind};
use std::mem::take;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use klamm_runtime::backend::{FileBackend, Operation};
use klamm_runtime::{Advice, BLOCK_BYTES, Durability, FileRange, OpenOptions};

use super::content::split;
use super::inode::Inode;
use super::tree::{SharedInode, whole_blocks};
use super::{Disk, Fate, Kind, Request, SECTOR_BYTES, Survival};
use crate::locked;

const BLOCK: u64 = BLOCK_BYTES as u64;

pub(super) struct Descriptor {
    pub path: PathBuf,
    inode: SharedInode,
    process: Arc<()>,
}

/// Part of a range, as its file has it now.
pub(crate) fn read_range(range: &FileRange, skip: usize, length: usize) -> Vec<u8> {
    let descriptor = range.descriptor.downcast_ref::<Descriptor>();
    let inode = locked(&descriptor.expect("a simulated file's range").inode);
    inode.visible.read(range.position + skip as u64, length)
}

pub(super) struct SimulatedFile {
    disk: Disk,
    options: OpenOptions,
    descriptor: Arc<Descriptor>,
}

impl SimulatedFile {
    pub fn new(disk: Disk, path: &Path, inode: SharedInode, options: OpenOptions) -> Self {
        let process = Arc::clone(&disk.0.process.borrow());
        let path = path.to_owned();
        let descriptor = Arc::new(Descriptor {
            path,
            inode,
            process,
        });
        (disk.0.descriptors.borrow_mut()).push(Arc::downgrade(&descriptor));
        Self {
            disk,
            options,
            descriptor,
        }
    }

    fn request(&self, kind: Kind, range: Range<u64>) -> Request {
        Request {
            range,
            ..Request::new(kind, &self.descriptor.path)
        }
    }

    fn atomic<T: 'static>(
        &self,
        kind: Kind,
        range: Range<u64>,
        effect: impl FnOnce(&Disk, &SharedInode) -> io::Result<T> + 'static,
    ) -> Operation<'static, T> {
        if kind.changes_disk() && !self.options.write {
            return invalid();
        }
        let inode = Arc::clone(&self.descriptor.inode);
        self.disk.for_process(&self.descriptor.process, || {
            let request = self.request(kind, range);
            (self.disk).submit_atomic(request, move |disk| effect(disk, &inode))
        })
    }

    fn accepts(&self, position: u64, parts: &[Bytes]) -> bool {
        let aligned = |part: &Bytes| {
            let address = part.as_ptr().addr();
            part.is_empty() || (address | part.len()).is_multiple_of(BLOCK_BYTES)
        };
        let is_aligned = position.is_multiple_of(BLOCK) && parts.iter().all(aligned);
        self.options.write && (is_aligned || !self.options.direct)
    }

    fn check_write(&self, range: &Range<u64>, writing: &[Range<u64>]) {
        let own = blocks(range);
        assert!(
            !(writing.iter()).any(|other| own.start.max(other.start) < own.end.min(other.end)),
            "a write to {range:?} of {:?} shares a block with one in flight",
            self.descriptor.path
        );
    }
}

fn invalid<T: 'static>() -> Operation<'static, T> {
    Box::pin(ready(Err(ErrorKind::InvalidInput.into())))
}

fn blocks(range: &Range<u64>) -> Range<u64> {
    if range.is_empty() {
        return 0..0;
    }
    range.start / BLOCK..range.end.div_ceil(BLOCK)
}

/// The length to which the file could grow.
fn room(disk: &Disk, inode: &SharedInode) -> u64 {
    let free = disk.free_bytes();
    whole_blocks(locked(inode).visible.length).saturating_add(free - free % BLOCK)
}

/// Writes the bytes that lie before `end`, or only the sectors of them that `survival` keeps.
fn land(
    inode: &mut Inode,
    mut position: u64,
    parts: &[Bytes],
    end: u64,
    synced: bool,
    survival: Option<&Survival<'_>>,
) {
    let Some(survival) = survival else {
        for part in parts {
            let length = end.saturating_sub(position).min(part.len() as u64);
            inode.write(position, &part[..length as usize], synced);
            position += length;
        }
        return;
    };
    let bytes = parts.concat();
    for sector in split(position..end, SECTOR_BYTES).filter(|_| survival.keeps()) {
        let part = (sector.start - position) as usize..(sector.end - position) as usize;
        inode.write(sector.start, &bytes[part], false);
    }
}

impl FileBackend for SimulatedFile {
    fn read_at(&self, position: u64, length: usize) -> Operation<'_, Bytes> {
        let range = position..position.saturating_add(length as u64);
        self.atomic(Kind::Read, range, move |_, inode| {
            Ok(locked(inode).visible.read(position, length).into())
        })
    }

    fn write_at(
        &self,
        position: u64,
        parts: Vec<Bytes>,
        durability: Durability,
    ) -> Operation<'_, ()> {
        if !self.accepts(position, &parts) {
            return invalid();
        }
        let range = position..position + parts.iter().map(Bytes::len).sum::<usize>() as u64;
        let kind = match durability {
            Durability::Unsynced => Kind::Write,
            Durability::Synchronous => Kind::SynchronousWrite,
        };
        let shared = Arc::clone(&self.descriptor.inode);
        self.disk.for_process(&self.descriptor.process, || {
            self.check_write(&range, &locked(&shared).writing);
            locked(&shared).writing.push(blocks(&range));
            let request = self.request(kind, range.clone());
            self.disk.submit(request, move |disk, fate| {
                let end = range.end.min(room(disk, &shared));
                let inode = &mut *locked(&shared);
                inode.writing.retain(|other| *other != blocks(&range));
                let random = &disk.0.faults;
                if let Fate::Done | Fate::DoneUnsynced = fate {
                    let whole = end == range.end;
                    let synced = whole && fate == Fate::Done && kind == Kind::SynchronousWrite;
                    land(inode, position, &parts, end, synced, None);
                    return whole.then_some(()).ok_or(ErrorKind::StorageFull.into());
                }
                let survival = Survival::draw(random);
                if survival.tears() {
                    let several_sectors = range.end - range.start > SECTOR_BYTES;
                    (disk.0.torn_writes).update(|count| count + u64::from(several_sectors));
                    land(inode, position, &parts, end, false, Some(&survival));
                } else {
                    let short = position + (range.end - position) * survival.percent / 100;
                    let short = if short < range.end {
                        short - short % SECTOR_BYTES
                    } else {
                        short
                    };
                    land(inode, position, &parts, end.min(short), false, None);
                }
                match fate {
                    Fate::Failed(error) => Err(error.into()),
                    _ => Err(ErrorKind::Interrupted.into()),
                }
            })
        })
    }

    fn allocate(&self, position: u64, length: u64) -> Operation<'_, ()> {
        let end = position + length;
        self.atomic(Kind::Allocate, position..end, move |disk, inode| {
            if end > room(disk, inode) {
                return Err(ErrorKind::StorageFull.into());
            }
            locked(inode).grow_to(end, false);
            Ok(())
        })
    }

    fn set_length(&self, length: u64) -> Operation<'_, ()> {
        self.atomic(Kind::SetLength, length..length, move |_, inode| {
            locked(inode).set_length(length, false);
            Ok(())
        })
    }

    fn length(&self) -> Operation<'_, u64> {
        self.atomic(Kind::Length, 0..0, |_, inode| {
            Ok(locked(inode).visible.length)
        })
    }

    fn sync(&self) -> Operation<'_, ()> {
        let inode = Arc::clone(&self.descriptor.inode);
        self.disk.for_process(&self.descriptor.process, || {
            let point = locked(&inode).sync_point();
            let request = Request {
                follows_cut: take(&mut locked(&inode).was_cut),
                ..self.request(Kind::Sync, 0..0)
            };
            self.disk.submit(request, move |_, fate| {
                match fate {
                    Fate::Done => locked(&inode).sync(point),
                    Fate::DoneUnsynced | Fate::Interrupted => {}
                    Fate::Failed(error) => {
                        locked(&inode).fail_sync(point);
                        return Err(error.into());
                    }
                }
                Ok(())
            })
        })
    }

    fn advise(&self, advice: Advice) -> Operation<'_, ()> {
        self.atomic(Kind::Advise, 0..0, move |_, inode| {
            if advice == Advice::DropCache {
                locked(inode).drop_cache();
            }
            Ok(())
        })
    }

    fn descriptor(&self) -> Arc<dyn Any + Send + Sync> {
        assert!(
            !self.options.direct,
            "a range of {:?}, which is direct",
            self.descriptor.path
        );
        self.descriptor.clone()
    }
}
