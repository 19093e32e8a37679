"""This host's network interfaces."""

import socket
from contextlib import suppress
from ipaddress import IPv4Interface, ip_address

import psutil

EVERY_INTERFACE = "0.0.0.0"


def is_loopback(host: str) -> bool:
    with suppress(OSError):
        return ip_address(socket.gethostbyname(host)).is_loopback
    return False


def can_bind(address: str, port: int = 0) -> bool:
    """Whether the address is one of this host's, and its UDP port is free."""
    with socket.socket(type=socket.SOCK_DGRAM) as udp, suppress(OSError):
        udp.bind((address, port))
        return True
    return False


def broadcast_addresses(host: str) -> list[str]:
    """The broadcast address of the interface with this address; all of them for
    `EVERY_INTERFACE`."""
    wanted, found = socket.gethostbyname(host), set()
    for addresses in psutil.net_if_addrs().values():
        for one in addresses:
            if one.family == socket.AF_INET and wanted in (one.address, EVERY_INTERFACE):
                network = IPv4Interface(f"{one.address}/{one.netmask or 32}").network
                if network.prefixlen < 31 and not network.is_loopback:
                    # An address that was added without one reports itself, or nothing.
                    stated = one.broadcast not in (None, one.address, EVERY_INTERFACE)
                    found.add(str(one.broadcast if stated else network.broadcast_address))
    return sorted(found)
