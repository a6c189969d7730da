//! Faults aimed at chosen disk operations.

use std::cell::{Cell, RefCell};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use crate::Crash;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    /// An open that may not create.
    Open,
    /// An open that may create.
    Create,
    Lock,
    Read,
    Length,
    Advise,
    Write,
    SynchronousWrite,
    Allocate,
    SetLength,
    Sync,
    CreateDirectory,
    ListDirectory,
    SyncDirectory,
    RemoveDirectory,
    RemoveFile,
    Rename,
}

impl Kind {
    pub fn changes_disk(self) -> bool {
        use Kind::{Advise, Length, ListDirectory, Open, Read};
        !matches!(self, Open | Read | Length | Advise | ListDirectory)
    }

    pub fn is_write(self) -> bool {
        matches!(self, Self::Write | Self::SynchronousWrite)
    }
}

/// An operation that is about to begin.
#[derive(Clone, Debug, Hash)]
pub struct Request {
    pub kind: Kind,
    /// For an open file, the path by which it was opened. For a rename, the new name.
    pub path: PathBuf,
    /// The bytes read, written or allocated. A new length is an empty range there.
    pub range: std::ops::Range<u64>,
    /// Whether this is a file's first sync since bytes other than zeros were cut off it.
    pub follows_cut: bool,
}

impl Request {
    pub(super) fn new(kind: Kind, path: &Path) -> Self {
        Self {
            kind,
            path: path.to_owned(),
            range: 0..0,
            follows_cut: false,
        }
    }

    pub fn has_extension(&self, extension: &str) -> bool {
        self.path.extension().is_some_and(|own| own == extension)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// The operation stays in flight until the rule is lifted.
    Hold,
    /// Nothing: the rule only counts.
    None,
    /// A failed write lands in part, and a failed file sync gives up on the data that it covered.
    /// Other operations fail without effect.
    Fail(ErrorKind),
    /// The operation succeeds, but makes nothing durable.
    SkipSync,
    /// The machine crashes with the operation in flight. Any crash lifts such a rule.
    Crash(Crash),
}

type Predicate = Box<dyn FnMut(&Request) -> bool>;

struct State {
    effect: Effect,
    predicate: RefCell<Option<Predicate>>,
    hits: Cell<u64>,
    on_lift: RefCell<Vec<Box<dyn FnOnce()>>>,
}

/// Applies until it is lifted, even if this handle is dropped.
#[derive(Clone)]
pub struct Rule(Rc<State>);

impl Rule {
    pub(super) fn new(effect: Effect, predicate: Predicate) -> Self {
        Self(Rc::new(State {
            effect,
            predicate: RefCell::new(Some(predicate)),
            hits: Cell::default(),
            on_lift: RefCell::default(),
        }))
    }

    /// How many operations it has applied to.
    pub fn hits(&self) -> u64 {
        self.0.hits.get()
    }

    /// Ends the rule, and lets the operations that it held go on.
    pub fn lift(&self) {
        self.0.predicate.take();
        self.0.on_lift.take().into_iter().for_each(|go_on| go_on());
    }

    pub(super) fn is_lifted(&self) -> bool {
        self.0.predicate.borrow().is_none()
    }

    pub(super) fn effect(&self) -> Effect {
        self.0.effect
    }

    pub(super) fn applies_to(&self, request: &Request) -> bool {
        let mut predicate = self.0.predicate.borrow_mut();
        let applies = predicate.as_mut().is_some_and(|matches| matches(request));
        self.0.hits.update(|hits| hits + u64::from(applies));
        applies
    }

    pub(super) fn on_lift(&self, action: impl FnOnce() + 'static) {
        self.0.on_lift.borrow_mut().push(Box::new(action));
    }
}
