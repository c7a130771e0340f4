from types import SimpleNamespace

from hypothesis import given
from hypothesis import strategies as st

from tenure._core.consume.credit import share


def shared(free, *shards):
    return share(free, [SimpleNamespace(credit=credit, has_work=busy) for credit, busy in shards])


def test_with_no_work_anywhere_credit_is_parked_evenly():
    assert shared(7, (0, False), (0, False), (0, False)) == [3, 2, 2]


def test_parked_credit_is_recalled_only_for_a_shard_that_would_starve():
    assert shared(6, (2, False), (2, False), (0, True)) == [2, 2, 2]
    assert shared(4, (2, False), (2, False), (0, True)) == [0, 0, 4]


def test_scarce_credit_goes_to_the_shard_unserved_longest():
    assert shared(1, (0, False), (0, True), (0, True)) == [0, 1, 0]


@given(st.integers(0, 50), st.lists(st.tuples(st.integers(0, 20), st.booleans()), min_size=1))
def test_all_free_slots_and_no_more_are_credit_and_work_gets_some(free, shards):
    credits = shared(free, *shards)
    assert sum(credits) == free
    for_work = [credit for credit, (_, busy) in zip(credits, shards, strict=True) if busy]
    assert any(for_work) or not (free and for_work)
