//! The metadata file as the driver uses it: one job at a time, which nothing waits for.

use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use klamm_controller::{Append, Stored};
use klamm_runtime::{Core, Instant};

use crate::control::ControlError;
use crate::control::metadata_file::MetadataFile;
use crate::control::quorum::Shared;

const FULL_DISK_PAUSE: Duration = Duration::from_secs(1);

type Job = LocalBoxFuture<'static, (MetadataFile, Result<Done, ControlError>)>;

pub enum Done {
    Written,
    /// With whether the disk had the space.
    Reserved(bool),
    Replaced,
}

pub struct Disk {
    core: Core,
    /// `None` while a job has it.
    file: Option<MetadataFile>,
    job: Option<(Job, Instant)>,
}

impl Disk {
    pub fn new(core: &Core, file: MetadataFile) -> Self {
        Self {
            core: core.clone(),
            file: Some(file),
            job: None,
        }
    }

    /// A job can start only when this gives the file.
    pub fn idle(&self) -> Option<&MetadataFile> {
        self.file.as_ref()
    }

    pub fn busy_for(&self) -> Duration {
        (self.job.as_ref()).map_or(Duration::ZERO, |(_, since)| self.core.now() - *since)
    }

    pub fn poll_done(&mut self, context: &mut Context<'_>) -> Poll<Result<Done, ControlError>> {
        let Some((job, _)) = &mut self.job else {
            return Poll::Pending;
        };
        let (file, done) = ready!(job.poll_unpin(context));
        (self.file, self.job) = (Some(file), None);
        Poll::Ready(done)
    }

    pub fn reserve(&mut self, bytes: u64) {
        self.start(async move |file| file.reserve(bytes).await.map(Done::Reserved));
    }

    /// What others have committed cannot be refused. So with `waits_until_stop`, a write that the
    /// disk has no room for waits for room, where it would otherwise be tried and fail.
    pub fn write(
        &mut self,
        append: Append,
        spare_bytes: u64,
        waits_until_stop: Option<Rc<Shared>>,
    ) {
        let core = self.core.clone();
        self.start(async move |file| {
            let frame = file.frame(&append);
            let bytes = frame.len() as u64;
            let may_wait = || (waits_until_stop.as_ref()).is_some_and(|it| !it.is_stopping.get());
            let mut has_warned = false;
            while !file.reserve(bytes + spare_bytes).await? && !file.has_room(bytes) && may_wait() {
                if !std::mem::replace(&mut has_warned, true) {
                    tracing::warn!(path = ?file.path(), "the metadata waits: the disk is full");
                }
                core.sleep(FULL_DISK_PAUSE).await;
            }
            file.append(frame).await.map(|()| Done::Written)
        });
    }

    pub fn replace(&mut self, stored: Stored, spare_bytes: u64) {
        self.start(async move |file| {
            let replaced = file.replace(&stored, spare_bytes).await;
            replaced.map(|()| Done::Replaced)
        });
    }

    fn start(
        &mut self,
        job: impl AsyncFnOnce(&mut MetadataFile) -> Result<Done, ControlError> + 'static,
    ) {
        let mut file = self.file.take().expect("one job runs at a time");
        let job = async move {
            let done = job(&mut file).await;
            (file, done)
        };
        self.job = Some((job.boxed_local(), self.core.now()));
    }
}
