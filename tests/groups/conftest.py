"""Each file's tests share one broker, on which groups change quickly."""

import pytest

from support.group import SETTINGS


@pytest.fixture(scope="module")
def shared_broker(new_broker, tmp_path_factory):
    with new_broker(tmp_path_factory.mktemp("broker"), {**SETTINGS, "num.shards": 2}) as broker:
        yield broker
        broker.stop()
