//! The levels of features, which every node must be able to run at.

use kafka_protocol::ResponseError::{InvalidUpdateVersion, UnsupportedVersion};
use klamm_settings::Quoted;

use super::Decision;
use crate::features::levels;
use crate::format::v1::Record;
use crate::{FeatureRange, FeatureUpdate, Outcome, Refusal, Reply, supported_features};

impl Decision<'_> {
    pub(super) fn update_features(&mut self, updates: Vec<FeatureUpdate>) -> Outcome<Reply> {
        let own = supported_features();
        for update in updates {
            let current = self.image.0.features.get(&update.name).map_or(0, |it| *it);
            let FeatureUpdate { name, level, .. } = update;
            let refuse = |reason: String| {
                let name = Quoted(&name);
                let message = format!("The feature {name} cannot go to level {level}: {reason}.");
                Err(Refusal::new(InvalidUpdateVersion, message))
            };
            if let Some(reason) = shortfall(&own, &name, level) {
                return refuse(format!("the controller {reason}"));
            }
            for (id, seat) in &self.image.0.controllers {
                if seat.features.is_empty() {
                    return refuse(format!("controller {id} has yet to say what it supports"));
                }
                if let Some(reason) = shortfall(&seat.features, &name, level) {
                    return refuse(format!("controller {id} {reason}"));
                }
            }
            for broker in self.image.brokers() {
                if let Some(reason) = shortfall(&broker.features, &name, level) {
                    return refuse(format!("broker {} {reason}", broker.id));
                }
            }
            if level < current && !update.may_downgrade {
                return refuse(format!(
                    "it is at {current}, and no downgrade was asked for"
                ));
            }
            if level != current {
                self.record(Record::Feature { name, level });
            }
        }
        Ok(Reply::Done)
    }

    pub(super) fn check_features(&self, ranges: &[FeatureRange]) -> Outcome<()> {
        for (name, level) in self.image.features() {
            if let Some(reason) = shortfall(ranges, name, level) {
                let message =
                    format!("The cluster has {name} at level {level}, and this broker {reason}.");
                return Err(Refusal::new(UnsupportedVersion, message));
            }
        }
        Ok(())
    }
}

/// Why a node with these ranges cannot run at `level`.
fn shortfall(ranges: &[FeatureRange], name: &str, level: i16) -> Option<String> {
    let levels = levels(ranges, name);
    (!levels.contains(&level)).then(|| match levels.into_inner() {
        (0, 0) => "does not have it".to_owned(),
        (lowest, highest) => format!("supports only levels {lowest} to {highest}"),
    })
}
