"""How a gateway is set up. `tenure web` has an option for each field."""

from dataclasses import dataclass
from pathlib import Path

from tenure_proto.units import MIB

DEFAULT_LISTEN = "127.0.0.1:7480"
DEFAULT_TIMEOUT_S = 10.0
DEFAULT_BODY_BYTES = 12 * MIB
"""Enough for the largest payload of a default cluster, in base64."""


@dataclass(frozen=True, kw_only=True)
class Options:
    listen: str = DEFAULT_LISTEN
    tls_cert: Path | None = None
    tls_key: Path | None = None
    insecure: bool = False
    allowed_hosts: frozenset[str] = frozenset()
    """In lower case. Addresses and localhost are always allowed."""
    max_body_bytes: int = DEFAULT_BODY_BYTES
    stop_with_parent: bool = False
    address: str | None = None
    """This field and those below say how to reach the cluster."""
    tls: bool | None = None
    tls_ca: Path | None = None
    timeout_s: float = DEFAULT_TIMEOUT_S
