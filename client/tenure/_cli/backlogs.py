"""Groups with their ledgers, which `group`, `stream` and `top` all show."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial

from rich.text import Text

from tenure import Client, GroupInfo, Ledger, NotFound
from tenure._api.reads.ledgers import read_ledgers
from tenure._cli import output
from tenure._cli.exits import CommandError, Exit
from tenure._cli.output import Row
from tenure._core.net.rules import JOB_CONTROL
from tenure._display import formatting
from tenure._types import arguments

_MAX_NAMED = 10


@dataclass(frozen=True)
class Backlog:
    group: GroupInfo
    ledger: Ledger
    consumers: int | None
    """None if unknown: the ledger may have come from a 0.1.0 node, which does not count them."""

    @property
    def unfinished(self) -> int:
        return self.ledger.ready + self.ledger.delayed + self.ledger.inflight

    @property
    def oldest_age_s(self) -> float | None:
        """The age of the oldest Ready job, if there is one."""
        return formatting.seconds_since(self.ledger.oldest_ready_at)

    def json(self) -> dict[str, object]:
        ledger = asdict(self.ledger) | {
            "consumers": self.consumers,
            "oldest_ready_age": self.oldest_age_s,
        }
        return {**asdict(self.group), "ledger": ledger}

    def row(self, rates: Row | None = None, *, with_paused: bool) -> Row:
        paused = Text("yes", "bold yellow") if self.group.paused else False
        ledger = self.ledger
        return {
            "stream": self.group.stream,
            "group": Text(self.group.name, "yellow" if self.group.paused else ""),
            "ready": ledger.ready,
            "delayed": ledger.delayed,
            "inflight": ledger.inflight,
            "dead": ledger.dead,
            "oldest": formatting.age(self.oldest_age_s),
            **(rates or {}),
            "consumers": self.consumers,
            **({"paused": paused} if with_paused else {}),
        }


@dataclass(frozen=True)
class Backlogs:
    """The groups that could be read. A group is left out if any of its shards is out of reach."""

    groups: list[Backlog]
    gap: str | None = None
    """A line on what could not be read, if anything."""
    unreadable: list[GroupInfo] = field(default_factory=list)
    """The groups that were left out."""

    def show(self, if_empty: str) -> None:
        """Print the table. It has a column for pauses only if a group is paused."""
        with_paused = any(each.group.paused for each in self.groups)
        output.show_list(self.groups, partial(Backlog.row, with_paused=with_paused), if_empty)

    def require_whole(self) -> None:
        if self.gap is not None:
            raise CommandError(self.gap, Exit.UNAVAILABLE)


def of_group(client: Client, stream: str, group: str) -> Backlogs:
    """Read one group. Without a gap, the result holds exactly that group."""
    arguments.check_group(stream, group)
    found = of_streams(client, [stream], group_name=group)
    if found.groups or found.unreadable:
        return found
    if found.gap:
        raise CommandError(
            f"the catalog has no leader, and a copy of it lacks group {group!r}", Exit.UNAVAILABLE
        )
    raise NotFound(f"there is no group {group!r} of stream {stream!r}")


def require_group(client: Client, stream: str, group: str) -> Backlog:
    """Read one group, or fail if any part of it is out of reach."""
    found = of_group(client, stream, group)
    found.require_whole()
    return found.groups[0]


def of_streams(
    client: Client,
    streams: Sequence[str] | None,
    *,
    missing_ok: bool = False,
    group_name: str | None = None,
) -> Backlogs:
    """Read the groups of some streams, or of all."""
    found = client._driver().run(
        lambda core: read_ledgers(core, streams, missing_ok=missing_ok, group_name=group_name)
    )
    backlogs, unreadable = [], []
    are_counted = bool(found.listed) and _counts_consumers(client)
    for info, ledger in found.groups():
        if ledger is None:
            unreadable.append(info)
        else:
            consumers = ledger.consumers if are_counted or ledger.consumers else None
            backlogs.append(Backlog(info, ledger, consumers))
    return Backlogs(backlogs, describe_gap(found.failures, unreadable), unreadable)


def describe_gap(failures: Mapping[int, str], unreadable: Sequence[GroupInfo] = ()) -> str | None:
    """Say what is missing from an answer or may be out of date. `failures` is by shard."""
    causes = list(failures.values())
    if not unreadable:
        return f"{'; '.join(causes)}, so what is shown may be out of date" if causes else None
    count = formatting.counted(len(unreadable), "group")
    names = [f"{each.stream}/{each.name}" for each in unreadable]
    return f"cannot read {count} ({_first_few(names, ', ')}): {_first_few(causes, '; ')}"


def _counts_consumers(client: Client) -> bool:
    """A 0.1.0 node leaves the count out of its ledgers, which reads as 0."""
    nodes = [node for node in client.status().nodes if node.up]
    return all(node.holds_rules or (node.max_rules or 0) >= JOB_CONTROL for node in nodes)


def _first_few(texts: Sequence[str], separator: str) -> str:
    rest = [f"and {len(texts) - _MAX_NAMED:,} more"] if len(texts) > _MAX_NAMED else []
    return separator.join([*texts[:_MAX_NAMED], *rest])
