"""Why a replica cannot go on."""

from tenure_proto.formats import DamagedError


class ReplicaStoppedError(Exception):
    """The replica has stopped for good. The message is one line for an operator."""


class JournalDamagedError(DamagedError):
    """The damage is to the journal, and the database may be sound."""


class DivergedError(Exception):
    """Two histories disagree about a committed entry, and no replica can tell which is right."""
