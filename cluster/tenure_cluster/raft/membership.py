"""The configuration that is in effect at one replica.

It is the last one in the log, committed or not. So it takes effect when it is appended, and a
truncation undoes it. If the log has none, it is the one that the database keeps with its last
entry, which makes it part of every snapshot.

A replica may also be told of a committed configuration that it does not hold: by its host while it
has no leader, or by its peers after a loss. That one counts while it is the newer. It cannot win
the replica an election, since a log that lacks a committed entry wins none. The exception is a loss
that an operator has accepted, after which the group goes on with the members that were recorded.
"""

from operator import attrgetter
from typing import Any

from tenure_cluster.raft.applier import Applier
from tenure_cluster.raft.configuration import Configuration, majority
from tenure_cluster.raft.options import Options
from tenure_cluster.raft.storage.journal import Journal

_version = attrgetter("version")


def _newest(*configurations: Configuration) -> Configuration:
    """Of several with the same version, the first."""
    return max(configurations, key=_version)


class Membership:
    """The attributes are as of the last `refresh`."""

    configuration: Configuration
    ranked: tuple[str, ...]
    """The voters, in the order in which they campaign in an early election."""
    peers: tuple[str, ...]
    """The voters other than this replica."""
    majority: int

    def __init__(self, options: Options, journal: Journal, applier: Applier[Any]) -> None:
        self._options = options
        self._journal = journal
        self._applier = applier
        self._told = options.recorded()
        self._adopt(self._latest())

    @property
    def is_voter(self) -> bool:
        return self._options.name in self.configuration.voters

    def rank(self, node: str) -> int:
        """A node that is no voter comes last."""
        return self.ranked.index(node) if node in self.ranked else len(self.ranked)

    def committed(self, commit_index: int) -> Configuration:
        """The newest configuration that is known to be committed."""
        logged = self._journal.configurations
        if logged and logged[-1].index > commit_index:
            logged = logged[:-1]  # Each was committed before the next was proposed.
        in_log = (each.configuration for each in logged)
        return _newest(self._told, self._applier.configuration, *in_log)

    def tell(self, committed: Configuration) -> None:
        """Not for a leader."""
        self._told = _newest(self._told, committed)

    def refresh(self) -> bool:
        """Call it after anything that may have changed the log. Return whether the members have."""
        before, latest = self.configuration, self._latest()
        if latest is before:
            return False
        self._adopt(latest)
        return latest != before

    def _latest(self) -> Configuration:
        logged = self._journal.configurations
        own = logged[-1].configuration if logged else self._applier.configuration
        return own if own.version > self._told.version else self._told

    def _adopt(self, configuration: Configuration) -> None:
        name, preferred = self._options.name, self._options.preferred
        self.configuration = configuration
        self.ranked = tuple(
            sorted(configuration.voters, key=lambda each: (each != preferred, each))
        )
        self.peers = tuple(voter for voter in self.ranked if voter != name)
        self.majority = majority(configuration.voters)
