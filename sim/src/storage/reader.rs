//! Reads and look-ups, compared with the model. Those that a truncation or a deletion overlaps may
//! give the log as it was before or after, so only their errors are judged.

use klamm_storage::{Part, ReadError, ReadRequest, TimedOffset};

use super::compactor::Record;
use super::model::Model;
use super::shard::{Subject, Worker};
use crate::verdict::{Checked, Step, require};

/// Tells whether the log has only been appended to since it was made.
struct Undisturbed(u64);

impl Undisturbed {
    fn from_now(subject: &Subject) -> Self {
        Self(subject.model.borrow().truncations)
    }

    fn still(&self, model: &Model) -> bool {
        model.must_exist && !model.is_truncating() && model.truncations == self.0
    }
}

pub async fn probe(worker: &Worker, subject: &Subject) -> Step {
    let random = &worker.random;
    let (start, acknowledged) = (
        subject.log.start_offset(),
        subject.model.borrow().acknowledged,
    );
    let behind = |most: i64| random.magnitude(most.max(0) as u64 + 1) as i64 - 1;
    let offset = acknowledged - behind(acknowledged - start + 1);
    // A high watermark lies between batches.
    let below = match subject
        .model
        .borrow()
        .from(acknowledged - behind(6))
        .first()
    {
        Some(batch) if random.one_in(4) => batch.header.base_offset.min(acknowledged),
        _ => acknowledged,
    };
    match random.between(1..=8) {
        1 => look_up_time(worker, subject, offset, below).await,
        2 => look_up_max_time(worker, subject, below).await,
        _ => {
            let request = ReadRequest {
                offset,
                below,
                max_bytes: random.magnitude(256 << 10) as usize,
                at_least_one: !random.one_in(4),
            };
            read(worker, subject, request).await.map(drop)
        }
    }
}

/// Reads a log that nothing else is working on, but for appends and its deletion.
pub async fn read_all(worker: &Worker, subject: &Subject) -> Step {
    let (start, below) = (subject.log.start_offset(), subject.log.end_offset());
    let mut offset = start;
    while offset < below {
        let request = ReadRequest {
            offset,
            below,
            max_bytes: worker.random.pick(&[20 << 10, 1 << 20]),
            at_least_one: true,
        };
        let next = read(worker, subject, request).await?;
        if !subject.model.borrow().must_exist {
            return Ok(());
        }
        require!(next > offset, Unseen, "nothing comes after {offset}");
        offset = next;
    }
    let dropped = subject.model.borrow().check_deletions(start)?;
    (worker.workload.judge).add("tombstones found dropped", dropped);
    Ok(())
}

/// Gives the offset to go on from.
async fn read(worker: &Worker, subject: &Subject, request: ReadRequest) -> Step<i64> {
    let (log, undisturbed) = (&subject.log, Undisturbed::from_now(subject));
    let ReadRequest {
        offset,
        below,
        max_bytes,
        at_least_one,
    } = request;
    let start_before = log.start_offset();
    let missed_before = subject.model.borrow().missing.len();
    let result = log.read(request).await;
    let model = subject.model.borrow();
    let what = format!("reading {offset}..{below} of {}", model.label());
    let records = match result {
        Err(ReadError::Storage(error)) => return Err(worker.assess(subject, error)),
        _ if !undisturbed.still(&model) => return Ok(offset),
        Err(ReadError::OutOfRange) => {
            require!(offset < log.start_offset(), Lost, "{what}: out of range");
            return Ok(offset);
        }
        Ok(records) => records,
    };
    require!(
        offset >= start_before,
        Resurrected,
        "{what}, which starts at {start_before}"
    );
    let mut bytes = Vec::with_capacity(records.length);
    for part in &records.parts {
        match part {
            Part::Memory(part) => bytes.extend_from_slice(part),
            Part::File(range) => {
                bytes.extend(worker.workload.faults.machine.disk().read_range(range));
                worker.count("file ranges read");
            }
        }
    }
    let length = bytes.len();
    require!(
        length == records.length,
        Altered,
        "{what}: {length} bytes of {}",
        records.length
    );

    if model.config.compaction.is_some() {
        drop(model);
        // An empty answer vouches for the batches below `below`, unless it was for lack of room.
        let least_end = if records.more { offset } else { below };
        let mut model = subject.model.borrow_mut();
        let next = model.check_compacted(&what, &bytes, (offset, least_end), missed_before)?;
        worker.count("compacted reads checked");
        return Ok(next);
    }
    let mut available = model
        .from(offset)
        .iter()
        .take_while(|batch| batch.end() <= below);
    let first_bytes = available
        .clone()
        .next()
        .map_or(0, |batch| batch.bytes.len());
    let least = if at_least_one || first_bytes <= max_bytes {
        first_bytes
    } else {
        0
    };
    require!(
        (least..=max_bytes.max(least)).contains(&length),
        WrongAnswer,
        "{what}: {length} bytes, with a limit of {max_bytes} and a first batch of {first_bytes}"
    );
    let (mut rest, mut next) = (&bytes[..], offset);
    while !rest.is_empty() {
        let batch = available
            .next()
            .filter(|batch| rest.starts_with(&batch.bytes));
        require!(
            batch.is_some(),
            Altered,
            "{what}: not what was appended at {next}"
        );
        let batch = batch.expect("just required");
        (rest, next) = (&rest[batch.bytes.len()..], batch.end());
        if batch.header.base_offset >= log.start_offset() {
            let epoch = log.epoch_at(batch.header.base_offset);
            let appended_in = Some(batch.header.leader_epoch);
            require!(
                epoch == appended_in,
                WrongAnswer,
                "{what}: epoch {epoch:?} before {next}"
            );
        }
    }
    let more = available.next().is_some();
    require!(
        records.more == more,
        WrongAnswer,
        "{what}: more is not {more} at {next}"
    );
    worker.count("reads checked");
    Ok(next)
}

fn check_time(
    model: &Model,
    what: &str,
    found: Option<TimedOffset>,
    expected: Option<(i64, i64)>,
) -> Checked {
    let found = found.map(|found| (found.offset, found.timestamp, found.leader_epoch));
    let expected = expected
        .map(|(offset, timestamp)| (offset, timestamp, model.from(offset)[0].header.leader_epoch));
    let label = model.label();
    require!(
        found == expected,
        WrongAnswer,
        "{label}: {what} is {expected:?}, not {found:?}"
    );
    Ok(())
}

async fn look_up_time(worker: &Worker, subject: &Subject, near: i64, below: i64) -> Step {
    let (log, undisturbed) = (&subject.log, Undisturbed::from_now(subject));
    let nearby = subject.model.borrow().times(near, i64::MAX).next();
    let time = nearby.map_or(0, |(_, time)| time + worker.random.pick(&[-1, 0, 0, 1, 30]));
    let start = log.start_offset();
    let found = log.offset_for_time(time, below).await;
    let found = found.map_err(|error| worker.assess(subject, error))?;
    let model = subject.model.borrow();
    if undisturbed.still(&model) && start == log.start_offset() {
        if model.config.compaction.is_some() {
            let is_earlier = |offset| found.is_none_or(|found| offset < found.offset);
            let beats = |it: &Record| it.timestamp >= time && is_earlier(it.offset);
            return Ok(model.check_search(start..below, found, beats)?);
        }
        let expected = model.times(start, below).find(|record| record.1 >= time);
        let what = format!("the first of {start}..{below} from {time}");
        check_time(&model, &what, found, expected)?;
        worker.count("look-ups checked");
    }
    Ok(())
}

async fn look_up_max_time(worker: &Worker, subject: &Subject, below: i64) -> Step {
    let (log, undisturbed) = (&subject.log, Undisturbed::from_now(subject));
    let start = log.start_offset();
    let found = log.offset_of_max_time(below).await;
    let found = found.map_err(|error| worker.assess(subject, error))?;
    let model = subject.model.borrow();
    if undisturbed.still(&model) && start == log.start_offset() {
        if model.config.compaction.is_some() {
            let beats = |it: &Record| found.is_none_or(|found| it.timestamp > found.timestamp);
            return Ok(model.check_search(start..below, found, beats)?);
        }
        let expected = model.times(start, below).min_by_key(|record| -record.1);
        check_time(
            &model,
            &format!("the latest of {start}..{below}"),
            found,
            expected,
        )?;
        worker.count("look-ups checked");
    }
    Ok(())
}
