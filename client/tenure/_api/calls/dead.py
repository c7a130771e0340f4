"""The calls on dead letters, and the purge."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime

from tenure._core import rpcs
from tenure._core.bulk import sweep
from tenure._core.core import Core, FeedPlan, Plan
from tenure._core.net import unary
from tenure._core.readers import GroupPageRequest, GroupReader
from tenure._types import arguments, replies, results
from tenure._types.arguments import Duration
from tenure._types.results import DeadLetter, DeadReason
from tenure_proto.v1.admin_pb2 import DeadLettersRequest
from tenure_proto.v1.commands_pb2 import Sweep
from tenure_proto.v1.jobs_pb2 import SearchDeadLettersRequest

_MAX_REASONS = 10_000


def dead_letters(
    stream: str,
    group: str,
    *,
    key: str | None = None,
    reason: str | None = None,
    timeout: Duration | None = None,
) -> FeedPlan[DeadLetter]:
    """Iterate the group's present dead letters, or only those with exactly this key or reason.

    Raises `NotFound`, and `Unavailable` if a page takes longer than `timeout`.
    """
    arguments.check_group(stream, group)
    timeout_s, rpc = arguments.timeout_s(timeout), rpcs.LIST_DEAD_LETTERS
    request: GroupPageRequest = DeadLettersRequest(stream=stream, group=group)
    if key is not None or reason is not None:
        rpc = rpcs.SEARCH_DEAD_LETTERS
        request = SearchDeadLettersRequest(
            stream=stream,
            group=group,
            key=None if key is None else arguments.text("key", key),
            reason=None if reason is None else arguments.text("reason", reason),
        )
    return lambda core: GroupReader(
        core, rpc, request, lambda page: map(replies.dead_letter, page.letters), timeout_s
    )


def dead_summary(
    stream: str, group: str, *, timeout: Duration | None = None
) -> Plan[list[DeadReason]]:
    """Count the group's dead letters by reason, the most frequent first.

    Raises `NotFound`, and `Unavailable` if a page takes longer than `timeout`.
    """
    arguments.check_group(stream, group)
    timeout_s = arguments.timeout_s(timeout)

    async def plan(core: Core) -> list[DeadReason]:
        found: dict[str | None, DeadReason] = {}
        route = await core.routes.resolve(stream, group, core.deadline(timeout_s), fresh=True)
        requests = [
            DeadLettersRequest(stream=stream, group=group, shard=each) for each in route.shard_ids
        ]
        while requests:
            request, deadline = requests.pop(0), core.deadline(timeout_s)
            page = await unary.call(
                core.cluster, request.shard, rpcs.COUNT_DEAD_LETTERS, request, deadline
            )
            for count in page.counts:
                has_room = count.reason in found or len(found) < _MAX_REASONS
                reason = count.reason if has_room else None
                died_at = results.moment(count.died_at_ms)
                so_far = found.get(reason, DeadReason(reason, 0, died_at))
                letters = so_far.letters + count.letters
                found[reason] = DeadReason(reason, letters, max(died_at, so_far.died_at))
            if page.HasField("cursor"):
                request.cursor.CopyFrom(page.cursor)
                requests.append(request)
        return sorted(found.values(), key=lambda each: (-each.letters, each.reason or ""))

    return plan


def redrive_dead(
    stream: str,
    group: str,
    letters: Iterable[DeadLetter] | None = None,
    *,
    all: bool = False,
    timeout: Duration | None = None,
) -> Plan[int]:
    """Make dead letters Ready again, at attempt 1, and return how many.

    Give exactly one of `letters` and `all=True`. Raises `NotFound`, `Unavailable`, or
    `OutcomeUnknown` if the work may be partly done.
    """
    return _sweep_dead(Sweep.REDRIVE, stream, group, letters, all, timeout)


def discard_dead(
    stream: str,
    group: str,
    letters: Iterable[DeadLetter] | None = None,
    *,
    all: bool = False,
    timeout: Duration | None = None,
) -> Plan[int]:
    """Drop dead letters, and return how many. Arguments and errors are those of `redrive_dead`."""
    return _sweep_dead(Sweep.DISCARD, stream, group, letters, all, timeout)


def purge(
    stream: str, group: str, *, before: datetime | None = None, timeout: Duration | None = None
) -> Plan[int]:
    """Discard the group's Ready and Delayed records, and return how many.

    With `before`, only those published earlier go. Raises `NotFound`, `Unavailable`, or
    `OutcomeUnknown` if the work may be partly done.
    """
    arguments.check_group(stream, group)
    request = Sweep(stream=stream, group=group, action=Sweep.PURGE)
    if before is not None:
        request.before_ms = arguments.wall_ms("before", before)
    timeout_s = arguments.timeout_s(timeout)
    return lambda core: sweep(core, request, None, core.deadline(timeout_s))


def _sweep_dead(
    action: Sweep.Action,
    stream: str,
    group: str,
    letters: Iterable[DeadLetter] | None,
    everything: bool,
    timeout: Duration | None,
) -> Plan[int]:
    arguments.check_group(stream, group)
    if (letters is not None) == bool(everything):
        raise TypeError("give exactly one of letters and all=True")
    offsets: defaultdict[int, set[int]] = defaultdict(set)
    for letter in letters or ():
        if not isinstance(letter, DeadLetter):
            raise arguments.wrong_type("each letter", "a DeadLetter", letter)
        offsets[arguments.shard_id(letter.shard)].add(arguments.offset(letter.offset))
    request = Sweep(stream=stream, group=group, action=action, all=letters is None)
    chosen, timeout_s = None if everything else offsets, arguments.timeout_s(timeout)
    return lambda core: sweep(core, request, chosen, core.deadline(timeout_s))
