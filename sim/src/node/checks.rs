//! Judges the history of records against the logs that are left. Each check stands alone.

use std::collections::BTreeMap;

use super::history::{FinalLogs, History, Placed};
use crate::verdict::{Checked, Finding, require};

pub fn records(history: &History, logs: &FinalLogs) -> Checked {
    let left = logs.values().flat_map(|log| &log.records);
    let all = (history.acknowledged.iter())
        .chain(&history.shown)
        .chain(left);
    let all: Vec<Placed> = all.copied().collect();
    still_there(history, &history.acknowledged, logs, Finding::Lost)?;
    still_there(history, &history.shown, logs, Finding::ShownThenLost)?;
    one_record_at_each_offset(&all)?;
    one_offset_for_each_record(&all)?;
    streams_keep_their_order(history, &all)
}

/// Whether a log may start where it does is checked as it is read.
fn still_there(
    history: &History,
    promised: &[Placed],
    logs: &FinalLogs,
    finding: Finding,
) -> Checked {
    for placed in promised
        .iter()
        .filter(|it| !history.may_be_deleted(it.partition.0))
    {
        let is_there = logs.get(&placed.partition).is_some_and(|log| {
            let Ok(index) = usize::try_from(placed.offset - log.start_offset) else {
                return true;
            };
            log.records
                .get(index)
                .is_some_and(|found| found.record == placed.record)
        });
        if !is_there {
            return Err(finding.because(format_args!("{placed:?}")));
        }
    }
    Ok(())
}

fn one_record_at_each_offset(all: &[Placed]) -> Checked {
    let mut seen = BTreeMap::new();
    for placed in all {
        let first = *seen
            .entry((placed.partition, placed.offset))
            .or_insert(placed.record);
        require!(
            first == placed.record,
            TwoValuesAtOneOffset,
            "{placed:?}, and record {first}"
        );
    }
    Ok(())
}

fn one_offset_for_each_record(all: &[Placed]) -> Checked {
    let mut seen = BTreeMap::new();
    for placed in all {
        let first = *seen.entry(placed.record).or_insert(placed.offset);
        require!(
            first == placed.offset,
            Doubled,
            "{placed:?}, and at offset {first}"
        );
    }
    Ok(())
}

fn streams_keep_their_order(history: &History, all: &[Placed]) -> Checked {
    let stream = |placed: &Placed| (placed.partition, history.sent[placed.record].stream);
    let mut sorted = all.to_vec();
    sorted.sort_by_key(|placed| (stream(placed), placed.offset));
    for pair in sorted
        .windows(2)
        .filter(|pair| stream(&pair[0]) == stream(&pair[1]))
    {
        require!(pair[0].record <= pair[1].record, Reordered, "{pair:?}");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use uuid::Uuid;

    use super::super::history::{FinalLog, Sent};
    use super::*;

    /// Records are given as `(offset, record)`, all of one stream. `left` starts at offset 1.
    fn finding(
        acknowledged: &[(i64, usize)],
        shown: &[(i64, usize)],
        left: &[usize],
    ) -> Option<Finding> {
        let partition = (Uuid::max(), 0);
        let placed = |(offset, record)| Placed {
            partition,
            offset,
            record,
            reign: None,
        };
        let mut history = History::default();
        history.see_topic(partition.0, "topic", 1);
        history.sent = vec![
            Sent {
                partition,
                stream: 0,
                value_checksum: 0
            };
            4
        ];
        history.acknowledged = acknowledged.iter().copied().map(placed).collect();
        history.shown = shown.iter().copied().map(placed).collect();
        let log = FinalLog {
            start_offset: 1,
            records: (1..).zip(left.iter().copied()).map(placed).collect(),
        };
        let violation = records(&history, &[(partition, log)].into()).err();
        violation.map(|violation| violation.finding)
    }

    #[test]
    fn each_check_sees_its_fault() {
        assert_eq!(finding(&[(0, 0), (1, 1)], &[(2, 3)], &[1, 3]), None);
        assert_eq!(finding(&[(2, 2)], &[], &[1]), Some(Finding::Lost));
        assert_eq!(finding(&[], &[(1, 2)], &[1]), Some(Finding::ShownThenLost));
        assert_eq!(
            finding(&[(0, 0)], &[(0, 1)], &[]),
            Some(Finding::TwoValuesAtOneOffset)
        );
        assert_eq!(finding(&[(1, 1)], &[], &[1, 1]), Some(Finding::Doubled));
        assert_eq!(finding(&[], &[], &[2, 1]), Some(Finding::Reordered));
    }
}
