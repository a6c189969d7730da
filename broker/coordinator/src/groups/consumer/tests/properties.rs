//! Seeded runs of members of all protocols that come, go, fall silent and lose replies, while
//! topics change and coordinators take over.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use klamm_settings::{Assignor, MigrationPolicy};

use super::actors::{Actor, Protocol, check_one_owner, settle};
use super::*;
use crate::groups::roster::Partition;
use crate::groups::{Group, GroupCoordinator};
use crate::{Allowance, Catalog};

const STEPS: usize = 300;
const SUBSCRIPTIONS: [&[&str]; 5] = [&["a"], &["a"], &["a", "b"], &["b", "c"], &[]];

pub fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// Scales with `PROPTEST_CASES`, as the other properties do.
pub fn seeds(usual_count: u64) -> impl Iterator<Item = u64> {
    const USUAL_CASES: u64 = 256;
    let count =
        usual_count * u64::from(proptest::test_runner::Config::default().cases) / USUAL_CASES;
    (0..count).inspect(|seed| println!("seed {seed}"))
}

/// All of a consumer group that is in the log, and what replay derives from that.
fn durable(machine: &GroupCoordinator) -> Option<String> {
    let Group::Consumer(group) = machine.groups.get(GROUP)? else {
        return None;
    };
    let roster = &group.roster;
    let members = roster.members.iter();
    let members = members.map(|(id, it)| (id, (&it.profile, &it.progress, roster.target_of(id))));
    let regexes = group.regexes.iter();
    let regexes = regexes.filter_map(|(text, regex)| Some((text, regex.topics.as_ref()?)));
    let state = (
        (roster.epochs, group.classic_count, group.held.bytes()),
        BTreeMap::from_iter(members),
        BTreeMap::from_iter(regexes),
        BTreeMap::from_iter(&group.instances),
        BTreeSet::from_iter(group.owners.keys()),
        BTreeSet::from_iter(roster.subscriptions.names()),
    );
    Some(format!("{state:#?}"))
}

pub fn check_log(host: &Host, rng: &mut Rng) {
    for log in [
        &host.log,
        &host.compacted_log(),
        &host.partly_compacted_log(rng),
    ] {
        let loaded = host.load(log, &Allowance::new(usize::MAX)).unwrap();
        assert_eq!(durable(loaded.machine()), durable(host.machine()));
    }
}

fn resubscribe(actor: &mut Actor, rng: &mut Rng) {
    actor.topics = pick(rng, &SUBSCRIPTIONS);
    if actor.protocol == Protocol::Consumer {
        actor.regex = pick(rng, &["", "", "a|c", "[bc]"]);
    }
    actor.start_again();
}

fn disturb(host: &mut Host, actors: &mut Vec<Actor>, protocols: &[Protocol], rng: &mut Rng) {
    let index = rng.usize(..actors.len().max(1));
    match rng.u8(..100) {
        _ if actors.is_empty() || actors.len() < 6 && rng.u8(..25) == 0 => {
            let instance_id = pick(rng, &[None, None, Some("first"), Some("second")]);
            let is_free = |_: &&str| actors.iter().all(|it| it.instance_id != instance_id);
            let mut actor = Actor::new(pick(rng, protocols), instance_id.filter(is_free));
            actor.ignores_losses = actor.protocol == Protocol::Consumer && rng.bool();
            resubscribe(&mut actor, rng);
            actors.push(actor);
        }
        0..2 => actors.remove(index).leave(host),
        2 => drop(actors.remove(index)),
        3..5 if !actors[index].is_waiting() => resubscribe(&mut actors[index], rng),
        5..7 => {
            let name = pick(rng, &["a", "b", "c"]);
            let count = host.topics.topic(name).map_or(0, |it| it.partition_count);
            // Classic members know a topic by its name alone, so for them none is made twice.
            if protocols == [Protocol::Consumer] && rng.bool() {
                host.delete_topic(name);
            } else {
                host.set_topic(name, count + rng.i32(1..3));
            }
        }
        7..9 => {
            check_log(host, rng);
            if rng.bool() {
                host.log = host.compacted_log();
            }
            host.reload();
            let starts_again = |it: &&mut Actor| it.is_waiting() || it.ignores_losses;
            (actors.iter_mut().filter(starts_again)).for_each(Actor::start_again);
        }
        9..18 => host.pass(pick(rng, &[100, 100, 1_000, 3_000, 20_000])),
        _ => actors[index].step(host, rng.u8(..10) == 0),
    }
}

fn run(seed: u64) -> usize {
    use Protocol::*;
    let rng = &mut Rng::with_seed(seed);
    let host = &mut host_with(Settings {
        consumer_assignors: vec![pick(rng, &[Assignor::Uniform, Assignor::Range])],
        consumer_migration_policy: MigrationPolicy {
            upgrade: true,
            downgrade: rng.u8(..4) > 0,
        },
        ..Settings::default()
    });
    host.topics.group_settings.consumer_assignment_interval_ms = pick(rng, &[0, 1_000]);
    let protocols = pick::<&[_]>(
        rng,
        &[
            &[Consumer],
            &[Consumer, Eager],
            &[Consumer, Cooperative, Cooperative],
        ],
    );
    let (mut actors, mut conversion_count) = (Vec::new(), 0);
    for _ in 0..STEPS {
        let was_consumer = host.machine().is_consumer_group(GROUP);
        disturb(host, &mut actors, protocols, rng);
        check_one_owner(host, &actors);
        conversion_count += usize::from(was_consumer != host.machine().is_consumer_group(GROUP));
    }

    // The dead keep their partitions for a session. A classic group learns of topics by a join.
    actors.push(Actor::new(pick(rng, protocols), None));
    for _ in 0..5 {
        settle(host, &mut actors);
        host.pass(SESSION_MS / 4);
    }
    settle(host, &mut actors);
    check_log(host, rng);
    let reads =
        |actor: &Actor, name: &str| actor.topics.contains(&name) || actor.regex.contains(name);
    for topic in host.topics.topics_from("") {
        for index in 0..topic.partition_count {
            let partition = Partition {
                topic: topic.id,
                index,
            };
            let owner = actors.iter().find(|it| it.owned.contains(&partition));
            match owner {
                Some(owner) => assert!(reads(owner, topic.name), "{partition:?} {actors:#?}"),
                None => assert!(
                    !actors.iter().any(|it| reads(it, topic.name)),
                    "{partition:?} {actors:#?}"
                ),
            }
        }
    }

    host.pass(2 * SESSION_MS);
    host.ask(2, Request::Delete(text(GROUP).into()));
    assert_eq!(
        (host.compacted_log().len(), host.allowance.held_bytes()),
        (0, 0)
    );
    assert_eq!(host.timers.len(), 1, "only the sweep's: {:?}", host.timers);
    conversion_count
}

#[test]
fn no_partition_has_two_owners_the_log_gives_the_state_and_every_group_settles() {
    let conversion_counts = Vec::from_iter(seeds(80).map(run));
    assert!(conversion_counts.iter().sum::<usize>() > conversion_counts.len());
}
