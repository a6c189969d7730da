"""How nodes find each other: by names that resolve late or change, and by `controller.quorum.bootstrap.servers`."""

import base64
import shutil
import socket
import uuid

from harness.cluster import CLIENT_PORT, CONTROLLER_PORT
from support.replicas import create_topic, lead, quorum, settle, until, wait_for_values, write


def test_names_that_resolve_late_and_then_change(plan_cluster, network, tmp_path):
    cluster = plan_cluster()
    hosts, sources = tmp_path / "hosts", tmp_path / "nsswitch.conf"
    sources.write_text("hosts: files\n")

    def publish(node_ids):
        lines = [f"{cluster.nodes[node_id].ip} node-{node_id}\n" for node_id in node_ids]
        hosts.write_text("".join([f"127.0.0.1 localhost {socket.gethostname()}\n", *lines]))

    own_names = 'mount --bind "$1" /etc/hosts && mount --bind "$2" /etc/nsswitch.conf && shift 2 && exec "$@"'
    for node_id, node in cluster.nodes.items():
        node.wrapper = ["unshare", "--mount", "sh", "-c", own_names, "sh", str(hosts), str(sources)]
        listeners = f"PLAINTEXT://{{0}}:{CLIENT_PORT},CONTROLLER://{{0}}:{CONTROLLER_PORT}"
        node.settings |= {
            "listeners": listeners.format("0.0.0.0"),
            "advertised.listeners": listeners.format(f"node-{node_id}"),
            "controller.quorum.voters": ",".join(f"{voter}@node-{voter}:{CONTROLLER_PORT}" for voter in cluster.nodes),
        }

    publish([])
    cluster.launch(*cluster.nodes)
    for node_id, node in cluster.nodes.items():
        complaint = f"node-{node_id % 3 + 1}:{CONTROLLER_PORT}"
        until(cluster, "a failed look-up", lambda node=node, complaint=complaint: complaint in node.log())
    publish(cluster.nodes)
    for node in cluster.nodes.values():
        node.wait_until_serving()
    topic = create_topic(cluster, [1, 2, 3])
    write(cluster, topic, 1, "before")

    # Its old address goes silent, and the others must both copy from it and elect with it at the new one.
    cluster.cut(1)
    cluster.kill(1)
    cluster.nodes[1].move_to(network.host(11), CLIENT_PORT, network.clients)
    publish(cluster.nodes)
    cluster.start()
    lead(cluster, topic, 1)
    write(cluster, topic, 1, "after")
    cluster.kill(3)
    assert settle(cluster, topic) == [1]
    wait_for_values(cluster, topic, 2, ["before", "after"])


def test_bootstrap_servers_and_a_controller_with_a_new_disk(plan_cluster, pytestconfig):
    """The broker names only one of the controllers, and on Kafka so does a controller.

    Kafka gives the new disk no vote, and Klamm does.
    """
    on_kafka = pytestconfig.getoption("broker") == "kafka"
    cluster = plan_cluster(brokers=1, separate_controllers=3)
    addresses = {node_id: f"{cluster.nodes[node_id].ip}:{CONTROLLER_PORT}" for node_id in sorted(cluster.controllers)}
    for node in cluster.nodes.values():
        del node.settings["controller.quorum.voters"]
        node.settings["controller.quorum.bootstrap.servers"] = ",".join(addresses.values())
    cluster.nodes[1].settings["controller.quorum.bootstrap.servers"] = addresses[102]
    if on_kafka:
        cluster.nodes[103].settings["controller.quorum.bootstrap.servers"] = addresses[101]
        founders = ",".join(f"{node_id}@{address}:{directory_id(node_id)}" for node_id, address in addresses.items())
        for node_id in cluster.controllers:
            cluster.nodes[node_id].format_options = [f"--initial-controllers={founders}"]
    cluster.start()
    write(cluster, create_topic(cluster, [1]), 1, "served")

    def disks(members):
        return {member.replica_directory_id for member in members if member.replica_id in cluster.controllers}

    before = disks(quorum(cluster).current_voters)
    assert len(before) == 3
    cluster.kill(103)
    shutil.rmtree(cluster.nodes[103].log_directory)
    if on_kafka:
        cluster.nodes[103].format_options = ["--no-initial-controllers"]
    cluster.start()

    def has_joined():
        state = quorum(cluster)
        voters = disks(state.current_voters)
        if on_kafka:
            caught_up = [member for member in state.observers if member.log_end_offset >= state.high_watermark]
            return voters == before and disks(caught_up)
        return len(voters) == 3 and voters - before

    until(cluster, "the new disk to join", has_joined)


def directory_id(node_id):
    return base64.urlsafe_b64encode(uuid.UUID(int=node_id << 64).bytes).decode().rstrip("=")
