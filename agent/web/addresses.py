"""Which addresses are on the public internet, and how a name is turned into addresses."""

import asyncio
import socket
from collections.abc import Awaitable, Callable, Sequence
from ipaddress import IPv4Address, IPv6Address, ip_network

from agent.background import in_thread

Resolver = Callable[[str], Awaitable[Sequence[str]]]

_GLOBAL_UNICAST = ip_network("2000::/3")
_NAT64 = ip_network("64:ff9b::/96")
# `is_global` passes these, in some or all Python releases.
_NOT_PUBLIC = [
    ip_network("168.63.129.16/32"),  # Azure's host services
    ip_network("192.0.0.0/24"),  # protocol assignments
    ip_network("192.88.99.0/24"),  # 6to4 relays
    ip_network("224.0.0.0/4"),  # multicast
    ip_network("2002::/16"),  # 6to4, which can wrap any IPv4 address
]


def is_public(address: IPv4Address | IPv6Address) -> bool:
    if address in _NAT64:  # how a host with only IPv6 reaches an IPv4 site
        return is_public(IPv4Address(address.packed[-4:]))
    if address.version == 6 and address not in _GLOBAL_UNICAST:
        return False
    return address.is_global and not any(address in network for network in _NOT_PUBLIC)


async def system_resolver(host: str) -> Sequence[str]:
    # Not the loop's own: a look-up that hangs there holds up the end of `asyncio.run`.
    lookup = in_thread(socket.getaddrinfo, host, None, socket.AF_UNSPEC, socket.SOCK_STREAM)
    return [str(address[0]) for *_, address in await asyncio.wrap_future(lookup)]
