"""A suspected poison message, in a group whose two consumers each hold a job for the whole run.

The suspect's lease expires during the storm, often before the activation. Afterwards one consumer
must still be granted other jobs, the suspect's age must count from its expiry, and it must run as
soon as a consumer holds nothing.
"""

import asyncio
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress
from functools import partial

from tenure import AsyncClient, LeaseLost, OutcomeUnknown
from tenure_proto._rules import FIRST
from tests.sim.witness import Witness

_STREAM, _GROUP, _SHARD = "crashes", "workers", 0
_FOREVER_S, _PATIENCE_S = 3600, 30


async def declare_suspects(client: AsyncClient) -> None:
    await client.declare_group(_STREAM, _GROUP, lease=_FOREVER_S, max_attempts=2)
    await client.publish_many(_STREAM, ["suspect", "long", "short", "long", "short"])


async def run_suspect(
    clients: Sequence[AsyncClient], witness: Witness, calm: asyncio.Event
) -> None:
    """`calm` is set once the storm is over and the newest rules are active."""
    client, patient = clients[0], {"timeout": _FOREVER_S}
    [suspect] = await client.poll(_STREAM, _GROUP, wait=_FOREVER_S)
    async with AsyncExitStack() as stack:
        consumers, jobs = [], []
        for each in clients:
            consume = each.consume(_STREAM, _GROUP, prefetch=2, **patient)
            consumers.append(await stack.enter_async_context(consume))
            jobs += [await anext(consumers[-1]) for _ in range(2)]
        for short in jobs[1::2]:
            await _surely(partial(short.complete, **patient))
        rules = witness.rules.newest_on(_SHARD)
        await _surely(partial(suspect.extend, 0.1, **patient))
        await calm.wait()
        while not (ledger := await client.ledger(_STREAM, _GROUP, **patient)).ready:
            await asyncio.sleep(0.1)
        is_from_publish = ledger.oldest_ready_at == suspect.published_at
        assert rules == FIRST or not is_from_publish, "wrong age: it counts from the publish"

        await client.publish(_STREAM, "ordinary", **patient)
        arrivals = [asyncio.create_task(anext(each)) for each in consumers]
        ordinary = await _first(arrivals, "held up: a suspect keeps a job from every consumer")
        assert ordinary.text == "ordinary", f"not alone: {ordinary} went to a busy consumer"
        draining = [each.done() for each in arrivals].index(False)
        await jobs[2 * draining].complete(**patient)
        again = await _first([arrivals[draining]], "starved: the suspect never ran")
        assert (again.text, again.attempts) == ("suspect", 2), f"invented: {again}"
    witness.counts[f"suspects skipped and then run, from rules {rules}"] += 1


async def _surely(settle):
    """Repeat a settlement whose session has ended, as in a restart after a step of the clock."""
    try:
        await settle()
    except OutcomeUnknown:
        with suppress(LeaseLost):  # The first call did take effect.
            await _surely(settle)


async def _first(arrivals, failure):
    done, _ = await asyncio.wait(arrivals, timeout=_PATIENCE_S, return_when=asyncio.FIRST_COMPLETED)
    assert done, failure
    return done.pop().result()
