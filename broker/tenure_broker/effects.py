"""What applying an entry tells the leader."""

from dataclasses import dataclass, field

from tenure_broker.queue.spans import Span
from tenure_proto.v1.commands_pb2 import Answer
from tenure_proto.v1.log_pb2 import Received
from tenure_proto.v1.refusal_pb2 import Refusal


@dataclass(frozen=True, slots=True)
class Granted:
    lease: str | None = None
    """None if nothing was leased."""
    refused: Refusal | None = None
    """The group is gone, or the first record is too large for a strict grant."""


Result = int | Answer | Granted | Received | bool | None
"""The session's id for an OpenSession, an Answer for a write, Granted for a Grant, Received for a
Receive, and for a Fire whether it published. Any other operation has None."""


@dataclass(slots=True)
class Effects:
    results: list[Result] = field(default_factory=list)
    """One for each operation."""
    groups: set[int] = field(default_factory=set)
    """The groups where `can_grant` may have changed for someone, or that were deleted."""
    streams: set[str] = field(default_factory=set)
    """The streams that grew or were deleted."""
    ended: list[tuple[int, list[Span]]] = field(default_factory=list)
    """The records that were acked or died, or whose group is gone, with their groups' ids."""
