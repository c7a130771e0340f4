"""`tenure group`."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Annotated

from cyclopts import App, Group, Parameter

from tenure import Client, GroupInfo, Start
from tenure._cli import backlogs, lookup, output
from tenure._cli.backlogs import Backlog
from tenure._cli.commands import peek
from tenure._cli.exits import CommandError, usage_error
from tenure._cli.options import (
    DEFAULT,
    Connection,
    Count,
    Duration,
    Json,
    Limit,
    StartAt,
    Time,
    Yes,
)
from tenure._display import formatting
from tenure._display.parsing import ShardOffset

_PURGE_S_PER_JOB = 0.001
"""A purge is a single call, so its timeout grows by this much for each waiting job."""

app = App(
    name="group",
    help="List, show, declare, update, pause, resume, peek, seek, purge and delete groups.",
)
app.command(peek.peek)


@Parameter(name="*", group=Group("Limits and results", sort_key=0))
@dataclass(frozen=True, kw_only=True)
class Limits:
    """The limits hold over all of a group's consumers together."""

    max_inflight: Limit = None
    """At most this many jobs run at once; 0 means no limit."""
    rate: Annotated[str | None, Parameter(metavar="N/UNIT", allow_leading_hyphen=True)] = None
    """At most this many jobs start: 20/s, 100/m or 5/h; 0 means no limit."""
    burst: Limit = None
    """How many may start at once under --rate; 0 means a twentieth of a second's worth, or 1."""
    max_per_key: Limit = None
    """At most this many jobs of one key run at once; 0 means no limit."""
    fair: Annotated[bool | None, Parameter(negative="--no-fair")] = None
    """Keys take turns, so that a busy one cannot starve the rest."""
    keep_results: Duration = None
    """How long a finished job's result is kept; 0 keeps none. A new group has 1d."""


_NOT_GIVEN = Limits()


@app.command(name="list")
def list_(
    stream: str | None = None, /, *, json: Json = False, connection: Connection = DEFAULT
) -> None:
    """List the groups of a stream, or of all, with their backlogs, consumers and pauses."""
    with connection.client() as client:
        found = backlogs.of_streams(client, None if stream is None else [stream])
    if json:
        output.show_json_list(group.json() for group in found.groups)
    elif found.groups or not found.gap:
        found.show("There are no groups.")
    found.require_whole()


@app.command
def show(
    stream: str, group: str, /, *, json: Json = False, connection: Connection = DEFAULT
) -> None:
    """Show a group's settings, ledger and consumers, and the age of its oldest Ready job."""
    with connection.client() as client:
        found = backlogs.of_group(client, stream, group)
    if found.groups:
        _show_backlog(found.groups[0], json)
    elif json:
        print(output.encode({**asdict(found.unreadable[0]), "ledger": None}))
    else:
        output.show_fields(_settings(found.unreadable[0]))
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
    limits: Limits = _NOT_GIVEN,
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
            stream,
            group,
            lease=lease,
            max_attempts=max_attempts,
            ordered=ordered,
            start=start,
            **asdict(limits),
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
    limits: Limits = _NOT_GIVEN,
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
    if lease is max_attempts is None and limits == _NOT_GIVEN:
        raise usage_error(
            "give --lease, --max-attempts, --max-inflight, --rate, --burst, --max-per-key, "
            "--fair, --no-fair or --keep-results"
        )
    with connection.client() as client:
        info = client.update_group(
            stream, group, lease=lease, max_attempts=max_attempts, **asdict(limits)
        )
    _show_settings(info, json)


@app.command
def pause(
    stream: str, group: str, /, *, json: Json = False, connection: Connection = DEFAULT
) -> None:
    """Start no more of a group's jobs. Running ones finish, and publishing goes on."""
    with connection.client() as client:
        info = client.pause(stream, group)
    text = f"Paused group {group} of stream {stream}. Jobs that are running will finish."
    output.report(json, asdict(info), text)


@app.command
def resume(
    stream: str, group: str, /, *, json: Json = False, connection: Connection = DEFAULT
) -> None:
    """Let a paused group's jobs run again."""
    with connection.client() as client:
        info = client.resume(stream, group)
    output.report(json, asdict(info), f"Resumed group {group} of stream {stream}.")


@app.command
def seek(
    stream: str,
    group: str,
    start: StartAt,
    /,
    *,
    yes: Yes = False,
    json: Json = False,
    connection: Connection = DEFAULT,
) -> None:
    """Start a paused group over from elsewhere in its stream, as if it were newly declared.

    Jobs from there on run again, even finished ones, and earlier ones never run. The group loses
    its ledger, dead letters and results, and stays paused.

    Parameters
    ----------
    start
        beginning, new, a time, an age such as 2h, or SHARD:OFFSET,... A shard that is left out
        starts at its beginning.
    """
    name = f"group {group!r} of stream {stream!r}"
    with connection.client() as client:
        backlog = backlogs.require_group(client, stream, group)
        if not backlog.group.paused:
            raise CommandError(f"{name} is not paused; first: tenure group pause {stream} {group}")
        if inflight := backlog.ledger.inflight:
            running = formatting.counted(inflight, "job")
            raise CommandError(f"{name} has {running} Inflight; seek once it has none")
        where = _start_as_text(start)
        if isinstance(start, Mapping) and (left_out := _check_offsets(client, stream, start)):
            where += f" and the beginning of shard {', '.join(map(str, left_out))}"
        if not yes:
            unfinished = formatting.counted(backlog.unfinished, "unfinished job")
            output.confirm(
                f"start {name} over from {where}, drop its results and "
                f"{formatting.counted(backlog.ledger.dead, 'dead letter')}, and skip "
                f"what is earlier (it has {unfinished})"
            )
        client.seek(stream, group, start)
    output.report(
        json,
        {"stream": stream, "group": group, "start": start},
        f"Group {group} of stream {stream} starts over from {where}.\n"
        f"It is still paused. To run it: tenure group resume {stream} {group}",
    )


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
            backlog = backlogs.require_group(client, stream, group)
            output.confirm(
                f"delete group {group!r} of stream {stream!r} with "
                f"{formatting.counted(backlog.unfinished, 'unfinished job')} and "
                f"{formatting.counted(backlog.ledger.dead, 'dead letter')}"
            )
        client.delete_group(stream, group)
    deleted = {"stream": stream, "group": group, "deleted": True}
    output.report(json, deleted, f"Deleted group {group} of stream {stream}.")


def _check_offsets(client: Client, stream: str, offsets: Mapping[int, int]) -> list[int]:
    """Refuse a mistyped place, which would skip every job. Return the shards that are left out."""
    [info], _ = lookup.with_sizes(client, [lookup.stream_info(client, stream)])
    shard_ids = list(info.shard_ids)
    for shard, offset in offsets.items():
        if shard not in shard_ids:
            raise usage_error(f"stream {stream!r} is on shards {shard_ids}, not on {shard}")
        if info.offsets and offset > (end := info.offsets[shard].stop):
            raise CommandError(f"{shard}:{offset} is past the end of {stream!r}, at {shard}:{end}")
    return [shard for shard in shard_ids if shard not in offsets]


def _show_backlog(backlog: Backlog, as_json: bool) -> None:
    if as_json:
        print(output.encode(backlog.json()))
    else:
        counts: dict[str, int | None] = {
            name: n for name, n in asdict(backlog.ledger).items() if isinstance(n, int)
        }
        counts["consumers"] = backlog.consumers
        oldest = formatting.age(backlog.oldest_age_s)
        output.show_fields({**_settings(backlog.group), **counts, "oldest ready": oldest})


def _show_settings(info: GroupInfo, as_json: bool) -> None:
    if as_json:
        print(output.encode(asdict(info)))
    else:
        output.show_fields(_settings(info))


def _start_as_text(start: Start) -> str:
    if isinstance(start, Mapping):
        return ",".join(str(ShardOffset(shard, offset)) for shard, offset in start.items())
    return start if isinstance(start, str) else formatting.timestamp(start)


def _settings(info: GroupInfo) -> output.Row:
    return {
        "stream": info.stream,
        "group": info.name,
        "paused": info.paused,
        "lease": formatting.duration(info.lease),
        "max attempts": info.max_attempts,
        "ordered": info.ordered,
        "start": _start_as_text(info.start),
        "max inflight": info.max_inflight or "none",
        "rate": info.rate or "none",
        "burst": info.burst or "none",
        "max per key": info.max_per_key or "none",
        "fair": info.fair,
        "keep results": formatting.duration(info.keep_results),
    }
