"""`tenure dead`."""

import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from itertools import islice
from typing import Annotated, NamedTuple

from cyclopts import App, Group, Parameter

from tenure import Client, DeadLetter, DeadReason, NotFound, Record, TenureError
from tenure._cli import lookup, output, records
from tenure._cli.exits import partial_failure, usage_error
from tenure._cli.options import DEFAULT, Connection, Count, Json, Time, Yes
from tenure._display import formatting
from tenure._display.parsing import ShardOffset, parse_shard_offset

_LETTERS_PER_CALL = 4096
_REASON_WIDTH = 120
_NONE_FOUND = "Found no dead letters."

app = App(name="dead", help="Count, list, show, redrive and discard dead letters.")

Places = Annotated[str, Parameter(help="Only the letters at these places: SHARD:OFFSET.")]
DryRun = Annotated[bool, Parameter(help="Say how many would be affected, and change nothing.")]


@Parameter(name="*", group=Group("Filters", sort_key=0))
@dataclass(frozen=True, kw_only=True)
class Filter:
    since: Time = None
    """Only those that died at or after this time, or within this long, such as 2h."""
    before: Time = None
    """Only those that died before this time, or longer ago than this."""
    reason: Annotated[str | None, Parameter(metavar="TEXT")] = None
    """Only those whose reason contains this text, ignoring case."""
    key: str | None = None
    """Only those with exactly this key."""
    limit: Count = None
    """No more than this many."""

    def __post_init__(self) -> None:
        if self.reason == "":  # Most likely an unset shell variable.
            raise usage_error("--reason is empty, and would match every letter")
        if self.key == "":
            raise usage_error("--key is empty, and would match every letter without a key")

    def matches(self, letter: DeadLetter) -> bool:
        """Apply the filters but for the key, which a letter does not carry."""
        return (
            (self.since is None or letter.died_at >= self.since)
            and (self.before is None or letter.died_at < self.before)
            and (self.reason is None or self.reason.casefold() in letter.reason.casefold())
        )


_ALL = Filter()


@dataclass(frozen=True)
class _Selection:
    """The dead letters that a command's places and filters select."""

    client: Client
    stream: str
    group: str
    places: Sequence[str]
    only: Filter

    def letters(self, died_by: datetime | None = None) -> Iterator[DeadLetter]:
        letters = self._named() if self.places else self._all(self.only.key)
        letters = (each for each in letters if died_by is None or each.died_at <= died_by)
        return islice(filter(self.only.matches, letters), self.only.limit)

    def _all(self, key: str | None) -> Iterator[DeadLetter]:
        return self.client.dead_letters(self.stream, self.group, key=key)

    def _named(self) -> Iterator[DeadLetter]:
        """Find all the letters before returning any, so that a mistyped place changes nothing."""
        places = {
            ShardOffset(lookup.shard_of(self.client, self.stream, place), place.offset)
            for place in map(parse_shard_offset, self.places)
        }
        found = self._at(places, None)
        if missing := places - set(map(_place, found)):
            raise NotFound(f"group {self.group!r} has no dead letter at {min(missing)}")
        return iter(found if self.only.key is None else self._at(places, self.only.key))

    def _at(self, places: set[ShardOffset], key: str | None) -> list[DeadLetter]:
        return list(
            islice((each for each in self._all(key) if _place(each) in places), len(places))
        )


class _Verb(NamedTuple):
    """What to do with the letters, and how to word it."""

    present: str
    past: str
    call: Callable[[Client, str, str, list[DeadLetter]], int]


_REDRIVE = _Verb("redrive", "Redrove", Client.redrive_dead)
_DISCARD = _Verb("discard", "Discarded", Client.discard_dead)


@app.command
def summary(
    stream: str,
    group: str,
    /,
    *,
    limit: Count = None,
    json: Json = False,
    connection: Connection = DEFAULT,
) -> None:
    """Count dead letters by reason, the most frequent first.

    Parameters
    ----------
    limit
        No more than this many reasons.
    """
    with connection.client() as client:
        reasons = client.dead_summary(stream, group)[:limit]
    if json:
        output.show_json_list(map(asdict, reasons))
    else:
        output.show_list(reasons, _summary_row, _NONE_FOUND)


@app.command(name="list")
def list_(
    stream: str,
    group: str,
    /,
    *places: Places,
    only: Filter = _ALL,
    json: Json = False,
    connection: Connection = DEFAULT,
) -> None:
    """List dead letters, with the start of each reason."""
    with connection.client() as client:
        letters = _Selection(client, stream, group, places, only).letters()
        if json:
            output.show_json_list(map(asdict, letters))
        else:
            output.show_list(letters, _row, _NONE_FOUND)


@app.command
def show(
    stream: str,
    group: str,
    /,
    *places: Places,
    only: Filter = _ALL,
    json: Json = False,
    connection: Connection = DEFAULT,
) -> None:
    """Show dead letters in full, each with its traceback and its record."""
    with connection.client() as client:
        letters = _Selection(client, stream, group, places, only).letters()
        pairs = ((each, client.read(stream, each.shard, each.offset)) for each in letters)
        if json:
            output.show_json_list(asdict(each) | records.as_json(record) for each, record in pairs)
            return
        letter = None
        for letter, record in pairs:
            output.show_fields(_fields(letter, record))
            print()
        if letter is None:
            print(_NONE_FOUND, file=sys.stderr)


@app.command
def redrive(
    stream: str,
    group: str,
    /,
    *places: Places,
    only: Filter = _ALL,
    dry_run: DryRun = False,
    yes: Yes = False,
    json: Json = False,
    connection: Connection = DEFAULT,
) -> None:
    """Make dead letters Ready again, at attempt 1. Given no place or filter, it asks first."""
    with connection.client() as client:
        selection = _Selection(client, stream, group, places, only)
        ask = not (yes or places or only != _ALL)
        _run(_REDRIVE, selection, ask=ask, dry_run=dry_run, as_json=json)


@app.command
def discard(
    stream: str,
    group: str,
    /,
    *places: Places,
    only: Filter = _ALL,
    dry_run: DryRun = False,
    yes: Yes = False,
    json: Json = False,
    connection: Connection = DEFAULT,
) -> None:
    """Delete dead letters permanently."""
    with connection.client() as client:
        selection = _Selection(client, stream, group, places, only)
        _run(_DISCARD, selection, ask=not yes, dry_run=dry_run, as_json=json)


def _run(verb: _Verb, selection: _Selection, *, ask: bool, dry_run: bool, as_json: bool) -> None:
    count, died_by = _count(selection) if ask or dry_run else (None, None)
    if count and not dry_run:
        output.confirm(
            f"{verb.present} {formatting.counted(count, 'dead letter')} "
            f"of group {selection.group!r} on stream {selection.stream!r}"
        )
    if count is None or not dry_run:
        # The user agreed only to the letters that were counted, so skip any that died since.
        count = _apply(verb, selection, selection.letters(died_by), count)
    did = f"Would {verb.present}" if dry_run else verb.past
    text = f"{did} {formatting.counted(count, 'dead letter')}."
    output.report(as_json, {"count": count, "dry_run": dry_run}, text)


def _count(selection: _Selection) -> tuple[int, datetime]:
    """Return how many letters are selected, and when the last of them died."""
    count, last = 0, datetime.min.replace(tzinfo=UTC)
    with output.progress("Counting"):
        for letter in selection.letters():
            count, last = count + 1, max(last, letter.died_at)
    return count, last


def _apply(
    verb: _Verb, selection: _Selection, letters: Iterator[DeadLetter], total: int | None
) -> int:
    count = 0
    try:
        with output.progress("Starting", total) as show_progress:
            for page in output.pages(letters, _LETTERS_PER_CALL):
                count += verb.call(selection.client, selection.stream, selection.group, page)
                show_progress(f"{verb.past} {count:,}", count)
    except (TenureError, KeyboardInterrupt) as error:
        if not count:
            raise
        done = f"{verb.past.lower()} at least {count:,} before that"
        raise partial_failure(error, done, changed=True) from None
    return count


def _place(letter: DeadLetter) -> ShardOffset:
    return ShardOffset(letter.shard, letter.offset)


def _summary_row(counted: DeadReason) -> output.Row:
    reason = "(all other reasons)" if counted.reason is None else counted.reason
    return {
        "letters": counted.letters,
        "last died at": counted.died_at,
        "reason": formatting.shortened(reason, _REASON_WIDTH) or None,
    }


def _row(letter: DeadLetter) -> output.Row:
    return {
        "place": _place(letter),
        "attempts": letter.attempts,
        "died at": letter.died_at,
        "reason": formatting.shortened(letter.reason, _REASON_WIDTH),
    }


def _fields(letter: DeadLetter, record: Record) -> output.Row:
    return {
        **_row(letter),
        "reason": output.paragraph(letter.reason),
        **records.as_fields(record),
        "traceback": output.paragraph(letter.traceback),
    }
