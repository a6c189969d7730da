//! What runs on the control core, and the shards' way to it.
//!
//! One task, the driver, takes commands from the shards, has the controller decide them and writes
//! the metadata file. Another hands each committed image to every shard, and releases the replies
//! that came with it once all have applied it. So whatever a reply confirms is on disk, and shows
//! in the next answer on any connection.

mod client;
mod directories;
mod driver;
mod error;
mod files;
mod link;
mod metadata_file;
#[cfg(test)]
mod tests;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use klamm_controller::{Command, Controller, Endpoint, Registration};
use klamm_runtime::Core;
use klamm_runtime::local::Signal;
use klamm_settings::BrokerSettings;
use klamm_storage::LogDirectory;

pub use client::ControllerClient;
use directories::Directories;
use driver::Driver;
pub use error::ControlError;
pub use link::{ImageFeed, ShardLink};

/// The running control plane. Dropping it tells it to stop.
pub struct Control(Rc<Status>);

#[derive(Default)]
struct Status {
    stopping: Cell<bool>,
    ended: Cell<bool>,
    failure: RefCell<Option<ControlError>>,
    changed: Signal,
}

impl Control {
    /// Loads the metadata, or founds a cluster in empty directories, and registers this broker.
    /// All of that is durable on return, and each link's feed starts with the resulting image.
    /// `bound_ports` has the port of each of the settings' listeners.
    pub async fn open(
        core: Core,
        settings: Arc<BrokerSettings>,
        log_directories: &[LogDirectory],
        bound_ports: &[u16],
        shards: usize,
    ) -> Result<(Self, Vec<ShardLink>), ControlError> {
        let directories = Directories::open(&core, &settings, log_directories, shards).await?;
        let (file, stored) = directories.load_or_found(&core, &settings).await?;
        let identity = stored.identity();
        let controller = Controller::start(stored, Arc::clone(&settings))
            .map_err(|reason| ControlError::damaged(file.path(), reason))?;
        let claim = directories.claim(&core, &settings, identity, controller.image());
        let registration = Registration {
            id: settings.node_id,
            endpoints: endpoints(&settings, bound_ports),
            rack: settings.rack.clone(),
            directories: claim.await?,
        };

        let status = Rc::new(Status::default());
        let (hub, links) = link::connect(&core, shards);
        let snapshot_bytes = settings.metadata_log_max_record_bytes_between_snapshots;
        let mut driver = Driver::new(&core, controller, file, hub, &status, snapshot_bytes);
        driver.open(Command::RegisterBroker(registration)).await?;
        let control = Self(Rc::clone(&status));
        core.spawn(async move {
            status.failure.replace(driver.run().await.err());
            drop(directories);
            status.ended.set(true);
            status.changed.notify();
        });
        Ok((control, links))
    }

    /// Waits until the metadata can no longer be written, after which the node must stop.
    pub async fn failed(&self) -> ControlError {
        self.0.changed.wait_for(|| self.0.failure.take()).await
    }

    /// Finishes the write in flight. Commands that have not been taken up get no effect.
    pub async fn stop(&self) {
        self.0.request_stop();
        self.0.changed.wait_until(|| self.0.ended.get()).await;
    }
}

impl Drop for Control {
    fn drop(&mut self) {
        self.0.request_stop();
    }
}

impl Status {
    fn request_stop(&self) {
        self.stopping.set(true);
        self.changed.notify();
    }

    async fn stop_requested(&self) {
        self.changed.wait_until(|| self.stopping.get()).await;
    }
}

fn endpoints(settings: &BrokerSettings, bound_ports: &[u16]) -> Vec<Endpoint> {
    let listeners = settings.listeners.iter().zip(bound_ports);
    let endpoints = listeners.map(|(listener, bound_port)| Endpoint {
        listener: listener.name.clone(),
        host: listener.advertised_host.clone(),
        port: match listener.advertised_port {
            0 => *bound_port,
            port => port,
        },
    });
    endpoints.collect()
}
