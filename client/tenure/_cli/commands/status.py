"""`tenure status`."""

from dataclasses import asdict
from enum import StrEnum
from itertools import groupby

from rich.text import Text

from tenure import Move, NodeState, NodeStatus, ShardStatus, Status
from tenure._cli import output, waiting
from tenure._cli.exits import CommandError, Exit
from tenure._cli.options import DEFAULT, Connection, Json
from tenure._display import formatting, placement, replicas
from tenure_proto import _rules
from tenure_proto.refusals import shard_name

_MAX_MOVES_SHOWN = 10
_MIN_RANGE = 4
"""This many shards in a row are written as a range."""


class _Obstacle(StrEnum):
    """Why a node keeps the cluster from activating newer rules. The values appear in the JSON."""

    DOWN = "down"
    HOLD_RULES = "--hold-rules"
    OLDER_VERSION = "older version"


def status(*, json: Json = False, connection: Connection = DEFAULT) -> None:
    """Show the nodes and their versions, each shard's leader and replicas, the rules and the moves.

    The exit status is 3 while a shard has no leader.
    """
    with connection.client() as client:
        found = client.status()
    shards = (*found.shards, found.catalog)
    if json:
        print(output.encode(_json(found)))
    else:
        print(f"Cluster {found.cluster_id or 'not yet formed'}\n")
        output.show(output.table([_node_row(found, node) for node in found.nodes]))
        print()
        output.show(output.table([_shard_row(found, shard) for shard in shards]))
        print()
        _show_outboxes(found)
        _show_rules(found)
        _show_moves(found)
    if leaderless := [shard.id for shard in shards if shard.leader is None]:
        raise CommandError(f"shards without a leader: {_listed(leaderless)}", Exit.UNAVAILABLE)


def _json(found: Status) -> dict[str, object]:
    def with_lag(shard: ShardStatus) -> dict[str, object]:
        return {
            **asdict(shard),
            "lag": replicas.lag(shard),
            "lag_unknown": replicas.lag_unknown(found, shard),
        }

    shards = [with_lag(shard) for shard in found.shards]
    return {
        **asdict(found),
        "shards": shards,
        "catalog": with_lag(found.catalog),
        "rules_held_back_by": _obstacles(found),
    }


def _obstacles(found: Status) -> dict[str, _Obstacle]:
    """Return the nodes that are known to hold back newer rules, each with its reason."""
    newest = max([_rules.NEWEST, *(node.max_rules or 0 for node in found.nodes)])
    if found.rules >= newest:
        return {}
    obstacles = {}
    for node in found.nodes:
        if not node.up:
            obstacles[node.name] = _Obstacle.DOWN
        elif node.max_rules is not None and node.max_rules <= found.rules:
            held = node.holds_rules
            obstacles[node.name] = _Obstacle.HOLD_RULES if held else _Obstacle.OLDER_VERSION
    return obstacles


def _show_outboxes(found: Status) -> None:
    if waiting := [shard for shard in found.shards if shard.outbox]:
        for shard in waiting:
            records = formatting.counted(shard.outbox, "handed-on record")
            print(f"Outbox of shard {shard.id}: {records} waiting to reach other shards")
        print()


def _show_rules(found: Status) -> None:
    summary = f"Rules {found.rules}"
    if obstacles := _obstacles(found):
        reasons = (f"{node} ({obstacle})" for node, obstacle in obstacles.items())
        summary += f", held back by {', '.join(reasons)}"
    print(f"{summary}\n")
    if any(node.max_rules for node in found.nodes):
        output.show(output.table([_version_row(node) for node in found.nodes]))
    else:
        print("The node that answered runs an older version, which does not report versions.")


def _version_row(node: NodeStatus) -> output.Row:
    return {
        "node": node.name,
        "version": node.version or "unknown",
        "max rules": str(node.max_rules or "unknown"),
        "hold rules": node.holds_rules if node.max_rules else "unknown",
    }


def _show_moves(found: Status) -> None:
    if found.moves:
        print(f"\n{placement.summary(found)}\n")
        output.show(
            output.table([_move_row(found, each) for each in found.moves[:_MAX_MOVES_SHOWN]])
        )
        if rest := found.moves[_MAX_MOVES_SHOWN:]:
            print(f"and {len(rest):,} more")
    notes = [waiting.advice_on(found, node) for node in placement.awaited_nodes(found)]
    if short := placement.short_of_voters(found):
        notes.append(
            f"shards with fewer than {found.replicas} voters: "
            f"{_listed([shard.id for shard in short])}; run `tenure cluster balance`"
        )
    if notes:
        print()
    for note in map(formatting.printable, notes):
        print(note[0].upper() + note[1:])


def _move_row(found: Status, move: Move) -> output.Row:
    return {
        "move of": placement.subject(found, move),
        "from": ", ".join(move.leaving) or None,
        "to": ", ".join(move.arriving) or None,
        "progress": str(placement.stage(found, move)),
    }


def _node_row(found: Status, node: NodeStatus) -> output.Row:
    """The zone and the count of replicas are shown where they tell the nodes apart."""
    row: dict[str, object] = {"node": node.name, "state": _state(found, node)}
    if any(each.zone for each in found.nodes):
        row["zone"] = node.zone
    row["address"] = ", ".join(node.addresses)
    shards = (*found.shards, found.catalog)
    if any(len(shard.replicas) < len(found.nodes) for shard in shards):
        row["replicas"] = placement.votes(found, node)
    row["leads"] = _listed([shard.id for shard in shards if shard.leader == node.name]) or None
    return row


def _state(found: Status, node: NodeStatus) -> Text:
    if placement.has_not_joined(found, node):
        return Text("not joined", "yellow")
    reach = "up" if node.up else "down"
    if node.state is NodeState.ACTIVE:
        return Text(reach, "green" if node.up else "red")
    return Text(f"{reach}, {node.state}", "yellow" if node.up else "red")


def _listed(shard_ids: list[int]) -> str:
    """Write shards briefly, as in `0-5, 7, catalog`."""
    parts: list[str] = []
    for _, pairs in groupby(enumerate(shard_ids), lambda pair: pair[1] - pair[0]):
        run = [shard_name(shard) for _, shard in pairs]
        parts += [f"{run[0]}-{run[-1]}"] if len(run) >= _MIN_RANGE else run
    return ", ".join(parts)


def _shard_row(found: Status, shard: ShardStatus) -> output.Row:
    lags, unknown = replicas.lag(shard), replicas.lag_unknown(found, shard)
    is_known = len(unknown) < len(lags)
    row = {
        "shard": shard_name(shard.id),
        "leader": shard.leader or Text("none", "red"),
        # A node without a replica of the shard has its term only from the replicas that are up.
        "term": shard.term or None,
        "applied": max(shard.applied.values()) if is_known else None,
        "replicas (lag)": ", ".join(
            f"{node} ({'unknown' if node in unknown else f'{lag:,}'})" for node, lag in lags.items()
        ),
    }
    if any(each.learners for each in (*found.shards, found.catalog)):
        row["learners"] = ", ".join(shard.learners) or None
    return row
