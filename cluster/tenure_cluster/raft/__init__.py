"""Raft: a replicated, durable log for any state machine.

Start at `replica.py`, which is all that a host uses. Each line imports only the lines below it:

    replica                     one member of a group, with its handling of failures
    opener                      opening its files, and replacing damaged ones
    consensus                   terms, roles, and which role gets each message
    election, leader, follower  the roles of the Raft paper
    rejoin, replication         coming back after a loss; how a leader sends its log
    progress                    a leader's view of a follower
    membership                  the configuration that is in effect
    applier                     applying entries, and saving the state machine
    adapter, snapshots          pysyncobj, which holds Raft's core rules; InstallSnapshot
    messages                    checking what arrives, and queueing what leaves
    storage/                    the journal and the replica's directory
    options, machine            what the host supplies
    configuration               a group's members, and the steps by which they change
    entries, errors, jobs

The log on disk is called the journal, since "log" also means the records of a stream and the lines
that a node prints.
"""

from tenure_cluster.raft.applier import Applied
from tenure_cluster.raft.configuration import Configuration, Goal, majority
from tenure_cluster.raft.entries import SEED
from tenure_cluster.raft.errors import ReplicaStoppedError
from tenure_cluster.raft.jobs import DiskJob, Lane
from tenure_cluster.raft.machine import Importer, Machine, MachineType
from tenure_cluster.raft.messages import is_bulk
from tenure_cluster.raft.options import Bounds, Timers
from tenure_cluster.raft.replica import Replica
from tenure_cluster.raft.storage.directory import accept_loss, database_path, seed
from tenure_cluster.raft.storage.disk import Disk

__all__ = [
    "SEED",
    "Applied",
    "Bounds",
    "Configuration",
    "Disk",
    "DiskJob",
    "Goal",
    "Importer",
    "Lane",
    "Machine",
    "MachineType",
    "Replica",
    "ReplicaStoppedError",
    "Timers",
    "accept_loss",
    "database_path",
    "is_bulk",
    "majority",
    "seed",
]
