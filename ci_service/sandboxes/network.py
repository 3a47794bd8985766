"""A command's own network: a way out through slirp4netns, and none to the machine that it runs on."""

import os
import socket
from ipaddress import IPv4Address, IPv4Network

import psutil

from ci_service.settings import Settings

# From the range kept for benchmarks. slirp4netns's default, 10.0.2.0/24, is a real subnet in many clouds.
CIDR = "198.19.255.0/24"
_GATEWAY, DNS, _ADDRESS = "198.19.255.2", "198.19.255.3", "198.19.255.100/24"
MTU = 65520

# Link-local addresses, multicast, and the two cloud metadata services that are not link-local.
_DENIED = ("169.254.0.0/16", "224.0.0.0/4", "168.63.129.16/32", "100.100.100.200/32")


def own_addresses() -> set[str]:
    every = (address for addresses in psutil.net_if_addrs().values() for address in addresses)
    return {address.address for address in every if address.family == socket.AF_INET}


def denied_networks(settings: Settings) -> list[IPv4Network]:
    own = set(map(IPv4Network, own_addresses()))
    return [*map(IPv4Network, _DENIED), *sorted(each for each in own if not each.is_loopback), *settings.network_deny]


def may_reach(settings: Settings, address: IPv4Address) -> bool:
    """The rule of `network_script`, for a connection that the service makes at a commit's request."""
    means_this_machine = address.is_loopback or address.packed[0] == 0
    return not means_this_machine and is_allowed(address, settings.network_allow, denied_networks(settings))


def is_allowed(address: IPv4Address, allowed: list[IPv4Network], denied: list[IPv4Network]) -> bool:
    def closest(networks: list[IPv4Network]) -> int:
        return max((network.prefixlen for network in networks if address in network), default=-1)

    return closest(allowed) >= closest(denied)


def network_script(settings: Settings) -> str:
    """Input for `ip -batch`. The most specific route wins, and a command has no right to change any."""
    return "\n".join(
        [
            "link set lo up",
            "link set tap0 addrgenmode none" if os.path.exists("/proc/net/if_inet6") else "",
            f"link set tap0 mtu {MTU} up",
            f"address add {_ADDRESS} dev tap0",
            f"route add default via {_GATEWAY}",
            *(f"route replace prohibit {network}" for network in denied_networks(settings)),
            *(f"route replace {network} via {_GATEWAY}" for network in settings.network_allow),
            "",
        ]
    )
