"""Large batches, which stay in the journal's segments."""

import errno
import os
from contextlib import closing
from pathlib import Path

import pytest

from tenure_broker import Shard
from tenure_broker.log import batch_cache, batch_store
from tenure_broker.storage import payload_files
from tenure_broker.testing import Driver
from tenure_proto._files import FileOffset
from tenure_proto.batches import Item
from tenure_proto.formats import DamagedError
from tenure_proto.units import KIB
from tenure_proto.v1.commands_pb2 import FAIL
from tenure_proto.v1.log_pb2 import Configure
from tenure_proto.v1.settings_pb2 import GroupSettings, StreamSettings
from tests.broker.segments import Segments

SEGMENT_BYTES = 64 * KIB


class Journaled(Driver):
    def __init__(self, directory):
        self.path = directory / "state.db"
        super().__init__(self.path)
        self.segments = Segments(directory, SEGMENT_BYTES)

    def commit(self, entry):
        index, _ = self.shard.applied
        return self.shard.apply(index + 1, 1, entry, self.segments.write(entry))

    @property
    def files(self):
        return sorted(self.path.parent.glob("state.db-payloads/*"))

    def checkpoint(self):
        self.shard.save()
        self.shard.make_durable()
        self.segments.trim()

    def reopen(self):
        self.shard.close()
        self.shard = Shard(0, self.path)

    def payloads(self, stream="s"):
        return [item.payload for _, item in self.replay(stream)]

    def is_in_database(self, payload):
        return payload[:1000] in self.path.read_bytes()


def large(number):
    return b"<%04d>" % number * 2500


@pytest.fixture
def shard(tmp_path, monkeypatch):
    """Stream "s" has id 1. Nothing is served from memory."""
    monkeypatch.setattr(batch_cache, "NEWEST_BYTES", 0)
    driver = Journaled(tmp_path)
    driver.add_stream("s", StreamSettings(max_age_ms=1000, dedupe_window_ms=1000))
    yield driver
    driver.shard.close()


@pytest.fixture
def filled(shard):
    """Ten large records, four to a segment, of which the journal has only the last."""
    shard.activate()
    for number in range(10):
        shard.publish("s", [Item(large(number))])
    shard.checkpoint()
    return shard


def test_a_large_batch_outlives_its_segments_name_and_never_enters_the_database(filled):
    filled.publish("s", [Item(b"small" * 200)])
    filled.checkpoint()
    filled.reopen()
    assert filled.payloads() == [*map(large, range(10)), b"small" * 200]
    assert [filled.is_in_database(each) for each in filled.payloads()] == [False] * 10 + [True]


def test_under_rules_1_every_batch_is_in_the_database(shard):
    shard.publish("s", [Item(large(0))])
    shard.checkpoint()
    assert (shard.is_in_database(large(0)), shard.files) == (True, [])


def test_each_batch_of_an_entry_is_found_though_they_begin_alike(shard):
    shard.activate()
    payloads = [large(0) + end for end in (b"a", b"b", b"a")]
    shard.publish_together([("s", [Item(each)]) for each in payloads])
    shard.checkpoint()
    assert (shard.payloads(), shard.is_in_database(large(0))) == (payloads, False)


def test_a_batch_that_has_lost_a_duplicate_is_stored_as_it_now_is(shard):
    shard.activate()
    shard.publish("s", [Item(large(0), id="a"), Item(large(1), id="a")])
    assert shard.payloads() == [large(0)]


def test_the_entry_is_searched_only_for_batches_that_it_holds(filled, monkeypatch):
    """Each search for another would read all the rest of the entry."""
    found, find = [], batch_store.JournalEntry.find
    monkeypatch.setattr(
        batch_store.JournalEntry, "find", lambda *given: found.append(find(*given)) or found[-1]
    )
    filled.add_group("s", "g", GroupSettings(lease_ms=5000, max_attempts=1))
    filled.settle(FAIL, filled.poll("s", "g", "w", 10))
    filled.time_ms += 1000  # So the next entry also keeps these dead letters aside.
    merged = [("s", [Item(bytes(5 * KIB))])] * 2
    with_duplicate = ("s", [Item(large(0), id="a"), Item(b"", id="a")])
    filled.publish_together([*merged, with_duplicate, ("s", [Item(large(1))])])
    assert len(found) == 1 and found[0] is not None


def test_a_search_that_finds_only_a_batchs_beginning_is_not_repeated():
    entry = batch_store.JournalEntry(b"other" + large(0) + b"a", FileOffset(Path(), 0))
    assert (entry.find(large(0) + b"b"), entry.searched) == (None, len(b"other") + 1)


def test_without_hard_links_batches_go_into_the_database(shard, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EPERM, os.strerror(errno.EPERM))

    monkeypatch.setattr(Path, "hardlink_to", refuse)
    shard.activate()
    shard.publish("s", [Item(large(0))])
    shard.checkpoint()
    assert (shard.payloads(), shard.is_in_database(large(0))) == ([large(0)], True)


@pytest.mark.parametrize("by", ["retention", "deletion"])
def test_files_go_once_the_save_without_them_is_durable(filled, by):
    if by == "deletion":
        filled.configure(Configure(delete_stream_id=1))
    filled.advance(1000)
    filled.shard.save()
    assert len(filled.files) == 3
    filled.shard.make_durable()
    assert (filled.files, filled.shard.unsaved_bytes) == ([], 0)


def test_a_dead_letter_is_kept_aside_without_its_file(filled):
    filled.add_group("s", "g", GroupSettings(lease_ms=5000, max_attempts=1))
    filled.settle(FAIL, filled.poll("s", "g", "w", 10))
    filled.advance(1000)
    filled.checkpoint()
    assert filled.files == []
    assert large(7) in filled.shard.read("s", 7).batch


def test_an_export_has_the_bytes_and_keeps_their_files_until_it_ends(filled, tmp_path):
    chunks = filled.shard.export()
    filled.advance(1000)
    filled.checkpoint()
    importer = Shard.importer(tmp_path / "copy.db")
    for chunk in chunks:
        importer.add(chunk)
    importer.finish()
    with closing((copy := Driver(tmp_path / "copy.db")).shard):
        assert [item.payload for _, item in copy.replay("s")] == list(map(large, range(10)))
    assert len(filled.files) == 3 and filled.shard.unsaved_bytes
    filled.checkpoint()
    assert filled.files == []


@pytest.fixture
def sparse(shard, monkeypatch):
    """Ten files, in each of which only one record of four is still needed."""
    monkeypatch.setattr(payload_files, "SPARE_BYTES", 2 * SEGMENT_BYTES)
    monkeypatch.setattr(batch_store, "MOVED_BYTES_PER_SAVE", 8 * KIB)
    shard.activate()
    shard.add_stream("kept")
    for number in range(40):
        shard.publish("s" if number % 4 else "kept", [Item(large(number))])
    shard.checkpoint()
    shard.advance(1000)
    return shard


def test_files_that_are_mostly_dead_are_emptied_in_steps(sparse):
    counts = [len(sparse.files)]
    while sparse.shard.unsaved_bytes:
        sparse.checkpoint()
        counts.append(len(sparse.files))
    assert counts == [10, 9, 8, 7, 6, 5, 4, 3, 2]
    sparse.reopen()
    assert sparse.payloads("kept") == list(map(large, range(0, 40, 4)))


def test_no_file_is_emptied_while_an_export_would_keep_it_all_the_same(sparse):
    with closing(sparse.shard.export()):
        for _ in range(3):
            sparse.checkpoint()
        assert sparse.shard.unsaved_bytes == 1  # Another save is wanted, but in no hurry.
    sparse.checkpoint()
    assert len(sparse.files) == 9


def test_a_link_that_a_power_cut_lost_is_made_again_and_a_stray_one_is_removed(filled):
    kept = filled.files
    for number in range(10, 20):
        filled.publish("s", [Item(large(number))])
    kept[-1].unlink()
    filled.reopen()
    filled.checkpoint()
    assert (filled.files, filled.payloads()) == (kept, list(map(large, range(10))))


def test_a_start_with_the_wrong_database_removes_no_file(filled):
    filled.shard.close()
    database = filled.path.read_bytes()
    filled.path.write_bytes(b"")  # As a copy that was cut short leaves it.
    Shard(0, filled.path).close()
    filled.path.write_bytes(database)
    filled.reopen()
    assert filled.payloads() == list(map(large, range(10)))


def test_a_stray_files_number_is_not_used_again(filled):
    filled.publish("s", [Item(large(10))] * 5)
    stray = filled.files[-1]
    filled.reopen()
    filled.publish("s", [Item(large(11))] * 5)
    filled.checkpoint()
    assert filled.files[-1] > stray and not stray.exists()
    assert filled.payloads()[10:] == [large(11)] * 5


@pytest.mark.parametrize(
    ("spoil", "why"),
    [(os.unlink, "is missing"), (lambda path: os.truncate(path, 5), "has 5 bytes of 65,536")],
)
def test_a_missing_or_short_file_is_found_at_a_start(filled, spoil, why):
    spoil(path := filled.files[0])
    with pytest.raises(DamagedError, match=f"{path} {why}"):
        filled.reopen()


def test_a_flipped_bit_is_found_by_a_read_and_by_an_export(filled):
    path = filled.files[0]
    path.write_bytes(path.read_bytes().replace(b"<0002>", b"<0003>", 1))
    assert large(1) in filled.shard.read("s", 1).batch
    for read in (lambda: filled.shard.read("s", 2), lambda: list(filled.shard.export())):
        with pytest.raises(DamagedError, match=f"{path} fails its checksum"):
            read()
