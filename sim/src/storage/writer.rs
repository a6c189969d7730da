//! Everything that changes a log. The model learns what may happen before the log is asked, and
//! what must have happened once it answers.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use klamm_protocol::batch::{Builder, CheckedBatch, Header};
use klamm_storage::{AppendError, Appended, LogName, StorageError};
use uuid::Uuid;

use super::choices::Action;
use super::compactor::parse;
use super::model::{Batch, Model};
use super::shard::{Subject, Worker};
use crate::verdict::{Finding, Halt, Step, require};

const NO_PRODUCER: i64 = -1;
const PRODUCERS: [i64; 2] = [7, 8];
const FULL_DISK_PAUSE: Duration = Duration::from_millis(50);

pub async fn run(worker: &Worker, steps: u64) -> Step {
    for _ in 0..steps {
        let subject = match worker.subject() {
            Some(subject) => subject,
            None => create(worker).await?,
        };
        match worker.random.weighted(&worker.workload.mix.actions) {
            Action::Append => append(worker, &subject).await?,
            Action::AppendAndWait => {
                append(worker, &subject).await?;
                wait_until_acknowledged(worker, &subject).await?;
            }
            Action::Retry => retry(worker, &subject)?,
            Action::SkipSequence => skip_sequence(worker, &subject)?,
            Action::Pause => worker.pause(500).await,
            Action::NewEpoch => new_epoch(&subject),
            Action::SwitchDurability => switch_durability(worker, &subject),
            Action::Truncate => truncate(worker, &subject).await?,
            Action::Delete => delete(worker, &subject).await?,
        }
    }
    match worker.subject() {
        Some(subject) if !worker.random.one_in(4) => {
            wait_until_acknowledged(worker, &subject).await
        }
        _ => Ok(()),
    }
}

async fn create(worker: &Worker) -> Step<Rc<Subject>> {
    let slot = worker.slot();
    let name = LogName {
        topic: slot.topic.to_owned(),
        partition: slot.partition,
        topic_id: Uuid::from_u64_pair(worker.random.any(), worker.random.any()),
    };
    let config = worker.workload.mix.log_config(&worker.random);
    tracing::debug!("create {name:?} with {config:?}");
    let model = Rc::new(RefCell::new(Model::new(name.clone(), config)));
    slot.model.replace(Some(Rc::clone(&model)));
    let log = worker.store.create(name, config).await;
    let log = log.map_err(|error| worker.workload.assess(error))?;
    model.borrow_mut().must_exist = true;
    Ok(worker.adopt(log, model))
}

async fn delete(worker: &Worker, subject: &Subject) -> Step {
    tracing::debug!("delete {}", subject.model.borrow().label());
    subject.model.borrow_mut().must_exist = false;
    let deleted = subject.log.delete().await;
    deleted.map_err(|error| worker.workload.assess(error))?;
    worker.subject.take();
    worker.slot().model.take();
    worker.count("deletions");
    Ok(())
}

/// A batch of records that no other is like, as the log should store it.
fn new_batch(worker: &Worker, model: &Model, producer: i64, sequence: i32) -> Batch {
    let (random, mix) = (&worker.random, &worker.workload.mix);
    let mut builder = Builder::new()
        .base_offset(model.end)
        .leader_epoch(model.epoch);
    if producer != NO_PRODUCER {
        builder = builder.producer(producer, 0, sequence);
    }
    let count = mix.uniform_value_bytes.map_or(random.between(1..=3), |_| 1);
    let mut value = vec![0; (mix.value_bytes(random) / count) as usize];
    let timestamp = |_| worker.core.wall_clock_ms() + 10 - random.between(0..=20) as i64;
    let timestamps: Vec<i64> = (0..count).map(timestamp).collect();
    for timestamp in &timestamps {
        // Zeros look like space that was never written.
        if !random.one_in(8) {
            random.fill(&mut value);
        }
        let key = mix.keys.map_or(random.any(), |keys| random.magnitude(keys));
        let is_tombstone = mix.keys.is_some() && random.one_in(4);
        let value = (!is_tombstone).then_some(&value[..]);
        builder.push(*timestamp, Some(&key.to_be_bytes()), value);
    }
    let bytes = builder.finish();
    Batch {
        header: Header::parse(&bytes).expect("a batch was just built"),
        records: parse(&bytes).expect("a batch was just built"),
        bytes,
        syncs: model.config.flush_messages == 1,
        remembered: true,
    }
}

/// Appends `batch` as a producer sends it, without its offset and epoch.
fn offer(worker: &Worker, subject: &Subject, batch: &Batch) -> Result<Appended, AppendError> {
    let header = Header {
        base_offset: 0,
        leader_epoch: -1,
        ..batch.header
    };
    let mut bytes = batch.bytes.to_vec();
    header.seal(&mut bytes);
    let bytes = Bytes::from(bytes);
    (subject.log).append(&CheckedBatch { header, bytes }, worker.core.wall_clock_ms())
}

fn refusal(worker: &Worker, subject: &Subject, error: AppendError) -> Halt {
    match error {
        AppendError::Storage(error) => worker.assess(subject, error),
        error => {
            let label = subject.model.borrow().label();
            Finding::WrongAnswer
                .because(format!("{label}: {error}"))
                .into()
        }
    }
}

fn check_place(subject: &Subject, appended: &Appended, batch: &Batch, repeat: bool) -> Step {
    let label = subject.model.borrow().label();
    let expected = batch.header.base_offset..batch.end();
    let given = appended.base_offset..appended.end_offset;
    require!(
        appended.duplicate || !repeat,
        Doubled,
        "{label}: {expected:?} again at {given:?}"
    );
    require!(
        appended.duplicate == repeat && given == expected,
        Lost,
        "{label}: the batch for {expected:?} is said to be at {given:?}"
    );
    Ok(())
}

async fn append(worker: &Worker, subject: &Subject) -> Step {
    for _ in 0..worker.random.magnitude(4) {
        let producer = worker
            .random
            .pick(&[NO_PRODUCER, PRODUCERS[0], PRODUCERS[1]]);
        let batch = {
            let model = subject.model.borrow();
            new_batch(worker, &model, producer, model.next_sequence(producer))
        };
        let appended = loop {
            match offer(worker, subject, &batch) {
                Err(AppendError::Storage(StorageError::Full))
                    if worker.workload.faults.disk_was_full() =>
                {
                    worker.count("appends refused for space");
                    worker.core.sleep(FULL_DISK_PAUSE).await;
                }
                result => break result.map_err(|error| refusal(worker, subject, error))?,
            }
        };
        check_place(subject, &appended, &batch, false)?;
        let mut model = subject.model.borrow_mut();
        let (base, end, bytes) = (model.end, batch.end(), batch.bytes.len());
        tracing::debug!(
            producer,
            bytes,
            batch.syncs,
            "append {} {base}..{end}",
            model.label()
        );
        model.end = end;
        model.batches.push(batch);
        worker.count("batches appended");
    }
    Ok(())
}

async fn wait_until_acknowledged(worker: &Worker, subject: &Subject) -> Step {
    let outcome = || {
        let model = subject.model.borrow();
        match subject.log.failure() {
            Some(error) => Some(Err(error)),
            None => (model.acknowledged == model.end).then_some(Ok(())),
        }
    };
    let outcome = worker.changed.wait_for(outcome).await;
    outcome.map_err(|error| worker.assess(subject, error))
}

fn retry(worker: &Worker, subject: &Subject) -> Step {
    let batches = (subject.model.borrow()).repeatable(worker.random.pick(&PRODUCERS));
    if !batches.is_empty() {
        let batch = worker.random.pick(&batches);
        let appended = offer(worker, subject, &batch);
        let appended = appended.map_err(|error| refusal(worker, subject, error))?;
        check_place(subject, &appended, &batch, true)?;
        worker.count("repeats recognised");
    }
    Ok(())
}

fn skip_sequence(worker: &Worker, subject: &Subject) -> Step {
    let (producer, model) = (worker.random.pick(&PRODUCERS), subject.model.borrow());
    if model.repeatable(producer).is_empty() {
        return Ok(());
    }
    let next = model.next_sequence(producer);
    match offer(
        worker,
        subject,
        &new_batch(worker, &model, producer, next + 1),
    ) {
        Err(AppendError::OutOfOrderSequence { expected, .. }) if expected == next => Ok(()),
        Err(error) => Err(refusal(worker, subject, error)),
        Ok(_) => {
            let detail = format!("{} let producer {producer} skip {next}", model.label());
            Err(Finding::Reordered.because(detail).into())
        }
    }
}

fn new_epoch(subject: &Subject) {
    let mut model = subject.model.borrow_mut();
    model.epoch += 1;
    subject.log.begin_epoch(model.epoch);
}

fn switch_durability(worker: &Worker, subject: &Subject) {
    let mut model = subject.model.borrow_mut();
    let config = (worker.workload.mix).with_durability(model.config, &worker.random);
    tracing::debug!(
        config.flush_messages,
        config.flush_ms,
        "configure {}",
        model.label()
    );
    model.configure(config);
    subject.log.configure(config);
}

async fn truncate(worker: &Worker, subject: &Subject) -> Step {
    let _turn = subject.turn.take().await;
    let (end, offset) = {
        let mut model = subject.model.borrow_mut();
        let start = model.greatest_start.max(model.stable);
        let whole = model
            .from(start)
            .iter()
            .filter(|batch| batch.header.base_offset >= start);
        let newest_first: Vec<Header> = whole.rev().map(|batch| batch.header).collect();
        if newest_first.is_empty() {
            return Ok(());
        }
        let first_cut =
            newest_first[worker.random.magnitude(newest_first.len() as u64) as usize - 1];
        let (end, inside) = (first_cut.base_offset, first_cut.record_count as usize);
        tracing::debug!("truncate {} to {end}", model.label());
        model.begin_truncation(end);
        (end, end + worker.random.index(inside) as i64)
    };
    let truncated = subject.log.truncate_to(offset).await;
    truncated.map_err(|error| worker.assess(subject, error))?;
    {
        let (log, mut model) = (&subject.log, subject.model.borrow_mut());
        tracing::debug!("truncated {}", model.label());
        let actual = log.end_offset();
        require!(
            actual == end,
            WrongAnswer,
            "{} ends at {actual}, not {end}",
            model.label()
        );
        model.check_start(log.start_offset())?;
        model.cut(log.start_offset(), end);
        model.acknowledge(log.durable_offset())?;
    }
    new_epoch(subject);
    worker.count("truncations");
    Ok(())
}

/// Deletes records or enforces retention, while the writer goes on.
pub async fn move_start(worker: &Worker, subject: &Subject) -> Step {
    if !worker.workload.mix.moves_start {
        return Ok(());
    }
    let _turn = subject.turn.take().await;
    let (log, model) = (&subject.log, &subject.model);
    if model.borrow().is_truncating() {
        // The truncation failed, so the log's end is unknown.
        return Ok(());
    }
    let (before, below) = (log.start_offset(), model.borrow().acknowledged);
    if worker.random.one_in(2) {
        let offset = worker
            .random
            .between(before.min(below) as u64..=below as u64) as i64;
        tracing::debug!(
            "advance the start of {} to {offset}",
            model.borrow().label()
        );
        let greatest = model.borrow().greatest_start.max(offset);
        model.borrow_mut().greatest_start = greatest;
        let advanced = log.advance_start(offset).await;
        advanced.map_err(|error| worker.assess(subject, error))?;
        let least = model.borrow().least_start.max(offset);
        model.borrow_mut().least_start = least;
    } else {
        tracing::debug!(
            "enforce retention on {} below {below}",
            model.borrow().label()
        );
        model.borrow_mut().retaining = true;
        let enforced = log.enforce_retention(below).await;
        enforced.map_err(|error| worker.assess(subject, error))?;
        let mut model = model.borrow_mut();
        model.allow_retention(worker.core.wall_clock_ms());
        model.retaining = false;
    }
    let (mut model, start) = (model.borrow_mut(), log.start_offset());
    if model.must_exist && start != before {
        require!(
            start <= below,
            Lost,
            "{} starts at {start}, beyond {below}",
            model.label()
        );
        worker.count("moves of the start");
    }
    if model.must_exist {
        model.check_start(start)?;
        model.greatest_start = start;
    }
    Ok(())
}
