"""One shard's state machine: the streams' logs, the groups, their leases and their dead letters.

It has no network, clock or randomness, so every replica that applies the same entries reaches
the same state. Each layer imports only those below it:

    shard       the way in: `Shard.apply` for entries, and the reads
    apply       runs the operations of one entry
    timers      the work that falls due with time
    reads/      records, deliveries, dead letters and the state of jobs, for the leader
    commands/   what each command does
    outbox, schedules, sessions
    queue/      consumer groups; `transitions` has every change of a record's state
    log/        a stream's records
    storage/    the SQLite database; `schema` lists its tables
"""

from tenure_broker.effects import Effects, Granted, Result
from tenure_broker.shard import RULES, Shard
from tenure_broker.storage.snapshot import Importer
from tenure_broker.storage.store import Store
from tenure_broker.storage.tables import Schema, Table

__all__ = [
    "RULES",
    "Effects",
    "Granted",
    "Importer",
    "Result",
    "Schema",
    "Shard",
    "Store",
    "Table",
]
