"""The checker of the crash and cluster tests notices each kind of breach."""

from support import batches, history
from support.history import Stored

A, B = Stored("a", 1), Stored("b", 1)
LOG = {(0, 0): A, (0, 1): B}


def kinds(breaches):
    return [breach.split(":")[0] for breach in breaches]


def test_producers():
    def check(outcomes, log):
        return kinds(history.of_producers([list(zip([A, B], outcomes, strict=True))], log))

    assert check([(0, 0), (0, 1)], LOG) == []
    assert check([(0, 0), (0, 1)], {(0, 0): A}) == ["lost"]
    assert check([(0, 0), (0, 0)], {(0, 0): B}) == ["lost", "lost", "reordered"]
    assert check([(0, 0), (0, 2)], LOG | {(0, 2): B}) == ["doubled"]
    assert check([(0, 1), (0, 0)], {(0, 0): B, (0, 1): A}) == ["reordered"]
    assert check([(0, 0), (0, 2)], {(0, 0): A, (0, 2): B}) == ["gap"]
    assert check([(0, 0), "OUT_OF_ORDER_SEQUENCE_NUMBER"], {(0, 0): A}) == ["refused"]


def test_consumers():
    def check(*seen):
        return kinds(history.of_consumer("java", [((0, offset), record) for offset, record in seen], LOG))

    assert check((0, A), (1, B)) == []
    assert check((1, B)) == ["unseen"]
    assert check((0, A), (0, A), (1, B)) == ["doubled"]
    assert check((1, B), (0, A)) == ["reordered"]
    assert check((0, A), (1, A)) == ["two values"]
    assert check((0, A), (1, B), (2, B)) == ["two values"]


def test_replicas():
    written = batches.of("a")
    good = batches.split(written)
    damaged = batches.split(written[:-2] + b"b\0")
    in_another_epoch = batches.split(written[:12] + (7).to_bytes(4) + written[16:])

    def check(first, second, served):
        return kinds(history.of_replicas(0, {1: first, 2: second}, [(1, batch) for batch in served], end_offset=1))

    assert check(good, good, good) == []
    assert check(good, damaged, good) == ["diverged"]
    assert check(good, in_another_epoch, good) == ["diverged"]
    assert set(check(good, [], good)) == set(check([], [], [])) == {"diverged"}
    assert check(good, good, damaged) == ["two values"]


def test_leaders():
    assert history.of_leaders([(0, 1, 1), (0, 1, 1), (0, 2, 2), (1, 1, 3)]) == []
    assert kinds(history.of_leaders([(0, 1, 1), (0, 1, 2)])) == ["two leaders"]
