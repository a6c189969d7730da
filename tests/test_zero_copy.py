"""Large fetches of bytes outside the shard's cache are not copied.

A socket that was filled by sendfile or splice holds the file's own pages. So when a response has arrived but has not
been read, and the file then changes, the reader sees the change; it cannot if the broker copied. strace tells the two
calls apart: it sees sendfile, and does not see a splice that is submitted through io_uring.
"""

import os
import re

import pytest

from clients import Admin
from harness import wait_for
from support.fetch import Fetch
from support.samples import MIB, numbered

pytestmark = pytest.mark.klamm_only

MARK = b"written after the response was sent"
MARK_POSITION = 500


class TracedLog:
    """A partition that its broker has on disk only, with checksums already verified."""

    def __init__(self, start_broker, java, backend, trace):
        self.trace = trace
        self.broker = start_broker({"io.backend": backend, "num.shards": 2})
        self.topic = Admin(java, self.broker).create_topic()
        java.produce(self.broker.address, self.topic, numbered(1, size=1000) + numbered(30, size=100_000))
        self.broker.wrapper = ["strace", "-D", "-f", "--seccomp-bpf", "-e", "trace=sendfile", "-o", str(trace)]
        self.broker.restart()
        assert len(java.consume(self.broker.address, self.topic)) == 31
        (self.segment,) = (self.broker.log_directory / f"{self.topic}-0").glob("*.log")

    def bytes_by_sendfile(self):
        return sum(map(int, re.findall(r"sendfile.* = (\d+)$", self.trace.read_text(), re.MULTILINE)))

    def evict(self):
        with self.segment.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def fetch_and_mark(self, max_bytes):
        """Fetches from the start. Returns whether the records were the file's own pages, and their length."""
        fetch = Fetch(self.broker, self.topic, 0, max_bytes)
        wait_for("the response to arrive", lambda: fetch.bytes_arrived() > 1000)
        with self.segment.open("r+b") as file:
            os.pwrite(file.fileno(), MARK, MARK_POSITION)
        error, records = fetch.response()
        assert error == 0
        after_mark = MARK_POSITION + len(MARK)
        assert records[after_mark:] == self.segment.read_bytes()[after_mark : len(records)]
        return MARK in records, len(records)


@pytest.fixture(params=["io_uring", "portable"])
def log(request, start_broker, java, tmp_path):
    return TracedLog(start_broker, java, request.param, tmp_path / "trace")


def test_bytes_in_the_page_cache_leave_by_sendfile(log):
    log.segment.read_bytes()
    before = log.bytes_by_sendfile()
    shared, length = log.fetch_and_mark(MIB)
    log.broker.stop()
    assert shared
    assert length > 0.9 * MIB
    assert log.bytes_by_sendfile() - before == length


@pytest.mark.parametrize("log", ["io_uring"], indirect=True)
def test_bytes_outside_the_page_cache_leave_by_splice(log):
    log.evict()
    before = log.bytes_by_sendfile()
    shared, length = log.fetch_and_mark(MIB)
    log.broker.stop()
    assert shared
    assert length > 0.9 * MIB
    assert log.bytes_by_sendfile() == before


def test_a_small_fetch_is_copied(log):
    """This also shows that the method can tell the difference."""
    shared, length = log.fetch_and_mark(1)
    assert not shared
    assert 1000 < length < 2000
