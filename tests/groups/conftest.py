"""The tests of groups share one broker, on which groups change quickly."""

import contextlib

import pytest

from clients import Admin
from clients.members import KINDS
from support.group import SETTINGS, Group


@pytest.fixture(scope="package")
def shared_broker(new_broker, tmp_path_factory):
    with new_broker(tmp_path_factory.mktemp("broker"), SETTINGS | {"num.shards": 2}) as broker:
        yield broker
        broker.stop()


@pytest.fixture
def group_of_every_kind(java, tmp_path):
    """Makes a group of each kind of member, all reading one topic of a broker or cluster."""
    with contextlib.ExitStack() as stack:
        yield lambda server, feed: [
            stack.enter_context(Group(kind, feed, Admin(java, server), tmp_path)) for kind in KINDS
        ]
