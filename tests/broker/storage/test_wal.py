"""Writing to a store while another thread checkpoints it."""

import random
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tenure_broker import Schema, Store, Table
from tenure_broker.storage import wal
from tenure_broker.storage.tables import PAGE_BYTES
from tenure_proto.units import KIB, MIB

BLOBS = Table[tuple[int]]("blobs", key=(int,), large=True)
LATER = Table[tuple[int]]("later", key=(int,), since=2)
SCHEMA = Schema(2, (BLOBS, LATER))
FRAME_BYTES = PAGE_BYTES + 24


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state.db"


@pytest.fixture
def store(path):
    with closing(Store(path, SCHEMA, create_version=1)) as store:
        yield store


def wal_of(path):
    return path.with_name("state.db-wal")


def rows(store):
    return {key: value for (key,), value in store.walk(BLOBS)}


def recovered(path, wal_bytes=None):
    """Open a copy of the files, as after a crash. Return its applied index and its rows."""
    copy = path.parent / "crash" / path.name
    shutil.rmtree(copy.parent, ignore_errors=True)
    copy.parent.mkdir()
    shutil.copy(path, copy)
    wal_of(copy).write_bytes(wal_of(path).read_bytes() if wal_bytes is None else wal_bytes)
    with closing(Store(copy, SCHEMA)) as again:
        return again.applied[0], rows(again)


def change(store, model, rng):
    key = rng.randrange(60)
    if rng.random() < 0.3:
        store.delete(BLOBS, (key,))
        model.pop(key, None)
        store.shrink(PAGE_BYTES)
    else:
        model[key] = rng.randbytes(rng.choice([10, 50 * KIB]))
        store.put(BLOBS, (key,), model[key])


def test_writes_during_checkpoints_are_kept_and_the_wal_starts_over(path, store):
    rng, model = random.Random(0), {}
    store._db.execute("PRAGMA cache_size = 8")  # So that pages spill into the WAL meanwhile.
    with ThreadPoolExecutor(1) as thread:
        for index in range(1, 41):
            store.save((index, 1))
            checkpoint = thread.submit(store.make_durable)
            for _ in range(30):
                change(store, model, rng)
                assert store.get(BLOBS, (7,)) == model.get(7)
            checkpoint.result()
            assert rows(store) == model
    store.save((41, 1))
    assert recovered(path) == (41, model)
    assert wal_of(path).stat().st_size < 6 * MIB


def test_the_wal_is_never_restarted_until_the_checkpoint_has_ended(path, store, monkeypatch):
    """SQLite has copied every frame when the header is blanked, so a new transaction would."""
    write_header, headers = wal.Checkpoint._write_header, []

    def write_meanwhile(checkpoint, header):
        headers.append(checkpoint._read_header())
        store.put_many(BLOBS, [((key,), bytes(MIB)) for key in range(14)])
        headers.append(checkpoint._read_header())
        write_header(checkpoint, header)

    store.save((1, 1))
    monkeypatch.setattr(wal.Checkpoint, "_write_header", write_meanwhile)
    store.make_durable()
    assert wal_of(path).stat().st_size > MIB, "nothing was spilled"
    assert headers[0] == headers[1]


def test_a_migration_during_a_checkpoint_is_kept(path, store):
    store.save((1, 1))
    store.migrate(2)
    store.put(LATER, (1,), b"x")
    store.make_durable()
    store.save((2, 1))
    store.close()
    with closing(Store(path, SCHEMA)) as again:
        assert (again.version, again.get(LATER, (1,))) == (2, b"x")


def test_a_power_cut_after_a_restart_brings_back_no_stale_page(path, store):
    """The new frames are not flushed, so any of them may have reached the disk, or its header."""
    for index in (1, 2, 3):  # Several commits in one WAL, so that a part of it is a valid WAL.
        store.put_many(BLOBS, [((key,), bytes([index]) * 40 * KIB) for key in range(3)])
        store.save((index, 1))
    store.make_durable()
    on_disk, durable = wal_of(path).read_bytes(), rows(store)
    store.put_many(BLOBS, [((key,), b"new" * 40 * KIB) for key in range(9)])
    store.save((4, 1))
    cached = wal_of(path).read_bytes()
    for at in range(PAGE_BYTES, len(on_disk), FRAME_BYTES):
        assert recovered(path, on_disk[:at] + cached[at:]) == (3, durable)
        assert recovered(path, cached[:at] + on_disk[at:]) in [(3, durable), (4, rows(store))]


def test_saves_are_kept_when_an_export_keeps_the_wal_from_restarting(path, store):
    store.put(BLOBS, (1,), b"first")
    store.save((1, 1))
    with closing(store.export()) as export:
        store.make_durable()
        for index in (2, 3):
            store.put(BLOBS, (index,), b"later")
            store.save((index, 1))
            store.make_durable()
            assert recovered(path) == (index, rows(store))
        assert b"first" in b"".join(export)


@pytest.mark.parametrize(("count", "size"), [(17, MIB), (5000, 0)])
def test_only_so_much_is_written_during_a_checkpoint(store, count, size):
    store.save((1, 1))
    store.put(BLOBS, (0,), b"little")
    assert store.accepts_writes
    store.put_many(BLOBS, [((key,), bytes(size)) for key in range(count)])
    assert not store.accepts_writes


def test_the_wal_is_read_from_the_disk_at_a_start(path, store, monkeypatch):
    """After a failed flush the page cache has frames that the disk lacks."""
    store.save((1, 1))
    on_disk = wal_of(path).read_bytes()
    store.save((2, 1))
    copy = path.parent / "crash" / path.name
    monkeypatch.setattr(wal, "evict", lambda _: wal_of(copy).write_bytes(on_disk))
    assert recovered(path) == (1, {})


def test_sqlite_needs_no_other_directory_and_flushes_fully_on_macos(store):
    settings = [
        store._db.execute(f"PRAGMA {name}").fetchone() for name in ("temp_store", "fullfsync")
    ]
    assert settings == [(2,), (1,)]
