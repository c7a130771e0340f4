"""`tenure group peek`."""

import sys
from dataclasses import asdict
from itertools import islice
from typing import Annotated, Literal

from tenure import Job, State
from tenure._cli import output, records
from tenure._cli.options import DEFAULT, Connection, Count, Json
from tenure._display import formatting
from tenure._display.parsing import ShardOffset
from tenure_proto._options import parsed_by

_JOBS_ON_A_TERMINAL = 50
_PAYLOAD_WIDTH = 60


def _state(text: str) -> str:
    """Ignore case, since the docs write a state as Ready."""
    if (state := text.lower()) in (State.READY, State.DELAYED, State.INFLIGHT):
        return state
    hint = "; `tenure dead list` shows dead letters" if state == State.DEAD else ""
    raise ValueError(f"{text!r} is not ready, delayed or inflight{hint}")


def peek(
    stream: str,
    group: str,
    /,
    *,
    state: Annotated[Literal["ready", "delayed", "inflight"], parsed_by(_state, "STATE")] = "ready",
    key: str | None = None,
    limit: Count = None,
    json: Json = False,
    connection: Connection = DEFAULT,
) -> None:
    """List a group's waiting or running jobs, by offset on each shard. It leases nothing.

    Parameters
    ----------
    state
        Which jobs. Default: ready.
    key
        Only those with exactly this key.
    limit
        No more than this many. Default: all, but 50 in a table on a terminal.
    """
    is_glance = limit is None and not json and sys.stdout.isatty()
    with connection.client() as client, client.peek(stream, group, state, key) as found:
        jobs = islice(found, _JOBS_ON_A_TERMINAL if is_glance else limit)
        if json:
            output.show_json_list(map(_json, jobs))
            return
        output.show_list(jobs, _row, f"Found no {state} jobs. --state chooses others.")
        if is_glance and next(found, None):
            print("There are more. --limit sets how many are shown.", file=sys.stderr)


def _json(job: Job) -> dict[str, object]:
    return {**asdict(job.location), **records.as_json(job)}


def _row(job: Job) -> output.Row:
    of_state: output.Row = {}
    if job.state is State.DELAYED:
        of_state = {"due at": job.deadline}
    elif job.state is State.INFLIGHT:
        of_state = {"holder": job.location.holder, "lease ends": job.deadline}
    return {
        "place": ShardOffset(job.shard, job.offset),
        "priority": job.priority,
        "attempts": job.attempts,
        **of_state,
        "key": job.key,
        "id": job.id,
        "payload": output.one_line(formatting.shortened(job.payload, _PAYLOAD_WIDTH)),
    }
