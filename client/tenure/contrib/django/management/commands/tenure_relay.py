"""`manage.py tenure_relay`."""

from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser
from django.db import DEFAULT_DB_ALIAS, connections

from tenure import Client, InvalidArgument, TenureError
from tenure.contrib._outbox.relay import INTERVAL_S, LEASE_S, Relay
from tenure.contrib.django import _outbox_table


class Command(BaseCommand):
    help = "Publish the rows of the transactional outbox, until SIGTERM or Ctrl-C."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument(
            "--database",
            default=DEFAULT_DB_ALIAS,
            metavar="ALIAS",
            help="The database that has the table. Default: %(default)s.",
        )
        parser.add_argument(
            "--address",
            metavar="HOST:PORT,...",
            help="Any of the nodes. Default: $TENURE_ADDRESS, else localhost:7400.",
        )
        parser.add_argument(
            "--interval",
            type=float,
            default=INTERVAL_S,
            metavar="SECONDS",
            help="How often to look at an empty table. Default: %(default)g.",
        )
        parser.add_argument(
            "--lease",
            type=float,
            default=LEASE_S,
            metavar="SECONDS",
            help="How long rows wait for a relay that has died. Default: %(default)g.",
        )
        parser.add_argument(
            "--metrics-listen", metavar="HOST:PORT", help="Serve health and metrics there."
        )

    def handle(self, *args: str, **options: Any) -> None:
        try:
            table = _outbox_table.of(options["database"])
            relay = Relay(table, Client(options["address"]), options["lease"])
            relay.check()
            connections.close_all()  # The relay's thread opens its own.
            relay.serve(interval=options["interval"], metrics_listen=options["metrics_listen"])
        except TenureError as error:
            status = 2 if isinstance(error, InvalidArgument) else 1
            raise CommandError(error, returncode=status) from None
