"""The Backup call: a snapshot of the catalog or of a shard, from its leader, a chunk at a time.

The client picks a `copy_id`, and asks for chunks 0, 1, 2 and so on. Chunk 0 opens an export, which
is a SQLite read transaction, so the whole copy shows one moment. An empty chunk marks the end.
The latest chunk may be asked for again, so a lost reply costs one retry. A call that cannot be
served in sequence is refused with NOT_FOUND, and the client starts that copy again.

Shards that hand records on to each other must be copied as of one moment. So a client first has
them all hold (see `shard.backup_holds`), and then opens all their exports before it reads any.
"""

import asyncio
import inspect
from collections.abc import Generator
from dataclasses import dataclass
from typing import Any, NamedTuple

from tenure_cluster.api.allowance import allowance
from tenure_cluster.config.policy import Policy
from tenure_cluster.leadership.replies import busy, reply_to
from tenure_cluster.leadership.term import Leadership
from tenure_cluster.node.routing import Router
from tenure_proto.refusals import CATALOG, RefusedError, not_found
from tenure_proto.v1.admin_pb2 import BackupRequest, BackupResponse
from tenure_proto.v1.refusal_pb2 import Refusal

MAX_COPIES = 4
"""Copies of different shards count as one if they have the same id."""
IDLE_S = 30.0
"""An idle copy is closed after this long, since it keeps SQLite from emptying its WAL."""
_SAVE_PAUSE_S = 0.005


class _Name(NamedTuple):
    copy_id: int
    shard: int


@dataclass
class _Copy:
    chunks: Generator[bytes, None, None]
    expiry: asyncio.TimerHandle
    sequence: int = -1
    chunk: bytes = b""
    """The latest chunk sent, in case the client asks for it again."""


class Backups:
    def __init__(self, router: Router, policy: Policy) -> None:
        self._router = router
        self._policy = policy
        self._open: dict[_Name, _Copy] = {}

    async def prepare(self, request: BackupRequest) -> BackupResponse:
        self._require_storage()
        leader = self._router.shard_leader(request.shard)
        await reply_to(leader.read)  # Then no earlier leader can still commit anything.
        leader.requests.backup_holds.hold(request.copy_id)
        return BackupResponse()

    async def begin(self, request: BackupRequest) -> BackupResponse:
        name = _Name(request.copy_id, request.shard)
        if name not in self._open:
            holds = self._router.shard_leader(name.shard).requests.backup_holds
            try:
                is_first = await self._begin(name)
            finally:
                has_held = holds.release(name.copy_id)
            if is_first and not has_held:
                self._end(name)
        self._keep(name, self._copy(name))
        return BackupResponse()

    async def serve(self, request: BackupRequest) -> BackupResponse:
        name = _Name(request.copy_id, request.shard)
        if name not in self._open and request.sequence == 0 and not request.begun:
            await self._begin(name)
        copy = self._copy(name)
        if request.sequence == copy.sequence + 1:
            copy.sequence, copy.chunk = request.sequence, next(copy.chunks, b"")
        if request.sequence == copy.sequence:
            await allowance.get().reserve(len(copy.chunk))  # It can hold the largest record.
        if request.sequence != copy.sequence or self._open.get(name) is not copy:
            raise not_found(f"chunk {request.sequence} is out of turn; start again")
        if copy.chunk:
            self._keep(name, copy)
        else:
            self._end(name)
        return BackupResponse(chunk=copy.chunk)

    def _copy(self, name: _Name) -> _Copy:
        copy = self._open.get(name)
        # Installing a snapshot or rebuilding the replica closes its open exports. A closed
        # generator yields nothing, which the client would take for a complete copy.
        if copy is None or inspect.getgeneratorstate(copy.chunks) == inspect.GEN_CLOSED:
            self._end(name)
            raise not_found("this node does not have that copy; start again")
        return copy

    async def _begin(self, name: _Name) -> bool:
        """Return False if a retry of this call got there first."""
        self._require_storage()
        router, shard = self._router, name.shard
        leader = router.catalog_leader() if shard == CATALOG else router.shard_leader(shard)
        chunks = await _export(leader)
        if name in self._open:
            chunks.close()
            return False
        if len({name.copy_id, *(each.copy_id for each in self._open)}) > MAX_COPIES:
            chunks.close()
            raise busy("backups")
        self._open[name] = _Copy(chunks, self._end_when_idle(name))
        return True

    def _require_storage(self) -> None:
        if not self._policy.durable:
            raise RefusedError(
                Refusal.NO_DURABLE_STORAGE, "this node runs with --memory, so it has no backups"
            )

    def _keep(self, name: _Name, copy: _Copy) -> None:
        copy.expiry.cancel()
        copy.expiry = self._end_when_idle(name)

    def _end_when_idle(self, name: _Name) -> asyncio.TimerHandle:
        return asyncio.get_running_loop().call_later(IDLE_S, self._end, name)

    def _end(self, name: _Name) -> None:
        if (copy := self._open.pop(name, None)) is not None:
            copy.expiry.cancel()
            copy.chunks.close()


async def _export(leader: Leadership[Any]) -> Generator[bytes, None, None]:
    """Export a state that has every write confirmed before now."""
    await reply_to(leader.read)
    index, _ = leader.replica.machine.applied
    # Only saved state can be exported. `export` asks for a save, which takes a step or more.
    while leader.redirect is None:
        if (chunks := leader.replica.export(index)) is not None:
            return chunks
        leader.wake()
        await asyncio.sleep(_SAVE_PAUSE_S)
    raise leader.redirect
