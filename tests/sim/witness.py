"""The checks that need a view inside the nodes, and the trace of a run."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterator, MutableMapping
from typing import Any

import structlog

from tenure_cluster.raft import Applied, Replica
from tenure_proto.refusals import RefusedError
from tenure_proto.v1.raft_pb2 import RaftMessage

_COUNTED = {
    "elected leader": "elections",
    "snapshot installed": "snapshots installed",
    "damaged files set aside": "replicas rebuilt",
    "dropped a torn frame": "torn frames dropped",
}


class Witness:
    def __init__(self, now: Callable[[], float], *, verbose: bool = False) -> None:
        self.counts: Counter[str] = Counter()
        self.trace = hashlib.sha256()
        self._now = now
        self._verbose = verbose
        self._applied: dict[tuple[int, int], tuple[int, object]] = {}
        self._leaders: dict[tuple[int, int], str] = {}

    def note(self, text: str) -> None:
        line = f"{self._now():.3f} {text}"
        self.trace.update(line.encode())
        if self._verbose:
            print(line)

    def hear_log(self, _: object, level: str, event: MutableMapping[str, Any]) -> None:
        """A structlog processor. Paths differ from run to run, so no detail enters the trace."""
        what = event.pop("event")
        self.note(f"{event.pop('node', '')} {event.pop('shard', '')}: {what}")
        if self._verbose:
            print(f"         {event}")
        if what in _COUNTED:
            self.counts[_COUNTED[what]] += 1
        raise structlog.DropEvent

    def watch(self, node: str, shard: int, replica: Replica) -> None:
        """From now on, hold a replica to its word, and compare what it applies with the others."""
        apply, take_messages = replica.apply, replica.take_messages
        # A rebuild starts a new run of the protocol, which has promised nothing yet.
        acknowledged: Counter[tuple[object, int]] = Counter()

        def overheard() -> list[tuple[str, RaftMessage]]:
            messages = take_messages()
            for _, message in messages:
                run = replica._raft, message.term
                acknowledged[run] = max(acknowledged[run], message.append_reply.verified_index)
            return messages

        def watched() -> Iterator[Applied]:
            promised = acknowledged[replica._raft, replica.term]
            assert replica.last_index >= promised, f"forgot: {node} acknowledged entry {promised}"
            if replica.is_leader:
                first = self._leaders.setdefault((shard, replica.term), node)
                assert first == node, f"two leaders: {first} and {node} in term {replica.term}"
            for entry in apply():
                self._compare(node, shard, entry)
                yield entry

        replica.apply, replica.take_messages = watched, overheard

    def _compare(self, node: str, shard: int, entry: Applied) -> None:
        index, term, result = entry
        self.note(f"{node} applies {index} of term {term} to shard {shard}")
        did = (term, result.message if isinstance(result, RefusedError) else result)
        first = self._applied.setdefault((shard, index), did)
        assert first == did, f"diverged: entry {index} of shard {shard} is {did}, and was {first}"
