import random
import struct
import tempfile
import tracemalloc
import zlib
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tenure_cluster import raft
from tenure_cluster.raft.entries import ORIGIN, Entry, HardState, Integrity, Position
from tenure_cluster.raft.storage.journal import Journal
from tenure_cluster.raft.storage.segments import Segments
from tenure_proto.formats import DamagedError, UnknownFormatError
from tests.cluster.raft.disk import SimulatedDisk, flip_bit

seeded = settings(max_examples=100, derandomize=True, database=None, deadline=None)


class Files:
    def __init__(self, root, segment_bytes=512, large_entry_bytes=8192):
        self.disk = SimulatedDisk(Path(root) / "trash")
        self.directory = Path(root) / "journal"
        self._segment_bytes, self._rng = segment_bytes, random.Random(0)
        self._large_entry_bytes = large_entry_bytes
        self._open_segments().create(HardState(1, False, Integrity.INTACT), ORIGIN)
        self.disk.flush_directory(Path(root))

    @property
    def segments(self):
        return sorted(self.directory.glob("*.segment"))

    def open(self):
        self.disk.kill()
        return Journal(self._open_segments(), cache_bytes=600)

    def close(self):
        self.disk.cut_power()

    def _open_segments(self):
        return Segments(
            self.disk, self.directory, self._segment_bytes, self._rng, self._large_entry_bytes
        )


def add(journal, *commands):
    for command in commands:
        journal.append(Entry(command, journal.last.index + 1, journal.hard_state.term))
    journal.flush()


def entries(journal):
    found = []
    while (first := journal.base.index + len(found) + 1) <= journal.last.index:
        found += journal.read(first, 1000)
    return found


@seeded
@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 700)), min_size=10, max_size=50))
def test_the_journal_behaves_like_a_list(steps):
    with tempfile.TemporaryDirectory() as root, closing(Files(root)) as files:
        journal, model, flushed, saved = files.open(), [], [], 0
        for action, number in steps:
            term = journal.hard_state.term
            if action < 4:
                model.append(Entry(bytes([action + 1]) * number, len(model) + 1, term))
                journal.append(model[-1])
            elif action == 4:
                del model[max(saved, len(model) - number % 6) :]
                journal.truncate(len(model))
                journal.set_hard_state(journal.hard_state._replace(term=term + 1))
            elif action == 5:
                saved = max(saved, journal.durable_index - number % 4)
                journal.trim(saved, saved, 0)
                if removal := journal.take_removal():
                    removal.finish()
            elif action == 6:
                files.disk.cut_power()
                journal, model = files.open(), list(flushed)
            elif action == 7 and number < 100:
                model += [None] * 3
                journal.reset(Position(term, len(model)))
                journal.flush()
                flushed, saved = list(model), len(model)
            else:
                journal.flush()
                flushed = list(model)
            assert journal.base.index <= saved
            assert entries(journal) == model[journal.base.index :]
            assert all(journal.holds(entry.position) for entry in entries(journal))


@seeded
@given(st.integers(0, 99), st.integers(0, 511), st.binary(min_size=1, max_size=80), st.booleans())
def test_a_spoiled_journal_is_refused_or_known_to_be_torn(which, offset, junk, cut):
    with tempfile.TemporaryDirectory() as root, closing(Files(root)) as files:
        journal = files.open()
        for number in range(9):
            add(journal, b"%20d" % number, b"second")
        written = entries(journal)
        path = files.segments[which % len(files.segments)]
        stored = path.read_bytes()
        path.write_bytes(stored[:offset] + junk + (b"" if cut else stored[offset + len(junk) :]))
        try:
            journal = files.open()
        except DamagedError as error:
            assert str(path) in str(error)
            return
        found = entries(journal)
        assert found == written[: len(found)]
        assert found == written or (journal.hard_state.integrity, len(found)) in {
            (Integrity.TORN, 16),
            (Integrity.TORN, 14),  # The junk covered the head of the last frame too.
        }


def test_a_large_entry_has_a_place_only_while_the_log_has_it_on_disk(tmp_path):
    def stored():
        at = journal.stored_at(Position(1, 1))
        return at and at.path.read_bytes()[at.offset :][: len(command)]

    with closing(Files(tmp_path, large_entry_bytes=100)) as files:
        journal, command = files.open(), b"large" * 40
        add(journal, command)
        assert stored() == command
        # It is replaced, and a later leader brings it back. Its old segment may go at any time.
        journal.truncate(0)
        journal.flush()
        journal.append(Entry(command, 1, 1))
        assert stored() is None
        journal.flush()
        assert stored() == command
        journal = files.open()
        assert stored() == command


def test_no_flipped_bit_changes_an_entry_unnoticed(tmp_path):
    with closing(Files(tmp_path, segment_bytes=400)) as files:
        journal = files.open()
        add(journal, b"first")
        add(journal, b"last")
        written, [path] = entries(journal), files.segments
        stored = path.read_bytes()
        last_frame = range(stored.index(b"first") + 5, stored.index(b"last") + 4)
        for offset in range(len(stored)):
            flip_bit(path, offset)
            if offset < last_frame.start:
                with pytest.raises(DamagedError):
                    files.open()
            else:
                journal = files.open()
                assert entries(journal) == (written[:1] if offset in last_frame else written)
                assert journal.hard_state.integrity is Integrity.TORN
                files.segments[1].unlink()
            path.write_bytes(stored)


def test_a_command_cannot_pass_for_a_frame(tmp_path):
    with closing(Files(tmp_path, segment_bytes=4096)) as files:
        journal = files.open()
        add(journal, b"first")
        [path] = files.segments
        add(journal, path.read_bytes()[:400])
        flip_bit(path, path.read_bytes().index(b"first") + 20)
        assert [entry.command for entry in entries(files.open())] == [b"first"]


def test_a_newer_format_is_refused_by_name(form):
    group = form()
    group.stop("b")
    [path] = group.members["b"].segments
    preamble = struct.pack("<8sI", b"TenureJl", 2)
    path.write_bytes(preamble + struct.pack("<I", zlib.crc32(preamble)) + b"anything")
    with pytest.raises(UnknownFormatError, match=f"{path} has journal format 2"):
        group.start("b")
    assert path.exists()


def test_a_flush_of_very_many_entries_is_one_frame(tmp_path):
    with closing(Files(tmp_path, segment_bytes=2**20)) as files:
        journal, flushes = files.open(), files.disk.flushes
        add(journal, *(b"%d" % number for number in range(3000)))
        assert files.disk.flushes == flushes + 1
        assert files.open().read(3000, 1)[0].command == b"2999"


def bytes_held():
    """The memory that the Raft package and this file have allocated, and not yet freed.

    The whole process's figure would not do: it jumps by megabytes whenever Python rebuilds its
    table of interned strings, which making any `Path` can set off.
    """
    sources = [f"{Path(raft.__file__).parent}/*", __file__]
    filters = [tracemalloc.Filter(True, source) for source in sources]
    return sum(trace.size for trace in tracemalloc.take_snapshot().filter_traces(filters).traces)


def test_memory_does_not_grow_with_the_journal(tmp_path):
    with closing(Files(tmp_path, segment_bytes=2**20)) as files:
        journal = files.open()
        tracemalloc.start()
        for _ in range(100):
            add(journal, *(bytes(1000) for _ in range(100)))
        while_writing = bytes_held()
        journal = files.open()
        after_opening = bytes_held()
        tracemalloc.stop()
        assert 0 < while_writing < 100_000
        assert 0 < after_opening < 100_000
        assert [journal.read(index, 1)[0].index for index in (1, 4321, 9999)] == [1, 4321, 9999]
