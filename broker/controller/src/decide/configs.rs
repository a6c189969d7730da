//! Overrides of topics and brokers. What they may say is for `klamm_settings` to judge.

use kafka_protocol::ResponseError::{BrokerIdNotRegistered, PolicyViolation};
use klamm_settings::{Overrides, Scope};

use super::{Decision, MAX_OVERRIDE_BYTES};
use crate::format::v1::Resource;
use crate::replay::{override_bytes, overrides_record};
use crate::{ConfigChange, ConfigResource, Outcome, Refusal};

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
        self.check_override_bytes(&Overrides::new(), &overrides)?;
        Ok(overrides)
    }

    pub(super) fn alter_config(&mut self, change: ConfigChange) -> Outcome<()> {
        let topic;
        let (scope, resource, current) = match change.resource {
            ConfigResource::Topic(name) => {
                topic = self.topic(&name)?;
                let resource = Resource::Topic(topic.id.into_bytes());
                (Scope::Topic, resource, topic.overrides.as_ref())
            }
            ConfigResource::Broker(id) if self.image.broker(id).is_none() => {
                let message = format!("Broker {id} is not registered.");
                return Err(Refusal::new(BrokerIdNotRegistered, message));
            }
            ConfigResource::Broker(id) => {
                let current = self.image.broker_overrides(id);
                (Scope::Node, Resource::Broker(id), current)
            }
            ConfigResource::Cluster => {
                let current = self.image.cluster_overrides();
                (Scope::Cluster, Resource::Cluster, current)
            }
        };
        let layers = self.image.layers(self.settings);
        let altered = layers.alter(scope, current, &change.alteration)?;
        if altered != *current {
            self.check_override_bytes(current, &altered)?;
            self.record(overrides_record(resource, &altered));
        }
        Ok(())
    }

    fn check_override_bytes(&self, old: &Overrides, new: &Overrides) -> Outcome<()> {
        let others = self.image.0.override_bytes - override_bytes(old);
        if others + override_bytes(new) > MAX_OVERRIDE_BYTES {
            let message = format!("All configs together may take {MAX_OVERRIDE_BYTES} bytes.");
            return Err(Refusal::new(PolicyViolation, message));
        }
        Ok(())
    }
}
