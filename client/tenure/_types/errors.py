"""The errors that a call can raise."""

from collections.abc import Sequence

from tenure._types.results import Receipt, State


class TenureError(Exception):
    """Any failure of a call."""

    results: "Sequence[Receipt | TenureError]" = ()
    """From `publish_many`: for each item, its receipt or its own error."""
    _refusal: int | None = None
    """The protocol's reason, if a node gave one. Several share each class of error."""


class Unavailable(TenureError):
    """The timeout passed, or the client could queue no more. The call certainly changed nothing."""


class OutcomeUnknown(TenureError):
    """The request was sent and never answered. It may have taken effect, or may yet."""


class LeaseLost(TenureError):
    """The message's lease no longer holds its record. Nothing was changed."""

    state: State | None = None
    """Where the record is now, or None if its group is gone."""


class NotFound(TenureError):
    """The stream, group or record does not exist, or no longer does."""


class Conflict(TenureError):
    """A setting differs from the one that was declared, or a group is not ready for a seek."""


class InvalidArgument(TenureError, ValueError):
    """A value is not one that the call accepts."""


class TooLarge(TenureError):
    """A size or a count is past its limit."""


class StreamFull(TenureError):
    """The stream's `max_bytes`, a shard's outbox or a node's disk has no room for more."""


class NoDurableStorage(TenureError):
    """The node runs with --memory, and so has no groups."""


class PermissionDenied(TenureError):
    """The server does not allow this client to make the call."""


class Unsupported(TenureError):
    """The cluster cannot do this until it is upgraded. The message names the node in the way."""


class JobFailed(TenureError):
    """The job is a dead letter, or was cancelled, purged, discarded or expired."""

    reason = ""
    """A dead letter's reason, or else "cancelled", "purged", "discarded" or "expired"."""
    traceback: str | None = None
    """As in `DeadLetter`."""


class NotFinished(TenureError):
    """The job is still Ready, Delayed or Inflight."""
