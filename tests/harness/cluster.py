"""Several nodes of one kind, on loopback or each on the host of a `Network` that has its number."""

import enum
import os
import signal
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Self

from .broker import HOST, Broker, Settings
from .network import Network

CLIENT_PORT = 9092
CONTROLLER_PORT = 9093


class Party(enum.Flag):
    """Whom a node can be cut off from. To a node with both roles, the listener tells which is meant."""

    BROKERS = enum.auto()
    CONTROLLERS = enum.auto()
    CLIENTS = enum.auto()
    EVERYONE = BROKERS | CONTROLLERS | CLIENTS


class Cluster:
    """`with` starts the nodes, and kills them at the end. Klamm and Kafka get the same settings for their roles.

    `new_node` makes a node from a directory and settings. The brokers are numbered from 1, and are the controllers too
    unless there are `separate_controllers`, which are numbered from 101.
    """

    def __init__(
        self,
        new_node: Callable[[Path, Settings], Broker],
        directory: Path,
        settings: Settings,
        *,
        network: Network | None = None,
        brokers: int = 3,
        separate_controllers: int = 0,
    ) -> None:
        self.brokers = set(range(1, brokers + 1))
        self.controllers = set(range(101, 101 + separate_controllers)) or self.brokers
        node_ids = sorted(self.brokers | self.controllers)
        self.nodes = {node_id: new_node(directory / f"node-{node_id}", settings) for node_id in node_ids}
        self.running: set[int] = set()
        """The nodes that should be running. Start and end them through the cluster, so that it knows."""
        self.enter: list[str] = []
        """Put before a client's command, runs it where it can reach the brokers."""
        self._network = network
        if network:
            self.enter = network.clients.namespace.enter
            for node_id, node in self.nodes.items():
                node.move_to(network.host(node_id), CLIENT_PORT, network.clients)
        self._assign_roles()

    def _assign_roles(self) -> None:
        controllers = {
            node_id: f"{node.ip}:{CONTROLLER_PORT}" if self._network else f"{HOST}:{node.reserve_port()}"
            for node_id, node in self.nodes.items()
            if node_id in self.controllers
        }
        for node_id, node in self.nodes.items():
            listeners = {}
            if node_id in self.brokers:
                listeners["broker"] = f"PLAINTEXT://{node.address}"
            if node_id in controllers:
                listeners["controller"] = f"CONTROLLER://{controllers[node_id]}"
            node.settings |= {
                "node.id": node_id,
                "process.roles": ",".join(listeners),
                "listeners": ",".join(listeners.values()),
                "controller.listener.names": "CONTROLLER",
                "controller.quorum.voters": ",".join(f"{voter}@{address}" for voter, address in controllers.items()),
            }

    @property
    def address(self) -> str:
        return ",".join(self.nodes[node_id].address for node_id in sorted(self.brokers))

    def launch(self, *node_ids: int) -> None:
        """Starts the processes of these nodes, without waiting for them."""
        with ThreadPoolExecutor() as threads:
            list(threads.map(Broker.launch, [self.nodes[node_id] for node_id in node_ids]))
        self.running.update(node_ids)

    def start(self, *node_ids: int) -> None:
        """Starts these nodes, or else all that are down, and waits until the brokers among them serve."""
        starting = set(node_ids) or self.nodes.keys() - self.running
        self.launch(*starting)  # Together, since none serves without a quorum.
        for node_id in starting & self.brokers:
            self.nodes[node_id].wait_until_serving()

    def stop(self, *node_ids: int) -> None:
        """Sends SIGTERM to all, and requires clean exits."""
        self.running.difference_update(node_ids)
        with ThreadPoolExecutor() as threads:
            list(threads.map(Broker.stop, [self.nodes[node_id] for node_id in node_ids]))

    def kill(self, *node_ids: int) -> None:
        """Sends SIGKILL to all before waiting for any, so that none has time to act on another's end."""
        for pid in [self.nodes[node_id].pid for node_id in node_ids]:
            os.kill(pid, signal.SIGKILL)
        for node_id in node_ids:
            self.running.remove(node_id)
            self.nodes[node_id].discard_process()

    def cut(self, node_id: int, parties: Party = Party.EVERYONE) -> None:
        """Silently drops the packets between a node and `parties`, until `heal`. It needs a network."""
        assert self._network is not None
        ports = [
            port
            for party, port in ((Party.BROKERS, CLIENT_PORT), (Party.CONTROLLERS, CONTROLLER_PORT))
            if party in parties
        ]
        links = [(self._network.host(other), port) for other in self.nodes.keys() - {node_id} for port in ports]
        if Party.CLIENTS in parties:
            links.append((self._network.clients, CLIENT_PORT))
        self._network.cut(self._network.host(node_id), links)

    def heal(self) -> None:
        assert self._network is not None
        self._network.heal()

    def require_running(self) -> None:
        """Raises, with the end of its log, if a node has ended by itself."""
        for node_id in self.running:
            self.nodes[node_id].require_running()

    def close(self) -> None:
        for node in self.nodes.values():
            node.close()
        if self._network:
            self._network.heal()

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
