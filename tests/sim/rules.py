"""The checks on versions of the rules, from inside the nodes.

Version 0.1.0 stops at an entry, a snapshot or a database of newer rules. So while any machine has
old code, running or not, no node may propose, send or store one. That is stricter than looking
only at the old nodes, since any node may yet step back.
"""

from collections import Counter
from collections.abc import Callable, Iterator

from google.protobuf.message import Message as Proto

from tenure_cluster.raft import Replica
from tenure_proto import batches
from tenure_proto._rules import FIRST
from tenure_proto.refusals import CATALOG
from tenure_proto.v1.catalog_pb2 import CatalogEntry
from tenure_proto.v1.log_pb2 import Entry
from tenure_proto.v1.raft_pb2 import RaftMessage
from tenure_proto.v1.records_pb2 import Batch
from tenure_proto.v1.state_pb2 import ExportedRows

_CHUNK_CHECKSUM_BYTES = 4
_NEWER_FIELDS = {
    "CatalogEntry": {"declare_schedule", "delete_schedule"},
    "Operation": {"receive", "relayed", "fire"},
    "Configure": {"schedule", "delete_schedule_id"},
    "Command": {"complete", "cancel", "reschedule", "seek"},
    "Grant": {"skip_suspects"},
    "StreamInfo": {"defaulted"},
    "GroupInfo": {"defaulted"},
    "GroupSettings": {
        *("max_inflight", "rate", "burst", "max_per_key", "fair", "keep_results_ms", "paused")
    },
}
"""By message. Version 0.1.0 would ignore these, and so apply the entry differently."""


class RulesWitness:
    def __init__(self, counts: Counter[str]) -> None:
        self.old_nodes: set[str] = set()
        self.on_activation: Callable[[], None] = lambda: None
        """Called when a leader proposes one."""
        self.falls = 0
        """How often a replica has gone back to rules 1, by losing files or an unflushed save."""
        self._counts = counts
        self._by_replica: dict[tuple[str, int], int] = {}
        self._after_entry: dict[tuple[int, int], int] = {}
        self._newest: dict[int, int] = {}
        self._was_proposed = False

    @property
    def is_activating(self) -> bool:
        """Whether an activation has been proposed, and some replica is still on the old rules."""
        return self._was_proposed and not self.is_active_everywhere

    @property
    def is_active_everywhere(self) -> bool:
        return FIRST not in self._by_replica.values()

    def newest_on(self, shard: int) -> int:
        return self._newest.get(shard, FIRST)

    def opened(self, node: str, shard: int, replica: Replica, *, at_start: bool) -> None:
        """A replica has another database: its process has started, or the file was replaced."""
        rules = replica.machine.rules
        if not at_start and rules > self._by_replica.get((node, shard), FIRST):
            self._counts["activations by a snapshot"] += 1
        self._stored(node, shard, rules)
        if self.old_nodes:
            store = replica.machine._store
            names = {name for (name,) in store._db.execute("SELECT name FROM sqlite_master")}
            newer = names & {table.name for table in store._schema.tables if table.since > FIRST}
            assert not newer, f"stored early: {node} has {newer}, {self._while_old}"

    def discarded(self, node: str, shard: int) -> None:
        self._by_replica.pop((node, shard), None)

    def proposed(self, node: str, shard: int, command: bytes) -> None:
        entry = (CatalogEntry if shard == CATALOG else Entry).FromString(command)
        rules = entry.rules
        newer = sorted(set(_newer_parts(entry))) if rules == FIRST else []
        assert not newer, f"logged early: {node} proposed {newer} on shard {shard} under rules 1"
        if self.old_nodes:
            assert rules == FIRST, f"proposed early: {node} on shard {shard}, {self._while_old}"
            if node not in self.old_nodes:
                self._counts["entries from a new leader for old followers"] += 1
            elif any(other not in self.old_nodes for other, _ in self._by_replica):
                self._counts["entries from an old leader for new followers"] += 1
        if rules > self._by_replica.get((node, shard), FIRST):
            self._counts["activations proposed"] += 1
            self._was_proposed = True
            self.on_activation()

    def sent(self, node: str, peer: str, chunk: RaftMessage.SnapshotChunk) -> None:
        if self.old_nodes and not chunk.done:
            rules = ExportedRows.FromString(chunk.data[_CHUNK_CHECKSUM_BYTES:]).version
            assert rules == FIRST, f"sent early: a snapshot from {node}, {self._while_old}"
            if chunk.sequence == 0 and peer in self.old_nodes and node not in self.old_nodes:
                self._counts["snapshots from a new node to an old one"] += 1

    def applied(self, node: str, shard: int, index: int, rules: int) -> None:
        first = self._after_entry.setdefault((shard, index), rules)
        assert first == rules, f"rules differ: {rules} and {first} at {index} of shard {shard}"
        self._counts["activations applied"] += rules > self._by_replica.get((node, shard), FIRST)
        self._stored(node, shard, rules)

    def _stored(self, node: str, shard: int, rules: int) -> None:
        if self.old_nodes:
            assert rules == FIRST, f"stored early: {node} on shard {shard}, {self._while_old}"
        self.falls += rules < self._by_replica.get((node, shard), FIRST)
        self._by_replica[node, shard] = rules
        self._newest[shard] = max(rules, self.newest_on(shard))

    @property
    def _while_old(self) -> str:
        return f"with old code on {', '.join(sorted(self.old_nodes))}"


def _newer_parts(message: Proto) -> Iterator[str]:
    """Name whatever in an entry, or in a part of one, needs rules 2."""
    newer = _NEWER_FIELDS.get(message.DESCRIPTOR.name, ())
    for field, value in message.ListFields():
        if field.name in newer or (
            field.name == "batch" and batches.has_controls(Batch.FromString(value))
        ):
            yield field.full_name
        elif field.message_type:
            for part in [value] if isinstance(value, Proto) else value:
                yield from _newer_parts(part)
