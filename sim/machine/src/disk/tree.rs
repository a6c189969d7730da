//! Names: the directory tree as it is seen, as it was at the last power loss, and the edits since.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::{Component, Path};
use std::sync::{Arc, Mutex};

use klamm_runtime::{BLOCK_BYTES, DirectoryEntry};

use super::Survival;
use super::inode::Inode;
use crate::locked;

const ROOT: u64 = 0;

pub(super) type SharedInode = Arc<Mutex<Inode>>;

#[derive(Clone)]
pub(super) enum Node {
    File(SharedInode),
    Directory(u64),
}

impl PartialEq for Node {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::File(one), Self::File(other)) => Arc::ptr_eq(one, other),
            (Self::Directory(one), Self::Directory(other)) => one == other,
            _ => false,
        }
    }
}

/// A directory and a name in it.
type Place = (u64, String);
type Names = BTreeMap<Place, Node>;

/// A creation, a removal or, with both places, a rename. It survives whole or not at all.
struct Edit {
    node: Node,
    from: Option<Place>,
    to: Option<Place>,
    synced: bool,
}

impl Edit {
    fn apply(&self, names: &mut Names) {
        if let Some(from) = &self.from {
            names.remove(from);
        }
        if let Some(to) = &self.to {
            names.insert(to.clone(), self.node.clone());
        }
    }

    /// False where it rests on an earlier edit that was lost.
    fn fits(&self, names: &Names) -> bool {
        match (&self.from, &self.to) {
            (Some(from), _) => names.get(from) == Some(&self.node),
            (None, to) => to.as_ref().is_some_and(|to| !names.contains_key(to)),
        }
    }
}

#[derive(Default)]
pub(super) struct Tree {
    visible: Names,
    at_power_on: Names,
    edits: Vec<Edit>,
    directories_made: u64,
}

impl Tree {
    pub fn find(&self, path: &Path) -> io::Result<Node> {
        let mut node = Node::Directory(ROOT);
        for component in path.components() {
            if let Component::Normal(name) = component {
                let Node::Directory(directory) = node else {
                    return Err(ErrorKind::NotADirectory.into());
                };
                let place = (directory, name.to_string_lossy().into_owned());
                node = self.visible.get(&place).ok_or(ErrorKind::NotFound)?.clone();
            }
        }
        Ok(node)
    }

    pub fn file(&self, path: &Path) -> io::Result<SharedInode> {
        match self.find(path)? {
            Node::File(inode) => Ok(inode),
            Node::Directory(_) => Err(ErrorKind::IsADirectory.into()),
        }
    }

    fn directory(&self, path: &Path) -> io::Result<u64> {
        match self.find(path)? {
            Node::Directory(directory) => Ok(directory),
            Node::File(_) => Err(ErrorKind::NotADirectory.into()),
        }
    }

    fn place(&self, path: &Path) -> io::Result<Place> {
        let (parent, name) =
            (path.parent().zip(path.file_name())).ok_or(ErrorKind::InvalidInput)?;
        Ok((self.directory(parent)?, name.to_string_lossy().into_owned()))
    }

    fn children(&self, directory: u64) -> impl Iterator<Item = (&String, &Node)> {
        let range = (directory, String::new())..(directory + 1, String::new());
        self.visible.range(range).map(|(at, node)| (&at.1, node))
    }

    fn edit(&mut self, node: Node, from: Option<Place>, to: Option<Place>) {
        let edit = Edit {
            node,
            from,
            to,
            synced: false,
        };
        edit.apply(&mut self.visible);
        self.edits.push(edit);
    }

    fn create(&mut self, path: &Path, node: Node) -> io::Result<()> {
        if self.find(path).is_ok() {
            return Err(ErrorKind::AlreadyExists.into());
        }
        self.edit(node, None, Some(self.place(path)?));
        Ok(())
    }

    pub fn create_file(&mut self, path: &Path) -> io::Result<SharedInode> {
        let inode = SharedInode::default();
        self.create(path, Node::File(Arc::clone(&inode)))?;
        Ok(inode)
    }

    pub fn create_directory(&mut self, path: &Path) -> io::Result<()> {
        self.directories_made += 1;
        self.create(path, Node::Directory(self.directories_made))
    }

    pub fn list(&self, path: &Path) -> io::Result<Vec<DirectoryEntry>> {
        let entries = self.children(self.directory(path)?).map(|(name, node)| {
            let (is_directory, length) = match node {
                Node::File(inode) => (false, locked(inode).visible.length),
                Node::Directory(_) => (true, BLOCK_BYTES as u64),
            };
            DirectoryEntry {
                name: name.clone(),
                is_directory,
                length,
            }
        });
        Ok(entries.collect())
    }

    /// Removes a name, with whatever is under it.
    pub fn remove(&mut self, path: &Path) -> io::Result<()> {
        self.edit(self.find(path)?, Some(self.place(path)?), None);
        Ok(())
    }

    pub fn require_empty_directory(&self, path: &Path) -> io::Result<()> {
        match self.children(self.directory(path)?).next() {
            Some(_) => Err(ErrorKind::DirectoryNotEmpty.into()),
            None => Ok(()),
        }
    }

    pub fn rename(&mut self, from: &Path, to: &Path) -> io::Result<()> {
        let node = self.find(from)?;
        if self.find(to).is_ok_and(|replaced| replaced != node) {
            match node {
                Node::File(_) => drop(self.file(to)?),
                Node::Directory(_) => self.require_empty_directory(to)?,
            }
        }
        self.edit(node, Some(self.place(from)?), Some(self.place(to)?));
        Ok(())
    }

    /// Marks the edits that a sync beginning now covers.
    pub fn sync_point(&self) -> usize {
        self.edits.len()
    }

    pub fn sync(&mut self, path: &Path, point: usize) -> io::Result<()> {
        let directory = self.directory(path)?;
        for edit in &mut self.edits[..point] {
            edit.synced |= (edit.from.iter().chain(&edit.to)).any(|place| place.0 == directory);
        }
        Ok(())
    }

    /// Makes the edits since `point` durable, and no others.
    pub fn sync_since(&mut self, point: usize) {
        for edit in &mut self.edits[point..] {
            edit.synced = true;
        }
    }

    /// A file takes its length in whole blocks, and a directory one block.
    pub fn used_bytes(&self) -> u64 {
        let sizes = self.visible.values().map(|node| match node {
            Node::File(inode) => locked(inode).visible.length,
            Node::Directory(_) => 1,
        });
        sizes.map(whole_blocks).sum()
    }

    pub fn lose_power<'a>(&mut self, survival: impl Fn() -> Survival<'a>) {
        let of_names = survival();
        for edit in self.edits.drain(..) {
            if edit.synced || (edit.fits(&self.at_power_on) && of_names.keeps()) {
                edit.apply(&mut self.at_power_on);
            }
        }
        // Only what the root still leads to is left.
        self.visible = std::mem::take(&mut self.at_power_on);
        let mut reachable = Names::new();
        let mut directories = vec![ROOT];
        while let Some(directory) = directories.pop() {
            for (name, node) in self.children(directory) {
                match node {
                    Node::File(inode) => locked(inode).lose_power(&survival()),
                    Node::Directory(child) => directories.push(*child),
                }
                reachable.insert((directory, name.clone()), node.clone());
            }
        }
        self.visible = reachable.clone();
        self.at_power_on = reachable;
    }
}

pub(super) fn whole_blocks(bytes: u64) -> u64 {
    bytes.next_multiple_of(BLOCK_BYTES as u64)
}
