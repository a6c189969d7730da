//! When the controller gives a broker up, on a clock that the test moves.

use super::cluster::{Cluster, Logs};
use super::*;

/// Broker n's heartbeats come on connection n.
struct Watch {
    cluster: Cluster,
    liveness: Liveness,
    now_ms: u64,
    beating: Vec<i32>,
    refusing: Vec<i32>,
    probes: usize,
    /// Each broker with the time.
    fenced: Vec<(i32, u64)>,
}

impl Watch {
    fn new(cluster: Cluster, beating: &[i32]) -> Self {
        Self {
            liveness: Liveness::new(&cluster.settings, &cluster.image, 0),
            cluster,
            now_ms: 0,
            beating: beating.to_vec(),
            refusing: Vec::new(),
            probes: 0,
            fenced: Vec::new(),
        }
    }

    /// Heartbeats come at every multiple of 500 ms, and polls only when they are asked for.
    fn run_until(&mut self, end_ms: u64) {
        loop {
            self.poll();
            let beat_ms = (self.now_ms + 1).next_multiple_of(500);
            let next_ms = beat_ms.min(self.liveness.deadline_ms().unwrap());
            assert!(next_ms > self.now_ms, "it would spin");
            self.now_ms = next_ms.min(end_ms);
            if next_ms > end_ms {
                return;
            }
            if next_ms == beat_ms {
                self.beating
                    .clone()
                    .into_iter()
                    .for_each(|id| self.beat(id));
            }
        }
    }

    fn beat(&mut self, broker: i32) {
        let heartbeat = self.cluster.heartbeat(broker, Intent::Serve);
        (self.liveness).handle_heartbeat(&heartbeat, broker as u64, self.now_ms);
        self.commit(Command::Heartbeat(heartbeat));
    }

    fn commit(&mut self, command: Command) {
        self.cluster.must(command);
        (self.liveness).handle_image(&self.cluster.image, self.now_ms);
    }

    fn poll(&mut self) {
        while let Some(action) = self.liveness.poll(self.now_ms) {
            match action {
                Action::Probe(probe) => {
                    assert_eq!(probe.host, format!("broker-{}", probe.broker));
                    self.probes += 1;
                    let is_refused = self.refusing.contains(&probe.broker);
                    self.liveness.handle_probe(&probe, is_refused, self.now_ms);
                }
                Action::Submit(command) => {
                    if let Command::FenceBroker { broker, .. } = command {
                        self.fenced.push((broker, self.now_ms));
                    }
                    self.commit(command);
                }
            }
        }
    }
}

fn steady() -> Watch {
    let mut watch = Watch::new(Cluster::with_partition(&[1, 2, 3]), &[1, 2, 3]);
    watch.run_until(10_000);
    watch.probes = 0;
    watch
}

#[test]
fn a_silent_broker_is_fenced_a_session_after_its_last_heartbeat() {
    let mut watch = steady();
    watch.beating = vec![1, 3];
    watch.run_until(30_000);
    assert_eq!((watch.fenced, watch.probes), (vec![(2, 12_000)], 0));
}

#[test]
fn a_closed_connection_fences_only_with_a_refused_probe_which_may_be_the_second() {
    let mut watch = steady();
    watch.beating = vec![2, 3];
    (1..=2).for_each(|connection| watch.liveness.handle_closed(connection, 10_000));
    watch.poll();
    watch.refusing = vec![1, 3];
    watch.run_until(30_000);
    assert_eq!(watch.fenced, [(1, 10_010)]);
    assert!(watch.probes < 10);
}

#[test]
fn a_refusal_counts_for_nothing_after_a_heartbeat_or_a_restart() {
    for restarts in [false, true] {
        let mut watch = steady();
        watch.liveness.handle_closed(1, 10_000);
        let Some(Action::Probe(probe)) = watch.liveness.poll(10_000) else {
            panic!("no probe")
        };
        if restarts {
            watch.cluster.restart(1, Logs::Intact);
            watch.liveness.handle_image(&watch.cluster.image, 10_000);
        } else {
            watch.beat(1);
        }
        watch.liveness.handle_probe(&probe, true, 10_000);
        watch.run_until(20_000);
        assert_eq!(watch.fenced, []);
    }
}

#[test]
fn a_new_controller_fences_those_that_refuse_and_waits_a_session_for_the_rest() {
    for (is_broker, probe_ms) in [(true, 0), (false, 250)] {
        let mut cluster = Cluster::of(3);
        cluster.settings.is_broker = is_broker;
        let mut watch = Watch::new(cluster, &[3]);
        watch.refusing = vec![1];
        watch.run_until(10_000);
        assert_eq!(watch.fenced, [(1, probe_ms), (2, 2000)]);
    }
}

#[test]
fn a_broker_that_keeps_controllers_out_has_time_to_call_a_new_one() {
    let mut watch = Watch::new(Cluster::of(3), &[1, 2, 3]);
    watch.refusing = vec![1];
    watch.run_until(100);
    watch.beat(1);
    watch.run_until(10_000);
    assert_eq!(watch.fenced, []);
}

#[test]
fn a_broker_whose_address_refuses_the_controller_stays_once_it_is_heard() {
    let mut watch = Watch::new(Cluster::of(3), &[1, 2, 3]);
    watch.refusing = vec![1];
    watch.run_until(10_000);
    assert_eq!(watch.fenced, [(1, 250)]);
    assert!(watch.cluster.image.is_active(1));
}

#[test]
fn the_silence_that_caused_an_election_counts_against_the_old_controllers_broker() {
    for (silent_ms, beating, expected) in [
        (1000, &[2, 3][..], &[(1, 6000)][..]),
        (5000, &[2, 3], &[(1, 5666)]),
        (5000, &[1, 2, 3], &[]),
    ] {
        let mut watch = Watch::new(Cluster::of(3), beating);
        watch.now_ms = 5000;
        watch.liveness = Liveness::new(&watch.cluster.settings, &watch.cluster.image, 5000);
        watch.liveness.handle_predecessor(1, 5000 - silent_ms, 5000);
        watch.run_until(20_000);
        assert_eq!(watch.fenced, expected);
    }
}

#[test]
fn a_controller_that_was_paused_fences_only_those_that_stay_silent() {
    let mut watch = steady();
    watch.run_until(10_499);
    watch.now_ms = 70_000;
    watch.beating = vec![1, 2];
    watch.run_until(80_000);
    let [(3, at_ms)] = watch.fenced[..] else {
        panic!("{:?}", watch.fenced)
    };
    assert!((71_000..=72_000).contains(&at_ms), "{at_ms}");
}

#[test]
fn a_fencing_that_was_not_committed_is_asked_for_again() {
    let mut watch = steady();
    watch.beating = vec![2, 3];
    watch.run_until(11_999);
    let dropped = watch.liveness.poll(12_000);
    assert_eq!(dropped, Some(Action::Submit(watch.cluster.fencing(1))));
    watch.run_until(20_000);
    assert_eq!(watch.fenced, [(1, 14_000)]);
}

#[test]
fn a_lone_node_has_no_deadline_until_a_second_broker_comes() {
    let mut cluster = Cluster::of(0);
    cluster.settings = BrokerSettings::from_pairs([("node.id", "1")]).unwrap();
    cluster.must(register(1));
    let mut watch = Watch::new(cluster, &[]);
    watch.now_ms = 60_000;
    watch.poll();
    assert_eq!(watch.liveness.deadline_ms(), None);
    watch.commit(register(2));
    watch.run_until(70_000);
    assert_eq!(watch.fenced, [(1, 62_000)]);
}

#[test]
fn leadership_goes_back_at_each_interval_unless_that_is_turned_off() {
    for (is_enabled, expected) in [(true, 1), (false, 2)] {
        let mut cluster = Cluster::with_partition(&[1, 2, 3]);
        cluster.settings.auto_leader_rebalance_enable = is_enabled;
        cluster.settings.leader_imbalance_check_interval_seconds = 10;
        cluster.restart(1, Logs::Intact);
        cluster.set_isr(&[1, 2, 3]);
        let mut watch = Watch::new(cluster, &[1, 2, 3]);
        watch.run_until(9_999);
        assert_eq!(watch.cluster.partition().leader, 2);
        watch.run_until(10_001);
        assert_eq!(watch.cluster.partition().leader, expected);
    }
}
