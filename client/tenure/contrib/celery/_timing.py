"""A task's `eta` and `expires`, as a record's delay and expiry.

Both are sent as durations, measured on the clock that Celery computed them from, so the nodes'
clocks play no part. The headers stay on the message. A worker therefore checks them by its own
clock too, and starts no task early.
"""

import time
from datetime import UTC, datetime

from tenure.contrib.celery._envelope import Envelope

_MAX_DELAY_S = 365 * 86_400
"""Within Tenure's limit. A task that is due later arrives early, and is put off again."""
_KEEP_EXPIRED_S = 86_400
"""Celery's default for `result_expires`."""


def delay_s(envelope: Envelope) -> float:
    """How long the broker should keep a message from the workers."""
    if not envelope.is_task or (due_at := _time(envelope, "eta")) is None:
        return 0
    # A task that expires first is due then, for a worker to mark it as revoked.
    due_at = min(due_at, _time(envelope, "expires") or due_at)
    return min(max(due_at - time.time(), 0), _MAX_DELAY_S)


def lifetime_s(envelope: Envelope) -> float | None:
    """How long until the broker drops a message that nobody has taken, if it ever does.

    Only a worker can tell the result back end that a task has expired. Without that, a caller or a
    chord would wait for ever. So such a task outlives its expiry, and the worker discards it.
    """
    if (expiration_ms := envelope.properties.get("expiration")) is None:
        return None
    headers = envelope.headers
    is_awaited = envelope.is_task and (headers.get("group") or not headers.get("ignore_result"))
    return float(expiration_ms) / 1000 + (_KEEP_EXPIRED_S if is_awaited else 0)


def _time(envelope: Envelope, header: str) -> float | None:
    """A malformed time is left for the worker to report. A naive one is UTC, as it is there."""
    try:
        moment = datetime.fromisoformat(envelope.headers.get(header) or "")
    except (TypeError, ValueError):
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
