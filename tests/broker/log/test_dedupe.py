"""Ids since rules 2: the streams' id logs, and the index that they share."""

from contextlib import closing, suppress
from itertools import count, product
from random import Random

import pytest

from tenure_broker import Shard
from tenure_broker.log import id_buckets, id_index, id_log
from tenure_broker.storage import budget, store, tables
from tenure_broker.storage.schema import ID_BUCKETS, ID_DEEP, ID_LOG
from tenure_broker.testing import Driver
from tenure_proto.batches import Item
from tenure_proto.formats import DamagedError
from tenure_proto.v1.log_pb2 import Configure, Takeover
from tenure_proto.v1.settings_pb2 import StreamSettings
from tests.broker.small_index import shrink_id_index
from tests.broker.twins import Twins

ID_TABLES = (ID_LOG, ID_BUCKETS, ID_DEEP)


@pytest.fixture
def small(monkeypatch):
    shrink_id_index(monkeypatch)


def start(driver):
    driver.take_over(0, salt=1)
    driver.activate()
    driver.add_stream("s", StreamSettings(dedupe_window_ms=60_000))
    return driver


def random_ids(total, seed=0):
    random = Random(seed)
    return [random.randbytes(16).hex() for _ in range(total)]


def publish(driver, ids, stream="s"):
    """Return the duplicates among the ids, with their offsets."""
    found = {}
    for first in range(0, len(ids), 1000):
        batch = ids[first : first + 1000]
        appended = driver.publish(stream, [Item(b"", id=each) for each in batch])
        repeats = [batch[index] for index in appended.duplicate_indexes]
        found.update(zip(repeats, appended.duplicate_offsets, strict=True))
    return found


def knows(driver, ids):
    """Whether the ids are known as those of the stream's first records."""
    return publish(driver, ids) == dict(zip(ids, count(), strict=False))


def id_rows(shard):
    shard.save()
    return [(table, key) for table in ID_TABLES for key, _ in shard._store.walk(table)]


def set_window(driver, stream, window_ms):
    info = driver.shard.stream(stream)
    info.settings.dedupe_window_ms = window_ms
    driver.configure(Configure(stream=info))


def restart(driver, path):
    driver.shard.save()
    driver.shard.close()
    driver.shard = Shard(0, path)


def count_calls(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given: calls.append(given) or original(*given))
    return calls


class Streams:
    """Streams with different windows on one shard, beside a dictionary of the ids of each."""

    def __init__(self, random, twins):
        self.random, self.twins = random, twins
        self.seen, self.windows_ms = {}, {}
        for name in "abc":
            self.declare(name)

    def declare(self, name):
        self.seen[name], self.windows_ms[name] = {}, self.random.choice([2000, 9000, 40_000])
        self.twins.add_stream(name, StreamSettings(dedupe_window_ms=self.windows_ms[name]))

    def change_window(self, name):
        self.advance(name)
        self.windows_ms[name] = self.random.choice([2000, 9000, 40_000])
        set_window(self.twins, name, self.windows_ms[name])
        self.advance(name)

    def publish(self, name):
        seen, offsets = self.seen[name], count(self.twins.shard.end_offset(name))
        ids = [f"é{each}" for each in self.random.sample(range(0, 2000, 17), 12)]
        assert publish(self.twins, ids, name) == {
            each: seen[each][0] for each in ids if each in seen
        }
        seen |= {each: (next(offsets), self.twins.time_ms) for each in ids if each not in seen}

    def advance(self, _):
        self.twins.advance(1000)
        for name, seen in self.seen.items():
            start_ms = self.twins.time_ms - self.windows_ms[name]
            self.seen[name] = {each: at for each, at in seen.items() if at[1] > start_ms}

    def disturb(self, _):
        twins = self.twins
        self.random.choice([twins.save_twin, twins.crash_twin, twins.import_twin])()

    def play(self):
        actions = [self.publish] * 14 + [self.advance] * 6 + [self.disturb] * 2
        for _ in range(200):
            action = self.random.choice([*actions, self.declare, self.change_window])
            action(self.random.choice("abc"))
        self.twins.compare()
        state = self.twins.shard._state.id_index
        assert len(state.levels) >= 4
        self.twins.advance()
        assert state.ids == sum(map(len, self.seen.values()))


@pytest.mark.parametrize("seed", range(4))
def test_streams_share_the_index_through_changed_windows_and_deletions(
    seed, small, tmp_path, monkeypatch
):
    if seed % 2:
        monkeypatch.setattr(budget, "STEP_ROWS", 9)
    with closing(start(Twins(tmp_path))) as twins:
        Streams(Random(seed), twins).play()
        twins.advance(60_000)
        twins.compare()
        assert (id_rows(twins.shard), twins.shard.next_due_ms()) == ([], None)


def test_ids_with_the_same_hash_are_told_apart(small, tmp_path, monkeypatch):
    monkeypatch.setattr(id_log, "hash_ids", lambda _, __, ids: dict.fromkeys(ids, (7, "x")))
    with closing(start(Twins(tmp_path))) as twins:
        twins.add_stream("brief", StreamSettings(dedupe_window_ms=1000))
        assert publish(twins, list("abcde")) == publish(twins, list("edcxy"), "brief") == {}
        twins.advance(1000)
        assert knows(twins, list("abcde"))
        assert publish(twins, list("xy")) == publish(twins, list("edcxy"), "brief") == {}


def test_the_index_does_not_grow_with_ids_that_have_expired(small, driver):
    for seed in range(60):
        publish(driver, random_ids(10, seed))
        driver.advance(20_000)
    assert sum(level.entries for level in driver.shard._state.id_index.levels) < 100


def test_a_longer_window_finds_the_later_of_two_records_with_one_id(driver):
    driver.advance(1)
    publish(driver, ["a"])
    # The id has left the window, but is deleted only at the next full second.
    driver.advance(60_000)
    assert publish(driver, ["a"]) == {}
    set_window(driver, "s", 600_000)
    assert publish(driver, ["a"]) == {"a": 1}


def test_at_full_size_an_entry_writes_few_rows_and_a_look_up_reads_few(
    driver, tmp_path, monkeypatch
):
    ids = random_ids(40_000)
    writes = count_calls(monkeypatch, id_index.IdIndex, "_write")
    for first in range(0, len(ids), 1000):
        assert publish(driver, ids[first : first + 1000]) == {}
        assert len(writes) <= 3 * 16
        writes.clear()
    assert driver.shard._state.id_index.levels[0].entries > 7000
    reads = count_calls(monkeypatch, id_index.IdIndex, "_read")
    restart(driver, tmp_path / "shard.db")
    assert not reads
    assert publish(driver, [f"order-{number}" for number in range(1000, 2000)]) == {}
    assert len(reads) <= 10 + 3 * 16
    assert knows(driver, ids)


def test_the_cache_of_filters_keeps_to_its_size_and_prefers_upper_levels(monkeypatch):
    monkeypatch.setattr(id_buckets, "CACHE_BYTES", 10_000)
    cache = id_buckets.FilterCache()
    for place, depth in product(range(3), (2, 1)):
        cache.put(depth, place, "x" * 1000)
    cache.put(1, 0, "y" * 1000)
    assert {depth: list(each) for depth, each in cache.levels.items()} == {1: [0, 1, 2], 2: [2]}


def test_ids_are_hashed_with_the_salt_that_no_lease_shows():
    """A client that knew it could choose ids that all fall into one bucket."""
    with closing((driver := Driver()).shard):
        driver.apply(takeover=Takeover(salt=1, session_salt=2))
        driver.activate()
        assert driver.shard._state.id_index.salt == 2


def test_the_hash_of_an_id_never_changes():
    assert id_log.hash_ids(1, 2, ["", "a", "order-17", "order-18"]) == {
        "a": (425951040, "\u690e"),
        "order-17": (2462319266, "\u6d6f"),
        "order-18": (2462319266, "\u6d70"),
    }


@pytest.fixture
def stored(small, tmp_path, monkeypatch):
    """A closed database with ids on several levels, whose start checks none of their pages."""
    monkeypatch.setattr(tables, "PAGE_BYTES", 1024)
    monkeypatch.setattr(store, "MAX_WHOLLY_CHECKED_BYTES", 0)
    driver, ids = start(Driver(tmp_path / "shard.db")), random_ids(60)
    with closing(driver.shard):
        publish(driver, ids)
        return tmp_path / "shard.db", ids, id_rows(driver.shard)


def reopen_and_repeat(path, ids):
    driver = Driver(path)
    with closing(driver.shard):
        assert knows(driver, ids)


def test_a_missing_row_is_noticed(stored):
    path, ids, rows = stored
    sound = path.read_bytes()
    assert {table for table, _ in rows} == set(ID_TABLES)
    for table, key in rows:
        with closing(Shard(0, path)) as shard:
            is_empty = not shard._store.require(table, key)
            shard._store.delete(table, key)
            shard._store.save(shard.applied)
        # No id need lead to an empty bucket.
        noticed = pytest.raises(DamagedError, match=f"a row of {table.name} is missing")
        with suppress(DamagedError) if is_empty else noticed:
            reopen_and_repeat(path, ids)
        path.write_bytes(sound)


def test_a_missing_row_of_a_deleted_stream_is_noticed(driver):
    publish(driver, ["a"])
    driver.shard._store.delete(ID_LOG, (1, 0))
    driver.configure(Configure(delete_stream_id=1))
    with pytest.raises(DamagedError, match="a row of id_log is missing"):
        driver.advance()


def test_a_flipped_bit_in_a_pages_counts_and_pointers_hides_no_id(stored):
    path, ids, _ = stored
    sound, noticed = path.read_bytes(), 0
    for page, place in product(range(1024, len(sound), 1024), (3, 4, 9, 11, 13)):
        flipped = bytearray(sound)
        flipped[page + place] ^= 1
        path.write_bytes(flipped)
        try:
            reopen_and_repeat(path, ids)
        except DamagedError:
            noticed += 1
    assert noticed > 50


def test_a_start_checks_the_pages_of_no_table_that_grows_with_ids(driver):
    def checked_rows():
        driver.shard.save()
        database = driver.shard._store
        checked = [table for table in database.tables if not table.gapless]
        return sum(len(list(database.walk(table))) for table in checked)

    publish(driver, ["first"])
    before = checked_rows()
    publish(driver, random_ids(3000))
    assert checked_rows() == before
