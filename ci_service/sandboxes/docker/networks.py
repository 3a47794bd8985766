"""Network namespaces whose routes are in place before any of a pipeline's code joins them.

Each is held by a container that runs `ip -batch`, and takes its orders on its input.
"""

import asyncio
import io
import json
import os
import re
import secrets
import tarfile
from collections.abc import Coroutine, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from ipaddress import IPv4Interface, IPv4Network
from typing import Any

import docker
from docker.utils.socket import STDOUT, frames_iter

from ci_service.errors import SetupError
from ci_service.sandboxes.docker import routes
from ci_service.sandboxes.docker.client import Client, EngineRefused, attach, unless_gone
from ci_service.sandboxes.docker.tools import Tools
from ci_service.sandboxes.network import denied_networks
from ci_service.settings import Settings

PROCESS_LABEL = "dynwf.process"

_IP = ["/bin/ip", "-json", "-statistics", "-batch", "-"]
_SPARES = 2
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


class Networks:
    def __init__(self, client: Client, tools: Tools, settings: Settings) -> None:
        self._client, self._tools, self._settings = client, tools, settings
        self.labels = {**client.labels, PROCESS_LABEL: secrets.token_hex(8)}
        """On what this process keeps track of by itself."""
        self._spares: list[Network] = []
        self._filling: asyncio.Task[None] | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self._lookout: str | None = None
        self._looking = asyncio.Lock()

    async def close(self) -> None:
        await asyncio.gather(*self._tasks)
        for container in filter(None, [self._lookout, *(spare.container for spare in self._spares)]):
            self._later(self._client.remove(container))
        await asyncio.gather(*self._tasks)

    async def take(self) -> Network:
        """One with a way out."""
        addresses = await self._engine_addresses()
        try:
            while self._spares:
                spare = self._spares.pop()
                with suppress(SetupError):  # The engine has been restarted.
                    if await self._prepare(spare, self._open_routes(spare, addresses)):
                        return spare
                self.discard(spare.container)
            network = await self._client.call(self._create)
            await self._prepare(network, self._open_routes(network, addresses))
            return network
        finally:
            self._fill()

    async def take_joined(self, count: int, *, way_out: bool) -> list[Network]:
        """Several that reach each other."""
        addresses = await self._engine_addresses()
        networks: list[Network] = []

        def create(api: docker.APIClient) -> None:
            networks.append(self._create(api))

        try:
            for error in await asyncio.gather(
                *(self._client.call(create) for _ in range(count)), return_exceptions=True
            ):
                if error:
                    raise error
            for one in networks:
                own = self._open_routes(one, addresses) if way_out else routes.closed_routes(one.address.network)
                peers = routes.peer_routes(str(other.address.ip) for other in networks if other is not one)
                await self._prepare(one, own + peers)
        except BaseException:
            for network in networks:
                self.discard(network.container)
            raise
        return networks

    async def give_back(self, network: Network) -> None:
        """One from `take`. If it carried nothing it holds no trace of the command, so another may have it."""
        with suppress(SetupError):
            if len(self._spares) < self._settings.slots + _SPARES and await self._sent(network) == network.packets_sent:
                self._spares.append(network)
                return
        self.discard(network.container)

    def discard(self, container: str) -> None:
        self._later(self._client.remove(container))

    def _fill(self) -> None:
        async def fill() -> None:
            self._spares.insert(0, await self._client.call(self._create))

        if not self._spares and (self._filling is None or self._filling.done()):
            self._filling = self._later(fill())

    def _later(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        async def attempt() -> None:
            with suppress(SetupError):  # The next command reports it, and the next sweep makes up for it.
                await work

        self._tasks.add(task := asyncio.create_task(attempt()))
        task.add_done_callback(self._tasks.discard)
        return task

    def _open_routes(self, network: Network, engine_addresses: list[IPv4Network]) -> list[str]:
        denied = [network.address.network, *engine_addresses, *denied_networks(self._settings)]
        servers = sorted(set(re.findall(r"^nameserver\s+([\d.]+)\s*$", network.resolv_conf, re.MULTILINE)))
        return routes.open_routes(network.gateway, denied, self._settings.network_allow, servers)

    async def _prepare(self, network: Network, wanted: list[str]) -> bool:
        """False if it has other routes already: the machine has gained or lost an address since."""
        if network.routes not in ([], wanted):
            return False
        try:
            network.packets_sent = await self._sent(network, [] if network.routes else wanted)
        except BaseException:
            self.discard(network.container)
            raise
        network.routes = wanted
        return True

    async def _sent(self, network: Network, orders: Sequence[str] = ()) -> int:
        links = await self._client.call(lambda api: _ask(api, network.container, orders))
        return sum(link["stats64"]["tx"]["packets"] for link in links)

    async def _engine_addresses(self) -> list[IPv4Network]:
        """Not those that the service sees, if it runs in a container itself."""

        def look(api: docker.APIClient) -> list[dict[str, Any]]:
            if self._lookout:
                with suppress(SetupError, docker.errors.APIError):
                    return _ask(api, self._lookout, [])
                with unless_gone():
                    api.remove_container(self._lookout, force=True)
            self._lookout = self._tools.create(api, _IP, self.labels, NetworkMode="host")
            api.start(self._lookout)
            return _ask(api, self._lookout, [])

        async with self._looking:
            links = await self._client.call(look)
        found = {IPv4Network(one["local"]) for link in links for one in link["addr_info"] if one["family"] == "inet"}
        return sorted(address for address in found if not address.is_loopback)

    def _create(self, api: docker.APIClient) -> Network:
        container = self._tools.create(
            api, _IP, self.labels, NetworkMode="bridge", CapAdd=["NET_ADMIN"], Sysctls=_SYSCTLS
        )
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


def _ask(api: docker.APIClient, container: str, orders: Sequence[str]) -> list[dict[str, Any]]:
    """Returns the links once every order has been carried out. `ip` exits at the first that fails."""
    answer, complaint = b"", b""
    if api.inspect_container(container)["State"]["Running"]:
        with attach(api, container, stdin=True) as connection:
            connection.sendall("\n".join([*orders, "address show", ""]).encode())
            for stream, data in frames_iter(connection, tty=False):
                if stream != STDOUT:
                    complaint += data
                elif (answer := answer + data).endswith(b"\n"):
                    return list(json.loads(answer))
    raise EngineRefused(
        f"the container's network could not be set up: {complaint.decode().strip() or 'it has stopped'}"
    )
