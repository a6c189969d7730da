//! A shard: one core with its own partitions, journals, connections and waiting requests.
//!
//! Nothing here is shared with another core. Shards reach each other through [`peers`] alone.

mod appends;
mod budget;
mod cleaner;
mod life;
mod metadata;
mod newcomers;
mod partition;
mod peers;
mod routing;
mod stores;
mod timers;
mod topics;
mod watches;
pub mod wheel;

use std::cell::{Cell, Ref, RefCell};
use std::sync::Arc;

use klamm_protocol::ErrorCode;
use klamm_protocol::batch::Validator;
use klamm_runtime::Core;
use klamm_settings::BrokerSettings;
use klamm_storage::StorageError;

pub use self::appends::{Acks, Appender, Cause, Demand, Outcome, Ticket};
pub use self::budget::{Account, Budget};
pub use self::life::{Plan, Reports, run};
pub use self::newcomers::Sender;
pub use self::partition::{Answer, NO_EPOCH, Partition, Standing, Tenure};
pub use self::peers::Wiring;
pub use self::routing::{Address, ByShard};
pub use self::timers::Alarm;
pub use self::topics::{Place, Topic};
pub use self::watches::{Inbox, Watch, Watcher};
use crate::api::fetch::Sessions;
use crate::connection::Connections;
use crate::control::ControllerClient;
use crate::coordinator::Coordinators;
use crate::coordinator::groups::GroupCoordinator;
use crate::replication::Replication;

pub struct Shard {
    pub index: usize,
    pub core: Core,
    pub settings: Arc<BrokerSettings>,
    pub controller: ControllerClient,
    pub budget: Budget,
    pub timers: timers::Timers,
    pub appends: appends::Appends,
    pub watchers: watches::Watchers,
    pub sessions: RefCell<Sessions>,
    pub validator: RefCell<Validator>,
    pub groups: Coordinators<GroupCoordinator>,
    pub connections: Connections,
    pub replication: Replication,
    newcomers: RefCell<newcomers::Newcomers>,
    peers: peers::Peers,
    stores: stores::Stores,
    metadata: metadata::Metadata,
    topics: RefCell<topics::Topics>,
    stopping: Cell<bool>,
}

impl Shard {
    pub fn topics(&self) -> Ref<'_, topics::Topics> {
        self.topics.borrow()
    }

    pub fn is_stopping(&self) -> bool {
        self.stopping.get()
    }
}

/// What a client is told of a storage error.
pub fn error_code(error: &StorageError) -> ErrorCode {
    match error {
        StorageError::Gone => ErrorCode::NotLeaderOrFollower,
        _ => ErrorCode::KafkaStorageError,
    }
}
