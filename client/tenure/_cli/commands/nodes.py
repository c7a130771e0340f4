"""`tenure node`."""

import shlex
from typing import Annotated

from cyclopts import App, Parameter

from tenure import NodeState, NodeStatus, Status
from tenure._cli import lookup, output, waiting
from tenure._cli.exits import CommandError, usage_error
from tenure._cli.options import DEFAULT, Connection, Json, Wait, Yes
from tenure._display import formatting, placement
from tenure._types import addresses

app = App(name="node", help="Add, change and remove the cluster's nodes.")

_MAX_JOIN_ADDRESSES = 3


@app.command
def add(
    name: str,
    node_address: Annotated[str, Parameter(name="HOST:PORT")],
    /,
    *,
    zone: str | None = None,
    wait: Wait = False,
    json: Json = False,
    connection: Connection = DEFAULT,
) -> None:
    """Add a node, and print the command that starts it. Replicas then move onto it.

    Parameters
    ----------
    name
        Its name, for `tenure-server run --node`.
    node_address
        Where the other nodes reach it.
    zone
        A shard's replicas are kept in different zones where there are enough.
    """
    address = addresses.of_node(node_address)

    def is_up(status: Status) -> str | None:
        node = _find(status, name)
        if node is None or node.state is not NodeState.ACTIVE:
            raise CommandError(f"node {name!r} was removed again")
        return None if node.up else f"waiting for node {name} to come up"

    with connection.client() as client:
        command = _run_command(client.status(), name, address)
        version = client.add_node(name, address, zone=zone)
        waiting.report(
            client,
            version,
            {"node": name, "address": address, "zone": zone or None, "command": command},
            f"Added node {name}. Start it with a data directory of its own, and with the other "
            f"nodes' settings:\n\n  {command}\n",
            wait=wait,
            as_json=json,
            goal=is_up,
            when_done=f"Node {name} has joined.",
        )


@app.command
def remove(
    name: str,
    /,
    *,
    lost: bool = False,
    wait: Wait = False,
    yes: Yes = False,
    json: Json = False,
    connection: Connection = DEFAULT,
) -> None:
    """Move a node's replicas off it, and then drop it from the cluster.

    Parameters
    ----------
    lost
        It is gone for good, so the others rebuild its replicas without it. This cannot be undone.
    """

    def is_dropped(status: Status) -> None:
        if (node := _find(status, name)) and node.state is NodeState.ACTIVE:
            raise CommandError(f"the removal was cancelled: keep node {name!r} running")

    with connection.client() as client:
        before = lookup.status_before(client, "removing a node")
        if not yes:
            output.confirm(_describe_removal(before, name, lost))
        is_running = not lost and any(node.name == name and node.up for node in before.nodes)
        version = client.remove_node(name, lost=lost)
        waiting.report(
            client,
            version,
            {"node": name, "lost": lost},
            _advise_on_removal(before, name, lost),
            wait=wait,
            as_json=json,
            goal=is_dropped,
            when_done=f"Node {name} is removed{', and may be switched off' if is_running else ''}.",
        )


@app.command(name="set")
def set_(
    name: str,
    /,
    *,
    zone: str | None = None,
    new_address: Annotated[str | None, Parameter(metavar="HOST:PORT")] = None,
    wait: Wait = False,
    json: Json = False,
    connection: Connection = DEFAULT,
) -> None:
    """Change a node's zone or address.

    Parameters
    ----------
    zone
        Its zone, or "" for none. Replicas move if the zones call for it.
    new_address
        Where the other nodes reach it from now on.
    """
    if zone is new_address is None:
        raise usage_error("give --zone or --new-address; --address only says where to connect")
    address = None if new_address is None else addresses.of_node(new_address)
    changes = {"address": address, "zone": zone}
    with connection.client() as client:
        version = client.update_node(name, address=address, zone=zone)
        given = {field: value or None for field, value in changes.items() if value is not None}
        text = f"Changed the {' and '.join(given)} of node {name}."
        waiting.report(client, version, {"node": name, **given}, text, wait=wait, as_json=json)


def _find(status: Status, name: str) -> NodeStatus | None:
    return next((node for node in status.nodes if node.name == name), None)


def _run_command(status: Status, name: str, address: str) -> str:
    others = [node for node in status.nodes if node.name != name and node.addresses]
    others.sort(key=lambda node: (not node.up, node.state is not NodeState.ACTIVE))
    # A node's last address is the one that its peers use.
    join = ",".join(node.addresses[-1] for node in others[:_MAX_JOIN_ADDRESSES])
    options = ["--node", name, "--listen", address, "--data-dir", "DIR", "--join", join]
    return f"tenure-server run {shlex.join(options)}"


def _describe_removal(status: Status, name: str, lost: bool) -> str:
    """Say what the user is asked to confirm."""
    if (node := _find(status, name)) is None:
        names = ", ".join(each.name for each in status.nodes)
        raise CommandError(f"there is no node {name!r}; the nodes are {names}")
    votes = placement.votes(status, node)
    replicas = formatting.counted(votes, "replica")
    if lost:
        although = ", although it is up," if node.up else ""
        return f"give up node {name!r}{although} and its {replicas} for good"
    if votes:
        return f"move {replicas} off node {name!r} and remove it"
    return f"remove node {name!r}, which holds no replicas"


def _advise_on_removal(before: Status, name: str, lost: bool) -> str:
    """Say what to do with a node whose removal the cluster has accepted."""
    if (node := _find(before, name)) is None:
        return f"Node {name} has already been removed."
    if lost or node.state is NodeState.LOST:
        advice = "The others rebuild its replicas."
    elif node.up:
        advice = "Keep it running until `tenure status` no longer lists it."
    elif placement.votes(before, node):
        advice = "It is down; `tenure status` will say if a move needs it started."
    else:
        advice = "It holds no replicas, so there is no need to start it."
    return f"Removing node {name}. {advice}"
