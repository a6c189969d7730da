//! What the handlers of the group coordinator's APIs have in common.

use std::collections::BTreeSet;

use kafka_protocol::messages::GroupId;
use klamm_coordinator::groups::{self, Command, Reply, Request};

use super::RequestContext;
use crate::coordinator::{self, groups::GroupCoordinator};

/// Takes the response out of a reply.
macro_rules! response {
    ($kind:ident, $reply:expr) => {
        match $reply {
            klamm_coordinator::groups::Reply::$kind(response) => response,
            _ => unreachable!("a reply is of the kind of its command"),
        }
    };
}
pub(super) use response;

fn command(context: &RequestContext, request: Request) -> Command {
    let version = context.version;
    Command { version, request }
}

pub fn ask(context: &RequestContext, request: Request) -> impl Future<Output = Reply> {
    coordinator::ask::<GroupCoordinator>(context, command(context, request))
}

/// For a request that waits for the group's other members.
pub fn ask_patiently(context: &RequestContext, request: Request) -> impl Future<Output = Reply> {
    let command = command(context, request);
    coordinator::ask_patiently::<GroupCoordinator>(context, &context.client, command)
}

pub async fn ask_each(
    context: &RequestContext,
    requests: impl Iterator<Item = Request>,
) -> impl Iterator<Item = Reply> {
    let commands = requests.map(|request| command(context, request));
    (coordinator::ask_each::<GroupCoordinator>(context, commands).await).into_iter()
}

pub async fn ask_all(context: &RequestContext, request: Request) -> Vec<Reply> {
    coordinator::ask_all::<GroupCoordinator>(context, command(context, request)).await
}

pub fn has_consumer_protocol(context: &RequestContext) -> bool {
    let is_on = |(name, level)| name == "group.version" && level >= 1;
    let settings = &context.settings.coordinator;
    settings.group_coordinator_rebalance_protocols.consumer && context.image.features().any(is_on)
}

/// Each group once, so that a short request cannot ask for a reply of any size.
pub fn distinct(ids: Vec<GroupId>) -> impl Iterator<Item = GroupId> {
    let mut seen = BTreeSet::new();
    ids.into_iter().filter(move |id| seen.insert(id.clone()))
}

/// The sender of a request, as a group describes its members.
pub fn member(context: &RequestContext) -> groups::Client {
    let host = match context.client.address.to_canonical() {
        std::net::IpAddr::V4(address) => address.to_string(),
        // Java leaves no zeros out.
        std::net::IpAddr::V6(address) => address.segments().map(|it| format!("{it:x}")).join(":"),
    };
    // Replacing bytes that are not UTF-8 can make it longer than a reply or a record can hold.
    let id = &context.client_id;
    groups::Client {
        id: id[..id.floor_char_boundary(i16::MAX as usize)].to_owned(),
        host: format!("/{host}"),
    }
}
