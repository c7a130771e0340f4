"""`tenure group` and `tenure locate`."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Annotated

from cyclopts import App, Parameter

from tenure import GroupInfo, State
from tenure._cli import backlogs, formatting, lookup, output
from tenure._cli.backlogs import Backlog
from tenure._cli.exits import usage_error
from tenure._cli.options import (
    DEFAULT,
    Connection,
    Count,
    Duration,
    Json,
    ShardOffset,
    StartAt,
    Time,
    Yes,
    parse_shard_offset,
)

_PURGE_S_PER_JOB = 0.001
"""A purge is a single call, so its timeout grows by this much for each waiting job."""

app = App(name="group", help="List, show, declare, update, purge and delete groups.")


@app.command(name="list")
def list_(
    stream: str | None = None, /, *, json: Json = False, connection: Connection = DEFAULT
) -> None:
    """List the groups of a stream, or of all, with the age of each one's oldest Ready job."""
    with connection.client() as client:
        found = backlogs.of_streams(client, None if stream is None else [stream])
    if json:
        output.show_json_list(group.json() for group in found.groups)
    elif found.groups or not found.gap:
        output.show_list(found.groups, Backlog.row, "There are no groups.")
    found.require_whole()


@app.command
def show(
    stream: str, group: str, /, *, json: Json = False, connection: Connection = DEFAULT
) -> None:
    """Show a group's settings, its ledger and the age of its oldest Ready job."""
    with connection.client() as client:
        found = backlogs.of_group(client, stream, group)
    if found.groups:
        _show_backlog(found.groups[0], json)
    elif json:
        print(output.encode({**asdict(found.unread[0]), "ledger": None}))
    else:
        output.show_fields(_settings(found.unread[0]))
    found.require_whole()


@app.command
def declare(
    stream: str,
    group: str,
    /,
    *,
    lease: Duration = None,
    max_attempts: Count = None,
    ordered: Annotated[bool | None, Parameter(negative="--no-ordered")] = None,
    start: StartAt = None,
    json: Json = False,
    connection: Connection = DEFAULT,
) -> None:
    """Create a group and, if need be, its stream, or check that it has the settings given.

    Parameters
    ----------
    lease
        How long a consumer holds a job. Default: the server's, 30s unless set.
    max_attempts
        How many times a job is tried before it is dead. Default: the server's, 5 unless set.
    ordered
        Run the jobs of each key one at a time, in order. It cannot be changed later.
    start
        beginning (the default), new, a time, an age such as 2h, or SHARD:OFFSET,...
    """
    with connection.client() as client:
        info = client.declare_group(
            stream, group, lease=lease, max_attempts=max_attempts, ordered=ordered, start=start
        )
    _show_settings(info, json)


@app.command
def update(
    stream: str,
    group: str,
    /,
    *,
    lease: Duration = None,
    max_attempts: Count = None,
    json: Json = False,
    connection: Connection = DEFAULT,
) -> None:
    """Change the settings given, and no others.

    Parameters
    ----------
    lease
        How long a consumer holds a job.
    max_attempts
        How many times a job is tried before it is dead.
    """
    if lease is max_attempts is None:
        raise usage_error("give --lease or --max-attempts")
    with connection.client() as client:
        info = client.update_group(stream, group, lease=lease, max_attempts=max_attempts)
    _show_settings(info, json)


@app.command
def purge(
    stream: str,
    group: str,
    /,
    *,
    before: Time = None,
    yes: Yes = False,
    json: Json = False,
    connection: Connection = DEFAULT,
) -> None:
    """Discard a group's Ready and Delayed jobs.

    Parameters
    ----------
    before
        Only those published before this time, or longer ago than this.
    """
    with connection.client() as client:
        ledger = client.ledger(stream, group)
        waiting = ledger.ready + ledger.delayed
        if not yes:
            which = f"those published before {formatting.timestamp(before)}" if before else "all"
            output.confirm(
                f"discard {which} of the {formatting.counted(waiting, 'waiting job')} "
                f"of group {group!r} on stream {stream!r}"
            )
        with output.progress("Purging"):
            timeout = connection.timeout + waiting * _PURGE_S_PER_JOB
            count = client.purge(stream, group, before=before, timeout=timeout)
    output.report(json, {"count": count}, f"Discarded {formatting.counted(count, 'job')}.")


@app.command
def delete(
    stream: str,
    group: str,
    /,
    *,
    yes: Yes = False,
    json: Json = False,
    connection: Connection = DEFAULT,
) -> None:
    """Delete a group with its leases and dead letters. The stream keeps its records."""
    with connection.client() as client:
        if not yes:
            found = backlogs.of_group(client, stream, group)
            found.require_whole()
            [backlog] = found.groups
            output.confirm(
                f"delete group {group!r} of stream {stream!r} with "
                f"{formatting.counted(backlog.unfinished, 'unfinished job')} and "
                f"{formatting.counted(backlog.ledger.dead, 'dead letter')}"
            )
        client.delete_group(stream, group)
    deleted = {"stream": stream, "group": group, "deleted": True}
    output.report(json, deleted, f"Deleted group {group} of stream {stream}.")


def locate(
    stream: str, group: str, place: str, /, *, json: Json = False, connection: Connection = DEFAULT
) -> None:
    """Say where one job is: its state, attempts, holder, deadline and last reason.

    Parameters
    ----------
    place
        SHARD:OFFSET, or the offset alone if the stream is on one shard.
    """
    wanted = parse_shard_offset(place)
    with connection.client() as client:
        shard = lookup.shard_of(client, stream, wanted)
        location = asdict(client.locate(stream, group, shard, wanted.offset))
    if location["state"] is State.ACKED:
        location["attempts"] = None  # A group keeps nothing of a finished job.
    if json:
        print(output.encode({"shard": shard, "offset": wanted.offset, **location}))
    else:
        output.show_fields({"place": ShardOffset(shard, wanted.offset), **location})


def _show_backlog(backlog: Backlog, as_json: bool) -> None:
    if as_json:
        print(output.encode(backlog.json()))
    else:
        counts = {name: n for name, n in asdict(backlog.ledger).items() if isinstance(n, int)}
        oldest = formatting.age(backlog.oldest_age_s)
        output.show_fields({**_settings(backlog.group), **counts, "oldest ready": oldest})


def _show_settings(info: GroupInfo, as_json: bool) -> None:
    if as_json:
        print(output.encode(asdict(info)))
    else:
        output.show_fields(_settings(info))


def _settings(info: GroupInfo) -> output.Row:
    start: object = info.start
    if isinstance(start, Mapping):
        start = ",".join(str(ShardOffset(shard, offset)) for shard, offset in start.items())
    return {
        "stream": info.stream,
        "group": info.name,
        "lease": formatting.duration(info.lease),
        "max attempts": info.max_attempts,
        "ordered": info.ordered,
        "start": start,
    }
