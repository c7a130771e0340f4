"""Waiting until a change of the cluster has been carried out, and showing its progress.

A change is done when no move is left and no node is being removed. Each status comes from the
catalog's leader, so neither a node that lags nor the one being removed can end the wait early.
"""

import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

from rich.console import Console, Group
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from tenure import Client, NodeState, NodeStatus, Status, TenureError, Unavailable
from tenure._cli import lookup, output
from tenure._cli.exits import partial_failure
from tenure._display import formatting, placement

Goal = Callable[[Status], str | None]
"""Says what else a command still waits for. It raises `CommandError` if that cannot come."""

_POLL_S = 0.25
_LEADERS_S = 15.0
"""How long to wait for the preferred leaders. Each takes over once it has been up for 10 s."""
_FIGURES_PERIOD_S = 10.0
_MOVES_GO_ON = "the moves go on; see `tenure cluster wait` and `tenure cluster cancel`"
_MOVES_DONE = "the moves are done, and the leaders follow by themselves"


class _ProgressLine(NamedTuple):
    """A line of progress. Its figure is the part that keeps changing, such as the bytes copied."""

    text: str
    figure: str = ""

    def __str__(self) -> str:
        return formatting.printable(", ".join(filter(None, self)))


_Show = Callable[[Sequence[_ProgressLine]], None]


def report(
    client: Client,
    version: int,
    result: Mapping[str, object],
    text: str,
    *,
    wait: bool,
    as_json: bool,
    goal: Goal | None = None,
    when_done: str = "Done.",
) -> None:
    """Report a recorded change, and with `wait` its end. JSON is printed once, at the end."""
    if not as_json:
        print("\n".join(map(formatting.printable, text.split("\n"))), flush=True)
    if wait:
        until_done(client, version, goal)
    if as_json:
        print(output.encode({**result, "placement_version": version, "done": wait}))
    elif wait:
        print(formatting.printable(when_done))


def until_done(client: Client, version: int, goal: Goal | None = None) -> Status:
    """Wait, through any outage, for the change that has this placement version."""
    done = None
    try:
        with _display() as show:
            done = _wait_for_moves(client, version, goal, show)
            status = _wait_for_leaders(client, done, show)
    except (KeyboardInterrupt, TenureError) as error:
        raise partial_failure(error, _MOVES_DONE if done else _MOVES_GO_ON, changed=True) from None
    if misplaced := _misplaced_leaders(status):
        shards = formatting.counted(misplaced, "shard")
        output.complain(f"the preferred leader has yet to take over in {shards}")
    return status


def advice_on(status: Status, node: NodeStatus) -> str:
    """Say what to do about a node that is down while something waits for it."""
    if placement.has_not_joined(status, node):
        return f"waiting for node {node.name} to join: start it with `tenure-server run --join`"
    return (
        f"waiting for node {node.name}, which is down: start it, or if it is gone for good, "
        f"run `tenure node remove {node.name} --lost`"
    )


def _wait_for_moves(client: Client, version: int, goal: Goal | None, show: _Show) -> Status:
    while True:
        try:
            status = lookup.current_status(client)
        except Unavailable as error:
            lines = [_ProgressLine("waiting for the catalog's leader", str(error))]
        else:
            if status.placement_version < version:
                lines = [_ProgressLine("waiting for the change to show")]
            elif not (lines := _what_is_left(status, goal)):
                return status
        show(lines)
        time.sleep(_POLL_S)


def _what_is_left(status: Status, goal: Goal | None) -> list[_ProgressLine]:
    awaited = goal(status) if goal else None
    if not status.moves:
        removals = [
            f"waiting for node {node.name} to be dropped"
            for node in status.nodes
            if node.state is not NodeState.ACTIVE
        ]
        return list(map(_ProgressLine, [awaited] if awaited else removals))
    lines = [_ProgressLine(f"{formatting.counted(len(status.moves), 'move')} left")]
    for move in status.moves:
        if move.started:
            text, figure = placement.stage(status, move)
            what = f"{placement.subject(status, move)} {placement.change(move)}"
            lines.append(_ProgressLine(f"{what}: {text}", figure))
    return lines + [
        _ProgressLine(advice_on(status, node)) for node in placement.awaited_nodes(status)
    ]


def _wait_for_leaders(client: Client, status: Status, show: _Show) -> Status:
    deadline = time.monotonic() + _LEADERS_S
    while (misplaced := _misplaced_leaders(status)) and time.monotonic() < deadline:
        shards = formatting.counted(misplaced, "shard")
        show([_ProgressLine("waiting for the preferred leaders to take over", f"{shards} left")])
        time.sleep(_POLL_S)
        with suppress(Unavailable):
            status = lookup.current_status(client, max(deadline - time.monotonic(), _POLL_S))
    return status


def _misplaced_leaders(status: Status) -> int:
    up = {node.name for node in status.nodes if node.up}
    return sum(
        shard.preferred_leader in up and shard.leader != shard.preferred_leader
        for shard in (*status.shards, status.catalog)
    )


@contextmanager
def _display() -> Iterator[_Show]:
    """On a terminal the lines are redrawn in place. Anywhere else they are a log."""
    if not sys.stderr.isatty():
        yield _Log().show
        return
    spinner = Spinner("dots")
    with Live(console=Console(stderr=True), transient=True, redirect_stdout=False) as live:

        def show(lines: Sequence[_ProgressLine]) -> None:
            spinner.update(text=Text(str(lines[0])))
            live.update(Group(spinner, *(Text(f"  {line}") for line in lines[1:])), refresh=True)

        yield show


class _Log:
    """Prints a line when it is new, and now and then again if its figure has changed."""

    def __init__(self) -> None:
        self._printed: dict[str, tuple[str, float]] = {}
        """By the text of each current line: the figure that it was last printed with, and when."""

    def show(self, lines: Sequence[_ProgressLine]) -> None:
        now, before, self._printed = time.monotonic(), self._printed, {}
        for line in lines:
            figure, at = before.get(line.text, (None, now))
            if figure is None or (figure != line.figure and now >= at + _FIGURES_PERIOD_S):
                print(line, file=sys.stderr, flush=True)
                figure, at = line.figure, now
            self._printed[line.text] = figure, at
