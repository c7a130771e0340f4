"""The Backup call: a snapshot of the catalog or of a shard, from its leader, a chunk at a time.

The client picks a `copy_id`, and asks for chunks 0, 1, 2 and so on. Chunk 0 opens an export, which
is a SQLite read transaction, so the whole copy shows one moment. An empty chunk marks the end.
The latest chunk may be asked for again, so a lost reply costs one retry. A call that cannot be
served in sequence is refused with NOT_FOUND, and the client starts that copy again.
"""

import asyncio
import inspect
from collections.abc import Generator
from dataclasses import dataclass
from typing import Any

from tenure_cluster.api.allowance import allowance
from tenure_cluster.config.policy import Policy
from tenure_cluster.leadership.replies import busy, reply_to
from tenure_cluster.leadership.term import Leadership
from tenure_cluster.node.routing import Router
from tenure_proto.refusals import CATALOG, RefusedError, not_found
from tenure_proto.v1.admin_pb2 import BackupRequest, BackupResponse
from tenure_proto.v1.refusal_pb2 import Refusal

MAX_COPIES = 4
IDLE_S = 30.0
"""An idle copy is closed after this long, since it keeps SQLite from emptying its WAL."""
_SAVE_PAUSE_S = 0.005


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
        self._open: dict[int, _Copy] = {}

    async def serve(self, request: BackupRequest) -> BackupResponse:
        copy_id = request.copy_id
        if copy_id not in self._open and request.sequence == 0:
            await self._begin(copy_id, request.shard)
        copy = self._open.get(copy_id)
        # Installing a snapshot or rebuilding the replica closes its open exports. A closed
        # generator yields nothing, which the client would take for a complete copy.
        if copy is None or inspect.getgeneratorstate(copy.chunks) == inspect.GEN_CLOSED:
            self._end(copy_id)
            raise not_found("this node does not have that copy; start again")
        if request.sequence == copy.sequence + 1:
            copy.sequence, copy.chunk = request.sequence, next(copy.chunks, b"")
        if request.sequence == copy.sequence:
            await allowance.get().reserve(len(copy.chunk))  # It can hold the largest record.
        if request.sequence != copy.sequence or self._open.get(copy_id) is not copy:
            raise not_found(f"chunk {request.sequence} is out of turn; start again")
        if copy.chunk:
            copy.expiry.cancel()
            copy.expiry = self._end_when_idle(copy_id)
        else:
            self._end(copy_id)
        return BackupResponse(chunk=copy.chunk)

    async def _begin(self, copy_id: int, shard: int) -> None:
        if not self._policy.durable:
            raise RefusedError(
                Refusal.NO_DURABLE_STORAGE, "this node runs with --memory, so it has no backups"
            )
        router = self._router
        leader = router.catalog_leader() if shard == CATALOG else router.shard_leader(shard)
        chunks = await _export(leader)
        if copy_id in self._open:  # A retry of this call got there first.
            chunks.close()
        elif len(self._open) >= MAX_COPIES:
            chunks.close()
            raise busy("backups")
        else:
            self._open[copy_id] = _Copy(chunks, self._end_when_idle(copy_id))

    def _end_when_idle(self, copy_id: int) -> asyncio.TimerHandle:
        return asyncio.get_running_loop().call_later(IDLE_S, self._end, copy_id)

    def _end(self, copy_id: int) -> None:
        if (copy := self._open.pop(copy_id, None)) is not None:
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
