//! One partition's leader, ISR and eligible replicas.
//!
//! Every replica in `isr` or `elr` has every committed record on disk. One that leaves the ISR
//! stays eligible only if too few remain for the high watermark to move on without it. A restart
//! does not end that, since what it acknowledged was synced; only its own word of a loss does.

use klamm_settings::ElectionRules;

use crate::{Image, LogEnd, NO_LEADER, Partition};

impl Partition {
    pub(super) fn set_isr(&mut self, isr: Vec<i32>) {
        if isr.len() >= self.min_isr {
            self.elr.clear();
        } else {
            self.elr.append(&mut self.isr);
            self.elr.retain(|broker| !isr.contains(broker));
        }
        self.damaged.retain(|broker| !isr.contains(broker));
        self.isr = isr;
    }

    /// For a replica that keeps its records, and will have to show that it has caught up.
    pub(super) fn leave_isr(&mut self, broker: i32) {
        let others = self.isr.iter().copied().filter(|id| *id != broker);
        self.set_isr(others.collect());
    }

    /// For a replica that may no longer have what it had.
    pub(super) fn disqualify(&mut self, broker: i32) {
        self.isr.retain(|id| *id != broker);
        self.elr.retain(|id| *id != broker);
        self.forget_log_end(broker);
    }

    pub(super) fn forget_log_end(&mut self, broker: i32) {
        (self.log_ends).retain(|(id, end)| *id != broker || *end == LogEnd::LOST);
    }

    /// While there is a leader nothing is noted: the replica copies from it.
    pub(super) fn set_lost(&mut self, broker: i32, is_lost: bool) {
        self.log_ends.retain(|(id, _)| *id != broker);
        if is_lost && self.isr.is_empty() {
            self.log_ends.push((broker, LogEnd::LOST));
        }
    }

    pub(super) fn set_damaged(&mut self, broker: i32, is_damaged: bool) {
        if is_damaged != self.damaged.contains(&broker) {
            self.damaged.retain(|id| *id != broker);
            self.damaged.extend(is_damaged.then_some(broker));
        }
    }

    /// Drops the brokers that are not active from the ISR, and finds a leader if one is needed.
    pub(super) fn settle(&mut self, image: &Image, rules: ElectionRules) {
        self.min_isr = rules.min_insync_replicas.min(self.replicas.len());
        let active = self.isr.iter().copied().filter(|id| image.is_active(*id));
        self.set_isr(active.collect());
        if self.isr.contains(&self.leader) {
            return;
        }
        if let Some(in_sync) = self.first_active_of(&self.isr, image) {
            self.leader = in_sync;
        } else if let Some(eligible) = self.first_active_of(&self.elr, image) {
            self.start_from(eligible);
        } else if let Some(longest) = self.longest_of_all(image) {
            self.start_from(longest);
        } else if !(rules.allows_unclean && self.elect_uncleanly(image)) && self.leader != NO_LEADER
        {
            self.last_known_leader = Some(self.leader);
            self.leader = NO_LEADER;
        }
    }

    /// Takes the best replica that is up, whatever it lacks. False if there is none.
    pub(super) fn elect_uncleanly(&mut self, image: &Image) -> bool {
        let Some(best) = self.best_of(|broker| self.can_lead(broker, image)) else {
            return false;
        };
        self.elr.clear();
        self.start_from(best);
        true
    }

    fn start_from(&mut self, leader: i32) {
        self.set_isr(vec![leader]);
        self.leader = leader;
        self.last_known_leader = None;
        self.log_ends.clear();
    }

    fn first_active_of(&self, brokers: &[i32], image: &Image) -> Option<i32> {
        let mut replicas = self.replicas.iter().copied();
        replicas.find(|broker| brokers.contains(broker) && image.is_active(*broker))
    }

    /// With none eligible, the longest log has every committed record that still exists. A replica
    /// that is down or damaged might be the longest, so all must have told. If every log is lost,
    /// to lead would be to give its offsets out again unasked.
    fn longest_of_all(&self, image: &Image) -> Option<i32> {
        let have_all_told = self.replicas.len() == 1 || self.log_ends.len() == self.replicas.len();
        let longest = self.log_ends.iter().map(|(_, end)| *end).max();
        if !self.elr.is_empty() || !have_all_told || longest == Some(LogEnd::LOST) {
            return None;
        }
        self.best_of(|broker| self.log_end_of(broker) == longest && self.can_lead(broker, image))
    }

    fn best_of(&self, is_candidate: impl Fn(i32) -> bool) -> Option<i32> {
        // Of equals, the last is taken, which makes it the earliest replica.
        let candidates = (self.replicas.iter().rev().copied()).filter(|id| is_candidate(*id));
        candidates.max_by_key(|&id| {
            let was_leader = self.last_known_leader == Some(id);
            (!self.has_lost_log_of(id), self.log_end_of(id), was_leader)
        })
    }

    fn can_lead(&self, broker: i32, image: &Image) -> bool {
        image.is_active(broker) && !self.damaged.contains(&broker)
    }
}
