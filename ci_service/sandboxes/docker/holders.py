"""The containers that hold network namespaces. Each runs `ip -batch`, and takes its orders on its input."""

from __future__ import annotations

import io
import json
import os
import tarfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from ipaddress import IPv4Interface
from typing import Any

from ci_service.errors import SetupError
from ci_service.sandboxes.docker import routes, sdk
from ci_service.sandboxes.docker.client import EngineRefused, attach
from ci_service.sandboxes.docker.tools import Tools

IP = ["/bin/ip", "-json", "-statistics", "-batch", "-"]
_SYSCTLS = {
    # Or the gateway, to which there is no route, would get no answer to its ARP requests.
    "net.ipv4.conf.all.rp_filter": "0",
    "net.ipv4.conf.default.rp_filter": "0",
    **({"net.ipv6.conf.all.disable_ipv6": "1"} if os.path.exists("/proc/net/if_inet6") else {}),
}


@dataclass
class Network:
    container: str
    address: IPv4Interface
    gateway: str
    resolv_conf: str
    routes: list[str] = field(default_factory=list)
    packets_sent: int = 0

    @property
    def mode(self) -> str:
        return f"container:{self.container}"


@dataclass
class RoutedNetwork:
    """For code that has NET_RAW, and so can pass over its own namespace's routes, but not over the router's."""

    router: Network
    container: str

    @property
    def containers(self) -> list[str]:
        return [self.container, self.router.container]


def create_network(api: sdk.APIClient, tools: Tools, labels: dict[str, str], *, forwards: bool = False) -> Network:
    sysctls = {**_SYSCTLS, "net.ipv4.ip_forward": str(int(forwards))}
    container = tools.create(api, IP, labels, NetworkMode="bridge", CapAdd=["NET_ADMIN"], Sysctls=sysctls)
    try:
        api.start(container)
        bridge = api.inspect_container(container)["NetworkSettings"]["Networks"].get("bridge", {})
        if not bridge.get("IPAddress"):
            raise SetupError("the Docker engine has no default bridge network, which containers need")
        with tarfile.open(fileobj=io.BytesIO(b"".join(api.get_archive(container, "/etc/resolv.conf")[0]))) as tar:
            resolv_conf = (tar.extractfile("resolv.conf") or io.BytesIO()).read().decode()
    except BaseException:
        api.remove_container(container, force=True)
        raise
    address = IPv4Interface(f"{bridge['IPAddress']}/{bridge['IPPrefixLen']}")
    return Network(container, address, bridge["Gateway"], resolv_conf)


def create_routed(api: sdk.APIClient, tools: Tools, labels: dict[str, str]) -> RoutedNetwork:
    router = create_network(api, tools, labels, forwards=True)
    made = [router.container]
    try:
        host = {"NetworkMode": "none", "PidMode": router.mode, "CapAdd": ["NET_ADMIN"], "Sysctls": _SYSCTLS}
        made.append(inner := tools.create(api, IP, labels, **host))
        api.start(inner)
        mtu = next(link["mtu"] for link in ask(api, router.container) if link["ifname"] == "eth0")
        ask(api, inner, routes.inner_link(router.address, router.gateway, mtu))
        ask(api, router.container, routes.router_link(router.address, router.gateway))
    except BaseException:
        for container in reversed(made):
            api.remove_container(container, force=True)
        raise
    return RoutedNetwork(router, inner)


def ask(api: sdk.APIClient, container: str, orders: Sequence[str] = ()) -> list[dict[str, Any]]:
    """Returns the links once every order has been carried out. `ip` exits at the first that fails."""
    answer, complaint = b"", b""
    if api.inspect_container(container)["State"]["Running"]:
        with attach(api, container, stdin=True) as connection:
            connection.sendall("\n".join([*orders, "address show", ""]).encode())
            for stream, data in sdk.frames_iter(connection, tty=False):
                if stream != sdk.STDOUT:
                    complaint += data
                elif (answer := answer + data).endswith(b"\n"):
                    return list(json.loads(answer))
    raise EngineRefused(
        f"the container's network could not be set up: {complaint.decode().strip() or 'it has stopped'}"
    )
