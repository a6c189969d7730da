"""Large fetches are not copied.

A socket that was filled by sendfile or splice holds the file's own pages. So when a response has arrived but has not
been read, and the file then changes, the reader sees the change; it cannot if the broker copied. strace tells the two
calls apart, by counting the bytes that each gives to a socket.
"""

import contextlib
import os
import re
import subprocess

import pytest

from clients import Admin
from harness import Namespace, run, wait_for
from support.fetch import Fetch
from support.samples import MIB, numbered

pytestmark = pytest.mark.klamm_only

MARK = b"written after the response was sent"
MARK_POSITION = 500


class Trace:
    """The system calls by which a broker sends."""

    CALLS = ("sendto", "sendmsg", "sendfile", "splice")

    def __init__(self, directory):
        self.directory = directory
        self.wrapper = ["strace", "-DD", "-ff", "-y", "-s0", "--seccomp-bpf", "-o", str(directory / "trace")]
        self.wrapper += ["-e", f"trace={','.join(self.CALLS)}"]

    def bytes_by(self, *calls):
        text = "".join(path.read_text() for path in self.directory.glob("trace.*"))
        return sum(map(int, re.findall(rf"^(?:{'|'.join(calls)})\(.*<socket:.* = (\d+)$", text, re.MULTILINE)))


class TracedLog:
    """A partition that its broker has on disk only, with checksums already verified."""

    def __init__(self, start_broker, java, backend, trace):
        self.trace = trace
        self.broker = start_broker({"io.backend": backend, "num.shards": 2})
        self.topic = Admin(java, self.broker).create_topic()
        java.produce(self.broker.address, self.topic, numbered(1, size=1000) + numbered(30, size=100_000))
        self.broker.wrapper = trace.wrapper
        self.broker.restart()
        assert len(java.consume(self.broker.address, self.topic)) == 31
        (self.segment,) = (self.broker.log_directory / f"{self.topic}-0").glob("*.log")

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
    return TracedLog(start_broker, java, request.param, Trace(tmp_path))


@pytest.mark.parametrize(("is_cached", "call"), [(True, "sendfile"), (False, "splice")], ids=["cached", "on-disk"])
def test_bytes_outside_the_shards_cache_leave_from_their_file(log, is_cached, call):
    log.segment.read_bytes()
    if not is_cached:
        log.evict()
    before = log.trace.bytes_by(call)
    shared, length = log.fetch_and_mark(MIB)
    log.broker.stop()
    assert shared
    assert length > 0.9 * MIB
    assert log.trace.bytes_by(call) - before == length


def test_a_small_fetch_is_copied(log):
    """This also shows that the method can tell the difference."""
    shared, length = log.fetch_and_mark(1)
    assert not shared
    assert 1000 < length < 2000


@pytest.mark.parametrize(("backend", "lends"), [("io_uring", True), ("portable", False)])
def test_bytes_in_memory_are_lent_to_the_network(new_broker, tmp_path, backend, lends):
    """Lending goes through io_uring, so those bytes arrive without any call that strace shows."""
    trace, address, output = Trace(tmp_path), "192.0.2.1:9092", tmp_path / "values"
    values = "".join(f"{record.value}\n" for record in numbered(8, size=500_000))
    with Namespace("net") as near, Namespace("net", beside=near) as far:
        near.run("ip", "link", "add", "name", "wire", "type", "veth", "peer", "name", "wire", "netns", str(far.pid))
        for host, side in enumerate((near, far), start=1):
            side.run("ip", "address", "add", f"192.0.2.{host}/24", "dev", "wire")
            side.run("ip", "link", "set", "wire", "up")
        settings = {"listeners": f"PLAINTEXT://{address}", "io.backend": backend}
        broker = new_broker(tmp_path / "broker", settings, wrapper=near.enter + trace.wrapper)
        with contextlib.closing(broker):
            broker.launch()
            wait_for("the broker to be ready", lambda: broker.require_running() or "ready on" in broker.log())
            kcat = [*far.enter, "kcat", "-b", address, "-t", "topic", "-p0"]
            run([*kcat, "-P"], stdin="first\n")
            consume = [*kcat, "-C", "-o0", "-u", "-c9", "-Xcheck.crcs=true"]
            with output.open("w") as file, subprocess.Popen(consume, stdout=file) as consumer:
                try:
                    wait_for("a reader at the tail", output.read_text)
                    run([*kcat, "-P"], stdin=values)
                    wait_for("the reader to finish", lambda: consumer.poll() is not None)
                finally:
                    consumer.kill()
            broker.stop()
    assert output.read_text() == f"first\n{values}"
    assert (trace.bytes_by(*Trace.CALLS) < len(values)) == lends
