"""Cuts, kills, wiped disks and restarts under load, each followed by the whole check of the history."""

import base64
import contextlib
import re
import shutil
from collections import Counter
from functools import partial

import pytest

from harness import Party
from support import batches, history
from support.replicas import ask, create_topic, quorum, request_topic, settle, until, wait_until_unlisted
from support.samples import MIB
from support.traffic import Traffic
from support.witness import Witness

# Each broker leads one partition and follows two.
ASSIGNMENTS = ([1, 2, 3], [2, 3, 1], [3, 1, 2])

BOTH_LAYOUTS = pytest.mark.parametrize("controllers", [0, 3], ids=["combined", "separate"])


class Trial:
    """A cluster with one topic under load."""

    def __init__(self, cluster, topic, traffic, witness):
        self.cluster, self.topic, self.traffic, self.witness = cluster, topic, traffic, witness

    def settle(self, without=None):
        return settle(self.cluster, self.topic, self.cluster.brokers - {without})

    def active_controller(self):
        return quorum(self.cluster).leader_id

    def plain_leader(self):
        """A broker that leads a partition and is not the active controller."""
        active = self.active_controller()
        return next(leader for leader in self.settle() if leader != active)

    def strike(self, fault, *arguments):
        """Applies a fault while every producer is at full speed."""
        self.traffic.wait_for_progress()
        fault(*arguments)
        self.traffic.slow_down()

    def go_on_without(self, node_id):
        """The node is fenced and replaced everywhere, and every producer carries on."""
        wait_until_unlisted(self.cluster, node_id, asking=min(self.cluster.brokers - {node_id}))
        self.settle(without=node_id)
        self.traffic.wait_for_progress()
        self.traffic.slow_down()

    def require_election(self, before):
        """Another controller takes over, and can change the metadata."""
        asking = min(self.cluster.brokers - {before.leader_id})
        wire = ask(self.cluster, asking)

        def has_taken_over():
            now = wire.quorum()
            return now and now.leader_id != before.leader_id and now.leader_epoch > before.leader_epoch

        until(self.cluster, "another active controller", has_taken_over)
        assert not request_topic(wire, [[asking]]).error_code

    def recover(self):
        """Every node is back, has the metadata that is committed now, and is in sync."""
        self.cluster.heal()
        self.cluster.start()
        self.settle()
        committed = quorum(self.cluster).high_watermark

        def all_caught_up():
            voters = quorum(self.cluster).current_voters
            return {
                voter.replica_id for voter in voters if voter.log_end_offset >= committed
            } == self.cluster.controllers

        until(self.cluster, "every controller to catch up", all_caught_up)

    def check(self):
        self.traffic.wait_for_progress()
        log = self.traffic.finish_and_check()
        self.settle()
        self.stop_brokers()
        self.witness.end()
        self.check_replicas(log)
        self.log = log

    def check_replicas(self, log):
        found = self.witness.breaches()
        for partition, end_offset in Counter(partition for partition, _ in log).items():
            replicas = {
                node_id: batches.stored(self.cluster.nodes[node_id].log_directory / f"{self.topic.name}-{partition}")
                for node_id in self.cluster.brokers
            }
            served = self.witness.served[partition]
            assert {node_id for node_id, _ in served} == self.cluster.brokers
            found += history.of_replicas(partition, replicas, served, end_offset)
        history.require_none(found)

    def stop_brokers(self):
        cluster = self.cluster
        if cluster.nodes[1].name == "kafka" and cluster.controllers == cluster.brokers:
            # Kafka's last node would wait five minutes for a quorum. Its segments are whole without a clean stop.
            cluster.stop(1)
            cluster.stop(2)
            cluster.kill(3)
        else:
            cluster.stop(*cluster.brokers)


@pytest.fixture
def under_load(start_cluster, inside, pytestconfig):
    """The history is checked at the end of the `with` block."""

    @contextlib.contextmanager
    def run(controllers=0, assignments=ASSIGNMENTS):
        cluster = start_cluster({"num.shards": 2}, separate_controllers=controllers)
        topic = create_topic(cluster, *assignments, configs={"segment.bytes": 2 * MIB})
        traffic = Traffic(cluster, topic.name, topic.partitions, inside, pytestconfig.getoption("seed"))
        with Witness(cluster, topic) as witness, traffic:
            trial = Trial(cluster, topic, traffic, witness)
            yield trial
            trial.check()

    return run


@pytest.fixture
def rounds(pytestconfig):
    return range(pytestconfig.getoption("rounds"))


def test_a_broker_cut_off_from_everyone(under_load, rounds):
    with under_load() as trial:
        for _ in rounds:
            victim = trial.plain_leader()
            trial.strike(trial.cluster.cut, victim, Party.EVERYONE)
            trial.go_on_without(victim)
            with pytest.raises(TimeoutError):
                trial.cluster.nodes[victim].connect(timeout_seconds=0.1)
            trial.recover()


def test_a_broker_cut_off_from_the_other_brokers(under_load, rounds):
    """It keeps the partitions that it leads, which refuse writes until the cut ends, and drops out of the others."""
    with under_load() as trial:
        for _ in rounds:
            victim, cluster = trial.plain_leader(), trial.cluster
            expected = [{victim} if leader == victim else cluster.brokers - {victim} for leader in trial.settle()]
            trial.strike(cluster.cut, victim, Party.BROKERS)
            until(cluster, "the in-sync replicas to shrink", partial(has_in_sync, trial, victim, expected))
            assert ask(cluster, victim).brokers() == cluster.brokers
            trial.recover()


def has_in_sync(trial, asking, expected):
    return [set(partition.isr_nodes) for partition in ask(trial.cluster, asking).partitions(trial.topic)] == expected


@pytest.mark.parametrize(
    ("controllers", "parties"),
    [(0, Party.CONTROLLERS), (3, Party.CONTROLLERS), (0, Party.CONTROLLERS | Party.BROKERS)],
    ids=["combined", "separate", "and the brokers"],
)
def test_a_broker_cut_off_from_the_controllers(under_load, rounds, controllers, parties):
    """Clients still reach it, and it never learns that it has been replaced."""
    with under_load(controllers) as trial:
        for _ in rounds:
            victim = trial.plain_leader()
            trial.strike(trial.cluster.cut, victim, parties)
            trial.go_on_without(victim)
            stale, current = (ask(trial.cluster, n).partitions(trial.topic) for n in (victim, victim % 3 + 1))
            assert any(old.leader_epoch < new.leader_epoch for old, new in zip(stale, current, strict=True))
            trial.recover()


@BOTH_LAYOUTS
@pytest.mark.parametrize("fault", ["cut", "kill"])
def test_losing_the_active_controller(under_load, rounds, controllers, fault):
    with under_load(controllers) as trial:
        for _ in rounds:
            before = quorum(trial.cluster)
            trial.strike(getattr(trial.cluster, fault), before.leader_id)
            trial.go_on_without(before.leader_id)
            trial.require_election(before)
            trial.recover()


def test_killing_a_leader(under_load, rounds):
    with under_load() as trial:
        for _ in rounds:
            victim = trial.plain_leader()
            trial.strike(trial.cluster.kill, victim)
            trial.go_on_without(victim)
            trial.recover()


def test_killing_a_follower(under_load, rounds):
    with under_load(3, assignments=([1, 2, 3], [2, 1, 3])) as trial:
        for _ in rounds:
            assert 3 not in trial.settle()
            trial.strike(trial.cluster.kill, 3)
            trial.go_on_without(3)
            trial.recover()


@BOTH_LAYOUTS
def test_killing_all_at_once(under_load, rounds, controllers):
    with under_load(controllers) as trial:
        for _ in rounds:
            epoch = quorum(trial.cluster).leader_epoch
            trial.strike(trial.cluster.kill, *trial.cluster.nodes)
            trial.recover()
            assert quorum(trial.cluster).leader_epoch > epoch


def kill_and_wipe(cluster, node_id):
    cluster.kill(node_id)
    shutil.rmtree(cluster.nodes[node_id].log_directory)


def test_wiping_every_brokers_disk_in_turn(under_load, rounds):
    with under_load(3) as trial:
        for _ in rounds:
            for node_id in trial.cluster.brokers:
                trial.strike(kill_and_wipe, trial.cluster, node_id)
                wait_until_unlisted(trial.cluster, node_id, asking=node_id % 3 + 1)
                trial.recover()


@pytest.mark.klamm_only
def test_wiping_every_combined_nodes_disk_in_turn(under_load, rounds):
    def votes_with_its_new_disk(node_id):
        properties = (trial.cluster.nodes[node_id].log_directory / "meta.properties").read_text()
        directory_id = base64.urlsafe_b64decode(re.search(r"directory\.id=(\S+)", properties)[1] + "==")
        return directory_id in [voter.replica_directory_id.bytes for voter in quorum(trial.cluster).current_voters]

    with under_load() as trial:
        for _ in rounds:
            for node_id in trial.cluster.nodes:
                trial.strike(kill_and_wipe, trial.cluster, node_id)
                trial.recover()
                until(trial.cluster, f"node {node_id} to vote", partial(votes_with_its_new_disk, node_id))


@BOTH_LAYOUTS
def test_no_send_fails_in_a_rolling_restart(under_load, rounds, controllers):
    with under_load(controllers) as trial:
        for _ in rounds:
            for node_id in trial.cluster.nodes:
                trial.strike(trial.cluster.stop, node_id)
                trial.go_on_without(node_id)
                trial.recover()


def test_the_check_fails_when_a_real_replica_differs(under_load):
    with under_load(3) as trial:
        pass
    segment = trial.cluster.nodes[2].log_directory / f"{trial.topic.name}-0" / f"{0:020}.log"
    batches.flip_bit(segment, 70)
    with pytest.raises(AssertionError, match="diverged: partition 0"):
        trial.check_replicas(trial.log)


def test_the_check_fails_when_a_real_record_is_gone(under_load):
    def delete_one(trial):
        trial.traffic.wait_for_progress()
        assert ask(trial.cluster, trial.settle()[0]).delete_records(trial.topic, 1).low_watermark == 1

    with pytest.raises(AssertionError, match=r"lost: .* at \(0, 0\)"), under_load(3) as trial:
        delete_one(trial)
