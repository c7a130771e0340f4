"""Publishing records."""

from typing import Annotated

from typing_extensions import TypedDict

from tenure._types import results
from tenure._types.errors import TenureError
from tenure._types.outgoing import Outgoing, prepare_one
from tenure._web.api import batches
from tenure._web.api.fields import MAX_ITEMS, STREAM, Body, Offset, Shard, StreamName, doc
from tenure._web.api.operations import Call, Routes
from tenure._web.api.records import NewRecord, keywords

routes = Routes("Records")


class Publish(Body):
    """The records to store."""

    records: Annotated[
        list[NewRecord],
        doc("Those for one shard are stored in this order.", min_length=1, max_length=MAX_ITEMS),
    ]


class Receipt(TypedDict):
    """Where a record is stored."""

    shard: Shard
    offset: Offset
    duplicate: Annotated[bool, doc("Its id was stored before, at this place.")]


class Receipts(TypedDict):
    """Every record is on the disks of a majority of its replicas."""

    receipts: Annotated[list[Receipt], doc("One for each record, in order.")]


@routes("POST", STREAM + "/records")
async def publish(call: Call, stream: StreamName, body: Publish) -> Receipts:
    """Publish records

    The stream is created if need be. Every record is checked before any is sent. If only some are
    then stored, the problem is OUTCOME_UNKNOWN, and its `results` says what became of each.
    """
    records = body["records"]
    if len(records) == 1:  # The commonest request, which this spares a batch's bookkeeping.
        receipt = await call.client.publish(stream, **keywords(records[0]), timeout=call.timeout)
        return {"receipts": [_show(receipt)]}
    checked = batches.check_each("records", records, outgoing)
    try:
        receipts = await call.client.publish_many(stream, checked, timeout=call.timeout)
    except TenureError as error:
        if not error.results:
            raise
        outcomes = [
            each if isinstance(each, TenureError) else _show(each) for each in error.results
        ]
        raise batches.failure("records", outcomes) from None
    return {"receipts": list(map(_show, receipts))}


def outgoing(record: NewRecord) -> Outgoing:
    checked = Outgoing(**keywords(record))
    prepare_one(checked)
    return checked


def _show(receipt: results.Receipt) -> Receipt:
    return {"shard": receipt.shard, "offset": receipt.offset, "duplicate": receipt.duplicate}
