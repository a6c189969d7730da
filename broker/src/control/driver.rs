//! The task that feeds the controller its commands and does its writing. It runs on the control
//! core. Commands that arrive during one write share the next.

use std::pin::pin;
use std::rc::Rc;

use futures_util::future::{Either, select};
use kafka_protocol::ResponseError;
use klamm_controller::format::BLOCK_BYTES;
use klamm_controller::{Command, Controller, Delta, Refusal};
use klamm_runtime::{Core, oneshot};

use super::link::{Caller, Hub, Request};
use super::metadata_file::MetadataFile;
use super::{ControlError, Status};

/// Space kept in the file, so that on a full disk the node can still restart, delete topics and
/// shorten their retention. A restart writes about 40 bytes for each partition.
const SPARE_BYTES: u64 = 256 << 10;
const SPARE_BYTES_PER_PARTITION: u64 = 128;

/// What a write takes beyond its entries: its padding, and the write that records their commit.
const WRITE_OVERHEAD_BYTES: u64 = 3 * BLOCK_BYTES as u64;
const ENTRY_OVERHEAD_BYTES: u64 = 64;

pub struct Driver {
    core: Core,
    controller: Controller<Caller>,
    file: MetadataFile,
    hub: Hub,
    status: Rc<Status>,
    bytes_between_snapshots: u64,
    /// The entries proposed since the last write.
    unwritten_bytes: u64,
}

impl Driver {
    pub fn new(
        core: &Core,
        controller: Controller<Caller>,
        file: MetadataFile,
        hub: Hub,
        status: &Rc<Status>,
        bytes_between_snapshots: u64,
    ) -> Self {
        Self {
            core: core.clone(),
            controller,
            file,
            hub,
            status: Rc::clone(status),
            bytes_between_snapshots,
            unwritten_bytes: 0,
        }
    }

    /// Commits the election and `registration` in one write, and publishes the first image.
    pub async fn open(&mut self, registration: Command) -> Result<(), ControlError> {
        let random = &mut || self.core.random();
        let proposal = self.controller.decide(registration, random);
        let proposal = proposal.expect("a sole voter leads, and registers any broker");
        // Without the space, the write below says whether the disk is too full to start.
        (self
            .file
            .reserve(proposal.bytes() as u64 + self.spare_bytes()))
        .await?;
        self.controller.propose(proposal, oneshot::channel().0);
        let write = self.controller.take_write();
        (self.file.append(&write.expect("a proposal is written"))).await?;
        self.controller.written();
        let mut commit = (self.controller.take_commit()).expect("a sole voter's write commits");
        commit.delta = Delta::everything(&commit.image);
        self.hub.publish(commit).await;
        Ok(())
    }

    /// Ends when it is told to, or when the metadata cannot be written.
    pub async fn run(mut self) -> Result<(), ControlError> {
        loop {
            self.flush().await?;
            if self.file.wants_snapshot(self.bytes_between_snapshots) {
                let stored = self.controller.snapshot();
                self.file.replace(&stored, self.spare_bytes()).await?;
            }
            let Some(requests) = unless_stopped(&self.status, self.hub.requests()).await else {
                return Ok(());
            };
            for request in requests {
                self.submit(request).await?;
            }
        }
    }

    async fn submit(&mut self, Request { command, caller }: Request) -> Result<(), ControlError> {
        let adds_logs = matches!(
            command,
            Command::CreateTopics { .. } | Command::CreatePartitions { .. }
        );
        let proposal = match self.controller.decide(command, &mut || self.core.random()) {
            Ok(proposal) => proposal,
            Err(refusal) => {
                caller.send(Err(refusal));
                return Ok(());
            }
        };
        if proposal.bytes() > 0 {
            let unwritten = self.unwritten_bytes + proposal.bytes() as u64 + ENTRY_OVERHEAD_BYTES;
            let needed = unwritten + WRITE_OVERHEAD_BYTES;
            let fits = self.file.reserve(needed + self.spare_bytes()).await?
                || (!adds_logs && self.file.has_room(needed));
            if !fits {
                let message = "The disk that holds the cluster's metadata is full.";
                tracing::warn!(path = ?self.file.path(), "refusing a change: the disk is full");
                caller.send(Err(Refusal::new(ResponseError::KafkaStorageError, message)));
                return Ok(());
            }
            self.unwritten_bytes = unwritten;
        }
        self.controller.propose(proposal, caller);
        Ok(())
    }

    /// Writes until there is nothing left to write, and publishes what that commits.
    ///
    /// The last write only records the commit, and nobody waits for it. It makes sure that a write
    /// which mattered is not the file's last, where damage would pass for a torn end.
    async fn flush(&mut self) -> Result<(), ControlError> {
        self.unwritten_bytes = 0;
        loop {
            if let Some(commit) = self.controller.take_commit() {
                unless_stopped(&self.status, self.hub.publish(commit)).await;
            }
            let Some(write) = self.controller.take_write() else {
                return Ok(());
            };
            self.file.append(&write).await?;
            self.controller.written();
        }
    }

    fn spare_bytes(&self) -> u64 {
        SPARE_BYTES + SPARE_BYTES_PER_PARTITION * self.controller.image().partition_count() as u64
    }
}

async fn unless_stopped<T>(status: &Status, work: impl Future<Output = T>) -> Option<T> {
    match select(pin!(status.stop_requested()), pin!(work)).await {
        Either::Left(_) => None,
        Either::Right((output, _)) => Some(output),
    }
}
