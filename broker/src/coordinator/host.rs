//! One partition's machine during one tenure: a task that loads it, and then appends its records,
//! releases its replies and expires its timers.
//!
//! A command runs in the task that brings it. The host's task is only woken, so it runs after the
//! other commands of that turn, and their records share a batch.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::ops::ControlFlow;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Duration;

use klamm_controller::{Image, Overrides};
use klamm_coordinator::machine::{Driver, LoadError, World};
use klamm_protocol::ErrorCode;
use klamm_protocol::batch::split;
use klamm_protocol::codec::Decompressor;
use klamm_runtime::Instant;
use klamm_storage::{AppendError, Part, ReadError, ReadRequest};

use super::callers::Caller;
use super::catalog::{NANOS_PER_MS, in_world, to_ms};
use super::service::Service;
use super::{Hosted, Surroundings};
use crate::shard::{Alarm, Inbox, Shard, Standing, Tenure};

/// How much of the log is in memory at a time while it is loaded.
const READ_BYTES: usize = 512 * 1024;
/// After a failure the log is loaded again, with a pause that doubles while loading fails.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error("its log could not be read: {0}")]
    Read(#[from] ReadError),
    #[error("its log yields nothing at offset {0}")]
    Stuck(i64),
    #[error(transparent)]
    Replay(#[from] LoadError),
    #[error("its records could not be appended: {0}")]
    Append(#[from] AppendError),
}

enum Phase<M: Hosted> {
    Refusing(ErrorCode),
    Serving(Box<Service<M>>),
}

pub struct Host<M: Hosted> {
    tenure: Tenure,
    /// The metadata that the machine has been told of.
    image: RefCell<Image>,
    phase: RefCell<Phase<M>>,
    /// Hears of the partition. Its signal wakes the task.
    inbox: Rc<Inbox>,
    /// When the task's alarm rings.
    armed_ms: Cell<u64>,
}

impl<M: Hosted> Host<M> {
    pub fn start(shard: &Rc<Shard>, tenure: Tenure, image: Image) -> Rc<Self> {
        let host = Rc::new(Self {
            tenure,
            image: RefCell::new(image),
            phase: RefCell::new(Phase::Refusing(ErrorCode::CoordinatorLoadInProgress)),
            inbox: shard.watchers.open(),
            armed_ms: Cell::new(u64::MAX),
        });
        host.tenure.watch(host.inbox.watcher);
        shard.core.spawn(Rc::clone(&host).run(Rc::clone(shard)));
        host
    }

    pub fn is_leading(&self) -> bool {
        self.tenure.standing().is_some()
    }

    pub fn submit(&self, shard: &Shard, caller: Caller<M>) {
        match (&mut *self.phase.borrow_mut(), self.tenure.standing()) {
            (_, None) => caller.refuse(ErrorCode::NotCoordinator),
            (Phase::Refusing(error), _) => caller.refuse(*error),
            (Phase::Serving(service), Some(standing)) => {
                self.in_world(shard, |world| service.handle(caller, world, standing));
                self.wake_for(shard, service);
            }
        }
    }

    /// `names` are the topics that were created, deleted or grown since the last image.
    pub fn follow(&self, shard: &Shard, image: &Image, names: &[&str], reconfigures: bool) {
        self.image.replace(image.clone());
        let (Phase::Serving(service), Some(standing)) =
            (&mut *self.phase.borrow_mut(), self.tenure.standing())
        else {
            return;
        };
        self.in_world(shard, |world| {
            service.step(world, standing, |driver| {
                if reconfigures {
                    self.configure(shard, driver, world);
                }
                if !names.is_empty() {
                    driver.topics_changed(names, world);
                }
            });
        });
        self.wake_for(shard, service);
    }

    fn wake_for(&self, shard: &Shard, service: &Service<M>) {
        if service.has_records() || next_deadline_ms(shard, service) < self.armed_ms.get() {
            self.inbox.signal.notify();
        }
    }

    async fn run(self: Rc<Self>, shard: Rc<Shard>) {
        let (name, mut pause) = (self.tenure.log.name(), FIRST_PAUSE);
        while let Err(failure) = self.serve(&shard).await
            && self.is_leading()
        {
            let unavailable = Phase::Refusing(ErrorCode::CoordinatorNotAvailable);
            if let Phase::Serving(_) = self.phase.replace(unavailable) {
                pause = FIRST_PAUSE;
            }
            tracing::error!(
                "the coordinator of {}-{} starts again in {} s: {failure}",
                name.topic,
                name.partition,
                pause.as_secs()
            );
            let ended = self.wait_until(|_| false);
            if shard.core.timeout(pause, ended).await.is_some() {
                break;
            }
            pause = LONGEST_PAUSE.min(2 * pause);
            (self.phase).replace(Phase::Refusing(ErrorCode::CoordinatorLoadInProgress));
        }
        M::coordinators(&shard).forget(name.partition, &self);
        shard.watchers.close(&self.inbox);
        (self.phase).replace(Phase::Refusing(ErrorCode::NotCoordinator));
    }

    /// Returns when the tenure is over.
    async fn serve(&self, shard: &Shard) -> Result<(), Failure> {
        let (began, end_offset) = (shard.core.now(), self.tenure.log.end_offset());
        let Some(driver) = self.load(shard, end_offset).await? else {
            return Ok(());
        };
        // The log is read while the followers catch up, but sessions must not run before members
        // can be answered.
        let committed = self.wait_until(|it| it.high_watermark >= end_offset);
        let Some(standing) = committed.await else {
            return Ok(());
        };
        self.in_world(shard, |world| {
            let timeout_ms = shard.settings.coordinator.offsets_commit_timeout_ms;
            let mut service = Box::new(Service::new(driver, end_offset, timeout_ms, world.now_ms));
            service.step(world, standing, |driver| {
                self.configure(shard, driver, world);
                driver.start(world);
            });
            self.phase.replace(Phase::Serving(service));
        });
        if end_offset > 0 {
            let (name, took) = (self.tenure.log.name(), shard.core.now() - began);
            tracing::info!("loaded {}-{} in {took:.1?}", name.topic, name.partition);
        }
        let mut alarm = None;
        self.armed_ms.set(u64::MAX);
        while (poll_fn(|context| self.poll_turn(context, shard, &mut alarm)).await?).is_continue() {
            shard.core.yield_if_needed().await;
        }
        Ok(())
    }

    /// `None` if the tenure ended meanwhile.
    async fn load(&self, shard: &Shard, end_offset: i64) -> Result<Option<Driver<M>>, Failure> {
        let log = &self.tenure.log;
        let mut driver = Driver::new(self.with_surroundings(shard, M::new));
        let mut decompressor = Decompressor::default();
        let mut offset = 0;
        while self.is_leading() {
            offset = offset.max(log.start_offset());
            let request = ReadRequest {
                offset,
                below: end_offset,
                max_bytes: READ_BYTES,
                at_least_one: true,
            };
            let records = log.read_into_memory(request).await?;
            let bytes = joined(&records.parts);
            let turn = M::coordinators(shard).replaying.take().await;
            for (_, batch) in split(&bytes) {
                driver.load(batch, &mut decompressor)?;
                shard.core.yield_if_needed().await;
            }
            drop(turn);
            if !records.more {
                return Ok(Some(driver));
            } else if records.end_offset <= offset {
                return Err(Failure::Stuck(offset));
            }
            offset = records.end_offset;
        }
        Ok(None)
    }

    /// Continues when it may have more to do at once, and breaks when the tenure is over.
    fn poll_turn<'a>(
        &self,
        context: &Context<'_>,
        shard: &'a Shard,
        alarm: &mut Option<Alarm<'a>>,
    ) -> Poll<Result<ControlFlow<()>, Failure>> {
        let (Some(standing), Phase::Serving(service)) =
            (self.watch(context), &mut *self.phase.borrow_mut())
        else {
            return Poll::Ready(Ok(ControlFlow::Break(())));
        };
        self.in_world(shard, |world| {
            if !shard.is_stopping() {
                service.expire_timers(world, standing);
            }
            service.append(shard, &self.tenure, world.wall_clock_ms)?;
            service.release(standing.high_watermark, world.now_ms);
            Ok::<_, Failure>(())
        })?;
        // An alarm that is too early stays, so that a busy partition does not touch the wheel.
        let next_ms = next_deadline_ms(shard, service);
        if next_ms < self.armed_ms.get() {
            self.armed_ms.set(next_ms);
            let deadline = Instant::from_nanos(next_ms.saturating_mul(NANOS_PER_MS));
            *alarm = Some(shard.timers.alarm(deadline));
        }
        let is_due = self.armed_ms.get() <= to_ms(shard.core.now());
        if alarm.take_if(|it| is_due || it.has_rung(context)).is_none() {
            return Poll::Pending;
        }
        self.armed_ms.set(u64::MAX);
        Poll::Ready(Ok(ControlFlow::Continue(())))
    }

    /// The present standing. The task is woken when it changes.
    fn watch(&self, context: &Context<'_>) -> Option<Standing> {
        if self.inbox.changed_slots.borrow_mut().pop().is_some() {
            self.tenure.watch(self.inbox.watcher);
        }
        self.inbox.signal.register(context.waker());
        self.tenure.standing()
    }

    /// `None` if the tenure ends first.
    async fn wait_until(&self, holds: impl Fn(Standing) -> bool) -> Option<Standing> {
        poll_fn(|context| match self.watch(context) {
            Some(standing) if !holds(standing) => Poll::Pending,
            outcome => Poll::Ready(outcome),
        })
        .await
    }

    fn in_world<T>(&self, shard: &Shard, step: impl FnOnce(&World<'_>) -> T) -> T {
        in_world(shard, &self.image.borrow(), step)
    }

    fn configure(&self, shard: &Shard, driver: &mut Driver<M>, world: &World<'_>) {
        self.with_surroundings(shard, |surroundings| {
            driver.step(world, |machine, _| machine.configure(surroundings));
        });
    }

    fn with_surroundings<T>(&self, shard: &Shard, work: impl FnOnce(&Surroundings<'_>) -> T) -> T {
        let (image, none) = (self.image.borrow(), Overrides::new());
        let settings = image.layers(&shard.settings);
        let topic = settings.topic(image.topic(M::TOPIC).map_or(&none, |it| &it.overrides));
        work(&Surroundings {
            settings,
            max_write_bytes: topic.max_message_bytes.min(topic.segment_bytes as usize),
            allowance: &M::coordinators(shard).allowance,
        })
    }
}

fn joined(parts: &[Part]) -> Vec<u8> {
    let pieces = parts.iter().map(|part| match part {
        Part::Memory(bytes) => &bytes[..],
        Part::File(_) => unreachable!("the parts were read into memory"),
    });
    Vec::from_iter(pieces).concat()
}

/// Members cannot reach a node that is stopping, so it lets none of their sessions end.
fn next_deadline_ms<M: Hosted>(shard: &Shard, service: &Service<M>) -> u64 {
    (service.next_deadline_ms(!shard.is_stopping())).unwrap_or(u64::MAX)
}
