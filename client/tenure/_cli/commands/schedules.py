"""`tenure schedule`."""

import os
from dataclasses import asdict
from typing import Annotated

from cyclopts import App, Parameter

from tenure import Client, NotFound, Schedule, TenureError
from tenure._cli import lookup, output, records
from tenure._cli.exits import usage_error
from tenure._cli.options import (
    DEFAULT,
    Connection,
    Duration,
    Headers,
    Json,
    Priority,
    Yes,
    parse_headers,
)
from tenure._display import formatting
from tenure._types import arguments

_READ_BACK_S = 2.0

app = App(name="schedule", help="List, show, declare and delete schedules.")


@app.command(name="list")
def list_(
    stream: str | None = None, /, *, json: Json = False, connection: Connection = DEFAULT
) -> None:
    """List the schedules of a stream, or of all, with their next and last runs."""
    with connection.client() as client:
        if stream is not None:
            lookup.stream_info(client, stream)  # A mistyped name is an error, not an empty list.
        found = [each for each in client.schedules() if stream in (None, each.stream)]
    if json:
        output.show_json_list(map(_json, found))
    else:
        output.show_list(found, _row, "There are no schedules.")


@app.command
def show(name: str, /, *, json: Json = False, connection: Connection = DEFAULT) -> None:
    """Show a schedule, its next and last runs, and the record that it publishes."""
    with connection.client() as client:
        _show(_named(client, name), json)


@app.command
def declare(
    name: str,
    stream: str,
    payload: str = "",
    /,
    *,
    cron: Annotated[str | None, Parameter(metavar="LINE")] = None,
    every: Duration = None,
    tz: Annotated[str | None, Parameter(metavar="ZONE")] = None,
    key: str | None = None,
    header: Headers = None,
    priority: Priority = 0,
    expires: Duration = None,
    json: Json = False,
    connection: Connection = DEFAULT,
) -> None:
    """Have the cluster publish a record at set times. It replaces any schedule of that name.

    Parameters
    ----------
    payload
        The record's text. Default: empty.
    cron
        When to publish, in quotes: '0 2 * * *' is daily at 02:00.
    every
        Instead of --cron: publish this often, counting from now.
    tz
        The time zone of --cron, such as Europe/Berlin. Default: UTC.
    key
        The record's key.
    header
        A header of the record. Repeat the option for more.
    priority
        The record's priority, from -100 to 100. Default: 0.
    expires
        No group starts a run that has waited this long.
    """
    if (cron is None) == (every is None):
        raise usage_error("give either --cron, as in --cron '0 2 * * *', or --every")
    if tz is not None and cron is None:
        raise usage_error("--tz goes only with --cron")
    if tz == "":  # Most likely an unset shell variable.
        raise usage_error("--tz is empty; give a time zone such as Europe/Berlin")
    with connection.client() as client:
        schedule = client.declare_schedule(
            name,
            stream,
            cron=cron,
            every=every,
            tz=tz or "UTC",
            payload=os.fsencode(payload),
            key=key,
            headers=parse_headers(header),
            priority=priority,
            expires=expires,
        )
        # Only a listing has the next run. The declare has succeeded, whatever becomes of that.
        try:
            schedule = _named(client, name, min(connection.timeout, _READ_BACK_S))
        except TenureError as error:
            output.complain(f"it is declared, but its next and last runs are unknown: {error}")
    _show(schedule, json)


@app.command
def delete(
    name: str, /, *, yes: Yes = False, json: Json = False, connection: Connection = DEFAULT
) -> None:
    """Delete a schedule. The records that it has published stay."""
    with connection.client() as client:
        if not yes:
            schedule = _named(client, name)
            output.confirm(
                f"delete schedule {name!r} ({_timing(schedule)}) of stream {schedule.stream!r}"
            )
        client.delete_schedule(name)
    output.report(json, {"schedule": name, "deleted": True}, f"Deleted schedule {name}.")


def _named(client: Client, name: str, timeout_s: float | None = None) -> Schedule:
    arguments.check_name("schedule", name)
    for schedule in client.schedules(timeout=timeout_s):
        if schedule.name == name:
            return schedule
    raise NotFound(f"there is no schedule {name!r}")


def _show(schedule: Schedule, as_json: bool) -> None:
    if as_json:
        print(output.encode(_json(schedule)))
        return
    output.show_fields(
        {
            **_row(schedule),
            "key": schedule.key,
            "headers": records.headers_as_text(schedule.headers),
            "priority": schedule.priority,
            "expires": formatting.duration(schedule.expires or 0),
            "payload": schedule.payload or None,
        }
    )


def _json(schedule: Schedule) -> dict[str, object]:
    return {**asdict(schedule), **records.bytes_as_json("payload", schedule.payload)}


def _row(schedule: Schedule) -> output.Row:
    return {
        "schedule": schedule.name,
        "stream": schedule.stream,
        "when": _timing(schedule),
        "next run": schedule.next_at,
        "last run": schedule.last_at,
    }


def _timing(schedule: Schedule) -> str:
    if schedule.every:
        return f"every {formatting.duration(schedule.every)}"
    return f"{schedule.cron} in {schedule.tz}"
