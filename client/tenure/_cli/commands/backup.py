"""`tenure backup`.

Each shard's leader makes a copy of the shard, which is fetched in chunks and appended to the file.
The copy exists only on that leader, so a change of leader restarts that shard. The file is written
under a temporary name, read back from the disk and verified, and only then renamed.

From rules 2, shards may hand records on to each other, so their copies must be of one moment. They
are all begun before the first is fetched, and if one is lost the whole backup starts again.

It also starts again if a shard is added meanwhile, since the catalog's copy could then have streams
on a shard that the file lacks.
"""

import os
import secrets
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from itertools import count
from pathlib import Path
from typing import Annotated, BinaryIO

from cyclopts import Parameter

from tenure import Client, NotFound, Unavailable
from tenure._cli import lookup, output
from tenure._cli.exits import CommandError
from tenure._cli.options import DEFAULT, FILE, Connection, Json
from tenure._core.net import unary
from tenure._core.net.leaders import name_of
from tenure._core.net.rules import JOB_CONTROL
from tenure._core.transport import Rpc
from tenure._display import formatting
from tenure_proto import backups
from tenure_proto._files import evict, flush, flush_descriptor
from tenure_proto.refusals import CATALOG
from tenure_proto.v1.admin_pb2 import BackupRequest, BackupResponse
from tenure_proto.v1.backup_pb2 import BackupHeader

_BACKUP = Rpc("Admin", "Backup", BackupResponse)
_PREPARE = Rpc("Admin", "PrepareBackup", BackupResponse)
_BEGIN = Rpc("Admin", "BeginBackup", BackupResponse)
_MAX_ATTEMPTS = 10
_KEEP_ALIVE_S = 10.0
"""How often to ask about the waiting copies. A node drops a copy after 30 s without a request."""


def backup(
    path: Annotated[Path, FILE],
    /,
    *,
    yes: Annotated[bool, Parameter(alias="-y")] = False,
    json: Json = False,
    connection: Connection = DEFAULT,
) -> None:
    """Copy a running cluster into one file, for `tenure-server restore`.

    Parameters
    ----------
    path
        The file. It appears only once it is complete and verified.
    yes
        Replace the file if it exists.
    """
    if path.exists() and not path.is_file():
        raise CommandError(f"{path} is not a regular file; give a name for the backup")
    replace = yes or os.path.lexists(path)
    if replace and not yes:
        output.confirm(f"replace {path}")
    with connection.client() as client, _atomic_file(path, replace) as file:
        header = _write(client, file)
        size = file.tell()
        _verify(file, path)
    output.report(
        json,
        {
            "path": str(path),
            "bytes": size,
            "cluster_id": header.cluster_id,
            "shards": header.shards,
            "taken_at": datetime.fromtimestamp(header.taken_at_ms / 1000, UTC),
        },
        f"Backed up {formatting.counted(header.shards, 'shard')} and the catalog "
        f"to {formatting.printable(str(path))}, {formatting.size(size)}.",
    )


class _BegunCopies:
    """The copies of all shards, begun together."""

    def __init__(self, client: Client, shards: int) -> None:
        self.copy_id = secrets.randbits(64)
        self.waiting = list(range(shards))
        """The shards whose copies are yet to be fetched."""
        self._client = client
        self._call_waiting(_PREPARE)
        self._call_waiting(_BEGIN)

    def keep_alive(self) -> None:
        if time.monotonic() >= self._called_at + _KEEP_ALIVE_S:
            self._call_waiting(_BEGIN)

    def _call_waiting(self, rpc: Rpc[BackupResponse]) -> None:
        """Go on past a lost copy: a prepared shard holds up its hand-ons until its copy begins."""
        self._called_at = time.monotonic()
        lost = None
        for shard in self.waiting:
            try:
                _call(self._client, rpc, BackupRequest(shard=shard, copy_id=self.copy_id))
            except NotFound as error:
                lost = error
        if lost is not None:
            raise lost


def _write(client: Client, file: BinaryIO) -> BackupHeader:
    for _ in range(_MAX_ATTEMPTS):
        with suppress(NotFound):  # The cluster changed, or a new leader does not have its copy.
            return _write_once(client, file)
        file.truncate(file.seek(0))
    raise Unavailable(
        f"the backup was cut off {_MAX_ATTEMPTS} times, by changes of leader, by new shards, "
        "or by shards too slow to begin their copies together"
    )


def _write_once(client: Client, file: BinaryIO) -> BackupHeader:
    status = lookup.current_status(client)
    header = BackupHeader(
        cluster_id=status.cluster_id, shards=len(status.shards), taken_at_ms=time.time_ns() // 10**6
    )
    writer, parts = backups.Writer(file, header), backups.parts(header)
    may_hand_on = status.rules >= JOB_CONTROL and header.shards > 1
    begun = _BegunCopies(client, header.shards) if may_hand_on else None
    with output.progress("Starting", len(parts)) as show_progress:
        for done, shard in enumerate(parts):

            def on_chunk(done: int = done, shard: int = shard) -> None:
                size = formatting.size(file.tell())
                show_progress(f"Copying {name_of(shard)}, {size} so far", done)
                if begun is not None:
                    begun.keep_alive()

            if begun is None or shard == CATALOG:
                _copy(client, shard, writer, on_chunk)
            else:
                begun.waiting.remove(shard)
                request = BackupRequest(shard=shard, copy_id=begun.copy_id, begun=True)
                _fetch(client, request, writer, on_chunk)
    after = lookup.current_status(client)
    if after.cluster_id not in ("", header.cluster_id):
        raise CommandError("another cluster took this one's place during the backup")
    if status.rules < JOB_CONTROL <= after.rules:
        raise NotFound("the rules changed during the backup")
    if len(after.shards) != header.shards:
        raise NotFound("a shard was added during the backup")
    writer.finish()
    return header


def _copy(client: Client, shard: int, writer: backups.Writer, on_chunk: Callable[[], None]) -> None:
    """Copy a part that need not be of the same moment as the others."""
    for _ in range(_MAX_ATTEMPTS):
        with suppress(NotFound):  # The leader changed, and the new one does not have this copy.
            request = BackupRequest(shard=shard, copy_id=secrets.randbits(64))
            return _fetch(client, request, writer, on_chunk)
    raise Unavailable(f"the copy of {name_of(shard)} was cut off {_MAX_ATTEMPTS} times")


def _fetch(
    client: Client, request: BackupRequest, writer: backups.Writer, on_chunk: Callable[[], None]
) -> None:
    with writer.part(request.shard) as add:
        for request.sequence in count():
            if not (chunk := _call(client, _BACKUP, request).chunk):
                return
            add(chunk)
            on_chunk()


def _call(client: Client, rpc: Rpc[BackupResponse], request: BackupRequest) -> BackupResponse:
    return client._driver().run(
        lambda core: unary.call(core.cluster, request.shard, rpc, request, core.deadline(None))
    )


def _verify(file: BinaryIO, path: Path) -> None:
    with output.progress("Checking"):
        file.flush()
        flush_descriptor(file.fileno())
        evict(file.fileno())  # So that what is verified is on the disk.
        file.seek(0)
        for _ in backups.Reader(file, path).chunks():
            pass


@contextmanager
def _atomic_file(path: Path, replace: bool) -> Iterator[BinaryIO]:
    """Yield a temporary file that only its owner can read. On success, rename it to `path`."""
    try:
        descriptor, name = tempfile.mkstemp(".partial", f".{path.name[:50]}.", path.parent)
        temporary = Path(name)
        try:
            with os.fdopen(descriptor, "w+b") as file:
                yield file
            if not replace and os.path.lexists(path):
                raise CommandError(f"{path} appeared during the backup, and was left alone")
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)
        if os.name == "posix" and os.access(path.parent, os.R_OK):
            flush(path.parent)
    except OSError as error:
        raise CommandError(f"cannot write {path}: {error.strerror}") from None
