"""`tenure status`."""

from dataclasses import asdict
from enum import StrEnum

from rich.text import Text

from tenure import NodeStatus, ShardStatus, Status
from tenure._cli import output
from tenure._cli.exits import CommandError, Exit
from tenure._cli.options import DEFAULT, Connection, Json
from tenure._display import formatting, replicas
from tenure_proto import _rules
from tenure_proto.refusals import shard_name


class _Obstacle(StrEnum):
    """Why a node keeps the cluster from activating newer rules. The values appear in the JSON."""

    DOWN = "down"
    HOLD_RULES = "--hold-rules"
    OLDER_VERSION = "older version"


def status(*, json: Json = False, connection: Connection = DEFAULT) -> None:
    """Show the nodes and their versions, each shard's leader, lag and outbox, and the rules.

    The exit status is 3 while a shard has no leader.
    """
    with connection.client() as client:
        found = client.status()
    shards = (*found.shards, found.catalog)
    if json:
        print(output.encode(_json(found)))
    else:
        print(f"Cluster {found.cluster_id or 'not yet formed'}\n")
        output.show(output.table([_node_row(node, shards) for node in found.nodes]))
        print()
        output.show(output.table([_shard_row(found, shard) for shard in shards]))
        print()
        _show_outboxes(found)
        _show_rules(found)
    if leaderless := [shard_name(shard.id) for shard in shards if shard.leader is None]:
        raise CommandError(f"shards without a leader: {', '.join(leaderless)}", Exit.UNAVAILABLE)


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


def _node_row(node: NodeStatus, shards: tuple[ShardStatus, ...]) -> output.Row:
    return {
        "node": node.name,
        "state": Text("up", "green") if node.up else Text("down", "red"),
        "address": ", ".join(node.addresses),
        "leads": ", ".join(shard_name(shard.id) for shard in shards if shard.leader == node.name)
        or None,
    }


def _shard_row(found: Status, shard: ShardStatus) -> output.Row:
    lags, unknown = replicas.lag(shard), replicas.lag_unknown(found, shard)
    is_known = len(unknown) < len(lags)
    return {
        "shard": shard_name(shard.id),
        "leader": shard.leader or Text("none", "red"),
        # A node without a replica of the shard has its term only from the replicas that are up.
        "term": shard.term or None,
        "applied": max(shard.applied.values()) if is_known else None,
        "replicas (lag)": ", ".join(
            f"{node} ({'unknown' if node in unknown else f'{lag:,}'})" for node, lag in lags.items()
        ),
    }
