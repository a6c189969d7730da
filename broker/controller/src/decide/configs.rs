//! Overrides of topics, groups and brokers. What they may say is for `klamm_settings` to judge.

use kafka_protocol::ResponseError::PolicyViolation;
use klamm_settings::{Overrides, Scope};
use uuid::Uuid;

use super::partitions::election_rules;
use super::{Decision, MAX_OVERRIDE_BYTES};
use crate::format::v1::Resource;
use crate::records::overrides_record;
use crate::replay::override_bytes;
use crate::{ConfigChange, ConfigResource, Image, Outcome, Refusal};

impl Decision<'_> {
    pub(super) fn new_topic_overrides(
        &self,
        pairs: &[(String, Option<String>)],
    ) -> Outcome<Overrides> {
        if pairs.is_empty() {
            return Ok(Overrides::new());
        }
        let pairs = (pairs.iter()).map(|(name, value)| (name.as_str(), value.as_deref()));
        let overrides = self.image.layers(self.settings).check_topic(pairs)?;
        self.check_override_bytes(&Overrides::new(), override_bytes(&overrides))?;
        Ok(overrides)
    }

    pub(super) fn alter_config(&mut self, change: ConfigChange) -> Outcome<()> {
        let topic;
        let mut id_bytes = 0;
        let (scope, resource, current) = match change.resource {
            ConfigResource::Topic(name) => {
                topic = self.topic(&name)?;
                let resource = Resource::Topic(topic.id.into_bytes());
                (Scope::Topic, resource, topic.overrides.as_ref())
            }
            ConfigResource::Broker(id) => {
                self.broker(id)?;
                let current = self.image.broker_overrides(id);
                (Scope::Node, Resource::Broker(id), current)
            }
            ConfigResource::Group(id) => {
                let current = self.image.group_overrides(&id);
                if current.is_empty() {
                    id_bytes = id.len();
                }
                (Scope::Group, Resource::Group(id), current)
            }
            ConfigResource::Cluster => {
                let current = self.image.cluster_overrides();
                (Scope::Cluster, Resource::Cluster, current)
            }
        };
        let layers = self.image.layers(self.settings);
        let altered = layers.alter(scope, current, &change.alteration)?;
        if altered != *current {
            self.check_override_bytes(current, id_bytes + override_bytes(&altered))?;
            let before = self.image.clone();
            self.record(overrides_record(resource.clone(), &altered));
            self.follow_election_rules(&before, &resource);
        }
        Ok(())
    }

    /// Settles the partitions whose `min.insync.replicas` or unclean election has just changed.
    fn follow_election_rules(&mut self, before: &Image, resource: &Resource) {
        let after = self.image.clone();
        let topics: Vec<_> = match resource {
            Resource::Topic(id) => Vec::from_iter(after.topic_by_id(Uuid::from_bytes(*id))),
            Resource::Group(_) => return,
            _ if self.has_same_election_defaults(before) => return,
            Resource::Broker(_) | Resource::Cluster => after.topics().collect(),
        };
        for topic in topics {
            let old = before.topic_by_id(topic.id);
            let old = old.map(|old| election_rules(before, self.settings, old));
            if old != Some(election_rules(&after, self.settings, topic)) {
                let all = (topic.indexed_partitions()).map(|(index, _)| (index, ()));
                self.change_topic(topic.id, all, |_, ()| Ok(()));
            }
        }
    }

    fn has_same_election_defaults(&self, before: &Image) -> bool {
        // The built-in default depends on the replicas, so both extremes are compared.
        let defaults = |image: &Image| {
            [1, usize::MAX].map(|replicas| {
                let layers = image.layers(self.settings).with_replicas(replicas);
                layers.election_rules(&Overrides::new())
            })
        };
        defaults(before) == defaults(&self.image)
    }

    fn check_override_bytes(&self, old: &Overrides, new_bytes: usize) -> Outcome<()> {
        let others = self.image.0.override_bytes - override_bytes(old);
        if others + new_bytes > MAX_OVERRIDE_BYTES {
            let message = format!("All configs together may take {MAX_OVERRIDE_BYTES} bytes.");
            return Err(Refusal::new(PolicyViolation, message));
        }
        Ok(())
    }
}
