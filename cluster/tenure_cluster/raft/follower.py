"""The follower's side of AppendEntries and InstallSnapshot.

Messages may be lost, repeated or reordered. So a follower tracks `verified_index`, up to which
its log is known to match the log of this term's leader. Entries after that may be left over from
an earlier term.

    commit_index <= verified_index <= journal.last.index
    verified_index never falls within a term

An entry that the log already holds is never written again, so a late message cannot cut off
entries that were acknowledged after it. Replies wait in `SendQueue` until the journal is flushed.
A heartbeat is answered at once, with the part of the log that is on disk, so a slow disk does not
make a follower look dead.
"""

from functools import partial
from itertools import count, dropwhile
from typing import Any

from tenure_cluster.raft.adapter import Engine
from tenure_cluster.raft.applier import Applier
from tenure_cluster.raft.entries import Entry, Integrity, Position
from tenure_cluster.raft.errors import DivergedError
from tenure_cluster.raft.jobs import DiskJob
from tenure_cluster.raft.messages import SendQueue, from_wire, to_wire
from tenure_cluster.raft.options import Options
from tenure_cluster.raft.snapshots import Download
from tenure_cluster.raft.storage.directory import ReplicaDirectory
from tenure_cluster.raft.storage.journal import Journal
from tenure_proto.formats import DamagedError
from tenure_proto.limits import MAX_ENTRY_BYTES
from tenure_proto.v1.raft_pb2 import RaftMessage


class Follower:
    """Lives for one term."""

    def __init__(
        self,
        options: Options,
        engine: Engine,
        journal: Journal,
        send_queue: SendQueue,
        applier: Applier[Any],
    ) -> None:
        self.term = engine.term
        self.replicated_index = 0
        """The leader's report of how much of the log no member needs to be sent."""
        self._options = options
        self._engine = engine
        self._journal = journal
        self._send_queue = send_queue
        self._applier = applier
        self._verified_index = engine.commit_index
        self._download: Download | None = None
        self._last_transfer = -1

    @property
    def copied_bytes(self) -> int:
        return self._download.received_bytes if self._download else 0

    def on_append_entries(self, leader: str, request: RaftMessage.AppendEntries) -> None:
        previous = from_wire(request.previous)
        entries = list(map(Entry, request.commands, count(previous.index + 1), request.terms))
        self._check_committed(leader, previous)
        for entry in entries:
            if len(entry.command) > MAX_ENTRY_BYTES:
                return
            if entry.index <= self._engine.commit_index:
                self._check_committed(leader, entry.position)
        accepted = self._has(previous)
        new_entries = []
        if accepted:
            new_entries = self._strip_held(entries)
            self._verified_index = max(self._verified_index, previous.index + len(entries))
        self._engine.follow(leader, new_entries, self._safe_commit_index(request.commit_index))
        self.replicated_index = request.replicated_index
        if accepted and not entries and self._journal.state_is_durable:
            self._answer_heartbeat(leader, request.round)
        else:
            self._reply(leader, accepted, request.round)

    def on_snapshot_chunk(self, leader: str, chunk: RaftMessage.SnapshotChunk, now: float) -> None:
        self._engine.follow(leader)
        position = from_wire(chunk.position)
        self._check_committed(leader, position)
        if self._covers_snapshot(position):
            self._acknowledge_snapshot(leader, position)
            return
        if chunk.transfer > self._last_transfer:
            self._last_transfer = chunk.transfer
            self._download = Download(self._options, leader, chunk, now)
        download = self._download
        try:
            if download is None or download.transfer != chunk.transfer:
                self._reply_to_chunk(leader, transfer=chunk.transfer, failed=True)
            elif not download.add(chunk, now):
                self._reply_to_chunk(leader, transfer=chunk.transfer, received=download.written)
        except DamagedError as error:
            self._refuse_snapshot(leader, chunk.transfer, error)

    def take_import(self, files: ReplicaDirectory[Any]) -> DiskJob | None:
        """The job that writes the chunks that have arrived, or removes an abandoned snapshot."""
        download = self._download
        if download is None:
            return DiskJob(files.discard_import) if files.has_import else None
        if not (chunks := download.take_unwritten()):
            return None

        def write() -> bool | Exception:
            try:
                return download.write(files, chunks)
            except (DamagedError, OSError) as error:
                return error

        return DiskJob(write, partial(self._on_written, download, len(chunks)))

    def tick(self, now: float) -> None:
        if self._download is not None and self._download.is_stale(now):
            self.close()

    def close(self) -> None:
        self._download = None

    @property
    def _is_rejoining(self) -> bool:
        return self._journal.hard_state.integrity is not Integrity.INTACT

    def _has(self, position: Position) -> bool:
        """Whether the log or the snapshot includes the leader's entry at `position`."""
        return position.index <= self._verified_index or self._journal.holds(position)

    def _strip_held(self, entries: list[Entry]) -> list[Entry]:
        """Skip entries that the log has: the library would truncate it there even if they match."""
        if not entries or entries[0].index > self._journal.last.index:
            return entries
        return list(dropwhile(lambda entry: self._has(entry.position), entries))

    def _covers_snapshot(self, position: Position) -> bool:
        """Installing a snapshot that the log covers would erase acknowledged entries after it."""
        return self._has(position)

    def _safe_commit_index(self, leader_commit_index: int) -> int:
        """Entries past `verified_index` may be an earlier leader's, and must not be committed."""
        return min(leader_commit_index, self._verified_index)

    def _check_committed(self, leader: str, position: Position) -> None:
        """Stop the replica if the leader contradicts an entry that is committed here."""
        journal = self._journal
        committed = journal.base.index <= position.index <= self._engine.commit_index
        if committed and not journal.holds(position):
            raise DivergedError(
                f"committed entry {position.index} has term "
                f"{journal.term_at(position.index)} in {journal.directory}, "
                f"but term {position.term} on {leader}"
            )

    def _reply(self, leader: str, accepted: bool, round: int = 0) -> None:
        reply = RaftMessage.AppendReply(
            accepted=accepted,
            verified_index=self._verified_index,
            last=to_wire(self._journal.last),
            round=round,
            rejoining=self._is_rejoining,
        )
        self._send_queue.send(leader, append_reply=reply)

    def _answer_heartbeat(self, leader: str, round: int) -> None:
        durable = self._journal.position(self._journal.durable_index)
        reply = RaftMessage.AppendReply(
            accepted=True,
            verified_index=min(self._verified_index, durable.index),
            last=to_wire(durable),
            round=round,
            rejoining=self._is_rejoining,
        )
        self._send_queue.send_early(leader, RaftMessage(term=self.term, append_reply=reply))

    def _on_written(self, download: Download, count: int, outcome: bool | Exception) -> None:
        """`outcome` is the job's error, or else whether the snapshot is whole."""
        if download is not self._download:
            return
        leader = download.leader
        download.written += count
        if isinstance(outcome, Exception):
            self._refuse_snapshot(leader, download.transfer, outcome)
        elif not outcome:
            self._reply_to_chunk(leader, transfer=download.transfer, received=download.written)
        else:
            if not self._covers_snapshot(download.position):
                self._applier.begin_install(download.position, download.configuration)
            self._acknowledge_snapshot(leader, download.position)

    def _acknowledge_snapshot(self, leader: str, position: Position) -> None:
        self.close()
        self._verified_index = max(self._verified_index, position.index)
        self._engine.follow(leader, commit_index=position.index)
        self._reply(leader, accepted=True)

    def _refuse_snapshot(self, leader: str, transfer: int, error: Exception) -> None:
        """The replica's own files are untouched, and the leader will try again."""
        self._options.log.warning("snapshot refused", leader=leader, why=str(error))
        self.close()
        self._reply_to_chunk(leader, transfer=transfer, failed=True)

    def _reply_to_chunk(self, leader: str, **fields: Any) -> None:
        self._send_queue.send(leader, snapshot_reply=RaftMessage.SnapshotReply(**fields))
