"""The order in which clients get room, and time on the event loop."""

import asyncio
from functools import partial

from tenure_cluster.api.pools import Pool
from tenure_cluster.api.turns import Turns


def test_a_full_pool_serves_its_owners_in_turn():
    pool, served = Pool(lambda: 10), []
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
    pool = Pool(lambda: 100)
    greedy = [pool.ask("greedy", 10, lambda: None) for _ in range(20)]
    assert sum(claim.is_granted for claim in greedy) == 5
    assert pool.ask("other", 1000, lambda: None).is_granted
    assert not pool.ask("third", 1, lambda: None).is_granted


async def test_the_loop_turns_between_slices_and_clients_alternate():
    now, seen = [0.0], []
    turns = Turns(lambda: now[0])

    async def work(name):
        await turns.wait(name[0])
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


async def test_a_waiter_that_is_cancelled_holds_up_no_other():
    now = [0.0]
    turns = Turns(lambda: now[0])

    async def work():
        await turns.wait("a")
        now[0] += 1

    first, second, third = (asyncio.create_task(work()) for _ in range(3))
    await asyncio.sleep(0)
    assert first.done()
    assert second.cancel()
    await asyncio.wait_for(third, 30)
    await asyncio.wait_for(work(), 30)
