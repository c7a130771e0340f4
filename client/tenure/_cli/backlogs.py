"""Groups with their ledgers, which `group`, `stream` and `top` all show."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field

from tenure import Client, GroupInfo, Ledger, NotFound
from tenure._api.survey import survey
from tenure._cli import formatting
from tenure._cli.exits import CommandError, Exit
from tenure._cli.output import Row
from tenure._types import arguments, results

_MAX_NAMED = 10


@dataclass(frozen=True)
class Backlog:
    group: GroupInfo
    ledger: Ledger

    @property
    def unfinished(self) -> int:
        return self.ledger.ready + self.ledger.delayed + self.ledger.inflight

    @property
    def oldest_age_s(self) -> float | None:
        """The age of the oldest Ready job, if there is one."""
        return formatting.seconds_since(self.ledger.oldest_ready_at)

    def json(self) -> dict[str, object]:
        ledger = {**asdict(self.ledger), "oldest_ready_age": self.oldest_age_s}
        return {**asdict(self.group), "ledger": ledger}

    def row(self) -> Row:
        ledger = self.ledger
        return {
            "stream": self.group.stream,
            "group": self.group.name,
            "ready": ledger.ready,
            "delayed": ledger.delayed,
            "inflight": ledger.inflight,
            "dead": ledger.dead,
            "oldest": formatting.age(self.oldest_age_s),
        }


@dataclass(frozen=True)
class Backlogs:
    """The groups that could be read. One with any part out of reach is left out whole."""

    groups: list[Backlog]
    gap: str | None = None
    """A line on what could not be read, if anything."""
    unread: list[GroupInfo] = field(default_factory=list)
    """The groups that were left out."""

    def require_whole(self) -> None:
        if self.gap is not None:
            raise CommandError(self.gap, Exit.UNAVAILABLE)


def of_group(client: Client, stream: str, group: str) -> Backlogs:
    """Read one group. Without a gap, the result holds exactly that group."""
    arguments.check_group(stream, group)
    found = of_streams(client, [stream], group_name=group)
    if found.groups or found.unread:
        return found
    if found.gap:
        raise CommandError(
            f"the catalog has no leader, and a copy of it lacks group {group!r}", Exit.UNAVAILABLE
        )
    raise NotFound(f"there is no group {group!r} of stream {stream!r}")


def of_streams(
    client: Client,
    streams: Sequence[str] | None,
    *,
    missing_ok: bool = False,
    group_name: str | None = None,
) -> Backlogs:
    """Read the groups of some streams, or of all."""
    found = client._driver().run(
        lambda core: survey(core, streams, missing_ok=missing_ok, group_name=group_name)
    )
    backlogs, unread = [], []
    for info, shard_ids, ledgers in found.groups:
        if len(ledgers) == len(shard_ids):
            backlogs.append(Backlog(results.group_info(info), results.ledger(ledgers)))
        elif not found.failures.keys().isdisjoint(shard_ids):  # Otherwise it has been deleted.
            unread.append(results.group_info(info))
    return Backlogs(backlogs, describe_gap(found.failures, unread), unread)


def describe_gap(failures: Mapping[int, str], unread: Sequence[GroupInfo] = ()) -> str | None:
    causes = list(failures.values())
    if not unread:
        return f"{'; '.join(causes)}, so what is shown may be out of date" if causes else None
    count = formatting.counted(len(unread), "group")
    names = [f"{each.stream}/{each.name}" for each in unread]
    return f"cannot read {count} ({_first_few(names, ', ')}): {_first_few(causes, '; ')}"


def _first_few(texts: Sequence[str], separator: str) -> str:
    rest = [f"and {len(texts) - _MAX_NAMED:,} more"] if len(texts) > _MAX_NAMED else []
    return separator.join([*texts[:_MAX_NAMED], *rest])
