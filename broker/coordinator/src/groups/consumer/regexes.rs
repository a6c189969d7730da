//! Finding the topics that a group's regular expressions match.
//!
//! A heartbeat starts the search for its own member's expression. That covers the topics which have
//! changed since the last one, or all if that is not known. A long search goes on by a timer.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::TimerKind;
use super::pattern::Pattern;
use super::records::Record;
use crate::Catalog;
use crate::allowance::Held;
use crate::groups::roster::{NAME_OVERHEAD_BYTES, TopicSet};
use crate::groups::{GroupCoordinator, Turn};

/// A turn ends with the name that takes it past this many of the matcher's steps, at worst.
const STEPS_PER_TURN: usize = 1_000_000;
/// What looking at a name counts for beside matching it.
const STEPS_PER_NAME: usize = 2_000;

#[derive(Default)]
pub struct Regex {
    /// This alone is in the log.
    pub topics: Option<TopicSet>,
    /// The end of the topic log when the last finished search began.
    checked: Option<u64>,
    search: Option<Search>,
}

struct Search {
    began_at: u64,
    left: Names,
    found: BTreeSet<Arc<str>>,
    /// For what it has found, between its turns.
    held: Held,
}

enum Names {
    These(Vec<Arc<str>>),
    From(Arc<str>),
}

impl Search {
    /// Says whether it has finished.
    fn advance(&mut self, pattern: &mut Pattern, catalog: &dyn Catalog) -> bool {
        let mut steps = 0;
        let mut look_at = |name: &Arc<str>, exists: bool| {
            if steps >= STEPS_PER_TURN {
                return false;
            }
            steps += STEPS_PER_NAME + pattern.cost_of(name);
            match exists && pattern.matches(name) {
                true => self.found.insert(Arc::clone(name)),
                false => self.found.remove(name),
            };
            true
        };
        match &mut self.left {
            Names::These(names) => {
                while (names.pop_if(|name| look_at(name, catalog.topic(name).is_some()))).is_some()
                {
                }
                names.is_empty()
            }
            Names::From(first) => {
                let next = (catalog.topics_from(first)).find(|topic| !look_at(topic.name, true));
                next.map(|next| *first = Arc::clone(next.name)).is_none()
            }
        }
    }
}

impl GroupCoordinator {
    /// Starts a search if one is due. Says whether that has already changed the topics.
    pub(super) fn refresh_regex(&mut self, id: &str, text: &Arc<str>, turn: &mut Turn<'_>) -> bool {
        let began_at = self.topic_log.end();
        let regex = self.consumer(id).regexes.get(text);
        if regex.is_some_and(|it| it.search.is_some() || it.checked == Some(began_at)) {
            return false;
        }
        let changed = self.topic_log.since(regex.and_then(|it| it.checked));
        let (left, found) = match changed.zip(regex.and_then(|it| it.topics.as_ref())) {
            Some((changed, topics)) => (Names::These(changed.cloned().collect()), topics.names()),
            None => (Names::From("".into()), &[][..]),
        };
        let search = Search {
            began_at,
            left,
            found: found.iter().cloned().collect(),
            held: self.allowance.hold(0),
        };
        let regex = self.consumer_mut(id).regexes.entry(Arc::clone(text));
        regex.or_default().search = Some(search);
        self.search_on(id, text, turn)
    }

    /// Says whether the search has finished and changed the topics.
    pub(super) fn search_on(&mut self, id: &str, text: &Arc<str>, turn: &mut Turn<'_>) -> bool {
        let allowance = self.allowance.clone();
        let group = self.consumer_mut(id);
        let timer = group.timer(TimerKind::Search, text);
        let Some(regex) = group.regexes.get_mut(text) else {
            return false;
        };
        let Some(mut search) = regex.search.take() else {
            return false;
        };
        search.held.set(0);
        // Only a log that another program wrote can hold an invalid one. It matches nothing.
        if let Ok(mut pattern) = Pattern::new(text)
            && !search.advance(&mut pattern, turn.world.catalog)
        {
            // One that is given up starts again at the next heartbeat.
            let found_bytes = search.found.len() * NAME_OVERHEAD_BYTES;
            if allowance.has_room_to_grow(found_bytes) {
                search.held.set(found_bytes);
                regex.search = Some(search);
                turn.set_timer(timer, turn.after(1));
            }
            return false;
        }
        let topics = TopicSet::from_iter(search.found);
        let is_same = regex.topics.as_ref() == Some(&topics);
        let earlier_bytes = regex.topics.as_ref().map_or(0, TopicSet::bytes);
        if !allowance.has_room_to_grow(topics.bytes().saturating_sub(earlier_bytes)) {
            return false;
        }
        regex.checked = Some(search.began_at);
        if !is_same {
            Record::ResolvedRegex(text, Some((topics, turn.world.wall_clock_ms))).write(id, turn);
            turn.replay(self);
        }
        !is_same
    }

    /// For an expression that a member has just given up.
    pub(super) fn forget_regex_if_unused(
        &mut self,
        id: &str,
        text: &Arc<str>,
        turn: &mut Turn<'_>,
    ) {
        let group = self.consumer(id);
        if group.regex_users.count(text) == 0 {
            turn.cancel_timer(group.timer(TimerKind::Search, text));
            Record::ResolvedRegex(text, None).write(id, turn);
            turn.replay(self);
        }
    }
}
