//! A shard from recovery to clean stop.
//!
//! It stops in two steps, since other shards' connections use its partitions. When its queue of
//! new connections closes, it drains its own. When the control core has stopped too, which the
//! node arranges once all shards have drained, it closes its stores.

use std::cell::{Cell, RefCell};
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::future::{Either, join, select};
use klamm_coordinator::Allowance;
use klamm_runtime::{Core, oneshot, queue};
use klamm_settings::BrokerSettings;
use klamm_storage::{LogDirectory, StorageError};

use super::metadata::Metadata;
use super::peers::{Peers, Wiring};
use super::stores::Stores;
use super::timers::Timers;
use super::watches::Watchers;
use super::{Budget, Shard};
use crate::api::fetch::Sessions;
use crate::connection::{self, Arrival, Connections};
use crate::control::ShardLink;
use crate::coordinator::Coordinators;
use crate::replication::Replication;

/// How long a stop waits for requests in flight and for peers to take their replies.
const DRAIN_LIMIT: Duration = Duration::from_secs(5);
/// How often connections are asked to give up memory while others wait for it.
const PRESSURE_INTERVAL: Duration = Duration::from_millis(500);
/// Beside the budget for requests, fetch sessions may take this part of as much again.
const SESSIONS_SHARE: usize = 4;

/// What a shard starts with.
pub struct Plan {
    pub index: usize,
    pub count: usize,
    pub settings: Arc<BrokerSettings>,
    pub directories: Vec<LogDirectory>,
    pub budget_bytes: usize,
    pub allowance: Allowance,
    pub logs_per_step: usize,
    pub held_at_stop_bytes: Arc<AtomicUsize>,
    pub wiring: Wiring,
    pub link: ShardLink,
    pub arrivals: queue::Receiver<Arrival>,
}

/// How a shard tells the node of its progress. One that fails to start only reports `stopped`.
pub struct Reports {
    pub drained: oneshot::Sender<()>,
    pub stopped: oneshot::Sender<Result<(), StorageError>>,
}

pub async fn run(core: Core, plan: Plan, reports: Reports) {
    let result = serve(core, plan, reports.drained).await;
    reports.stopped.send(result);
}

async fn serve(core: Core, plan: Plan, drained: oneshot::Sender<()>) -> Result<(), StorageError> {
    let Plan {
        index,
        count,
        settings,
        mut arrivals,
        ..
    } = plan;
    // Nothing arrives before the shard has recovered, so this is a stop.
    let opening = Stores::open(&core, &plan.directories, index);
    let stores = match select(pin!(opening), pin!(arrivals.receive())).await {
        Either::Left((stores, _)) => stores?,
        Either::Right(_) => return Ok(()),
    };
    let (controller, feed, roll_call) = plan.link.attach(&core);
    let session_slots = settings.max_incremental_fetch_session_cache_slots;
    let shard = Rc::new(Shard {
        index,
        controller,
        budget: Budget::new(plan.budget_bytes),
        timers: Timers::new(core.now()),
        appends: Default::default(),
        watchers: Watchers::new(index),
        sessions: RefCell::new(Sessions::new(
            session_slots.div_ceil(count),
            plan.budget_bytes / SESSIONS_SHARE,
        )),
        validator: RefCell::default(),
        groups: Coordinators::new(plan.allowance),
        connections: Connections::default(),
        replication: Replication::new(plan.budget_bytes),
        newcomers: RefCell::default(),
        peers: Peers::new(&core, plan.wiring),
        stores,
        metadata: Metadata::new(count, plan.logs_per_step),
        topics: RefCell::default(),
        stopping: Cell::new(false),
        settings,
        core,
    });
    shard.serve_peers();
    shard.follow_commits();
    Replication::start(&shard);
    let asked = Rc::clone(&shard);
    shard.core.spawn(async move {
        let stores = &asked.stores;
        (roll_call.answer(|| stores.holdings(), || stores.stalled_for())).await;
    });
    shard.core.spawn(ring_alarms(Rc::clone(&shard)));
    shard.core.spawn(press_for_memory(Rc::clone(&shard)));
    shard
        .core
        .spawn_background(enforce_retention(Rc::clone(&shard)));
    let cleaner = super::cleaner::run(Rc::clone(&shard), plan.budget_bytes);
    shard.core.spawn_background(cleaner);

    let serve_connections = async {
        while let Some(arrival) = arrivals.receive().await {
            shard
                .core
                .spawn(connection::serve(Rc::clone(&shard), arrival));
        }
        let held_bytes = shard.budget.used_bytes() + shard.stores.held_bytes();
        (plan.held_at_stop_bytes).fetch_add(held_bytes, Ordering::Relaxed);
        drain(&shard).await;
        drained.send(());
    };
    join(serve_connections, shard.follow_metadata(feed)).await;
    shard.stores.close().await
}

async fn drain(shard: &Shard) {
    shard.stopping.set(true);
    shard.metadata.progress.notify();
    shard.connections.wake_all();
    let closed = shard.connections.all_closed();
    if shard.core.timeout(DRAIN_LIMIT, closed).await.is_none() {
        tracing::warn!("shard {} stops with replies unsent", shard.index);
    }
}

async fn ring_alarms(shard: Rc<Shard>) {
    shard.timers.run(&shard.core).await;
}

/// Woken while memory is short, a connection ends its parked fetch and drops a stalled peer.
async fn press_for_memory(shard: Rc<Shard>) {
    loop {
        shard.budget.contended().await;
        shard.core.sleep(PRESSURE_INTERVAL).await;
        if shard.budget.is_contended() {
            shard.connections.wake_all();
        }
    }
}

async fn enforce_retention(shard: Rc<Shard>) {
    let interval = Duration::from_millis(shard.settings.log_retention_check_interval_ms);
    loop {
        shard.core.sleep(interval).await;
        let topics: Vec<_> = shard.topics().all().cloned().collect();
        for partition in topics.iter().flat_map(|topic| topic.local_partitions()) {
            if shard.is_stopping() {
                return;
            }
            partition.enforce_retention(&shard).await;
            shard.core.yield_if_needed().await;
        }
    }
}
