import errno
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import product

import pytest

from tenure_broker import Importer, Schema, Store, Table
from tenure_broker.storage.snapshot import CHUNK_BYTES
from tenure_broker.storage.tables import PAGE_BYTES
from tenure_proto.formats import DamagedError, UnknownFormatError
from tenure_proto.units import KIB, MIB

NAMES = Table[tuple[int, str]]("names", key=(int, str))
BLOBS = Table[tuple[int, int]]("blobs", key=(int, int), large=True)
SCHEMA = Schema(1, (NAMES, BLOBS))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state.db"


@pytest.fixture
def store(path):
    with closing(Store(path, SCHEMA)) as store:
        yield store


def contents(store):
    return [list(store.walk(table)) for table in SCHEMA.tables]


def import_chunks(path, chunks, schema=SCHEMA):
    importer = Importer(path, schema)
    try:
        for chunk in chunks:
            importer.add(chunk)
        return importer.finish()
    except Exception:
        importer.abort()
        raise


def fill(store, count=40):
    for number in range(count):
        store.put(BLOBS, (1, number), bytes([number]) * 100 * KIB)
    store.put(NAMES, (1, "needle"), b"haystack")
    store.save((7, 2))
    store.make_durable()


def test_only_what_was_saved_is_there_after_reopening(path, store):
    store.put(NAMES, (1, "kept"), b"a")
    store.save((5, 2))
    store.put(NAMES, (1, "lost"), b"b")
    assert store.unsaved_bytes > 0
    store.close()
    with closing(Store(path, SCHEMA)) as again:
        assert again.applied == (5, 2)
        assert contents(again) == [[((1, "kept"), b"a")], []]


def test_text_that_looks_like_a_number_stays_text(store):
    names = ["007", "7", "7.0", "1e3", "a\0b", "a", "é", "'; --"]
    store.put_many(NAMES, [((1, name), name.encode()) for name in names])
    assert [name for (_, name), _ in store.walk(NAMES)] == sorted(names)
    assert store.get_many(NAMES, (1,), ["7", "a\0b", "8"]) == [
        ((1, "7"), b"7"),
        ((1, "a\0b"), b"a\0b"),
    ]


def test_reads_keep_to_their_prefix_and_bounds(store):
    store.put_many(BLOBS, [((owner, n), b"xx") for owner in (1, 2, 3) for n in (10, 20, 30)])

    def keys(*arguments, **bounds):
        return [key for key, _ in store.scan(BLOBS, *arguments, **bounds)]

    assert keys((2,), (11,), limit=9) == [(2, 20), (2, 30)]
    assert keys((2,), limit=1) == [(2, 10)]
    assert keys(limit=2) == [(1, 10), (1, 20)]
    assert store.first(BLOBS, (2,), (30,)) == ((2, 30), b"xx")
    assert store.first(BLOBS, (2,), (31,)) is None


def test_a_walk_passes_each_of_many_rows_once(store):
    rows = [((1, f"{number:05}"), b"") for number in range(2500)]
    store.put_many(NAMES, rows)
    assert list(store.walk(NAMES, (1,))) == rows


def test_a_newer_format_is_refused_by_name(path, tmp_path):
    with closing(Store(path, Schema(2, SCHEMA.tables))) as newer:
        chunks = list(newer.export())
    with pytest.raises(UnknownFormatError, match=r"state\.db has format version 2"):
        Store(path, SCHEMA)
    with pytest.raises(UnknownFormatError, match=r"copy\.db has format version 2"):
        import_chunks(tmp_path / "copy.db", chunks)


@pytest.mark.parametrize(
    "target",
    [b"needle", b"haystack", b"\x05" * 999, b"applied", b"SQLite"],
    ids=["key", "value", "large value", "position", "header"],
)
def test_a_flipped_bit_is_never_read_or_exported(path, store, target):
    fill(store)
    store.close()
    # The unused part of a page may hold an old copy, so every copy is hit.
    path.write_bytes(path.read_bytes().replace(target, bytes([target[0] ^ 1]) + target[1:]))
    for read in (contents, lambda store: list(store.export())):
        with pytest.raises(DamagedError, match=r"state\.db"), closing(Store(path, SCHEMA)) as again:
            read(again)


def test_a_truncated_file_is_damaged(path, store):
    fill(store)
    store.close()
    path.write_bytes(path.read_bytes()[:MIB])
    with pytest.raises(DamagedError, match=r"state\.db"):
        Store(path, SCHEMA)


def test_a_full_database_raises_an_os_error(store):
    store._db.execute("PRAGMA max_page_count = 20")
    with pytest.raises(OSError, match=r"state\.db") as caught:
        fill(store)
    assert caught.value.errno == errno.ENOSPC


def test_freed_space_is_reused_and_the_wal_starts_over(path, store):
    sizes = []
    with ThreadPoolExecutor(1) as thread:
        for turn in range(6):
            store.delete_many(BLOBS, [(turn - 1, number) for number in range(20)])
            store.put_many(BLOBS, [((turn, number), bytes(100 * KIB)) for number in range(20)])
            store.save((turn, 1))
            thread.submit(store.make_durable).result()
            sizes.append(sum(file.stat().st_size for file in path.parent.iterdir()))
    assert sizes[-1] < 1.2 * sizes[0]


def test_shrinking_gives_space_back_a_step_at_a_time(path, store):
    fill(store)
    before = path.stat().st_size
    store.delete_many(BLOBS, [(1, number) for number in range(30)])
    store.shrink(MIB)
    store.save((8, 2))
    store.make_durable()
    assert path.stat().st_size == before - MIB
    assert len(contents(store)[1]) == 10


def test_an_export_holds_what_was_saved_when_it_was_asked_for(tmp_path, store):
    fill(store)
    saved = contents(store)
    store.put(NAMES, (2, "unsaved"))
    export = store.export()
    store.delete(BLOBS, (1, 3))
    store.save((9, 2))
    store.make_durable()
    chunks = list(export)
    assert max(map(len, chunks)) <= CHUNK_BYTES
    assert import_chunks(tmp_path / "copy.db", chunks) == (7, 2)
    assert [file.name for file in tmp_path.glob("copy*")] == ["copy.db"]
    with closing(Store(tmp_path / "copy.db", SCHEMA)) as copy:
        copy.make_durable()
        assert contents(copy) == saved
        assert copy._db.execute("PRAGMA auto_vacuum").fetchone() == (2,)


def test_a_store_in_memory_exports_too(path):
    with closing(Store(None, SCHEMA)) as store:
        fill(store)
        assert import_chunks(path, store.export()) == (7, 2)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda chunks: chunks[:-1],
        lambda chunks: chunks[:2] + chunks[3:],
        lambda chunks: chunks[:3] + chunks[2:],
        lambda chunks: [*chunks[:2], chunks[2][:-1] + b"?", *chunks[3:]],
        lambda chunks: [b"", *chunks],
    ],
    ids=["cut short", "gap", "repeat", "changed byte", "empty chunk"],
)
def test_a_spoiled_export_leaves_no_file(tmp_path, store, spoil):
    fill(store)
    with pytest.raises(DamagedError, match=r"copy\.db"):
        import_chunks(tmp_path / "copy.db", spoil(list(store.export())))
    assert not list(tmp_path.glob("copy*"))


def test_resetting_the_applied_position_keeps_the_rows(path, store):
    fill(store, 1)
    saved = contents(store)
    store.close()
    Store.reset_applied(path, SCHEMA)
    with closing(Store(path, SCHEMA)) as again:
        assert (again.applied, contents(again)) == ((0, 0), saved)


@pytest.mark.parametrize("large", [False, True])
def test_a_damaged_key_hides_neither_its_own_row_nor_another(path, large):
    table = Table[tuple[int, str]]("names", key=(int, str), large=large)
    schema, names = Schema(1, (table,)), [f"name{number:02}" for number in range(16)]
    with closing(Store(path, schema)) as store:
        # Enough for several pages, so that some keys are in the page above them.
        store.put_many(table, [((1, name), bytes(6 * KIB)) for name in names])
        store.save((1, 1))
    sound, noticed = path.read_bytes(), 0
    searches = (
        lambda store, name: store.get(table, (1, name)) is not None,
        lambda store, name: len(store.get_many(table, (1,), [name, "absent"])) == 1,
        lambda store, name: store.first(table, (1,), (name,)) == ((1, name), bytes(6 * KIB)),
    )
    for victim, letter in product(names, (b"f", b"o")):
        path.write_bytes(sound.replace(victim.encode(), letter + victim.encode()[1:]))
        with closing(Store(path, schema)) as store:
            for search, name in product(searches, names):
                try:
                    assert search(store, name), (victim, letter, name)
                except DamagedError:
                    noticed += 1
    assert noticed >= 2 * len(names) * len(searches)


def test_a_search_takes_no_more_steps_for_the_rows_that_share_its_prefix(path):
    table = Table[tuple[int, int, int]]("triples", key=(int, int, int))
    with closing(Store(path, Schema(1, (table,)))) as store:
        store.put_many(table, [((1, 1, number), b"") for number in range(2000)])
        steps = []
        store._db.set_progress_handler(lambda: steps.append(1), 1)
        assert store.first(table, (1, 1)) == ((1, 1, 0), b"")
        assert store.get(table, (1, 1, -1)) is None
        assert 0 < len(steps) < 500


@pytest.mark.parametrize("large", [False, True])
def test_a_scan_does_not_pass_over_a_key_that_damage_has_put_below_its_start(path, large):
    table = Table[tuple[int, str]]("names", key=(int, str), large=large)
    with closing(Store(path, Schema(1, (table,)))) as store:
        store.put_many(table, [((1, f"name{number:02}"), b"") for number in range(16)])
        store.save((1, 1))
    path.write_bytes(path.read_bytes().replace(b"name13", b"fame13"))
    with closing(Store(path, Schema(1, (table,)))) as store, pytest.raises(DamagedError):
        store.scan(table, (1,), ("name02",), limit=99)


@pytest.mark.parametrize("wholly_checked_bytes", [0, 32 * MIB])
def test_a_flipped_bit_in_a_pages_counts_and_pointers_hides_no_row(
    path, wholly_checked_bytes, monkeypatch
):
    monkeypatch.setattr(
        "tenure_broker.storage.store.MAX_WHOLLY_CHECKED_BYTES", wholly_checked_bytes
    )
    with closing(Store(path, SCHEMA)) as store:
        store.put_many(NAMES, [((1, f"name{number:02}"), bytes(4 * KIB)) for number in range(16)])
        store.save((1, 1))
        whole = contents(store)
    sound, noticed = path.read_bytes(), 0
    for page, place, bit in product(range(PAGE_BYTES, len(sound), PAGE_BYTES), range(16), (1, 2)):
        flipped = bytearray(sound)
        flipped[page + place] ^= bit
        path.write_bytes(flipped)
        try:
            with closing(Store(path, SCHEMA)) as store:
                assert contents(store) == whole, (page, place, bit)
        except DamagedError:
            noticed += 1
    assert noticed > 50


@pytest.mark.parametrize("wholly_checked_bytes", [0, 32 * MIB])
def test_a_flipped_bit_in_a_tables_definition_is_damage(path, wholly_checked_bytes, monkeypatch):
    monkeypatch.setattr(
        "tenure_broker.storage.store.MAX_WHOLLY_CHECKED_BYTES", wholly_checked_bytes
    )
    Store(path, SCHEMA).close()
    sound = path.read_bytes()
    root_page = sound.index(b'CREATE TABLE "names"') - 1
    # With "k0" in its place, each row that is written replaces its neighbours.
    last_of_key = sound.index(b"k1))", root_page) + 1
    for at, bit in product((root_page, last_of_key), range(8)):
        flipped = bytearray(sound)
        flipped[at] ^= 1 << bit
        path.write_bytes(flipped)
        with pytest.raises(DamagedError, match=r"state\.db"):
            Store(path, SCHEMA).close()


def test_a_header_that_forbids_writing_is_damage_and_not_a_read_only_disk(path):
    Store(path, SCHEMA).close()
    flipped = bytearray(path.read_bytes())
    flipped[18] ^= 4
    path.write_bytes(flipped)
    with pytest.raises(DamagedError, match=r"state\.db"):
        Store(path, SCHEMA).close()


def test_a_flipped_bit_in_the_list_of_free_pages_gives_away_no_page_in_use(path, monkeypatch):
    monkeypatch.setattr("tenure_broker.storage.store.MAX_WHOLLY_CHECKED_BYTES", 0)
    with closing(Store(path, SCHEMA)) as store:
        store.put_many(NAMES, [((1, f"name{number:02}"), bytes(3 * KIB)) for number in range(60)])
        store.put(BLOBS, (1, 1), bytes(200 * KIB))
        store.delete(BLOBS, (1, 1))
        store.save((1, 1))
    sound = path.read_bytes()
    list_at = (int.from_bytes(sound[32:36]) - 1) * PAGE_BYTES
    for bit in range(8):
        flipped = bytearray(sound)
        flipped[list_at + 11] ^= 1 << bit  # The number of the first page that it lists.
        path.write_bytes(flipped)
        with pytest.raises(DamagedError, match=r"state\.db"):
            Store(path, SCHEMA).close()
