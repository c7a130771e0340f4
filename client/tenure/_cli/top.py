"""`tenure top`."""

import itertools
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Annotated

from rich.console import Group, RenderableType
from rich.live import Live
from rich.text import Text

from tenure import Client, Ledger, Status, Unavailable
from tenure._cli import backlogs, output, wording
from tenure._cli.backlogs import Backlog
from tenure._cli.exits import misuse
from tenure._cli.options import DEFAULT, DURATION, Connection, Count, Json

_MOST_STREAMS = 200
_MOST_GROUPS = 500
"""Each stream and each group costs the cluster a read at every refresh."""
_LEAST_INTERVAL_S = 0.1


@dataclass(frozen=True)
class _Reading:
    backlog: Backlog
    read_at: float
    published_per_s: float | None = None
    completed_per_s: float | None = None

    def json(self) -> dict[str, object]:
        rates = {"published_per_s": self.published_per_s, "completed_per_s": self.completed_per_s}
        return self.backlog.json() | rates

    def row(self) -> output.Row:
        rates = {"in/s": self.published_per_s, "done/s": self.completed_per_s}
        whole = {name: None if rate is None else _rounded(rate) for name, rate in rates.items()}
        return {**self.backlog.row(), **whole}


@dataclass(frozen=True)
class _Frame:
    status: Status
    readings: list[_Reading]
    partial: bool
    at: datetime = field(default_factory=lambda: datetime.now(UTC))

    def json(self) -> dict[str, object]:
        groups = [reading.json() for reading in self.readings]
        return {"at": self.at, "groups": groups, "partial": self.partial}

    def view(self) -> RenderableType:
        nodes, shards = self.status.nodes, self.status.shards
        up, led = sum(node.up for node in nodes), sum(bool(shard.leader) for shard in shards)
        summary = f"nodes up {up}/{len(nodes)}   shards led {led}/{len(shards)}"
        style = "" if (up, led) == (len(nodes), len(shards)) else "red"
        lines = [Text(f"{wording.timestamp(self.at)}   {summary}", style)]
        if self.partial:
            lines.append(Text("There are more groups than these; name the streams to watch."))
        rows = [reading.row() for reading in self.readings]
        return Group(*lines, "", output.table(rows) if rows else "There are no groups.")


class _Meter:
    """Takes rates from the change in each ledger."""

    def __init__(self, client: Client, streams: Sequence[str]) -> None:
        self._client = client
        self._streams = streams
        self._last: dict[tuple[str, str], _Reading] = {}

    def frame(self) -> _Frame:
        status = self._client.status()
        names = self._streams or [info.name for info in self._client.streams()]
        groups = backlogs.of_streams(self._client, names[:_MOST_STREAMS])
        readings = [self._read(backlog) for backlog in itertools.islice(groups, _MOST_GROUPS)]
        self._last = {_key(reading.backlog): reading for reading in readings}
        readings.sort(key=lambda reading: -reading.backlog.unfinished)
        return _Frame(status, readings, len(names) > _MOST_STREAMS or next(groups, 0) != 0)

    def _read(self, backlog: Backlog) -> _Reading:
        now, last = time.monotonic(), self._last.get(_key(backlog))
        if last is None or _started_again(last.backlog.ledger, backlog.ledger):
            return _Reading(backlog, now)
        before, after, elapsed = last.backlog.ledger, backlog.ledger, now - last.read_at
        published = round((after.published - before.published) / elapsed, 3)
        completed = round((after.completed - before.completed) / elapsed, 3)
        return _Reading(backlog, now, published, completed)


def top(
    *streams: str,
    interval: Annotated[float, DURATION] = 2.0,
    limit: Count = None,
    json: Json = False,
    connection: Connection = DEFAULT,
) -> None:
    """Watch the groups' rates and backlogs, largest backlog first, until Ctrl-C.

    Parameters
    ----------
    streams
        Only the groups of these streams.
    interval
        The pause between refreshes. Default: 2s.
    limit
        Stop after this many refreshes.
    """
    if interval < _LEAST_INTERVAL_S:
        raise misuse(f"--interval must be at least {wording.duration(_LEAST_INTERVAL_S)}")
    with connection.client() as client:
        for stream in streams:
            client.groups(stream)  # A mistyped name is an error, not an empty view.
        meter = _Meter(client, streams)
        if sys.stdout.isatty() and not (json or limit):
            _watch(meter, interval)
        for _ in itertools.islice(_ticks(interval), limit):
            if json:
                print(output.encode(meter.frame().json()))
            else:
                output.show(Group(meter.frame().view(), ""))
            sys.stdout.flush()


def _watch(meter: _Meter, interval_s: float) -> None:
    """Fill the screen. An outage is shown above the last view, and ends nothing."""
    view = meter.frame().view()
    with Live(view, console=output.console(), screen=True, auto_refresh=False) as screen:
        screen.refresh()
        while True:
            time.sleep(interval_s)
            try:
                screen.update(view := meter.frame().view(), refresh=True)
            except Unavailable as error:
                notice = Text(f"Out of date: {wording.printable(str(error))}", "red")
                screen.update(Group(notice, view), refresh=True)


def _ticks(interval_s: float) -> Iterator[None]:
    while True:
        yield
        time.sleep(interval_s)


def _key(backlog: Backlog) -> tuple[str, str]:
    return backlog.group.stream, backlog.group.name


def _started_again(before: Ledger, after: Ledger) -> bool:
    return after.published < before.published or after.completed < before.completed


def _rounded(rate: float) -> float:
    return round(rate) if rate >= 10 else rate
