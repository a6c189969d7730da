//! From what the directories hold to a member of a cluster: loading, founding or joining.

use std::future::poll_fn;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Poll;

use futures_util::FutureExt;
use klamm_controller::format::peer::{Hello, Holding};
use klamm_controller::names::random_id;
use klamm_controller::{Identity, Joining, Stored};
use klamm_protocol::id;
use klamm_runtime::{Core, Listener, SocketOptions};
use klamm_settings::BrokerSettings;

use super::{Member, tick_interval};
use crate::acceptor;
use crate::control::ControlError;
use crate::control::directories::{self, Directories};
use crate::control::metadata_file::MetadataFile;
use crate::control::network::{Event, Network, is_own};

/// How often a node that is still waiting says what for.
const TICKS_PER_NOTICE: u64 = 100;

enum Found {
    Member(Box<(MetadataFile, Member)>),
    /// A node that was still waiting to join.
    Empty(Identity),
    Nothing,
}

pub async fn listen(
    core: &Core,
    settings: &BrokerSettings,
) -> Result<Option<Rc<Listener>>, ControlError> {
    let Some(listener) = &settings.controller_listener else {
        return Ok(None);
    };
    let (host, port) = (listener.host.as_deref(), listener.port);
    let bound = acceptor::listen(core, host, port, SocketOptions::default()).await;
    let bound = bound.map_err(|error| ControlError::Listen {
        name: listener.name.clone(),
        address: format!("{}:{port}", host.unwrap_or_default()),
        error,
    })?;
    Ok(Some(Rc::new(bound)))
}

/// What it gives is durable.
pub async fn load(
    core: &Core,
    settings: &Arc<BrokerSettings>,
    directories: &Directories,
    listener: &Option<Rc<Listener>>,
) -> Result<(MetadataFile, Member), ControlError> {
    let path = directories.metadata_path();
    let found = match read(core, settings, &path).await {
        Err(ControlError::Damaged { reason, .. }) if directories::has_other_copies(settings) => {
            directories.former_cluster(settings)?;
            let kept = path.with_added_extension("damaged");
            let renamed = core.rename(&path, &kept).await;
            renamed.map_err(ControlError::io("rename", &path))?;
            tracing::error!("{path:?} is damaged, and is kept as {kept:?}: {reason}");
            Found::Nothing
        }
        found => found?,
    };
    let known = match found {
        Found::Member(loaded) => return Ok(*loaded),
        Found::Empty(identity) => Some(identity),
        Found::Nothing => None,
    };

    let former_cluster = directories.former_cluster(settings)?;
    let new_id = || random_id(&mut || core.random());
    let identity = known.unwrap_or_else(|| Identity {
        node_id: settings.node_id,
        directory_id: new_id(),
    });
    let stored = if (settings.voters.iter()).all(|voter| is_own(settings, voter)) {
        let cluster_id = (settings.cluster_id.clone()).unwrap_or_else(|| id::to_text(new_id()));
        Stored::found(identity, vec![identity], &cluster_id, core.random())
    } else {
        if known.is_none() {
            MetadataFile::create(core, &path, &Stored::empty(identity)).await?;
        }
        let holding = match former_cluster {
            Some(_) => Holding::Remains,
            None => Holding::Nothing,
        };
        let cluster_id = former_cluster.or_else(|| settings.cluster_id.clone());
        let hello = Hello::new(settings, identity, cluster_id, holding);
        join(core, settings, hello, listener.clone()).await
    };
    let member = start(settings, &path, stored.clone())?;
    Ok((MetadataFile::create(core, &path, &stored).await?, member))
}

async fn read(
    core: &Core,
    settings: &Arc<BrokerSettings>,
    path: &Path,
) -> Result<Found, ControlError> {
    let Some((file, stored)) = MetadataFile::open(core, path).await? else {
        return Ok(Found::Nothing);
    };
    let identity = stored.identity();
    if stored.is_empty() {
        // A wrong node.id may be why it never joined.
        return Ok(match identity.node_id == settings.node_id {
            true => Found::Empty(identity),
            false => Found::Nothing,
        });
    }
    directories::check_node_id(path, &identity.node_id.to_string(), settings)?;
    let member = start(settings, path, stored)?;
    Ok(Found::Member(Box::new((file, member))))
}

fn start(
    settings: &Arc<BrokerSettings>,
    path: &Path,
    stored: Stored,
) -> Result<Member, ControlError> {
    let started = Member::start(stored, Arc::clone(settings));
    let member = started.map_err(|reason| ControlError::corrupt(path, reason))?;
    let is_voter = member.voters().contains(&member.identity());
    let has_seat = member.voters().len() < settings.voters.len()
        || (member.voters().iter()).any(|voter| voter.node_id == settings.node_id);
    let remedy = if is_voter && !settings.is_controller {
        "this node is one, so process.roles must have controller"
    } else if !settings.is_controller {
        return Ok(member);
    } else if member.voters().len() > settings.voters.len().max(usize::from(is_voter)) {
        "on a controller, controller.quorum.voters or controller.quorum.bootstrap.servers must \
         list them all"
    } else if !has_seat {
        "no other can get a vote, so this node needs one of those ids or process.roles=broker. \
         If there were to be more, every controller must list them all, itself too"
    } else {
        return Ok(member);
    };
    Err(ControlError::OtherQuorum {
        voters: member.voters().iter().map(|it| it.node_id).collect(),
        remedy,
    })
}

async fn join(
    core: &Core,
    settings: &BrokerSettings,
    hello: Hello,
    listener: Option<Rc<Listener>>,
) -> Stored {
    let waits_for = match hello.holding {
        Holding::Nothing if settings.is_controller => {
            "one that has it, or for all to be new and to list the same controllers, themselves too"
        }
        _ => "one that has it",
    };
    let mut joining = Joining::new(hello.clone(), settings.voters.len());
    let mut network = Network::start(core, settings, hello, listener);
    let (mut timer, mut ticks) = (core.sleep(tick_interval(settings)), 0u64);
    loop {
        let events = poll_fn(|context| match timer.poll_unpin(context) {
            Poll::Ready(()) => Poll::Ready(None),
            Poll::Pending => network.poll_events(context).map(Some),
        });
        let Some(events) = events.await else {
            (timer, ticks) = (core.sleep(tick_interval(settings)), ticks + 1);
            joining.tick();
            if ticks.is_multiple_of(TICKS_PER_NOTICE) {
                let unreached = joining.unreached().map(|at| &settings.voters[at]);
                let unreached =
                    Vec::from_iter(unreached.map(|it| format!("{}:{}", it.host, it.port)));
                tracing::warn!(
                    ?unreached,
                    "this node has no metadata; of the controllers it waits for {waits_for}"
                );
            }
            send(&mut joining, &network);
            continue;
        };
        for event in events {
            match event {
                Event::Connected(link, hello) => joining.handle_connected(link, hello),
                Event::Message(link, message) => joining.handle_message(link, message),
                Event::Closed(link) => joining.handle_closed(link),
                Event::Refused(_) | Event::Probed(..) => {}
            }
        }
        if let Some(stored) = joining.take_outcome(&mut || core.random()) {
            return stored;
        }
        send(&mut joining, &network);
    }
}

fn send(joining: &mut Joining, network: &Network) {
    for (link, message) in joining.take_messages() {
        network.send(link, &message);
    }
}
