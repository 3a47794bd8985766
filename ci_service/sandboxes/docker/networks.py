"""Network namespaces whose routes are in place before any of a pipeline's code joins them."""

from __future__ import annotations

import asyncio
import re
import secrets
from collections.abc import Coroutine, Sequence
from contextlib import suppress
from ipaddress import IPv4Network, IPv6Address
from typing import Any

from ci_service.errors import SetupError
from ci_service.sandboxes.docker import routes, sdk
from ci_service.sandboxes.docker.client import Client, unless_gone
from ci_service.sandboxes.docker.holders import IP, Network, RoutedNetwork, ask, create_network, create_routed
from ci_service.sandboxes.docker.reach import check_registry
from ci_service.sandboxes.docker.tools import Tools
from ci_service.sandboxes.network import denied_networks
from ci_service.settings import Settings

PROCESS_LABEL = "dynwf.process"

_SPARES = 2


class Networks:
    def __init__(self, client: Client, tools: Tools, settings: Settings) -> None:
        self._client, self._tools, self._settings = client, tools, settings
        self.labels = {**client.labels, PROCESS_LABEL: secrets.token_hex(8)}
        """On what this process keeps track of by itself."""
        self._spares: list[Network] = []
        self._filling: asyncio.Task[None] | None = None
        self._routed: list[asyncio.Task[RoutedNetwork]] = []
        self._tasks: set[asyncio.Task[None]] = set()
        self._lookout: str | None = None
        self._looking = asyncio.Lock()

    async def close(self) -> None:
        for spare in await asyncio.gather(*self._routed, return_exceptions=True):
            if isinstance(spare, RoutedNetwork):
                self.discard(*spare.containers)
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

    async def take_routed(self) -> RoutedNetwork:
        """For one build. Another is made meanwhile, for the next."""
        addresses = await self._engine_addresses()
        spare = self._routed.pop() if self._routed else None
        try:
            if spare:
                with suppress(SetupError):  # The engine has been restarted.
                    return await self._prepare_routed(await spare, addresses)
            return await self._prepare_routed(await self._create_routed(), addresses)
        finally:
            if not self._routed:
                self._routed.append(asyncio.create_task(self._create_routed()))

    async def check_registry(self, host: str) -> None:
        bridge = await self._client.call(lambda api: api.inspect_network("bridge")["IPAM"]["Config"] or ())
        subnets = [IPv4Network(one["Subnet"], strict=False) for one in bridge if ":" not in one["Subnet"]]
        denied = [*subnets, *await self._engine_addresses(), *denied_networks(self._settings)]
        await check_registry(host, self._settings, denied, set(map(IPv6Address, await self._addresses("inet6"))))

    async def take_joined(self, count: int, *, way_out: bool) -> list[Network]:
        """Several that reach each other."""
        addresses = await self._engine_addresses()
        networks: list[Network] = []

        def create(api: sdk.APIClient) -> None:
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

    def may_use(self, container: dict[str, Any]) -> bool:
        """One that has exited was stopped by the engine, and perhaps discarded while that was away."""
        is_ours = container["Labels"].get(PROCESS_LABEL) == self.labels[PROCESS_LABEL]
        return bool(is_ours and container["State"] != "exited")

    def discard(self, *containers: str) -> None:
        async def remove() -> None:
            for container in containers:
                await self._client.remove(container)

        self._later(remove())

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

    async def _prepare_routed(self, network: RoutedNetwork, addresses: list[IPv4Network]) -> RoutedNetwork:
        """The inner namespace gets the routes too, so that an ordinary connection is refused at once."""
        wanted = self._open_routes(network.router, addresses)
        try:
            await self._client.call(lambda api: [ask(api, container, wanted) for container in network.containers])
        except BaseException:
            self.discard(*network.containers)
            raise
        return network

    async def _sent(self, network: Network, orders: Sequence[str] = ()) -> int:
        links = await self._client.call(lambda api: ask(api, network.container, orders))
        return sum(link["stats64"]["tx"]["packets"] for link in links)

    async def _engine_addresses(self) -> list[IPv4Network]:
        return sorted(one for one in map(IPv4Network, await self._addresses("inet")) if not one.is_loopback)

    async def _addresses(self, family: str) -> set[str]:
        """Not those that the service sees, if it runs in a container itself."""

        def look(api: sdk.APIClient) -> list[dict[str, Any]]:
            if self._lookout:
                with suppress(SetupError, sdk.APIError):
                    return ask(api, self._lookout)
                with unless_gone():
                    api.remove_container(self._lookout, force=True)
            self._lookout = self._tools.create(api, IP, self.labels, NetworkMode="host")
            api.start(self._lookout)
            return ask(api, self._lookout)

        async with self._looking:
            links = await self._client.call(look)
        return {one["local"] for link in links for one in link["addr_info"] if one["family"] == family}

    def _create(self, api: sdk.APIClient) -> Network:
        return create_network(api, self._tools, self.labels)

    async def _create_routed(self) -> RoutedNetwork:
        made: list[RoutedNetwork] = []
        try:
            await self._client.call(lambda api: made.append(create_routed(api, self._tools, self.labels)))
        except asyncio.CancelledError:
            for network in made:
                self.discard(*network.containers)
            raise
        return made[0]
