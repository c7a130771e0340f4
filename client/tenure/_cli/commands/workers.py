"""`tenure workers`."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict
from typing import NamedTuple

from tenure import Client, ConsumerInfo, GroupInfo, NotFound
from tenure._cli import backlogs, output
from tenure._cli.backlogs import Backlog
from tenure._cli.options import DEFAULT, Connection, Json


class _Attached(NamedTuple):
    group: GroupInfo
    consumer: ConsumerInfo

    def json(self) -> dict[str, object]:
        return {"stream": self.group.stream, "group": self.group.name, **asdict(self.consumer)}

    def row(self) -> output.Row:
        pid = self.consumer.pid
        return {**self.json(), "pid": pid and str(pid)}  # A number would get a separator: 1,234.


def workers(
    stream: str | None = None,
    group: str | None = None,
    /,
    *,
    json: Json = False,
    connection: Connection = DEFAULT,
) -> None:
    """List who is attached to a group, to a stream's groups, or to any, and how much each holds."""
    with connection.client() as client:
        if stream is not None and group is not None:
            found = backlogs.of_group(client, stream, group)
        else:
            found = backlogs.of_streams(client, None if stream is None else [stream])
        attached = _attached(client, found.groups)
        if json:
            output.show_json_list(map(_Attached.json, attached))
        elif found.groups or not found.gap:
            output.show_list(attached, _Attached.row, "Found nobody attached.")
    found.require_whole()


def _attached(client: Client, groups: Iterable[Backlog]) -> Iterator[_Attached]:
    for backlog in groups:
        if backlog.consumers != 0:
            group = backlog.group
            with suppress(NotFound):  # It was deleted after it was listed.
                for consumer in client.consumers(group.stream, group.name):
                    yield _Attached(group, consumer)
