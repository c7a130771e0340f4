"""Publishing records."""

from typing import Annotated, NotRequired

from typing_extensions import TypedDict

from tenure._api.calls.prepared import publish_prepared
from tenure._api.stateless import repeats
from tenure._types import arguments, results
from tenure._types.errors import TenureError
from tenure._types.outgoing import Outgoing, Prepared, prepare, prepare_many, prepare_one
from tenure._web.api import batches
from tenure._web.api.fields import MAX_ITEMS, STREAM, Body, Offset, Shard, StreamName, doc
from tenure._web.api.operations import Call, Routes
from tenure._web.api.records import NewRecord, keywords, payload_of

routes = Routes("Records")


class Publish(Body):
    """The records to store."""

    records: Annotated[
        list[NewRecord],
        doc("Those for one shard are stored in this order.", min_length=1, max_length=MAX_ITEMS),
    ]
    first_sent: NotRequired[
        Annotated[
            float | None,
            doc("Marks a repeat: how many seconds ago the try with no answer was sent.", ge=0),
        ]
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

    With `first_sent`, only records whose ids the dedupe window still holds are published. Every
    other has the problem OUTCOME_UNKNOWN.
    """
    records, first_sent_s = body["records"], body.get("first_sent")
    if any("id" in record for record in records):
        # A gateway that was frozen may read a request long after its caller repeated it elsewhere,
        # when the dedupe window no longer has the id.
        await call.require_caller()
    if len(records) == 1 and first_sent_s is None:
        # A fast path for the commonest request, without a batch's bookkeeping.
        receipt = await call.client.publish(stream, **keywords(records[0]), timeout=call.timeout)
        return {"receipts": [_show(receipt)]}
    prepared = _prepare(records)
    arguments.check_stream(stream)
    if first_sent_s is None:
        plan = publish_prepared(stream, prepared, call.timeout)
    else:
        timeout_s = call.timeout or call.gateway.options.timeout_s
        plan = repeats.publish(stream, prepared, first_sent_s, timeout_s)
    outcomes = [
        each if isinstance(each, TenureError) else _show(each) for each in await call.run(plan)
    ]
    return {"receipts": batches.results("records", outcomes)}


def _prepare(records: list[NewRecord]) -> Prepared:
    if set(map(len, records)) == {1}:  # A fast path for records that are only a payload.
        return prepare_many(batches.check_each("records", records, payload_of))
    checked = batches.check_each("records", records, lambda record: prepare(**keywords(record)))
    return Prepared([item for item, _ in checked], [size for _, size in checked], {})


def outgoing(record: NewRecord) -> Outgoing:
    checked = Outgoing(**keywords(record))
    prepare_one(checked)
    return checked


def _show(receipt: results.Receipt) -> Receipt:
    return {"shard": receipt.shard, "offset": receipt.offset, "duplicate": receipt.duplicate}
