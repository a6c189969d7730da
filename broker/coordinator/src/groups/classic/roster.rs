//! The members of a classic group, with the counts that keep each request's work constant.

use std::sync::Arc;

use klamm_protocol::ErrorCode;

use super::member::{MEMBER_BYTES, Member, Progress};
use crate::allowance::{Held, Trim};
use crate::{Map, Set};

pub(in crate::groups) struct Roster {
    members: Map<Arc<str>, Member>,
    /// Ids that were handed out, whose owners have yet to join with them.
    invited: Set<Arc<str>>,
    /// The member id of each static member's instance id.
    instances: Map<Arc<str>, Arc<str>>,
    /// How many members have each protocol. One protocol at least is had by all.
    support: Map<Arc<str>, usize>,
    joined_count: usize,
    held: Held,
}

impl Roster {
    pub(super) fn new(held: Held) -> Self {
        Self {
            members: Map::default(),
            invited: Set::default(),
            instances: Map::default(),
            support: Map::default(),
            joined_count: 0,
            held,
        }
    }

    pub fn len(&self) -> usize {
        self.members.len()
    }

    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub(super) fn size_bytes(&self) -> usize {
        self.held.bytes()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Member> {
        self.members.values()
    }

    pub fn get(&self, id: &str) -> Option<&Member> {
        self.members.get(id)
    }

    pub(super) fn ids_where(&self, test: impl Fn(&Member) -> bool) -> Vec<Arc<str>> {
        let members = self.iter().filter(|member| test(member));
        members.map(|member| Arc::clone(&member.id)).collect()
    }

    pub(super) fn by_instance(&self, instance_id: &str) -> Option<&Member> {
        self.get(self.instances.get(instance_id)?)
    }

    /// The member that a request is from. A static member's earlier ids are fenced.
    pub(super) fn identify(
        &self,
        id: &str,
        instance_id: Option<&str>,
    ) -> Result<&Member, ErrorCode> {
        let member = match instance_id {
            Some(instance_id) => self.by_instance(instance_id),
            None => self.get(id),
        };
        match member {
            Some(member) if *member.id == *id => Ok(member),
            Some(_) => Err(ErrorCode::FencedInstanceId),
            None => Err(ErrorCode::UnknownMemberId),
        }
    }

    pub(super) fn insert(&mut self, member: Member) {
        self.remove(&member.id);
        for protocol in &member.protocols {
            *self.support.entry(Arc::clone(&protocol.name)).or_default() += 1;
        }
        if let Some(instance_id) = &member.instance_id {
            (self.instances).insert(Arc::clone(instance_id), Arc::clone(&member.id));
        }
        self.joined_count += usize::from(member.progress.join.is_some());
        self.held.set(self.held.bytes() + member.size_bytes());
        self.members.insert(Arc::clone(&member.id), member);
    }

    pub(super) fn remove(&mut self, id: &str) -> Option<Member> {
        let member = self.members.swap_remove(id)?;
        for protocol in &member.protocols {
            self.support[&protocol.name] -= 1;
            if self.support[&protocol.name] == 0 {
                self.support.swap_remove(&protocol.name);
            }
        }
        if let Some(instance_id) = &member.instance_id {
            self.instances.swap_remove(instance_id);
        }
        self.joined_count -= usize::from(member.progress.join.is_some());
        self.held.set(self.held.bytes() - member.size_bytes());
        self.members.trim();
        self.instances.trim();
        self.support.trim();
        Some(member)
    }

    /// Takes out every member, and gives back the room that they took.
    pub(super) fn take_all(&mut self) -> Map<Arc<str>, Member> {
        let size_bytes: usize = self.iter().map(Member::size_bytes).sum();
        self.held.set(self.held.bytes() - size_bytes);
        (self.instances, self.support, self.joined_count) = Default::default();
        std::mem::take(&mut self.members)
    }

    /// `id` is a member's.
    pub(super) fn advance<T>(&mut self, id: &str, change: impl FnOnce(&mut Progress) -> T) -> T {
        let progress = &mut self.members[id].progress;
        self.joined_count -= usize::from(progress.join.is_some());
        let result = change(progress);
        self.joined_count += usize::from(progress.join.is_some());
        result
    }

    /// How many members are waiting in JoinGroup.
    pub(super) fn joined_count(&self) -> usize {
        self.joined_count
    }

    pub(super) fn have_all_joined(&self) -> bool {
        self.joined_count == self.len() && self.invited.is_empty()
    }

    pub(super) fn invited(&self) -> &Set<Arc<str>> {
        &self.invited
    }

    pub(super) fn invite(&mut self, id: Arc<str>) {
        self.held.set(self.held.bytes() + MEMBER_BYTES + id.len());
        self.invited.insert(id);
    }

    pub(super) fn withdraw_invitation(&mut self, id: &str) -> Option<Arc<str>> {
        let id = self.invited.swap_take(id)?;
        self.held.set(self.held.bytes() - MEMBER_BYTES - id.len());
        self.invited.trim();
        Some(id)
    }

    pub(super) fn all_support(&self, protocol: &str) -> bool {
        self.support.get(protocol).copied().unwrap_or(0) == self.len()
    }

    /// Each member votes for its first protocol that all have. `current` wins a tie.
    pub(super) fn choose_protocol(&self, current: Option<&str>) -> Option<Arc<str>> {
        let mut votes = Map::<_, usize>::default();
        for member in self.iter() {
            let mut names = member.protocols.iter().map(|protocol| &protocol.name);
            *(votes.entry(names.find(|name| self.all_support(name))?)).or_default() += 1;
        }
        let votes = votes.into_iter();
        let winner = votes.max_by_key(|&(name, count)| (count, Some(&**name) == current, name));
        winner.map(|(name, _)| Arc::clone(name))
    }

    pub(super) fn rebalance_timeout_ms(&self) -> i32 {
        let timeouts = self.iter().map(|member| member.rebalance_timeout_ms);
        timeouts.fold(0, i32::max)
    }
}
