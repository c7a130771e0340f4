"""A node's settings.

Each field of `Settings` is at once an option of `tenure-server run`, an environment variable and a
key of the TOML file. Its docstring is the option's help.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from tenure_cluster.config.formation import Formation
from tenure_cluster.config.placement import MAX_NODES, MAX_SHARDS, NAME, NAME_RULE
from tenure_cluster.config.policy import Policy
from tenure_cluster.errors import StartError
from tenure_proto import _rules, limits
from tenure_proto._addresses import MAX_PORT, is_loopback, split_address
from tenure_proto._options import expand_user, parsed_by
from tenure_proto.refusals import RefusedError
from tenure_proto.units import KIB, SECOND_MS, parse_duration_ms, parse_size

DEFAULT_ADDRESS = "127.0.0.1:7400"
DEFAULT_DATA_DIR = Path("tenure-data")
SINGLE_NODE = "local"

_LOG_LEVELS = ("debug", "info", "warning", "error")


def _address(text: str) -> str:
    split_address(text)
    return text


def node_name(text: str) -> str:
    if not NAME.fullmatch(text):
        raise ValueError(f"{text!r} is not a node name: {NAME_RULE}")
    return text


def _peers(text: str) -> dict[str, str]:
    peers: dict[str, str] = {}
    for part in filter(None, map(str.strip, text.split(","))):
        name, equals, address = map(str.strip, part.partition("="))
        if not equals:
            raise ValueError(f"{part!r} is not NAME=HOST:PORT")
        if name in peers or address in peers.values():
            raise ValueError(f"{name if name in peers else address} is listed twice")
        peers[node_name(name)] = _address(address)
    if len(peers) > MAX_NODES:
        raise ValueError(f"{len(peers)} nodes are listed; the limit is {MAX_NODES}")
    return peers


def _addresses(text: str) -> tuple[str, ...]:
    addresses = tuple(map(_address, filter(None, map(str.strip, text.split(",")))))
    if len(addresses) > MAX_NODES:
        raise ValueError(f"{len(addresses)} addresses are listed; the limit is {MAX_NODES}")
    return addresses


def _count(maximum: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (text.isascii() and text.isdecimal() and 1 <= int(text) <= maximum):
            raise ValueError(f"{text!r} is not a whole number from 1 to {maximum:,}")
        return int(text)

    return parse


def _lease(text: str) -> int:
    lease_ms = parse_duration_ms(text)
    try:
        limits.check_lease(lease_ms)
    except RefusedError as error:
        raise ValueError(error.message) from None
    return lease_ms


def _payload_size(text: str) -> int:
    size = parse_size(text)
    if not KIB <= size <= limits.MAX_PAYLOAD_BYTES:
        raise ValueError(f"{text!r} is not from 1KiB to 32MiB")
    return size


def _path(text: str) -> Path:
    if not text or "\0" in text:
        raise ValueError(f"{text!r} is not a path")
    return expand_user(text)


def _log_level(text: str) -> str:
    if text.lower() not in _LOG_LEVELS:
        raise ValueError(f"{text!r} is none of {', '.join(_LOG_LEVELS)}")
    return text.lower()


def _option(parse: Callable[[str], object], metavar: str, **more: Any) -> Parameter:
    return parsed_by(parse, metavar, show_default=False, **more)


HoldRules = Annotated[int | None, _option(_count(_rules.NEWEST), "N")]


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Settings:
    node: Annotated[str | None, _option(node_name, "NAME")] = None
    """This node's name among the peers."""
    listen: Annotated[str | None, _option(_address, "HOST:PORT")] = None
    """Where to serve clients and peers. Default: this node's address among the peers, else
    127.0.0.1:7400."""
    advertise: Annotated[str | None, _option(_address, "HOST:PORT")] = None
    """The address that redirects give to clients. Default: this node's among the peers."""
    peers: Annotated[
        Mapping[str, str], _option(_peers, "NAME=HOST:PORT,...", negative=(), json_dict=False)
    ] = field(default_factory=dict)
    """The nodes that form a new cluster, including this one. Give all of them the same list."""
    join: Annotated[
        Sequence[str], _option(_addresses, "HOST:PORT,...", negative=(), json_list=False)
    ] = ()
    """Any nodes of a running cluster that this one has been added to, for its first start."""
    data_dir: Annotated[Path | None, _option(_path, "DIR")] = None
    """Where the node keeps its data. Default: ./tenure-data."""
    memory: Annotated[bool, Parameter(negative=(), show_default=False)] = False
    """Keep nothing on disk. A single node then serves streams, but no groups."""
    shards: Annotated[int | None, _option(_count(MAX_SHARDS), "N")] = None
    """How many shards a new cluster has. Default: 3."""
    replicas: Annotated[int | None, _option(_count(MAX_NODES), "N")] = None
    """How many nodes hold each shard of a new cluster. Default: 3, or all if fewer."""
    group_lease_ms: Annotated[int, _option(_lease, "DURATION", name="--group-lease")] = (
        30 * SECOND_MS
    )
    """The lease of a group that does not set its own. Default: 30s."""
    group_max_attempts: Annotated[int, _option(_count(limits.MAX_ATTEMPTS), "N")] = 5
    """The maximum attempts of a group that does not set its own. Default: 5."""
    max_payload: Annotated[int, _option(_payload_size, "SIZE")] = limits.DEFAULT_PAYLOAD_BYTES
    """The largest payload, up to 32MiB. Default: 8MiB."""
    auto_create: bool = True
    """Let publish, poll, consume and subscribe create missing streams and groups."""
    min_free_space: Annotated[int | None, _option(parse_size, "SIZE")] = None
    """Refuse publishes while less disk space than this is free. Default: 512MiB, or a quarter of
    a small disk."""
    metrics_listen: Annotated[str | None, _option(_address, "HOST:PORT")] = None
    """Where to serve Prometheus metrics, over plain HTTP. Default: nowhere."""
    metrics_max_groups: Annotated[int, _option(_count(limits.MAX_GROUPS), "N")] = 1000
    """How many groups have metrics of their own. Default: 1000."""
    tls_cert: Annotated[Path | None, _option(_path, "FILE")] = None
    """This node's PEM certificate, valid for its name and its hosts. It turns TLS on."""
    tls_key: Annotated[Path | None, _option(_path, "FILE")] = None
    """The certificate's PEM key."""
    tls_ca: Annotated[Path | None, _option(_path, "FILE")] = None
    """The PEM certificates of the CAs that sign the peers' certificates."""
    peer_port_offset: Annotated[int, _option(_count(60_000), "N")] = 1000
    """With TLS, peers use a node's port plus this. Give all nodes the same. Default: 1000."""
    tokens: Annotated[Path | None, _option(_path, "FILE")] = None
    """The file of hashed bearer tokens. With it, every call but a health check needs a token."""
    insecure: Annotated[bool, Parameter(negative=(), show_default=False)] = False
    """Listen beyond loopback without TLS and tokens, giving full access to all who connect."""
    log_level: Annotated[str, _option(_log_level, "LEVEL")] = "info"
    """The lowest level that is logged: debug, info, warning or error. Default: info."""
    hold_rules: HoldRules = None
    """Keep the cluster from activating rules newer than this version, so that nodes can still go
    back to older code. Default: activate the newest that all nodes know."""

    @property
    def name(self) -> str:
        return self.node or SINGLE_NODE

    @property
    def listen_address(self) -> str:
        return self.listen or self.peers.get(self.name, DEFAULT_ADDRESS)

    @property
    def directory(self) -> Path | None:
        return None if self.memory else self.data_dir or DEFAULT_DATA_DIR

    @property
    def must_join(self) -> bool:
        """Whether the node may not form a cluster, if it has no data."""
        return bool(self.join) and self.name not in self.peers

    def policy(self) -> Policy:
        return Policy(
            durable=not self.memory,
            auto_create=self.auto_create,
            max_payload_bytes=self.max_payload,
            group_lease_ms=self.group_lease_ms,
            group_max_attempts=self.group_max_attempts,
            hold_rules=self.hold_rules,
        )

    def formation(self, stored: Formation | None) -> Formation:
        """Return the formation that these settings ask for. Unset counts come from `stored`."""
        nodes = tuple(sorted(self.peers)) or (self.name,)
        if self.name not in nodes:
            raise StartError(
                f"--node is {self.node}, but must be one of --peers: {', '.join(self.peers)}; "
                "a node that is added later needs --join"
            )
        if self.replicas and self.replicas > len(nodes):
            raise StartError(
                f"--replicas is {self.replicas}, but the cluster has {len(nodes)} node(s)"
            )
        defaults = (
            stored if stored and stored.nodes == nodes else Formation(nodes, 3, min(3, len(nodes)))
        )
        return Formation(nodes, self.shards or defaults.shards, self.replicas or defaults.replicas)

    def check(self) -> None:
        """Raise `StartError` if the settings contradict each other, or are unsafe."""
        if self.node is None and self.peers:
            names = ", ".join(self.peers)
            raise StartError(f"--node is missing; it must be one of --peers: {names}")
        if self.node is None and self.join:
            raise StartError("--join needs --node, the name that was given to tenure node add")
        if self.memory and (len(self.peers) > 1 or self.join):
            option = "--join" if self.join else "--peers"
            raise StartError(f"--memory is for a single node; leave out {option}")
        if self.memory and self.data_dir:
            raise StartError("--memory keeps nothing on disk; leave out --data-dir")
        if self.hold_rules is not None and not _rules.FIRST <= self.hold_rules <= _rules.NEWEST:
            raise StartError(
                f"--hold-rules is {self.hold_rules}; "
                f"it must be from {_rules.FIRST} to {_rules.NEWEST}"
            )
        self._check_security()

    def _check_security(self) -> None:
        if bool(self.tls_cert) != bool(self.tls_key):
            raise StartError("--tls-cert and --tls-key go together")
        if self.tokens and not self.tls_cert:
            raise StartError("--tokens needs --tls-cert, or tokens would travel in the clear")
        if self.tls_cert and (len(self.peers) > 1 or self.join):
            check_tls_for_peers(self, self.listen_address, *self.peers.values(), *self.join)
        host = split_address(self.listen_address).host
        if not (self.tokens or self.insecure or is_loopback(host)):
            raise StartError(
                f"listening on {self.listen_address} gives anyone who reaches it full access; "
                "set --tls-cert and --tokens, or pass --insecure to accept that"
            )


def check_tls_for_peers(settings: Settings, *addresses: str) -> None:
    """Raise `StartError` unless the nodes at these addresses could be peers over TLS."""
    if not settings.tls_ca:
        raise StartError("--tls-cert needs --tls-ca, to check the peers by")
    for address in addresses:
        if split_address(address).port + settings.peer_port_offset > MAX_PORT:
            raise StartError(f"--peer-port-offset leads beyond port {MAX_PORT} from {address}")
