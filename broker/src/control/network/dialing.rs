//! Keeping a connection to a controller that is listed, or was learned of. Its name is resolved
//! anew at each attempt.

use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::select;
use klamm_controller::Link;
use klamm_settings::{BrokerSettings, Voter};

use super::connection::{Peer, Trouble};
use super::{Event, Shared};
use crate::dial::{connect, is_refusal};

/// Short, since a dying process may close its connections a moment before its listener.
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);
/// After finding a stranger, or this node, at the address.
const WRONG_NODE_PAUSE: Duration = Duration::from_secs(1);

/// Whether the settings alone show a listed controller to be this node.
pub fn is_own(settings: &BrokerSettings, voter: &Voter) -> bool {
    match (voter.id, &settings.controller_listener) {
        _ if !settings.is_controller => false,
        (Some(id), _) => id == settings.node_id,
        (None, None) => false,
        (None, Some(own)) => {
            let bound = own.host.as_deref().unwrap_or("localhost");
            voter.port == own.port && [bound, &own.advertised_host].contains(&&*voter.host)
        }
    }
}

/// Ends only if this is the only listed address, and turns out to be this node's.
pub async fn keep_dialed(shared: Rc<Shared>, position: usize, is_only: bool) {
    let (core, is_listed) = (&shared.core, position < shared.listed);
    let (mut pause, mut last_complaint) = (FIRST_PAUSE, String::new());
    let learned_id = shared.voters.borrow()[position].id.filter(|_| !is_listed);
    // Over two connections to one node, the route and the entries would go to and fro.
    let is_spare = || learned_id.is_some_and(|node| shared.is_at_listed_address(node));
    loop {
        shared.found_changed.wait_until(|| !is_spare()).await;
        let voter = shared.voters.borrow()[position].clone();
        let address = format!("{}:{}", voter.host, voter.port);
        let mut greeted = greet(&shared, &voter).await;
        if is_only && (greeted.as_ref()).is_ok_and(|it| it.hello.identity == shared.hello.identity)
        {
            greeted = check_other_addresses(&shared, &voter).await.and(greeted);
        }
        let trouble = match greeted {
            Ok(peer) if peer.hello.identity == shared.hello.identity => {
                shared.tell_own(position);
                if is_only {
                    return;
                }
                drop(peer);
                core.sleep(10 * WRONG_NODE_PAUSE).await;
                continue;
            }
            Ok(peer) => {
                let (node, since) = (peer.hello.identity.node_id, core.now());
                tracing::debug!("connected to controller {node} at {address}");
                let socket = peer.socket.clone();
                let watching = pin!(async {
                    match is_listed {
                        true => wait_until_misled(&shared, &voter, node).await,
                        false => shared.found_changed.wait_until(is_spare).await,
                    }
                    socket.shutdown();
                    std::future::pending().await
                });
                if is_listed {
                    shared.found.borrow_mut().insert(position, node);
                    shared.open.borrow_mut().insert(position);
                    shared.found_changed.notify();
                }
                let conversing = pin!(peer.converse(&shared, Link::Dialed(position)));
                let (trouble, _) = select(conversing, watching).await.factor_first();
                shared.open.borrow_mut().remove(&position);
                shared.found_changed.notify();
                if is_spare() {
                    continue;
                }
                if core.now() - since > LONGEST_PAUSE {
                    tracing::info!("lost the connection to controller {node}: {trouble}");
                    pause = FIRST_PAUSE;
                    last_complaint.clear();
                    continue;
                }
                trouble
            }
            Err(trouble) => trouble,
        };
        if matches!(&trouble, Trouble::Io(error) if is_refusal(error)) {
            shared.tell(Event::Refused(position));
        }
        let complaint = trouble.to_string();
        let is_news = complaint != last_complaint;
        last_complaint = complaint;
        if let Trouble::Unwelcome(reason) = &trouble {
            if is_news {
                tracing::error!("cannot join the controller at {address}: {reason}");
            }
            core.sleep(WRONG_NODE_PAUSE).await;
        } else {
            if is_news {
                tracing::info!("cannot reach the controller at {address} yet: {trouble}");
            }
            core.sleep(pause).await;
            pause = LONGEST_PAUSE.min(2 * pause);
        }
    }
}

/// Two listed addresses that lead to one node show that a name was wrong, which without listed ids
/// nothing else does. Such a connection would last for ever, so the name is tried again beside it.
async fn wait_until_misled(shared: &Shared, voter: &Voter, node: i32) {
    let has_twin = || {
        shared
            .found
            .borrow()
            .values()
            .filter(|it| **it == node)
            .count()
            > 1
    };
    let mut has_warned = false;
    loop {
        shared.found_changed.wait_until(has_twin).await;
        shared.core.sleep(WRONG_NODE_PAUSE).await;
        if (greet(shared, voter).await).is_ok_and(|it| it.hello.identity.node_id != node) {
            return;
        }
        if has_twin() && !std::mem::replace(&mut has_warned, true) {
            let Voter { host, port, .. } = voter;
            tracing::warn!(
                "node {node} is at {host}:{port} and at another listed address; each controller \
                 needs a node.id and an address of its own"
            );
        }
    }
}

/// Under one name for all controllers, each that reached itself would found a cluster of its own.
async fn check_other_addresses(shared: &Shared, voter: &Voter) -> Result<(), Trouble> {
    for address in shared.core.resolve(&voter.host, voter.port).await? {
        let single = Voter {
            host: address.ip().to_string(),
            ..voter.clone()
        };
        match greet(shared, &single).await {
            Ok(peer) if peer.hello.identity == shared.hello.identity => {}
            Err(Trouble::Io(_)) => {}
            Ok(_) | Err(Trouble::Unwelcome(_)) => {
                return Err(Trouble::Unwelcome(format!(
                    "the name leads to this node and to another at {address}; list each controller \
                     under a name of its own"
                )));
            }
        }
    }
    Ok(())
}

async fn greet(shared: &Shared, voter: &Voter) -> Result<Peer, Trouble> {
    let socket = connect(&shared.core, &voter.host, voter.port).await?;
    let peer = Peer::greet(shared, socket).await?;
    let own = shared.hello.identity;
    match (voter.id, peer.hello.identity.node_id) {
        (Some(listed), found) if listed != found => Err(Trouble::Unwelcome(format!(
            "it is node {found}, but node {listed} is listed there"
        ))),
        (_, found) if found == own.node_id && peer.hello.identity != own => Err(
            Trouble::Unwelcome(format!("it has node.id {found}, and so has this node")),
        ),
        _ => Ok(peer),
    }
}
