"""`tenure stream`."""

from dataclasses import asdict

from cyclopts import App

from tenure import Client, NoDurableStorage, StreamInfo
from tenure._cli import backlogs, lookup, output
from tenure._cli.backlogs import Backlogs
from tenure._cli.exits import CommandError, Exit, usage_error
from tenure._cli.options import DEFAULT, Connection, Count, Duration, Json, Size, Yes
from tenure._display import formatting

app = App(name="stream", help="List, show, declare, update and delete streams.")


@app.command(name="list")
def list_(*, json: Json = False, connection: Connection = DEFAULT) -> None:
    """List the streams, with their sizes and offsets."""
    with connection.client() as client:
        streams, gap = lookup.all_streams(client)
        streams, why_unsized = lookup.with_sizes(client, streams)
    if json:
        output.show_json_list(map(_json, streams))
    elif streams or not gap:
        output.show_list(streams, _row, "There are no streams.")
    if gap:
        raise CommandError(gap, Exit.UNAVAILABLE)
    if why_unsized:
        output.complain(why_unsized)


@app.command
def show(stream: str, /, *, json: Json = False, connection: Connection = DEFAULT) -> None:
    """Show a stream's settings, size and offsets, and its groups with their ledgers."""
    with connection.client() as client:
        [info], why_unsized = lookup.with_sizes(client, [lookup.stream_info(client, stream)])
        found = _groups(client, stream)
    if json:
        print(output.encode({**_json(info), "groups": [group.json() for group in found.groups]}))
    else:
        output.show_fields(_row(info))
        if found.groups or not found.gap:
            print(flush=True)
            found.show("It has no groups.")
    found.require_whole()
    if why_unsized:
        output.complain(why_unsized)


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
    """Delete a stream with its records, groups and schedules."""
    with connection.client() as client:
        if not yes:
            found = _groups(client, stream)
            found.require_whole()
            groups = found.groups
            unfinished = sum(group.unfinished for group in groups)
            output.confirm(
                f"delete stream {stream!r} with its records, any schedules, "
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
        print(output.encode(_settings_json(info)))
    else:
        output.show_fields(_settings(info))


def _settings_json(info: StreamInfo) -> dict[str, object]:
    settings = asdict(info)
    del settings["size_bytes"], settings["offsets"]
    return settings


def _json(info: StreamInfo) -> dict[str, object]:
    offsets = {
        shard: {"first": held.start, "end": held.stop}
        for shard, held in (info.offsets or {}).items()
    }
    return {**_settings_json(info), "size_bytes": info.size_bytes, "offsets": offsets or None}


def _row(info: StreamInfo) -> output.Row:
    if info.size_bytes is None or info.offsets is None:
        return {**_settings(info), "size": None, "offsets": None}
    offsets = (f"{shard}:{held[0]}-{held[-1]}" for shard, held in info.offsets.items() if held)
    size = formatting.size(info.size_bytes)
    return {**_settings(info), "size": size, "offsets": ", ".join(offsets) or "none"}


def _settings(info: StreamInfo) -> output.Row:
    return {
        "stream": info.name,
        "shard ids": ", ".join(map(str, info.shard_ids)),
        "max age": formatting.duration(info.max_age),
        "max bytes": formatting.size(info.max_bytes) if info.max_bytes else "none",
        "dedupe window": formatting.duration(info.dedupe_window),
    }
