"""Measures Tenure against NATS, RabbitMQ and its own targets.

The status is 1 if a trial failed, as it does when a message is lost. A missed target is only shown.
"""

import argparse
import re
import textwrap
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from tests.bench import chart, table
from tests.bench.load import Sizes
from tests.bench.results import Results
from tests.bench.rows import GROWTH, ROWS, SCALE, SPEED
from tests.bench.schedule import Run
from tests.bench.systems import SYSTEMS, TENURE, TOOLS

# The drain row measures the backlog on its way, so a run of everything fills it only once.
_SUITES = {
    "speed": SPEED,
    "scale": SCALE,
    "growth": GROWTH,
    "all": [name for name in ROWS if name != "backlog"],
}
_BEGIN, _END = "<!-- results -->", "<!-- end of results -->"


def main(arguments: Sequence[str]) -> int:
    options = _parser().parse_args(arguments)
    return _report(options) if options.command == "report" else _measure(options)


def _measure(options: argparse.Namespace) -> int:
    rows, systems = _choose(options)
    if not systems:
        raise SystemExit("Nothing is left to run.")
    sizes = Sizes(options.dir, options.rounds, options.seconds, options.window, options.shrink)
    run = Run(sizes, options.results)
    try:
        run.play(rows, systems)
    except KeyboardInterrupt:
        print(f"\nInterrupted. What was measured is in {options.results}.")
        return 130
    print("\n" + table.markdown(run.results, lambda series: series.run == run.id), end="")
    return int(run.failed)


def _choose(options: argparse.Namespace) -> tuple[list[str], list[str]]:
    """The rows and systems that were asked for and can be run. It names those that cannot."""
    asked = set(options.only or _SUITES[options.command]) - set(options.skip)
    if "worker" in asked and options.systems != [TENURE]:
        asked.add("plain")  # The peers have no worker, and that figure of theirs stands in.
    rows, systems = [], []
    for name in filter(asked.__contains__, ROWS):
        if reason := ROWS[name].missing():
            print(f"Leaving out {name}: {reason}.")
        else:
            rows.append(name)
    for name in options.systems:
        if not any(name in ROWS[row].systems for row in rows):
            continue
        if reason := SYSTEMS[name].missing():
            print(f"Leaving out {name}: {reason}. scripts/bench-peers installs it.")
        else:
            systems.append(name)
    return rows, systems


def _report(options: argparse.Namespace) -> int:
    results = Results.read(options.results)
    if not results.figures:
        raise SystemExit(f"There are no results in {options.results}.")
    tables = table.markdown(results)
    if options.page is None:
        print(tables, end="")
        return 0
    page = options.page.read_text() if options.page.exists() else f"{_BEGIN}\n{_END}\n"
    page, found = re.subn(f"(?s){_BEGIN}.*{_END}", lambda _: f"{_BEGIN}\n\n{tables}\n{_END}", page)
    if not found:
        raise SystemExit(f"{options.page} needs the lines {_BEGIN} and {_END}.")
    options.page.write_text(page)
    options.page.with_suffix(".svg").write_text(chart.svg(results))
    return 0


def _parser() -> argparse.ArgumentParser:
    suites = (
        f"Rows of {suite}: {', '.join(_SUITES[suite])}." for suite in _SUITES if suite != "all"
    )
    parser = argparse.ArgumentParser(
        prog="python -m tests.bench",
        description=__doc__,
        epilog="\n".join(map(textwrap.fill, suites)),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )

    def option(name: str, metavar: str, kind: Callable, default: object, text: str) -> None:
        parser.add_argument(name, metavar=metavar, type=kind, default=default, help=text)

    parser.add_argument("command", nargs="?", default="speed", choices=[*_SUITES, "report"])
    option("--only", "ROW,...", _names(ROWS), [], "run these rows alone")
    option("--skip", "ROW,...", _names(ROWS), [], "leave these rows out")
    option("--systems", "NAME,...", _names(SYSTEMS), ",".join(SYSTEMS), "default: %(default)s")
    option("--rounds", "N", _above(0, int), 3, "turns for each system (default: %(default)s)")
    option("--seconds", "S", _above(0, float), 3.0, "length of a trial (default: %(default)s)")
    option("--window", "N", _above(9, int), 8000, "the wide window (default: %(default)s)")
    option("--shrink", "N", _above(0, int), 1, "divide the backlog and the scale loads by N")
    # Not the system's temporary directory, which may be in memory, where a flush is free.
    option("--dir", "DIR", Path, TOOLS, "where the nodes keep their data (default: .tools)")
    option("--results", "FILE", Path, TOOLS / "bench.json", "to merge into (.tools/bench.json)")
    option(
        "--page", "FILE", Path, None, "for report: the Markdown to update; its chart goes beside"
    )
    return parser


def _names(known: Collection[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        names = list(dict.fromkeys(text.split(",")))
        if unknown := [name for name in names if name not in known]:
            raise argparse.ArgumentTypeError(f"{unknown[0]!r} is not one of {', '.join(known)}")
        return names

    return parse


def _above(limit: int, kind: Callable[[str], float]) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not (value := kind(text)) > limit:
            raise argparse.ArgumentTypeError(f"{text} is not above {limit}")
        return value

    return number
