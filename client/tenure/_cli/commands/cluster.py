"""`tenure cluster`."""

from cyclopts import App

from tenure import Status
from tenure._cli import lookup, output, waiting
from tenure._cli.exits import CommandError, usage_error
from tenure._cli.options import DEFAULT, Connection, Count, Json, Wait, Yes
from tenure._display.formatting import counted

app = App(name="cluster", help="Set the numbers of replicas and shards, and control the moves.")


@app.command(name="set")
def set_(
    *,
    replicas: Count = None,
    shards: Count = None,
    wait: Wait = False,
    yes: Yes = False,
    json: Json = False,
    connection: Connection = DEFAULT,
) -> None:
    """Change the number of replicas or of shards.

    Parameters
    ----------
    replicas
        How many nodes hold each shard.
    shards
        How many shards there are. This cannot be undone: a shard is never removed. New shards
        take only new streams.
    """
    if replicas is shards is None:
        raise usage_error("give --replicas or --shards")
    counts = {"replicas": replicas, "shards": shards}
    given = {name: count for name, count in counts.items() if count is not None}

    def has_the_counts(status: Status) -> str | None:
        voters = {len(shard.replicas) for shard in status.shards}
        if replicas and not status.moves and voters != {replicas}:
            raise CommandError("the change of replicas was cancelled, or another replaced it")
        return "waiting for the new shards to open" if len(status.shards) < (shards or 0) else None

    with connection.client() as client:
        if replicas and not yes:
            before = lookup.status_before(client, "changing the cluster").replicas
            if replicas < before:
                output.confirm(f"cut each shard from {before} replicas to {replicas}")
        version = client.update_cluster(replicas=replicas, shards=shards)
        words = (counted(count, name.removesuffix("s")) for name, count in given.items())
        text = f"Set the cluster to {' and '.join(words)}."
        if shards:
            text += "\nAdding shards cannot be undone: a shard is never removed."
        waiting.report(client, version, given, text, wait=wait, as_json=json, goal=has_the_counts)


@app.command
def balance(*, wait: Wait = False, json: Json = False, connection: Connection = DEFAULT) -> None:
    """Even out the replicas and the leaders, as is needed after a cancel."""
    with connection.client() as client:
        text = "Evening out the replicas and the leaders."
        waiting.report(client, client.update_cluster(), {}, text, wait=wait, as_json=json)


@app.command
def cancel(*, wait: Wait = False, json: Json = False, connection: Connection = DEFAULT) -> None:
    """Drop the moves that wait, undo those under way, and keep the nodes that were retiring.

    Moves off a lost node or for a new shard go on.
    """
    with connection.client() as client:
        text = "Cancelled the moves, but for any off a lost node or for a new shard."
        waiting.report(client, client.cancel_moves(), {}, text, wait=wait, as_json=json)


@app.command(name="wait")
def wait_(*, json: Json = False, connection: Connection = DEFAULT) -> None:
    """Show the progress of the moves until none is left and no node is being removed."""
    with connection.client() as client:
        # Only a cluster that has answered is waited for, so that a wrong address is an error.
        status = waiting.until_done(client, client.status().placement_version)
    result = {"placement_version": status.placement_version, "done": True}
    output.report(json, result, "No move is left.")
