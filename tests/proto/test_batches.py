import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tenure_proto import batches, limits
from tenure_proto.batches import Item
from tenure_proto.refusals import RefusedError
from tenure_proto.units import KIB, MIB
from tenure_proto.v1.records_pb2 import Batch, Headers
from tenure_proto.v1.refusal_pb2 import Refusal

quickly = settings(max_examples=60, derandomize=True, database=None, deadline=None)
texts = st.text(max_size=4)
items = st.lists(
    st.builds(
        Item,
        st.binary(max_size=8),
        texts,
        texts,
        st.none() | st.dictionaries(texts, texts, min_size=1, max_size=2),
        st.integers(0, limits.MAX_DELAY_MS),
    ),
    min_size=1,
    max_size=4,
)


@quickly
@given(items)
def test_records_come_out_as_they_went_in(given_items):
    assert batches.items(batches.check(batches.encode(given_items), MIB)) == given_items


@quickly
@given(items, st.randoms(use_true_random=True))
def test_mangled_bytes_are_refused_or_make_a_sound_batch(given_items, random):
    for _ in range(30):
        encoded = bytearray(batches.encode(given_items))
        for _ in range(random.randint(1, 3)):
            place = random.randint(0, len(encoded))
            encoded[place : place + random.randint(0, 2)] = random.randbytes(random.randint(0, 2))
        try:
            batch = batches.check(bytes(encoded), MIB)
        except RefusedError as error:
            assert error.reason in (Refusal.INVALID_ARGUMENT, Refusal.TOO_LARGE)
            continue
        found = batches.items(batch)
        assert [len(item.payload) for item in found] == batch.payload_sizes
        for item in found:
            batches.check_item(item, MIB)


def test_records_at_every_limit_pass():
    headers = {f"{number:02}": "v" * 510 for number in range(64)}
    largest = Item(bytes(2 * MIB), "é" * 512, "i" * KIB, headers, limits.MAX_DELAY_MS)
    batches.check_item(largest, 2 * MIB)
    assert batches.items(batches.check(batches.encode([largest]), 2 * MIB)) == [largest]
    assert len(batches.check(batches.encode([Item(b"")] * 4096), 0).payload_sizes) == 4096


@pytest.mark.parametrize(
    ("item", "message"),
    [
        (Item(bytes(101)), "payload has 101 bytes; the limit is 100"),
        (Item(b"", key="é" * 513), "key has 1,026 bytes; the limit is 1,024"),
        (Item(b"", id="i" * 1025), "id has 1,025 bytes"),
        (Item(b"", headers={str(number): "" for number in range(65)}), "65 headers"),
        (Item(b"", headers={"h": "v" * 32 * KIB}), "32,769 bytes of headers"),
        (Item(b"", delay_ms=limits.MAX_DELAY_MS + 1), "delay is .* to 366 d"),
    ],
)
def test_a_record_past_a_limit_is_refused_with_the_limit_and_the_value(item, message):
    with pytest.raises(RefusedError, match=message):
        batches.check_item(item, 100)
    with pytest.raises(RefusedError, match=message):
        batches.check(batches.encode([Item(b"fine"), item]), 100)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"version": 3, "payload_sizes": [0]}, "version 3"),
        ({}, "no records"),
        ({"payload_sizes": [0] * 4097}, "4,097 records"),
        ({"payload_sizes": [2**32 - 1, 2], "payloads": b"a"}, "do not add up"),
        ({"payload_sizes": [0, 0], "keys": ["a"]}, "a column of 1"),
        ({"payload_sizes": [0], "headers": [Headers(pairs=["name"])]}, "no value"),
        ({"payload_sizes": [MIB, 0], "payloads": bytes(MIB)}, "several records"),
    ],
)
def test_a_misshapen_batch_is_refused(fields, message):
    with pytest.raises(RefusedError, match=message):
        batches.check(Batch(**{"version": 1, **fields}).SerializeToString(), 8 * MIB)


def test_a_small_record_cannot_be_padded_without_limit():
    padding = Batch(payloads=bytes(2 * MIB)).SerializeToString()
    with pytest.raises(RefusedError, match="the batch has 2,097"):
        batches.check(padding + batches.encode([Item(b"a")]), 8 * MIB)


def test_controls_survive_encoding_and_merging_and_make_it_version_2():
    plain = Item(b"a", id="x")
    controlled = plain.with_controls(batches.Controls(-100, 1, 2, 3, unique=True))
    parts = [batches.check(batches.encode([item]), 1) for item in (plain, controlled)]
    assert [part.version for part in parts] == [1, 2]
    merged = batches.merge(parts)
    assert merged.SerializeToString() == batches.encode([plain, controlled])
    assert [item.controls for item in batches.items(merged)] == [
        plain.controls,
        controlled.controls,
    ]
    assert len(controlled) == 5


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"version": 1, "priorities": [1]}, "must have version 2"),
        ({"priorities": [1, 2]}, "a column of 2"),
        ({"priorities": [101]}, "priority is 101"),
        ({"expire_in_ms": [2**63]}, "expires is"),
        ({"expire_at_ms": [2**63]}, "expires is"),
        ({"due_at_ms": [5], "delays_ms": [5]}, "not both"),
        ({"unique": [True]}, "unique needs an id"),
    ],
)
def test_bad_controls_are_refused(fields, message):
    batch = Batch(**{"version": 2, "payload_sizes": [0], **fields})
    with pytest.raises(RefusedError, match=message):
        batches.check(batch.SerializeToString(), 1)
