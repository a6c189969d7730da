"""Takes all that it can of a CPU, or of a disk by way of the page cache: hog.py SECONDS [DIRECTORY]."""

import os
import sys
import tempfile
import time

_CHUNK = os.urandom(1024 * 1024)
_CHUNKS_PER_SYNC = 64


def _write_and_sync(directory: str) -> None:
    """A new file each time, so that the file system's journal has work too."""
    with tempfile.TemporaryFile(dir=directory, buffering=0) as file:
        for _ in range(_CHUNKS_PER_SYNC):
            file.write(_CHUNK)
        os.fsync(file)


if __name__ == "__main__":
    deadline = time.monotonic() + float(sys.argv[1])
    while time.monotonic() < deadline:
        for directory in sys.argv[2:]:
            _write_and_sync(directory)
