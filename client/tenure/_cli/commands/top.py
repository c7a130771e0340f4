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

from tenure import Client, Status, Unavailable
from tenure._cli import backlogs, lookup, output
from tenure._cli.backlogs import Backlog
from tenure._cli.exits import Exit, usage_error
from tenure._cli.options import DEFAULT, DURATION, Connection, Count, Json
from tenure._display import formatting, rates

_LINES_ABOVE_ROWS = 6
_MIN_INTERVAL_S = 0.1


@dataclass(frozen=True)
class _Sample:
    """One group at one refresh. The rates are None until there is an earlier sample."""

    backlog: Backlog
    read_at: float
    published_per_s: float | None = None
    completed_per_s: float | None = None

    def json(self) -> dict[str, object]:
        per_s = {"published_per_s": self.published_per_s, "completed_per_s": self.completed_per_s}
        return self.backlog.json() | per_s

    def row(self, *, with_paused: bool) -> output.Row:
        per_s = {"in/s": self.published_per_s, "done/s": self.completed_per_s}
        whole = {name: None if rate is None else _rounded(rate) for name, rate in per_s.items()}
        return self.backlog.row(whole, with_paused=with_paused)


@dataclass(frozen=True)
class _Frame:
    """All that one refresh shows."""

    status: Status
    samples: list[_Sample]
    gap: str | None
    """A line on the groups that could not be read, if any."""
    at: datetime = field(default_factory=lambda: datetime.now(UTC))

    def json(self) -> dict[str, object]:
        groups = [sample.json() for sample in self.samples]
        return {"at": self.at, "groups": groups, "partial": self.gap is not None}

    def summary(self) -> Text:
        nodes, shards = self.status.nodes, self.status.shards
        up, led = sum(node.up for node in nodes), sum(bool(shard.leader) for shard in shards)
        summary = f"nodes up {up}/{len(nodes)}   shards led {led}/{len(shards)}"
        style = "" if (up, led) == (len(nodes), len(shards)) else "red"
        return Text(f"{formatting.timestamp(self.at)}   {summary}", style)

    def view(self) -> RenderableType:
        """As much as fits on the screen."""
        most = max(1, output.console().height - _LINES_ABOVE_ROWS)
        lines = [self.summary()]
        if self.gap:
            lines.append(Text(formatting.printable(self.gap), "red"))
        if len(self.samples) > most:
            lines.append(Text(f"The {most:,} largest backlogs of {len(self.samples):,} groups"))
        rows = self._rows(self.samples[:most])
        return Group(*lines, "", output.table(rows) if rows else self._if_empty())

    def print(self) -> None:
        output.show(Group(self.summary(), ""))
        if self.samples:
            output.show_list(self._rows(self.samples), dict, "")
        else:
            print(self._if_empty())
        print()

    @staticmethod
    def _rows(samples: Sequence[_Sample]) -> list[output.Row]:
        with_paused = any(sample.backlog.group.paused for sample in samples)
        return [sample.row(with_paused=with_paused) for sample in samples]

    def _if_empty(self) -> str:
        return "No group can be read." if self.gap else "There are no groups."


class _Sampler:
    """Reads the ledgers, and computes rates from their change since the last refresh."""

    def __init__(self, client: Client, streams: Sequence[str]) -> None:
        self._client = client
        self._streams = streams
        self._last: dict[tuple[str, str], _Sample] = {}

    def frame(self) -> _Frame:
        status = self._client.status()
        read_at = time.monotonic()
        found = backlogs.of_streams(self._client, self._streams or None, missing_ok=True)
        samples = [self._sample(backlog, read_at) for backlog in found.groups]
        self._last = {_key(sample.backlog): sample for sample in samples}
        samples.sort(key=lambda sample: -sample.backlog.unfinished)
        return _Frame(status, samples, found.gap)

    def _sample(self, backlog: Backlog, now: float) -> _Sample:
        last = self._last.get(_key(backlog))
        found = last and rates.between(last.backlog.ledger, backlog.ledger, now - last.read_at)
        return _Sample(backlog, now, *(round(rate, 3) for rate in found or ()))


def top(
    *streams: str,
    interval: Annotated[float, DURATION] = 2.0,
    limit: Count = None,
    json: Json = False,
    connection: Connection = DEFAULT,
) -> Exit:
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
    if interval < _MIN_INTERVAL_S:
        raise usage_error(f"--interval must be at least {formatting.duration(_MIN_INTERVAL_S)}")
    with connection.client() as client:
        for stream in streams:
            lookup.stream_info(client, stream)  # A mistyped name is an error, not an empty view.
        sampler = _Sampler(client, streams)
        if sys.stdout.isatty() and not (json or limit):
            _watch(sampler, interval)
        for _ in itertools.islice(_ticks(interval), limit):
            frame = sampler.frame()
            if json:
                print(output.encode(frame.json()))
            else:
                frame.print()
            sys.stdout.flush()
            if frame.gap:
                output.complain(frame.gap)
    return Exit.UNAVAILABLE if frame.gap else Exit.OK


def _watch(sampler: _Sampler, interval_s: float) -> None:
    """Refresh a full-screen view. During an outage, keep the last view under a notice."""
    view = sampler.frame().view()
    with Live(view, console=output.console(), screen=True, auto_refresh=False) as screen:
        screen.refresh()
        while True:
            time.sleep(interval_s)
            try:
                screen.update(view := sampler.frame().view(), refresh=True)
            except Unavailable as error:
                notice = Text(f"Out of date: {formatting.printable(str(error))}", "red")
                screen.update(Group(notice, view), refresh=True)


def _ticks(interval_s: float) -> Iterator[None]:
    while True:
        yield
        time.sleep(interval_s)


def _key(backlog: Backlog) -> tuple[str, str]:
    return backlog.group.stream, backlog.group.name


def _rounded(rate: float) -> float:
    return round(rate) if rate >= 10 else rate
