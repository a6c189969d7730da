use std::collections::BTreeSet;

use fastrand::Rng;

use super::*;

const SEEDS: u64 = 400;

/// With previous targets that overlap, stray from subscriptions and name missing partitions.
fn random_problem(rng: &mut Rng, subscription_count: usize) -> Problem {
    let topic_count = rng.usize(1..8);
    let partition_counts: Vec<i32> = (0..topic_count).map(|_| rng.i32(1..30)).collect();
    let mut subscriptions = vec![BTreeSet::new(); subscription_count];
    for topic in 0..topic_count {
        for _ in 0..rng.usize(1..=subscription_count) {
            subscriptions[rng.usize(..subscription_count)].insert(topic);
        }
    }
    let member_count = subscription_count + rng.usize(..12);
    let mut members: Vec<Subscriber> = (0..member_count)
        .map(|member| Subscriber {
            subscription: member % subscription_count,
            previous: Vec::new(),
        })
        .collect();
    let holders = rng.usize(1..=member_count);
    for _ in 0..rng.usize(..150) {
        let slot = (rng.usize(..topic_count), rng.i32(-1..31));
        members[rng.usize(..holders)].previous.push(slot);
    }
    rng.shuffle(&mut members);
    Problem {
        partition_counts,
        subscriptions: subscriptions.into_iter().map(Vec::from_iter).collect(),
        members,
    }
}

/// Checks that each partition goes to exactly one subscriber.
fn checked(assignor: Assignor, problem: &Problem) -> Vec<Vec<Slot>> {
    let mut assigned = assign(assignor, problem);
    for (member, slots) in problem.members.iter().zip(&mut assigned) {
        assert!((slots.iter()).all(|slot| problem.includes(member.subscription, slot.0)));
        slots.sort_unstable();
    }
    let mut given = assigned.concat();
    given.sort_unstable();
    let counts = problem.partition_counts.iter().enumerate();
    let all = counts.flat_map(|(topic, count)| (0..*count).map(move |index| (topic, index)));
    assert_eq!(given, Vec::from_iter(all));
    assigned
}

fn with_previous(mut problem: Problem, assigned: &[Vec<Slot>]) -> Problem {
    for (member, slots) in problem.members.iter_mut().zip(assigned) {
        member.previous.clone_from(slots);
    }
    problem
}

fn kept(problem: &Problem, assigned: &[Vec<Slot>]) -> usize {
    let members = problem.members.iter().zip(assigned);
    let kept = members.map(|(it, now)| now.iter().filter(|s| it.previous.contains(s)).count());
    kept.sum()
}

#[test]
fn uniform_leaves_no_partition_that_an_emptier_subscriber_could_take() {
    for seed in 0..SEEDS {
        let problem = random_problem(&mut Rng::with_seed(seed), 1 + seed as usize % 6);
        let assigned = checked(Assignor::Uniform, &problem);
        for slots in &assigned {
            for (other, its_slots) in problem.members.iter().zip(&assigned) {
                let could_take = |slot: &Slot| problem.includes(other.subscription, slot.0);
                let is_even = slots.len() <= its_slots.len() + 1;
                assert!(is_even || !slots.iter().any(could_take), "seed {seed}");
            }
        }
        let again = checked(Assignor::Uniform, &with_previous(problem, &assigned));
        assert_eq!(again, assigned, "seed {seed}");
    }
}

#[test]
fn uniform_moves_the_fewest_partitions_among_members_that_subscribe_alike() {
    for seed in 0..SEEDS {
        let mut rng = Rng::with_seed(seed);
        let problem = random_problem(&mut rng, 1);
        let assigned = checked(Assignor::Uniform, &problem);
        let mut problem = with_previous(problem, &assigned);
        problem.members.truncate(rng.usize(1..14));
        (problem.members).extend(vec![Subscriber::default(); rng.usize(..6)]);
        problem.partition_counts[0] += rng.i32(0..20);

        let total = problem.partition_counts.iter().sum::<i32>() as usize;
        let (share, extra) = (total / problem.members.len(), total % problem.members.len());
        let loads = || problem.members.iter().map(|it| it.previous.len());
        let most_kept = loads().map(|load| load.min(share)).sum::<usize>()
            + extra.min(loads().filter(|load| *load > share).count());
        let assigned = checked(Assignor::Uniform, &problem);
        assert_eq!(kept(&problem, &assigned), most_kept, "seed {seed}");
    }
}

#[test]
fn range_cuts_each_topic_into_even_runs_in_the_members_order() {
    for seed in 0..SEEDS {
        let problem = random_problem(&mut Rng::with_seed(seed), 1 + seed as usize % 6);
        let assigned = checked(Assignor::Range, &problem);
        for (topic, count) in problem.partition_counts.iter().enumerate() {
            let runs: Vec<Vec<i32>> = (problem.members.iter().zip(&assigned))
                .filter(|(member, _)| problem.includes(member.subscription, topic))
                .map(|(_, slots)| slots.iter().filter(|it| it.0 == topic).map(|it| it.1))
                .map(Vec::from_iter)
                .collect();
            assert_eq!(runs.concat(), Vec::from_iter(0..*count), "seed {seed}");
            assert!(runs.is_sorted_by(|a, b| a.len() >= b.len()), "seed {seed}");
            assert!(runs[0].len() <= runs[runs.len() - 1].len() + 1);
        }
    }
}

#[test]
fn one_members_partitions_are_spread_over_five_hundred_that_all_differ() {
    // Each reads fifty shared topics and one of its own.
    let problem = Problem {
        partition_counts: [vec![100; 50], vec![1; 500]].concat(),
        subscriptions: (50..550)
            .map(|own| (0..50).chain([own]).collect())
            .collect(),
        members: Vec::from_iter((0..500).map(|subscription| Subscriber {
            subscription,
            previous: Vec::new(),
        })),
    };
    let everything = (0..50).flat_map(|topic| (0..100).map(move |index| (topic, index)));
    let problem = with_previous(problem, &[everything.collect()]);
    let assigned = checked(Assignor::Uniform, &problem);
    assert!(assigned.iter().all(|slots| slots.len() == 11));
    assert_eq!(kept(&problem, &assigned), 10);
}
