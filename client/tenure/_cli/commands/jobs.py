"""`tenure job` and `tenure locate`."""

import sys
from contextlib import suppress
from dataclasses import asdict, dataclass
from datetime import datetime
from typing import Annotated

from cyclopts import App, Parameter

from tenure import (
    Client,
    ConsumerInfo,
    InvalidArgument,
    JobFailed,
    Location,
    NotFinished,
    NotFound,
    Record,
    State,
    Unavailable,
    Unsupported,
)
from tenure._cli import lookup, output, pipes, records
from tenure._cli.commands.publish import warn_if_never_due
from tenure._cli.exits import CommandError, usage_error
from tenure._cli.options import DEFAULT, DURATION, Connection, Json, When, Yes
from tenure._display import formatting
from tenure._display.parsing import ShardOffset, parse_shard_offset

app = App(name="job", help="Show, cancel or reschedule one job, or get its result.")

_JOB_OFFSET = Parameter(help="SHARD:OFFSET, or the offset alone if the stream is on one shard.")
JobOffset = Annotated[str, _JOB_OFFSET]
OptionalJobOffset = Annotated[str | None, _JOB_OFFSET]

_HOLDER_TIMEOUT_S = 2.0
"""Finding the holder asks every shard of the stream, and another shard may be down."""
_DEADLINES = {State.DELAYED: "due at", State.INFLIGHT: "lease ends"}
_NO_RECORD = dict.fromkeys(
    ("published_at", "key", "id", "headers", "priority", "payload", "payload_base64")
)
_NOT_WAITING = {
    State.INFLIGHT: "is running",
    State.DEAD: "is a dead letter, which `tenure dead` can redrive or discard",
    State.ACKED: "has ended",
}


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class ById:
    id: str | None = None
    """Instead of a place: the newest job with this id that is unfinished or dead."""
    key: str | None = None
    """With --id: the job's key, which saves asking every shard."""


_NO_ID = ById()


@app.command
def show(
    stream: str,
    group: str,
    place: OptionalJobOffset = None,
    /,
    *,
    by: ById = _NO_ID,
    json: Json = False,
    connection: Connection = DEFAULT,
) -> None:
    """Show a job's record and where it stands: its state, holder, due time and last failure."""
    with connection.client() as client:
        location = _find(client, stream, group, place, by)
        outcome = _outcome(client, stream, group, location)
        holder = _holder(client, stream, group, location)
        record: Record | None = None
        with suppress(NotFound):  # Retention may have removed a finished job's record.
            record = client.read(stream, location.shard, location.offset)
    host, pid = (holder.host, holder.pid) if holder else (None, None)
    if json:
        found = {"stream": stream, "group": group, **_json(location), "outcome": outcome}
        found |= {"holder_host": host, "holder_pid": pid}
        print(output.encode(found | (records.as_json(record) if record else _NO_RECORD)))
        return
    output.show_fields(
        {
            "place": _place(location),
            "state": f"{location.state} ({outcome})" if outcome else location.state,
            "attempts": _attempts(location),
            "holder": f"{location.holder} (pid {pid} on {host})" if host else location.holder,
            _DEADLINES.get(location.state, "due at"): location.deadline,
            **({"expires at": location.expires_at} if location.expires_at else {}),
            **(records.as_fields(record) if record else {"record": "no longer stored"}),
            "reason": output.paragraph(location.reason),
            "traceback": output.paragraph(location.traceback),
        }
    )


@app.command
def cancel(
    stream: str,
    group: str,
    place: OptionalJobOffset = None,
    /,
    *,
    by: ById = _NO_ID,
    yes: Yes = False,
    json: Json = False,
    connection: Connection = DEFAULT,
) -> None:
    """Discard a Ready or Delayed job, so that it never runs in this group."""
    with connection.client() as client:
        job = _require_waiting(_find(client, stream, group, place, by))
        if not yes:
            output.confirm(
                f"cancel the {job.state} job at {_place(job)} "
                f"of group {group!r} on stream {stream!r}"
            )
        if not client.cancel(stream, group, job):
            raise _no_longer_waiting(job)
    done = {"shard": job.shard, "offset": job.offset, "cancelled": True}
    output.report(json, done, f"Cancelled the job at {_place(job)}.")


@app.command
def reschedule(
    stream: str,
    group: str,
    place: OptionalJobOffset = None,
    /,
    *,
    delay: When,
    by: ById = _NO_ID,
    json: Json = False,
    connection: Connection = DEFAULT,
) -> None:
    """Change when a Ready or Delayed job is due.

    Parameters
    ----------
    delay
        It is due after this long, such as 5m, or at this time. 0 means now.
    """
    with connection.client() as client:
        job = _require_waiting(_find(client, stream, group, place, by))
        if not client.reschedule(stream, group, job, delay):
            raise _no_longer_waiting(job)
    warn_if_never_due(delay, job.expires_at)
    if isinstance(delay, datetime):
        due = f"at {formatting.timestamp(delay)}"
    else:
        due = f"in {formatting.duration(delay)}" if delay else "now"
    done = {"shard": job.shard, "offset": job.offset, "rescheduled": True}
    output.report(json, done, f"The job at {_place(job)} is due {due}.")


@app.command
def result(
    stream: str,
    group: str,
    place: OptionalJobOffset = None,
    /,
    *,
    by: ById = _NO_ID,
    wait: Annotated[float, DURATION] = 0.0,
    raw: bool = False,
    json: Json = False,
    connection: Connection = DEFAULT,
) -> None:
    """Print the result that a job was completed with.

    The exit status is 1 if the job failed, and 5 if it has not finished. A finished job cannot be
    found by --id, so a script should give the place that `publish` printed.

    Parameters
    ----------
    wait
        Wait this long for the job to finish.
    raw
        Write the result's exact bytes, with no newline.
    """
    records.check_one_form(json=json, raw=raw)
    with connection.client() as client:
        try:
            job = _find(client, stream, group, place, by)
        except NotFound as error:
            hint = "; for a finished job, give the place that `publish` printed" if by.id else ""
            raise NotFound(f"{error}{hint}") from None
        try:
            data = client.result(stream, group, job, wait)
        except (JobFailed, NotFinished) as error:
            if json:
                print(output.encode(_result_json(job, None, error)))
            if isinstance(error, NotFinished) and not wait:
                raise NotFinished(f"{error}; --wait 1m would wait for it") from None
            raise
    if json:
        print(output.encode(_result_json(job, data, None)))
    elif data is None:
        print("The job was completed without a result.", file=sys.stderr)
    else:
        pipes.write(data if raw else formatting.printable(data).encode() + b"\n")


def locate(
    stream: str,
    group: str,
    place: JobOffset,
    /,
    *,
    json: Json = False,
    connection: Connection = DEFAULT,
) -> None:
    """Say where one job is: its state, attempts, holder, deadline and last reason."""
    wanted = parse_shard_offset(place)
    with connection.client() as client:
        location = _locate(client, stream, group, wanted)
    found = _json(location)
    if json:
        print(output.encode(found))
    else:
        names = ("state", "attempts", "holder", "deadline", "reason")
        output.show_fields({"place": _place(location), **{name: found[name] for name in names}})


def _find(client: Client, stream: str, group: str, place: str | None, by: ById) -> Location:
    if (place is None) == (by.id is None):
        raise usage_error("give either the job's place, such as 0:17, or --id")
    if by.id is not None:
        return client.find(stream, group, by.id, key=by.key)
    if by.key is not None:
        raise usage_error("--key goes only with --id")
    try:
        wanted = parse_shard_offset(place or "")
    except InvalidArgument as error:
        raise usage_error(f"{error}; an id goes after --id") from None
    return _locate(client, stream, group, wanted)


def _locate(client: Client, stream: str, group: str, place: ShardOffset) -> Location:
    return client.locate(stream, group, lookup.shard_of(client, stream, place), place.offset)


def _holder(client: Client, stream: str, group: str, job: Location) -> ConsumerInfo | None:
    """The consumer that holds a job, if it is still attached."""
    if job.holder is None:
        return None
    try:
        attached = client.consumers(stream, group, timeout=_HOLDER_TIMEOUT_S)
    except (Unavailable, Unsupported):
        return None
    return next((each for each in attached if each.name == job.holder), None)


def _outcome(client: Client, stream: str, group: str, job: Location) -> str | None:
    """How a finished job ended, if the group still knows."""
    if job.state is not State.ACKED:
        return None
    try:
        client.result(stream, group, job)
    except JobFailed as error:
        return error.reason
    except (NotFound, NotFinished, Unsupported):
        return None
    return "completed"


def _require_waiting(job: Location) -> Location:
    if job.state in _NOT_WAITING:
        raise CommandError(
            f"only a Ready or Delayed job can be changed, and the one at {_place(job)} "
            f"{_NOT_WAITING[job.state]}"
        )
    return job


def _no_longer_waiting(job: Location) -> CommandError:
    return CommandError(f"the job at {_place(job)} is no longer waiting, so nothing was changed")


def _place(job: Location) -> ShardOffset:
    return ShardOffset(job.shard, job.offset)


def _attempts(job: Location) -> int | None:
    """A group forgets a job's attempts once it has finished."""
    return None if job.state is State.ACKED else job.attempts


def _json(job: Location) -> dict[str, object]:
    return {"shard": job.shard, "offset": job.offset, **asdict(job), "attempts": _attempts(job)}


def _result_json(
    job: Location, data: bytes | None, error: JobFailed | NotFinished | None
) -> dict[str, object]:
    failure = error if isinstance(error, JobFailed) else None
    return {
        "shard": job.shard,
        "offset": job.offset,
        "status": "failed" if failure else "unfinished" if error else "completed",
        **records.bytes_as_json("result", data),
        "reason": failure and failure.reason,
        "traceback": failure and failure.traceback,
    }
