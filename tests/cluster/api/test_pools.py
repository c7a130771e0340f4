"""The order in which clients get room, and time on the event loop."""

import asyncio
from functools import partial

from tenure_cluster.api.pools import Pool
from tenure_cluster.api.time_slices import TimeSlices


def test_a_full_pool_serves_its_owners_in_turn():
    pool, served = Pool(10), []
    blocking = pool.take("first", 10)
    claims = {
        name: pool.ask(name[0], 10, partial(served.append, name))
        for name in ("a1", "a2", "a3", "b1", "c1", "b2")
    }
    claims["c1"].release()
    assert served == []

    blocking.release()
    for name in served:
        assert pool.used_bytes == 10
        claims[name].release()

    assert served == ["a1", "b1", "a2", "b2", "a3"]
    assert (pool.used_bytes, pool.held, list(pool.waiting.owners)) == (0, {}, [])


def test_one_owner_gets_half_of_a_pool_and_a_claim_need_not_fit():
    pool = Pool(100)
    greedy = [pool.ask("greedy", 10, lambda: None) for _ in range(20)]
    assert sum(claim.is_granted for claim in greedy) == 5
    assert pool.ask("other", 1000, lambda: None).is_granted
    assert not pool.ask("third", 1, lambda: None).is_granted


def test_a_pool_that_grows_serves_those_who_wait():
    pool, served = Pool(10), []
    pool.take("stuck", 10)
    pool.ask("other", 1, partial(served.append, "other"))
    pool.set_limit(11)
    assert (served, pool.used_bytes) == (["other"], 11)


async def test_work_that_is_under_way_goes_on_to_the_end_of_a_slice():
    now, seen = [0.0], []
    time_slices = TimeSlices(lambda: now[0])

    async def work(name, pieces):
        for _ in range(pieces):
            await time_slices.wait(name, mid_work=True)
            now[0] += 0.004  # Three of these use up a slice.
            seen.append(name)

    await asyncio.gather(work("a", 7), work("b", 3))
    assert "".join(seen) == "aaaaaabbba"


async def test_the_loop_runs_on_between_slices_and_clients_alternate():
    now, seen = [0.0], []
    time_slices = TimeSlices(lambda: now[0])

    async def work(name):
        await time_slices.wait(name[0])
        now[0] += 0.006  # Two of these use up a slice.
        seen.append(name)

    names = ["a1", "a2", "a3", "a4", "a5", "a6", "b1", "b2"]
    working = asyncio.gather(*map(work, names))
    while not working.done():
        await asyncio.sleep(0)
        seen.append("|")

    slices = [part.split() for part in " ".join(seen).split("| | |") if part.strip("| ")]
    slices = [[name for name in each if name != "|"] for each in slices]
    assert slices == [["a1", "a2"], ["a3", "b1"], ["a4", "b2"], ["a5", "a6"]]


async def test_some_time_passes_after_a_long_slice_and_not_only_iterations():
    now, seen = [0.0], []
    time_slices = TimeSlices(lambda: now[0])

    async def work():
        await time_slices.wait("a")
        now[0] += 0.2
        seen.append("work")
        asyncio.get_running_loop().call_later(0.005, seen.append, "timer")

    await asyncio.gather(work(), work(), work())
    assert seen[:5] == ["work", "timer", "work", "timer", "work"]


async def test_a_waiter_that_is_cancelled_holds_up_no_other():
    now = [0.0]
    time_slices = TimeSlices(lambda: now[0])

    async def work():
        await time_slices.wait("a")
        now[0] += 1

    first, second, third = (asyncio.create_task(work()) for _ in range(3))
    await asyncio.sleep(0)
    assert first.done()
    assert second.cancel()
    await asyncio.wait_for(third, 30)
    await asyncio.wait_for(work(), 30)
