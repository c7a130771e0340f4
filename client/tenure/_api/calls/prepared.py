"""Publishing records that have been checked and encoded, for the clients and the gateway alike."""

from tenure._core.core import Core, Plan
from tenure._core.promises import Gather
from tenure._types.errors import TenureError
from tenure._types.outgoing import Prepared
from tenure._types.results import Receipt


def publish_prepared(
    stream: str, records: Prepared, timeout_s: float | None
) -> Plan[list[Receipt | TenureError]]:
    """Return each record's receipt or error. Those that have an error already are not sent."""

    async def plan(core: Core) -> list[Receipt | TenureError]:
        gather: Gather[Receipt] = Gather(len(records.items))
        core.publisher.publish_many(stream, records, gather, core.deadline(timeout_s))
        try:
            return await gather
        finally:
            # If the caller has left, this keeps what is still unsent from being sent.
            gather.set_result([])

    return plan
