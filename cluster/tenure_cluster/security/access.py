"""The rights of one caller, and the checks against them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Flag
from fnmatch import fnmatchcase

from tenure_proto.limits import MAX_NAME_LENGTH
from tenure_proto.refusals import RefusedError, quoted
from tenure_proto.v1.refusal_pb2 import Refusal

EVERY_STREAM = "*"


class Right(Flag):
    PUBLISH = 1
    CONSUME = 2
    ADMIN = 4
    """Implies PUBLISH and CONSUME."""
    ANY = PUBLISH | CONSUME
    """As a requirement, it is met by any one right."""


@dataclass(eq=False)
class Access:
    """What a token or a peer may do. Each `require` method raises `RefusedError`."""

    name: str
    patterns: Mapping[Right, Sequence[str]] = field(default_factory=dict)
    """For each right, the glob patterns of the streams that it covers."""
    nodes: frozenset[str] | None = frozenset()
    """The nodes that the caller's certificate names. None without TLS, when none is checked."""
    revoked: bool = False
    """The token has been removed since this call began."""
    _watchers: dict[Callable[[], None], None] = field(default_factory=dict, init=False)

    def change(self, patterns: Mapping[Right, Sequence[str]] | None) -> None:
        """Give the token other rights, or revoke it with None. Its open calls are told at once."""
        self.patterns, self.revoked = patterns or {}, patterns is None
        for on_change in list(self._watchers):
            on_change()

    def watch(self, on_change: Callable[[], None]) -> Callable[[], object]:
        """Have `change` call `on_change`, until the result is called."""
        if self is not OPEN:
            self._watchers[on_change] = None
        return lambda: self._watchers.pop(on_change, None)

    def allows(self, right: Right, stream: str) -> bool:
        """Whether the caller has any of these rights on the stream."""
        return any(
            fnmatchcase(stream[: MAX_NAME_LENGTH + 1], pattern)
            for held, patterns in self.patterns.items()
            if held is Right.ADMIN or held in right
            for pattern in patterns
        )

    def require(self, right: Right, stream: str) -> None:
        self.require_current()
        if not self.allows(right, stream):
            wanted = " or ".join(str(each.name).lower() for each in right)
            raise denied(f"token {self.name!r} lacks {wanted} on stream {quoted(stream)}")

    def require_everything(self) -> None:
        if EVERY_STREAM not in self.patterns.get(Right.ADMIN, ()):
            raise denied(f"token {self.name!r} lacks admin on {EVERY_STREAM!r}")

    def require_node(self, node: str) -> None:
        if self.nodes is not None and node not in self.nodes:
            raise denied(f"the caller's certificate is not that of node {quoted(node)}")

    def require_current(self) -> None:
        if self.revoked:
            raise denied(f"token {self.name!r} has been revoked")


OPEN = Access("anyone", {Right.ADMIN: (EVERY_STREAM,)}, nodes=None)
"""Every caller's access on a node without security."""


def denied(message: str) -> RefusedError:
    return RefusedError(Refusal.PERMISSION_DENIED, message)
