//! The two ends of a command that waits for its reply. They may be on different shards.

use klamm_coordinator::machine::Machine;
use klamm_protocol::ErrorCode;
use klamm_runtime::oneshot;

/// What the sender of a command hears first.
pub enum Progress<R> {
    Answered(R),
    /// The machine answers in a later turn, and the command's memory is free.
    Parked {
        reply: oneshot::Receiver<R>,
        /// Stands in for a reply that is not coming.
        refusal: R,
    },
}

pub struct Caller<M: Machine> {
    pub command: M::Command,
    progress: oneshot::Sender<Progress<M::Reply>>,
}

impl<M: Machine> Caller<M> {
    pub fn new(command: M::Command) -> (Self, oneshot::Receiver<Progress<M::Reply>>) {
        let (progress, heard) = oneshot::channel();
        (Self { command, progress }, heard)
    }

    pub fn refuse(self, error: ErrorCode) {
        let refusal = M::refusal(&self.command, error);
        self.progress.send(Progress::Answered(refusal));
    }

    pub fn park(self) -> Recipient<M> {
        let (sender, reply) = oneshot::channel();
        let refusal = M::refusal(&self.command, ErrorCode::NotCoordinator);
        drop(self.command);
        self.progress.send(Progress::Parked { reply, refusal });
        Recipient::Parked(sender)
    }
}

pub enum Recipient<M: Machine> {
    Waiting(Caller<M>),
    Parked(oneshot::Sender<M::Reply>),
}

impl<M: Machine> Recipient<M> {
    pub fn answer(self, reply: M::Reply) {
        match self {
            Self::Waiting(caller) => caller.progress.send(Progress::Answered(reply)),
            Self::Parked(sender) => sender.send(reply),
        }
    }

    /// A parked command is told NOT_COORDINATOR whatever the error.
    pub fn refuse(self, error: ErrorCode) {
        if let Self::Waiting(caller) = self {
            caller.refuse(error);
        }
    }
}
