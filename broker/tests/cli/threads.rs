//! Which CPUs the cores run on, as the kernel reports it.

use klamm_runtime::process;

use crate::*;

const DEDICATED: &str = "control.core.dedicated=true";

/// `klamm serve`, confined to `cpus`.
fn serve(place: &Place, cpus: &[usize]) -> Command {
    let list: Vec<String> = cpus.iter().map(usize::to_string).collect();
    place.serve_under(&["taskset", "--cpu-list", &list.join(",")])
}

/// The CPUs that each core may run on: the control core's first, then each shard's.
fn affinities(cpus: &[usize], settings: &str) -> Vec<Vec<usize>> {
    let place = Place::with(settings);
    let node = start(serve(&place, cpus));
    let mut cores = Vec::new();
    for task in std::fs::read_dir(format!("/proc/{}/task", node.id())).unwrap() {
        // A helper thread may have ended since it was listed.
        let Ok(status) = std::fs::read_to_string(task.unwrap().path().join("status")) else {
            continue;
        };
        let field = |name| {
            status
                .lines()
                .find_map(|line| line.strip_prefix(name))
                .unwrap()
                .trim()
        };
        let name = field("Name:");
        let ranges = field("Cpus_allowed_list:").split(',');
        let allowed = ranges.flat_map(|range| {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            first.parse::<usize>().unwrap()..=last.parse().unwrap()
        });
        if name == "klamm-control" || name.starts_with("klamm-shard-") {
            cores.push((name.to_owned(), allowed.collect()));
        }
    }
    cores.sort();
    // A thread that a core starts has the core's name, and must share its CPUs.
    cores.dedup();
    assert_eq!(cores[0].0, "klamm-control");
    cores.into_iter().map(|(_, allowed)| allowed).collect()
}

#[test]
fn one_cpu_gives_one_shard_and_no_cpu_to_the_controller_alone() {
    let only = *process::cpus().unwrap().allowed.last().unwrap();
    assert_eq!(affinities(&[only], ""), [[only], [only]]);
    let output = finish(serve(&Place::with(DEDICATED), &[only]), 1);
    assert_says(
        &output,
        r#"control.core.dedicated="true" (server.properties:1): it must be auto or false"#,
    );
}

#[test]
fn two_cpus_give_two_pinned_shards_or_one_and_the_controller() {
    let cpus = process::cpus().unwrap();
    assert!(cpus.usable >= 2, "this test needs two CPUs");
    let two = [cpus.allowed[0], cpus.allowed[1]];
    let [first, second] = two;
    for backend in ["auto", "portable"] {
        let placed = |setting| affinities(&two, &format!("io.backend={backend}\n{setting}"));
        assert_eq!(placed(""), [&two[..], &[first], &[second]]);
        assert_eq!(placed(DEDICATED), [[first], [second]]);
        assert_eq!(placed("num.shards=3"), [two; 4]);
    }
}
