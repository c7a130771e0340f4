"""Publishing records again after the answer to a first try was lost, without storing any twice.

A shard recognises a repeat by its id, for as long as the stream's dedupe window. So a record is
sent again only if it has an id, and the window will still hold that id when the repeat times out.
Any other record's outcome stays unknown.

A stream that does not exist is no proof that nothing was stored, since the first try may still be
on its way. It is created as that try would create it, and then its window decides.
"""

from copy import copy

from tenure._api.calls.prepared import publish_prepared
from tenure._api.reads import descriptions
from tenure._core.core import Core, Plan
from tenure._types.errors import OutcomeUnknown, TenureError
from tenure._types.outgoing import Prepared
from tenure._types.results import Receipt

_MARGIN_S = 5.0
"""For the repeat's way here, and for the difference between two leaders' clocks."""


class RepeatDeclined(OutcomeUnknown):
    """The shard might not recognise the record, and will not for any later repeat either."""


def publish(
    stream: str, records: Prepared, first_sent_s: float, timeout_s: float
) -> Plan[list[Receipt | TenureError]]:
    """Return each record's receipt or error. The first try was sent `first_sent_s` ago."""

    async def plan(core: Core) -> list[Receipt | TenureError]:
        deadline = core.deadline(timeout_s)
        no_id: TenureError = RepeatDeclined("the record has no id, so it was not sent again")
        errors = {index: no_id for index, item in enumerate(records.items) if not item.id}
        if len(errors) < len(records.items):
            try:
                await _check_window(core, stream, first_sent_s, timeout_s)
            except TenureError as error:
                errors = dict.fromkeys(range(len(records.items)), error) | errors
        left_s = deadline - core.scheduler.now()
        repeat = publish_prepared(stream, records._replace(errors=errors), left_s)
        return list(map(_with_first_try, await repeat(core)))

    return plan


async def _check_window(core: Core, stream: str, first_sent_s: float, timeout_s: float) -> None:
    window_s = await descriptions.dedupe_window_s(stream, timeout_s)(core)
    if window_s <= first_sent_s + timeout_s + _MARGIN_S:
        raise RepeatDeclined(
            f"the dedupe window of {stream!r}, {window_s:g} s, is too short to recognise the "
            "record, so it was not sent again"
        )


def _with_first_try(outcome: Receipt | TenureError) -> Receipt | TenureError:
    """An error keeps its kind, which tells whether another repeat may succeed."""
    if isinstance(outcome, Receipt):
        return outcome
    error = copy(outcome)
    error.args = (f"the first try may have stored the record, and the repeat failed: {outcome}",)
    return error
