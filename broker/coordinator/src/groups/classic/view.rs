//! What a classic group looks like to administrators and to the expiry of offsets.

use kafka_protocol::messages::describe_groups_response::{DescribedGroup, DescribedGroupMember};
use klamm_protocol::Reader;

use super::{ClassicGroup, State};
use crate::Set;
use crate::groups::group::{Listing, Subscription};
use crate::groups::text;

/// The one protocol type whose metadata the coordinator looks into.
const CONSUMER: &str = "consumer";

impl ClassicGroup {
    pub fn is_empty(&self) -> bool {
        self.state == State::Empty
    }

    pub fn size_bytes(&self) -> usize {
        self.held.bytes() + self.members.size_bytes()
    }

    pub fn is_abandoned(&self) -> bool {
        self.is_empty() && self.members.invited().is_empty()
    }

    pub fn listing(&self) -> Listing<'_> {
        Listing {
            kind: "classic",
            protocol_type: &self.protocol_type,
            state: match self.state {
                State::Empty => "Empty",
                State::Gathering { .. } | State::Joining => "PreparingRebalance",
                State::Syncing => "CompletingRebalance",
                State::Stable => "Stable",
            },
        }
    }

    /// The protocol, subscriptions and assignments are shown only while they hold.
    pub fn describe(&self, described: DescribedGroup) -> DescribedGroup {
        let protocol = (self.protocol.as_deref()).filter(|_| self.state == State::Stable);
        let members = self.members.iter().map(|member| {
            let assignment = protocol.map(|_| member.assignment.clone());
            DescribedGroupMember::default()
                .with_member_id(text(&member.id))
                .with_group_instance_id(member.instance_id.as_deref().map(text))
                .with_client_id(text(&member.client.id))
                .with_client_host(text(&member.client.host))
                .with_member_metadata(member.metadata(protocol).cloned().unwrap_or_default())
                .with_member_assignment(assignment.unwrap_or_default())
        });
        described
            .with_group_state(self.listing().state.into())
            .with_protocol_type(text(&self.protocol_type))
            .with_protocol_data(text(protocol.unwrap_or_default()))
            .with_members(members.collect())
    }

    /// Consumers whose subscriptions cannot be read count as reading everything.
    pub fn subscription(&self) -> Option<Subscription<'_>> {
        if !self.is_empty() && *self.protocol_type != *CONSUMER {
            return None;
        }
        let topics = self.subscribed_topics();
        Some(Box::new(move |topic| {
            topics.as_ref().is_none_or(|topics| topics.contains(topic))
        }))
    }

    /// Every version of a consumer's subscription starts with its version and its topics.
    fn subscribed_topics(&self) -> Option<Set<&str>> {
        let mut topics = Set::default();
        for member in self.members.iter() {
            let mut fields = Reader {
                input: member.metadata(self.protocol.as_deref())?,
                flexible: false,
            };
            let _version = fields.i16()?;
            for _ in 0..fields.count()? {
                topics.insert(fields.text()?);
            }
        }
        Some(topics)
    }

    /// During a rebalance nobody knows what the group will subscribe to.
    pub fn offsets_age_from(&self) -> Option<i64> {
        match self.state {
            State::Empty => Some(self.settled_timestamp),
            State::Stable if *self.protocol_type == *CONSUMER => Some(i64::MIN),
            _ => None,
        }
    }
}
