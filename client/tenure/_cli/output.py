"""Printing tables, JSON, progress bars and prompts.

Results go to standard output. Everything else goes to standard error.
"""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from itertools import islice
from typing import TypeVar

from rich.cells import cell_len, set_cell_size
from rich.console import Console, JustifyMethod, RenderableType
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from tenure._cli.exits import CommandError, usage_error
from tenure._display import formatting
from tenure_proto import _prompts

T = TypeVar("T")
Row = Mapping[str, object]
"""One row of a table: each column's heading and value."""

_ROWS_PER_PAGE = 1000
_MAX_WRAPPED_ROWS = 200
"""On a terminal, a table up to this long is fitted to the screen's width."""
_MIN_WRAPPED_WIDTH = 6
_PIPE_WIDTH = 1_000_000
"""So wide that no line is wrapped when another program reads the output."""


def console() -> Console:
    width = None if sys.stdout.isatty() else _PIPE_WIDTH
    return Console(markup=False, emoji=False, highlight=False, width=width)


def show(renderable: RenderableType) -> None:
    """Print without the trailing spaces that rich pads lines with."""
    screen = console()
    with screen.capture() as capture:
        screen.print(renderable)
    print("\n".join(line.rstrip(" ") for line in capture.get().split("\n")), end="")


def encode(value: object) -> str:
    """Write JSON, with each datetime in ISO 8601."""
    return json.dumps(value, default=lambda moment: formatting.timestamp(moment, "milliseconds"))


def report(as_json: bool, value: object, text: str) -> None:
    """Print a result: `value` as JSON, or else `text`."""
    print(encode(value) if as_json else text)


def complain(message: str) -> None:
    print(f"tenure: {formatting.printable(message)}", file=sys.stderr)


def cell(value: object) -> Text:
    match value:
        case Text():
            return value
        case None:
            return Text("-", "dim")
        case bool():
            return Text("yes" if value else "no")
        case int():
            return Text(f"{value:,}")
        case float():
            return Text(f"{value:,.1f}")
        case datetime():
            return Text(formatting.timestamp(value))
    return Text(formatting.printable(value if isinstance(value, bytes) else str(value)))


def paragraph(text: str | None) -> Text | None:
    """Make a cell that keeps its line breaks, for text such as a traceback."""
    return Text("\n".join(map(formatting.printable, text.splitlines()))) if text else None


def one_line(text: str) -> Text:
    """Make a cell that a narrow terminal cuts short instead of wrapping."""
    return Text(formatting.printable(text), no_wrap=True, overflow="ellipsis")


def table(rows: Sequence[Row]) -> Table:
    """Make a table. In a narrow terminal its columns move closer, and then long text wraps."""
    columns = {heading: [cell(row[heading]) for row in rows] for heading in rows[0]}
    widths = [max(len(name), *(text.cell_len for text in cells)) for name, cells in columns.items()]
    screen_width = console().width
    gap = 2 if sum(widths) + 2 * (len(widths) - 1) <= screen_width else 1
    grid = Table(box=None, padding=(0, gap, 0, 0), pad_edge=False, header_style="bold")
    least_width = gap * (len(widths) - 1)
    for heading, width in zip(columns, widths, strict=True):
        value = next((row[heading] for row in rows if row[heading] is not None), None)
        no_wrap = _is_number(value) or isinstance(value, datetime) or width == len(heading)
        justify: JustifyMethod = "right" if _is_number(value) else "left"
        grid.add_column(heading.upper(), justify=justify, overflow="fold", no_wrap=no_wrap)
        least_width += width if no_wrap else min(width, _MIN_WRAPPED_WIDTH)
    if least_width > screen_width:
        grid.width = least_width  # Let the screen cut off the last columns, not squeeze out names.
    for cells in zip(*columns.values(), strict=True):
        grid.add_row(*cells)
    return grid


def show_fields(row: Row) -> None:
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="bold", no_wrap=True)
    grid.add_column(overflow="fold")
    for name, value in row.items():
        grid.add_row(cell(name), cell(value))
    show(grid)


def show_list(items: Iterable[T], row: Callable[[T], Row], if_empty: str) -> None:
    """Print the items as one table, a page at a time so that memory stays bounded."""
    widths: list[int] = []
    for page in pages(map(row, items), _ROWS_PER_PAGE):
        if not widths and len(page) <= _MAX_WRAPPED_ROWS and sys.stdout.isatty():
            show(table(page))
            return
        widths = _show_page(page, widths)
    if not widths:
        print(if_empty, file=sys.stderr)


def _show_page(rows: Sequence[Row], widths: list[int]) -> list[int]:
    """Print rows under earlier ones of these column widths, or else under a header.

    Returns the widths, which may have grown. A rich table would take a second for 1,000 rows.
    """
    lines = [[cell(value).plain.expandtabs() for value in row.values()] for row in rows]
    if not widths:
        lines.insert(0, [heading.upper() for heading in rows[0]])
    needed = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    widths = list(map(max, needed, widths or needed))
    to_right = [any(_is_number(row[heading]) for row in rows) for heading in rows[0]]
    for line in lines:
        cells = (
            " " * (width - cell_len(text)) + text if right else set_cell_size(text, width)
            for text, width, right in zip(line, widths, to_right, strict=True)
        )
        print("  ".join(cells).rstrip(" "))
    return widths


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def show_json_list(values: Iterable[object]) -> None:
    """Stream a JSON array. If `values` raises, it is left unclosed and so will not parse."""
    opening = "["
    for value in values:
        print(opening + encode(value), end="")
        opening = ",\n "
    print("[]" if opening == "[" else "]")


def pages(items: Iterable[T], length: int) -> Iterator[list[T]]:
    rest = iter(items)
    while page := list(islice(rest, length)):
        yield page


@contextmanager
def progress(text: str, total: int | None = None) -> Iterator[Callable[[str, int], None]]:
    """Show a progress bar on a terminal. Yields a function that sets its text and its count."""
    columns = (SpinnerColumn(), BarColumn(20), TimeElapsedColumn())
    with Progress(
        *columns,
        TextColumn("{task.description}", markup=False),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        disable=not sys.stderr.isatty(),
    ) as bar:
        task = bar.add_task(text, total=total)
        yield lambda text, done: bar.update(task, description=text, completed=done)


def confirm(action: str) -> None:
    """Ask the user to confirm the action, and raise `CommandError` unless they do."""
    if not _prompts.can_ask():
        raise usage_error(f"this would {action}; pass --yes to go ahead")
    if not _prompts.confirm(f"This will {formatting.printable(action)}. Go ahead?"):
        raise CommandError("nothing was changed")
