"""Why an attempt failed, whether to try again, and which error the user gets otherwise."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Self, TypeAlias

from tenure._types import errors
from tenure_proto.refusals import RefusedError
from tenure_proto.v1.refusal_pb2 import Refusal


class Fault(Enum):
    """A reason for failure other than a node's refusal."""

    BROKEN = auto()
    """The connection failed or fell silent."""
    INTERRUPTED = auto()
    """This process dropped the connection, which says nothing about the node."""
    UNIMPLEMENTED = auto()
    """Whatever answers at the address has no such method. It may not be a node at all."""
    CLOSED = auto()
    """The client was closed."""


Reason: TypeAlias = "Refusal.Reason | Fault"

_UNANSWERED: set[Reason] = {Fault.BROKEN, Fault.INTERRUPTED, Refusal.OUTCOME_UNKNOWN}
_NOT_NOW: set[Reason] = {Refusal.NO_LEADER, Refusal.NOT_LEADER, Refusal.BUSY, Fault.UNIMPLEMENTED}
_ERRORS: dict[Reason, type[errors.TenureError]] = {
    Refusal.INVALID_ARGUMENT: errors.InvalidArgument,
    Refusal.WRONG_SHARD: errors.InvalidArgument,
    Refusal.TOO_LARGE: errors.TooLarge,
    Refusal.NOT_FOUND: errors.NotFound,
    Refusal.TRIMMED: errors.NotFound,
    Refusal.CONFLICT: errors.Conflict,
    Refusal.STREAM_FULL: errors.StreamFull,
    Refusal.DISK_FULL: errors.StreamFull,
    Refusal.NO_DURABLE_STORAGE: errors.NoDurableStorage,
    Refusal.UNAUTHENTICATED: errors.PermissionDenied,
    Refusal.PERMISSION_DENIED: errors.PermissionDenied,
    Refusal.UNSUPPORTED: errors.Unsupported,
    Fault.CLOSED: errors.Unavailable,
    **dict.fromkeys(_NOT_NOW, errors.Unavailable),
    **dict.fromkeys(_UNANSWERED, errors.OutcomeUnknown),
}


@dataclass(frozen=True, slots=True)
class Failure:
    """Why a call, a link or a command failed.

    A reason that only a newer server knows is not retried, and becomes a plain `TenureError`.
    """

    reason: Reason
    message: str
    metadata: Mapping[str, str] = field(default_factory=dict)
    guess: str = ""
    """A possible cause, worth giving only if no node can be reached."""

    @classmethod
    def of(cls, refusal: Refusal | RefusedError) -> Self:
        metadata = refusal.metadata if isinstance(refusal, RefusedError) else {}
        return cls(refusal.reason, refusal.message, metadata)

    @property
    def retryable(self) -> bool:
        """Another attempt may succeed."""
        return self.reason in _NOT_NOW or self.reason in _UNANSWERED

    @property
    def unanswered(self) -> bool:
        """The attempt may have taken effect."""
        return self.reason in _UNANSWERED

    def error(self) -> errors.TenureError:
        error = _ERRORS.get(self.reason, errors.TenureError)(self.message)
        if not isinstance(self.reason, Fault):
            error._refusal = self.reason
        return error


CLOSED = Failure(Fault.CLOSED, "the client was closed")
REPLACED = Failure(
    Refusal.NOT_FOUND, "another cluster has replaced the one that this was meant for"
)
