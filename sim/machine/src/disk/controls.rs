//! What a test may do to a disk behind the process's back. Edits are instant and durable, and
//! panic on a path that does not suit them.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Weak;

use klamm_runtime::FileRange;

use super::inode::Inode;
use super::tree::Tree;
use super::{Disk, Effect, Request, Rule, read_range};
use crate::locked;

impl Disk {
    /// Gives `effect` to every later operation that `predicate` chooses. Rules outlast crashes.
    pub fn rule(&self, effect: Effect, predicate: impl FnMut(&Request) -> bool + 'static) -> Rule {
        let rule = Rule::new(effect, Box::new(predicate));
        self.0.rules.borrow_mut().push(rule.clone());
        rule
    }

    /// Sizes the disk so that this much is free now. `None` makes it boundless, as it starts.
    pub fn set_free_bytes(&self, free: Option<u64>) {
        let used = self.0.tree.borrow().used_bytes();
        self.0.capacity_bytes.set(free.map(|free| used + free));
    }

    pub fn refuse_direct(&self, refuse: bool) {
        self.0.refuses_direct.set(refuse);
    }

    /// How many descriptors the present process holds, through files or ranges.
    pub fn open_files(&self) -> usize {
        self.open_paths().len()
    }

    /// The paths by which those were opened.
    pub fn open_paths(&self) -> Vec<PathBuf> {
        let descriptors = self.0.descriptors.borrow();
        let open = descriptors.iter().filter_map(Weak::upgrade);
        open.map(|descriptor| descriptor.path.clone()).collect()
    }

    /// How many interrupted or failed writes had their sectors' fates decided one by one.
    pub fn torn_writes(&self) -> u64 {
        self.0.torn_writes.get()
    }

    pub fn operations_in_flight(&self) -> usize {
        self.0.in_flight.borrow().len()
    }

    pub fn exists(&self, path: impl AsRef<Path>) -> bool {
        self.0.tree.borrow().find(path.as_ref()).is_ok()
    }

    pub fn is_directory(&self, path: impl AsRef<Path>) -> bool {
        self.0.tree.borrow().list(path.as_ref()).is_ok()
    }

    /// The names in a directory, sorted.
    pub fn list(&self, path: impl AsRef<Path>) -> Vec<String> {
        let entries = self.edit(path.as_ref(), |tree, path| tree.list(path));
        entries.into_iter().map(|entry| entry.name).collect()
    }

    /// A whole file, as a reader would see it now.
    pub fn read(&self, path: impl AsRef<Path>) -> Option<Vec<u8>> {
        let inode = self.0.tree.borrow().file(path.as_ref()).ok()?;
        Some(locked(&inode).visible.read(0, usize::MAX))
    }

    /// What sending `range` now would send.
    pub fn read_range(&self, range: &FileRange) -> Vec<u8> {
        read_range(range, 0, range.length)
    }

    /// Creates or replaces a file, and any directory that it lacks.
    pub fn write(&self, path: impl AsRef<Path>, bytes: &[u8]) {
        let path = path.as_ref();
        self.create_directories(path.parent().expect("a file has a parent"));
        if !self.exists(path) {
            self.edit(path, Tree::create_file);
        }
        self.set_length(path, 0);
        self.patch(path, 0, bytes);
    }

    pub fn patch(&self, path: impl AsRef<Path>, position: u64, bytes: &[u8]) {
        self.edit_file(path.as_ref(), |inode| inode.write(position, bytes, true));
    }

    pub fn set_length(&self, path: impl AsRef<Path>, length: u64) {
        self.edit_file(path.as_ref(), |inode| inode.set_length(length, true));
    }

    pub fn create_directories(&self, path: impl AsRef<Path>) {
        let missing = path.as_ref().ancestors().filter(|path| !self.exists(path));
        for path in missing.collect::<Vec<_>>().into_iter().rev() {
            self.edit(path, Tree::create_directory);
        }
    }

    /// Removes a file, or a directory with all that is in it.
    pub fn remove(&self, path: impl AsRef<Path>) {
        self.edit(path.as_ref(), Tree::remove);
    }

    fn edit<T>(&self, path: &Path, edit: impl FnOnce(&mut Tree, &Path) -> io::Result<T>) -> T {
        let tree = &mut *self.0.tree.borrow_mut();
        let point = tree.sync_point();
        let output = edit(tree, path).unwrap_or_else(|error| panic!("{path:?}: {error}"));
        tree.sync_since(point);
        output
    }

    fn edit_file(&self, path: &Path, edit: impl FnOnce(&mut Inode)) {
        let inode = self.edit(path, |tree, path| tree.file(path));
        edit(&mut locked(&inode));
    }
}
