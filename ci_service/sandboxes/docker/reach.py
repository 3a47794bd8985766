"""The network rules, for the registries that the engine contacts from the machine's own network."""

import asyncio
import socket
from ipaddress import IPv4Address, IPv4Network, IPv6Address, ip_address

from ci_service.sandboxes.docker.client import EngineRefused
from ci_service.sandboxes.network import is_allowed
from ci_service.settings import Settings

_THIS_MACHINE = ("127.0.0.0/8", "0.0.0.0/8")


async def check_registry(host: str, settings: Settings, denied: list[IPv4Network], own: set[IPv6Address]) -> None:
    """Every address counts, since the engine may try any of them."""
    name, denied = host.partition(":")[0], [*denied, *map(IPv4Network, _THIS_MACHINE)]
    try:
        found = await asyncio.get_running_loop().getaddrinfo(name, None, type=socket.SOCK_STREAM)
    except (socket.gaierror, UnicodeError) as error:
        cause = "timeout" if getattr(error, "errno", None) == socket.EAI_AGAIN else "no such host"
        raise EngineRefused(f"the address of {name} could not be checked: {cause}") from None
    addresses = [ip_address(entry[4][0]) for entry in found]
    for address in addresses:
        if isinstance(address, IPv6Address) and address.ipv4_mapped:
            address = address.ipv4_mapped
        if isinstance(address, IPv4Address):
            allowed = is_allowed(address, settings.network_allow, denied)
        elif address.is_loopback:  # `localhost` has both kinds, and the rules can name only one.
            allowed = is_allowed(IPv4Address("127.0.0.1"), settings.network_allow, denied)
        else:
            allowed = address.is_global and address not in own
        if not allowed:
            raise EngineRefused(
                f"{host} is at {address}, which commands may not reach; "
                "add it to DYNWF_NETWORK_ALLOW, or give the repo credentials for it"
            )
