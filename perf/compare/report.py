"""Turns runs into Markdown tables, and judges each figure against its goal."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter

from .contenders import KLAMM
from .results import Phase, Results, Run, Trial
from .rows import BYTE_RATE, MIB, WRITTEN, Figure, Row

DISTURBED = "†"
CPU_COLUMNS = {
    "Broker, CPU-s": "broker_cpu_seconds",
    "Kernel, CPU-s": "kernel_cpu_seconds",
    "JIT, CPU-s": "compiler_cpu_seconds",
    "Load, CPU-s": "load_cpu_seconds",
    "Other, CPU-s": "other_cpu_seconds",
}


@dataclass(frozen=True)
class Value:
    number: float
    contender: str
    disturbed: bool = False
    """It is a latency, and every run that it could come from had steal time."""

    def __str__(self) -> str:
        return _number(self.number) + DISTURBED * self.disturbed


def _number(value: float) -> str:
    """Three significant digits, or all the whole ones."""
    decimals = 2 - math.floor(math.log10(value)) if value > 0 and isinstance(value, float) else 0
    return f"{value:,.{min(max(decimals, 0), 3)}f}"


def _table(heads: Sequence[str], text_columns: int, lines: Iterable[Sequence[object]]) -> str:
    rule = ["---"] * text_columns + ["--:"] * (len(heads) - text_columns)
    cells = (("" if cell is None else str(cell) for cell in line) for line in [heads, rule, *lines])
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


def values(results: Results, row: Row, figure: Figure) -> tuple[Value | None, Value | None]:
    """Klamm's, and the better of Kafka's."""
    found = {}
    for contender, runs in results.select(figure.source or row.name, figure.phase).items():
        valid = [run for run in runs if not (figure.is_latency and results.is_disturbed(run))]
        found[contender] = Value(figure.formula(valid or runs), contender, disturbed=not valid)
    klamm, best = found.pop(KLAMM, None), min if figure.lower_is_better else max
    # Steal time only adds to a latency, so if a disturbed one is the best, the other is not Kafka's best.
    return klamm, best(found.values(), key=lambda value: value.number, default=None)


def _goal(figure: Figure) -> str | None:
    if figure.floor:
        return f"at least {figure.floor:g}"
    if figure.limit:
        return f"under {figure.limit:g}"
    return f"{'≤' if figure.lower_is_better else '≥'} {figure.goal:.3g}x" if figure.goal else None


def verdict(figure: Figure, klamm: Value | None, kafka: Value | None) -> str | None:
    if klamm and figure.floor:
        met = klamm.number >= figure.floor
    elif klamm and figure.limit:
        if klamm.disturbed:
            return "not judged"
        met = klamm.number < figure.limit
    elif klamm and kafka and figure.goal:
        if klamm.disturbed or kafka.disturbed:
            return "not judged"
        bound = figure.goal * kafka.number
        met = klamm.number <= bound if figure.lower_is_better else klamm.number >= bound
    else:
        return None
    return "met" if met else "**missed**"


def _comparison(results: Results, rows: Sequence[Row]) -> Iterator[Sequence[object]]:
    for row in rows:
        for figure in row.figures:
            klamm, kafka = values(results, row, figure)
            ratio = f"{_number(klamm.number / kafka.number)}x" if klamm and kafka and kafka.number else None
            if klamm or kafka:
                yield row.name, figure.label, klamm, kafka, ratio, _goal(figure), verdict(figure, klamm, kafka)


def _disk(results: Results, rows: Sequence[Row]) -> Iterator[Sequence[object]]:
    for row in rows:
        if disk := results.disks.get(row.name):
            runs, disk_rate = results.select(row.name, Phase.FLAT_OUT), disk.bytes_per_second / 1e6
            klamm, kafka = values(results, row, BYTE_RATE)
            yield (
                row.name,
                _number(disk_rate),
                _number(disk.one_block_p50_ms),
                klamm,
                klamm and f"{klamm.number / disk_rate:.0%}",
                row.disk_share_goal and f"{row.disk_share_goal:.0%}",
                *(value and _number(WRITTEN.formula(runs[value.contender])) for value in (klamm, kafka)),
            )


def _run(run: Run) -> Sequence[object]:
    work, usage, latency = run.work, run.usage, run.work.end_to_end or run.work.latency
    percentiles = (latency.p50_ms, latency.p99_ms, latency.p999_ms) if latency else (None,) * 3
    return (
        *(run.row, run.phase, run.contender),
        *map(_number, (work.seconds, work.requests / work.seconds, work.bytes / work.seconds / 1e6)),
        *(value and _number(value) for value in percentiles),
        *(f"{seconds:.2f}" for seconds in attrgetter(*CPU_COLUMNS.values())(usage)),
        f"{usage.steal_seconds * 1000:.0f}",
        _number(usage.written_bytes / 1e6),
        _number(usage.peak_resident_bytes / MIB),
    )


def _trial(trial: Trial) -> Sequence[object]:
    seconds = map(_number, (trial.moved_seconds, trial.wait_seconds))
    return trial.row, trial.phase, trial.contender, trial.node_id, *seconds


def render(results: Results, rows: Sequence[Row]) -> str:
    heads = ["Row", "Figure", "Klamm", "Kafka", "Klamm / Kafka", "Goal", "Result"]
    comparison = _table(heads, 2, _comparison(results, rows))
    parts = ["\n".join(f"- {key}: {value}" for key, value in results.setup.items()), comparison]
    if DISTURBED in comparison:
        parts.append(
            f"{DISTURBED} Every run had over {results.steal_limit_percent:g}% steal time: not to be relied on."
        )
    if results.disks:
        heads = ["Row", "Disk, MB/s", "Disk, ms for 4 KiB", "Klamm, MB/s", "Share of the disk", "Goal on a slow disk"]
        heads += ["Klamm, bytes written per byte acknowledged", "Kafka, the same"]
        parts.append(_table(heads, 1, _disk(results, rows)))
    heads = ["Row", "Run", "Broker", "Seconds", "Requests/s", "MB/s", "p50, ms", "p99, ms", "p99.9, ms"]
    heads += [*CPU_COLUMNS, "Steal, ms", "Written, MB", "Resident, MiB"]
    if results.runs:
        parts.append(_table(heads, 3, map(_run, results.runs)))
    if results.trials:
        heads = ["Row", "Client", "Broker", "Node that failed", "New leaders listed after, s", "Longest wait, s"]
        parts.append(_table(heads, 3, map(_trial, results.trials)))
    return "\n\n".join(parts)
