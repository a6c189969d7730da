//! What the control core asks every shard before it speaks for the broker: which replicas it has,
//! and whether it is making progress.

use std::time::Duration;

use futures_util::FutureExt;
use klamm_controller::{LogHealth, PartitionId};
use klamm_runtime::queue::{self, Receiver, Sender};
use klamm_runtime::{Core, oneshot};

/// One of each kind.
const OPEN_QUESTIONS: usize = 2;

#[derive(Default)]
pub struct Holdings {
    pub logs: Vec<Holding>,
    /// Damage may have taken others without a trace.
    pub is_incomplete: bool,
}

/// One of a shard's logs.
pub struct Holding {
    pub partition: PartitionId,
    /// Its position in `log.dirs`.
    pub directory: usize,
    pub health: LogHealth,
}

enum Question {
    Holdings(oneshot::Sender<Holdings>),
    StalledFor(oneshot::Sender<Duration>),
}

/// A shard's end.
pub struct RollCall(Receiver<Question>);

impl RollCall {
    /// Runs from the end of recovery until the control core is gone. `stalled_for` is the longest
    /// that any of the shard's journals has been waiting for its disk.
    pub async fn answer(
        mut self,
        holdings: impl Fn() -> Holdings,
        stalled_for: impl Fn() -> Duration,
    ) {
        while let Some(question) = self.0.receive().await {
            match question {
                Question::Holdings(answer) => answer.send(holdings()),
                Question::StalledFor(answer) => answer.send(stalled_for()),
            }
        }
    }
}

/// The control core's end, for one shard.
pub(super) struct Respondent {
    questions: Sender<Question>,
    awaited: Option<oneshot::Receiver<Duration>>,
    /// Counted in rounds, so that a pause of the whole process is not blamed on the shard.
    silent_for: Duration,
    disk_stalled_for: Duration,
}

pub(super) fn connect(core: &Core) -> (Respondent, RollCall) {
    let (inlet, questions) = queue::channel(OPEN_QUESTIONS);
    let respondent = Respondent {
        questions: inlet.bind(core),
        awaited: None,
        silent_for: Duration::ZERO,
        disk_stalled_for: Duration::ZERO,
    };
    (respondent, RollCall(questions))
}

impl Respondent {
    /// Waits for the shard's recovery. `None` if the shard has ended.
    pub fn holdings(&self) -> impl Future<Output = Option<Holdings>> + use<> {
        let questions = self.questions.clone();
        async move {
            let (answer, holdings) = oneshot::channel();
            questions.send(Question::Holdings(answer)).await.ok()?;
            holdings.await
        }
    }

    /// How long the shard or one of its disks is known to have been stuck. It is called once in
    /// each `round`, and never waits: it takes the last answer and asks again.
    pub fn stuck_for(&mut self, round: Duration) -> Duration {
        self.silent_for += round;
        if let Some(answer) = self.awaited.as_mut().and_then(FutureExt::now_or_never) {
            self.awaited = None;
            if let Some(stalled_for) = answer {
                (self.silent_for, self.disk_stalled_for) = (Duration::ZERO, stalled_for);
            }
        }
        if self.awaited.is_none() {
            let (answer, awaited) = oneshot::channel();
            // A question that cannot be sent is dropped, and counts as unanswered.
            drop(self.questions.try_send(Question::StalledFor(answer)));
            self.awaited = Some(awaited);
        }
        self.silent_for.max(self.disk_stalled_for)
    }
}
