"""A minimal state machine for tests: it keeps every command, in one checksummed file."""

import json
import zlib
from collections.abc import Generator
from contextlib import closing
from functools import partial
from pathlib import Path

from tenure_cluster.raft import Disk, MachineType
from tenure_proto.formats import DamagedError

CHUNK_BYTES = 256


class Tape:
    def __init__(self, disk: Disk, path: Path | None) -> None:
        self.applied = (0, 0)
        self.commands: list[bytes] = []
        self.configuration = b""
        self.unsaved_bytes = 0
        self.accepts_writes = False
        self.fault: Exception | None = None
        """Raised by the next `apply` or `export`."""
        self._disk, self._path = disk, path
        self._closed = False
        if path is not None and path.exists():
            self.applied, self.commands, self.configuration = _decode(path, path.read_bytes())
        self.save()

    def apply(self, index: int, term: int, command: bytes, /) -> object:
        assert index == self.applied[0] + 1 and not self._closed
        if self.fault:
            raise self.fault
        self.applied = (index, term)
        if command:
            self.commands.append(command)
            self.unsaved_bytes += len(command)
        return len(self.commands)

    def save(self) -> None:
        commands = [command.hex() for command in self.commands]
        body = json.dumps([self.applied, commands, self.configuration.hex()]).encode()
        self._saved = zlib.crc32(body).to_bytes(4) + body
        self.unsaved_bytes = 0

    def make_durable(self) -> None:
        assert not self._closed
        if self._path is not None:
            draft = self._path.with_name(self._path.name + "-wal")
            _write(self._disk, draft, self._saved)
            self._disk.rename(draft, self._path)
            self._disk.flush_directory(self._path.parent)

    def export(self) -> Generator[bytes, None, None]:
        if self.fault:
            raise self.fault
        saved = self._saved
        return (saved[at : at + CHUNK_BYTES] for at in range(0, len(saved), CHUNK_BYTES))

    def close(self) -> None:
        self._closed = True


class TapeImporter:
    def __init__(self, disk: Disk, path: Path) -> None:
        self._disk, self._path = disk, path
        self._stored = b""

    def add(self, chunk: bytes, /) -> None:
        self._stored += chunk

    def finish(self) -> tuple[int, int]:
        applied, _, _ = _decode(self._path, self._stored)
        _write(self._disk, self._path, self._stored)
        return applied

    def abort(self) -> None:
        if self._path.exists():
            self._disk.remove(self._path)


def tape_type(disk: Disk) -> MachineType[Tape]:
    return MachineType(
        partial(Tape, disk), partial(TapeImporter, disk), lambda tape: tape.accepts_writes
    )


def _write(disk: Disk, path: Path, stored: bytes) -> None:
    disk.create(path)
    with closing(disk.open(path)) as file:
        file.write(0, [stored])
        file.flush()


def _decode(path: Path, stored: bytes) -> tuple[tuple[int, int], list[bytes], bytes]:
    if zlib.crc32(stored[4:]).to_bytes(4) != stored[:4]:
        raise DamagedError(f"{path} fails its checksum")
    applied, commands, configuration = json.loads(stored[4:])
    return tuple(applied), list(map(bytes.fromhex, commands)), bytes.fromhex(configuration)
