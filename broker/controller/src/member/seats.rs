//! The controllers' addresses and features, which the active one keeps in the metadata. So a broker
//! whose settings list only some finds the rest, also when it starts while those are down.

use klamm_settings::Voter;

use super::Member;
use crate::format::peer::Address;
use crate::image::Seat;
use crate::records::controller_record;
use crate::{Identity, supported_features};

impl<Caller> Member<Caller> {
    /// From this node's metadata, or from a controller's if that is later: a standby sends no
    /// entries, so a node that knows only that one would never learn them.
    pub fn controller_addresses(&self) -> Vec<Address> {
        let (image, (offset, told)) = (self.controller.image(), &self.told_controllers);
        if *offset > image.offset() {
            return told.clone();
        }
        let addresses = image.0.controllers.iter().filter_map(|(id, seat)| {
            let (node_id, (host, port)) = (*id, seat.address.clone()?);
            Some(Address {
                node_id,
                host,
                port,
            })
        });
        addresses.collect()
    }

    /// What is not known of a voter now stays as it was recorded.
    pub(super) fn record_seats(&mut self) {
        let newest = match self.controller.active_term() {
            Some(_) if self.voters().len() > 1 => self.controller.newest().expect("it is active"),
            _ => return,
        };
        let changed = |voter: &Identity| {
            let recorded = newest.0.controllers.get(&voter.node_id).map(AsRef::as_ref);
            let mut seat: Seat = recorded.cloned().unwrap_or_default();
            if let Some(listed) = self.listing_of(voter.node_id) {
                seat.address = Some((listed.host.clone(), listed.port));
            }
            if *voter == self.identity() {
                seat.features = supported_features();
            } else if let Some((_, it)) = self.dialed().find(|(_, it)| it.hello.identity == *voter)
            {
                seat.features.clone_from(&it.hello.features);
            }
            (recorded != Some(&seat)).then(|| controller_record(voter.node_id, &seat))
        };
        let records = Vec::from_iter(self.voters().iter().filter_map(changed));
        if !records.is_empty() {
            self.controller.record(records);
        }
    }

    /// Where this node's settings have that controller.
    pub(super) fn listing_of(&self, node_id: i32) -> Option<&Voter> {
        let found_at = |position| self.listed.get(&position).map(|found| found.node_id);
        let mut listed = self.settings.voters.iter().enumerate();
        let listed = listed.find(|(at, it)| it.id.or(found_at(*at)) == Some(node_id));
        listed.map(|(_, voter)| voter)
    }
}
