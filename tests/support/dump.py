"""Kafka's dump tool as an independent reader of a stopped broker's files.

The tool exits with status 0 whatever it finds, so every line that it prints must be one that it prints for sound files.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from harness import Failure, run, tool

_MOST_FILES = 400  # Their paths go into one argument, which Linux limits to 128 KiB.

_SOUND = re.compile(
    r"Log starting offset: \d+"
    r"|baseOffset: .* isvalid: true"
    r"|offset: \d+ position: \d+"
    r"|timestamp: \d+ offset: \d+"
    r"|\S+index is empty\."
    r"|\S+index passed sanity check\."
    r"|producerId: .*"
)

# The tool says this of the first record of every segment but the first, in Kafka's own files too.
_FIRST_OFFSET = re.compile(r"Non-consecutive offsets in \S*/0*(\d+)\.log\n  -1 is followed by \1\n")
_SKIPPED_OFFSETS = re.compile(r"Non-consecutive offsets in \S*\n(  -?\d+ is followed by \d+\n)+")


@dataclass
class Partition:
    """What the tool found in one partition's directory."""

    offsets: list[int] = field(default_factory=list)
    """The offset of each record, in the order of the segments."""
    segments: int = 0
    index_entries: int = 0
    time_index_entries: int = 0
    last_offsets_of_producers: list[int] = field(default_factory=list)
    """From the newest producer snapshot."""


def verify(directories: Iterable[Path], *, compacted: bool = False) -> dict[Path, Partition]:
    """Reads every record, checks every index entry against its segment, and reads the producer snapshots."""
    found = {directory: Partition() for directory in directories}
    files = sorted(path for directory in found for path in directory.iterdir())
    _dump([path for path in files if path.suffix in (".index", ".timeindex")], "--index-sanity-check")
    known = [path for path in files if path.suffix in (".log", ".index", ".timeindex", ".snapshot")]
    for path, text in _dump(known, "--deep-iteration", _SKIPPED_OFFSETS if compacted else _FIRST_OFFSET).items():
        partition = found[path.parent]
        if path.suffix == ".log":
            partition.segments += 1
            partition.offsets += map(int, re.findall(r"^\| offset: (\d+)", text, re.MULTILINE))
        elif path.suffix == ".index":
            partition.index_entries += text.count("position: ")
        elif path.suffix == ".timeindex":
            partition.time_index_entries += text.count("timestamp: ")
        else:
            partition.last_offsets_of_producers = sorted(map(int, re.findall(r"lastOffset: (\d+)", text)))
    return found


def _dump(files: list[Path], option: str, harmless: re.Pattern[str] = _FIRST_OFFSET) -> dict[Path, str]:
    if len(files) > _MOST_FILES:
        return _dump(files[:_MOST_FILES], option, harmless) | _dump(files[_MOST_FILES:], option, harmless)
    result = run(tool("DumpLogSegments", option, "--files", ",".join(map(str, files))))
    _, *sections = re.split(r"^Dumping (.*)\n", result.stdout, flags=re.MULTILINE)
    texts = dict(zip(map(Path, sections[::2]), sections[1::2], strict=True))
    complaints = harmless.sub("", result.stderr).splitlines() + [
        f"{path}: {line}"
        for path, text in texts.items()
        for line in text.splitlines()
        if not line.startswith("| offset: ") and not _SOUND.fullmatch(line)
    ]
    complaints += [f"{path} was not read" for path in files if path not in texts]
    if complaints:
        raise Failure("Kafka's dump tool found faults:\n" + "\n".join(complaints[:20]))
    return texts
