//! The seam's operations on paths.

use std::io::{self, ErrorKind};
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use klamm_runtime::backend::Operation;
use klamm_runtime::{BLOCK_BYTES, DirectoryEntry, File, FileLock, OpenOptions};

use super::file::SimulatedFile;
use super::tree::SharedInode;
use super::{Disk, Fate, Kind, Request};

impl Disk {
    fn on_path<T: 'static>(
        &self,
        kind: Kind,
        path: &Path,
        effect: impl FnOnce(&Self, &Path) -> io::Result<T> + 'static,
    ) -> Operation<'static, T> {
        let owned = path.to_owned();
        self.submit_atomic(Request::new(kind, path), move |disk| effect(disk, &owned))
    }

    /// A new name may need a new block.
    fn require_room_for(&self, path: &Path) -> io::Result<()> {
        let exists = self.0.tree.borrow().find(path).is_ok();
        if !exists && self.free_bytes() < BLOCK_BYTES as u64 {
            return Err(ErrorKind::StorageFull.into());
        }
        Ok(())
    }

    fn find_file(&self, path: &Path, create: bool) -> io::Result<SharedInode> {
        let found = self.0.tree.borrow().file(path);
        match found {
            Err(error) if create && error.kind() == ErrorKind::NotFound => {
                self.require_room_for(path)?;
                self.0.tree.borrow_mut().create_file(path)
            }
            found => found,
        }
    }

    pub(crate) fn open(&self, path: &Path, options: OpenOptions) -> Operation<'static, File> {
        let kind = if options.create {
            Kind::Create
        } else {
            Kind::Open
        };
        self.on_path(kind, path, move |disk, path| {
            // As on Linux, the file is created even if direct I/O is then refused.
            let inode = disk.find_file(path, options.create)?;
            if options.direct && disk.0.refuses_direct.get() {
                return Err(ErrorKind::Unsupported.into());
            }
            let file = SimulatedFile::new(disk.clone(), path, inode, options);
            Ok(File::new(Rc::new(file)))
        })
    }

    pub(crate) fn lock(&self, path: &Path) -> Operation<'static, FileLock> {
        self.on_path(Kind::Lock, path, |disk, path| {
            disk.find_file(path, true)?;
            let mut locks = disk.0.locks.borrow_mut();
            if locks.get(path).is_some_and(|held| held.strong_count() > 0) {
                return Err(ErrorKind::WouldBlock.into());
            }
            let holder = Arc::new(());
            locks.insert(path.to_owned(), Arc::downgrade(&holder));
            Ok(FileLock::new(holder))
        })
    }

    pub(crate) fn create_directory(&self, path: &Path) -> Operation<'static, ()> {
        self.on_path(Kind::CreateDirectory, path, |disk, path| {
            disk.require_room_for(path)?;
            disk.0.tree.borrow_mut().create_directory(path)
        })
    }

    pub(crate) fn list_directory(&self, path: &Path) -> Operation<'static, Vec<DirectoryEntry>> {
        self.on_path(Kind::ListDirectory, path, |disk, path| {
            disk.0.tree.borrow().list(path)
        })
    }

    pub(crate) fn sync_directory(&self, path: &Path) -> Operation<'static, ()> {
        let point = self.0.tree.borrow().sync_point();
        let request = Request::new(Kind::SyncDirectory, path);
        let path = path.to_owned();
        self.submit(request, move |disk, fate| match fate {
            Fate::Done => disk.0.tree.borrow_mut().sync(&path, point),
            Fate::Failed(error) => Err(error.into()),
            Fate::DoneUnsynced | Fate::Interrupted => disk.0.tree.borrow_mut().sync(&path, 0),
        })
    }

    pub(crate) fn remove_directory(&self, path: &Path) -> Operation<'static, ()> {
        self.on_path(Kind::RemoveDirectory, path, |disk, path| {
            let mut tree = disk.0.tree.borrow_mut();
            tree.require_empty_directory(path)?;
            tree.remove(path)
        })
    }

    pub(crate) fn remove_file(&self, path: &Path) -> Operation<'static, ()> {
        self.on_path(Kind::RemoveFile, path, |disk, path| {
            let mut tree = disk.0.tree.borrow_mut();
            tree.file(path)?;
            tree.remove(path)
        })
    }

    pub(crate) fn discard_file(&self, path: &Path) -> Operation<'static, ()> {
        self.on_path(Kind::RemoveFile, path, |disk, path| {
            let mut tree = disk.0.tree.borrow_mut();
            let inode = tree.file(path)?;
            crate::locked(&inode).risk_second_half();
            tree.remove(path)
        })
    }

    pub(crate) fn rename(&self, from: &Path, to: &Path) -> Operation<'static, ()> {
        let from = from.to_owned();
        self.on_path(Kind::Rename, to, move |disk, to| {
            disk.0.tree.borrow_mut().rename(&from, to)
        })
    }
}
