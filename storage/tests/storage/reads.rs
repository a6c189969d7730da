//! Reads by offset and by time agree with a list of records, wherever the bytes are.

use std::rc::Rc;

use klamm_protocol::batch::{Builder, checksum_holds, split};
use klamm_sim_machine::Crash::PowerLoss;
use klamm_storage::{Log, ReadRequest};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::rig::*;

#[derive(Debug)]
struct Case {
    /// The timestamps of each batch's records, and the size of their values.
    batches: Vec<(Vec<i64>, usize)>,
    segment_bytes: usize,
    start_percent: usize,
    /// Two offsets as percentages of the log, a size and a timestamp.
    queries: Vec<(usize, usize, usize, i64)>,
}

fn cases() -> impl Strategy<Value = Case> {
    let size = prop_oneof![0..200usize, 0..9000usize];
    let batch = (prop::collection::vec(0..1000i64, 1..5), size);
    let query = (0..100usize, 0..130usize, 0..400_000usize, 0..1100i64);
    let batches = prop::collection::vec(batch, 1..120);
    let queries = prop::collection::vec(query, 12);
    (batches, 40_000..600_000usize, 0..40usize, queries).prop_map(
        |(batches, segment_bytes, start_percent, queries)| Case {
            batches,
            segment_bytes,
            start_percent,
            queries,
        },
    )
}

async fn check(life: &Life, log: &Log, case: &Case) {
    let times: Vec<i64> = case
        .batches
        .iter()
        .flat_map(|batch| batch.0.clone())
        .collect();
    let mut ends = vec![0];
    for batch in &case.batches {
        ends.push(ends[ends.len() - 1] + batch.0.len() as i64);
    }
    let start = log.start_offset();
    for &(from, until, max_bytes, time) in &case.queries {
        let offset = start.max((from * times.len() / 100) as i64);
        let below = ends[until.min(100) * (ends.len() - 1) / 100];
        let request = ReadRequest {
            offset,
            below,
            max_bytes: max_bytes >> (time % 8),
            at_least_one: true,
        };
        let bytes = life.fetch(log, request).await.unwrap();
        let first = ends.partition_point(|&end| end <= offset) - 1;
        let batches: Vec<_> = split(&bytes).collect();
        assert_eq!(batches.is_empty(), offset >= below);
        assert!(batches.len() <= 1 || bytes.len() <= request.max_bytes);
        for (index, (header, batch)) in batches.iter().enumerate() {
            assert!(header.base_offset == ends[first + index] && header.last_offset() < below);
            assert!(checksum_holds(batch));
        }
        let whole_bytes: usize = batches.iter().map(|batch| batch.1.len()).sum();
        assert_eq!(whole_bytes, bytes.len());

        let visible = || (start..below).map(|offset| (offset, times[offset as usize]));
        let found = log.offset_for_time(time, below).await.unwrap();
        let found = found.map(|found| (found.offset, found.timestamp));
        assert_eq!(found, visible().find(|record| record.1 >= time));
        let found = log.offset_of_max_time(below).await.unwrap();
        let found = found.map(|found| (found.offset, found.timestamp));
        assert_eq!(found, visible().min_by_key(|record| -record.1));
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 40,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 100,
        ..Default::default()
    })]
    #[test]
    fn reads_agree_with_the_model(seed in 0..1000u64, case in cases()) {
        let (rig, shared) = (Rig::new(seed), Rc::new(case));
        let case = Rc::clone(&shared);
        rig.run(PowerLoss, async move |life| {
            let log = life.create(0, with_segment_bytes(case.segment_bytes)).await;
            for (times, size) in &case.batches {
                let mut builder = Builder::new();
                for &time in times {
                    builder.push(time, None, Some(&vec![7; *size]));
                }
                log.append(&checked(&mut builder), 0).unwrap();
                if times[0] % 3 == 0 {
                    life.acknowledged(&log).await.unwrap();
                }
            }
            life.acknowledged(&log).await.unwrap();
            let start = log.end_offset() * case.start_percent as i64 / 100;
            log.advance_start(start).await.unwrap();
            check(life, &log, &case).await;
        });
        // After a replay, then from saved indexes.
        for _ in 0..2 {
            let case = Rc::clone(&shared);
            rig.run(klamm_sim_machine::Crash::Kill, async move |life| {
                check(life, &life.log(0), &case).await;
                life.stop().await;
            });
        }
    }
}
