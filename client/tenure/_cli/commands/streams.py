"""`tenure stream`."""

from dataclasses import asdict

from cyclopts import App

from tenure import Client, NoDurableStorage, StreamInfo
from tenure._cli import backlogs, formatting, lookup, output
from tenure._cli.backlogs import Backlog, Backlogs
from tenure._cli.exits import CommandError, Exit, usage_error
from tenure._cli.options import DEFAULT, Connection, Count, Duration, Json, Size, Yes

app = App(name="stream", help="List, show, declare, update and delete streams.")


@app.command(name="list")
def list_(*, json: Json = False, connection: Connection = DEFAULT) -> None:
    """List the streams."""
    with connection.client() as client:
        streams, gap = lookup.all_streams(client)
    if json:
        output.show_json_list(map(asdict, streams))
    elif streams or not gap:
        output.show_list(streams, _row, "There are no streams.")
    if gap:
        raise CommandError(gap, Exit.UNAVAILABLE)


@app.command
def show(stream: str, /, *, json: Json = False, connection: Connection = DEFAULT) -> None:
    """Show a stream's settings, and its groups with their ledgers."""
    with connection.client() as client:
        info, found = lookup.stream_info(client, stream), _groups(client, stream)
    groups = found.groups
    if json:
        print(output.encode({**asdict(info), "groups": [group.json() for group in groups]}))
    else:
        output.show_fields(_row(info))
        if groups or not found.gap:
            print(flush=True)
            output.show_list(groups, Backlog.row, "It has no groups.")
    found.require_whole()


@app.command
def declare(
    stream: str,
    /,
    *,
    shards: Count = None,
    max_age: Duration = None,
    max_bytes: Size = None,
    dedupe_window: Duration = None,
    json: Json = False,
    connection: Connection = DEFAULT,
) -> None:
    """Create a stream, or check that it has the settings given.

    Parameters
    ----------
    shards
        How many shards hold it, which cannot be changed later. Default: 1.
    max_age
        How long finished records are kept; 0 means forever. Default: 7d.
    max_bytes
        How much it may hold; 0, the default, means no limit.
    dedupe_window
        How long an id is remembered; 0 turns deduplication off. Default: 10m.
    """
    with connection.client() as client:
        info = client.declare_stream(
            stream, shards=shards, max_age=max_age, max_bytes=max_bytes, dedupe_window=dedupe_window
        )
    _show_settings(info, json)


@app.command
def update(
    stream: str,
    /,
    *,
    max_age: Duration = None,
    max_bytes: Size = None,
    dedupe_window: Duration = None,
    json: Json = False,
    connection: Connection = DEFAULT,
) -> None:
    """Change the settings given, and no others.

    Parameters
    ----------
    max_age
        How long finished records are kept; 0 means forever.
    max_bytes
        How much it may hold; 0 means no limit.
    dedupe_window
        How long an id is remembered; 0 turns deduplication off.
    """
    if max_age is max_bytes is dedupe_window is None:
        raise usage_error("give --max-age, --max-bytes or --dedupe-window")
    with connection.client() as client:
        info = client.update_stream(
            stream, max_age=max_age, max_bytes=max_bytes, dedupe_window=dedupe_window
        )
    _show_settings(info, json)


@app.command
def delete(
    stream: str, /, *, yes: Yes = False, json: Json = False, connection: Connection = DEFAULT
) -> None:
    """Delete a stream with its records and groups."""
    with connection.client() as client:
        if not yes:
            found = _groups(client, stream)
            found.require_whole()
            groups = found.groups
            unfinished = sum(group.unfinished for group in groups)
            output.confirm(
                f"delete stream {stream!r} with its records, "
                f"{formatting.counted(len(groups), 'group')} and "
                f"{formatting.counted(unfinished, 'unfinished job')}"
            )
        client.delete_stream(stream)
    output.report(json, {"stream": stream, "deleted": True}, f"Deleted stream {stream}.")


def _groups(client: Client, stream: str) -> Backlogs:
    try:
        return backlogs.of_streams(client, [stream])
    except NoDurableStorage:
        return Backlogs([])


def _show_settings(info: StreamInfo, as_json: bool) -> None:
    if as_json:
        print(output.encode(asdict(info)))
    else:
        output.show_fields(_row(info))


def _row(info: StreamInfo) -> output.Row:
    return {
        "stream": info.name,
        "shard ids": ", ".join(map(str, info.shard_ids)),
        "max age": formatting.duration(info.max_age),
        "max bytes": formatting.size(info.max_bytes) if info.max_bytes else "none",
        "dedupe window": formatting.duration(info.dedupe_window),
    }
