"""The checks on a replica that has lost its files, at the moment when it may vote again.

Its survey must make up for all that it forgot. That is judged by what the run knows to have been
committed before the survey began, and not by what the replica was told.
"""

from collections import Counter
from collections.abc import Iterator

from tenure_cluster.raft import Replica
from tenure_cluster.raft.entries import Position
from tests.sim.membership.witness import MembersWitness


class RejoinWitness:
    def __init__(
        self, name: str, shard: int, replica: Replica, members: MembersWitness, counts: Counter[str]
    ) -> None:
        self._name, self._shard, self._replica = name, shard, replica
        self._members, self._counts = members, counts
        self._watched: object = None
        self._found: list[str] = []
        """An error that was raised inside the replica would only stop it."""

    def check(self) -> None:
        """Call it before each send, so that no survey leaves unwatched."""
        assert not self._found, f"rejoined blind: {self._found[0]}"
        if not self._replica.is_intact and self._replica._raft is not self._watched:
            self._watched = self._replica._raft
            self._watch()

    def _watch(self) -> None:
        raft, record = self._replica._raft, self._members.groups[self._shard]
        join, committed, version = raft.rejoin._join, record.last_applied, record.newest.version

        def violations(vote_floor: Position) -> Iterator[str]:
            replies = raft.rejoin._replies
            what = f"{self._name} heard from {sorted(replies)} of shard {self._shard}"
            if max(vote_floor, raft.journal.last) < committed:
                yield f"{what}, and may vote for {vote_floor}, though {committed} is committed"
            voters_since = [change.configuration.voters for change in record.committed[version:]]
            if any(message.survey_reply.vouches for message in replies.values()):
                self._counts["learners that were vouched for"] += 1
                if all(self._name in voters for voters in voters_since):
                    yield f"{what}, and was vouched for as a voter"
            else:
                self._counts["surveys after a change of members"] += version > 0
                if not any(voters <= {self._name, *replies} for voters in voters_since):
                    yield f"{what}, but the voters were {sorted(voters_since[0])}"

        def joined(vote_floor: Position) -> None:
            if self._members.groups[self._shard] is record:  # Or it has been founded again.
                self._found += violations(vote_floor)
            join(vote_floor)

        raft.rejoin._join = joined
