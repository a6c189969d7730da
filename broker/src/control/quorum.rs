//! The control core's handle on the cluster's metadata, on any kind of node. Behind it one task,
//! the driver, runs Raft, the metadata file and the connections to the controllers.

use std::cell::{Cell, RefCell};
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{Either, select};
use kafka_protocol::ResponseError;
use klamm_controller::format::peer::{Answer, Call};
use klamm_controller::{Command, Delta, Identity, Image, Outcome, QuorumStatus, Refusal, Reply};
use klamm_runtime::local::Signal;
use klamm_runtime::{Core, Instant, oneshot};
use klamm_settings::BrokerSettings;
use klamm_storage::LogDirectory;
use uuid::Uuid;

use super::directories::Directories;
use super::driver::{self, Driver};
use super::{ControlError, Monitor};

/// Dropping the last one tells the driver to stop.
#[derive(Clone)]
pub struct Quorum(Rc<Handle>);

struct Handle {
    core: Core,
    shared: Rc<Shared>,
    identity: Identity,
    directory_ids: Vec<Uuid>,
    is_alone: bool,
}

/// What the handle and the driver have in common. Each kind of waiter has a signal of its own.
#[derive(Default)]
pub(super) struct Shared {
    pub submitted: RefCell<Vec<Submission>>,
    pub is_stopping: Cell<bool>,
    pub for_driver: Signal,
    pub monitor: Option<Arc<dyn Monitor>>,
    image: RefCell<Image>,
    untaken: RefCell<Untaken>,
    committed: Signal,
    controller_changes: Cell<u64>,
    controller_changed: Signal,
    failure: RefCell<Option<ControlError>>,
    has_ended: Cell<bool>,
    ended: Signal,
}

pub(super) struct Submission {
    pub call: Call,
    /// It is not sent to a controller after this.
    pub deadline: Instant,
    /// Dropping it says that the outcome is unknown.
    pub caller: oneshot::Sender<Answer>,
}

/// The commits that the feed has yet to give.
#[derive(Default)]
enum Untaken {
    None,
    One(Delta),
    #[default]
    Several,
}

/// The committed images, in order. It never holds the driver up: what is not taken is merged.
pub struct Commits {
    shared: Rc<Shared>,
    taken: Option<Image>,
}

impl Quorum {
    /// Loads the metadata, or founds or joins a cluster. It returns once the image has all that
    /// the cluster had committed, so what that lacks was deleted. In a cluster that takes a
    /// quorum, and it waits for as long as there is none.
    pub async fn open(
        core: &Core,
        settings: Arc<BrokerSettings>,
        log_directories: &[LogDirectory],
        shards: usize,
        monitor: Option<Arc<dyn Monitor>>,
    ) -> Result<(Self, Commits), ControlError> {
        let directories = Directories::open(core, &settings, log_directories, shards).await?;
        let listener = driver::listen(core, &settings).await?;
        let (file, member) = driver::load(core, &settings, &directories, &listener).await?;
        let (identity, image) = (member.identity(), member.controller.image());
        let directory_ids = directories.claim(core, &settings, identity, image).await?;
        if let Some(monitor) = &monitor {
            monitor.opened(identity.directory_id);
            monitor.committed(image);
        }
        let shared = Rc::new(Shared {
            monitor,
            ..Shared::default()
        });
        shared.image.replace(image.clone());
        let quorum = Self(Rc::new(Handle {
            core: core.clone(),
            shared: Rc::clone(&shared),
            identity,
            directory_ids,
            is_alone: settings.is_controller && listener.is_none(),
        }));
        let commits = Commits {
            shared: Rc::clone(&shared),
            taken: None,
        };
        let driver = Driver::new(core, settings, member, file, listener, &shared);
        core.spawn(async move {
            let failure = driver.run().await.err();
            drop(directories);
            shared.end(failure);
        });
        match select(pin!(quorum.failed()), pin!(quorum.catch_up())).await {
            Either::Left((error, _)) => return Err(error),
            Either::Right(_) => {}
        }
        Ok((quorum, commits))
    }

    async fn catch_up(&self) {
        loop {
            let answer = self.call(Call::Barrier, Duration::MAX).await;
            if matches!(answer, Some(Answer::Reply { outcome: Ok(_), .. })) {
                return;
            }
            self.0.core.sleep(Duration::from_millis(100)).await;
        }
    }

    pub fn identity(&self) -> Identity {
        self.0.identity
    }

    /// The ids of the log directories, in the order of the settings.
    pub fn directory_ids(&self) -> &[Uuid] {
        &self.0.directory_ids
    }

    /// The newest committed metadata that this node has.
    pub fn image(&self) -> Image {
        self.0.shared.image.borrow().clone()
    }

    /// Whether this node is the only voter and no other node can reach it. It sets no timers then.
    pub fn is_alone(&self) -> bool {
        self.0.is_alone
    }

    /// Takes a command to the active controller, and resolves once [`Self::image`] has its effect.
    ///
    /// It is queued by this call, and dropping the future does not take it back. It is never sent
    /// again if it may have run: `RequestTimedOut` says that the outcome is unknown.
    pub fn submit(
        &self,
        command: Command,
        timeout: Duration,
    ) -> impl Future<Output = Outcome<Reply>> + use<> {
        let answer = self.call(Call::Command(command), timeout);
        async move {
            match answer.await {
                Some(Answer::Reply { outcome, .. }) => outcome,
                _ => Err(unanswered()),
            }
        }
    }

    /// Asks the active controller.
    pub async fn describe(&self, timeout: Duration) -> Outcome<QuorumStatus> {
        match self.call(Call::Describe, timeout).await {
            Some(Answer::Status(status)) => Ok(status),
            _ => Err(unanswered()),
        }
    }

    fn call(&self, call: Call, timeout: Duration) -> impl Future<Output = Option<Answer>> + use<> {
        let (core, shared) = (self.0.core.clone(), &self.0.shared);
        let timeout = Some(timeout).filter(|it| !self.0.is_alone && *it != Duration::MAX);
        let deadline = core.now() + timeout.unwrap_or(Duration::MAX);
        let (caller, answer) = oneshot::channel();
        if !shared.is_stopping.get() {
            shared.submitted.borrow_mut().push(Submission {
                call,
                deadline,
                caller,
            });
            shared.for_driver.notify();
        }
        async move {
            match timeout {
                Some(_) => core.timeout(deadline - core.now(), answer).await?,
                None => answer.await,
            }
        }
    }

    /// Resolves when this node next finds an active controller, after this call.
    pub fn controller_changed(&self) -> impl Future<Output = ()> + use<> {
        let shared = Rc::clone(&self.0.shared);
        let seen = shared.controller_changes.get();
        async move {
            let has_changed = || shared.controller_changes.get() != seen;
            shared.controller_changed.wait_until(has_changed).await;
        }
    }

    /// Waits until the metadata can no longer be kept, after which the node must stop.
    pub async fn failed(&self) -> ControlError {
        let shared = &self.0.shared;
        shared.ended.wait_for(|| shared.failure.take()).await
    }

    /// Hands Raft's lead to another voter, and finishes writing.
    pub async fn stop(&self) {
        let shared = &self.0.shared;
        shared.request_stop();
        shared.ended.wait_until(|| shared.has_ended.get()).await;
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.shared.request_stop();
    }
}

impl Commits {
    /// The newest image and how it differs from the last; the first differs in everything. `None`
    /// once the driver has ended. Dropping the future loses nothing.
    pub async fn next(&mut self) -> Option<(Image, Delta)> {
        let shared = &self.shared;
        let has_news = || !matches!(*shared.untaken.borrow(), Untaken::None);
        (shared
            .committed
            .wait_until(|| has_news() || shared.has_ended.get()))
        .await;
        let image = shared.image.borrow().clone();
        let delta = match (shared.untaken.replace(Untaken::None), &self.taken) {
            (Untaken::None, _) => return None,
            (_, None) => Delta::everything(&image),
            (Untaken::One(delta), _) => delta,
            (Untaken::Several, Some(before)) => Delta::between(before, &image),
        };
        self.taken = Some(image.clone());
        Some((image, delta))
    }
}

impl Shared {
    pub fn publish(&self, image: &Image, delta: Delta) {
        if self.image.replace(image.clone()).offset() != image.offset() {
            self.untaken.replace_with(|untaken| match untaken {
                Untaken::None => Untaken::One(delta),
                _ => Untaken::Several,
            });
            self.committed.notify();
        }
    }

    pub fn note_new_controller(&self) {
        (self.controller_changes).set(self.controller_changes.get() + 1);
        self.controller_changed.notify();
    }

    fn request_stop(&self) {
        self.is_stopping.set(true);
        self.for_driver.notify();
    }

    fn end(&self, failure: Option<ControlError>) {
        self.failure.replace(failure);
        self.is_stopping.set(true);
        self.submitted.take();
        self.has_ended.set(true);
        self.ended.notify();
        self.committed.notify();
    }
}

fn unanswered() -> Refusal {
    let message = "No answer came from an active controller, so the outcome is unknown.";
    Refusal::new(ResponseError::RequestTimedOut, message)
}
