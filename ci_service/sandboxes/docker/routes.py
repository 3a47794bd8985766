"""The sandbox's network rules, as routes for a container on the engine's default bridge."""

from collections.abc import Iterable
from ipaddress import IPv4Interface, IPv4Network

_DNS_TABLE, _BOUND_TABLE = 53, 100
_ROUTER_MAC, _INNER_MAC = "02:00:00:00:00:01", "02:00:00:00:00:02"


def open_routes(
    gateway: str, denied: Iterable[IPv4Network], allowed: Iterable[IPv4Network], name_servers: Iterable[str]
) -> list[str]:
    """Lines for `ip -batch`. The most specific route wins, and a command has no right to change any."""
    way_out = f"via {gateway} dev eth0 onlink"
    return [
        # In some clouds the name server has the metadata service's address. Protocol 17 is UDP.
        *(f"rule add pref 1 to {server} ipproto 17 dport 53 lookup {_DNS_TABLE}" for server in name_servers),
        f"route add default {way_out} table {_DNS_TABLE}",
        f"rule add pref 2 oif eth0 lookup {_BOUND_TABLE}",
        *(line for network in denied for line in _deny(network)),
        *(line for network in allowed for line in _allow(network, way_out)),
    ]


def closed_routes(subnet: IPv4Network) -> list[str]:
    return [f"rule add pref 2 oif eth0 lookup {_BOUND_TABLE}", *_deny(IPv4Network("0.0.0.0/0")), *_deny(subnet)]


def peer_routes(addresses: Iterable[str]) -> list[str]:
    return [line for address in addresses for line in _allow(IPv4Network(address), "dev eth0")]


def inner_link(address: IPv4Interface, gateway: str, mtu: int) -> list[str]:
    """For a namespace whose only device leads to a router, which is its process 1."""
    peer = f"name inner address {_ROUTER_MAC} mtu {mtu} netns 1"
    return [
        f"link add eth0 address {_INNER_MAC} mtu {mtu} type veth peer {peer}",
        f"address add {address} dev eth0",
        "link set eth0 up",
        f"neighbour add {gateway} lladdr {_ROUTER_MAC} dev eth0",
        f"route add default via {gateway}",
    ]


def router_link(address: IPv4Interface, gateway: str) -> list[str]:
    """It gives its address to the inner namespace, so nothing needs translating, and forwards from no other."""
    return [
        f"rule add pref 0 iif inner from {address.ip} goto 1",
        "rule add pref 0 iif inner prohibit",
        "rule add pref 1 nop",
        f"address delete {address} dev eth0",
        f"route replace default via {gateway} dev eth0 onlink",
        "link set inner up",
        f"route add {address.ip} dev inner",
        f"neighbour add {address.ip} lladdr {_INNER_MAC} dev inner",
        f"neighbour add proxy {address.ip} dev eth0",
        "ntable change name arp_cache dev eth0 proxy_delay 0",
    ]


def _deny(network: IPv4Network) -> list[str]:
    # Linux takes a refused address to be on the link if the socket is bound to the device, so those loop back instead.
    # With a wider scope, a socket with SO_DONTROUTE would pass over the refusal.
    return [
        f"route replace prohibit {network} scope link",
        f"route replace local {network} dev eth0 table {_BOUND_TABLE}",
    ]


def _allow(network: IPv4Network, way: str) -> list[str]:
    return [f"route replace {network} {way}", f"route replace throw {network} table {_BOUND_TABLE}"]
