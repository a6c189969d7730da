"""Three nodes of one kind on loopback, each both broker and controller."""

import os
import signal
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Self

from .broker import HOST, Broker, Settings

NODE_IDS = (1, 2, 3)


class Cluster:
    """`with` starts the nodes, and kills them at the end. Klamm and Kafka get the same settings for their roles.

    `new_node` makes a node from a directory and settings.
    """

    def __init__(self, new_node: Callable[[Path, Settings], Broker], directory: Path, settings: Settings) -> None:
        self.nodes = {node_id: new_node(directory / f"node-{node_id}", settings) for node_id in NODE_IDS}
        self.running: set[int] = set()
        """The nodes that should be running. Start and end them through the cluster, so that it knows."""
        self.address = ",".join(node.address for node in self.nodes.values())
        controllers = {node_id: f"{HOST}:{node.reserve_port()}" for node_id, node in self.nodes.items()}
        voters = ",".join(f"{node_id}@{address}" for node_id, address in controllers.items())
        for node_id, node in self.nodes.items():
            node.settings |= {
                "node.id": node_id,
                "process.roles": "broker,controller",
                "listeners": f"PLAINTEXT://{node.address},CONTROLLER://{controllers[node_id]}",
                "controller.listener.names": "CONTROLLER",
                "controller.quorum.voters": voters,
            }

    def start(self) -> None:
        """Starts all nodes that are down, together since none serves without a quorum, and waits until they serve."""
        down = [node for node_id, node in self.nodes.items() if node_id not in self.running]
        with ThreadPoolExecutor() as threads:
            list(threads.map(Broker.launch, down))
        self.running = set(self.nodes)
        for node in down:
            node.wait_until_serving()

    def stop(self, node_id: int) -> None:
        """Sends SIGTERM, and requires a clean exit."""
        self.running.remove(node_id)
        self.nodes[node_id].stop()

    def kill(self, *node_ids: int) -> None:
        """Sends SIGKILL to all before waiting for any, so that none has time to act on another's end."""
        for pid in [self.nodes[node_id].pid for node_id in node_ids]:
            os.kill(pid, signal.SIGKILL)
        for node_id in node_ids:
            self.running.remove(node_id)
            self.nodes[node_id].discard_process()

    def require_running(self) -> None:
        """Raises, with the end of its log, if a node has ended by itself."""
        for node_id in self.running:
            self.nodes[node_id].require_running()

    def close(self) -> None:
        for node in self.nodes.values():
            node.close()

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
