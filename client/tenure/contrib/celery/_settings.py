"""Reading a broker's URL, `broker_use_ssl` and `broker_transport_options`."""

import math
import re
import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from kombu.utils.compat import detect_environment
from kombu.utils.url import url_to_parts

import tenure

SCHEME = "tenure"

_DEFAULT_NAMESPACE = "celery"
_NAMESPACE = re.compile(r"[A-Za-z0-9_-]{1,64}")
_OPTIONS = ("lease", "max_attempts", "timeout")
_KOMBU_OPTIONS = (
    *("max_retries", "interval_start", "interval_step", "interval_max", "retry_errors"),
    *("connect_retries_timeout", "errback", "callback", "on_revive"),
)
"""kombu reads these itself, and copies each publish's retry policy in among them."""
_NEEDLESS_OPTIONS = ("confirm_publish", "visibility_timeout", "polling_interval")
"""These are ignored, since they only work round faults of other brokers."""


@dataclass(frozen=True)
class Settings:
    addresses: tuple[str, ...]
    """Empty for the client's default."""
    namespace: str
    token: str | None = field(repr=False)
    tls: bool | None
    tls_ca: str | None
    lease_s: float | None
    max_attempts: int | None
    timeout_s: float

    @classmethod
    def of(cls, connection: Any) -> Self:
        """Read a kombu `Connection`. Raises `InvalidArgument` for what cannot be honoured."""
        if detect_environment() == "eventlet":  # The client's threads would hang.
            raise tenure.InvalidArgument("Tenure does not run under eventlet; use gevent")
        options = connection.transport_options
        if unknown := set(options).difference(_OPTIONS, _KOMBU_OPTIONS, _NEEDLESS_OPTIONS):
            raise tenure.InvalidArgument(
                f"broker_transport_options has {min(map(repr, unknown))}; "
                f"Tenure's are {', '.join(_OPTIONS)}"
            )
        if connection.userid and not connection.password:
            raise tenure.InvalidArgument("a token follows a colon, as in tenure://:TOKEN@HOST:PORT")
        return cls(
            _addresses(connection),
            _namespace(connection.virtual_host),
            connection.password or None,
            *_tls(connection.ssl),
            lease_s=_positive(options, "lease", int, float),
            max_attempts=_positive(options, "max_attempts", int),
            timeout_s=_positive(options, "timeout", int, float) or 30,
        )


def _addresses(connection: Any) -> tuple[str, ...]:
    """The client gets the hosts of all the URLs at once, since it fails over by itself."""
    hosts = {(connection.hostname, connection.port)}
    identities = set()
    for url in connection.alt:
        if not url.startswith(f"{SCHEME}://"):
            raise tenure.InvalidArgument(f"each of the broker's URLs must start with {SCHEME}://")
        parts = url_to_parts(url)
        hosts.add((parts.hostname, parts.port))
        identities.add((parts.password, _namespace(parts.path or "")))
    if len(identities) > 1:  # After an outage kombu takes them from the next URL.
        raise tenure.InvalidArgument("each of the broker's URLs must have the same token and path")
    return tuple(sorted(_address(host, port) for host, port in hosts if host))


def _address(host: str, port: int | None) -> str:
    host = f"[{host}]" if ":" in host else host
    return f"{host}:{port}" if port else host


def _namespace(virtual_host: str) -> str:
    namespace = virtual_host.strip("/") or _DEFAULT_NAMESPACE
    if not _NAMESPACE.fullmatch(namespace):
        raise tenure.InvalidArgument(
            f"the broker URL's path is {namespace!r}; it must be 1 to 64 of A-Z a-z 0-9 _ -"
        )
    return namespace


def _tls(setting: object) -> tuple[bool | None, str | None]:
    """Return the client's `tls` and `tls_ca`. None leaves each to the environment."""
    if not setting:
        return None, None
    if setting is True or setting == "true":
        return True, None
    if not isinstance(setting, Mapping):
        raise tenure.InvalidArgument(f"the broker's ssl is {setting!r}; give true, or leave it out")
    # Celery spells the keys with this prefix for Redis and in URLs, and without it for AMQP.
    given = {key.removeprefix("ssl_"): value for key, value in setting.items()}
    if given.pop("cert_reqs", ssl.CERT_REQUIRED) != ssl.CERT_REQUIRED:
        raise tenure.InvalidArgument("Tenure always checks certificates, so cert_reqs is refused")
    authorities = given.pop("ca_certs", None)
    if given:
        raise tenure.InvalidArgument(f"the broker's ssl has {min(given)!r}; Tenure takes ca_certs")
    return True, authorities


def _positive(options: Mapping[str, Any], name: str, *kinds: type[float]) -> Any:
    value = options.get(name)
    if value is not None and not (type(value) in kinds and 0 < value < math.inf):
        expected = "a number of seconds" if float in kinds else "a whole number"
        raise tenure.InvalidArgument(
            f"broker_transport_options has {name} = {value!r}; it must be {expected} above 0"
        )
    return value
