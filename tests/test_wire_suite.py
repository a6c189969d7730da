"""The protocol tests in broker/tests, which `cargo test` runs against Klamm, expect what Kafka really does."""

import re
import shlex

import pytest

from harness import REPOSITORY, Kafka, class_path, run


@pytest.mark.kafka_only
def test_the_wire_suite_passes_on_kafka(tmp_path):
    for_groups = {"group.initial.rebalance.delay.ms": 0, "group.min.session.timeout.ms": 1000}
    with Kafka(tmp_path, for_groups) as kafka:
        environment = [
            f"KLAMM_TEST_KAFKA_ADDRESS={kafka.address}",
            f"KLAMM_TEST_KAFKA_CLASSPATH={class_path()}",
            # The brokers that the tests start themselves get this one's archive of classes.
            f"JDK_JAVA_OPTIONS={shlex.join(kafka.jvm_options)}",
        ]
        command = ["env", *environment, "cargo", "test", "--workspace", "--test", "wire", "--", "--skip", "klamm_only"]
        output = run(command, cwd=REPOSITORY, timeout_seconds=None).stdout
    assert re.search(r"test result: ok\. [1-9]\d* passed", output)
