"""Options and fixtures. A test that takes `broker` runs once for each variant of the broker under test."""

import contextlib
import functools
from pathlib import Path

import pytest

import harness
from clients import Admin, Kcat, franz_go, java_client, librdkafka
from support.traffic import Clients

COMMON_SETTINGS = {"log.retention.check.interval.ms": 200}

# A test should not wait for Kafka's first retention pass, nor for the session of a killed broker to expire.
KAFKA_SETTINGS = {
    "log.initial.task.delay.ms": 0,
    "broker.heartbeat.interval.ms": 250,
    "broker.session.timeout.ms": 3000,
}

VARIANTS = {
    "klamm": {
        "io_uring-1": {"io.backend": "io_uring", "num.shards": 1},
        "io_uring-4": {"io.backend": "io_uring", "num.shards": 4},
        "portable-1": {"io.backend": "portable", "num.shards": 1},
        "portable-4": {"io.backend": "portable", "num.shards": 4},
        "unsynced": {"num.shards": 2, "log.flush.interval.messages": 2**63 - 1},
        "buffered": {"num.shards": 2, "log.direct.io": "false"},
    },
    "kafka": {"default": {}},
}

FEW_VARIANTS = {"io_uring-4", "portable-1", "default"}


def pytest_addoption(parser):
    parser.addoption("--broker", choices=list(VARIANTS), default="klamm", help="the broker under test")
    parser.addoption("--binary", type=Path, help="a klamm binary to use in place of building one")
    parser.addoption("--kills", type=int, default=4, help="how often each crash test kills the broker")
    parser.addoption("--rounds", type=int, default=1, help="how often each cluster test repeats its failures")
    parser.addoption("--seed", type=int, default=0, help="seeds the crash tests' load and choice of moments")


def pytest_generate_tests(metafunc):
    if "variant" in metafunc.fixturenames:
        variants = VARIANTS[metafunc.config.getoption("broker")]
        if metafunc.definition.get_closest_marker("few_variants"):
            variants = {name: settings for name, settings in variants.items() if name in FEW_VARIANTS}
        metafunc.parametrize("variant", variants.values(), ids=variants.keys(), scope="module")


def pytest_collection_modifyitems(config, items):
    on_kafka = config.getoption("broker") == "kafka"
    foreign = "klamm_only" if on_kafka else "kafka_only"
    config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker(foreign)])
    items[:] = [item for item in items if not item.get_closest_marker(foreign)]
    if on_kafka:
        for item in items:
            if difference := item.get_closest_marker("differs_from_kafka"):
                item.add_marker(pytest.mark.xfail(reason=difference.args[0], raises=AssertionError))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed:
        for broker in getattr(item, "brokers", []):
            report.sections.append((f"end of the log in {broker.directory}", broker.log()[-4000:]))
    return report


@pytest.fixture(scope="session")
def new_broker(pytestconfig):
    """Makes a broker of the kind under test, from a directory and settings."""
    if pytestconfig.getoption("broker") == "kafka":
        make, base = harness.Kafka, COMMON_SETTINGS | KAFKA_SETTINGS
    else:
        binary = pytestconfig.getoption("binary") or harness.build()
        make, base = functools.partial(harness.Klamm, binary=binary), COMMON_SETTINGS
    return lambda directory, settings, **options: make(directory, base | settings, **options)


@pytest.fixture(scope="module")
def shared_broker(new_broker, variant, tmp_path_factory):
    with new_broker(tmp_path_factory.mktemp("broker"), variant) as broker:
        yield broker
        broker.stop()


@pytest.fixture
def broker(shared_broker, request):
    """A running broker that the module's tests share. They leave it running."""
    request.node.brokers = [shared_broker]
    shared_broker.require_running()
    return shared_broker


@pytest.fixture
def start_broker(new_broker, tmp_path, request):
    """Starts a broker of the test's own, with the given settings."""
    request.node.brokers = []
    with contextlib.ExitStack() as brokers:

        def start(settings, **options):
            broker = new_broker(tmp_path / f"broker-{len(request.node.brokers)}", settings, **options)
            request.node.brokers.append(brokers.enter_context(broker))
            return broker

        yield start


@pytest.fixture(scope="session")
def java():
    with java_client() as driver:
        yield driver


@pytest.fixture(scope="session")
def franz():
    with franz_go() as driver:
        yield driver


@pytest.fixture(scope="session")
def kcat():
    with Kcat() as client:
        yield client


@pytest.fixture(scope="session")
def clients(java, franz, kcat):
    return {"java": java, "franz": franz, "kcat": kcat}


@pytest.fixture(scope="session")
def all_clients(java, franz, kcat):
    """With the current librdkafka, which only makes `Traffic`."""
    with librdkafka() as driver:
        yield Clients(java, driver, franz, kcat)


@pytest.fixture(params=["java", "franz", "kcat"])
def client(request, clients):
    """Each client in turn."""
    return clients[request.param]


@pytest.fixture
def admin(java, broker):
    return Admin(java, broker)
