"""What needs attention, most urgent first, each with a link to where it can be put right."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from tenure._display import formatting, placement, replicas
from tenure._display.formatting import counted
from tenure._types.results import NodeState, NodeStatus, ShardStatus, Status
from tenure._web.dashboard import urls
from tenure._web.dashboard.monitoring.cluster_events import shard_title
from tenure._web.dashboard.monitoring.groups import Group, Trouble

# These two are the thresholds of the alerts in deploy/alerts.yaml.
LAGGING_ENTRIES = 10_000
_FILLING_FREE_SHARE = 0.15
_GROUPS_PER_TROUBLE = 3
_SHARDS_NAMED = 8
_Tone = Literal["bad", "warn", "info"]
_URGENCY = ("bad", "warn", "info")
_THE_REST = {
    Trouble.NO_WORKER: "with no worker",
    Trouble.GROWING: "growing",
    Trouble.DEAD: "with dead letters",
    Trouble.PAUSED: "paused",
}


class Finding(NamedTuple):
    tone: _Tone
    title: str
    detail: str
    advice: str
    """What to do about it. The page that it links to shows this."""
    link: str
    link_text: str
    subject: str = "cluster"
    icon: str = "cluster"


def of_cluster(status: Status) -> list[Finding]:
    checks = (_leaderless, _of_nodes, _lagging, _short_of_voters)
    return by_urgency(finding for check in checks for finding in check(status))


def by_urgency(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: _URGENCY.index(finding.tone))


def of_groups(troubled: Mapping[Trouble, Sequence[Group]]) -> list[Finding]:
    findings = []
    for trouble, groups in troubled.items():
        worst = sorted(groups, key=_dead if trouble is Trouble.DEAD else _ready, reverse=True)
        # A line that said "1 more" would take as much room as that group.
        shown = len(worst) if len(worst) == _GROUPS_PER_TROUBLE + 1 else _GROUPS_PER_TROUBLE
        findings += [of_group(group, trouble) for group in worst[:shown]]
        if rest := worst[shown:]:
            title = f"{len(rest):,} more {_THE_REST[trouble]}"
            link = urls.with_query("/groups", only=trouble.value)
            findings.append(
                findings[-1]._replace(
                    title=title, subject="", detail="", link=link, link_text="List them"
                )
            )
    return findings


def of_group(group: Group, trouble: Trouble) -> Finding:
    ledger, page = group.ledger, urls.group(group.key)
    waiting = f"{counted(ledger.ready, 'job')} ready"
    if ledger.ready and group.oldest_age_s is not None:
        waiting += f", the oldest for {formatting.age(group.oldest_age_s)}"
    match trouble:
        case Trouble.NO_WORKER:
            advice = "Start a worker for this group, and check its stream and group names."
            found = Finding("bad", "No worker", waiting, advice, f"{page}#workers", "See workers")
        case Trouble.GROWING:
            detail = f"{waiting}, and {group.growth_per_s * 60:,.0f} more a minute"
            advice = "Add workers, raise their concurrency, or lift a limit of the group."
            link = f"{page}#limits"
            found = Finding("warn", "Backlog growing", detail, advice, link, "See limits")
        case Trouble.DEAD:
            title = counted(group.new_dead, "new dead letter") if group.new_dead else "Dead letters"
            advice = "Fix the cause, then redrive them."
            link = f"{urls.group(group.key, state='dead')}#dead"
            tone: _Tone = "bad" if group.new_dead else "warn"
            found = Finding(tone, title, f"{ledger.dead:,} in all", advice, link, "See reasons")
        case Trouble.PAUSED:
            advice = "No job is leased until the group is resumed."
            found = Finding("info", "Paused", waiting, advice, page, "Open to resume")
    return found._replace(subject=group.label, icon=trouble.value)


def is_filling(node: NodeStatus) -> bool:
    free, size = node.disk_free_bytes, node.disk_size_bytes
    return free is not None and size is not None and free < size * _FILLING_FREE_SHARE


def _leaderless(status: Status) -> Iterator[Finding]:
    down = {node.name for node in status.nodes if not node.up}
    shards = [shard for shard in (*status.shards, status.catalog) if shard.leader is None]
    if shards:
        title = f"{_shards_have(shards)} no leader"
        missing = sorted(down.intersection(node for shard in shards for node in shard.replicas))
        advice = "A shard needs a majority of its nodes. "
        advice += f"Start node {' or '.join(missing)}." if missing else "An election is under way."
        yield _on_cluster_page("bad", title, f"Calls wait for {_named(shards)}", advice)


def _short_of_voters(status: Status) -> Iterator[Finding]:
    if shards := placement.short_of_voters(status):
        title = f"{_shards_have(shards)} fewer than {status.replicas} voters"
        advice = "Run `tenure cluster balance`."
        yield _on_cluster_page("warn", title, f"No move adds one to {_named(shards)}", advice)


def _shards_have(shards: Sequence[ShardStatus]) -> str:
    return f"{shard_title(shards[0])} has" if len(shards) == 1 else f"{len(shards)} shards have"


def _named(shards: Sequence[ShardStatus]) -> str:
    names = ", ".join(shard_title(shard).lower() for shard in shards[:_SHARDS_NAMED])
    return f"{names} and {len(rest)} more" if (rest := shards[_SHARDS_NAMED:]) else names


def _of_nodes(status: Status) -> Iterator[Finding]:
    for node in status.nodes:
        free = f"{formatting.size(node.disk_free_bytes or 0)} free"
        make_room = "Shorten retention, discard dead letters, or grow the disk."
        if node.state is NodeState.LOST:
            detail, advice = "The others rebuild its replicas", "Stop no other node meanwhile."
            yield _on_cluster_page("warn", f"Node {node.name} is lost", detail, advice)
        elif not node.up:
            yield _of_down_node(status, node)
        elif node.disk_nearly_full:
            title = f"The disk of node {node.name} is nearly full"
            yield _on_cluster_page(
                "bad", title, f"{free}, so its shards refuse publishes", make_room
            )
        elif is_filling(node):
            title = f"The disk of node {node.name} is filling"
            detail = f"{free} of {formatting.size(node.disk_size_bytes or 0)}"
            yield _on_cluster_page("warn", title, detail, make_room)
        if node.up and node.state is NodeState.RETIRING:
            detail, advice = "Its replicas are moving off", "Keep it running while it is listed."
            yield _on_cluster_page("info", f"Node {node.name} is retiring", detail, advice)


def _of_down_node(status: Status, node: NodeStatus) -> Finding:
    if placement.has_not_joined(status, node):
        detail, advice = "Moves wait for it", "Start it with `tenure-server run --join`."
        return _on_cluster_page("info", f"Node {node.name} has not joined", detail, advice)
    title = f"Node {node.name} is down"
    advice = f"Start it, or if it is gone for good, run `tenure node remove {node.name} --lost`."
    if not placement.votes(status, node):
        return _on_cluster_page("warn", title, "It is a voter of no shard", advice)
    advice += " Stop no other node meanwhile."
    return _on_cluster_page("bad", title, "Its shards have a replica fewer", advice)


def _lagging(status: Status) -> Iterator[Finding]:
    shards = (*status.shards, status.catalog)
    for node in status.nodes:
        lag = max(replicas.lag(shard).get(node.name, 0) for shard in shards)
        # A learner that takes a snapshot is part of a move, and no fault.
        is_installing = any(
            node.name in shard.installing and node.name in shard.replicas for shard in shards
        )
        if node.up and (is_installing or lag > LAGGING_ENTRIES):
            title = f"Node {node.name} is {'rebuilding a replica' if is_installing else 'lagging'}"
            advice = "Check its disk and its network. Stop no other node until it has caught up."
            yield _on_cluster_page("warn", title, f"Up to {lag:,} entries behind", advice)


def _on_cluster_page(tone: _Tone, title: str, detail: str, advice: str) -> Finding:
    return Finding(tone, title, detail, advice, "/cluster", "See cluster")


def _ready(group: Group) -> tuple[int, ...]:
    return (group.ledger.ready,)


def _dead(group: Group) -> tuple[int, ...]:
    return group.new_dead, group.ledger.dead
