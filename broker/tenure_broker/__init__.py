"""One shard's state machine: log, groups, leases and dead letters."""

from tenure_broker.exports import Importer
from tenure_broker.store import Store
from tenure_broker.tables import Schema, Table

__all__ = ["Importer", "Schema", "Store", "Table"]
