//! This node's own calls, on their way to the active controller and back.
//!
//! A call is sent again only when the controller says that it did nothing with it. If the
//! connection breaks or another controller takes over first, its outcome is unknown.

use std::collections::BTreeMap;
use std::mem;

use klamm_controller::Route;
use klamm_controller::format::peer::{Answer, Call};
use klamm_runtime::{Instant, oneshot};

use crate::control::quorum::Submission;

#[derive(Default)]
pub struct Calls {
    last_id: u64,
    /// By id, which is the order in which they were made.
    unsent: BTreeMap<u64, Submission>,
    sent: BTreeMap<u64, (Route, Submission)>,
    /// Each waits for this node's image to reach an offset.
    answered: Vec<(u64, oneshot::Sender<Answer>, Answer)>,
}

impl Calls {
    pub fn add(&mut self, submission: Submission) {
        self.last_id += 1;
        self.unsent.insert(self.last_id, submission);
    }

    /// The calls to send along `route` now, with their ids.
    pub fn take_for(&mut self, route: Route, now: Instant) -> Vec<(u64, Call)> {
        let mut calls = Vec::new();
        for (id, submission) in mem::take(&mut self.unsent) {
            if now < submission.deadline {
                calls.push((id, submission.call.clone()));
                self.sent.insert(id, (route, submission));
            }
        }
        calls
    }

    /// `None` says that the call was turned away.
    pub fn handle_answer(&mut self, route: Route, id: u64, answer: Option<Answer>) {
        if self.sent.get(&id).is_none_or(|(sent, _)| *sent != route) {
            return;
        }
        let (_, submission) = self.sent.remove(&id).expect("it was just found");
        match answer {
            None => drop(self.unsent.insert(id, submission)),
            Some(answer @ Answer::Reply { offset, .. }) => {
                self.answered.push((offset, submission.caller, answer));
            }
            Some(answer) => submission.caller.send(answer),
        }
    }

    pub fn release(&mut self, image_offset: u64) {
        let ready = (self.answered).extract_if(.., |(offset, ..)| *offset <= image_offset);
        ready.for_each(|(_, caller, answer)| caller.send(answer));
    }

    /// Gives up on the calls that went along such routes.
    pub fn abandon(&mut self, is_lost: impl Fn(Route) -> bool) {
        self.sent.retain(|_, (route, _)| !is_lost(*route));
    }

    /// Forgets what nobody waits for any more.
    pub fn expire(&mut self, now: Instant) {
        self.unsent.retain(|_, it| now < it.deadline);
        self.sent.retain(|_, (_, it)| now < it.deadline);
        self.answered.retain(|(_, caller, _)| !caller.is_closed());
    }
}
