//! The names of the topics that changed last.
//!
//! A group catches up on them at its next heartbeat, so a change costs nothing for each group at
//! the time, and a group need not look at every topic again.

use std::collections::VecDeque;
use std::sync::Arc;

const MAX_NAMES: usize = 256;

#[derive(Debug, Default)]
pub struct TopicLog {
    names: VecDeque<Arc<str>>,
    end: u64,
}

impl TopicLog {
    pub fn extend(&mut self, names: &[&str]) {
        let kept = &names[names.len().saturating_sub(MAX_NAMES)..];
        let excess = (self.names.len() + kept.len()).saturating_sub(MAX_NAMES);
        self.names.drain(..excess);
        self.names.extend(kept.iter().copied().map(Arc::from));
        self.end += names.len() as u64;
    }

    /// How many changes there have been.
    pub fn end(&self) -> u64 {
        self.end
    }

    /// The names since an earlier [`Self::end`], unless there was none or some are forgotten.
    pub fn since(&self, end: Option<u64>) -> Option<impl Iterator<Item = &Arc<str>>> {
        let first = (self.names.len() as u64).checked_sub(self.end - end?)?;
        Some(self.names.range(first as usize..))
    }
}
