"""`tenure relay`."""

from importlib.util import find_spec
from typing import Annotated

from cyclopts import Parameter

from tenure._cli.exits import CommandError, usage_error
from tenure._cli.options import DEFAULT, DURATION, Connection, ConnectionOptions
from tenure.contrib._outbox.relay import INTERVAL_S, LEASE_S, Relay
from tenure.contrib._outbox.rows import TABLE


def relay(
    url: Annotated[str | None, Parameter(env_var="TENURE_DATABASE_URL")] = None,
    /,
    *,
    table: Annotated[str, Parameter(metavar="NAME")] = TABLE,
    schema: Annotated[str | None, Parameter(metavar="NAME")] = None,
    interval: Annotated[float, DURATION] = INTERVAL_S,
    lease: Annotated[float, DURATION] = LEASE_S,
    metrics_listen: Annotated[str | None, Parameter(metavar="HOST:PORT")] = None,
    connection: ConnectionOptions = DEFAULT,
) -> None:
    """Publish the rows of a transactional outbox, until SIGTERM or Ctrl-C.

    Parameters
    ----------
    url
        The database, as SQLAlchemy names it. If it holds a password, use the variable.
    table
        The outbox's table. Default: tenure_outbox.
    schema
        The table's schema. Default: the connection's.
    interval
        How often to look at an empty table. Default: 200ms.
    lease
        How long rows wait for a relay that has died. Default: 10s.
    metrics_listen
        Serve health and metrics there.
    """
    if not url:
        raise usage_error("give the database's URL, or set TENURE_DATABASE_URL")
    if find_spec("sqlalchemy") is None:
        raise CommandError("this command needs SQLAlchemy: install tenure[sqlalchemy]")
    from sqlalchemy import MetaData

    from tenure.contrib.sqlalchemy import Outbox, _engines

    outbox = Outbox(MetaData(), table, schema=schema)
    client = Connection(**vars(connection)).client()
    outbox_relay = Relay(_engines.reach(outbox.table, url), client, lease)
    outbox_relay.check()
    outbox_relay.serve(interval=interval, metrics_listen=metrics_listen)
