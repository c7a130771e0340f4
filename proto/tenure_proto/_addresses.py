"""HOST:PORT, as both clients and nodes spell an address."""

import ipaddress
import re
from typing import NamedTuple

MAX_PORT = 65_535

_ADDRESS = re.compile(
    r"(?:\[(?P<ipv6>[0-9A-Za-z:.%]+)\]|(?P<name>[\w.-]+))(?::(?P<port>[0-9]{1,5}))?"
)


class Address(NamedTuple):
    host: str
    """A name or an IP address, without brackets."""
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def split_address(address: str, default_port: int | None = None) -> Address:
    """Parse an address, or raise `ValueError`. Without a default, the port is required."""
    match = _ADDRESS.fullmatch(address)
    port = int(match["port"]) if match and match["port"] else default_port
    if match is None or port is None or port > MAX_PORT:
        raise ValueError(f"{address!r} is not HOST:PORT")
    return Address(match["ipv6"] or match["name"], port)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
