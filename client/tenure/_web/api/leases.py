"""Leasing messages, and settling them by their tokens. The gateway remembers no lease."""

from bisect import bisect_left
from itertools import accumulate
from typing import Annotated, Literal, NotRequired

from pydantic import Field
from typing_extensions import TypedDict

from tenure._api.stateless import lease_tokens, pages
from tenure._types import arguments, records
from tenure._types.errors import LeaseLost, TenureError
from tenure._types.outgoing import Completion, prepare_completion
from tenure._types.records import Action, AsyncMessage
from tenure._types.results import State
from tenure._web.api import batches
from tenure._web.api.fields import (
    GROUP,
    MAX_DELAY_S,
    MAX_ITEMS,
    MAX_PAGE_ITEMS,
    Body,
    GroupName,
    LeaseLength,
    Shard,
    StreamName,
    Wait,
    doc,
)
from tenure._web.api.operations import Call, Routes
from tenure._web.api.publishing import outgoing
from tenure._web.api.records import NewPayload, NewRecord, Record, payload_of, runs, show_run
from tenure_proto import limits
from tenure_proto.v1 import commands_pb2 as pb

routes = Routes("Messages")

_Delay = Annotated[float, doc("In how many seconds it is Ready.", ge=0, le=MAX_DELAY_S)]


class Poll(Body, total=False):
    """What to lease. The default is one message, with no wait."""

    limit: Annotated[int, doc("The most messages to lease.", ge=1, le=MAX_PAGE_ITEMS)]
    wait: Wait
    lease: Annotated[LeaseLength | None, doc("In seconds. The default is the group's.")]
    shard: Annotated[Shard | None, doc("Lease only from this shard.")]


class Message(Record):
    """A leased record, with exactly one of `text` and `base64`."""

    token: Annotated[str, doc("Settles the message, at any gateway.")]
    attempts: Annotated[int, doc("1 on first delivery, and one more after each retry or expiry.")]
    age: Annotated[float, doc("How many seconds it had been published when it was leased.")]
    lease: Annotated[float, doc("For how many seconds it was leased.")]


class Messages(TypedDict):
    """What was leased."""

    messages: Annotated[list[Message], doc("Empty if nothing was Ready in time.")]


class _Settlement(Body):
    token: Annotated[str, doc("The message's token, from a poll.")]


class _Failure(_Settlement, total=False):
    reason: Annotated[str | None, doc("Why it failed. The first 4 KiB are kept.")]
    traceback: Annotated[str | None, doc("Where it failed. The last 2 KiB are kept.")]


class Complete(_Settlement):
    """The work is done: the group never delivers the record again."""

    verb: Literal["complete"]
    result: NotRequired[Annotated[NewPayload | None, doc("Kept for the job's `result` route.")]]
    publish: NotRequired[
        Annotated[
            dict[str, Annotated[list[NewRecord], Field(max_length=MAX_ITEMS)]] | None,
            doc("Records by stream, each stored exactly once if the message is completed."),
        ]
    ]


class Retry(_Failure):
    """Make the record Ready at once, or Dead if this was its last attempt."""

    verb: Literal["retry"]


class RetryAfter(_Failure):
    """Make the record Ready after `delay`, or Dead if this was its last attempt."""

    verb: Literal["retry_after"]
    delay: _Delay


class Fail(_Failure):
    """Make the record a dead letter at once."""

    verb: Literal["fail"]


class Release(_Settlement):
    """Make the record Ready, now or after `delay`, and give the attempt back."""

    verb: Literal["release"]
    delay: NotRequired[_Delay]


class Extend(_Settlement):
    """Keep the lease for longer. The message stays unsettled."""

    verb: Literal["extend"]
    duration: Annotated[LeaseLength, doc("In how many seconds from now the lease is to end.")]


Settlement = Complete | Retry | RetryAfter | Fail | Release | Extend


class Settle(Body):
    """Settlements of any groups and shards."""

    settlements: Annotated[
        list[Annotated[Settlement, Field(discriminator="verb")]],
        doc("Those of one token are applied in order.", min_length=1, max_length=MAX_ITEMS),
    ]


class Settled(TypedDict):
    """What became of one settlement."""

    status: Annotated[
        Literal["settled", "lease_lost"],
        doc("`lease_lost` changed nothing: the lease had lapsed, or was settled before."),
    ]
    state: NotRequired[
        Annotated[State | None, doc("With `lease_lost`: the record's. Null if its group is gone.")]
    ]


class SettleResults(TypedDict):
    """Every settlement was answered."""

    results: Annotated[list[Settled], doc("One for each settlement, in order.")]


@routes("POST", GROUP + "/poll")
async def poll(call: Call, stream: StreamName, group: GroupName, body: Poll) -> Messages:
    """Lease messages

    It answers as soon as any is Ready, or with none after `wait`. The stream and the group are
    created if need be. Nothing renews the leases: settle with `extend` to keep one. If the caller
    hangs up, what was leased is released.
    """
    leased: list[AsyncMessage] = []
    if waits := bool(body.get("wait")):
        call.will_wait()
    async with call.interruptible(by_stop=waits):
        leased = await call.client.poll(stream, group, **body, timeout=call.timeout)
    # Release what does not fit on a page, or everything if the caller is gone.
    sizes = list(accumulate(map(pages.size_bytes, leased)))
    count = 0 if leased and call.has_hung_up() else bisect_left(sizes, pages.PAGE_BYTES) + 1
    for message in leased[count:]:
        await message.release(confirm=False)
    return {"messages": [each for run in runs(leased[:count]) for each in _show(run)]}


@routes("POST", "/v1/settlements")
async def settle(call: Call, body: Settle) -> SettleResults:
    """Settle messages

    Every settlement is checked before any is sent. If only some are then answered, the problem is
    OUTCOME_UNKNOWN, and its `results` has each one's result or problem.
    """
    checked = batches.check_each(
        "settlements",
        body["settlements"],
        lambda each: (lease_tokens.parse(each["token"]), _action(each)),
    )
    outcomes: list[Settled | TenureError] = [{"status": "settled"}] * len(checked)
    for index, error in (await call.run(lease_tokens.settle(checked, call.timeout))).items():
        outcomes[index] = _outcome(error)
    return {"results": batches.results("settlements", outcomes)}


def _show(run: list[AsyncMessage]) -> list[Message]:
    first = run[0]
    age_s, lease_s = first.age.total_seconds(), first._origin.lease_ms / 1000
    # The token is set twice, so that it is the first field of each message.
    shown = show_run(run, token="", attempts=first.attempts, age=age_s, lease=lease_s)
    for fields, token in zip(shown, lease_tokens.tokens_of(run), strict=True):
        fields["token"] = token
    return shown


def _action(settlement: Settlement) -> Action:
    match settlement["verb"]:
        case "complete" if "result" in settlement or "publish" in settlement:
            return Action(pb.COMPLETE, completion=_completion(settlement))
        case "complete":
            return records.COMPLETION
        case "retry":
            return _failure(pb.RETRY, settlement)
        case "retry_after":
            return _failure(pb.RETRY_AFTER, settlement, settlement["delay"])
        case "fail":
            return _failure(pb.FAIL, settlement)
        case "release":
            return Action(pb.RELEASE, arguments.delay_ms(settlement.get("delay", 0)))
        case "extend":
            return Action(pb.EXTEND, arguments.extension_ms(settlement["duration"]))


def _failure(verb: pb.Verb, settlement: _Failure, delay_s: float = 0) -> Action:
    reason = arguments.reason(settlement.get("reason"))
    traceback = limits.cut_traceback(settlement.get("traceback") or "")
    return Action(verb, arguments.delay_ms(delay_s), reason, traceback)


def _completion(settlement: Complete) -> Completion | None:
    result = None
    if (given := settlement.get("result")) is not None:
        result = payload_of(given)
    hand_ons = {
        stream: batches.check_each("publish", new_records, outgoing)
        for stream, new_records in (settlement.get("publish") or {}).items()
    }
    return prepare_completion(result, hand_ons)


def _outcome(error: TenureError) -> Settled | TenureError:
    if isinstance(error, LeaseLost):
        return {"status": "lease_lost", "state": error.state}
    return error
