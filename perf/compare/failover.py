"""The failover rows: a node fails under a real client, whose longest wait for an acknowledgement is the figure."""

import contextlib
import random
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from harness import PATIENCE_SECONDS, Cluster, Failure, Settings, cached, class_path, java, run, wait_for

from . import health, wire
from .bench import Bench
from .contenders import Contender
from .options import Options
from .progress import say
from .results import Phase, Trial
from .rows import Fault, Row

TOPIC = "failover"
PARTITIONS = 12

IMPATIENT_CLIENT: Settings = {"request.timeout.ms": 1000, "metadata.max.age.ms": 250, "retry.backoff.max.ms": 100}
"""The Java producer sends a batch elsewhere only when its request has timed out and it has learnt of a new leader.

Its back-off would add up to a second more for each try, which says nothing of the broker.
"""

_POLL_SECONDS = 0.05
_AFTERMATH_SECONDS = 1
"""The load goes on for this long after the leaders have moved."""


def trials(row: Row, contender: Contender, bench: Bench, options: Options) -> Iterator[Trial]:
    name, cluster = contender.name, contender.cluster
    assert cluster
    assert row.fault
    health.make_whole(cluster)
    bench.run("produce", "single", f"--topic={TOPIC}", f"--partitions={PARTITIONS}", f"--requests={PARTITIONS}")
    for number in range(options.trials):
        clients: dict[Phase, Settings] = {}
        if row.shows(Phase.IMPATIENT_CLIENT):
            clients[Phase.IMPATIENT_CLIENT] = {**IMPATIENT_CLIENT, **dict(options.client_settings)}
        # Once is enough to show that it waits for its own timeout of 30 s.
        if row.has_goal(Phase.DEFAULT_CLIENT) or (number == 0 and not options.no_default_client):
            clients[Phase.DEFAULT_CLIENT] = {}
        with contextlib.ExitStack() as stack:
            before = health.make_whole(cluster)
            finishers = {phase: stack.enter_context(_producing(cluster, each)) for phase, each in clients.items()}
            # The fault must not keep step with the heartbeats.
            time.sleep(random.random())
            health.require_unchanged(cluster, before)
            others = sorted(cluster.nodes.keys() - {before.quorum.leader})
            victim = before.quorum.leader if row.fault.hits_controller else others[number % len(others)]
            if not _leads(victim, before.partitions):
                raise Failure(f"node {victim} of {name} leads no partition")
            say(f"{row.name}: {name}, node {victim} fails")
            with _failed(cluster, victim, row.fault) as moved_seconds:
                time.sleep(_AFTERMATH_SECONDS)
                for phase, finish in finishers.items():
                    wait_seconds = finish()
                    say(f"{row.name}: {name}, {phase}: waited {wait_seconds:.2f} s")
                    yield Trial(row.name, phase, name, victim, moved_seconds, wait_seconds)


def _leads(node_id: int, partitions: wire.Partitions) -> bool:
    return any(partition.leader == node_id for partition in partitions.values())


@contextlib.contextmanager
def _failed(cluster: Cluster, victim: int, fault: Fault) -> Iterator[float]:
    """Gives the seconds until another node listed new leaders. The victim stays away until the end of the block."""
    witness = cluster.nodes[min(cluster.nodes.keys() - {victim})]
    began = time.monotonic()
    if fault.is_silent:
        cluster.cut(victim)
    else:
        cluster.kill(victim)
    wait_for(
        f"node {victim} to lose its partitions",
        lambda: not _leads(victim, wire.metadata(witness).partitions),
        interval_seconds=_POLL_SECONDS,
    )
    yield time.monotonic() - began
    if fault.is_silent:
        cluster.heal()
    else:
        cluster.start(victim)


@contextlib.contextmanager
def _producing(cluster: Cluster, settings: Settings) -> Iterator[Callable[[], float]]:
    """Has a new producer under way. What this gives ends it, and returns its longest wait in seconds."""
    source = Path(__file__).with_name("SteadyProducer.java")
    compiler = ["javac", "-Xlint:all", "-Werror", "-proc:none", "-cp", class_path()]
    classes = cached("steady-producer", [source], lambda output: run([*compiler, "-d", output, source]))
    pairs = (f"{key}={value}" for key, value in {"bootstrap.servers": cluster.address, **settings}.items())
    command = [*cluster.enter, *java(source.stem, TOPIC, *pairs, classes=classes)]
    pipe = subprocess.PIPE
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=log, text=True) as process,
    ):

        def failure() -> Failure:
            log.seek(0)
            return Failure(f"the Java producer failed. Its log ends:\n{log.read()[-4000:]}")

        def finish() -> float:
            # It gives up on a record by itself, after two minutes.
            output, _ = process.communicate(timeout=2 * PATIENCE_SECONDS)
            if process.returncode != 0:
                raise failure()
            return int(output) / 1e9

        try:
            assert process.stdout
            if not process.stdout.readline():
                raise failure()
            yield finish
        finally:
            process.kill()
