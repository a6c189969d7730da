"""Hosts in network namespaces, joined by a router that drops packets on request. None can reach anything else."""

import contextlib
import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from .namespace import Namespace

_SUBNET = "192.0.2"  # Set aside for documentation, so it is nobody's address.
_ROUTER = f"{_SUBNET}.254"


@dataclass(frozen=True)
class Host:
    namespace: Namespace
    ip: str

    def sent_bytes(self) -> int:
        (link,) = json.loads(self.namespace.run("ip", "-json", "-statistics", "link", "show", "uplink"))
        return int(link["stats64"]["tx"]["bytes"])


class Network:
    """Leaving its `with` block removes it. The machine's own network is never changed."""

    def __init__(self) -> None:
        self._namespaces = contextlib.ExitStack()
        self._router = self._namespaces.enter_context(Namespace("net"))
        self._router.run("tee", "/proc/sys/net/ipv4/ip_forward", stdin="1")
        self._hosts: dict[int, Host] = {}
        self._rules: set[str] = set()
        self.clients = self.host(253)

    def host(self, number: int) -> Host:
        """The one whose address ends in `number`, which is made on first use."""
        if number not in self._hosts:
            self._hosts[number] = self._add_host(number)
        return self._hosts[number]

    def _add_host(self, number: int) -> Host:
        host = Host(self._namespaces.enter_context(Namespace("net", beside=self._router)), f"{_SUBNET}.{number}")
        _ip(
            self._router,
            [
                f"link add to-{number} type veth peer name uplink netns {host.namespace.pid}",
                f"address add {_ROUTER} peer {host.ip} dev to-{number}",
                f"link set to-{number} up",
            ],
        )
        _ip(
            host.namespace,
            [
                "link set lo up",
                f"address add {host.ip} peer {_ROUTER} dev uplink",
                "link set uplink up",
                f"route add {_SUBNET}.0/24 via {_ROUTER}",
            ],
        )
        return host

    def cut(self, host: Host, links: Iterable[tuple[Host, int]]) -> None:
        """Drops, both ways and without a word to the sender, packets between `host` and other hosts.

        Each link names another host and a port. It stands for the connections with that port at either end.
        """
        rules = {
            f"from {source.ip} to {destination.ip} ipproto 6 {end} {port} blackhole"
            for other, port in links
            for source, destination in ((host, other), (other, host))
            for end in ("sport", "dport")
        }
        _ip(self._router, [f"rule add priority 1 {rule}" for rule in rules - self._rules])
        self._rules |= rules

    def heal(self) -> None:
        """Ends every cut."""
        _ip(self._router, ["rule delete priority 1"] * len(self._rules))
        self._rules.clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._namespaces.close()


def _ip(namespace: Namespace, commands: list[str]) -> None:
    namespace.run("ip", "-batch", "-", stdin="".join(f"{command}\n" for command in commands))
