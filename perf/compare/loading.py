"""The row in which a coordinator dies, and another broker loads its offsets."""

import math
from collections.abc import Iterator

from harness import Failure

from . import health
from .bench import Bench
from .contenders import Contender
from .machine import Machine
from .options import Options
from .progress import say
from .results import Phase, Run
from .rows import Row

PARTITIONS = 100
"""Of the topic, and so the offsets of each group."""


def runs(row: Row, contender: Contender, bench: Bench, machine: Machine, options: Options) -> Iterator[Run]:
    cluster = contender.cluster
    assert cluster
    shape = [f"--topic={row.name}", f"--groups={math.ceil(options.offsets / PARTITIONS)}", f"--partitions={PARTITIONS}"]
    health.make_whole(cluster)
    bench.run("commit", *shape, "--seconds=0")
    # The same node takes over each time, so the first trial warms up the code that it loads with.
    for trial in range(options.trials + bool(options.warm_up_seconds)):
        health.make_whole(cluster)
        machine.settle(contender.pids)
        with bench.begun("load", *shape) as (line, finish):
            if not line.startswith("node "):
                raise Failure(line)
            victim = int(line.split()[1])
            cluster.kill(victim)
            before = machine.read(contender.pids)
            work = finish()
        usage = machine.usage_since(before, contender.pids, bench.peak_resident_bytes)
        cluster.start(victim)
        say(f"{row.name}: {contender.name} loaded {work.records} offsets in {work.seconds:.3f} s")
        if trial or not options.warm_up_seconds:
            yield Run(row.name, Phase.FLAT_OUT, contender.name, work, usage, contender.nodes[0].ready_seconds)
